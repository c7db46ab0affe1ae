"""Skips the pitch tracker and the gain network while the input is stationary noise.

Most of one side of a call is such pauses. The gains are held, and the network runs on one frame in
16, as if the pause were shorter. The first frame that differs ends the skipping.
"""

from typing import Any

import numpy as np

from evovox.arrays import Complexes
from evovox.bandwidth.models.telephone.pitch import FRAME_BIN_HZ
from evovox.dsp.spectra import compute_mean_power
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32

_LOWER_BAND_START = 300 // FRAME_BIN_HZ
_UPPER_BAND_START = 2200 // FRAME_BIN_HZ  # a weak fricative has energy only above this bin
_MAX_STATIONARY_RATIO = f32(4)  # 6 dB: noise varies less than this between frames
_SMOOTHING_FACTOR = f32(0.1)  # per frame
_MAX_PAUSE_LEVEL = f32(-6.9)  # 30 dB below the recent peak
_MIN_PAUSE_FRAMES = 8
# Without a speech level to compare with, only its duration separates noise from a sustained sound.
_MIN_NOISE_FRAMES = 100
_MAX_NOISE_PERIODICITY = f32(0.5)
_INFERENCE_INTERVAL_FRAMES = 16

FRAME_SKIPPING_STATE = np.dtype(
    [
        ("mean_powers", f32, 2),  # of the lower and the upper band
        ("stationary_frame_count", np.int32),
        # 0 when not skipping. Otherwise it cycles from 1 to 16, and the network runs at 1.
        ("skip_phase", np.int32),
    ]
)


@jit_inline
def update_stationarity(state: Any, spectrum: Complexes) -> None:
    """Count a stationary frame, or end the skipping if the frame differs from the running mean.

    Args:
        state: A FRAME_SKIPPING_STATE record, updated in place.
        spectrum: The input spectrum up to the cutoff.
    """
    lower_power = compute_mean_power(spectrum[_LOWER_BAND_START:_UPPER_BAND_START])
    upper_power = compute_mean_power(spectrum[_UPPER_BAND_START:])
    means = state.mean_powers
    if _is_near_mean(lower_power, means[0]) and _is_near_mean(upper_power, means[1]):
        means[0] += _SMOOTHING_FACTOR * (lower_power - means[0])
        means[1] += _SMOOTHING_FACTOR * (upper_power - means[1])
        state.stationary_frame_count = min(state.stationary_frame_count + 1, _MIN_NOISE_FRAMES)
        if state.skip_phase:
            state.skip_phase = state.skip_phase % _INFERENCE_INTERVAL_FRAMES + 1
    else:
        means[0] = lower_power
        means[1] = upper_power
        state.stationary_frame_count = 0
        state.skip_phase = 0


@jit_inline
def _is_near_mean(power: np.float32, mean: np.float32) -> bool | np.bool_:
    return power < _MAX_STATIONARY_RATIO * mean and mean < _MAX_STATIONARY_RATIO * power


@jit_inline
def is_frame_skipped(state: Any) -> bool:
    """Return whether the FRAME_SKIPPING_STATE record `state` skips the network in this frame."""
    return state.skip_phase > 1


@jit_inline
def update_skip_phase(state: Any, relative_level: np.float32, periodicity: np.float32) -> None:
    """Start, continue or end the skipping after a frame in which the network has run.

    Args:
        state: A FRAME_SKIPPING_STATE record, updated in place.
        relative_level: The natural logarithm of the frame's power divided by the recent peak power.
        periodicity: The pitch tracker's normalised autocorrelation peak.
    """
    frame_count = state.stationary_frame_count
    is_pause = relative_level < _MAX_PAUSE_LEVEL and frame_count >= _MIN_PAUSE_FRAMES
    is_noise = periodicity < _MAX_NOISE_PERIODICITY and frame_count >= _MIN_NOISE_FRAMES
    state.skip_phase = is_pause or is_noise
