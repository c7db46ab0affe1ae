"""No command replaces or appends to its input, by any path, link or redirection."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from evovox.audio.writing import write_audio
from tests.support import DATA_DIRECTORY, EVOVOX_COMMAND, run_cli

QUOTED_MODEL_PATH = shlex.quote(str(DATA_DIRECTORY / "formats/2/spotter.safetensors"))


@pytest.fixture(autouse=True)
def _input_files(tmp_path, monkeypatch, telephone_speech):
    monkeypatch.chdir(tmp_path)
    write_audio("a.wav", telephone_speech[:4000], 8000)
    write_audio("other.wav", telephone_speech[:800], 8000)
    Path("in").mkdir()
    shutil.copy("other.wav", "in/a.wav")
    shutil.copy("other.wav", "in/b.wav")
    for suffix in ("wav", "html"):
        Path(f"symlink.{suffix}").symlink_to("a.wav")
    os.link("a.wav", "hardlink.wav")
    Path("corpus/speaker").mkdir(parents=True)
    Path("corpus/speaker/yes_1.wav").symlink_to("../../a.wav")


def run_shell(command):
    script = f'evovox() {{ {shlex.join(EVOVOX_COMMAND)} "$@"; }}; {command}'
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True)


def assert_input_was_protected(result, path, expected_content):
    assert result.returncode == 1
    assert "is the input" in result.stderr or "is one of the inputs" in result.stderr
    assert path.read_bytes() == expected_content


@pytest.mark.parametrize(
    "arguments",
    [
        "expand a.wav -o new/../a.wav",
        "expand a.wav --report symlink.html --overwrite",
        "expand in/a.wav hardlink.wav -o . --overwrite",
        "telephone a.wav -o new/../a.wav --overwrite",
        "words train corpus -o a.wav --overwrite",
        "words train in --background corpus -o a.wav --overwrite",
    ],
)
def test_output_path_that_is_an_input_is_rejected(arguments):
    expected = Path("a.wav").read_bytes()
    assert_input_was_protected(run_cli(*arguments.split(), status=1), Path("a.wav"), expected)


def test_default_output_path_that_is_an_input_is_rejected():
    path = Path("a.wav").rename("other-wide.wav")
    expected = path.read_bytes()
    result = run_cli("expand", "other.wav", path, "--overwrite", status=1)
    assert_input_was_protected(result, path, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "evovox expand - -o a.wav --overwrite < a.wav",
        "evovox expand - -o hardlink.wav --overwrite < symlink.wav",
        "cat a.wav | evovox expand - -o a.wav --overwrite",
        "evovox expand /dev/stdin -o a.wav --overwrite < a.wav",
        "evovox expand /dev/fd/5 -o a.wav --overwrite 5< a.wav",
        "evovox expand a.wav -o - >> a.wav",
        "evovox expand - -o - < a.wav 1<> hardlink.wav",
        "evovox expand a.wav --json >> a.wav",
        "evovox expand a.wav other.wav --json >> a.wav",
        f"evovox words spot a.wav --model {QUOTED_MODEL_PATH} >> a.wav",
        f"evovox words recognize corpus --model {QUOTED_MODEL_PATH} >> a.wav",
    ],
    ids=lambda command: command.replace(QUOTED_MODEL_PATH, "MODEL"),
)
def test_redirection_that_writes_to_an_input_is_rejected(command):
    expected = Path("a.wav").read_bytes()
    assert_input_was_protected(run_shell(command), Path("a.wav"), expected)


@pytest.mark.slow
def test_pipe_overwrites_a_file_that_is_not_its_input():
    previous_content = Path("other.wav").read_bytes()
    assert run_shell("cat a.wav | evovox expand - -o other.wav --overwrite").returncode == 0
    assert Path("other.wav").read_bytes() != previous_content


def test_earlier_output_among_the_inputs_is_overwritten():
    run_cli("expand", "a.wav", "other.wav")
    result = run_cli("expand", "a.wav", "other.wav", "a-wide.wav", "--overwrite")
    assert "2 expanded" in result.stderr
