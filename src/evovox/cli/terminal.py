"""Terminal output. Results go to standard output; messages and progress to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evovox.cli.options import PIPE_NAME
from evovox.progress import Progress

_STDIN_FD = 0
_STDOUT_FD = 1
_LOG_INTERVAL_S = 10  # between progress lines when standard error is not a terminal


def escape_unprintable(text: str) -> str:
    """Escape the control characters and undecodable bytes in `text`, such as a file name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_message(message: str) -> None:
    """Print `message` to standard error, escaped to one line."""
    print(escape_unprintable(message), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Print `value` to standard output as indented JSON."""
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Print a table to standard output, with all columns but the first aligned to the right.

    Args:
        header: The column names.
        rows: The cells of each row. Rich markup in them is not interpreted.
        title: A line above the table.
    """
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="right" if index else "left")
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 250)
    console.print(Text(title, "bold"), table, "", sep="\n")


def check_standard_output(inputs: Iterable[Path | str]) -> None:
    """Refuse to run if standard output is redirected to an input.

    Args:
        inputs: Paths, or `-` for standard input.

    Raises:
        InputError: Standard output is the same regular file as one of `inputs`.
    """
    from evovox.storage import check_not_input

    sources = (_STDIN_FD if str(name) == PIPE_NAME else Path(name) for name in inputs)
    check_not_input(_STDOUT_FD, sources)


class MessageOnlyProgress(Progress):
    """Progress that prints messages but no bar, for commands that print results as they run."""

    def show_message(self, message: str) -> None:
        """Print `message` to standard error."""
        print_message(message)


class _ProgressBar(MessageOnlyProgress):
    def __init__(self, bar: progress.Progress) -> None:
        self._bar = bar
        self._last_log_time = time.monotonic()
        self._task_id: progress.TaskID | None = None

    def start_task(self, description: str, total: float | None, completed: float = 0) -> None:
        if self._task_id is not None:
            self._bar.remove_task(self._task_id)
        self._task_id = self._bar.add_task(
            escape_unprintable(description), total=total, completed=int(completed), status=""
        )

    def advance(self, amount: float = 1, status: str = "") -> None:
        assert self._task_id is not None
        self._bar.update(self._task_id, advance=amount, status=status)
        if self._bar.disable and time.monotonic() > self._last_log_time + _LOG_INTERVAL_S:
            self._last_log_time = time.monotonic()
            (task,) = self._bar.tasks
            remaining = f"{task.time_remaining:.0f} s left" if task.time_remaining else ""
            fields = (f"{task.description}: {task.percentage:.0f}%", remaining, status)
            print_message(", ".join(filter(None, fields)))


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a progress bar on standard error, or periodic log lines if that is not a terminal."""
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=120,
        disable=not console.is_terminal,
    )
    with nullcontext() if bar.disable else bar:
        yield _ProgressBar(bar)
