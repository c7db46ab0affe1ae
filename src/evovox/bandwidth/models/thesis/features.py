"""The thesis' seven features (4.3.1)."""

from typing import ClassVar

import numpy as np

from evovox.arrays import Complexes, Floats, Ints
from evovox.bandwidth.models.stages import (
    NARROWBAND_LIMIT_HZ,
    FeatureStage,
    FrequencyGrid,
    Hertz,
    check_frequencies,
)
from evovox.dsp.spectra import POWER_FLOOR, compute_irfft, compute_mean_magnitude
from evovox.jit.buffers import count_floats, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, f32

_SUBBAND_COUNT = 4
_PEAK_DECAY_FACTOR = f32(0.9977)  # per frame: 2 dB per second
_MIN_MAGNITUDE_RATIO = f32(1e-4)  # -80 dB

THESIS_FEATURES = np.dtype(
    [
        ("gradient_index", f32),  # eq. 4.8
        ("differential_energy", f32),  # eq. 4.9
        ("energy_ratio", f32),  # eq. 4.10
        ("subbands_db", f32, _SUBBAND_COUNT),  # eq. 4.11
    ]
)
_FEATURE_COUNT = count_floats(THESIS_FEATURES)
_BINS = np.dtype([("subband_edges", np.int32, _SUBBAND_COUNT + 1)])
_BINS_SIZE = count_floats(_BINS)
THESIS_STATE = np.dtype([("previous_energy", f32), ("peak_magnitude", f32)])
_STATE_SIZE = count_floats(THESIS_STATE)


class ThesisFeatures(FeatureStage, frozen=True, tag="thesis"):
    """The feature extractor that fills a THESIS_FEATURES record.

    Subband magnitudes are relative to their recent peak, and so independent of the input level.

    Attributes:
        edges_hz: The five increasing subband edges, which the thesis does not specify. The default
            bands narrow towards 4 kHz, and each contains signal on any telephone channel.
    """

    edges_hz: tuple[Hertz, Hertz, Hertz, Hertz, Hertz] = (300, 1400, 2500, 3250, 3850)

    size: ClassVar[int] = _FEATURE_COUNT

    def __post_init__(self) -> None:
        check_frequencies("edges_hz", self.edges_hz, 0, NARROWBAND_LIMIT_HZ, 200)

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Build the subband edges as bin indices."""
        return pack_record(_BINS, subband_edges=to_floor_bins(self.edges_hz, grid) + 1)

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the size of one THESIS_STATE record."""
        return _STATE_SIZE

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the length of a frame at 8 kHz."""
        return 2 * grid.narrowband_limit_bin


def to_floor_bins(frequencies_hz: tuple[int, ...], grid: FrequencyGrid) -> Ints:
    """Return the index of the last bin of `grid` at or below each of `frequencies_hz`."""
    return np.array(frequencies_hz) * grid.narrowband_limit_bin // NARROWBAND_LIMIT_HZ


@jit_inline
def compute_thesis_features(
    constants: Floats, state: Floats, frame: Floats, spectrum: Complexes, output: Floats
) -> None:
    """Compute one frame's thesis features.

    Args:
        constants: The result of `ThesisFeatures.build_constants`.
        state: Floats that start with a THESIS_STATE record, updated in place.
        frame: Receives the windowed frame at 8 kHz, whatever the input rate.
        spectrum: The input spectrum up to 4 kHz.
        output: The feature vector, which starts with a THESIS_FEATURES record.
    """
    edges = constants[:_BINS_SIZE].view(_BINS)[0].subband_edges
    history = state[:_STATE_SIZE].view(THESIS_STATE)[0]
    features = output[:_FEATURE_COUNT].view(THESIS_FEATURES)[0]
    compute_irfft(spectrum, frame)
    energy = POWER_FLOOR + frame[0] * frame[0] + frame[1] * frame[1]
    reversal_sum = f32(0)
    curvature = f32(0)
    for i in range(2, len(frame)):
        slope = frame[i] - frame[i - 1]
        previous_slope = frame[i - 1] - frame[i - 2]
        energy += frame[i] * frame[i]
        reversal_sum += abs(slope) if slope * previous_slope < 0 else f32(0)
        curvature += (slope - previous_slope) * (slope - previous_slope)
    features.gradient_index = f32(0.1) * reversal_sum / np.sqrt(energy)
    features.differential_energy = curvature / energy
    log_ratio = np.log10(energy / history.previous_energy) if history.previous_energy else f32(0)
    features.energy_ratio = clip(log_ratio, -3, 3)
    history.previous_energy = energy

    subbands = features.subbands_db
    history.peak_magnitude *= _PEAK_DECAY_FACTOR
    for band in range(_SUBBAND_COUNT):
        subbands[band] = compute_mean_magnitude(spectrum[edges[band] : edges[band + 1]])
        history.peak_magnitude = max(history.peak_magnitude, subbands[band])
    for band in range(_SUBBAND_COUNT):
        ratio = subbands[band] / history.peak_magnitude + _MIN_MAGNITUDE_RATIO
        subbands[band] = f32(20) * np.log10(ratio)
