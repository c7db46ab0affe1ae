"""Results and exit status of the commands that process many files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from evovox.errors import InputError

if TYPE_CHECKING:
    from evovox.audio.batch import BatchResult


class JobWarnings(NamedTuple):
    """The result of a batch job that returns nothing but its warnings, as `notes`."""

    notes: list[str]


def check_batch_result(result: "BatchResult[Any]", input_paths: Sequence[Path]) -> None:
    """Fail the command unless the batch contained audio and every job succeeded.

    Args:
        result: The finished batch.
        input_paths: The command's inputs, for the error message.

    Raises:
        InputError: No input was audio.
        typer.Exit: With status 1, if a job failed. Its error has been printed already.
    """
    if not result.has_audio:
        raise InputError(f"No audio files in {', '.join(map(str, input_paths))}.")
    if result.failed_paths:
        raise typer.Exit(1)
