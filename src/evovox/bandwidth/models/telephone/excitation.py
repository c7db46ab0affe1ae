"""The high-band excitation. Its bins come first, followed by those of `low_band`.

The telephone model repeats a whitened copy of the band below the cutoff, which preserves its pitch
pulses and its noise. The fullband model derives its mixed excitation from the same whitened band.
"""

from typing import Any

import numpy as np

from evovox.arrays import Complexes, Floats, Ints
from evovox.bandwidth.models.stages import (
    FULLBAND_LIMIT_HZ,
    NARROWBAND_LIMIT_HZ,
    WIDEBAND_LIMIT_HZ,
    ExcitationStage,
    FrequencyBand,
    FrequencyGrid,
    check_frequencies,
)
from evovox.bandwidth.models.telephone.low_band import LOW_BAND_STATE, get_low_band_bins
from evovox.dsp.spectra import (
    POWER_FLOOR,
    compute_mean_magnitude,
    compute_mean_power,
    scale_complex,
    squared_magnitude,
)
from evovox.jit.buffers import copy_values, count_floats, fill_zeros, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, f32

_WHITENING_BIN_COUNT = 5
_WHITENING_RADIUS = _WHITENING_BIN_COUNT // 2
# Relative to the cutoff, whose estimate is accurate only to a few per cent.
CROSSOVER_START_RATIO = f32(0.95)
CROSSOVER_STOP_RATIO = f32(1.1)
_CROSSOVER_BLOCK_BINS = 4
_OVERLAP_ADD_POWER_GAIN = f32(0.65)  # of the added spectrum, which is partly incoherent noise

SOURCE_BINS = np.dtype([("source", np.int32, 2), ("reference", np.int32, 2)])


class HarmonicExcitation(ExcitationStage, frozen=True, tag="harmonic"):
    """Whitened copies of the source band in the high band, and harmonics in the low band.

    The bands are for a cutoff at 4 kHz. The first two move up with the cutoff.

    Attributes:
        source_hz: The input band that is whitened.
        level_hz: The reference band, whose mean magnitude sets the excitation's level.
        filled_hz: The high band that is generated, limited to the output's Nyquist frequency.
    """

    source_hz: FrequencyBand = (1350, 3150)
    level_hz: FrequencyBand = (2200, 3300)
    filled_hz: FrequencyBand = (3350, WIDEBAND_LIMIT_HZ)

    def __post_init__(self) -> None:
        limit_hz = NARROWBAND_LIMIT_HZ
        check_frequencies("source_hz", self.source_hz, 100, limit_hz - 100, 100)
        check_frequencies("level_hz", self.level_hz, 0, limit_hz, 100)
        check_frequencies("filled_hz", self.filled_hz, limit_hz / 2, FULLBAND_LIMIT_HZ, 100)

    def get_high_band_bins(self, grid: FrequencyGrid) -> Ints:
        """Return the consecutive indices of the generated high-band bins on `grid`."""
        start_hz, stop_hz = self.filled_hz
        return np.arange(*grid.to_bins([start_hz, min(stop_hz, grid.nyquist_hz)]))

    def get_bins(self, grid: FrequencyGrid) -> tuple[Ints, Ints]:
        """Return the bins and sources of the high band, followed by those of the low band."""
        high_bins = self.get_high_band_bins(grid)
        low_bins, low_sources = get_low_band_bins()
        sources = np.concatenate([np.zeros_like(high_bins), low_sources])
        return np.concatenate([high_bins, low_bins]), sources

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Build one SOURCE_BINS record."""
        return pack_record(
            SOURCE_BINS, source=grid.to_bins(self.source_hz), reference=grid.to_bins(self.level_hz)
        )

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the size of one LOW_BAND_STATE record."""
        return count_floats(LOW_BAND_STATE)

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the number of magnitudes up to 4 kHz."""
        return grid.narrowband_limit_bin + 1


@jit_inline
def measure_reference_level(bins: Any, spectrum: Complexes) -> np.float32:
    """Return the mean magnitude of `spectrum` in the reference band of a SOURCE_BINS record."""
    return compute_mean_magnitude(spectrum[bins.reference[0] : bins.reference[1]])


@jit_inline
def whiten_source_band(
    bins: Any, magnitudes: Floats, spectrum: Complexes, output: Complexes
) -> np.float32:
    """Flatten the source band's envelope to the level of the reference band.

    Args:
        bins: A SOURCE_BINS record.
        magnitudes: A scratch buffer, at least four values longer than the source band.
        spectrum: The input spectrum.
        output: Receives the whitened band, or its first `len(output)` bins.

    Returns:
        The mean magnitude of the reference band.
    """
    source = spectrum[bins.source[0] : bins.source[1]]
    padded_source = spectrum[bins.source[0] - _WHITENING_RADIUS :]
    for k in range(len(source) + 2 * _WHITENING_RADIUS):
        magnitudes[k] = np.sqrt(squared_magnitude(padded_source[k]) + POWER_FLOOR)
    level = measure_reference_level(bins, spectrum)
    for k in range(len(output)):
        total = f32(0)
        for offset in range(_WHITENING_BIN_COUNT):
            total += magnitudes[k + offset]
        output[k] = scale_complex(source[k], f32(_WHITENING_BIN_COUNT) * level / total)
    return level


@jit_inline
def replicate_source_band(
    bins: Any, magnitudes: Floats, spectrum: Complexes, excitation: Complexes
) -> None:
    """Fill the high band with copies of the whitened source band.

    A shift by an even number of bins is an integer number of cycles per hop, so consecutive frames
    stay coherent.

    Args:
        bins: A SOURCE_BINS record.
        magnitudes: A scratch buffer for `whiten_source_band`.
        spectrum: The input spectrum.
        excitation: Receives the high band's excitation bins.
    """
    first_copy = excitation[: bins.source[1] - bins.source[0]]
    whiten_source_band(bins, magnitudes, spectrum, first_copy)
    for start in range(len(first_copy), len(excitation), len(first_copy)):
        copy_values(first_copy, excitation[start : start + len(first_copy)])


@jit_inline
def apply_crossover(
    spectrum: Complexes, cutoff_bin: int, min_bin: int, added_spectrum: Complexes
) -> None:
    """Zero the added spectrum below the cutoff, and around it keep only the power the input lacks.

    Args:
        spectrum: The input spectrum.
        cutoff_bin: The index of the bin at the cutoff.
        min_bin: The first bin to zero. Lower bins keep the restored low band.
        added_spectrum: The shaped excitation, updated in place.
    """
    start = int(CROSSOVER_START_RATIO * f32(cutoff_bin))
    stop = min(int(CROSSOVER_STOP_RATIO * f32(cutoff_bin)), len(spectrum), len(added_spectrum))
    fill_zeros(added_spectrum[min_bin:start])
    for block_start in range(start, stop, _CROSSOVER_BLOCK_BINS):
        block = slice(block_start, min(block_start + _CROSSOVER_BLOCK_BINS, stop))
        target = added_spectrum[block]
        input_fraction = compute_mean_power(spectrum[block]) / (
            _OVERLAP_ADD_POWER_GAIN * compute_mean_power(target)
        )
        gain = np.sqrt(clip(f32(1) - input_fraction, 0, 1))
        for k in range(len(target)):
            target[k] = scale_complex(target[k], gain)
