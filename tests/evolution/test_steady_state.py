"""The asynchronous steady-state search of strings, on wavelet packet trees."""

import json
import os
import threading

import numpy as np
import pytest

from evovox import EvovoxError
from evovox.evolution import Steady, SteadyStrings, run_steady_state_search
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.journal import Journal
from evovox.runs.workers import start_workers
from evovox.words.search.mel_fit import compute_mel_distance, count_trees, find_mel_like_tree
from evovox.words.wavelet_trees import TreeSpace


def evaluate_tree(context, tree, elite_values):
    return compute_mel_distance(tree), {}


def run_search(
    directory, leaf_count, budget, evaluate=evaluate_tree, context=None, worker_count=1, **options
):
    search = SteadyStrings(Steady(), TreeSpace(leaf_count))
    with start_workers(ExecutorConfig(worker_count), context, **options) as workers:
        return run_steady_state_search(search, evaluate, budget, workers, Journal(directory), 0)


@pytest.mark.parametrize(
    "leaf_count", [2, 3, 6, *(pytest.param(count, marks=pytest.mark.slow) for count in (63, 64))]
)
@pytest.mark.parametrize("worker_count", [1, 3])
def test_small_space_is_exhausted_without_duplicates(tmp_path, leaf_count, worker_count):
    entries = run_search(tmp_path, leaf_count, 500, worker_count=worker_count, releases_gil=True)
    trees = [entry.genome for entry in entries]
    assert len(trees) == len(set(trees)) == count_trees(leaf_count)
    expected = compute_mel_distance(find_mel_like_tree(leaf_count))
    assert min(map(compute_mel_distance, trees)) == pytest.approx(expected)


class SuffixSpace:
    """A space in which a child starts with its parent's name."""

    def mutate(self, genome, rng):
        return f"{genome} {rng.random()}"


def make_search_with_full_elite(rng):
    search = SteadyStrings(Steady(4, 1.0, 1.0), SuffixSpace())
    for genome, value in zip("abcd", [1, 1, 100, 100], strict=True):
        search.tell([genome], [value], rng)
    return search


def test_selection_follows_boltzmann_weights(rng):
    search = make_search_with_full_elite(rng)
    actual = np.mean([search.ask(rng)[0][0] in "ab" for _ in range(2000)])
    assert actual == pytest.approx(np.e / (np.e + 1 / np.e), abs=0.03)


def test_deletion_follows_boltzmann_weights(rng):
    keeps_best_two = []
    for _ in range(300):
        search = make_search_with_full_elite(rng)
        search.tell(["e"], [10], rng)
        keeps_best_two.append({"a", "b"} <= set(search.elite))
        assert (len(search.elite), len(search.history)) == (4, 5)
    expected = 1 - 2 * 0.327 / (2 * 0.327 + 1 + 2 * 3.059)
    assert np.mean(keeps_best_two) == pytest.approx(expected, abs=0.05)


def test_search_resumes_exactly_from_truncated_journal(tmp_path):
    expected = [entry.genome for entry in run_search(tmp_path, 20, 200)]
    path = tmp_path / "history.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:80]) + lines[80][:50])
    evaluated_trees = []

    def record_and_evaluate(context, tree, elite_values):
        evaluated_trees.append(tree)
        return evaluate_tree(context, tree, elite_values)

    entries = run_search(tmp_path, 20, 200, record_and_evaluate)
    assert [entry.genome for entry in entries] == expected
    assert [json.loads(line)["genome"] for line in path.read_text().splitlines()] == expected
    assert evaluated_trees == expected[80:]


def test_slow_worker_does_not_block_other_workers(tmp_path):
    started_trees = []
    last_job_started = threading.Event()

    def block_first_job(context, tree, elite_values):
        started_trees.append(tree)
        if tree == started_trees[0]:
            assert last_job_started.wait(30)
        elif len(started_trees) == 40:
            last_job_started.set()
        return evaluate_tree(context, tree, elite_values)

    entries = run_search(tmp_path, 20, 40, block_first_job, worker_count=2, releases_gil=True)
    assert started_trees[0] in [entry.genome for entry in entries[-2:]]
    assert all(entry.objective_value for entry in entries)


def evaluate_with_faults(context, tree, elite_values):
    raising_tree, always_crashing_tree, once_crashing_tree, marker_path = context
    if tree == raising_tree:
        raise ValueError("a bad tree")
    if tree == once_crashing_tree and not marker_path.exists():
        marker_path.touch()
        os._exit(9)
    if tree == always_crashing_tree:
        os._exit(9)
    return evaluate_tree(context, tree, elite_values)


@pytest.mark.slow
def test_failing_genomes_are_recorded_and_single_crash_is_retried(tmp_path):
    trees = [find_mel_like_tree(5), *TreeSpace(5).neighbours(find_mel_like_tree(5))]
    context = (*trees[:3], tmp_path / "marker")
    entries = run_search(tmp_path, 5, 99, evaluate_with_faults, context, worker_count=2)
    failures = {entry.genome: entry.failure for entry in entries if entry.objective_value is None}
    assert len(entries) == count_trees(5)
    assert (tmp_path / "marker").exists()
    assert failures.keys() == set(trees[:2])
    assert "a bad tree" in failures[trees[0]]
    assert "died" in failures[trees[1]]


def test_search_stops_early_with_cause_if_every_evaluation_fails(tmp_path):
    with pytest.raises(EvovoxError, match="ZeroDivisionError"):
        run_search(tmp_path, 20, 500, lambda *_: 1 / 0)
    assert len(Journal(tmp_path).get_entries("search")) < 20
