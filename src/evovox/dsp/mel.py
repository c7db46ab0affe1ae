"""The mel scale, in the HTK formula, and its triangular filter bank."""

from functools import cache

import numpy as np

from evovox.arrays import Floats

_MELS_PER_DECADE = 2595
_CORNER_HZ = 700


def hz_to_mel(frequency_hz: Floats | float) -> Floats:
    """Convert frequencies in Hz to mels."""
    return _MELS_PER_DECADE * np.log10(1 + np.asarray(frequency_hz) / _CORNER_HZ)


def mel_to_hz(mels: Floats | float) -> Floats:
    """Convert mels to frequencies in Hz."""
    return _CORNER_HZ * (10 ** (np.asarray(mels) / _MELS_PER_DECADE) - 1)


def compute_mel_edges_hz(band_count: int, max_hz: float) -> Floats:
    """Compute the (band_count,) upper edges of bands of equal mel width from 0 to `max_hz`."""
    return mel_to_hz(np.arange(1, band_count + 1) / band_count * hz_to_mel(max_hz))


@cache
def build_mel_filter_bank(band_count: int, fft_size: int, rate: int) -> Floats:
    """Build triangular filters, equally spaced in mels from 0 Hz to the Nyquist frequency.

    Args:
        band_count: The number of filters.
        fft_size: The transform length in samples.
        rate: The sample rate in Hz.

    Returns:
        (fft_size // 2 + 1, band_count) float32 weights. Each column sums to 1. The array is cached
        and must not be modified.
    """
    bins_hz = np.fft.rfftfreq(fft_size, 1 / rate)
    corners_hz = np.append(0, compute_mel_edges_hz(band_count + 1, rate / 2))
    weights = np.array(
        [np.interp(bins_hz, corners_hz[band : band + 3], [0, 1, 0]) for band in range(band_count)]
    )
    return (weights / weights.sum(axis=1, keepdims=True)).T.astype(np.float32)
