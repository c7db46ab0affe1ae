"""Search a genome with CMA-ES, and test the result for significance on held-out examples."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from evovox.arrays import Floats, Rng
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.evaluation import MetricEvaluator, start_evaluator
from evovox.bandwidth.training.evaluation_examples import EvaluationExample
from evovox.bandwidth.training.fine_tuning.constraints import ConstraintLimits, compute_deltas
from evovox.bandwidth.training.fine_tuning.genome import OutputLayerGenome
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningConfig
from evovox.evolution import EvolutionStage, search_from
from evovox.metrics.base import Metric, MetricError
from evovox.metrics.intervals import (
    Interval,
    compute_t_interval,
    format_interval,
    is_significant_gain,
    select_independent_groups,
)
from evovox.metrics.spectral import Scores
from evovox.progress import Progress
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run, make_rng
from evovox.storage import escape_filename

# Greater than 1, so that the standardised penalty outweighs the standardised metric gain.
_CONSTRAINT_PENALTY_WEIGHT = 1.5
_AVERAGED_GENERATION_FRACTION = 0.5
_BACKTRACKING_FRACTIONS = (1.0, 0.85, 0.7, 0.5, 0.3)  # of the evolved genes
_REPLAY_TOLERANCE = 1e-3  # relative; float32 kernels round differently on other processors


class FineTuningResult(msgspec.Struct, frozen=True):
    """The held-out evaluation of a fine-tuned model: "evolution" in summary.json.

    Attributes:
        metric_identity: The metric as the user specified it.
        metric_name: The name of its score.
        resampled: The mean score of plain resampling.
        before: The mean score of the initial model.
        after: The mean score of the evolved model.
        gain: The paired difference `after - before`, with its 95% confidence interval.
        example_count: The number of examples that the metric could score.
        minutes: Their total duration.
        group_count: The number of groups that the interval treats as independent.
        gene_count: The dimension of the search.
        step_fraction: The factor by which the genes were scaled to satisfy the constraints.
        deltas: The increase of each constrained quantity.
        violations: The names of the constraints that are still violated.
    """

    metric_identity: str = msgspec.field(name="judge")
    metric_name: str = msgspec.field(name="score")
    resampled: float
    before: float
    after: float
    gain: Interval
    example_count: int = msgspec.field(name="calls")
    minutes: float
    group_count: int = msgspec.field(name="groups")
    gene_count: int = msgspec.field(name="genes")
    step_fraction: float = msgspec.field(name="share")
    deltas: Scores = msgspec.field(name="rises")
    violations: list[str] = msgspec.field(name="broken_limits")

    @property
    def is_accepted(self) -> bool:
        """Return whether the gain is significant and no constraint is violated."""
        return not self.violations and is_significant_gain(self.gain, self.group_count)

    def format_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows of a table of the scores."""
        magnitude = abs(self.gain["mean"] or 1)  # the scale of a metric is arbitrary
        decimals = max(1 - math.floor(math.log10(magnitude)), 2)
        scores = {"plain resampling": self.resampled, "before": self.before, "after": self.after}
        rows = [[label, f"{score:.{decimals}f}"] for label, score in scores.items()]
        rows.append(["gain [95% interval]", format_interval(self.gain, decimals, signed=True)])
        return ["", self.metric_name], rows

    @property
    def conclusion(self) -> str:
        """Return a sentence that says whether the model was accepted, and why."""
        if self.is_accepted:
            return "The evolved model wins by more than chance, within the limits, and is kept."
        reason = "does not win by more than chance"
        if self.violations:
            reason = f"breaks the limit on {' and '.join(self.violations)}"
        return f"The evolved model {reason}, so it is not kept."


class EvaluationSetup(NamedTuple):
    """The metric to maximise, its timeout per batch of clips, and where it runs."""

    metric: Metric
    timeout_s: float
    executor_config: ExecutorConfig


