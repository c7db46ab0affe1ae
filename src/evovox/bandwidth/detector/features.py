"""The detector's features of each 20 ms frame: band levels, flatness and spectral imaging.

Levels are natural logarithms of power, relative to the recent peak.
"""

from typing import Any

import numpy as np

from evovox.arrays import Complexes, Floats
from evovox.dsp.spectra import POWER_FLOOR, compute_flatness, compute_mean_power, squared_magnitude
from evovox.jit.buffers import pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import Scalar, clip, f32, log

FRAMES_PER_S = 50  # frames do not overlap
# The bands are narrow around the common cutoffs of channels and codecs.
DETECTOR_BAND_EDGES_HZ = (
    *(50, 100, 150, 200, 250, 300, 350, 450, 600, 900, 1300, 1800, 2300, 2700, 3000),
    *(3150, 3300, 3450, 3600, 3750, 3900, 4050, 4250, 4500, 4750, 5000, 5300, 5600, 5950),
    *(6300, 6650, 7000, 7300, 7600, 7900, 8300, 8800, 9300, 9900, 10500, 11100, 11700),
    *(12400, 13200, 14200, 15400, 16500, 18000, 20000),
)
_BAND_COUNT = len(DETECTOR_BAND_EDGES_HZ) - 1
_FLATNESS_EDGES_HZ = (300, 1300, 3000, 4250, 5600, 7300, 9300, 11700, 15400)
_FLATNESS_BAND_COUNT = len(_FLATNESS_EDGES_HZ) - 1
_REFERENCE_BAND_HZ = (300, 3400)
_IMAGING_RATES = (8000, 11025, 16000)  # a poor resampler mirrors the spectrum at half of these
_IMAGING_RATE_COUNT = len(_IMAGING_RATES)

_MIN_RELATIVE_POWER = f32(1e-9)  # 90 dB below the peak
_PEAK_DECAY = f32(0.985)  # power ratio per frame: 3 dB/s
_BAND_PEAK_DECAY = f32(0.1)  # log power per frame: 22 dB/s
_MAX_FLOOR_RISE = f32(0.03)  # log power per frame: 7 dB/s
_IMAGING_SMOOTHING_FACTOR = f32(0.1)
_DENORMAL_OFFSET = f32(1e-9)
_FORMANT_BAND_INDEX = DETECTOR_BAND_EDGES_HZ.index(600)
_SPEECH_RANGE = f32(7)  # log power: 30 dB
_MIN_SPEECH_SNR = f32(2.3)  # log power: 10 dB

DETECTOR_FEATURES = np.dtype(
    [
        ("levels", f32, _BAND_COUNT),
        ("levels_above_floor", f32, _BAND_COUNT),
        ("band_peaks", f32, _BAND_COUNT),  # one sibilant is enough evidence that a band exists
        ("flatness", f32, _FLATNESS_BAND_COUNT),
        ("imaging", f32, _IMAGING_RATE_COUNT),
        ("smoothed_imaging", f32, _IMAGING_RATE_COUNT),
        ("relative_level", f32),
        ("peak_rise", f32),
    ]
)
FEATURE_STATE = np.dtype(
    [
        ("noise_floors", f32, _BAND_COUNT),
        ("band_peaks", f32, _BAND_COUNT),
        ("smoothed_imaging", f32, _IMAGING_RATE_COUNT),
        ("peak_power", f32),
        ("active_frame_count", f32),  # saturates at 2
    ]
)
FEATURE_BINS = np.dtype(
    [
        ("band_edges", np.int32, _BAND_COUNT + 1),
        ("flatness_edges", np.int32, _FLATNESS_BAND_COUNT + 1),
        ("reference_band", np.int32, 2),
        ("imaging_rates", np.int32, _IMAGING_RATE_COUNT),
    ]
)


def pack_feature_bins(bin_hz: float) -> Floats:
    """Return the `FEATURE_BINS` record, viewed as float32, for a bin spacing of `bin_hz`."""

    def to_bins(frequencies_hz: tuple[int, ...]) -> Floats:
        return np.rint(np.array(frequencies_hz) / bin_hz)

    return pack_record(
        FEATURE_BINS,
        band_edges=to_bins(DETECTOR_BAND_EDGES_HZ),
        flatness_edges=to_bins(_FLATNESS_EDGES_HZ),
        reference_band=to_bins(_REFERENCE_BAND_HZ),
        imaging_rates=to_bins(_IMAGING_RATES),
    )


