"""The classical low-to-high-band transforms (thesis 4.3.3 and 2.1.1). Each fills 4 to 8 kHz."""

from typing import ClassVar

import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ, ExcitationStage, FrequencyGrid
from evovox.dsp.spectra import compute_irfft, compute_mean_power, compute_rfft
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32

_FOLDING, _TRANSLATION, _QUADRATIC, _RECTIFICATION = range(4)
# The distortion between 4 and 5 kHz is scaled to the input's power in the reference band.
_REFERENCE_START_HZ = 2500
_REFERENCE_STOP_HZ = 3500
_DISTORTION_STOP_HZ = 5000


class Folding(ExcitationStage, frozen=True, tag="folding"):
    """The mirror image of the spectrum, as from inserting zeros between samples."""

    variant: ClassVar[int] = _FOLDING


class Translation(ExcitationStage, frozen=True, tag="translation"):
    """A copy of the spectrum, shifted up by 4 kHz."""

    variant: ClassVar[int] = _TRANSLATION


class Quadratic(ExcitationStage, frozen=True, tag="quadratic"):
    """The square of the upsampled signal, scaled to continue the spectrum above 4 kHz."""

    variant: ClassVar[int] = _QUADRATIC

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the size of a frame at 16 kHz and its spectrum."""
        return 4 * grid.narrowband_limit_bin + 2 * (2 * grid.narrowband_limit_bin + 1)


class Rectification(Quadratic, frozen=True, tag="rectification"):
    """The absolute value of the upsampled signal, scaled as in `Quadratic`."""

    variant: ClassVar[int] = _RECTIFICATION


@jit_inline
def generate_classical_excitation(
    variant: int, scratch: Floats, spectrum: Complexes, excitation: Complexes
) -> None:
    """Generate one frame's excitation between 4 and 8 kHz.

    Args:
        variant: The `variant` of the excitation stage.
        scratch: A buffer of the stage's scratch size.
        spectrum: The input spectrum up to and including the bin at 4 kHz, shape (n + 1,).
        excitation: Receives the result, shape (n - 1,).
    """
    limit_bin = len(spectrum) - 1
    if variant == _FOLDING:
        for k in range(limit_bin - 1):
            excitation[k] = spectrum[limit_bin - 1 - k].conjugate()
    elif variant == _TRANSLATION:
        for k in range(limit_bin - 1):
            excitation[k] = spectrum[k + 1]
    else:
        _apply_nonlinearity(variant == _QUADRATIC, scratch, spectrum, excitation)


@jit_inline
def _apply_nonlinearity(
    is_quadratic: bool, scratch: Floats, spectrum: Complexes, excitation: Complexes
) -> None:
    limit_bin = len(spectrum) - 1
    frame = scratch[: 4 * limit_bin]
    distortion = scratch[len(frame) :].view(np.complex64)
    compute_irfft(spectrum, frame)
    # Normalised, so that the square of a quiet frame does not underflow.
    inverse_level = f32(1) / np.sqrt(compute_mean_power(spectrum))
    for i in range(len(frame)):
        sample = frame[i] * inverse_level
        frame[i] = sample * sample if is_quadratic else abs(sample)
    compute_rfft(frame, distortion)
    start = limit_bin * _REFERENCE_START_HZ // NARROWBAND_LIMIT_HZ
    reference = spectrum[start : limit_bin * _REFERENCE_STOP_HZ // NARROWBAND_LIMIT_HZ]
    high_band = distortion[limit_bin : limit_bin * _DISTORTION_STOP_HZ // NARROWBAND_LIMIT_HZ]
    gain = np.sqrt(compute_mean_power(reference) / (compute_mean_power(high_band) + f32(1e-9)))
    for k in range(limit_bin - 1):
        excitation[k] = distortion[limit_bin + 1 + k] * gain
