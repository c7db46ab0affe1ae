"""The `evovox evolve` command."""

from pathlib import Path
from typing import Annotated

import typer

from evovox.cli import options
from evovox.cli.compilation import preload_kernels
from evovox.cli.terminal import print_message, print_table, show_progress
from evovox.errors import require_extra

_FROM_RECIPE = "from the recipe"


@require_extra("train")
def evolve(
    corpus: options.CorpusArgument,
    run_directory: options.RunDirectoryOption,
    recipe_source: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="NAME|FILE.toml",
            help="adapt (fit the default model to your speech, in minutes), judged (evolve it for "
            "a judge), thesis, thesis-direct, thesis-sane, thesis-esp, thesis-neat, thesis-cma, "
            "default (retrain the default model, in hours), or your own file.",
            show_default="judged with a judge, else adapt",
        ),
    ] = None,
    channel_name: Annotated[
        str | None, options.make_channel_option(show_default=_FROM_RECIPE)
    ] = None,
    initial_model: Annotated[
        str | None, options.make_model_option(help="The model to adapt.", show_default=_FROM_RECIPE)
    ] = None,
    generation_count: Annotated[
        int | None,
        typer.Option(
            "--generations",
            metavar="N",
            min=0,
            help="The number of generations.",
            show_default=_FROM_RECIPE,
        ),
    ] = None,
    background_directory: Annotated[
        Path | None,
        typer.Option(
            "--sounds",
            metavar="DIR",
            help="Train on the recordings in DIR/noise and DIR/music, as well as synthetic ones.",
        ),
    ] = None,
    metric: options.MetricOption = None,
    metric_command: options.MetricCommandOption = None,
    metric_timeout_s: options.MetricTimeoutOption = 120,
    recogniser: options.RecogniserOption = None,
    language: options.LanguageOption = None,
    output_rate: options.MetricRateOption = None,
    seed: options.SeedOption = 0,
    worker_count: options.WorkerCountOption = None,
    scheduler: options.SchedulerOption = None,
    tls_ca: options.TlsCaOption = None,
    tls_cert: options.TlsCertOption = None,
    tls_key: options.TlsKeyOption = None,
) -> None:
    """Train an expander for your own speakers and channel, or for your own quality metric."""
    from evovox.bandwidth.metric_options import MetricOptions
    from evovox.bandwidth.training import evolve as training
    from evovox.bandwidth.training.neuroevolution.recipe import ThesisRecipe
    from evovox.runs.executor_config import ExecutorConfig

    executor_config = ExecutorConfig(worker_count, scheduler, tls_ca, tls_cert, tls_key)
    metric_options = MetricOptions(metric, metric_command, recogniser, language, metric_timeout_s)
    recipe = training.load_recipe(recipe_source) if recipe_source else None
    preload_kernels("thesis" if isinstance(recipe, ThesisRecipe) else "default")
    with show_progress() as progress:
        summary = training.evolve(
            corpus,
            run_directory,
            recipe,
            judge=metric_options,
            line=channel_name,
            start=initial_model,
            generations=generation_count,
            output_rate=output_rate,
            sounds=background_directory,
            seed=seed,
            compute=executor_config,
            progress=progress,
        )
    if "validation" in summary:
        title = f"On {summary['held_out']['minutes']} held-out minutes"
        print_table(*training.format_score_table(summary), title)
    if result := training.get_fine_tuning_result(summary):
        title = f"Evolution, on {result.example_count} held-out calls ({result.minutes} minutes)"
        print_table(*result.format_table(), title)
        print(result.conclusion)
    print_message(f"Use it: evovox expand CALL --model {run_directory / 'model.safetensors'}")
