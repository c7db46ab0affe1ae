"""Directory runs redo what changed, keep files that they did not write, and survive bad files."""

import os
import shutil
from pathlib import Path

import pytest

from evovox.audio.writing import write_audio
from evovox.storage import remove_stale_scratch_files, reserve_scratch_path
from tests.cli.support import list_file_names
from tests.support import DATA_DIRECTORY, kill_command_when, read_mono, run_cli

LATIN_1_NAME = os.fsdecode(b"Jos\xe9")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def input_directory(tmp_path, telephone_speech):
    for name in ("a.ul", "b.wav"):
        write_audio(tmp_path / "in" / name, telephone_speech[:4000], 8000)
    return tmp_path / "in"


def test_directory_tree_is_mirrored_once_despite_bad_files(tmp_path, telephone_speech):
    input_directory, output_directory = tmp_path / "in", tmp_path / "in/out"
    arguments = ["expand", input_directory, "-o", output_directory]

    def get_output_mtimes():
        return [path.stat().st_mtime_ns for path in output_directory.rglob("*.wav")]

    for name in ("a.wav", "a.ul", "2024/05/-b.WAV", "2024/c.flac"):
        write_audio(input_directory / name, telephone_speech[:4000], 8000)
    shutil.copy(input_directory / "a.wav", input_directory / "no extension")
    (input_directory / "notes.txt").write_text("not audio")
    (input_directory / "2024/unanswered.ulaw").touch()
    stderr = run_cli(*arguments, status=1).stderr
    assert "unanswered.ulaw: no audio" in stderr
    assert "5 expanded" in stderr
    assert "1 not audio (.txt), 1 failed" in stderr
    assert list_file_names(output_directory) == [
        "2024/05/-b.WAV",
        "2024/c.flac.wav",
        "a.ul.wav",
        "a.wav",
        "no extension.wav",
    ]

    (input_directory / "2024/unanswered.ulaw").unlink()
    expected_mtimes = get_output_mtimes()
    assert "5 already done" in run_cli(*arguments).stderr
    assert get_output_mtimes() == expected_mtimes

    write_audio(input_directory / "a.wav", telephone_speech, 8000)  # the recording has grown
    assert "1 expanded" in run_cli(*arguments).stderr
    assert len(read_mono(output_directory / "a.wav")) == 2 * len(telephone_speech)


def test_raw_options_apply_only_to_ambiguous_files(telephone_speech):
    write_audio("in/a.raw", telephone_speech[:8000], 8000)
    write_audio("in/b.sln16", telephone_speech[:16000], 16000)
    Path("in/a.json").write_text('{"caller": "unknown"}')
    run_cli("expand", "in", "-o", "out", "--encoding", "s16le", "--rate", 8000)
    lengths = {name: len(read_mono(f"out/{name}")) for name in list_file_names(Path("out"))}
    assert lengths == {"a.raw.wav": 16000, "b.sln16.wav": 16000}


def test_colliding_output_paths_are_rejected(telephone_speech):
    write_audio("in/a.ul", telephone_speech[:800], 8000)
    write_audio("in/a.ul.wav", telephone_speech[:1600], 8000)
    assert "also that of" in run_cli("expand", "in", "-o", "out", status=1).stderr
    assert len(read_mono("out/a.ul.wav")) == 3200


def test_input_directory_is_rejected_as_output(input_directory):
    assert "holds the input" in run_cli("expand", "in", "-o", "in", "--overwrite", status=1).stderr


def test_longer_input_with_older_mtime_is_redone(input_directory, telephone_speech):
    run_cli("expand", "in", "-o", "out")
    write_audio(input_directory / "a.ul", telephone_speech[:8000], 8000)
    os.utime(input_directory / "a.ul", (1e9, 1e9))
    assert "1 expanded (0.0 min), 1 already done" in run_cli("expand", "in", "-o", "out").stderr
    assert len(read_mono("out/a.ul.wav")) == 16000


def test_new_settings_redo_outputs_except_edited_ones(input_directory, telephone_speech):
    run_cli("expand", "in", "-o", "out")
    write_audio("out/b.wav", telephone_speech[:100], 8000)
    stderr = run_cli("expand", "in", "-o", "out", "--output-rate", 48000, status=1).stderr
    assert "1 expanded (0.0 min), 1 failed" in stderr
    assert "out/b.wav already exists" in stderr
    assert len(read_mono("out/a.ul.wav")) == 24000
    assert len(read_mono("out/b.wav")) == 100


def test_moved_input_directory_is_up_to_date(input_directory):
    run_cli("expand", "in", "-o", "out")
    input_directory.rename("moved")
    assert "2 already done" in run_cli("expand", "moved", "-o", "out").stderr


def test_other_input_with_same_name_does_not_replace_output(input_directory, telephone_speech):
    run_cli("expand", "in", "-o", "out")
    input_directory.rename("moved")
    write_audio("other/b.wav", telephone_speech[:100], 8000)
    assert "made from another file" in run_cli("expand", "other", "-o", "out", status=1).stderr
    assert len(read_mono("out/b.wav")) == 8000


def test_earlier_outputs_and_runs_are_not_inputs(input_directory):
    for _ in range(2):
        run_cli("expand", *input_directory.glob("[!.]*"))
    assert not list(input_directory.glob("*wide*wide*"))
    shutil.copytree(DATA_DIRECTORY / "formats/1/hybrid", input_directory / "run")
    assert "2 expanded" in run_cli("expand", "in", "-o", "in/out").stderr
    assert "2 expanded" in run_cli("expand", "in", "-o", "elsewhere").stderr


@pytest.mark.slow
def test_run_removes_only_stale_scratch_files(input_directory, tmp_path, telephone_speech):
    write_audio(input_directory / "long.sln", telephone_speech.repeat(300), 8000)
    kill_command_when(lambda: any(tmp_path.glob("out/*.part")), "expand", "in", "-o", "out")
    (input_directory / "long.sln").unlink()
    with reserve_scratch_path(tmp_path / "out/active.wav") as active_path:
        active_path.touch()
        run_cli("expand", "in", "-o", "out")
        remove_stale_scratch_files(tmp_path / "out")
        assert list(tmp_path.glob("out/*.part")) == [active_path]
    assert [path.name for path in tmp_path.glob("out/.*")] == [".evovox.jsonl"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["expand", "-o", "out"],
        ["telephone", "-o", "out"],
        ["words", "recognize", "--model", DATA_DIRECTORY / "formats/1/adaptation"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_bad_files_do_not_affect_other_files(input_directory, tmp_path, arguments):
    shutil.copytree(input_directory, tmp_path / LATIN_1_NAME)
    (tmp_path / LATIN_1_NAME).rename(input_directory / LATIN_1_NAME)
    (input_directory / "0 empty.wav").touch()
    (input_directory / "0 loop.wav").symlink_to("0 loop.wav")
    (input_directory / "0 dangling.wav").symlink_to("missing.wav")
    (input_directory / "0 cycle").symlink_to(".")
    os.mkfifo(input_directory / "0 pipe.wav")
    (input_directory / "cut.wav").write_bytes((input_directory / "b.wav").read_bytes()[:6000])
    result = run_cli(*arguments, "in", status=1)
    assert result.stderr.count("Error: ") == 4
    assert "cut.wav: damaged or cut short" in result.stderr
    output_count = len(list(tmp_path.glob("out/**/*.wav"))) or len(result.stdout.splitlines())
    assert output_count == 5
