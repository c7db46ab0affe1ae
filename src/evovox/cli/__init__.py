"""The command line. Commands import their dependencies when they run, to keep --help fast."""

import gc
import logging
import signal
import sys
import threading
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from evovox.cli import compare, evolve, expand, listen, report, serve, telephone, words
from evovox.cli.terminal import print_message
from evovox.errors import EvovoxError, format_error

_INTERRUPT_RETRY_DELAY_S = 0.01
_EXPANSION_PANEL = "Expand speech"
_EVALUATION_PANEL = "Evaluate results"

app = typer.Typer(
    help="Restore the missing frequencies of band-limited speech, and adapt speech models to "
    "your own channel and room by evolution.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(rich_help_panel=_EXPANSION_PANEL)(expand.expand)
app.command(rich_help_panel=_EXPANSION_PANEL)(serve.serve)
app.command(rich_help_panel=_EXPANSION_PANEL)(telephone.telephone)
app.command(rich_help_panel=_EXPANSION_PANEL)(evolve.evolve)
app.command(rich_help_panel=_EVALUATION_PANEL)(compare.compare)
app.command(rich_help_panel=_EVALUATION_PANEL)(report.report)
app.add_typer(listen.app, name="listen", rich_help_panel=_EVALUATION_PANEL)
app.add_typer(words.app, name="words", rich_help_panel="Recognise words")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"evovox {version('evovox')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_message(str(message))


def _handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Raise a KeyboardInterrupt again if it was discarded inside an FFmpeg read callback."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        # Without the delay, the signal would arrive inside this hook and be discarded again.
        threading.Timer(_INTERRUPT_RETRY_DELAY_S, signal.raise_signal, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(unraisable)


def run_command(arguments: list[str] | None = None) -> int:
    """Run one command in this process, printing to the current `sys.stdout` and `sys.stderr`.

    Warnings and expected errors are printed as single lines.

    Args:
        arguments: The command line, without the program name. None reads `sys.argv`, and on
            Windows expands its wildcards.

    Returns:
        The exit status: 0 for success, 1 for an error, 2 for invalid usage, 130 for an interrupt.
    """
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        try:
            app(arguments, prog_name="evovox")
        except SystemExit as exit_request:
            if not isinstance(exit_request.code, int):
                raise
            return exit_request.code
        except (EvovoxError, OSError, MemoryError) as error:
            print_message(f"Error: {format_error(error)}")
            return 1
    return 0


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit with its status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    sys.unraisablehook = _handle_unraisable
    gc.set_threshold(200_000)  # garbage collection during imports takes a fifth of a short run
    # Dask logs a traceback when it loses its scheduler, which is reported as one line instead.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    try:
        sys.exit(run_command())
    finally:
        gc.freeze()  # garbage collection at exit takes as long
