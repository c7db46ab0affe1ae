"""The `evovox report` command."""

from pathlib import Path
from typing import Annotated

import typer

from evovox.errors import require_extra


@require_extra("train,report")
def report(
    run_directory: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run directory, finished or not.")
    ],
) -> None:
    """Write RUN/report.html: one offline page of plots, tables and audio."""
    from evovox.reports.runs import write_report

    print(write_report(run_directory))