@jit_inline
def compute_detector_features(bins: Any, state: Any, spectrum: Complexes, features: Any) -> None:
    """Compute the features of one frame.

    Args:
        bins: A `FEATURE_BINS` record.
        state: A `FEATURE_STATE` record, which is updated.
        spectrum: The frame's spectrum, zero-padded from the Nyquist frequency to 20 kHz.
        features: The `DETECTOR_FEATURES` record that receives the result.
    """
    power = compute_mean_power(spectrum[bins.reference_band[0] : bins.reference_band[1]])
    previous_peak = max(state.peak_power * _PEAK_DECAY, POWER_FLOOR)
    peak = max(previous_peak, power)
    state.peak_power = peak
    features.relative_level = log(power / peak + _MIN_RELATIVE_POWER)
    features.peak_rise = min(log(peak) - log(previous_peak), f32(6))

    for band in range(_BAND_COUNT):
        features.levels[band] = compute_mean_power(
            spectrum[bins.band_edges[band] : bins.band_edges[band + 1]]
        )
    is_active = power > f32(100) * POWER_FLOOR
    is_initialising = state.active_frame_count < 2
    state.active_frame_count = min(state.active_frame_count + f32(is_active), f32(2))
    peak_level = log(peak)
    for band in range(_BAND_COUNT):
        level = log(features.levels[band] + _MIN_RELATIVE_POWER * peak)
        floor = state.noise_floors[band]
        floor += min(f32(0.3) * (level - floor), _MAX_FLOOR_RISE)
        state.noise_floors[band] = level if is_initialising else floor
        state.band_peaks[band] = (
            level if is_initialising else max(state.band_peaks[band] - _BAND_PEAK_DECAY, level)
        )
        features.levels[band] = clip(level - peak_level, -21, 8)
        features.levels_above_floor[band] = clip(level - state.noise_floors[band], 0, 16)
        features.band_peaks[band] = clip(state.band_peaks[band] - peak_level, -21, 8)

    for band in range(_FLATNESS_BAND_COUNT):
        values = spectrum[bins.flatness_edges[band] : bins.flatness_edges[band + 1]]
        is_empty = compute_mean_power(values) < _MIN_RELATIVE_POWER * peak + f32(2) * POWER_FLOOR
        features.flatness[band] = f32(1) if is_empty else compute_flatness(values)
    for i in range(_IMAGING_RATE_COUNT):
        imaging = _compute_imaging(spectrum, bins.imaging_rates[i], _MIN_RELATIVE_POWER * peak)
        increment = _IMAGING_SMOOTHING_FACTOR * (imaging - state.smoothed_imaging[i])
        state.smoothed_imaging[i] += increment + _DENORMAL_OFFSET
        features.imaging[i] = imaging
        features.smoothed_imaging[i] = state.smoothed_imaging[i]


@jit_inline
def is_speech_frame(features: Any) -> bool:
    """Test whether a `DETECTOR_FEATURES` record is near the peak and above the noise floor."""
    return (
        features.relative_level > -_SPEECH_RANGE
        and features.levels_above_floor[_FORMANT_BAND_INDEX] > _MIN_SPEECH_SNR
    )


@jit_inline
def _compute_imaging(spectrum: Complexes, rate_bin: int, min_power: Scalar) -> Scalar:
    """Return the phase coherence, from 0 to 1, of bins and their mirror images.

    The image of bin k is its conjugate at `rate_bin - k`, so all such products have one phase.
    """
    total = np.complex64(0)
    bin_count = f32(0)
    for k in range(rate_bin // 5, rate_bin * 2 // 5):
        original = spectrum[k]
        image = spectrum[rate_bin - k]
        magnitude = np.sqrt(squared_magnitude(original) + POWER_FLOOR) * np.sqrt(
            squared_magnitude(image) + POWER_FLOOR
        )
        weight = f32(squared_magnitude(image) > min_power) / magnitude
        total += complex(original.real * weight, original.imag * weight) * image
        bin_count += f32(1)
    return np.sqrt(squared_magnitude(total)) / bin_count
