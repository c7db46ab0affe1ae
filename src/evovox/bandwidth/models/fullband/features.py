"""The fullband model's features: those of the telephone band, and those from 4 kHz to the cutoff.

Bins above the cutoff are ignored, because they hold background music, noise or resampling
artefacts. For telephone speech, all the upper-band features are zero.
"""

from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.bandwidth.models.stages import (
    FULLBAND_LIMIT_HZ,
    NARROWBAND_LIMIT_HZ,
    FeatureStage,
    FrequencyGrid,
    Hertz,
    check_frequencies,
)
from evovox.bandwidth.models.telephone.features import (
    BAND_BINS,
    BAND_FEATURES,
    BAND_STATE,
    MIN_POWER_RATIO,
    BandFeatures,
    has_signal,
    track_noise_floor,
)
from evovox.dsp.spectra import compute_flatness, compute_mean_power
from evovox.jit.buffers import count_floats, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32, log

_EDGES_HZ = (4000, 4300, 4700, 5100, 5600, 6100, 6700, 7300, 7700, 8600, 9500, 10400, 11300)
_BAND_COUNT = len(_EDGES_HZ) - 1
# Band edges as distances below the cutoff. These bands best predict the spectrum above it.
_CUTOFF_BAND_OFFSETS_HZ = (2400, 1600, 900, 300)
_CUTOFF_BAND_COUNT = len(_CUTOFF_BAND_OFFSETS_HZ) - 1
_CUTOFF_KNOT_COUNT = 8  # of the triangular basis that encodes the cutoff
_KNOTS_PER_NEPER = f32(_CUTOFF_KNOT_COUNT / np.log(3))  # from 4 to 12 kHz
_TYPICAL_LEVEL = f32(-5)  # subtracted, so that the zero of an absent band is a typical value

_UPPER_FEATURES = np.dtype(
    [
        ("levels", f32, _BAND_COUNT),
        ("mean_levels", f32, _BAND_COUNT),
        ("levels_above_floor", f32, _BAND_COUNT),
        ("cutoff_band_levels", f32, _CUTOFF_BAND_COUNT),
        ("cutoff_band_flatness", f32),
        ("cutoff_encoding", f32, _CUTOFF_KNOT_COUNT),
    ]
)
_UPPER_STATE = np.dtype(
    [
        ("level_sums", f32, _BAND_COUNT),
        ("weight_sums", f32, _BAND_COUNT),  # per band, because a rising cutoff adds bands
        ("noise_floors", f32, _BAND_COUNT),
        ("frame_counts", f32, _BAND_COUNT),
    ]
)
_UPPER_BINS = np.dtype(
    [("edges", np.int32, _BAND_COUNT + 1), ("cutoff_offsets", np.int32, _CUTOFF_BAND_COUNT + 1)]
)

FULLBAND_FEATURES = np.dtype([("narrow", BAND_FEATURES), ("upper", _UPPER_FEATURES)])
FULLBAND_STATE = np.dtype([("narrow", BAND_STATE), ("upper", _UPPER_STATE)])
FULLBAND_BINS = np.dtype([("narrow", BAND_BINS), ("upper", _UPPER_BINS)])


class FullbandFeatures(FeatureStage, frozen=True, tag="fullband"):
    """The feature extractor that fills a FULLBAND_FEATURES record.

    Attributes:
        narrow: The extractor for the telephone band.
        edges_hz: The 13 increasing edges of the bands from 4 kHz up.
    """

    narrow: BandFeatures = BandFeatures()
    edges_hz: Annotated[
        tuple[Hertz, ...], msgspec.Meta(min_length=_BAND_COUNT + 1, max_length=_BAND_COUNT + 1)
    ] = _EDGES_HZ

    size: ClassVar[int] = count_floats(FULLBAND_FEATURES)

    def __post_init__(self) -> None:
        check_frequencies("edges_hz", self.edges_hz, NARROWBAND_LIMIT_HZ, FULLBAND_LIMIT_HZ, 100)

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Build one FULLBAND_BINS record."""
        upper_bins = pack_record(
            _UPPER_BINS,
            edges=grid.to_bins(self.edges_hz),
            cutoff_offsets=grid.to_bins(_CUTOFF_BAND_OFFSETS_HZ),
        )
        return np.concatenate([self.narrow.build_constants(grid), upper_bins])

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the size of one FULLBAND_STATE record."""
        return count_floats(FULLBAND_STATE)


@jit_inline
def compute_upper_features(
    bins: Any, state: Any, narrow_state: Any, spectrum: Complexes, features: Any
) -> None:
    """Compute one frame's features above 4 kHz, after those of the telephone band.

    Args:
        bins: The `upper` field of a FULLBAND_BINS record.
        state: The `upper` field of a FULLBAND_STATE record, updated in place.
        narrow_state: The `narrow` field of that record.
        spectrum: The input spectrum up to the cutoff.
        features: The `upper` field of a FULLBAND_FEATURES record. It must be all zero on entry.
    """
    cutoff_bin = len(spectrum)
    limit_bin = bins.edges[0]
    for band in range(_BAND_COUNT):
        if bins.edges[band + 1] > cutoff_bin:
            break
        level = _compute_band_level(spectrum[bins.edges[band] : bins.edges[band + 1]], narrow_state)
        if has_signal(narrow_state):
            _update_band_state(state, band, level, narrow_state)
        features.levels[band] = level
        features.mean_levels[band] = state.level_sums[band] / (state.weight_sums[band] + f32(1e-9))
        features.levels_above_floor[band] = max(
            level + narrow_state.level - state.noise_floors[band], f32(0)
        )
    offsets = bins.cutoff_offsets
    for band in range(_CUTOFF_BAND_COUNT):
        subband = spectrum[cutoff_bin - offsets[band] : cutoff_bin - offsets[band + 1]]
        features.cutoff_band_levels[band] = _compute_band_level(subband, narrow_state)
    features.cutoff_band_flatness = compute_flatness(
        spectrum[cutoff_bin - offsets[0] : cutoff_bin - offsets[_CUTOFF_BAND_COUNT]]
    )
    position = log(f32(cutoff_bin) / f32(limit_bin)) * _KNOTS_PER_NEPER
    for knot in range(_CUTOFF_KNOT_COUNT):
        features.cutoff_encoding[knot] = max(f32(1) - abs(position - f32(knot + 1)), f32(0))


@jit_inline
def _compute_band_level(band: Complexes, narrow_state: Any) -> np.float32:
    return log(compute_mean_power(band) / narrow_state.power + MIN_POWER_RATIO) - _TYPICAL_LEVEL


@jit_inline
def _update_band_state(state: Any, band: int, level: np.float32, narrow_state: Any) -> None:
    state.level_sums[band] += narrow_state.update_rate * (level - state.level_sums[band])
    state.weight_sums[band] += narrow_state.update_rate * (f32(1) - state.weight_sums[band])
    frame_count = state.frame_counts[band]
    state.noise_floors[band] = track_noise_floor(
        state.noise_floors[band], level + narrow_state.level, frame_count
    )
    state.frame_counts[band] = frame_count + f32(1)
