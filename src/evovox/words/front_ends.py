"""Front ends, which compute one feature vector per 10 ms frame from 8 kHz samples."""

from functools import cache
from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats
from evovox.config import Settings
from evovox.dsp.lpc import fit_all_pole_model, lpc_to_cepstra
from evovox.dsp.mel import build_mel_filter_bank
from evovox.dsp.stft import compute_power_spectra
from evovox.words.wavelet_packets import compute_node_powers, compute_node_radius
from evovox.words.wavelet_trees import check_tree, list_leaves

SAMPLE_RATE = 8000
HOP_SAMPLES = 80
FRAME_SAMPLES = 200
FFT_SIZE = 256
_DENSITY_FLOOR = 1e-5  # 50 dB below the peak level, so that all silences have the same features
_WINDOW_ENERGY = np.float32(3 / 8 * FRAME_SAMPLES)  # of the Hann window
_PEAK_LEVEL_FRAMES = 10

_Levels = Floats | float


def compute_frame_powers(samples: Floats) -> Floats:
    """Compute the (n // 80 + 1,) variances of 10 ms frames. Frame t is centred on sample 80 t."""
    frame_count = len(samples) // HOP_SAMPLES + 1
    padded = np.pad(samples, (HOP_SAMPLES // 2, HOP_SAMPLES))
    return padded[: frame_count * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)


def normalise_level(samples: Floats) -> Floats:
    """Return (n,) 8 kHz `samples` as float32, with zero mean and a peak 100 ms power of 1."""
    samples = samples - samples.mean()
    power_sums = np.convolve(compute_frame_powers(samples), np.ones(_PEAK_LEVEL_FRAMES))
    return (samples / np.sqrt(power_sums.max() / _PEAK_LEVEL_FRAMES + 1e-30)).astype(np.float32)


def compute_log_band_energies(spectra: Floats, levels: _Levels, filter_bank: Floats) -> Floats:
    """Apply a filter bank and a floored logarithm to NumPy or JAX power spectra.

    Args:
        spectra: (frames, bins) Power spectra of Hann-windowed frames of `FRAME_SAMPLES`.
        levels: (frames, 1) The reference power of each frame, or one for all.
        filter_bank: (bins, bands) Weights.

    Returns:
        (frames, bands) Natural logs. White noise at the reference power gives about 0.
    """
    energies = _to_densities(spectra, levels) @ filter_bank
    return spectra.__array_namespace__().log(energies + np.float32(_DENSITY_FLOOR))


def _compute_spectra(samples: Floats) -> Floats:
    return compute_power_spectra(samples, FRAME_SAMPLES, HOP_SAMPLES, FFT_SIZE)


def _to_densities(spectra: Floats, levels: _Levels) -> Floats:
    """Scale power spectra so that white noise with the power `levels` has density 1."""
    return spectra / (levels * _WINDOW_ENERGY)


class _FrontEndBase(Settings, frozen=True, tag_field="kind"):
    @property
    def size(self) -> int:
        """The length of a feature vector."""
        raise NotImplementedError

    @property
    def radius_samples(self) -> int:
        """The number of samples on each side of its centre that a frame depends on."""
        return FRAME_SAMPLES // 2

    def __call__(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        """Compute the features of a signal.

        Args:
            samples: (n,) 8 kHz samples.
            levels: (frames, 1) The reference power of each frame. The default suits the output of
                `normalise_level`.

        Returns:
            (n // 80 + 1, size) Features. Frame t is centred on sample 80 t.
        """
        raise NotImplementedError


class MelFrontEnd(_FrontEndBase, frozen=True, tag="mel"):
    """The log energies of `bands` triangular mel filters."""

    bands: Annotated[int, msgspec.Meta(ge=2, le=64)] = 24

    @property
    def size(self) -> int:
        """The length of a feature vector."""
        return self.bands

    @property
    def filter_bank(self) -> Floats:
        """The (bins, bands) weights."""
        return build_mel_filter_bank(self.bands, FFT_SIZE, SAMPLE_RATE)

    def __call__(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        return compute_log_band_energies(_compute_spectra(samples), levels, self.filter_bank)


class MfccFrontEnd(_FrontEndBase, frozen=True, tag="mfcc"):
    """The first `cepstra` terms of the orthonormal cosine transform of 24 log mel energies."""

    cepstra: Annotated[int, msgspec.Meta(ge=2, le=24)] = 13

    @property
    def size(self) -> int:
        """The length of a feature vector."""
        return self.cepstra

    def __call__(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        log_energies = MelFrontEnd()(samples, levels)
        bands = np.arange(log_energies.shape[1])[:, None]
        basis = np.cos(np.pi * (bands + 0.5) * np.arange(self.cepstra) / len(bands))
        return log_energies @ (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)


@cache
def _build_critical_bands() -> tuple[Floats, Floats]:
    """Build Hermansky's (1990) masking curves: (bins, bands) weights, and their centres in Hz."""
    bins_bark = 6 * np.arcsinh(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE) / 600)
    centres_bark = np.linspace(0, bins_bark[-1], 17)  # about one bark apart
    offsets = bins_bark[:, None] - centres_bark
    curves = 10 ** np.minimum(0, np.minimum(offsets + 0.5, -2.5 * (offsets - 0.5)))
    return curves * (offsets >= -2.5) * (offsets <= 1.3), 600 * np.sinh(centres_bark / 6)


class PlpFrontEnd(_FrontEndBase, frozen=True, tag="plp"):
    """Perceptual linear prediction: the log gain and cepstra of an all-pole model of `order`."""

    order: Annotated[int, msgspec.Meta(ge=1, le=15)] = 12

    @property
    def size(self) -> int:
        """The length of a feature vector."""
        return 1 + self.order

    def compute_auditory_spectra(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        """Compute the (frames, 17) critical-band loudness, with arguments as for a call."""
        curves, centres_hz = _build_critical_bands()
        omega_squared = (2 * np.pi * centres_hz) ** 2
        equal_loudness = (
            (omega_squared + 56.8e6)
            * omega_squared**2
            / ((omega_squared + 6.3e6) ** 2 * (omega_squared + 0.38e9))
        )
        densities = _to_densities(_compute_spectra(samples), levels)
        loudness = np.cbrt((densities + _DENSITY_FLOOR) @ curves * equal_loudness)
        loudness[:, [0, -1]] = loudness[:, [1, -2]]  # the outer bands extend beyond the spectrum
        return loudness

    def __call__(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        spectra = self.compute_auditory_spectra(samples, levels)
        polynomial, gain = fit_all_pole_model(spectra, self.order)
        cepstra = lpc_to_cepstra(polynomial, self.order)
        return np.column_stack([np.log(gain), cepstra]).astype(np.float32)


class WaveletFrontEnd(_FrontEndBase, frozen=True, tag="wavelets"):
    """The log energies of the leaves of a wavelet-packet tree.

    Attributes:
        tree: The tree's 127 bits.
        low_pass: The taps of the decomposition filter, so that inference needs no PyWavelets.
    """

    tree: str
    low_pass: Annotated[tuple[float, ...], msgspec.Meta(min_length=2, max_length=76)]

    def __post_init__(self) -> None:
        check_tree(self.tree)

    @property
    def size(self) -> int:
        """The length of a feature vector."""
        return self.tree.count("1")

    @property
    def radius_samples(self) -> int:
        """The number of samples on each side of its centre that a frame depends on."""
        return compute_node_radius(self.low_pass)

    def compute_all_nodes(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        """Compute the (frames, 127) log energies of all nodes, with arguments as for a call."""
        powers = compute_node_powers(samples, self.low_pass, HOP_SAMPLES)
        return np.log(powers / levels + np.float32(_DENSITY_FLOOR))

    def __call__(self, samples: Floats, levels: _Levels = 1.0) -> Floats:
        return self.compute_all_nodes(samples, levels)[:, list_leaves(self.tree)]


FrontEnd = MelFrontEnd | MfccFrontEnd | PlpFrontEnd | WaveletFrontEnd
