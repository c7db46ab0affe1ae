"""The coordinator of an asynchronous steady-state search: each idle worker gets the next genome."""

import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeAlias

import numpy as np

from evovox.errors import EvovoxError
from evovox.evolution.algorithms.steady_state import SteadyStrings
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.journal import Journal, JournalEntry
from evovox.runs.run import make_rng
from evovox.runs.workers import WorkerPool

# The objective value, and the details to store in the journal.
EvaluationOutput: TypeAlias = tuple[float, dict[str, list[float]]]
# It takes the workers' context, a genome and the job's other arguments.
EvaluationFunction: TypeAlias = Callable[..., EvaluationOutput]

_SEARCH_STAGE = "search"
_MAX_CRASHES_PER_GENOME = 3  # after this many, the genome is recorded as their cause
_MAX_INITIAL_FAILURES = 8  # without any success
_WORKER_POLL_INTERVAL_S = 1.0  # for detecting a cluster's new workers


def _run_job(
    context: Any, evaluate: EvaluationFunction, stage: str, genome: str, *arguments: Any
) -> JournalEntry:
    entry = JournalEntry(stage, genome, None)
    start_time = time.perf_counter()
    try:
        objective_value, entry.details = evaluate(context, genome, *arguments)
        if not np.isfinite(objective_value):
            raise ArithmeticError(f"the objective value is {objective_value}")
        entry.objective_value = float(objective_value)
    except Exception as error:
        entry.failure = f"{type(error).__name__}: {error}"
    entry.worker = f"{socket.gethostname()}:{os.getpid()}:{threading.current_thread().name}"
    entry.duration_s = round(time.perf_counter() - start_time, 4)
    return entry


def dispatch_jobs(
    stage: str,
    next_job: Callable[[], tuple[Any, ...] | None],
    evaluate: EvaluationFunction,
    workers: WorkerPool[Any],
    journal: Journal,
) -> Iterator[JournalEntry]:
    """Keep every worker busy until no job is running or available.

    Args:
        stage: The stage name of the journal entries.
        next_job: Returns (genome, *arguments), or None if no job is available now.
        evaluate: Runs a job on a worker. An exception or a non-finite value is a failed entry.
        workers: The pool.
        journal: Receives each entry.

    Yields:
        The entries in order of completion, each after it has been written.
    """
    running_jobs: dict[Future[JournalEntry], tuple[Any, ...]] = {}
    retry_jobs: list[tuple[Any, ...]] = []
    crash_counts: Counter[str] = Counter()
    elapsed_s = max((entry.finished_s for entry in journal.get_entries(stage)), default=0)
    start_time = time.perf_counter() - elapsed_s
    worker_count = 0
    poll_time = -np.inf

    def is_retrying() -> bool:
        return bool(retry_jobs) or any(job[0] in crash_counts for job in running_jobs.values())

    while True:
        if time.perf_counter() > poll_time + _WORKER_POLL_INTERVAL_S:
            worker_count = max(workers.count_workers(), 1)
            poll_time = time.perf_counter()
        # One crash fails every job of a local pool, so they are retried singly to find the cause.
        while len(running_jobs) < (1 if is_retrying() else worker_count):
            if (job := retry_jobs.pop() if retry_jobs else next_job()) is None:
                break
            running_jobs[workers.submit(_run_job, evaluate, stage, *job)] = job
        if not running_jobs:
            return
        for future in wait(running_jobs, _WORKER_POLL_INTERVAL_S, FIRST_COMPLETED).done:
            job = running_jobs.pop(future)
            genome = job[0]
            if (error := future.exception()) is None:
                entry = future.result()
            else:
                crash_counts[genome] += 1
                if crash_counts[genome] < _MAX_CRASHES_PER_GENOME:
                    retry_jobs.append(job)
                    continue
                entry = JournalEntry(stage, genome, None, failure=f"its worker died: {error}")
            entry.finished_s = round(time.perf_counter() - start_time, 4)
            journal.append(entry)
            yield entry


def run_steady_state_search(
    search: SteadyStrings,
    evaluate: EvaluationFunction,
    max_evaluations: int,
    workers: WorkerPool[Any],
    journal: Journal,
    seed: int,
    progress: Progress = NO_PROGRESS,
) -> list[JournalEntry]:
    """Run a search, or resume it by replaying its journal.

    Args:
        search: A search that has not been asked or told yet.
        evaluate: Takes the workers' context, a genome and the elite's sorted objective values.
        max_evaluations: The budget, including the evaluations already in the journal.
        workers: The pool.
        journal: Stores the evaluations, under the stage "search".
        seed: The run's seed.
        progress: Advances once per evaluation.

    Returns:
        All of the search's entries, in order of completion.

    Raises:
        EvovoxError: Every evaluation failed.
    """
    job_count = 0

    def tell_entry(entry: JournalEntry) -> None:
        value = np.inf if entry.objective_value is None else entry.objective_value
        search.tell([entry.genome], [value], make_rng(seed, "tell", len(search.history)))

    def ask_job() -> tuple[str, list[float]] | None:
        nonlocal job_count
        genomes = (
            search.ask(make_rng(seed, "ask", job_count)) if job_count < max_evaluations else []
        )
        job_count += len(genomes)
        return (genomes[0], sorted(search.elite_errors)) if genomes else None

    for entry in journal.get_entries(_SEARCH_STAGE):
        tell_entry(entry)
    job_count += len(search.history)
    progress.start_task("Searching", max_evaluations, job_count)
    for entry in dispatch_jobs(_SEARCH_STAGE, ask_job, evaluate, workers, journal):
        tell_entry(entry)
        progress.advance(1, f"best {min(search.elite_errors, default=np.inf):.4g}")
        if not search.elite and len(search.history) >= _MAX_INITIAL_FAILURES:
            break
    entries = journal.get_entries(_SEARCH_STAGE)
    if not search.elite:
        raise EvovoxError(f"Every evaluation failed. The last: {entries[-1].failure}")
    return entries


def compute_worker_utilisation(entries: list[JournalEntry]) -> float:
    """Return the busy fraction of the time from each worker's first start to its last finish."""
    start_s: dict[str, float] = {}
    for entry in entries:
        if entry.worker:
            start_s.setdefault(entry.worker, entry.finished_s - entry.duration_s)
    end_s = {entry.worker: entry.finished_s for entry in entries}
    available_s = sum(end_s[worker] - start_s[worker] for worker in start_s)
    return sum(entry.duration_s for entry in entries) / max(available_s, 1e-9)