def compute_penalised_objective(scores: Floats, excesses: list[Scores]) -> Floats:
    """Combine the scores and the constraint violations of one generation.

    The scale of a metric is unknown, so each term is divided by its standard deviation.

    Args:
        scores: (candidates,), where higher is better.
        excesses: For each candidate, the result of `ConstraintLimits.compute_excesses`.

    Returns:
        (candidates,) of objective values, where lower is better.
    """
    objective_values = -_divide_by_std(scores - scores.mean(), scores)
    for name in excesses[0]:
        excess = np.array([candidate[name] for candidate in excesses])
        penalty = _divide_by_std(np.maximum(excess, 0), excess)
        objective_values += _CONSTRAINT_PENALTY_WEIGHT * penalty
    return objective_values


def _divide_by_std(values: Floats, population: Floats) -> Floats:
    return values / population.std() if np.ptp(population) else np.zeros_like(values)


class _FineTuningStage(EvolutionStage[Floats]):
    """CMA-ES on random subsets of the first `training_count` examples of the evaluator."""

    progress_column = "gain"

    def __init__(
        self,
        config: FineTuningConfig,
        genome: OutputLayerGenome,
        evaluator: MetricEvaluator,
        training_count: int,
    ) -> None:
        self.step_count = config.generations
        self.search = search_from(config.search, np.zeros(genome.gene_count))
        self._config = config
        self._genome = genome
        self._evaluator = evaluator
        self._training_count = training_count

    def evaluate_candidates(self, candidates: Floats, index: int, rng: Rng) -> Floats:
        """Score the candidates relative to the initial model, on the same examples."""
        example_indices = rng.permutation(self._training_count)[: self._config.calls].tolist()
        models = list(map(self._genome.to_model, (np.zeros(self._genome.gene_count), *candidates)))
        evaluation = self._evaluator.evaluate_models(models, example_indices, with_profiles=True)
        means = _compute_mean_scores(
            evaluation.scores, self._evaluator.get_weights(example_indices)
        )
        self._gains = means[1:] - means[0]
        initial_profiles, *candidate_profiles = evaluation.profiles
        excesses = [
            self._config.limits.compute_excesses(compute_deltas(profiles, initial_profiles))
            for profiles in candidate_profiles
        ]
        return compute_penalised_objective(self._gains, excesses)

    def make_history_row(
        self, candidates: Floats, objective_values: Floats, index: int
    ) -> dict[str, Any]:
        """Add the gains in the unit of the metric, and the mean of the candidates."""
        return super().make_history_row(candidates, objective_values, index) | {
            "gain": self._gains.mean(),
            "best_gain": self._gains[objective_values.argmin()],
            "centre": candidates.mean(axis=0),
        }


