import shlex
import subprocess

import pytest

from evovox.audio.writing import write_audio

pytest.register_assert_rewrite("tests.audio.support")


@pytest.fixture
def run_ffmpeg(tmp_path, monkeypatch):
    """A function that runs FFmpeg and returns its stdout. `tmp_path` is the working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(arguments):
        command = ["ffmpeg", "-nostdin", "-v", "error", *shlex.split(arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    return run_command


@pytest.fixture
def convert_speech(tmp_path, telephone_speech):
    """A function that converts `telephone_speech`, as in.wav, and returns the output's path."""
    write_audio(tmp_path / "in.wav", telephone_speech, 8000)

    def run_command(output_name, command):
        subprocess.run([*shlex.split(command), f"./{output_name}"], cwd=tmp_path, check=True)
        return tmp_path / output_name

    return run_command
