"""User-supplied metrics: a Python function, or an external program."""

import importlib
import inspect
import math
import shlex
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from evovox.audio.writing import write_blocks
from evovox.errors import InputError
from evovox.metrics.base import Clip, Metric, MetricError
from evovox.permissions import OWNER_ONLY
from evovox.runs.fingerprints.files import Fingerprint, fingerprint_command, fingerprint_source
from evovox.runs.fingerprints.objects import fingerprint_object
from evovox.runs.processes import kill_process_tree

_OPTIONAL_KEYWORDS = ("original", "transcript")  # attributes of `Clip`
_MAX_QUOTED_CHARACTERS = 200


class FunctionMetric(Metric):
    """A metric that calls a Python function.

    Args:
        function: Called as `function(samples, rate)`, with `original=` and `transcript=` if it has
            those parameters. One without a default makes the metric require that input.
        source_fingerprint: The digests of the files that `function` was imported from.

    Raises:
        InputError: `function` cannot be called in that way.
    """

    def __init__(
        self, function: Callable[..., float], source_fingerprint: Fingerprint | None = None
    ) -> None:
        self._function = function
        self._source_fingerprint = source_fingerprint or {}
        self._function_name = getattr(function, "__qualname__", type(function).__qualname__)
        signature = inspect.signature(function)
        keywords = {k: p for k, p in signature.parameters.items() if k in _OPTIONAL_KEYWORDS}
        try:
            signature.bind(None, None, **dict.fromkeys(keywords))
        except TypeError:
            raise InputError(
                f"The judge {self._function_name}{signature} must take samples and a rate, and may "
                "take `original` and `transcript`."
            ) from None
        required_keywords = {name for name, p in keywords.items() if p.default is p.empty}
        self._keywords = list(keywords)
        self.needs_original = "original" in required_keywords
        self.needs_transcript = "transcript" in required_keywords
        self.prefers_whole_files = "transcript" in keywords

    @property
    def identity(self) -> str:
        """The function as "MODULE:FUNCTION"."""
        return f"{getattr(self._function, '__module__', '')}:{self._function_name}"

    def compute_fingerprint(self) -> Fingerprint:
        """Return the digests of the function's source files, code and data."""
        return self._source_fingerprint | fingerprint_object(self._function, "judge")

    def __reduce__(self) -> tuple[Any, ...]:
        # The standard pickler rejects a lambda, and a function that a notebook defines.
        return _unpickle_metric, (cloudpickle.dumps(self._function),)

    def score_clip(self, clip: Clip) -> float:
        """Call the function, and check that it returns a finite number."""
        keywords = {name: getattr(clip, name) for name in self._keywords}
        try:
            result = self._function(clip.samples, clip.rate, **keywords)
        except (Exception, SystemExit) as error:
            raise MetricError(
                f"The judge {self._function_name} failed on {clip.file}: {_format_exception(error)}"
            ) from None
        if isinstance(result, str | bytes) or not math.isfinite(score := _to_float_or_nan(result)):
            raise MetricError(
                f"The judge {self._function_name} returned {_truncate_text(repr(result))} for "
                f"{clip.file}. It must return one finite number."
            )
        return score


def _unpickle_metric(pickled_function: bytes) -> FunctionMetric:
    return FunctionMetric(cloudpickle.loads(pickled_function))


