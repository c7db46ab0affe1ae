"""Joint training of the bandwidth detector's live and offline networks."""

from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from evovox.arrays import Array, Rng, Tensors
from evovox.bandwidth.detector.hysteresis import (
    CLASS_CUTOFFS_HZ,
    CUTOFF_CLASS_COUNT,
    LOWER_CUTOFF_UNIT_HZ,
    compute_max_cutoff_hz,
)
from evovox.bandwidth.detector.kernels import get_packed_detector
from evovox.bandwidth.detector.network import (
    FEATURE_COUNT,
    LIVE_NETWORK,
    LIVE_OUTPUT_SCALE,
    OFFLINE_NETWORK,
    DetectorConfig,
    DetectorModel,
    NetworkName,
)
from evovox.bandwidth.detector.tracking import LiveDetector
from evovox.bandwidth.training.trainer import Trainer
from evovox.bandwidth.training.trainer_config import TrainerConfig, concatenate_examples
from evovox.nn.differentiable import run_sequences
from evovox.nn.layers import initialise_weights
from evovox.progress import Progress
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run, make_rng
from evovox.runs.workers import WorkerPool, start_workers
from evovox.storage import hash_arrays, select_by_prefix
from tools.detector.mixtures import MIXTURE_FRAME_COUNT, MixtureSimulator

_MIXTURES_PER_TASK = 24
_HELD_OUT_MIXTURE_COUNT = 192
_LABEL_STD = 0.022  # of the Gaussian label smoothing over the classes, in log frequency
_FALSE_POSITIVE_WEIGHT = 4  # altering fullband speech is worse than missing band-limited speech


class _DetectorExamples(NamedTuple):
    features: Array  # (mixtures, frames, FEATURE_COUNT), not normalised
    max_cutoff_hz: Array  # (mixtures,)
    upper_hz: Array  # this and the rest are the fields of `FrameLabels`, (mixtures, frames)
    lower_hz: Array
    is_mirrored: Array
    is_in_segment: Array
    is_speech: Array


class _SimulationContext(NamedTuple):
    simulator: MixtureSimulator
    feature_extractor: DetectorModel  # has zero mean and unit scale, so it buffers raw features


def _sample_examples(context: _SimulationContext, seed: tuple[int, ...] | Rng) -> _DetectorExamples:
    rows = []
    rng = np.random.default_rng(seed)
    for mixture in context.simulator.sample_mixtures(_MIXTURES_PER_TASK, rng):
        packed_detector = get_packed_detector(context.feature_extractor, mixture.rate, 0)
        detector = LiveDetector(packed_detector, MIXTURE_FRAME_COUNT)
        detector.process(np.ascontiguousarray(mixture.samples, np.float32))
        features = detector.get_buffered_frames(0, MIXTURE_FRAME_COUNT)[:, :FEATURE_COUNT]
        labels = (column.astype(np.float32) for column in mixture.labels)
        rows.append((features.astype(np.float16), compute_max_cutoff_hz(mixture.rate), *labels))
    return _DetectorExamples(*map(np.array, zip(*rows, strict=True)))


def _initialise_networks(config: DetectorConfig, seed: int) -> Tensors:
    return {
        f"{name}/{key}": tensor
        for name in (LIVE_NETWORK, OFFLINE_NETWORK)
        for key, tensor in initialise_weights(
            config.build_layers(name), make_rng(seed, name)
        ).items()
    }


