"""One phase of gradient descent in a hybrid recipe."""

from concurrent.futures import Future
from typing import Any

import jax
import msgspec
import numpy as np

from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.fullband.excitation import FULLBAND_SOURCE
from evovox.bandwidth.models.shaping import DB_PER_CONTROL, PiecewiseLinearShaping
from evovox.bandwidth.models.telephone.gain_network import GruNetwork
from evovox.bandwidth.training.gradients.examples import CLIPS_PER_CALL, TrainingExamples
from evovox.bandwidth.training.gradients.initialization import to_float32
from evovox.bandwidth.training.gradients.recipe import GradientPhaseConfig
from evovox.bandwidth.training.gradients.worker_context import GradientWorkerContext
from evovox.bandwidth.training.losses.operations import JaxArray
from evovox.bandwidth.training.losses.total import compute_drift_db, compute_loss_terms
from evovox.bandwidth.training.trainer import Trainer
from evovox.bandwidth.training.validation import score_calls
from evovox.metrics.spectral import compute_envelope_scores
from evovox.nn.differentiable import run_sequences
from evovox.runs.workers import WorkerPool

_CALLS_PER_TASK = 16
_SPEAKER_OFFSETS_KEY = "voice offsets"  # its sort order determines the layout of a checkpoint
_SPEAKER_OFFSET_SCALE = 3  # each speaker is sampled rarely, so the offsets need larger steps
_VALIDATION_COLUMNS = {"envelope_db": "validation", "missing_db": "validation_missing_db"}


class GradientStage(Trainer):
    """A trainer of the gain network of a fullband model."""

    def __init__(
        self,
        phase_index: int,
        config: GradientPhaseConfig,
        initial_model: Model,
        context: GradientWorkerContext,
        workers: WorkerPool[GradientWorkerContext],
        seed: int,
    ) -> None:
        """Prepare the phase.

        Args:
            phase_index: The position of the phase in the recipe, from 0.
            config: The settings of the phase.
            initial_model: The model to start from. Its feature normalisation is not trained.
            context: The training data and the validation calls.
            workers: A pool that holds `context`.
            seed: The seed of the run.
        """
        self.name = f"gradients {phase_index + 1}"
        self._seed = seed, phase_index
        self._config = config
        self._model_config = model_config = initial_model.config
        self._workers = workers
        self._validation_calls = context.validation_calls
        assert isinstance(model_config.gain_network, GruNetwork)
        assert isinstance(model_config.shaping, PiecewiseLinearShaping)
        self._fullband_point_count = len(model_config.shaping.points_hz[FULLBAND_SOURCE])
        self._layers = model_config.gain_network.build_layers(
            model_config.features.size, model_config.output_count
        )
        weights = to_float32(initial_model.tensors)
        self._normalisation = {key: weights.pop(key) for key in ("features.mean", "features.scale")}
        if config.voice_spread_db:
            speaker_count = len(context.example_sampler.clip_sampler.speech_sampler)
            offset_count = speaker_count * model_config.shaping.size
            weights[_SPEAKER_OFFSETS_KEY] = np.zeros(offset_count, np.float32)
        super().__init__(config, config.calls * CLIPS_PER_CALL, weights)

    @property
    def model(self) -> Model:
        """Return the current model, without the speaker offsets."""
        weights = {name: x for name, x in self.weights.items() if name != _SPEAKER_OFFSETS_KEY}
        return Model(self._model_config, weights | self._normalisation)

    def submit_round(self, round_index: int) -> list[Future[Any]]:
        """Submit tasks whose seeds do not depend on the number of workers."""
        call_count = self._config.calls
        return [
            self._workers.submit(
                GradientWorkerContext.sample_examples,
                (*self._seed, round_index, first_call),
                min(_CALLS_PER_TASK, call_count - first_call),
                self._config.variety,
            )
            for first_call in range(0, call_count, _CALLS_PER_TASK)
        ]

    def compute_validation_scores(self) -> dict[str, float]:
        """Return the level errors on the validation calls."""
        scores = score_calls(self._validation_calls, self.model, [compute_envelope_scores])
        return {_VALIDATION_COLUMNS[k]: x for k, x in scores.items() if k in _VALIDATION_COLUMNS}

    def compute_loss(
        self, weights: dict[str, JaxArray], batch: TrainingExamples, key: JaxArray
    ) -> tuple[JaxArray, dict[str, JaxArray]]:
        """Return the weighted sum of the loss terms, and the terms that have a weight."""
        config = self._config
        noise_key, dropout_key = jax.random.split(key)
        inputs = batch.features - self._normalisation["features.mean"]
        inputs *= self._normalisation["features.scale"]
        inputs += jax.random.normal(noise_key, inputs[:, :1].shape) * config.feature_noise
        gain_count = self._model_config.shaping.size
        controls = run_sequences(self._layers, weights, inputs, config.dropout, dropout_key)
        controls = controls[..., :gain_count]
        # Raising the gains of degraded clips inside the loss teaches the model to lower them. The
        # fullband curve, which comes last, is exempt and matches the target in every condition.
        is_attenuated = np.arange(gain_count) < gain_count - self._fullband_point_count
        attenuation_db = batch.severity[:, None, None] * config.hold_back_db * is_attenuated
        biased_controls = controls + attenuation_db / DB_PER_CONTROL
        penalty = 0.0
        if config.voice_spread_db:
            # The response of a microphone outside the received band cannot be inferred from the
            # input. Without an offset to absorb it, the network memorises the training speakers.
            offset_table = weights[_SPEAKER_OFFSETS_KEY].reshape(-1, 1, gain_count)
            offsets = _SPEAKER_OFFSET_SCALE * offset_table[batch.speaker_index.astype(int)]
            biased_controls += offsets
            penalty = ((offsets * DB_PER_CONTROL / config.voice_spread_db) ** 2).mean()
        terms = compute_loss_terms(self._model_config, biased_controls, batch)
        terms["drift_db"] = compute_drift_db(self._model_config, controls, batch)
        # Dropping the terms with zero weight lets the compiler eliminate their computation.
        term_weights = msgspec.structs.asdict(config.loss)
        terms = {name: value for name, value in terms.items() if term_weights[name]}
        return penalty + sum(term_weights[name] * value for name, value in terms.items()), terms
