"""The `evovox words` command group, and its training commands."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from evovox.cli import options
from evovox.cli.recognize import recognize, spot
from evovox.cli.terminal import print_message, print_table, show_progress
from evovox.errors import InputError, require_extra

app = typer.Typer(
    help="Train small word recognisers, spot keywords in streams, and adapt to rooms.",
    no_args_is_help=True,
)

_make_room_option = partial(typer.Option, rich_help_panel="One room")

_BackgroundOption = Annotated[
    Path | None,
    typer.Option(
        "--background",
        metavar="DIR",
        help="Your own speech and noise without the words, which the recogniser learns to reject.",
    ),
]


@app.command()
@require_extra("train")
def train(
    corpus: options.CorpusArgument,
    output_path: Annotated[
        Path, options.make_output_option(metavar="MODEL", help="The model file.")
    ],
    background_directory: _BackgroundOption = None,
    front_end_name: Annotated[
        Literal["mel", "plp", "mfcc"] | None,
        typer.Option(
            "--front-end", help="Use classical features.", show_default="the pretrained encoder"
        ),
    ] = None,
    tree: Annotated[
        str | None,
        typer.Option(metavar="RUN|BITS", help="Use the wavelet tree that `words search` found."),
    ] = None,
    seed: options.SeedOption = 0,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Train a recogniser of isolated or connected words.

    Labels come from a .txt next to each file, or else from its name up to the first underscore.
    """
    from evovox.audio.corpus import find_transcript_path, get_corpus_permissions, list_audio_files
    from evovox.metrics.intervals import format_interval
    from evovox.permissions import ReadPermissions
    from evovox.storage import check_not_input, check_output_path, get_file_id
    from evovox.words.front_ends import FrontEnd, MelFrontEnd, MfccFrontEnd, PlpFrontEnd
    from evovox.words.search.search import load_tree_front_end
    from evovox.words.training import train as training

    if front_end_name and tree:
        raise InputError("Give --front-end or --tree, not both.")
    if get_file_id(output_path):
        input_paths = list_audio_files(corpus)
        input_paths += filter(None, map(find_transcript_path, list(input_paths)))
        if background_directory:
            input_paths += list_audio_files(background_directory)
        if tree and os.path.isdir(tree):  # noqa: PTH112 (Path.is_dir raises for an overlong name)
            input_paths += Path(tree).glob("*.json*")
        check_not_input(output_path, input_paths)
    check_output_path(output_path, None, overwrite)
    front_ends: dict[str | None, FrontEnd] = {
        "mel": MelFrontEnd(),
        "plp": PlpFrontEnd(),
        "mfcc": MfccFrontEnd(),
    }
    front_end = load_tree_front_end(tree) if tree else front_ends.get(front_end_name)
    with show_progress() as progress:
        recogniser, scores = training.train(
            corpus,
            front_end=front_end,
            background=background_directory,
            seed=seed,
            progress=progress,
        )
    permissions = get_corpus_permissions(corpus, output_path)
    if background_directory:
        background_paths = [background_directory, *list_audio_files(background_directory)]
        permissions &= ReadPermissions.from_sources(background_paths, output_path)
    recogniser.save(output_path, permissions)
    print(f"On {scores['recordings']} {scores['on']} recordings, with 95% intervals:")
    print(f"  word errors      {format_interval(scores['word_errors_pct'], 1)} %")
    print(f"  string accuracy  {format_interval(scores['strings_right_pct'], 1)} %")
    _print_spotting_scores(scores["listening"])
    print_message(f"Wrote {output_path}: {len(recogniser.words)} words.")


def _print_spotting_scores(scores: dict[str, Any]) -> None:
    rows = [
        [
            f"{row['threshold']:.3f}" + " (selected)" * (row["threshold"] == scores["threshold"]),
            f"{row['misses_pct']:.1f}",
            f"{row['false_alarms_an_hour']:.0f}",
        ]
        for row in scores["by_threshold"]
    ]
    print_table(
        ["threshold", "misses (%)", "false alarms per hour"],
        rows,
        f"\nSpotting in simulated rooms and noise: {scores['words']} examples of held-out words, "
        f"and {60 * scores['hours']:.0f} minutes of other speech and noise",
    )


app.command()(recognize)
app.command()(spot)


