from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import pytest
from msgspec.structs import replace

from evovox import Model, expand, load_model
from evovox.bandwidth.models.telephone.gain_network import GruNetwork
from evovox.bandwidth.training.evolve import evolve
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningConfig
from evovox.bandwidth.training.gradients.initialization import convert_to_fullband, to_float32
from evovox.bandwidth.training.gradients.recipe import (
    GradientPhaseConfig,
    HybridRecipe,
    LossWeights,
)
from evovox.bandwidth.training.speech_sampler import AugmentationConfig
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.bandwidth.training.trainer import Trainer
from evovox.bandwidth.training.trainer_config import TrainerConfig
from evovox.evolution import Cma
from evovox.nn.differentiable import run_sequences
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from tests.support import (
    SPEECH_DIRECTORY,
    compute_band_energy,
    interrupt_after_checkpoint,
    to_decibels,
)

ONE_WORKER = ExecutorConfig(1)


@pytest.fixture(scope="module")
def overestimating_model_path(tmp_path_factory):
    """A model with a 10 dB gain error, which even a few seconds of speech can improve."""
    path = tmp_path_factory.mktemp("model") / "overestimating.safetensors"
    default = load_model()
    bias = default.tensors["output.bias"] + np.float32(0.5)
    Model(default.config, default.tensors | {"output.bias": bias}).save(path)
    return path


class TargetBatch(NamedTuple):
    targets: np.ndarray


class MeanEstimator(Trainer):
    """Fits one scalar to samples whose mean is 1."""

    def __init__(self):
        config = TrainerConfig(rounds=3, passes=4, batch=4, learning_rate=0.05)
        super().__init__(config, 8, {"mean": np.zeros(1, np.float32)})

    def submit_round(self, round_index):
        future = Future()
        future.set_result(TargetBatch(np.random.default_rng(round_index).normal(1, 0.1, 8)))
        return [future]

    def compute_loss(self, weights, batch, key):
        return ((weights["mean"] - batch.targets) ** 2).mean(), {}

    def compute_validation_scores(self):
        return {}


def test_restored_trainer_continues_descent_exactly():
    trainer, restored_trainer = MeanEstimator(), MeanEstimator()
    first_row = trainer.run_step(0, np.random.default_rng(0))
    restored_trainer.restore(trainer.state())
    expected, actual = (
        stage.run_step(1, np.random.default_rng(1)) for stage in (trainer, restored_trainer)
    )
    assert actual == expected
    assert actual["loss"] < first_row["loss"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight_bits", "max_mean_error", "max_error"), [(16, 0.001, 0.01), (8, 0.01, 0.08)]
)
def test_jax_network_matches_runtime(telephone_speech, weight_bits, max_mean_error, max_error):
    default = load_model()
    gain_network = replace(default.config.gain_network, weight_bits=weight_bits)
    config = replace(default.config, gain_network=gain_network)
    traces = trace_runtime(Model(config, default.tensors), telephone_speech, "inputs", "controls")
    layers = gain_network.build_layers(config.features.size, config.output_count)
    inputs = traces["inputs"][None, :, : config.features.size]
    actual = run_sequences(layers, to_float32(default.tensors), inputs)[0]
    errors = np.abs(actual - traces["controls"][:, : actual.shape[-1]])
    assert errors.mean() < max_mean_error
    assert errors.max() < max_error


def test_fullband_conversion_preserves_band_levels(telephone_speech):
    expected = expand(telephone_speech, model="telephone")
    actual = expand(telephone_speech, model=convert_to_fullband(load_model("telephone")))
    for band_hz in ((50, 300), (3500, 5000), (5000, 7300)):
        actual_energy = compute_band_energy(actual, 16000, *band_hz)
        assert abs(to_decibels(actual_energy / compute_band_energy(expected, 16000, *band_hz))) < 1


def test_phase_rejects_batch_larger_than_round():
    with pytest.raises(ValueError, match="`batch` must be at most 4"):
        GradientPhaseConfig(calls=2, batch=5)


@pytest.fixture(scope="module")
def hybrid_recipe():
    phase = GradientPhaseConfig(
        rounds=3,
        calls=4,
        passes=4,
        batch=2,
        learning_rate=0.02,
        dropout=0.1,
        feature_noise=0.1,
        voice_spread_db=7,
        variety=AugmentationConfig(0.5, 0.5, 0.3, 0.3, 0.3, 0.3, 0.3),
    )
    evolution = FineTuningConfig(generations=1, calls=1, visqol=0, search=Cma(4, 0.03, True))
    return HybridRecipe("g711", network=GruNetwork(16), gradients=(phase,), evolution=evolution)


@pytest.fixture(scope="module")
def hybrid_run_directory(tmp_path_factory, speech_corpus, hybrid_recipe):
    run_directory = tmp_path_factory.mktemp("hybrid")
    evolve(speech_corpus, run_directory, hybrid_recipe, compute=ONE_WORKER)
    return run_directory


@pytest.mark.slow
def test_hybrid_recipe_trains_from_random_weights_and_then_evolves(hybrid_run_directory):
    scores = Run(hybrid_run_directory).summary["validation"]
    assert scores["gradients"]["envelope_db"] < 0.6 * scores["resampled"]["envelope_db"]
    assert scores["evolved"] != scores["gradients"]


@pytest.mark.slow
def test_interrupted_hybrid_run_resumes_exactly(
    tmp_path, monkeypatch, speech_corpus, hybrid_recipe, hybrid_run_directory
):
    with interrupt_after_checkpoint(monkeypatch):
        evolve(speech_corpus, tmp_path, hybrid_recipe, compute=ONE_WORKER)
    assert len(Run(tmp_path).get_history("gradients 1")["loss"]) < 3
    evolve(speech_corpus, tmp_path, hybrid_recipe, compute=ONE_WORKER)
    expected = (hybrid_run_directory / "model.safetensors").read_bytes()
    assert (tmp_path / "model.safetensors").read_bytes() == expected


@pytest.mark.slow
@pytest.mark.parametrize(("learning_rate", "should_improve"), [(0.002, True), (3.0, False)])
def test_adaptation_improves_or_returns_initial_model(
    tmp_path, telephone_speech, overestimating_model_path, learning_rate, should_improve
):
    phase = GradientPhaseConfig(rounds=2, calls=8, passes=2, batch=4, learning_rate=learning_rate)
    recipe = HybridRecipe(start=str(overestimating_model_path), gradients=(phase,))
    summary = evolve(SPEECH_DIRECTORY / "john", tmp_path, recipe, line="gsm", compute=ONE_WORKER)
    before, after = summary["validation"]["before"], summary["validation"]["after"]
    assert (after["envelope_db"] < before["envelope_db"]) == should_improve
    assert after["pesq"] >= before["pesq"]
    initial_output = expand(telephone_speech, model=overestimating_model_path)
    is_unchanged = np.array_equal(expand(telephone_speech, model=tmp_path), initial_output)
    assert is_unchanged != should_improve


@pytest.mark.slow
def test_adaptation_reduces_fullband_error_on_wideband_channel(
    tmp_path, fullband_corpus, overestimating_model_path
):
    phase = GradientPhaseConfig(rounds=2, calls=8, passes=2, batch=4, loss=LossWeights(drift_db=1))
    recipe = HybridRecipe("g722", str(overestimating_model_path), gradients=(phase,))
    scores = evolve(fullband_corpus, tmp_path, recipe, compute=ONE_WORKER)["validation"]
    assert scores["after"]["missing_db"] < 0.7 * scores["before"]["missing_db"]
    assert "Fullband error (dB) on held-out calls" in write_report(tmp_path).read_text()
