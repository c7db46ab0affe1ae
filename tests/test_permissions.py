"""No output that is derived from a user's audio is readable by more users than its source."""

import os
import shutil
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import expand_file
from evovox.audio.writing import write_audio
from evovox.bandwidth.training.evolve import evolve
from evovox.listening.builder import build_test
from evovox.reports.runs import write_report
from tests.support import SPEECH_DIRECTORY, run_cli


@pytest.fixture(autouse=True)
def _default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def list_non_private_paths(directory):
    return [path for path in [directory, *directory.rglob("*")] if get_mode(path) & 0o77]


@given(st.sampled_from([0o600, 0o400, 0o640, 0o660, 0o644, 0o604, 0o755]))
def test_output_and_scratch_file_are_no_more_readable_than_source(
    tmp_path_factory, telephone_speech, source_mode
):
    directory = tmp_path_factory.mktemp("private")
    write_audio(directory / "a.wav", telephone_speech[:800], 8000)
    (directory / "a.wav").chmod(source_mode)
    scratch_modes = []
    expand_file(
        directory / "a.wav",
        directory / "b.mp3",
        on_progress=lambda _: scratch_modes.extend(map(get_mode, directory.glob(".evovox-*.part"))),
    )
    expected = 0o600 | source_mode & (0o044 if source_mode & 0o040 else 0)
    assert set(scratch_modes) == {get_mode(directory / "b.mp3")} == {expected}


@pytest.mark.parametrize(
    ("source_mode", "output_mode", "expected"),
    [(0o644, 0o600, 0o600), (0o644, 0o664, 0o664), (0o600, 0o644, 0o600)],
)
def test_overwriting_keeps_output_mode_unless_source_is_more_private(
    tmp_path, telephone_speech, source_mode, output_mode, expected
):
    for name, mode in (("a.wav", source_mode), ("b.wav", output_mode)):
        write_audio(tmp_path / name, telephone_speech[:800], 8000)
        (tmp_path / name).chmod(mode)
    expand_file(tmp_path / "a.wav", tmp_path / "b.wav", overwrite=True)
    assert get_mode(tmp_path / "b.wav") == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can assign a file to any group")
def test_output_keeps_group_of_source(tmp_path, telephone_speech):
    write_audio(tmp_path / "a.wav", telephone_speech[:800], 8000)
    os.chown(tmp_path / "a.wav", -1, 4321)
    (tmp_path / "a.wav").chmod(0o640)
    expand_file(tmp_path / "a.wav", tmp_path / "b.wav")
    assert ((tmp_path / "b.wav").stat().st_gid, get_mode(tmp_path / "b.wav")) == (4321, 0o640)


@pytest.fixture
def input_directory(tmp_path, wideband_speech):
    for name in ("public/a.wav", "private/nested/b.wav"):
        write_audio(tmp_path / "in" / name, wideband_speech[:8000], 16000)
    (tmp_path / "in/private").chmod(0o700)
    return tmp_path / "in"


@pytest.mark.parametrize("command", ["expand", "telephone"])
def test_batch_mirrors_private_source_directory(tmp_path, input_directory, command):
    output_directory = tmp_path / "out"
    run_cli(command, input_directory, "-o", output_directory)
    assert not list_non_private_paths(output_directory / "private")
    assert get_mode(output_directory) == 0o755
    assert get_mode(output_directory / "public/a.wav") == 0o644


def test_private_source_directory_makes_output_and_report_private(tmp_path, input_directory):
    source_path = input_directory / "private/nested/b.wav"
    report_path = tmp_path / "reports/b.html"
    run_cli("expand", source_path, "-o", tmp_path / "b.wav", "--report", report_path)
    assert get_mode(report_path) == get_mode(tmp_path / "b.wav") == 0o600


@pytest.fixture
def corpus_with_private_file(tmp_path):
    corpus = shutil.copytree(SPEECH_DIRECTORY, tmp_path / "corpus")
    (corpus / "john/1.flac").chmod(0o600)
    return corpus


@pytest.mark.slow
def test_one_private_recording_makes_run_private(tmp_path, corpus_with_private_file):
    (tmp_path / "run").mkdir()
    evolve(corpus_with_private_file, tmp_path / "run", "thesis", generations=1)
    write_report(tmp_path / "run")
    assert not list_non_private_paths(tmp_path / "run")


def test_one_private_recording_makes_listening_test_private(tmp_path, corpus_with_private_file):
    build_test(corpus_with_private_file, tmp_path / "test", sentence_count=2)
    assert not list_non_private_paths(tmp_path / "test")
