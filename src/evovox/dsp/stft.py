"""Short-time power spectra and levels of complete signals."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evovox.arrays import Floats


def make_hann_window(size: int) -> Floats:
    """Return the periodic Hann window of `size` samples."""
    return np.hanning(size + 1)[:-1]


def compute_power_spectra(
    samples: Floats, frame_size: int, hop_size: int, fft_size: int | None = None
) -> Floats:
    """Compute the unscaled squared magnitudes of the STFT with a Hann window.

    Args:
        samples: A mono signal of shape (samples,).
        frame_size: The window's length in samples.
        hop_size: Frame t is centred on sample t * `hop_size`.
        fft_size: The length that frames are zero-padded to; by default `frame_size`.

    Returns:
        An array of shape (frames, fft_size // 2 + 1).
    """
    padded_samples = np.pad(samples, frame_size // 2, mode="reflect")
    frames = sliding_window_view(padded_samples, frame_size)[::hop_size]
    spectra = np.fft.rfft(frames * make_hann_window(frame_size).astype(samples.dtype), fft_size)
    return spectra.real**2 + spectra.imag**2


def compute_band_power(spectra: Floats, rate: int, low_hz: float, high_hz: float) -> Floats:
    """Sum the bins in [`low_hz`, `high_hz`) of (..., bins) power `spectra` at `rate` Hz."""
    bin_hz = np.linspace(0, rate / 2, spectra.shape[-1])
    return spectra[..., (bin_hz >= low_hz) & (bin_hz < high_hz)].sum(axis=-1)


def compute_rms(samples: Floats) -> float:
    """Return the root mean square of all `samples`, computed in float64."""
    return float(np.sqrt(np.mean(np.square(samples, dtype=float))))
