"""Run a recipe of kind "neuroevolution": the learning process of the thesis (4.2)."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from evovox.arrays import Floats, Ints, Rng, Tensors
from evovox.audio.pcm import quantise
from evovox.augmentation.mixing import mix_at_snr
from evovox.augmentation.noise import generate_room_noise
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.shaping import DB_PER_CONTROL
from evovox.bandwidth.models.thesis.classical import CLASSICAL_FEATURES
from evovox.bandwidth.training.dataset import SpeechSegment, SpeechSplit, shuffle_stratified
from evovox.bandwidth.training.neuroevolution.fitness import CallAnalysis, FitnessFunction
from evovox.bandwidth.training.neuroevolution.objective import get_valid_band_hz
from evovox.bandwidth.training.neuroevolution.recipe import ThesisRecipe
from evovox.bandwidth.training.neuroevolution.rewiring import add_noise_inputs, apply_input_switches
from evovox.bandwidth.training.validation import SimulatedCall, score_calls, simulate_call
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.stft import compute_rms
from evovox.evolution import Esp, EvolutionStage, Neat, argsort_best_first, search_networks
from evovox.metrics.spectral import Scores, compute_envelope_scores
from evovox.nn.graph import NetworkBatch
from evovox.progress import Progress
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run, make_rng
from evovox.runs.workers import WorkerPool, start_workers
from evovox.storage import select_by_prefix

_VALIDATION_INTERVAL = 10  # generations
_FEATURE_PENALTY = 0.001  # relative, per enabled feature; it makes evolution disable unused ones
_SNAPSHOT_PREFIX = "kept/"  # in the checkpoint


@dataclass(frozen=True)
class _Curriculum:
    """The data that each worker holds.

    Attributes:
        fitness: The fast objective.
        levels: For each noise level, the training calls followed by the held-out calls. The last
            level is the final task.
        normalisation: The tensors that have been applied to the features.
    """

    fitness: FitnessFunction
    levels: list[list[CallAnalysis]]
    normalisation: Tensors


class _OutputNoise(NamedTuple):
    node_count: int  # counted from the last node of the network
    std: float
    seed: int


def _evaluate_calls(
    curriculum: _Curriculum,
    call_indices: Ints,
    networks: NetworkBatch,
    level_index: int,
    noise: _OutputNoise | None,
) -> Floats:
    """Return the (calls, networks) objective values."""
    networks = add_noise_inputs(networks, noise.node_count) if noise else networks
    objective_values = []
    for call_index in call_indices:
        analysis = curriculum.levels[level_index][call_index]
        if noise:
            shape = len(analysis.features), noise.node_count
            noise_inputs = make_rng(noise.seed, "noise", call_index).normal(0, noise.std, shape)
            features = np.hstack([analysis.features, noise_inputs], dtype=np.float32)
            analysis = replace(analysis, features=features)
        objective_values.append(curriculum.fitness.evaluate_networks(analysis, networks))
    return np.array(objective_values)


class _NeuroevolutionStage(EvolutionStage[NetworkBatch]):
    """The search, which also checkpoints the best networks of a few generations."""

    def __init__(
        self,
        recipe: ThesisRecipe,
        training_speakers: list[str],
        curriculum: _Curriculum,
        workers: WorkerPool[_Curriculum],
        seed: int,
    ) -> None:
        self.step_count = recipe.schedule.generations
        self._recipe = recipe
        self._schedule = recipe.schedule
        self._level_count = len(curriculum.levels)
        self._workers = workers
        self._snapshots = dict(curriculum.normalisation)
        config = recipe.to_model_config()
        input_count = config.features.size
        switch_count = input_count if recipe.features == "evolved" else 0
        rng = make_rng(seed, "start")
        self.search = search_networks(
            recipe.search, input_count, config.shaping.size + switch_count, rng, recipe.network
        )
        self._indices_by_speaker = [
            np.flatnonzero(np.array(training_speakers) == speaker)
            for speaker in sorted(set(training_speakers))
        ]
        training_count = len(training_speakers)
        indices = shuffle_stratified(training_speakers, range(training_count), rng)
        self.full_set_indices = np.sort(indices[: recipe.schedule.whole_set_phrases])
        self._held_out_indices = np.arange(training_count, len(curriculum.levels[-1]))

    def evaluate_candidates(self, candidates: NetworkBatch, index: int, rng: Rng) -> Floats:
        """Evaluate on sampled calls or, in the final generations, on the full set."""
        self._networks = candidates
        penalties = np.zeros(len(candidates))
        if self._recipe.features == "evolved":
            self._networks, is_enabled = apply_input_switches(candidates)
            penalties = _FEATURE_PENALTY * is_enabled.sum(axis=0)
        if index >= self.step_count - self._schedule.whole_set_generations:
            call_indices = self.full_set_indices
            level_index = -1
        else:
            call_indices = self._sample_call_indices(rng)
            level_index = index * self._level_count // self.step_count
        noise = self._sample_output_noise(rng)
        means = self._compute_mean_objective(self._networks, call_indices, level_index, noise)
        return means * (1 + penalties)

    def make_history_row(
        self, candidates: NetworkBatch, objective_values: Floats, index: int
    ) -> dict[str, Any]:
        """Add the validation value, and take snapshots of the best networks."""
        row = super().make_history_row(candidates, objective_values, index) | {"validation": np.nan}
        ranking = argsort_best_first(objective_values)
        best_network = self._networks.extract_network(ranking[0])
        is_last = index == self.step_count - 1
        if index % _VALIDATION_INTERVAL == 0 or is_last:
            means = self._compute_mean_objective(best_network, self._held_out_indices, -1, None)
            row["validation"] = means[0]
        # Snapshots remain of the first generation, of one after a fifth of the run, and the latest.
        if index - 1 not in (0, self.step_count // 5):
            prefix = f"generation {index}/"
            self._snapshots = {k: x for k, x in self._snapshots.items() if not k.startswith(prefix)}
        self._save_snapshot(f"generation {index + 1}", best_network)
        if is_last:
            for rank, finalist in enumerate(ranking[: self._schedule.finalists]):
                self._save_snapshot(f"finalist {rank}", self._networks.extract_network(finalist))
        return row

    def state(self) -> Tensors:
        """Return the state of the search, and the snapshots."""
        return super().state() | {_SNAPSHOT_PREFIX + k: x for k, x in self._snapshots.items()}

    def restore(self, state: Tensors) -> None:
        """Load the result of `state`."""
        super().restore(state)
        self._snapshots = select_by_prefix(state, _SNAPSHOT_PREFIX)

    def _save_snapshot(self, name: str, network: NetworkBatch) -> None:
        self._snapshots[f"{name}/links"] = network.links
        self._snapshots[f"{name}/weights"] = network.weights[:, 0]
        self._snapshots[f"{name}/hidden"] = np.array(network.hidden_count)

    def _sample_call_indices(self, rng: Rng) -> Ints:
        """Sample one call per speaker, repeating speakers if there are too few."""
        permutation = rng.permutation(len(self._indices_by_speaker))
        speakers = np.resize(permutation, self._schedule.speakers)
        return np.array([rng.choice(self._indices_by_speaker[speaker]) for speaker in speakers])

    def _sample_output_noise(self, rng: Rng) -> _OutputNoise | None:
        recipe = self._recipe
        if not recipe.output_noise_db:
            return None
        feedback_count = 0 if isinstance(recipe.search, Esp | Neat) else recipe.network.feedback
        node_count = feedback_count + self._networks.output_count
        std = recipe.output_noise_db / DB_PER_CONTROL
        return _OutputNoise(node_count, std, int(rng.integers(2**32)))

    def _compute_mean_objective(
        self,
        networks: NetworkBatch,
        call_indices: Ints,
        level_index: int,
        noise: _OutputNoise | None,
    ) -> Floats:
        # Workers return one row per call, so that the mean does not depend on the sharding.
        shard_count = min(max(self._workers.count_workers(), 1), len(call_indices))
        shards = np.array_split(call_indices, shard_count)
        rows = self._workers.map(_evaluate_calls, shards, networks, level_index, noise)
        return np.concatenate(rows).mean(axis=0)


def load_snapshot_models(
    recipe: ThesisRecipe, state: Tensors, snapshot_type: Literal["generation", "finalist"]
) -> dict[int, Model]:
    """Build models from the networks in a checkpoint.

    Args:
        recipe: The recipe of the run.
        state: The state of its "evolution" stage.
        snapshot_type: "generation" for the best network of selected generations, or "finalist"
            for the best networks of the last one.

    Returns:
        The models by generation number (from 1) or by rank (from 0), in ascending order.
    """
    snapshots = select_by_prefix(state, _SNAPSHOT_PREFIX)
    normalisation = {name: snapshots[name] for name in ("features.mean", "features.scale")}
    snapshots = select_by_prefix(snapshots, f"{snapshot_type} ")
    models = {}
    for number in sorted({int(name.split("/")[0]) for name in snapshots}):
        tensors = select_by_prefix(snapshots, f"{number}/")
        config = recipe.to_model_config(int(tensors.pop("hidden")), len(tensors["links"]))
        models[number] = Model(config, tensors | normalisation)
    return models


def train_by_neuroevolution(
    recipe: ThesisRecipe,
    split: SpeechSplit,
    run: Run,
    executor_config: ExecutorConfig,
    progress: Progress,
) -> tuple[Model, dict[str, Any]]:
    """Run or resume the search, and select the best finalist by the exact objective.

    Args:
        recipe: The settings.
        split: The training and held-out speech.
        run: Stores the checkpoints.
        executor_config: Where the workers run.
        progress: Receives the progress.

    Returns:
        The model, and entries for the summary.
    """
    seed = run.settings["seed"]
    segments = split.training + split.held_out
    snr_steps_db = recipe.snr_steps_db or (None,)
    progress.start_task("Simulating calls", len(snr_steps_db) * len(segments))
    calls_by_level: list[list[SimulatedCall]] = [[] for _ in snr_steps_db]
    for snr_db, calls in zip(snr_steps_db, calls_by_level, strict=True):
        for index, segment in enumerate(segments):
            rng = make_rng(seed, "line", index)
            calls.append(_simulate_noisy_call(segment, recipe.line, snr_db, rng))
            progress.advance()
    curriculum = _build_curriculum(recipe, calls_by_level, len(split.training), progress)
    training_speakers = [segment.speaker for segment in split.training]
    with start_workers(executor_config, curriculum, releases_gil=True) as workers:
        stage = _NeuroevolutionStage(recipe, training_speakers, curriculum, workers, seed)
        history = run.run_stage(stage, progress)

    def compute_objective(reference: Floats, estimate: Floats) -> Scores:
        band_hz = curriculum.fitness.band_hz
        return {"objective": recipe.objective.evaluate_signals(reference, estimate, band_hz)}

    finalists = load_snapshot_models(recipe, run.get_state(stage.name), "finalist")
    full_set = [calls_by_level[-1][index] for index in stage.full_set_indices]
    objective_values = []
    progress.start_task("Choosing among finalists", len(finalists))
    for finalist in finalists.values():
        objective_values.append(score_calls(full_set, finalist, [compute_objective])["objective"])
        progress.advance()
    best_rank = min(finalists, key=objective_values.__getitem__)
    model = finalists[best_rank]
    held_out_calls = calls_by_level[-1][len(split.training) :]
    score_functions = [compute_objective, compute_envelope_scores]
    results = {"features": _list_enabled_features(model)} if recipe.features == "evolved" else {}
    return model, results | {
        "evaluations": int(history["evaluations"].sum()),
        "training_objective": objective_values[best_rank],
        "validation": {
            "resampled": score_calls(held_out_calls, None, score_functions),
            "after": score_calls(held_out_calls, model, score_functions),
        },
    }


def _simulate_noisy_call(
    segment: SpeechSegment, channel_name: str, snr_db: float | None, rng: Rng
) -> SimulatedCall:
    """Add noise to the input only, so that the model does not learn to expand the noise."""
    if snr_db is None:
        return simulate_call(segment, channel_name, rng)
    speech = segment.to_waveform()
    noise = generate_room_noise(rng, len(speech), segment.rate) * compute_rms(speech)
    mixture = mix_at_snr(speech, noise, snr_db, speech_rms=1)  # the noise is at the speech level
    noisy_segment = replace(segment, pcm=quantise(mixture, 16))
    return replace(simulate_call(noisy_segment, channel_name, rng), segment=segment)


def _build_curriculum(
    recipe: ThesisRecipe,
    calls_by_level: list[list[SimulatedCall]],
    training_count: int,
    progress: Progress,
) -> _Curriculum:
    """Analyse the calls, and normalise them by the training calls of the last level (eq. 4.12)."""
    band_hz = get_valid_band_hz(recipe.line, recipe.transform)
    fitness = FitnessFunction(recipe.to_model_config(), recipe.objective, band_hz)

    def analyse_call(call: SimulatedCall) -> CallAnalysis:
        progress.advance()
        return fitness.analyse_call(call.get_reference(WIDEBAND_RATE), call.samples)

    progress.start_task("Analysing calls", sum(map(len, calls_by_level)))
    levels = [list(map(analyse_call, calls)) for calls in calls_by_level]
    features = np.concatenate([a.features for a in levels[-1][:training_count]], dtype=float)
    mean = features.mean(axis=0).astype(np.float32)
    scale = (1 / (features.std(axis=0, ddof=1) + 1e-6)).astype(np.float32)
    levels = [[replace(a, features=(a.features - mean) * scale) for a in level] for level in levels]
    return _Curriculum(fitness, levels, {"features.mean": mean, "features.scale": scale})


def _list_enabled_features(model: Model) -> list[str]:
    names = [
        f"{name}[{index[0]}]" if index else name
        for name in CLASSICAL_FEATURES.names or ()
        for index in np.ndindex(CLASSICAL_FEATURES[name].shape)
    ]
    source_nodes = model.tensors["links"][model.tensors["weights"] != 0, 0]
    return [name for node, name in enumerate(names, start=1) if node in source_nodes]
