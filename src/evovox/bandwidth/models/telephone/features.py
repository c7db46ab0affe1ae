"""Features of the telephone band: band levels, long-term statistics and pitch.

Every feature is a ratio, and so independent of the input level. A level is the natural logarithm of
a power.
"""

from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from evovox.arrays import Complexes, Floats, Ints
from evovox.bandwidth.models.stages import (
    NARROWBAND_LIMIT_HZ,
    FeatureStage,
    FrequencyBand,
    FrequencyGrid,
    Hertz,
    check_frequencies,
)
from evovox.bandwidth.models.telephone.pitch import HARMONIC_COUNT, STABILITY_COUNT, PitchState
from evovox.dsp.spectra import POWER_FLOOR, compute_flatness, compute_mean_power, squared_magnitude
from evovox.jit.buffers import copy_values, count_floats, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, f32, log

# The bands are narrow where telephone channels differ: below 500 Hz and above 3.2 kHz.
_EDGES_HZ = (
    *range(50, 500, 50),
    *range(500, 900, 100),
    *range(900, 1500, 150),
    *range(1500, 2900, 200),
    *range(2900, 3200, 150),
    *range(3200, 4000, 100),
    4050,
)
_BAND_COUNT = len(_EDGES_HZ) - 1
_BAND_PAIR_COUNT = _BAND_COUNT // 2
_FLATNESS_BAND_COUNT = 3
_PITCH_KNOT_COUNT = 6  # of the triangular basis that encodes the pitch, from 330 down to 82 Hz
_FIRST_KNOT_LOG_LAG = f32(4.6)
_KNOTS_PER_OCTAVE = f32(2.5)

MIN_POWER_RATIO = f32(1e-8)  # a band 80 dB below the reference band counts as empty
_PEAK_DECAY = f32(0.005)  # per frame: 2 dB per second
_MAX_FLOOR_INCREASE = f32(0.012)  # per frame: 5 dB per second
_AVERAGING_FRAMES = f32(300)  # the time constant of the running means, in loud frames
# These frames overlap the zeros before the stream, which would set the noise floors too low.
_WARM_UP_FRAMES = 2

_LONG_TERM_MEANS = np.dtype(
    [
        ("peak_stability", f32, STABILITY_COUNT),
        ("periodicity", f32),
        ("relative_level", f32),
        ("abs_level_delta", f32),
    ]
)
BAND_FEATURES = np.dtype(
    [
        ("levels", f32, _BAND_COUNT),
        ("mean_levels", f32, _BAND_COUNT),
        ("levels_above_floor", f32, _BAND_PAIR_COUNT),
        ("relative_level", f32),  # to the recent peak
        ("level_delta", f32),
        ("mean_confidence", f32),  # 0 to 1: grows with the amount of speech in the running means
        ("fine_structure", f32, (_FLATNESS_BAND_COUNT, 3)),
        ("periodicity", f32),
        ("log_lag", f32),
        ("log_lag_delta", f32),
        ("abs_log_lag_delta", f32),
        ("mean_log_lag", f32),
        ("log_lag_deviation", f32),
        ("harmonic_levels", f32, HARMONIC_COUNT),
        ("pitch_encoding", f32, _PITCH_KNOT_COUNT),
        ("peak_stability", f32, STABILITY_COUNT),
        ("long_term", _LONG_TERM_MEANS),
    ]
)
BAND_STATE = np.dtype(
    [
        ("mean_levels", f32, _BAND_COUNT),
        ("noise_floors", f32, _BAND_PAIR_COUNT),
        ("long_term", _LONG_TERM_MEANS),
        ("frame_count", f32),  # without digital silence, up to _AVERAGING_FRAMES
        ("power", f32),  # of the reference band, in the latest frame
        ("level", f32),  # the logarithm of `power`
        ("peak_level", f32),
        ("weight_sum", f32),  # of the frames in the running means
        ("update_rate", f32),  # the latest frame's fraction of `weight_sum`
    ]
)
BAND_BINS = np.dtype(
    [
        ("edges", np.int32, _BAND_COUNT + 1),
        ("flatness_edges", np.int32, _FLATNESS_BAND_COUNT + 1),
        ("reference", np.int32, 2),
    ]
)