def fine_tune_model(
    initial_model: Model,
    config: FineTuningConfig,
    training: list[EvaluationExample],
    held_out: list[EvaluationExample],
    setup: EvaluationSetup,
    run: Run,
    progress: Progress,
) -> tuple[Model, FineTuningResult]:
    """Run or resume the fine-tuning stage, and evaluate its result.

    Args:
        initial_model: A telephone or fullband model.
        config: The search and the constraints.
        training: The examples for the search.
        held_out: The examples for the final constraint check and the significance test.
        setup: The metric and its workers.
        run: Stores the checkpoints.
        progress: Receives the progress.

    Returns:
        The evolved model, even if it is not accepted, and its evaluation.

    Raises:
        MetricError: The metric failed, timed out, or scored no held-out example.
        InputError: The metric does not reproduce the scores that `run` has stored.
    """
    held_out_indices = range(len(training), len(training) + len(held_out))
    genome = OutputLayerGenome(initial_model, config.rank, training)
    with start_evaluator(training + held_out, *setup) as evaluator:
        stage = _FineTuningStage(config, genome, evaluator, len(training))
        if not run.fingerprint.is_verified:
            _verify_metric(run, stage, initial_model, evaluator, held_out_indices)
        centres = run.run_stage(stage, progress)["centre"]
        # Each generation uses different examples, so the centre is noisy. Average its last values.
        averaged_count = max(round(_AVERAGED_GENERATION_FRACTION * len(centres)), 1)
        genes = centres[-averaged_count:].mean(axis=0)
        progress.start_task("Judging held-out calls", 3 * len(held_out))
        step_fraction, deltas = _find_feasible_step(
            genome, genes, config.limits, evaluator, held_out_indices
        )
        evolved_model = genome.to_model(step_fraction * genes)
        # Only one candidate is scored on these examples, which avoids selection bias.
        models = [None, initial_model, evolved_model]
        scores = evaluator.evaluate_models(models, held_out_indices, progress=progress).scores
        weights = evaluator.get_weights(held_out_indices)

    is_scored = np.isfinite(scores).all(axis=0)
    if not is_scored.any():
        raise MetricError(f"The judge {setup.metric.identity} could score no held-out call.")
    examples = [held_out[index] for index in np.flatnonzero(is_scored)]
    groups = select_independent_groups([e.speaker for e in examples], [e.file for e in examples])
    resampled, before, after = _compute_mean_scores(scores, weights).tolist()
    _, initial_scores, evolved_scores = scores
    gains = (evolved_scores - initial_scores)[is_scored]
    return evolved_model, FineTuningResult(
        metric_identity=escape_filename(setup.metric.identity),
        metric_name=setup.metric.name,
        resampled=resampled,
        before=before,
        after=after,
        gain=compute_t_interval(gains, groups, weights[is_scored]),
        example_count=len(examples),
        minutes=round(sum(example.duration_s for example in examples) / 60, 1),
        group_count=len(set(groups)),
        gene_count=genome.gene_count,
        step_fraction=step_fraction,
        deltas=deltas,
        violations=config.limits.list_violations(deltas),
    )


def _verify_metric(
    run: Run,
    stage: _FineTuningStage,
    initial_model: Model,
    evaluator: MetricEvaluator,
    held_out_indices: Sequence[int],
) -> None:
    """Score the first generation again and, for a finished run, the held-out baselines."""
    history = run.get_history(stage.name)
    if not history:
        run.fingerprint.save()  # the metric has scored nothing yet
        return
    stored_scores = [history["gain"][0]]
    if result := (run.summary or {}).get("evolution"):
        stored_scores += [result["resampled"], result["before"]]

    def replay_scores() -> list[float]:
        rng = make_rng(run.settings["seed"], stage.name, 0)
        candidates = stage.search.ask(rng)
        objective_values = stage.evaluate_candidates(candidates, 0, rng)
        scores = [stage.make_history_row(candidates, objective_values, 0)["gain"]]
        if result:
            baselines = evaluator.evaluate_models([None, initial_model], held_out_indices).scores
            weights = evaluator.get_weights(held_out_indices)
            scores += _compute_mean_scores(baselines, weights).tolist()
        return scores

    run.fingerprint.verify_by_replay(stored_scores, replay_scores, _REPLAY_TOLERANCE)


def _find_feasible_step(
    genome: OutputLayerGenome,
    genes: Floats,
    limits: ConstraintLimits,
    evaluator: MetricEvaluator,
    example_indices: Sequence[int],
) -> tuple[float, Scores]:
    """Scale `genes` down until the constraints hold, because the search only penalises them."""
    for fraction in _BACKTRACKING_FRACTIONS:
        models = [genome.to_model(fraction * genes), genome.to_model(0 * genes)]
        evaluation = evaluator.evaluate_models(
            models, example_indices, with_scores=False, with_profiles=True
        )
        deltas = compute_deltas(*evaluation.profiles)
        if not limits.list_violations(deltas):
            break
    return fraction, deltas


def _compute_mean_scores(scores: Floats, weights: Floats) -> Floats:
    """Return the weighted mean of each model, over the examples that have a score for all."""
    weights = weights * np.isfinite(scores).all(axis=0)
    return np.nan_to_num(scores) @ weights / (weights.sum() or 1)
