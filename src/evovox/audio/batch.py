"""Processes files on a thread pool. A file that fails is reported, and the others continue."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from evovox.audio.jobs import FileJob
from evovox.audio.reading import NotAudioError
from evovox.errors import EvovoxError, format_error
from evovox.progress import Progress

_MAX_LISTED_EXTENSIONS = 6
_POLL_INTERVAL_S = 0.1  # a wait without a timeout can miss Ctrl-C


class _HasNotes(Protocol):
    @property
    def notes(self) -> list[str]: ...


ResultT = TypeVar("ResultT", bound=_HasNotes)
ProgressCallback = Callable[[float], None]  # receives each increment, as a fraction of one job


@dataclass
class BatchResult(Generic[ResultT]):
    """The outcome of every job of a batch.

    Attributes:
        results: The result of each job that was processed.
        up_to_date_count: The number of jobs whose output already existed.
        non_audio_counts: The number of skipped non-audio files, by extension.
        failed_paths: The inputs of the jobs that failed.
    """

    results: dict[FileJob, ResultT] = field(default_factory=dict)
    up_to_date_count: int = 0
    non_audio_counts: Counter[str] = field(default_factory=Counter)
    failed_paths: list[Path] = field(default_factory=list)

    @property
    def has_audio(self) -> bool:
        """Whether any job was not skipped as non-audio."""
        return bool(self.results or self.up_to_date_count or self.failed_paths)

    def format_other_counts(self) -> str:
        """Format the counts of the jobs without a result, as in ", 2 already done, 1 failed"."""
        common_counts = self.non_audio_counts.most_common(_MAX_LISTED_EXTENSIONS)
        suffixes = " ".join(suffix for suffix, _ in common_counts if suffix)
        counts = {
            "already done": self.up_to_date_count,
            f"not audio ({suffixes})" if suffixes else "not audio": self.non_audio_counts.total(),
            "failed": len(self.failed_paths),
        }
        return "".join(f", {count} {label}" for label, count in counts.items() if count)


def run_batch(
    jobs: list[FileJob],
    process_job: Callable[[FileJob, ProgressCallback], ResultT | None],
    label: str,
    thread_count: int,
    progress: Progress,
) -> BatchResult[ResultT]:
    """Call `process_job` for each job, and collect the outcomes.

    Args:
        jobs: The files to process.
        process_job: Returns a result with `notes`, or None if the job's output is up to date.
            EvovoxError, OSError and MemoryError fail one job. Other exceptions, and
            BrokenPipeError, cancel the batch.
        label: The label of the progress bar.
        thread_count: The number of jobs that run concurrently. With 1, they run in order.
        progress: Receives the progress in input bytes, the results' notes and the errors.
    """
    batch: BatchResult[ResultT] = BatchResult()
    lock = threading.Lock()
    cancellation = threading.Event()
    sizes = {job: _get_file_size(job.input_path) for job in jobs}

    def run_job(job: FileJob) -> None:
        completed_fraction = 0.0

        def on_progress(fraction: float) -> None:
            nonlocal completed_fraction
            if cancellation.is_set():
                raise CancelledError
            fraction = min(fraction, 1 - completed_fraction)
            progress.advance(fraction * sizes[job])
            completed_fraction += fraction

        try:
            outcome: ResultT | Exception | None = process_job(job, on_progress)
        except BrokenPipeError:
            raise
        except (EvovoxError, OSError, MemoryError) as error:
            outcome = error
        on_progress(1.0)
        with lock:
            _record_outcome(batch, job, outcome, progress)

    progress.start_task(f"{label} {len(jobs)} files", sum(sizes.values()))
    if thread_count > 1:  # largest first, so that no long job runs alone at the end
        jobs = sorted(jobs, key=sizes.__getitem__, reverse=True)
    with ThreadPoolExecutor(thread_count) as pool:
        try:
            for future in [pool.submit(run_job, job) for job in jobs]:
                while not wait([future], _POLL_INTERVAL_S).done:
                    pass
                future.result()
        finally:
            cancellation.set()
            pool.shutdown(cancel_futures=True)
    return batch


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _record_outcome(
    batch: BatchResult[ResultT],
    job: FileJob,
    outcome: ResultT | Exception | None,
    progress: Progress,
) -> None:
    if outcome is None:
        batch.up_to_date_count += 1
    elif isinstance(outcome, NotAudioError) and job.may_be_non_audio:
        batch.non_audio_counts[job.input_path.suffix.lower()] += 1
    elif isinstance(outcome, Exception):
        batch.failed_paths.append(job.input_path)
        prefix = f"{job.input_path}: " if isinstance(outcome, MemoryError) else ""
        progress.show_message(f"Error: {prefix}{format_error(outcome)}")
    else:
        batch.results[job] = outcome
        for note in outcome.notes:
            progress.show_message(note)
