"""The `evovox listen` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from evovox.cli import options
from evovox.cli.compilation import preload_kernels
from evovox.cli.terminal import print_json, print_message, print_table, show_progress
from evovox.errors import require_extra

app = typer.Typer(help="Run a blind listening test in any browser.", no_args_is_help=True)

_PREFERENCE_COLUMNS = ("prefer expanded", "same", "prefer telephone")
_RATING_COLUMNS = ("CMOS expanded", "CMOS telephone")


@app.command()
@require_extra("report")
def make(
    corpus: options.CorpusArgument,
    output_directory: Annotated[
        Path, options.make_output_option(metavar="DIR", help="A new or empty directory.")
    ],
    model: options.ModelOption = "default",
    channel_name: options.ChannelModelOption = "g711",
    sentence_count: Annotated[
        int,
        typer.Option(
            "--sentences", min=1, max=100, help="The number of sentences in each of the two parts."
        ),
    ] = 8,
    seed: options.SeedOption = 0,
) -> None:
    """Write a test's page, audio and key from wideband speech."""
    from evovox.listening.builder import build_test

    preload_kernels(model)
    with show_progress() as progress:
        page_path = build_test(
            corpus,
            output_directory,
            model=model,
            channel_model_name=channel_name,
            sentence_count=sentence_count,
            seed=seed,
            progress=progress,
        )
    print(page_path)
    print_message(
        f"Give listeners only {page_path.parent}, on a disk or any web host. Keep key.json private."
    )


@app.command()
@require_extra("report")
def score(
    test_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory that `listen make` wrote.")
    ],
    answer_paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="ANSWERS...", help="Answer files, or directories to search recursively."
        ),
    ],
    as_json: options.JsonOption = False,
) -> None:
    """Score the answer files that listeners downloaded."""
    from evovox.listening.scoring import score_test

    result = score_test(test_directory, answer_paths)
    for reason in result["left_out"]:
        print_message(f"Left out: {reason}")
    if as_json:
        print_json(result)
        return
    rows = [
        ["as answered", *_format_percentages(result["preference"])],
        [
            "contradictions as same",
            *_format_percentages(result["preference_contradictions_as_same"]),
        ],
    ]
    print_table(["", *result["preference"]], rows, f"Preference of {result['listeners']} listeners")
    rows = [["mean [95% interval]", *_format_cells(result)[len(_PREFERENCE_COLUMNS) :]]]
    print_table(["", *_RATING_COLUMNS], rows, "Against the original, from -3 to +3")
    header = ["", *_PREFERENCE_COLUMNS, *_RATING_COLUMNS]
    rows = [[name, *_format_cells(scores)] for name, scores in result["sentences"].items()]
    print_table(header, rows, "Sentences")
    rows = [
        [name, *_format_cells(scores), str(scores["null_failures"])]
        for name, scores in result["by_listener"].items()
    ]
    print_table([*header, "null failures"], rows, "Listeners")
    print("Null pairs rated as different: {failed} of {asked}.".format(**result["null_pairs"]))


def _format_percentages(fractions: dict[str, float]) -> list[str]:
    return [f"{fraction:.0%}" for fraction in fractions.values()]


def _format_cells(scores: dict[str, Any]) -> list[str]:
    """Return the preference and rating cells of a row, blank for a part that has no votes."""
    from evovox.metrics.intervals import format_interval

    preferences = _format_percentages(scores.get("preference", {}))
    ratings = [format_interval(interval) for interval in scores.get("cmos", {}).values()]
    return (preferences or [""] * len(_PREFERENCE_COLUMNS)) + (
        ratings or [""] * len(_RATING_COLUMNS)
    )
