"""The frames of features and targets that the classical methods are fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.models.config import ClassicalExcitation, ModelConfig
from evovox.bandwidth.models.shaping import SplineShaping
from evovox.bandwidth.models.thesis.classical import GaussianMixtureNetwork
from evovox.bandwidth.models.thesis.spectral_features import SPECTRAL_FEATURES, SpectralFeatures
from evovox.bandwidth.models.thesis.transforms import Folding
from evovox.bandwidth.training.neuroevolution.fitness import FitnessFunction
from evovox.bandwidth.training.neuroevolution.objective import ThesisObjective, get_valid_band_hz
from evovox.bandwidth.training.validation import SimulatedCall
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.stft import make_hann_window
from evovox.jit.buffers import get_field_slice

_FRAME_SAMPLES = 160  # at 8 kHz
_SPEECH_RANGE_DB = 40


@dataclass(frozen=True)
class TrainingFrames:
    """The speech frames of several calls, in time order.

    Attributes:
        x: The standardised `SPECTRAL_FEATURES`, of shape (frames, features).
        y: The optimal control points, of shape (frames, controls).
        level_db: The level of each frame's loudest subband, relative to the call's peak.
        spectra: The original's power spectra at 16 kHz, of shape (frames, bins).
        mean: The mean that was subtracted from each feature.
        scale: The factor that each feature was then multiplied by.
    """

    x: Floats
    y: Floats
    level_db: Floats
    spectra: Floats
    mean: Floats
    scale: Floats

    @property
    def normalisation(self) -> Tensors:
        """`mean` and `scale`, as a model's tensors."""
        return {"features.mean": self.mean, "features.scale": self.scale}

    def get_feature(self, name: str) -> Floats:
        """Return the column of `x` for the scalar field `name` of `SPECTRAL_FEATURES`."""
        return self.x[:, get_field_slice(name, SPECTRAL_FEATURES).start]


def build_classical_config(excitation: ClassicalExcitation, gain_network: Any) -> ModelConfig:
    """Return the configuration of a classical method with these two stages."""
    return ModelConfig(
        _FRAME_SAMPLES, SpectralFeatures(), gain_network, excitation, SplineShaping()
    )


def extract_training_frames(
    calls: list[SimulatedCall], channel_name: str, excitation: ClassicalExcitation
) -> TrainingFrames:
    """Compute the features and the optimal control points of every speech frame.

    Args:
        calls: Telephone calls, with their originals.
        channel_name: Their channel model, which sets the band that the targets are fitted in.
        excitation: The stage whose output the control points shape.
    """
    excitation_name = "folding" if isinstance(excitation, Folding) else "quadratic"
    config = build_classical_config(excitation, GaussianMixtureNetwork(1))
    band_hz = get_valid_band_hz(channel_name, excitation_name)
    fitness = FitnessFunction(config, ThesisObjective("spectral"), band_hz)
    features_by_call = []
    controls = []
    spectra = []
    for call in calls:
        original = call.segment.to_waveform(WIDEBAND_RATE)
        analysis = fitness.analyse_call(original, call.samples)
        features_by_call.append(analysis.features)
        controls.append(fitness.fit_controls(analysis))
        spectra.append(_compute_spectra(original, len(analysis.features), 2 * config.hop_samples))
    features = np.concatenate(features_by_call, dtype=float)
    level_db = features[:, get_field_slice("subbands_db", SPECTRAL_FEATURES)].max(axis=1)
    is_speech = level_db > -_SPEECH_RANGE_DB
    features = features[is_speech]
    mean = features.mean(axis=0)
    scale = 1 / (features.std(axis=0) + 1e-6)
    return TrainingFrames(
        (features - mean) * scale,
        np.concatenate(controls)[is_speech],
        level_db[is_speech],
        np.concatenate(spectra)[is_speech],
        mean,
        scale,
    )


def _compute_spectra(original: Floats, frame_count: int, hop_samples: int) -> Floats:
    """Frame t ends with hop t, as in the runtime."""
    frame_samples = 2 * _FRAME_SAMPLES
    samples = np.pad(original, (frame_samples - hop_samples, frame_count * hop_samples))
    frames = np.lib.stride_tricks.sliding_window_view(samples, frame_samples)
    frames = frames[::hop_samples][:frame_count] * make_hann_window(frame_samples)
    return (abs(np.fft.rfft(frames)) ** 2).astype(np.float32)
