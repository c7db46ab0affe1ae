import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from evovox import InputError
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.journal import Journal
from evovox.words import load_recogniser
from evovox.words.search import recognition, search
from evovox.words.search.mel_fit import find_mel_like_tree
from evovox.words.wavelet_trees import list_upper_edges_hz
from tests.support import run_cli
from tests.words.support import read_word

MEL_SEARCH_ARGUMENTS = ("words", "search", "--fitness", "mel", "-o")


@pytest.fixture(scope="module")
def mel_run(tmp_path_factory):
    """The directory, summary and standard output of a search with the mel objective."""
    directory = tmp_path_factory.mktemp("mel")
    stdout = run_cli(*MEL_SEARCH_ARGUMENTS, directory, "--workers", 1).stdout
    return directory, json.loads((directory / "summary.json").read_text()), stdout


@pytest.fixture(scope="module")
def recognition_run(tmp_path_factory, string_corpus):
    """The directory and the summary of a short search with the recognition objective."""
    directory = tmp_path_factory.mktemp("recognition")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_SWEEP_LEAF_COUNTS", (2, 12))
        patch.setattr(search, "_TEST_TRAINING_COUNT", 1)
        return directory, search.search_recognition(
            string_corpus, directory, evaluation_count=2, compute=ExecutorConfig(1)
        )


def test_mel_search_finds_the_exact_optimum(mel_run):
    directory, summary, stdout = mel_run
    assert "the best of all 7,228,014 trees" in stdout
    assert summary["upper_edges_hz"] == list_upper_edges_hz(find_mel_like_tree(20))
    entries = Journal(directory).get_entries("search")
    assert entries[summary["best_at_evaluation"] - 1].genome == summary["tree"]


@pytest.mark.slow
def test_mel_search_is_reproducible(tmp_path, mel_run):
    _, expected, _ = mel_run
    actual = search.search_mel(tmp_path)
    assert actual | {"workers_busy_pct": expected["workers_busy_pct"]} == expected


@pytest.mark.slow
def test_mel_search_report_compares_with_the_mel_scale(mel_run):
    directory, _, _ = mel_run
    run_cli("report", directory)
    assert "Against the mel scale" in (directory / "report.html").read_text()


def test_resume_rejects_different_leaf_count(mel_run):
    directory, _, _ = mel_run
    result = run_cli(*MEL_SEARCH_ARGUMENTS, directory, "--leaves", 9, status=1)
    assert "leaves was 20" in result.stderr


def test_resume_rejects_renamed_word(tmp_path, monkeypatch, word_corpus):
    corpus = shutil.copytree(word_corpus, tmp_path / "corpus")
    monkeypatch.setattr(search, "_run_recognition_search", lambda run, *arguments: run.finish({}))
    search.search_recognition(corpus, tmp_path / "run")
    for path in list(corpus.rglob("yes_*")):
        path.rename(path.with_name(path.name.replace("yes", "yep")))
    with pytest.raises(InputError, match="other inputs: the corpus's vocabulary"):
        search.search_recognition(corpus, tmp_path / "run")


@pytest.mark.slow
def test_sweep_selects_the_better_leaf_count(recognition_run):
    directory, summary = recognition_run
    assert summary["sweep_word_errors_pct"]["12"] <= summary["sweep_word_errors_pct"]["2"]
    assert summary["leaves"] == 12
    assert "The sweep over sizes" in write_report(directory).read_text()


@pytest.mark.slow
def test_recognition_search_compares_winner_with_baselines(recognition_run):
    _, summary = recognition_run
    assert list(summary["test"]) == ["winner", "mel-like tree", "MFCC"]
    assert "no better than" in summary["verdict"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["search", "train"])
def test_recogniser_with_winning_tree_recognises_a_word(
    tmp_path, word_corpus, short_word_training, recognition_run, command
):
    directory, summary = recognition_run
    model_path = directory
    if command == "train":
        model_path = tmp_path / "model.safetensors"
        run_cli("words", "train", word_corpus, "-o", model_path, "--tree", directory)
    recogniser = load_recogniser(model_path)
    assert recogniser.config.front_end.tree == summary["tree"]
    assert recogniser.recognize(np.pad(read_word("stop"), 999), 8000) == ["stop"]


@pytest.mark.parametrize(("error_count", "expected_training_count"), [(1, 4), (9, 1)])
def test_only_leading_trees_are_trained_again(error_count, expected_training_count):
    def train_and_score(tree, split_name, repeat_index):
        assert split_name == "validation"
        return None, 0.0, [error_count + repeat_index]

    cache = SimpleNamespace(
        transcripts={"validation": [range(100)]}, train_and_score=train_and_score
    )
    value, details = recognition.validate_tree(cache, "tree", elite_values=[2, 3, 4, 5, 20])
    assert len(details["word_errors_pct"]) == expected_training_count
    assert value == error_count + (expected_training_count - 1) / 2
