"""Estimation of a clean recording's bandwidth, which limits its use as a training target."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evovox.arrays import Floats
from evovox.dsp.stft import compute_power_spectra

_BIN_HZ = 100
_MIN_CUTOFF_HZ = 3000
_PASSBAND_BINS = 8  # just below a candidate cutoff; they set the reference level
_TRANSITION_BINS = 5
_MIN_ATTENUATION_DB = 15  # no voice or microphone rolls off this steeply and stays attenuated
_CUTOFF_ATTENUATION_DB = 6
_MAX_NYQUIST_FRACTION = 0.97


def estimate_bandwidth_hz(samples: Floats, rate: int) -> float:
    """Find the lowest steep roll-off in the long-term spectrum, as a codec or resampler leaves.

    Args:
        samples: A mono signal of shape (samples,).
        rate: Its sample rate in Hz.

    Returns:
        The -6 dB frequency of a roll-off above 3 kHz, or else 97% of the Nyquist frequency.
    """
    frame_size = rate // _BIN_HZ
    power = compute_power_spectra(samples, frame_size, frame_size)[1:-1].mean(axis=0)
    level_db = 10 * np.log10(power + 1e-20)
    # The median filter removes narrow tones.
    smoothed_db = np.median(sliding_window_view(np.pad(level_db, 2, "edge"), 5), axis=1)
    max_above_db = np.maximum.accumulate(smoothed_db[::-1])[::-1]
    for start in range(_MIN_CUTOFF_HZ // _BIN_HZ, len(level_db) - _TRANSITION_BINS):
        passband_db = smoothed_db[start - _PASSBAND_BINS : start].min()
        if passband_db - max_above_db[start + _TRANSITION_BINS] > _MIN_ATTENUATION_DB:
            is_attenuated = max_above_db[start:] < passband_db - _CUTOFF_ATTENUATION_DB
            cutoff_bin = start + np.argmax(is_attenuated)
            return float((cutoff_bin - 0.5) * rate / frame_size)
    return _MAX_NYQUIST_FRACTION * rate / 2
