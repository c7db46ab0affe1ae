import pickle
import shlex
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from evovox.bandwidth.metric_options import MetricOptions
from evovox.metrics.base import MetricError
from evovox.metrics.user_supplied import FunctionMetric
from tests.metrics import examples
from tests.support import wait_until


def create_python_metric(code, *arguments, **options):
    command = shlex.join([sys.executable, "-c", code, *map(str, arguments)])
    return MetricOptions(command=command, **options).create_metric()


@pytest.mark.parametrize(
    "options",
    [
        MetricOptions(lambda samples, rate: examples.score_brightness(samples, rate)),
        MetricOptions("tests.metrics.examples:score_brightness"),
        MetricOptions(f"{examples.__file__}:score_brightness"),
        MetricOptions(command=shlex.join([sys.executable, examples.__file__])),
    ],
    ids=["function", "module", "file", "command"],
)
def test_every_source_gives_same_score_after_pickling(clips, options):
    metric = pickle.loads(pickle.dumps(options.create_metric()))
    expected = examples.score_brightness(clips[0].samples, clips[0].rate)
    assert metric.score_clips(clips[:1]) == pytest.approx([expected], abs=0.01)


def test_function_receives_original(clips):
    identical_score, degraded_score = FunctionMetric(examples.score_similarity).score_clips(clips)
    assert identical_score == 0 > degraded_score


def test_function_requires_its_parameters_that_have_no_default():
    assert FunctionMetric(examples.score_similarity).needs_original
    assert not FunctionMetric(lambda samples, rate, original=None: 0).needs_original
    assert FunctionMetric(lambda samples, rate, transcript: 0).needs_transcript


@pytest.mark.parametrize("result", [None, "3", np.nan, np.inf, [1, 2], np.zeros(3)])
def test_function_must_return_one_finite_number(clips, result):
    with pytest.raises(MetricError, match="one finite number"):
        FunctionMetric(lambda samples, rate: result).score_clips(clips)


def record_command_arguments(directory, clips, *arguments):
    code = "import sys; open(sys.argv[1], 'w').write('\\n'.join(sys.argv[2:])); print(1, 2)"
    create_python_metric(code, directory / "arguments", *arguments).score_clips(clips)
    return (directory / "arguments").read_text().splitlines()


def test_command_runs_without_shell(tmp_path, clips):
    argument, *paths = record_command_arguments(tmp_path, clips, "$HOME > x")
    assert argument == "$HOME > x"
    assert [Path(path).name for path in paths] == ["one; two.wav", "-b.wav"]


def test_command_input_files_are_deleted(tmp_path, clips):
    paths = record_command_arguments(tmp_path, clips)
    assert [Path(path).exists() for path in paths] == [False, False]


def test_command_receives_complete_files_in_private_directory(clips):
    code = (
        "import pathlib, sys; path = pathlib.Path(sys.argv[1]);"
        "print(path.stat().st_size, path.parent.parent.stat().st_mode & 0o77)"
    )
    size_bytes, group_and_other_mode = create_python_metric(code).score_clips(clips)
    assert size_bytes > 2 * len(clips[0].samples)
    assert group_and_other_mode == 0


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("print('loading'); print(1); print(2)", "2 files it printed 'loading"),
        ("print(1)", "For 2 files it printed '1"),
        ("print(1); print('nan')", "one number for each file"),
        ("pass", "printed nothing"),
        ("import sys; sys.stdout.buffer.write(bytes(range(128, 256)) * 999)", r"\.\.\.\.$"),
        ("raise SystemExit('no licence')", "status 1: no licence"),
    ],
)
def test_command_failure_is_reported_with_its_output(clips, code, expected_message):
    with pytest.raises(MetricError, match=expected_message):
        create_python_metric(code).score_clips(clips)


def test_command_output_may_have_byte_order_mark_and_crlf(clips):
    code = r"import sys; sys.stdout.buffer.write(b'\xef\xbb\xbf1.5\r\n\r\n -2e-1\r\n')"
    assert create_python_metric(code).score_clips(clips) == [1.5, -0.2]


@pytest.mark.slow
def test_command_timeout_kills_process_tree(tmp_path, clips):
    code = (
        "import subprocess, sys;"
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']);"
        "open(sys.argv[1], 'w').write(str(child.pid)); child.wait()"
    )
    with pytest.raises(MetricError, match="no answer in 2 s"):
        create_python_metric(code, tmp_path / "pid", timeout_s=2).score_clips(clips)
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie", 10)
