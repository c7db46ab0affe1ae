"""The command line, timers and data loaders that the benchmarks share."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evovox.arrays import Floats
from evovox.audio.corpus import list_audio_files
from evovox.audio.reading import read_audio
from evovox.metrics.intervals import compute_t_interval, format_interval


class BenchmarkContext(NamedTuple):
    """The directories and the peers' interpreter that a benchmark may use."""

    data_directory: Path
    scratch_directory: Path
    peer_python: str


def run_benchmarks(*benchmarks: Callable[[BenchmarkContext], None]) -> None:
    """Run the benchmarks that the command line selects. NAME selects `measure_NAME`."""
    by_name = {benchmark.__name__.removeprefix("measure_"): benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("data_directory", type=Path, help="see CONTRIBUTING.md")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(by_name)}; by default all")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with PyTorch")
    arguments = parser.parse_args()
    if unknown_names := sorted(set(arguments.names) - set(by_name)):
        parser.error(f"unknown benchmarks {unknown_names}; choose from {', '.join(by_name)}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in arguments.names or by_name:
        with tempfile.TemporaryDirectory() as scratch_directory:
            print(f"## {name}")
            by_name[name](
                BenchmarkContext(
                    arguments.data_directory, Path(scratch_directory), arguments.peer_python
                )
            )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as `rows` yields it."""
    print(f"| {' | '.join(header)} |")
    print(f"|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")


def format_gain(after: Floats, before: Floats, speakers: list[str], decimals: int = 2) -> str:
    """Format the mean paired difference with its 95% interval over speakers."""
    return format_interval(compute_t_interval(after - before, speakers), decimals, signed=True)


def measure_min_time_s(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the shortest wall time of `repeat_count` calls."""
    times_s = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        times_s.append(time.perf_counter() - start_time)
    return min(times_s)


def run_command(
    *arguments: object, one_core: bool = False, **environment: str
) -> tuple[float, float]:
    """Run `evovox`, and return its wall time in seconds and its peak memory in megabytes.

    GNU time starts it, because a child's peak includes its parent's memory at the fork.
    """
    with tempfile.NamedTemporaryFile("r") as report:
        command = ["time", "-o", report.name, "-f", "%e %M"]
        if one_core:
            command += ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        command += [sys.executable, "-m", "evovox", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        time_s, memory_kb = map(float, report.read().split())
    return time_s, memory_kb / 1000


def run_peer(context: BenchmarkContext, *arguments: object) -> Any:
    """Run peers.py in the peers' interpreter, and return its JSON output."""
    command = [context.peer_python, Path(__file__).with_name("peers.py"), *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def read_mono(path: Path, rate: int) -> Floats:
    """Read a file's first channel at `rate`."""
    return np.ascontiguousarray(read_audio(path, rate)[0][:, 0])


def read_concatenated(directory: Path, rate: int) -> Floats:
    """Read every audio file in `directory` as one signal at `rate`."""
    return np.concatenate([read_mono(path, rate) for path in list_audio_files(directory)])


def load_real_calls(data_directory: Path, duration_s: float) -> Floats:
    """Return the real 8 kHz calls, repeated or truncated to `duration_s`."""
    return np.resize(read_concatenated(data_directory / "calls", 8000), int(8000 * duration_s))
