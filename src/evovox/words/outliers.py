"""Removes corrupt samples from a stream. One would mute a spotter until its level had decayed."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evovox.arrays import Floats

_FULL_SCALE = 1.0
_MAX_MAGNITUDE = 2.0**32  # admits floats at the scale of 32-bit integers
_HISTORY_SAMPLES = 15
_MAX_RATIO_TO_MEDIAN = 100
_MAX_BLOCK_SAMPLES = 1 << 16


class OutlierFilter:
    """A filter that zeroes non-finite samples, and isolated spikes above full scale.

    A spike is more than 100 times the median magnitude of the preceding 15 samples, so audio at any
    level passes. The result does not depend on the block sizes.
    """

    def __init__(self, channel_count: int) -> None:
        self._history = np.zeros((_HISTORY_SAMPLES, channel_count), np.float32)

    def process(self, samples: Floats) -> Floats:
        """Return (frames, channels) float32 `samples` without their outliers."""
        magnitudes = np.abs(samples)
        is_outlier = ~(magnitudes <= _MAX_MAGNITUDE)  # true of NaN
        magnitudes[is_outlier] = 0
        history = np.concatenate([self._history, magnitudes])
        self._history = history[-_HISTORY_SAMPLES:].copy()
        rows, channels = np.nonzero(magnitudes > _FULL_SCALE)
        for first in range(0, len(rows), _MAX_BLOCK_SAMPLES):
            indices = rows[first:][:_MAX_BLOCK_SAMPLES], channels[first:][:_MAX_BLOCK_SAMPLES]
            previous = sliding_window_view(history, _HISTORY_SAMPLES, axis=0)[indices]
            limits = _MAX_RATIO_TO_MEDIAN * np.median(previous, axis=1)
            is_outlier[indices] = magnitudes[indices] > limits
        return np.where(is_outlier, np.float32(0), samples)
