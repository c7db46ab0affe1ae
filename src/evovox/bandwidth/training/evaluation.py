"""Score models with a black-box metric in worker processes, with a timeout and crash detection."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evovox.arrays import Floats
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.evaluation_examples import EvaluationExample
from evovox.bandwidth.training.fine_tuning.constraints import (
    Profile,
    compute_clip_profile,
    compute_tone_profile,
)
from evovox.metrics.base import Metric, MetricError
from evovox.metrics.user_supplied import create_timeout_error
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.workers import WorkerPool, start_workers

# Long enough to amortise the start of a metric command, and short enough for a slow metric.
_AUDIO_PER_TASK_S = 200
_TIMEOUT_MARGIN_S = 15  # lets a worker start, and report the timeout of a command itself

_WorkerContext = tuple[list[EvaluationExample], Metric]


class ModelEvaluation(NamedTuple):
    """The results of several models on the same examples.

    Attributes:
        scores: (models, examples). NaN where no score was computed.
        profiles: For each model, one profile per example, followed by the tone profile.
    """

    scores: Floats
    profiles: list[list[Profile]]


class _EvaluationRequest(NamedTuple):
    model: Model | None  # None for plain resampling
    example_index: int
    with_tones: bool


@dataclass(frozen=True)
class MetricEvaluator:
    """A worker pool that scores models on fixed examples. Create it with `start_evaluator`."""

    examples: list[EvaluationExample]
    metric: Metric
    timeout_s: float
    workers: WorkerPool[_WorkerContext]

    def get_weights(self, example_indices: Sequence[int]) -> Floats:
        """Return the weight of each of these examples in the mean score."""
        transcripts = [self.examples[index].transcript for index in example_indices]
        return np.array(list(map(self.metric.compute_weight, transcripts)), float)

    def evaluate_models(
        self,
        models: Sequence[Model | None],
        example_indices: Sequence[int],
        *,
        with_scores: bool = True,
        with_profiles: bool = False,
        progress: Progress = NO_PROGRESS,
    ) -> ModelEvaluation:
        """Evaluate every model on every selected example.

        Args:
            models: The models. None stands for plain resampling, which has no profiles.
            example_indices: Distinct indices into `examples`; at least one.
            with_scores: Whether to run the metric.
            with_profiles: Whether to compute the profiles that the constraints compare.
            progress: Advances once per model and example.

        Raises:
            MetricError: The metric failed or timed out, or a worker died.
        """
        requests = [
            _EvaluationRequest(model, int(index), index == example_indices[-1])
            for model in models
            for index in example_indices
        ]
        total_s = len(models) * sum(self.examples[index].duration_s for index in example_indices)
        worker_count = max(self.workers.count_workers(), 1)
        task_count = worker_count * int(np.ceil(total_s / _AUDIO_PER_TASK_S / worker_count))
        shards = np.array_split(np.arange(len(requests)), min(task_count, len(requests)))
        try:
            futures = [
                self.workers.submit(
                    _evaluate_requests, [requests[i] for i in shard], with_scores, with_profiles
                )
                for shard in shards
            ]
            pending = set(futures)
            while pending:
                done, pending = wait(pending, self.timeout_s + _TIMEOUT_MARGIN_S, FIRST_COMPLETED)
                if not done:
                    raise create_timeout_error(self.metric, self.timeout_s)
                progress.advance(sum(len(future.result()) for future in done))
        except BrokenExecutor:
            raise MetricError(
                f"A worker died while running the judge `{self.metric.identity}`: the judge "
                "crashed, or memory ran out."
            ) from None
        results = [result for future in futures for result in future.result()]
        row_size = len(example_indices)
        rows = [results[start : start + row_size] for start in range(0, len(results), row_size)]
        return ModelEvaluation(
            np.array([[score for score, _ in row] for row in rows]),
            [[profile for _, profiles in row for profile in profiles] for row in rows],
        )


@contextmanager
def start_evaluator(
    examples: list[EvaluationExample],
    metric: Metric,
    timeout_s: float,
    executor_config: ExecutorConfig,
) -> Iterator[MetricEvaluator]:
    """Start workers that hold the examples and the metric, and stop them on exit.

    Args:
        examples: The clips that later evaluations select from.
        metric: The metric. It may crash or hang without affecting this process.
        timeout_s: The time allowed for one batch of clips.
        executor_config: Where the workers run.
    """
    with start_workers(executor_config, (examples, metric), may_crash=True) as workers:
        yield MetricEvaluator(examples, metric, timeout_s, workers)


def _evaluate_requests(
    context: _WorkerContext,
    requests: list[_EvaluationRequest],
    with_scores: bool,
    with_profiles: bool,
) -> list[tuple[float, list[Profile]]]:
    examples, metric = context
    clips = []
    profiles: list[list[Profile]] = [[] for _ in requests]
    for request, request_profiles in zip(requests, profiles, strict=True):
        example = examples[request.example_index]
        clips.append(example.render_clip(request.model))
        if with_profiles and request.model:
            request_profiles.append(compute_clip_profile(clips[-1], example.render_clip(None)))
            if request.with_tones:
                request_profiles.append(compute_tone_profile(request.model, example.output_rate))
    scores = metric.score_clips(clips) if with_scores else [np.nan] * len(clips)
    return list(zip(scores, profiles, strict=True))
