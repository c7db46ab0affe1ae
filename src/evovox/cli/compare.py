"""The `evovox compare` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from evovox.cli import options
from evovox.cli.compilation import preload_kernels
from evovox.cli.terminal import escape_unprintable, print_json, print_table, show_progress
from evovox.errors import require_extra

# Table title -> score name -> decimal places. At most four columns fit a terminal.
_SCORE_TABLES = {
    "higher is better": {"pesq": 2, "visqol": 2, "stoi": 3},
    "high-band level errors": {"envelope_db": 1, "sibilant_db": 1, "hiss_pct": 1, "lisp_pct": 0},
    "errors from the channel's cutoff to 16 kHz": {"missing_db": 1, "missing_hiss_pct": 1},
    "spectral distances": {"lsd": 2, "cepstral": 2, "shape_db": 1},
}


@require_extra("measure")
def compare(
    corpus: options.CorpusArgument,
    models: Annotated[
        list[str] | None,
        options.make_model_option(
            help="A model to score. Repeat for several.", show_default="default, thesis"
        ),
    ] = None,
    channel_names: Annotated[
        list[str] | None, options.make_channel_option(show_default="plain, g711")
    ] = None,
    baseline: Annotated[
        str, typer.Option("--against", metavar="MODEL", help="The baseline for paired differences.")
    ] = "plain resampling",
    classical: Annotated[
        bool, typer.Option(help="Fit and score the ten classical methods.")
    ] = True,
    fit_on: Annotated[
        Path | None,
        typer.Option(
            metavar="CORPUS",
            help="Training speech for the classical methods.",
            show_default="the other speakers",
        ),
    ] = None,
    perceptual: Annotated[
        bool, typer.Option(help="Compute PESQ, ViSQOL and STOI, which are slow.")
    ] = True,
    minutes: Annotated[
        float, typer.Option(min=0.05, max=600, help="The maximum duration of speech to score.")
    ] = 5,
    as_json: options.JsonOption = False,
    metric: options.MetricOption = None,
    metric_command: options.MetricCommandOption = None,
    metric_timeout_s: options.MetricTimeoutOption = 120,
    recogniser: options.RecogniserOption = None,
    language: options.LanguageOption = None,
    output_rate: options.MetricRateOption = None,
    seed: options.SeedOption = 0,
    worker_count: options.WorkerCountOption = None,
) -> None:
    """Score models, plain resampling and classical methods on your own speech or calls."""
    from evovox.bandwidth.baselines import comparison
    from evovox.bandwidth.metric_options import MetricOptions
    from evovox.runs.executor_config import ExecutorConfig

    preload_kernels("default", "thesis")
    with show_progress() as progress:
        result = comparison.compare(
            corpus,
            models or ("default", "thesis"),
            lines=channel_names or ("plain", "g711"),
            judge=MetricOptions(metric, metric_command, recogniser, language, metric_timeout_s),
            against=baseline,
            output_rate=output_rate or 16000,
            classical=classical,
            fit_on=fit_on,
            perceptual=perceptual,
            minutes=minutes,
            seed=seed,
            compute=ExecutorConfig(worker_count),
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    tables = _SCORE_TABLES
    if (metric_info := result.get("judged")) and metric_info["measure"] not in ("pesq", "visqol"):
        tables = {f"judged by {metric_info['judge']}": {metric_info["measure"]: 2}} | tables
    for channel_name, systems in result["lines"].items():
        for title, decimals in tables.items():
            _print_scores(f"{channel_name}: {title}", systems, decimals)
    print(
        f"Means and 95% intervals over {result['speakers']} speakers and {result['minutes']} "
        f"minutes. Below each is its paired difference from {escape_unprintable(baseline)}. "
        "A figure without an interval comes from one speaker, or is the same for every speaker."
    )


def _print_scores(title: str, systems: dict[str, Any], decimals: dict[str, int]) -> None:
    """Print a row of means and a row of paired differences for each system."""
    from evovox.metrics.intervals import format_interval

    columns = [name for name in decimals if any(name in scores for scores in systems.values())]
    rows = []
    for system, scores in systems.items():
        means, gains = [], []
        for name in columns:
            score = scores.get(name, {})
            gain = score.get("gain")
            means.append(format_interval(score, decimals[name]) if score else "")
            gains.append(format_interval(gain, decimals[name], signed=True) if gain else "")
        rows += [[label, *cells] for label, cells in ((system, means), ("", gains)) if any(cells)]
    if rows:
        print_table(["", *columns], rows, title)