def import_metric(reference: str) -> FunctionMetric:
    """Import a function as a metric.

    Args:
        reference: "FILE.py:FUNCTION", or "MODULE:FUNCTION" for a module that is installed or in
            the working directory.

    Raises:
        InputError: The import failed, or the module has no such function.
    """
    source, _, name = reference.rpartition(":")
    is_file = source.endswith(".py")
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    error_prefix = f"Cannot import the judge {reference}"
    try:
        module = importlib.import_module(Path(source).stem if is_file else source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{error_prefix}: {_format_exception(error)}") from None
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{error_prefix}: {source} has no function '{name}'.")
    # Workers import the files as they are now, even if this process has cached an older module.
    path = source if is_file else getattr(module, "__file__", None)
    source_fingerprint = fingerprint_source(Path(path), module.__package__ or "") if path else {}
    return FunctionMetric(function, source_fingerprint)


class CommandMetric(Metric):
    """A metric that runs a program, without a shell, on temporary WAV files.

    Args:
        command: The command line. The files are appended, and it prints one number for each.
        timeout_s: The time limit of one invocation.

    Raises:
        InputError: `command` is empty or malformed, or names no executable program.
    """

    prefers_whole_files = True

    def __init__(self, command: str, timeout_s: float) -> None:
        try:
            self._arguments = shlex.split(command)
        except ValueError as error:
            raise InputError(f"Cannot parse --judge-command {command!r}: {error}.") from None
        if not self._arguments:
            raise InputError("--judge-command is empty. Give a program and its arguments.")
        if not shutil.which(self._arguments[0]):
            raise InputError(f"The judge {self._arguments[0]}: no such program, or not executable.")
        self._timeout_s = timeout_s

    @property
    def identity(self) -> str:
        """The command line."""
        return shlex.join(self._arguments)

    def compute_fingerprint(self) -> Fingerprint:
        """Return the digests of the files that the command line names."""
        return fingerprint_command(self._arguments)

    def score_clips(self, clips: list[Clip]) -> list[float]:
        """Run the program once on all `clips`, and parse its output."""
        with tempfile.TemporaryDirectory(prefix="evovox-") as directory:
            # Each file has its recording's name, so that a program can look up the transcript.
            paths = [
                Path(directory, str(index), Path(clip.file).name).with_suffix(".wav")
                for index, clip in enumerate(clips)
            ]
            for path, clip in zip(paths, clips, strict=True):
                write_blocks(path, [clip.samples[:, None]], clip.rate, permissions=OWNER_ONLY)
            stdout = self._run_program(paths)
        scores = [_to_float_or_nan(token) for token in stdout.split()]
        if len(scores) != len(clips) or not all(map(math.isfinite, scores)):
            output = _truncate_text(repr(stdout)) if scores else "nothing"
            raise MetricError(
                f"The judge `{self.identity}` must print one number for each file, and nothing "
                f"else. For {len(clips)} files it printed {output}."
            )
        return scores

    def _run_program(self, paths: list[Path]) -> str:
        try:
            process = subprocess.Popen(
                [*self._arguments, *paths],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8-sig",
                errors="replace",
            )
        except OSError as error:
            raise MetricError(
                f"The judge `{self.identity}` cannot start: {error.strerror}"
            ) from None
        with process:
            try:
                stdout, stderr = process.communicate(timeout=self._timeout_s)
            except subprocess.TimeoutExpired:
                kill_process_tree(process.pid)
                raise create_timeout_error(self, self._timeout_s) from None
        if process.returncode:
            last_line = stderr.strip().rpartition("\n")[2]
            raise MetricError(
                f"The judge `{self.identity}` exited with status {process.returncode}"
                + (f": {_truncate_text(last_line)}" if last_line else ".")
            )
        return stdout


def create_timeout_error(metric: Metric, timeout_s: float) -> MetricError:
    """Return the error to raise when `metric` has not finished a batch within `timeout_s`."""
    return MetricError(
        f"The judge `{metric.identity}` timed out: no answer in {timeout_s:g} s. If it needs "
        "longer, increase --judge-timeout."
    )


def _to_float_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return math.nan


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else f"{text[:_MAX_QUOTED_CHARACTERS]}..."


def _format_exception(error: BaseException) -> str:
    """Includes the file and line in the user's code, because no traceback is shown."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_user_code = frame.filename != __file__ and not frame.filename.startswith("<frozen")
    location = f" ({Path(frame.filename).name}, line {frame.lineno})" if is_user_code else ""
    return f"{type(error).__name__}: {_truncate_text(str(error))}{location}"
