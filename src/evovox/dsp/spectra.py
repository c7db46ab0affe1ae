"""FFTs and spectral statistics for compiled kernels, on float32 and complex64 buffers."""

import numpy as np
from rocket_fft import c2c, c2r, r2c

from evovox.arrays import Complexes, Floats
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import ComplexScalar, Scalar, f32

POWER_FLOOR = f32(1e-24)  # far below any recording's noise, and above the denormal range

_FFT_AXES = np.zeros(1, np.int64)


@jit_inline
def compute_rfft(frame: Floats, spectrum: Complexes) -> None:
    """Write the FFT of `frame` (n,), scaled by 1 / n, to `spectrum` (n // 2 + 1,)."""
    r2c(frame, spectrum, _FFT_AXES, True, 1 / len(frame), 1)


@jit_inline
def compute_irfft(spectrum: Complexes, frame: Floats) -> None:
    """Write the unscaled inverse FFT of `spectrum` to `frame`.

    Bins beyond the end of `spectrum` count as zero, so a longer frame is the upsampled signal.
    """
    c2r(spectrum, frame, _FFT_AXES, False, 1.0, 1)


@jit_inline
def compute_complex_fft(source: Complexes, destination: Complexes, is_forward: bool) -> None:
    """Write the unscaled FFT of `source` (n,), or the inverse FFT, to `destination` (n,)."""
    c2c(source, destination, _FFT_AXES, is_forward, 1.0, 1)


@jit_inline
def squared_magnitude(value: ComplexScalar) -> np.float32:
    """Return abs(`value`) ** 2, without a square root."""
    return value.real * value.real + value.imag * value.imag  # type: ignore[return-value]


@jit_inline
def scale_complex(value: ComplexScalar, gain: Scalar) -> complex:
    """Multiply `value` by a real `gain`. The `*` operator would compute a full complex product."""
    return complex(value.real * gain, value.imag * gain)


@jit_inline
def compute_mean_power(spectrum: Complexes) -> np.float32:
    """Return the mean squared magnitude of the bins of `spectrum`, plus `POWER_FLOOR`."""
    components = spectrum.view(f32)
    total = f32(0)
    for i in range(len(components)):
        total += components[i] * components[i]
    return total / f32(len(spectrum)) + POWER_FLOOR


@jit_inline
def compute_mean_magnitude(spectrum: Complexes) -> np.float32:
    """Return the mean magnitude of the bins of `spectrum`, which is always positive."""
    total = f32(0)
    for k in range(len(spectrum)):
        total += np.sqrt(squared_magnitude(spectrum[k]) + POWER_FLOOR)
    return total / f32(len(spectrum))


@jit_inline
def compute_flatness(band: Complexes) -> np.float32:
    """Return the squared mean magnitude of `band` divided by its mean power.

    The result is in (0, 1]: about 0.8 for noise, and lower when a few peaks dominate.
    """
    magnitude = compute_mean_magnitude(band)
    return magnitude * magnitude / compute_mean_power(band)


def make_frame_window(frame_size: int, hop_size: int) -> Floats:
    """Build a flat-topped analysis and synthesis window with Vorbis slopes.

    Args:
        frame_size: The window's length in samples, above `hop_size` and at most twice it.
        hop_size: The distance between frames in samples.

    Returns:
        The (frame_size,) window. Its squares overlap-add to one.
    """
    overlap = frame_size - hop_size
    slope = np.sin(np.pi / 2 * np.sin(np.pi / 2 * np.arange(overlap + 1) / overlap) ** 2)
    return np.concatenate([slope[:-1], np.ones(hop_size - overlap), slope[:0:-1]])