@app.command()
@require_extra("train")
def adapt(
    corpus: options.CorpusArgument,
    run_directory: options.RunDirectoryOption,
    model_path: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="The recogniser to adapt.",
            show_default="train one first",
        ),
    ] = None,
    recipe_source: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="NAME|FILE.toml",
            help="A sequence of rooms: rooms, spalanzani, or your own file.",
            show_default="rooms",
        ),
    ] = None,
    method: Annotated[
        Literal["backprop", "lamarck", "darwin", "transform"] | None,
        typer.Option(help="The adaptation method.", show_default="from the recipe"),
    ] = None,
    noise: Annotated[
        str | None,
        _make_room_option(
            metavar="DIR|NAME",
            help="Your noise recordings, or door, alarm, alarm_clock, fire, radio.",
        ),
    ] = None,
    rt60_s: Annotated[
        float | None,
        _make_room_option(
            "--rt60", metavar="S", help="The reverberation time.", show_default="no reverberation"
        ),
    ] = None,
    responses: Annotated[
        str | None,
        _make_room_option(
            metavar="DIR|FILE", help="Measured impulse responses, instead of --rt60."
        ),
    ] = None,
    snr_db: Annotated[
        float | None,
        _make_room_option(
            "--snr", metavar="DB", help="The signal-to-noise ratio.", show_default="10"
        ),
    ] = None,
    background_directory: _BackgroundOption = None,
    seed: options.SeedOption = 0,
    worker_count: options.WorkerCountOption = None,
) -> None:
    """Adapt a recogniser to a noisy room, or to a sequence of rooms."""
    import msgspec

    from evovox.augmentation.environments import Environment
    from evovox.runs.executor_config import ExecutorConfig
    from evovox.words.adaptation import adapt as adaptation
    from evovox.words.adaptation.recipe import AdaptRecipe
    from evovox.words.adaptation.summary import build_accuracy_table, describe_test_data

    if noise and recipe_source:
        raise InputError("Give one room with --noise, or a sequence with --recipe, not both.")
    if not noise and (rt60_s, responses, snr_db) != (None, None, None):
        raise InputError("A room needs --noise too: your recordings, or a generator's name.")
    if noise:
        room = Environment(noise, rt60_s or 0.0, 10.0 if snr_db is None else snr_db, responses)
        recipe = AdaptRecipe((room,))
    else:
        recipe = adaptation.load_recipe(recipe_source or "rooms")
    if method:
        recipe = msgspec.structs.replace(recipe, methods=(method,))
    with show_progress() as progress:
        summary = adaptation.adapt(
            corpus,
            run_directory,
            recipe,
            model=model_path,
            background=background_directory,
            seed=seed,
            compute=ExecutorConfig(worker_count),
            progress=progress,
        )
    title = f"Word accuracy (%), on {describe_test_data(summary)}"
    print_table(*build_accuracy_table(summary), title)
    print_message(
        f"Use it: evovox words recognize FILE --model {run_directory / 'model.safetensors'}"
    )


@app.command()
@require_extra("train")
def search(
    run_directory: options.RunDirectoryOption,
    corpus: Annotated[
        Path | None, typer.Argument(help="Labelled recordings. Omit it for --fitness mel.")
    ] = None,
    fitness: Annotated[
        Literal["recognition", "mel"],
        typer.Option(help="Minimise word errors, or the distance from the mel scale."),
    ] = "recognition",
    leaf_count: Annotated[
        int | None,
        typer.Option(
            "--leaves",
            metavar="N",
            help="The number of bands in a tree, 2 to 64.",
            show_default="the sweep's best; 20 for mel",
        ),
    ] = None,
    evaluation_count: Annotated[
        int | None,
        typer.Option(
            "--evaluations",
            min=1,
            max=1_000_000,
            metavar="N",
            help="The number of trees to evaluate.",
            show_default="500; 1500 for mel",
        ),
    ] = None,
    seed: options.SeedOption = 0,
    worker_count: options.WorkerCountOption = None,
    scheduler: options.SchedulerOption = None,
    tls_ca: options.TlsCaOption = None,
    tls_cert: options.TlsCertOption = None,
    tls_key: options.TlsKeyOption = None,
) -> None:
    """Search wavelet-packet trees for the most accurate front end."""
    from evovox.runs.executor_config import ExecutorConfig
    from evovox.words.search.search import build_comparison_table, search_mel, search_recognition

    if (corpus is None) != (fitness == "mel"):
        raise InputError("--fitness recognition needs a corpus, and --fitness mel takes none.")
    # The two searches have different defaults, so an omitted count is not passed.
    counts = {"leaf_count": leaf_count, "evaluation_count": evaluation_count}
    settings: dict[str, Any] = {name: count for name, count in counts.items() if count is not None}
    executor_config = ExecutorConfig(worker_count, scheduler, tls_ca, tls_cert, tls_key)
    with show_progress() as progress:
        settings |= {"seed": seed, "compute": executor_config, "progress": progress}
        if corpus:
            summary = search_recognition(corpus, run_directory, **settings)
        else:
            summary = search_mel(run_directory, **settings)
    print(f"Best of {summary['evaluations']} trees, at evaluation {summary['best_at_evaluation']}:")
    print(summary["tree"])
    print("Upper edges (Hz):", *(f"{edge_hz:g}" for edge_hz in summary["upper_edges_hz"]))
    if corpus:
        print_table(*build_comparison_table(summary), "\nOn the test speakers, with 95% intervals")
    print(summary["verdict"])
