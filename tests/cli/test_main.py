"""Exit statuses, warnings, start-up imports and missing extras."""

import subprocess
import warnings

import pytest

from evovox.errors import AudioWarning
from tests.support import SAMPLE_CALL_PATH, SPEECH_DIRECTORY, get_command_without_modules, run_cli

BASE_INSTALL_COMMAND = get_command_without_modules(
    "scipy", "soundfile", "jax", "matplotlib", "jinja2", "pywt", "sklearn", "distributed"
)


def test_unknown_option_exits_with_status_2():
    assert "No such option" in run_cli("expand", "--unknown", status=2).stderr


def test_warning_is_printed_as_one_line_and_handler_is_restored(monkeypatch):
    def emit_warning(_):
        warnings.warn("a.wav: cut short", AudioWarning, stacklevel=1)

    monkeypatch.setattr("evovox.reports.runs.write_report", emit_warning)
    expected_handler = warnings.showwarning
    assert run_cli("report", "run").stderr == "a.wav: cut short\n"
    assert warnings.showwarning is expected_handler


def test_help_imports_no_numerical_library():
    command = [*get_command_without_modules("numpy", "numba", "av"), "--help"]
    assert b"expand" in subprocess.check_output(command)


@pytest.mark.slow
def test_base_install_expands_a_file(tmp_path):
    arguments = ["expand", SAMPLE_CALL_PATH, "-o", tmp_path / "a.wav"]
    subprocess.run([*BASE_INSTALL_COMMAND, *arguments], check=True)


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["telephone", SAMPLE_CALL_PATH, "-o", "b.wav"], "lines"),
        pytest.param(["evolve", SPEECH_DIRECTORY, "-o", "run"], "train", marks=pytest.mark.slow),
    ],
)
def test_base_install_names_the_missing_extra(tmp_path, arguments, extra):
    command = [*BASE_INSTALL_COMMAND, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    (message,) = result.stderr.splitlines()
    assert f'pip install ".[{extra}]"' in message
