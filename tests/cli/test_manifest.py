"""An output is skipped only if the manifest proves it came from this input and these settings."""

import json
import os
import shutil
from pathlib import Path

import pytest

from evovox.audio import batch_outputs, manifest
from evovox.audio.writing import write_audio
from evovox.errors import InputError
from evovox.storage import intercept_commit, write_bytes
from tests.support import DATA_DIRECTORY, run_cli

INPUT_PATH = Path("in/a.wav")
OUTPUT_PATH = Path("out/a.wav")
MANIFEST_PATH = Path("out/.evovox.jsonl")
# The modification times that the stored version 1 manifest refers to. Git does not keep them.
VERSION_1_TIMES_NS = {INPUT_PATH: 1700000000000000000, OUTPUT_PATH: 1799413140065650579}


@pytest.fixture(autouse=True)
def _input_file(tmp_path, monkeypatch, telephone_speech):
    monkeypatch.chdir(tmp_path)
    write_audio(INPUT_PATH, telephone_speech[4000:8000], 8000)


@pytest.fixture(params=["expand", "telephone"])
def command(request):
    return request.param


def run_batch(command, *options, input_directory="in", output_directory="out", status=0):
    return run_cli(command, input_directory, "-o", output_directory, *options, status=status).stderr


def edit_keeping_size_and_mtime(path):
    stat = path.stat()
    path.write_bytes(path.read_bytes()[:-400] + bytes(range(200)) * 2)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_unknown_output_is_kept_and_reported(command):
    write_audio(OUTPUT_PATH, [0.0], 8000)
    expected = OUTPUT_PATH.read_bytes()
    for output_directory in ("out", "new/../out"):
        assert "a.wav already exists" in run_batch(
            command, output_directory=output_directory, status=1
        )
    assert OUTPUT_PATH.read_bytes() == expected


def test_input_replaced_with_same_size_and_mtime_is_redone(command):
    run_batch(command)
    previous_content = OUTPUT_PATH.read_bytes()
    edit_keeping_size_and_mtime(INPUT_PATH)
    assert "already done" not in run_batch(command)
    assert OUTPUT_PATH.read_bytes() != previous_content


def test_other_input_with_same_size_and_mtime_is_reported(command):
    run_batch(command)
    shutil.copytree("in", "other")
    edit_keeping_size_and_mtime(Path("other/a.wav"))
    assert "made from another file" in run_batch(command, input_directory="other", status=1)


def test_output_edited_with_same_size_and_mtime_is_kept_and_reported(command):
    run_batch(command)
    edit_keeping_size_and_mtime(OUTPUT_PATH)
    expected = OUTPUT_PATH.read_bytes()
    run_batch(command, status=1)
    assert OUTPUT_PATH.read_bytes() == expected


def test_swapped_outputs_are_reported(command, telephone_speech):
    write_audio("in/b.wav", telephone_speech[8000:12000], 8000)
    run_batch(command)
    for old_name, new_name in ("ac", "ba", "cb"):
        Path(f"out/{old_name}.wav").rename(f"out/{new_name}.wav")
    assert "2 failed" in run_batch(command, status=1)


def test_copied_directories_are_up_to_date(command):
    run_batch(command)
    for name in ("in", "out"):
        shutil.copytree(name, f"{name}2", copy_function=shutil.copy)
    assert "1 already done" in run_batch(command, input_directory="in2", output_directory="out2")


def test_other_model_is_redone():
    run_batch("expand")
    assert "1 expanded" in run_batch("expand", "--model", "telephone")


def test_other_release_is_redone(command, monkeypatch):
    run_batch(command)
    monkeypatch.setattr(batch_outputs, "version", lambda _: "99")
    assert "already done" not in run_batch(command)


def test_telephone_redoes_a_file_whose_random_seed_differs():
    run_batch("telephone", output_directory="out/in")
    os.renames("in", "parent/in")
    assert "1 written" in run_batch("telephone", input_directory="parent")


@pytest.mark.parametrize("is_renamed", [False, True])
def test_interruption_at_the_rename_is_recovered(command, monkeypatch, is_renamed):
    run_batch(command)
    edit_keeping_size_and_mtime(INPUT_PATH)

    def interrupt_rename(scratch_path, output_path):
        if is_renamed:
            scratch_path.rename(output_path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt_rename)
        run_batch(command, status=130)
    assert ("1 already done" in run_batch(command)) == is_renamed


def test_commit_hook_ignores_other_paths():
    with intercept_commit(OUTPUT_PATH, lambda _: False):
        write_bytes(Path("cache"), b"")
        write_bytes(OUTPUT_PATH, b"")
    assert (Path("cache").exists(), OUTPUT_PATH.exists()) == (True, False)


def test_unchanged_files_are_not_hashed_again(monkeypatch):
    monkeypatch.setattr(manifest, "_TIMESTAMP_RESOLUTION_NS", 0)
    run_batch("expand")
    run_batch("expand")
    expected = MANIFEST_PATH.read_bytes()
    monkeypatch.setattr(manifest, "hash_file", pytest.fail)
    assert "1 already done" in run_batch("expand")
    assert MANIFEST_PATH.read_bytes() == expected


def test_newer_manifest_requires_an_upgrade():
    run_batch("expand")
    MANIFEST_PATH.write_text('{"version": 3}')
    with pytest.raises(InputError, match="Upgrade evovox"):
        manifest.OutputManifest().find_entry(OUTPUT_PATH)


@pytest.fixture
def _version_1_directories():
    for stored_name, name in (("input", "in"), ("output", "out")):
        shutil.copytree(
            DATA_DIRECTORY / "formats/1/manifest" / stored_name, name, dirs_exist_ok=True
        )
    for path, time_ns in VERSION_1_TIMES_NS.items():
        os.utime(path, ns=(time_ns, time_ns))


@pytest.mark.usefixtures("_version_1_directories")
def test_version_1_output_is_verified_and_migrated():
    assert "1 already done" in run_batch("expand", "--strength", "0")
    assert OUTPUT_PATH.stat().st_mtime_ns == VERSION_1_TIMES_NS[OUTPUT_PATH]
    assert manifest.OutputManifest().find_entry(OUTPUT_PATH).version == 2


@pytest.mark.usefixtures("_version_1_directories")
@pytest.mark.parametrize("path", [INPUT_PATH, OUTPUT_PATH])
def test_version_1_entry_does_not_match_other_content(path):
    edit_keeping_size_and_mtime(path)
    expected = OUTPUT_PATH.read_bytes()
    run_batch("expand", "--strength", "0", status=1)
    assert OUTPUT_PATH.read_bytes() == expected


@pytest.mark.usefixtures("_version_1_directories")
def test_version_1_output_of_the_same_path_is_redone_for_other_settings():
    entry = json.loads(MANIFEST_PATH.read_text())
    entry["origin"]["place"] = manifest.compute_path_digest(INPUT_PATH)
    MANIFEST_PATH.write_text(json.dumps(entry))
    run_batch("expand", "--output-rate", "48000")
    assert OUTPUT_PATH.stat().st_size > 2 * INPUT_PATH.stat().st_size