class _DetectorTrainer(Trainer):
    name = "edges"

    def __init__(
        self,
        config: TrainerConfig,
        initial_model: DetectorModel,
        held_out_examples: _DetectorExamples,
        workers: WorkerPool[_SimulationContext],
        seed: int,
    ) -> None:
        weights = {name: x.astype(np.float32) for name, x in initial_model.tensors.items()}
        self._normalisation = {name: weights.pop(name) for name in ("mean", "scale")}
        self._detector_config = initial_model.config
        self._held_out_batch = jax.tree.map(lambda x: jnp.array(x, np.float32), held_out_examples)
        self._tasks_per_round = -(-config.calls // _MIXTURES_PER_TASK)
        self._workers = workers
        self._seed = seed
        self._compute_compiled_loss = jax.jit(self.compute_loss)
        super().__init__(config, config.calls, weights)

    @property
    def model(self) -> DetectorModel:
        return DetectorModel(self._detector_config, self.weights | self._normalisation)

    def submit_round(self, round_index: int) -> list[Future[Any]]:
        seeds = [(self._seed, round_index, index) for index in range(self._tasks_per_round)]
        return [self._workers.submit(_sample_examples, seed) for seed in seeds]

    def compute_loss(self, weights: Any, batch: Any, key: Any) -> tuple[Any, dict[str, Any]]:
        def apply_network(name: NetworkName, inputs: Any) -> Any:
            layers = self._detector_config.build_layers(name)
            return run_sequences(layers, select_by_prefix(weights, f"{name}/"), inputs)

        features = (batch.features - self._normalisation["mean"]) * self._normalisation["scale"]
        live_outputs = apply_network(LIVE_NETWORK, features)
        scaled_outputs = jax.lax.stop_gradient(live_outputs) * LIVE_OUTPUT_SCALE
        offline_inputs = jnp.concatenate([features, scaled_outputs], axis=-1)
        offline_outputs = apply_network(OFFLINE_NETWORK, offline_inputs[:, ::-1])[:, ::-1]
        # A causal network cannot know that a pause is the end of a segment.
        live_loss, live_scores = _score_outputs(live_outputs, batch, gap_weight=0.05)
        offline_loss, offline_scores = _score_outputs(offline_outputs, batch, gap_weight=0.4)
        scores = {f"live {name}": value for name, value in live_scores.items()}
        return live_loss + offline_loss, scores | offline_scores

    def compute_validation_scores(self) -> dict[str, float]:
        loss, scores = self._compute_compiled_loss(self.parameters, self._held_out_batch, None)
        return {f"held-out {name}": float(x) for name, x in (scores | {"loss": loss}).items()}


def _score_outputs(outputs: Any, batch: Any, gap_weight: float) -> tuple[Any, dict[str, Any]]:
    """Return one network's loss, and its true and false positive rates on speech frames."""
    upper_logits, lower_cutoff, mirror_logit = jnp.split(
        outputs, [CUTOFF_CLASS_COUNT + 1, CUTOFF_CLASS_COUNT + 2], axis=-1
    )
    log_probabilities = jax.nn.log_softmax(upper_logits)
    distances = jnp.log(batch.upper_hz[..., None] / CLASS_CUTOFFS_HZ) / _LABEL_STD
    has_cutoff = (batch.upper_hz < CLASS_CUTOFFS_HZ[-1])[..., None]
    targets = jnp.concatenate([jax.nn.softmax(-(distances**2) / 2) * has_cutoff, ~has_cutoff], -1)

    is_band_limited = batch.upper_hz < batch.max_cutoff_hz[:, None]
    class_mask = np.append(CLASS_CUTOFFS_HZ, np.inf) < batch.max_cutoff_hz[:, None, None]
    probability = jnp.clip((jnp.exp(log_probabilities) * class_mask).sum(-1), 1e-6, 1 - 1e-6)
    class_loss = -0.5 * (targets * log_probabilities).sum(-1)
    detection_log_likelihood = jnp.where(
        is_band_limited, jnp.log(probability), _FALSE_POSITIVE_WEIGHT * jnp.log(1 - probability)
    )
    lower_loss = optax.huber_loss(lower_cutoff[..., 0], batch.lower_hz / LOWER_CUTOFF_UNIT_HZ)
    mirror_loss = optax.sigmoid_binary_cross_entropy(mirror_logit[..., 0], batch.is_mirrored)
    frame_losses = (
        class_loss
        - detection_log_likelihood
        + 0.3 * lower_loss * is_band_limited
        + mirror_loss * is_band_limited
    )
    frame_weights = jnp.where(batch.is_in_segment > 0, 0.5 + 0.5 * batch.is_speech, gap_weight)

    def compute_detected_pct(mask: Any) -> Any:
        return 100 * ((probability > 0.5) * mask).sum() / (mask.sum() + 1e-6)

    return (frame_losses * frame_weights).mean(), {
        "found_pct": compute_detected_pct(batch.is_speech * is_band_limited),
        "mistaken_pct": compute_detected_pct(batch.is_speech * ~is_band_limited),
    }


def train_detector(
    training_simulator: MixtureSimulator,
    held_out_simulator: MixtureSimulator,
    run_directory: Path,
    config: TrainerConfig,
    seed: int,
    executor_config: ExecutorConfig,
    progress: Progress,
    initial_model: DetectorModel | None = None,
) -> DetectorModel:
    """Train a detector, or resume its training.

    Args:
        training_simulator: The source of each round's mixtures.
        held_out_simulator: The source of the mixtures that are scored after each round.
        run_directory: Receives the checkpoints and the history.
        config: The schedule. `calls` is the number of mixtures per round.
        seed: The seed of the initial weights and of all mixtures.
        executor_config: Where the mixtures are simulated.
        progress: Receives the progress.
        initial_model: The detector to fine-tune. The default is random weights.
    """
    detector_config = DetectorConfig()
    initial_hash = initial_model and hash_arrays(
        tensor for _, tensor in sorted(initial_model.tensors.items())
    )
    settings = {"seed": seed, "rounds": config, "start": initial_hash}
    weights = _initialise_networks(detector_config, seed)
    identity = {"mean": np.zeros(FEATURE_COUNT, "f4"), "scale": np.ones(FEATURE_COUNT, "f4")}
    feature_extractor = DetectorModel(detector_config, weights | identity)
    training_context = _SimulationContext(training_simulator, feature_extractor)
    held_out_context = _SimulationContext(held_out_simulator, feature_extractor)
    # NumPy pads a seed with zeros, so (seed, index) would equal the training seed (seed, index, 0).
    held_out_examples = concatenate_examples(
        [
            _sample_examples(held_out_context, make_rng(seed, "held-out shows", index))
            for index in range(_HELD_OUT_MIXTURE_COUNT // _MIXTURES_PER_TASK)
        ]
    )
    if initial_model is None:
        batches = [_sample_examples(training_context, (seed, i)).features for i in range(2)]
        features = np.concatenate(batches).reshape(-1, FEATURE_COUNT).astype(np.float32)
        normalisation = {"mean": features.mean(axis=0), "scale": 1 / (features.std(axis=0) + 1e-3)}
        initial_model = DetectorModel(detector_config, weights | normalisation)
    with (
        Run.start(run_directory, "edge finder", settings) as run,
        start_workers(executor_config, training_context) as workers,
    ):
        trainer = _DetectorTrainer(config, initial_model, held_out_examples, workers, seed)
        run.run_stage(trainer, progress)
    return trainer.model