class BandFeatures(FeatureStage, frozen=True, tag="bands"):
    """The feature extractor that fills a BAND_FEATURES record.

    Attributes:
        edges_hz: The increasing edges of the bands whose levels are measured.
        flatness_edges_hz: The edges of the three bands whose fine structure is measured.
        reference_hz: The band to whose power every level is relative.
    """

    edges_hz: Annotated[
        tuple[Hertz, ...], msgspec.Meta(min_length=_BAND_COUNT + 1, max_length=_BAND_COUNT + 1)
    ] = _EDGES_HZ
    flatness_edges_hz: tuple[Hertz, Hertz, Hertz, Hertz] = msgspec.field(
        default=(300, 1000, 2200, 3400), name="texture_edges_hz"
    )
    reference_hz: FrequencyBand = msgspec.field(default=(300, 3400), name="voice_hz")

    size: ClassVar[int] = count_floats(BAND_FEATURES)

    def __post_init__(self) -> None:
        for key, edges_hz in zip(
            self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True
        ):
            check_frequencies(key, edges_hz, 0, NARROWBAND_LIMIT_HZ + 50, 50)

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Build one BAND_BINS record."""
        return pack_record(
            BAND_BINS,
            edges=grid.to_bins(self.edges_hz),
            flatness_edges=grid.to_bins(self.flatness_edges_hz),
            reference=grid.to_bins(self.reference_hz),
        )

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the size of one BAND_STATE record."""
        return count_floats(BAND_STATE)


@jit_inline
def compute_band_features(
    bins: Any, state: Any, spectrum: Complexes, pitch: PitchState, features: Any
) -> None:
    """Compute one frame's telephone-band features.

    Args:
        bins: A BAND_BINS record.
        state: A BAND_STATE record, updated in place.
        spectrum: The input spectrum up to 4 kHz or more.
        pitch: The pitch tracker's state for this frame.
        features: The BAND_FEATURES record that receives the result.
    """
    power = compute_mean_power(spectrum[bins.reference[0] : bins.reference[1]])
    level = np.log(power)
    levels = features.levels
    _sum_band_powers(spectrum, bins.edges, levels)
    for band in range(_BAND_COUNT):
        width = f32(bins.edges[band + 1] - bins.edges[band])
        levels[band] = log((levels[band] / width + POWER_FLOOR) / power + MIN_POWER_RATIO)
    # The first frame has no predecessor, and its absolute level must not affect the features.
    features.level_delta = clip(level - state.level, -6, 6) if state.level else f32(-6)
    state.power = power
    state.level = level

    if has_signal(state):
        _update_level_statistics(state, levels)
    features.relative_level = max(level - state.peak_level, f32(-18))
    if has_signal(state):
        _update_long_term_means(state, pitch, features)
    _write_statistics(state, features)
    for band in range(_FLATNESS_BAND_COUNT):
        start = bins.flatness_edges[band]
        stop = bins.flatness_edges[band + 1]
        _measure_fine_structure(spectrum[start:stop], features.fine_structure[band])
    _write_pitch_features(pitch, power, features)


@jit_inline
def _sum_band_powers(spectrum: Complexes, edges: Ints, sums: Floats) -> None:
    # One pass over all bins, because the bands are too narrow for a vectorised loop each.
    band = 0
    total = f32(0)
    for k in range(np.uint32(edges[0]), np.uint32(edges[_BAND_COUNT])):
        total += squared_magnitude(spectrum[k])
        if k + 1 == edges[band + 1]:
            sums[band] = total
            total = f32(0)
            band += 1


@jit_inline
def has_signal(state: Any) -> bool:
    """Return whether the latest frame of the BAND_STATE record `state` is not digital silence."""
    return state.power > f32(100) * POWER_FLOOR


@jit_inline
def track_noise_floor(floor: np.float32, level: np.float32, frame_count: np.float32) -> np.float32:
    """Update a noise floor estimate, which falls quickly and rises slowly.

    Args:
        floor: The previous estimate, as a level.
        level: The band's level in this frame.
        frame_count: The number of earlier updates.

    Returns:
        The new estimate.
    """
    if frame_count < _WARM_UP_FRAMES:
        return level
    return floor + min(f32(0.25) * (level - floor), _MAX_FLOOR_INCREASE)


