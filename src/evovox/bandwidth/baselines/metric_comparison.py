"""Comparison of systems by a black-box metric, which may need no originals."""

from typing import Any

from evovox.bandwidth.baselines.config import ComparisonConfig
from evovox.bandwidth.baselines.summary import estimate_accuracy, summarise_measure
from evovox.bandwidth.training.dataset import summarise_segments
from evovox.bandwidth.training.evaluation import start_evaluator
from evovox.bandwidth.training.evaluation_examples import (
    NO_CHANNEL_MODEL,
    EvaluationExample,
    has_reference,
    load_speech_for_metric,
    make_evaluation_example,
)
from evovox.metrics.base import Metric
from evovox.metrics.intervals import compute_bootstrap_interval, select_independent_groups
from evovox.metrics.recognisers import WordAccuracy
from evovox.runs.run import make_rng

REAL_CALLS_KEY = "calls"  # replaces the channel name for recordings that are scored as they are


def compare_by_metric(
    config: ComparisonConfig, metric: Metric, output_rate: int, timeout_s: float
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Score every system with `metric`, on each channel model and on any real calls.

    Args:
        config: The corpus, systems and channel models.
        metric: The metric.
        output_rate: The sample rate of the scored output, in Hz.
        timeout_s: The metric's time limit for one batch of clips.

    Returns:
        The results of `summarise_measure` by channel name, and the "judged" entry of `compare`.

    Raises:
        InputError: The corpus has no speech that `metric` can score.
        MetricError: The metric failed.
    """
    progress = config.progress
    segments, _ = load_speech_for_metric(
        config.corpus_directory,
        metric,
        config.channel_names[0],
        make_rng(config.seed, "corpus"),
        minutes=config.minutes,
        rate=output_rate,
        progress=progress,
    )
    examples: list[EvaluationExample] = []
    indices_by_channel: dict[str, list[int]] = {}
    for segment_index, segment in enumerate(segments):
        is_simulated = has_reference(segment, config.channel_names[0])
        for channel_name in config.channel_names if is_simulated else [NO_CHANNEL_MODEL]:
            key = channel_name if is_simulated else REAL_CALLS_KEY
            indices_by_channel.setdefault(key, []).append(len(examples))
            rng = make_rng(config.seed, "line", segment_index)
            examples.append(make_evaluation_example(segment, channel_name, output_rate, rng))

    cells_by_channel = {}
    is_word_accuracy = isinstance(metric, WordAccuracy)
    models = list(config.systems.values())
    progress.start_task("Judging", len(examples) * len(models))
    with start_evaluator(examples, metric, timeout_s, config.executor_config) as evaluator:
        for channel_name, indices in indices_by_channel.items():
            scores = evaluator.evaluate_models(models, indices, progress=progress).scores
            speakers = [examples[i].speaker for i in indices]
            groups = select_independent_groups(speakers, [examples[i].file for i in indices])
            if groups != speakers:
                progress.show_message(
                    f"{channel_name}: with so few speakers, the intervals of {metric.name} are "
                    "over files or clips, and hold for these speakers only."
                )
            cells_by_channel[channel_name] = summarise_measure(
                dict(zip(config.systems, scores, strict=True)),
                groups,
                config.baseline_system,
                evaluator.get_weights(indices),
                estimate_accuracy if is_word_accuracy else compute_bootstrap_interval,
            )
    transcripts = [segment.transcript or "" for segment in segments]
    return cells_by_channel, {
        "judge": metric.identity,
        "measure": metric.name,
        **summarise_segments(segments),
        "words": sum(
            int(metric.compute_weight(text)) if is_word_accuracy else len(text.split())
            for text in transcripts
        ),
    }
