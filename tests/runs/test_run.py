"""Locking and resuming a run directory."""

import json
import os
import shutil
from typing import ClassVar

import pytest

from evovox import InputError
from evovox.bandwidth.training.evolve import evolve
from evovox.runs.resumable import Resumable
from evovox.runs.run import Run
from tests.support import (
    DATA_DIRECTORY,
    SPEECH_DIRECTORY,
    interrupt_after_checkpoint,
    run_cli_subprocess,
)


@pytest.mark.slow
def test_run_is_locked_against_other_processes_until_it_ends(tmp_path):
    arguments = ["words", "search", "--fitness", "mel", "--leaves", 4, "-o", tmp_path]
    with Run.start(tmp_path, "words search", {"seed": 0}):
        assert "another process" in run_cli_subprocess(*arguments, status=1).stderr
    run_cli_subprocess(*arguments)


def test_run_cannot_be_started_twice(tmp_path):
    with (
        Run.start(tmp_path, "test", {"seed": 0}),
        pytest.raises(InputError, match="another process"),
        Run.start(tmp_path, "test", {"seed": 0}),
    ):
        pass


def test_run_inside_its_corpus_resumes_after_release_adds_keys(tmp_path, monkeypatch):
    corpus = tmp_path / os.fsdecode(b"caf\xe9")
    shutil.copytree(SPEECH_DIRECTORY, corpus)
    (corpus / "john").rename(corpus / os.fsdecode(b"Jos\xe9"))
    with interrupt_after_checkpoint(monkeypatch):
        evolve(corpus, corpus / "run", "thesis", generations=2)
    stored = json.loads((corpus / "run/settings.json").read_text())
    del stored["settings"]["judge"], stored["settings"]["recipe"]["objective"]["outlier_penalty"]
    (corpus / "run/settings.json").write_text(json.dumps(stored))
    assert evolve(corpus, corpus / "run", "thesis", generations=2)["weights"]


def test_run_of_removed_trainer_is_rejected(tmp_path):
    run_directory = shutil.copytree(DATA_DIRECTORY / "formats/1/hybrid", tmp_path / "run")
    with pytest.raises(InputError, match="trainer that has been removed"):
        evolve(SPEECH_DIRECTORY, run_directory, "adapt")


def test_checkpoint_uses_stored_keys_instead_of_attribute_names():
    class Node(Resumable):
        checkpoint_keys: ClassVar = {"content": "key"}

        def __init__(self, content):
            self.content = content

    state = Node(Node(3)).state()
    assert state == {"key.key": 3}
    node = Node(Node(0))
    node.restore(state)
    assert node.content.content == 3
