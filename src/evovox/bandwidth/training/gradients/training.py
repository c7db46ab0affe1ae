"""Run a recipe of kind "hybrid". An adapted model never scores worse than its initial model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import SpeechSplit
from evovox.bandwidth.training.fine_tuning.evolution import EvaluationSetup, fine_tune_model
from evovox.bandwidth.training.gradients import initialization
from evovox.bandwidth.training.gradients.augmentation import ClipSampler
from evovox.bandwidth.training.gradients.evaluation_set import sample_evaluation_examples
from evovox.bandwidth.training.gradients.examples import TrainingExampleSampler
from evovox.bandwidth.training.gradients.recipe import HybridRecipe
from evovox.bandwidth.training.gradients.stage import GradientStage
from evovox.bandwidth.training.gradients.worker_context import GradientWorkerContext
from evovox.bandwidth.training.speech_sampler import SpeechSampler
from evovox.bandwidth.training.validation import simulate_calls
from evovox.metrics.spectral import Scores, average_scores
from evovox.progress import Progress
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run, make_rng
from evovox.runs.workers import start_workers

_MAX_VALIDATION_CALL_COUNT = 60
_MAX_VALIDATION_TASK_COUNT = 16
_MAX_TRAINING_EXAMPLE_COUNT = 800  # for fine-tuning
_MAX_HELD_OUT_EXAMPLE_COUNT = 150
_MAX_NORMALISATION_CALL_COUNT = 96
_BACKTRACKING_FRACTIONS = (0.7, 0.4)  # of the change from the initial to the adapted weights
_REGRESSION_SIGNS = {"envelope_db": 1, "missing_db": 1, "pesq": -1}  # 1 if higher is worse


def train_by_gradients(
    recipe: HybridRecipe,
    initial_model: Model | None,
    split: SpeechSplit,
    backgrounds: BackgroundSampler,
    setup: EvaluationSetup | None,
    run: Run,
    executor_config: ExecutorConfig,
    progress: Progress,
) -> tuple[Model, dict[str, Any]]:
    """Run or resume the gradient phases of a recipe, and then its fine-tuning stage.

    Args:
        recipe: The settings.
        initial_model: A telephone or fullband model, or None for random weights.
        split: The training and held-out speech.
        backgrounds: Supplies noise and music.
        setup: The metric for fine-tuning, or None to skip that stage.
        run: Stores the checkpoints.
        executor_config: Where the workers run.
        progress: Receives the progress and messages.

    Returns:
        The fullband model, and entries for the summary.
    """
    seed = run.settings["seed"]
    channel_names = recipe.evolution.lines or (recipe.line,)
    calls = simulate_calls(
        split.held_out, channel_names, _MAX_VALIDATION_CALL_COUNT, make_rng(seed, "calls")
    )
    clip_sampler = ClipSampler(SpeechSampler(split.training, recipe.emphasis), backgrounds)
    if initial_model and initial_model.config.family == "fullband":
        model = initial_model
    else:
        model = _create_fullband_model(recipe, initial_model, clip_sampler, seed)
    context = GradientWorkerContext(TrainingExampleSampler(clip_sampler, model, recipe.line), calls)

    with start_workers(executor_config, context) as workers:

        def score_model(model: Model | None) -> Scores:
            task_count = min(len(calls), _MAX_VALIDATION_TASK_COUNT)
            shards = np.array_split(np.arange(len(calls)), task_count)
            shard_scores = workers.map(GradientWorkerContext.score_calls, shards, model)
            return average_scores(row for rows in shard_scores for row in rows)

        for phase_index, phase_config in enumerate(recipe.gradients):
            stage = GradientStage(phase_index, phase_config, model, context, workers, seed)
            run.run_stage(stage, progress)
            model = stage.model
        progress.start_task("Scoring held-out calls", None)
        scores = {"resampled": score_model(None), "after": score_model(model)}
        if initial_model:
            scores["before"] = score_model(initial_model)
            # A telephone model has other tensor shapes, so it cannot be interpolated.
            is_fullband = initial_model.config.family == "fullband"
            if is_fullband and _has_regression(scores["after"], scores["before"]):
                model, scores["after"] = _backtrack_weights(
                    initial_model, model, scores["before"], score_model, progress
                )
        results: dict[str, Any] = {"validation": scores}
        if not setup:
            return model, results

        rng = make_rng(seed, "trials")
        training = sample_evaluation_examples(
            split.training, _MAX_TRAINING_EXAMPLE_COUNT, recipe, clip_sampler, rng
        )
        if not training:
            progress.show_message("Evolution is skipped, because it needs a telephone line.")
            return model, results
        held_out = sample_evaluation_examples(
            split.held_out, _MAX_HELD_OUT_EXAMPLE_COUNT, recipe, clip_sampler, rng
        )
        evolved_model, result = fine_tune_model(
            model, recipe.evolution, training, held_out, setup, run, progress
        )
        scores |= {"gradients": scores["after"], "evolved": score_model(evolved_model)}
    if result.is_accepted:
        model = evolved_model
        scores["after"] = scores["evolved"]
    return model, results | {"evolution": result}


def _create_fullband_model(
    recipe: HybridRecipe, telephone_model: Model | None, clip_sampler: ClipSampler, seed: int
) -> Model:
    if telephone_model:
        model = initialization.convert_to_fullband(telephone_model)
    else:
        model = initialization.create_random_model(recipe.network, make_rng(seed, "start"))
    first_phase = recipe.gradients[0]
    call_count = min(_MAX_NORMALISATION_CALL_COUNT, 4 * first_phase.calls)
    sampler = TrainingExampleSampler(clip_sampler, model, recipe.line)
    features = sampler.sample_examples((seed,), call_count, first_phase.variety).features
    return initialization.fit_feature_normalisation(model, np.concatenate(features, dtype=float))


def _backtrack_weights(
    initial_model: Model,
    adapted_model: Model,
    initial_scores: Scores,
    score_model: Callable[[Model], Scores],
    progress: Progress,
) -> tuple[Model, Scores]:
    """Interpolate towards `initial_model` until no score is worse than `initial_scores`."""
    for fraction in _BACKTRACKING_FRACTIONS:
        tensors = {
            name: tensor + fraction * (adapted_model.tensors[name] - tensor)
            for name, tensor in initial_model.tensors.items()
        }
        model = Model(initial_model.config, tensors)
        if not _has_regression(scores := score_model(model), initial_scores):
            return model, scores
    progress.show_message("Gradients did not help on held-out speech, so their change is dropped.")
    return initial_model, initial_scores


def _has_regression(after: Scores, before: Scores) -> bool:
    names = _REGRESSION_SIGNS.keys() & after.keys() & before.keys()
    return any(_REGRESSION_SIGNS[name] * (after[name] - before[name]) > 0 for name in names)
