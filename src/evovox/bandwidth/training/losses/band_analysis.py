"""The band spectrograms that the losses use, and the linear maps from excitation bins to them.

Synthesis at 16 kHz followed by analysis would dominate a training step. Instead, the low band is
synthesised at 2 kHz, and the high band is uncorrelated with the input, so its power is added.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal

from evovox.arrays import Array, Floats, Ints
from evovox.bandwidth.models.telephone.pitch import HOP_MS
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.spectra import make_frame_window
from evovox.dsp.stft import make_hann_window

RUNTIME_HOP_SIZE = WIDEBAND_RATE * HOP_MS // 1000
DECIMATION_FACTOR = 8  # from 16 kHz to the rate of the low-band signal
_RUNTIME_WINDOW = make_frame_window(2 * RUNTIME_HOP_SIZE, RUNTIME_HOP_SIZE)
_SPLIT_HZ = 625  # above the sidelobes of the low band, and below the decimation filter's cutoff

RECEIVED_BAND_HZ = (440, 3170)
LOW_EDGES_HZ = (60, 140, 240, 330)
# Finer than the control points of the gain curves, so that a dip between two points is measured.
HIGH_EDGES_HZ: tuple[int, ...] = (3170, 3400, 3600, 3800, 4000, 4230, 4470, 4700, 4970, 5230)
HIGH_EDGES_HZ += (5500, 5800, 6100, 6400, 6670, 6950, 7230, 7500, 8001)
TOP_EDGES_HZ = (8000, 8980, 10080, 11310, 12700, 14250, 15300, 16000, 17000, 18500, 20000)
_SHORT_EDGES_HZ = (0, *LOW_EDGES_HZ, RECEIVED_BAND_HZ[0], *HIGH_EDGES_HZ)

BARK_WIDTHS = np.linspace(0.316, 0.565, 48)  # as in ITU-T P.862
BARK_EDGES = 0.155 + np.concatenate([[0], np.cumsum(BARK_WIDTHS)])
GAMMATONE_COUNT = 21
_ERB_OFFSET_HZ = 9.26449 * 24.7  # Glasberg and Moore
_ACTIVITY_THRESHOLD = 0.153  # RMS, relative to the peak sample


@dataclass(frozen=True)
class BandAnalysis:
    """A filter bank on Hann-windowed frames. Frame t starts at sample t * hop_size.

    Attributes:
        frame_size: The frame length in samples.
        hop_size: The frame step in samples.
        responses: (bins, bands) of power responses.
    """

    frame_size: int
    hop_size: int
    responses: Floats

    @property
    def split_bin(self) -> int:
        """Return the first bin that the low-band signal does not represent."""
        return _SPLIT_HZ * self.frame_size // WIDEBAND_RATE

    @property
    def weights(self) -> Floats:
        """Return the (bins, bands) map from squared FFT magnitudes to mean squares."""
        window_energy = np.sum(make_hann_window(self.frame_size) ** 2)
        return np.float32(2 / (self.frame_size * window_energy)) * self.responses

    def compute_band_powers(self, samples: Floats, first_bin: int = 0) -> Floats:
        """Return the (frames, bands) mean squares of mono `samples`, from `first_bin` upwards."""
        frames = sliding_window_view(samples.astype(np.float32), self.frame_size)[:: self.hop_size]
        window = make_hann_window(self.frame_size).astype(np.float32)
        spectra = fft.rfft(frames * window)[:, first_bin:]
        return (spectra.real**2 + spectra.imag**2) @ self.weights[first_bin:]

    def make_low_band_dft(self) -> Floats:
        """Return the map from a 2 kHz frame to the real, then the imaginary parts of its bins."""
        window = make_hann_window(self.frame_size // DECIMATION_FACTOR)
        dft = np.fft.fft(np.diag(window))[:, : self.split_bin] * DECIMATION_FACTOR
        return np.hstack([dft.real, dft.imag]).astype(np.float32)

    def compute_bin_responses(self, runtime_bins: Ints) -> Floats:
        """Return the (runtime_bins, bands) mean squares that unit power in each bin produces."""
        window = _RUNTIME_WINDOW
        cycles = runtime_bins[:, None] * np.arange(len(window)) / len(window)
        spectra = np.abs(np.fft.fft(window * np.exp(2j * np.pi * cycles), self.frame_size)) ** 2
        fractions = spectra[:, : len(self.responses)] / spectra.sum(axis=1, keepdims=True)
        return (2 / np.mean(window**2) * fractions @ self.responses).astype(np.float32)

    def compute_frame_overlaps(self, frame_count: int, runtime_frame_count: int) -> Floats:
        """Return the (frame_count, runtime_frame_count) map from runtime to analysis powers."""
        squared_window = make_hann_window(self.frame_size) ** 2
        correlation = np.pad(np.convolve(squared_window, _RUNTIME_WINDOW[::-1] ** 2), 1)
        runtime_centres = RUNTIME_HOP_SIZE * np.arange(runtime_frame_count)
        frame_starts = self.hop_size * np.arange(frame_count)
        lags = runtime_centres - frame_starts[:, None] + len(_RUNTIME_WINDOW) // 2
        return (correlation.take(lags, mode="clip") / np.sum(squared_window)).astype(np.float32)


def hz_to_bark(hz: Floats) -> Floats:
    """Convert frequencies to the Bark scale of Zwicker and Terhardt."""
    return 13 * np.arctan(0.00076 * hz) + 3.5 * np.arctan((hz / 7500) ** 2)


def _make_band_masks(bin_hz: Array, edges_hz: tuple[int, ...]) -> Array:
    """Return (bins, bands) booleans for `bin_hz` of shape (bins, 1)."""
    return (bin_hz >= edges_hz[:-1]) & (bin_hz < edges_hz[1:])


@cache
def get_short_analysis() -> BandAnalysis:
    """Return the 32 ms analysis: PESQ's Bark bands, followed by rectangular bands up to 8 kHz."""
    bin_hz = np.fft.rfftfreq(512, 1 / WIDEBAND_RATE)[:, None]
    low_bark = hz_to_bark(bin_hz - bin_hz[1] / 2)
    high_bark = hz_to_bark(bin_hz + bin_hz[1] / 2)
    overlaps = np.minimum(high_bark, BARK_EDGES[1:]) - np.maximum(low_bark, BARK_EDGES[:-1])
    bark_bands = np.maximum(overlaps, 0) / (high_bark - low_bark)
    bark_bands = bark_bands * bin_hz**4 / (bin_hz**4 + 100.0**4)  # the high-pass of P.862.2
    responses = np.hstack([bark_bands, _make_band_masks(bin_hz, _SHORT_EDGES_HZ)])
    return BandAnalysis(512, 256, responses.astype(np.float32))