@jit_inline
def _compute_pair_level(levels: Floats, pair: int, reference_level: np.float32) -> np.float32:
    return reference_level + f32(0.5) * (levels[2 * pair] + levels[2 * pair + 1])


@jit_inline
def _update_level_statistics(state: Any, levels: Floats) -> None:
    """Update the peak level, the noise floors and the loudness-weighted mean spectrum."""
    level = state.level
    previous_peak = state.peak_level if state.frame_count else level
    state.peak_level = max(previous_peak - _PEAK_DECAY, level)
    for pair in range(_BAND_PAIR_COUNT):
        pair_level = _compute_pair_level(levels, pair, level)
        state.noise_floors[pair] = track_noise_floor(
            state.noise_floors[pair], pair_level, state.frame_count
        )
    state.frame_count = min(state.frame_count + f32(1), _AVERAGING_FRAMES)

    weight = np.exp(f32(0.4) * (level - state.peak_level))
    if state.peak_level > previous_peak:  # earlier weights are relative to the previous peak
        state.weight_sum *= np.exp(f32(-0.4) * (state.peak_level - previous_peak))
    state.weight_sum += weight * (f32(1) - state.weight_sum / _AVERAGING_FRAMES)
    update_rate = weight / state.weight_sum
    for band in range(_BAND_COUNT):
        state.mean_levels[band] += update_rate * (levels[band] - state.mean_levels[band])
    state.update_rate = update_rate


@jit_inline
def _update_long_term_means(state: Any, pitch: PitchState, features: Any) -> None:
    """Update the means that indicate noise, reverberation and music.

    All three reduce the level modulation between syllables, and blur or sustain the pitch.
    """
    means = state.long_term
    rate = state.update_rate
    for i in range(STABILITY_COUNT):
        means.peak_stability[i] += rate * (pitch.peak_stability[i] - means.peak_stability[i])
    means.periodicity += rate * (pitch.periodicity - means.periodicity)
    means.relative_level += (features.relative_level - means.relative_level) / state.frame_count
    means.abs_level_delta += rate * (min(abs(features.level_delta), f32(2)) - means.abs_level_delta)


@jit_inline
def _write_statistics(state: Any, features: Any) -> None:
    copy_values(state.mean_levels, features.mean_levels)
    for pair in range(_BAND_PAIR_COUNT):
        excess = _compute_pair_level(features.levels, pair, state.level) - state.noise_floors[pair]
        features.levels_above_floor[pair] = max(excess, f32(0))
    features.mean_confidence = state.weight_sum / (state.weight_sum + f32(20))
    features.long_term = state.long_term


@jit_inline
def _measure_fine_structure(band: Complexes, output: Floats) -> None:
    """Write the flatness, and the correlation of adjacent bins, whose phase is the group delay."""
    correlation = np.complex64(0)
    for k in range(len(band) - 1):
        correlation += band[k + 1] * band[k].conjugate()
    energy = compute_mean_power(band) * f32(len(band))
    output[0] = compute_flatness(band)
    output[1] = correlation.real / energy
    output[2] = correlation.imag / energy


@jit_inline
def _write_pitch_features(pitch: PitchState, reference_power: np.float32, features: Any) -> None:
    features.periodicity = pitch.periodicity
    features.log_lag = pitch.log_lag
    features.log_lag_delta = pitch.log_lag_delta
    features.abs_log_lag_delta = abs(pitch.log_lag_delta)
    features.mean_log_lag = pitch.mean_log_lag
    features.log_lag_deviation = abs(pitch.log_lag - pitch.mean_log_lag)
    for harmonic in range(HARMONIC_COUNT):
        power = squared_magnitude(pitch.harmonics[harmonic])
        features.harmonic_levels[harmonic] = log(power / reference_power + f32(1e-6))
    # Which harmonics lie below the channel's lower cutoff is a steep function of the pitch.
    position = (pitch.log_lag - _FIRST_KNOT_LOG_LAG) * _KNOTS_PER_OCTAVE
    for knot in range(_PITCH_KNOT_COUNT):
        features.pitch_encoding[knot] = max(f32(1) - abs(position - f32(knot)), f32(0))
    copy_values(pitch.peak_stability, features.peak_stability)
