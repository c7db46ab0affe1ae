"""Comparison of models, plain resampling and the classical methods on a corpus."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from evovox.augmentation.channels import resolve_channel_name
from evovox.bandwidth.baselines.config import ComparisonConfig
from evovox.bandwidth.baselines.metric_comparison import compare_by_metric
from evovox.bandwidth.baselines.reference_comparison import compare_with_originals
from evovox.bandwidth.baselines.summary import RESAMPLING_SYSTEM
from evovox.bandwidth.metric_options import MetricSource, to_metric_options
from evovox.bandwidth.model_file import Model, ModelSource, load_model
from evovox.bandwidth.training.dataset import NoSpeechError
from evovox.bandwidth.training.evaluation_examples import NO_CHANNEL_MODEL
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.errors import InputError, make_unknown_name_error
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.executor_config import LOCAL_EXECUTOR, ExecutorConfig


def compare(
    corpus: str | PathLike[str],
    models: Sequence[ModelSource] = ("default", "thesis"),
    *,
    lines: Sequence[str] = ("plain", "g711"),
    judge: MetricSource = None,
    against: str = RESAMPLING_SYSTEM,
    output_rate: int = WIDEBAND_RATE,
    classical: bool = True,
    fit_on: str | PathLike[str] | None = None,
    perceptual: bool = True,
    minutes: float = 5,
    seed: int = 0,
    compute: ExecutorConfig = LOCAL_EXECUTOR,
    progress: Progress = NO_PROGRESS,
) -> dict[str, Any]:
    """Score every system on every channel model, with 95% intervals over speakers.

    Args:
        corpus: A directory of recordings, with a subdirectory per speaker.
        models: The models to score, besides plain resampling.
        lines: The names of the channel models. "none", alone, takes the recordings as they are.
        judge: An additional metric. It is the only one that can score calls with no original.
        against: The system that gains are relative to: "plain resampling" or one of `models`.
        output_rate: The sample rate of the output that `judge` scores, in Hz.
        classical: Whether to fit and score the classical methods, on telephone channels.
        fit_on: A corpus to fit those on. By default, each half of the speakers is scored with
            the methods fitted on the other half.
        perceptual: Whether to compute PESQ, ViSQOL and STOI, which are slow.
        minutes: The maximum duration of speech to score.
        seed: The seed for sampling the speech and the random channels.
        compute: Where the workers run.
        progress: Receives progress and notices.

    Returns:
        A JSON-serialisable dictionary. `result["lines"][line][system][measure]` has "mean", "low"
        and "high", and under "gain" the same three for the paired difference from `against`.
        "low" and "high" are None for one speaker, or for the same value from every speaker. Real
        calls are under the line "calls". "speakers", "phrases" and "minutes" give the amount of
        speech, and "judged" the same for `judge`.

    Raises:
        InputError: A name is unknown, the options conflict, or the corpus has no usable speech.
        MetricError: `judge` failed.
    """
    names = [f"model {i + 1}" if isinstance(m, Model) else str(m) for i, m in enumerate(models)]
    systems = {RESAMPLING_SYSTEM: None} | dict(zip(names, map(load_model, models), strict=True))
    if against not in systems:
        raise make_unknown_name_error("system", against, systems)
    metric_options = to_metric_options(judge)
    metric = metric_options.create_metric()
    is_simulated = NO_CHANNEL_MODEL not in lines
    if is_simulated:
        lines = list(map(resolve_channel_name, lines))
    elif len(set(lines)) > 1:
        raise InputError(
            f"The line {NO_CHANNEL_MODEL} takes recordings as they are, and cannot be combined "
            "with another --line."
        )
    elif not metric:
        raise InputError(
            f"The line {NO_CHANNEL_MODEL} leaves no original to score against. Give --judge."
        )
    config = ComparisonConfig(
        Path(corpus), systems, against, list(dict.fromkeys(lines)), minutes, seed, compute, progress
    )

    result: dict[str, Any] = {"lines": {}}
    if is_simulated:
        try:
            result = compare_with_originals(config, classical, fit_on, perceptual)
        except NoSpeechError:
            if not metric:
                raise
    if metric:
        cells_by_channel, metadata = compare_by_metric(
            config, metric, output_rate, metric_options.timeout_s
        )
        for channel_name, cells in cells_by_channel.items():
            for system, cell in cells.items():
                table = result["lines"].setdefault(channel_name, {})
                table.setdefault(system, {})[metric.name] = cell
        amounts = {name: metadata[name] for name in ("speakers", "phrases", "minutes")}
        result = amounts | result | {"judged": metadata}
    return result | {"against": against}