@cache
def get_long_analysis() -> BandAnalysis:
    """Return the 80 ms analysis with ViSQOL's gammatone filters."""
    erb_range_hz = 50 + _ERB_OFFSET_HZ, WIDEBAND_RATE / 2 + _ERB_OFFSET_HZ
    centres_hz = np.geomspace(*erb_range_hz, GAMMATONE_COUNT + 1)[:-1] - _ERB_OFFSET_HZ
    filters = [signal.gammatone(hz, "fir", 4, 1280, WIDEBAND_RATE)[0] for hz in centres_hz]
    responses = np.abs(np.fft.rfft(filters)).T ** 2
    # ViSQOL does not compensate for the power gain of its Hann window, which is 3/8.
    return BandAnalysis(1280, 320, (3 / 8 * responses / responses.max(axis=0)).astype(np.float32))


def compute_top_band_powers(clips: Floats, rate: int) -> Floats:
    """Return the (clips, short frames, bands) powers above 8 kHz of `clips` at `rate` Hz."""
    short = get_short_analysis()
    frame_size = short.frame_size * rate // WIDEBAND_RATE
    hop_size = short.hop_size * rate // WIDEBAND_RATE
    if rate <= WIDEBAND_RATE:
        frame_count = (clips.shape[1] - frame_size) // hop_size + 1
        return np.zeros((len(clips), frame_count, len(TOP_EDGES_HZ) - 1), np.float32)
    masks = _make_band_masks(np.fft.rfftfreq(frame_size, 1 / rate)[:, None], TOP_EDGES_HZ)
    analysis = BandAnalysis(frame_size, hop_size, masks.astype(np.float32))
    return np.stack([analysis.compute_band_powers(clip) for clip in clips])


def compute_top_bin_responses(centres_hz: Floats, width_hz: float) -> Floats:
    """Return the (centres, top bands) mean squares of unit-power bins that are `width_hz` wide."""
    low_hz = centres_hz[:, None] - width_hz / 2
    high_hz = centres_hz[:, None] + width_hz / 2
    overlaps_hz = np.minimum(high_hz, TOP_EDGES_HZ[1:]) - np.maximum(low_hz, TOP_EDGES_HZ[:-1])
    responses = 2 / np.mean(_RUNTIME_WINDOW**2) * np.maximum(overlaps_hz, 0) / width_hz
    return responses.astype(np.float32)


def make_band_sum_matrix(*edges_hz: int) -> Floats:
    """Return the (short bands, len(edges_hz) - 1) matrix that sums the bands between `edges_hz`.

    Each edge must be an edge of the short analysis.
    """
    assert set(edges_hz) <= set(_SHORT_EDGES_HZ)
    masks = _make_band_masks(np.array(_SHORT_EDGES_HZ[:-1])[:, None], edges_hz)
    return np.pad(masks, ((len(BARK_WIDTHS), 0), (0, 0))).astype(np.float32)


def find_active_hops(samples: Floats) -> Array:
    """Return which 20 ms hops of mono 16 kHz `samples` ViSQOL classifies as speech."""
    hops = samples.reshape(-1, get_long_analysis().hop_size)
    return np.sqrt(np.mean(hops**2, axis=1)) >= _ACTIVITY_THRESHOLD * samples.max()
