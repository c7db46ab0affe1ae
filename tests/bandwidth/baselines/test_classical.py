"""The runtime stages of the classical methods, against NumPy and SciPy references."""

import numpy as np
import pytest
from scipy import linalg, signal, stats

from evovox import Model
from evovox.bandwidth.baselines.neural import compute_spline_loss
from evovox.bandwidth.baselines.training_frames import build_classical_config
from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.shaping import SplineShaping
from evovox.bandwidth.models.thesis.classical import ClassicalFeatures, GaussianMixtureNetwork
from evovox.bandwidth.models.thesis.evolved_network import GraphNetwork
from evovox.bandwidth.models.thesis.spectral_features import SPECTRAL_FEATURES, SpectralFeatures
from evovox.bandwidth.models.thesis.spline_network import KNOT_COUNT, SplineNetwork
from evovox.bandwidth.models.thesis.transforms import Folding
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.dsp.lpc import fit_all_pole_model, lpc_to_cepstra

FEATURE_COUNT = SpectralFeatures.size


def build_normalisation(feature_count):
    return {
        "features.mean": np.zeros(feature_count),
        "features.scale": np.full(feature_count, 0.05),
    }


def build_model(gain_network, tensors):
    config = build_classical_config(Folding(), gain_network)
    return Model(config, tensors | build_normalisation(FEATURE_COUNT))


def build_unit_gaussians(means):
    state_count, feature_count = means.shape
    identities = np.tile(np.eye(feature_count), (state_count, 1, 1))
    return {
        "log_scales": np.zeros(state_count),
        "whitening": np.concatenate([identities, -means[..., None]], axis=2),
    }


def test_gaussian_mixture_network_computes_forward_algorithm(telephone_speech, rng):
    feature_count = ClassicalFeatures.size
    means = rng.normal(size=(3, feature_count))
    transitions = rng.dirichlet(np.ones(3), 3)
    maps = rng.normal(0, 0.1, (3, 5, feature_count + 1))
    tensors = build_unit_gaussians(means) | {"transitions": transitions, "maps": maps}
    stages = ClassicalFeatures(), GaussianMixtureNetwork(3), Folding(), SplineShaping()
    model = Model(ModelConfig(160, *stages), tensors | build_normalisation(feature_count))
    trace = trace_runtime(model, telephone_speech[:8000], "inputs", "controls")
    posteriors = np.array([1.0, 0, 0])
    for x, controls in zip(trace["inputs"], trace["controls"], strict=True):
        likelihoods = [stats.multivariate_normal(mean).pdf(x) for mean in means]
        posteriors = posteriors @ transitions * likelihoods
        posteriors /= posteriors.sum()
        assert controls[:5] == pytest.approx(posteriors @ (maps @ np.append(x, 1)), abs=1e-3)


def test_adaptive_codebook_blends_only_nearest_codewords(telephone_speech, rng):
    means = rng.normal(size=(6, 3))
    filters = rng.normal(0, 0.1, (6, 5))
    tensors = build_unit_gaussians(means) | {
        "transitions": np.ones((6, 6)),
        "maps": np.pad(filters[..., None], ((0, 0), (0, 0), (3, 0))),
    }
    model = build_model(GaussianMixtureNetwork(6, 2, 3), tensors)
    trace = trace_runtime(model, telephone_speech[:4000], "inputs", "controls")
    for x, controls in zip(trace["inputs"], trace["controls"], strict=True):
        weights = np.exp(-0.5 * ((means - x[:3]) ** 2).sum(axis=1))
        weights[np.argsort(weights)[:-2]] = 0
        assert controls[:5] == pytest.approx(weights @ filters / weights.sum(), abs=1e-3)


@pytest.fixture
def spline_trace(telephone_speech, rng):
    """A random spline network's tensors, and its inputs and outputs in the runtime."""
    shapes = {"first": (4, FEATURE_COUNT + 1), "knots": (4, KNOT_COUNT), "second": (5, 5)}
    tensors = {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    model = build_model(SplineNetwork(4), tensors)
    trace = trace_runtime(model, telephone_speech[:8000], "inputs", "controls")
    x = np.column_stack([trace["inputs"][:, :FEATURE_COUNT], np.ones(len(trace["inputs"]))])
    return list(tensors.values()), x, trace["controls"][:, :5]


def test_spline_network_runtime_matches_training_forward_pass(spline_trace):
    tensors, x, outputs = spline_trace
    assert compute_spline_loss(*tensors, x, outputs)[0] < 1e-8


def test_spline_gradients_match_finite_differences(spline_trace, rng):
    tensors, x, outputs = spline_trace
    y = rng.normal(size=outputs.shape)
    loss, gradients = compute_spline_loss(*tensors, x, y)
    for tensor, gradient in zip(tensors, gradients, strict=True):
        perturbation = rng.normal(0, 1e-8, tensor.shape)
        tensor += perturbation
        actual = compute_spline_loss(*tensors, x, y)[0] - loss
        assert actual == pytest.approx(np.sum(gradient * perturbation), 1e-3)
        tensor -= perturbation


def test_cepstral_features_are_those_of_all_pole_model(telephone_speech):
    tensors = {"links": np.array([[0, 1 + FEATURE_COUNT]]), "weights": np.zeros(1)}
    model = build_model(GraphNetwork(0, 1), tensors)
    trace = trace_runtime(model, telephone_speech[4000:12000], "features", "input_spectrum")
    feature_values = np.ascontiguousarray(trace["features"][:, :FEATURE_COUNT])
    features = feature_values.view(SPECTRAL_FEATURES)[:, 0]
    powers = abs(trace["input_spectrum"].view(np.complex64)[:, :69].astype(complex)) ** 2
    powers[:, :6] = powers[:, 6:9].mean(axis=1, keepdims=True)
    polynomials, _ = fit_all_pole_model(powers + 1e-5 * powers.mean(axis=1, keepdims=True), 12)
    expected = np.fft.irfft(-2 * np.log(abs(np.fft.rfft(polynomials, 4096))))[:, 1:19]
    assert lpc_to_cepstra(polynomials, 18) == pytest.approx(expected, abs=1e-4)
    assert features["cepstra"] == pytest.approx(expected, abs=0.02)
    assert np.array_equal(features["last_cepstra"][1:], features["cepstra"][:-1])


def test_all_pole_model_solves_normal_equations(rng):
    samples = signal.lfilter([1], [1, -1.2, 0.7], rng.normal(size=4096))
    spectrum = np.abs(np.fft.rfft(samples)) ** 2
    autocorrelation = np.fft.irfft(spectrum)
    (polynomial,), _ = fit_all_pole_model(spectrum[None], 6)
    expected = linalg.solve_toeplitz(autocorrelation[:6], autocorrelation[1:7])
    assert -polynomial[1:] == pytest.approx(expected, abs=1e-6)
