"""The wavelet-tree search: its success rate on a known optimum, and its worker utilisation."""

import threading
import time
import zlib

import numpy as np

from benchmarks.harness import BenchmarkContext, run_benchmarks, run_command
from evovox.evolution import EvaluationOutput, Steady, SteadyStrings, run_steady_state_search
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.journal import Journal
from evovox.runs.workers import start_workers
from evovox.words.search.mel_fit import compute_mel_distance, count_trees, find_mel_like_tree
from evovox.words.search.search import search_mel
from evovox.words.wavelet_trees import TreeSpace


def measure_optimum(context: BenchmarkContext) -> None:
    summaries = [
        search_mel(context.scratch_directory / str(seed), seed=seed) for seed in range(100)
    ]
    evaluation_counts = [
        summary["best_at_evaluation"] for summary in summaries if summary["is_optimum"]
    ]
    print(
        f"GA: {len(evaluation_counts)} of 100 seeds find the best of {count_trees(20):,}; "
        f"median {np.median(evaluation_counts):.0f} evaluations, maximum {max(evaluation_counts)}"
    )
    rng = np.random.default_rng(0)
    space = TreeSpace(20)
    min_distance = compute_mel_distance(find_mel_like_tree(20))
    ratios = np.array(
        [
            min(compute_mel_distance(space.random(rng)) for _ in range(1500)) / min_distance
            for _ in range(100)
        ]
    )
    print(
        f"random search: {np.sum(ratios < 1 + 1e-9)} of 100; "
        f"its median error is {np.median(ratios):.1f} times the optimum"
    )


def _evaluate_slowly(_: None, tree: str, elite: list[float]) -> EvaluationOutput:
    """Sleep for 0.5 to 1.5 s, depending on the thread, and then evaluate `tree`."""
    time.sleep(0.5 + zlib.crc32(threading.current_thread().name.encode()) % 101 / 100)
    return compute_mel_distance(tree), {}


def measure_many_workers(context: BenchmarkContext) -> None:
    start_time = time.perf_counter()
    with start_workers(ExecutorConfig(64), None, releases_gil=True) as workers:
        entries = run_steady_state_search(
            SteadyStrings(Steady(), TreeSpace(20)),
            _evaluate_slowly,
            1500,
            workers,
            Journal(context.scratch_directory),
            0,
        )
    utilisation = (
        sum(entry.duration_s for entry in entries) / 64 / (time.perf_counter() - start_time)
    )
    print(f"64 workers were busy {utilisation:.1%} of the whole run")


def measure_two_workers(context: BenchmarkContext) -> None:
    trainings_per_s = []
    for worker_count in (1, 2):
        run_directory = context.scratch_directory / str(worker_count)
        run_command(
            "words",
            "search",
            context.data_directory / "digits/strings",
            "-o",
            run_directory,
            "--leaves",
            20,
            "--evaluations",
            8 * worker_count,
            "--workers",
            worker_count,
        )
        entries = Journal(run_directory).get_entries("search")
        trainings_per_s.append(
            sum(len(entry.details["word_errors_pct"]) for entry in entries) / entries[-1].finished_s
        )
    print(
        f"one training and scoring: {1 / trainings_per_s[0]:.2f} s; two workers: "
        f"{trainings_per_s[1] / trainings_per_s[0]:.2f} times the throughput of one"
    )


if __name__ == "__main__":
    run_benchmarks(measure_optimum, measure_many_workers, measure_two_workers)
