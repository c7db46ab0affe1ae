"""Writes the report of a run directory."""

from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path

from evovox.errors import make_unknown_name_error
from evovox.permissions import ReadPermissions
from evovox.reports.page import Page
from evovox.runs.run import Run

# Run kind -> the module whose `build_page(run, title)` reports it. Each is imported on use, so
# that a report needs only the extras of its own kind.
_PAGE_MODULES = {
    "bandwidth": "evovox.reports.bandwidth",
    "minimize": "evovox.reports.minimization",
    "words adapt": "evovox.reports.adaptation",
    "words search": "evovox.reports.tree_search",
}


def write_report(run_directory: str | PathLike[str]) -> Path:
    """Write `report.html` into a run directory.

    Args:
        run_directory: A finished run, or an unfinished one, whose last checkpoint is shown.

    Returns:
        The report's path.

    Raises:
        InputError: `run_directory` is not a run that this release can read.
    """
    run = Run(Path(run_directory))
    if run.kind not in _PAGE_MODULES:
        raise make_unknown_name_error("kind of run", run.kind, _PAGE_MODULES)
    page: Page = import_module(_PAGE_MODULES[run.kind]).build_page(
        run, run.directory.resolve().name
    )
    if run.summary is None:
        page = replace(
            page, warning="This run has not finished. The page shows its last checkpoint."
        )
    # Hidden lock and scratch files are private, but contribute nothing to the page.
    source_paths = [path for path in run.directory.iterdir() if not path.name.startswith(".")]
    report_path = run.directory / "report.html"
    page.write_html(report_path, ReadPermissions.from_sources(source_paths, run.directory))
    return report_path
