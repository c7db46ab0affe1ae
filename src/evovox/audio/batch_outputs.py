"""Writes a batch's outputs. The manifest shows which are up to date or must not be replaced."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from evovox.audio.batch import BatchResult, ProgressCallback, ResultT, run_batch
from evovox.audio.jobs import FileJob
from evovox.audio.manifest import (
    FileFingerprint,
    ManifestEntry,
    OutputManifest,
    compute_digest,
    compute_fingerprint,
    compute_path_digest,
    compute_status_digest,
)
from evovox.errors import InputError
from evovox.progress import Progress
from evovox.storage import get_file_id, hash_file, intercept_commit, remove_stale_scratch_files


def write_batch_outputs(
    jobs: list[FileJob],
    process_job: Callable[[FileJob, ProgressCallback], ResultT],
    get_settings: Callable[[FileJob], str],
    overwrite: bool,
    label: str,
    thread_count: int,
    progress: Progress,
) -> BatchResult[ResultT]:
    """Run `process_job` for each job whose output is missing or out of date.

    A job fails if its output is an input, or, without `overwrite`, if its output is a file that
    the manifest does not attribute to the job's input.

    Args:
        jobs: Each has an output path. A job whose input is another job's output is skipped.
        process_job: Writes a job's output with `storage.write_atomically`, replacing any file.
        get_settings: Returns all that a job's output depends on, except its input and the release.
        overwrite: Whether to write every output again, even if it exists.
        label: The label of the progress bar.
        thread_count: The number of jobs that run concurrently.
        progress: Receives the progress, the warnings and the errors.
    """
    manifest = OutputManifest()
    release = version("evovox")
    path_digests = {compute_path_digest(job.input_path) for job in jobs}
    jobs = [
        job
        for job in jobs
        if not (entry := manifest.find_entry(job.input_path))
        or entry.source_path not in path_digests
    ]
    # A name that needs no change takes precedence in a collision.
    ranked_jobs = sorted(
        jobs, key=lambda job: job.input_path.name != _resolve_output_path(job).name
    )
    jobs_by_output = {_resolve_output_path(job): job for job in reversed(ranked_jobs)}
    source_paths = {os.path.realpath(job.input_path) for job in jobs}
    source_ids = {get_file_id(job.input_path) for job in jobs} - {None}
    for directory in {output_path.parent for output_path in jobs_by_output}:
        remove_stale_scratch_files(directory)

    def write_output(job: FileJob, on_progress: ProgressCallback) -> ResultT | None:
        output_path = _resolve_output_path(job)
        if jobs_by_output[output_path] != job:
            other_path = jobs_by_output[output_path].input_path
            raise InputError(
                f"{job.input_path}: its output {job.output_path} is also that of {other_path}"
            )
        if os.path.realpath(output_path) in source_paths or get_file_id(output_path) in source_ids:
            raise _create_input_conflict_error(job)
        # The extension selects the encoding of a headerless input.
        settings_digest = compute_digest(release, job.input_path.suffix.lower(), get_settings(job))
        output = _BatchOutput(job, manifest, settings_digest)
        if output.check_existing_output(overwrite):
            return None
        assert job.output_path
        with intercept_commit(job.output_path, output.record_commit):
            result = process_job(job, on_progress)
        return None if output.is_reproduced else result

    return run_batch(jobs, write_output, label, thread_count, progress)


class _BatchOutput:
    """One job's output file and its manifest entry."""

    def __init__(self, job: FileJob, manifest: OutputManifest, settings_digest: str) -> None:
        self._job = job
        self._path = _resolve_output_path(job)
        self._manifest = manifest
        self._settings_digest = settings_digest
        self._source_status = compute_status_digest(job.input_path)
        self._version_1_entry: ManifestEntry | None = None
        self.is_reproduced = False  # the existing file equals the new output, and was kept

    def check_existing_output(self, overwrite: bool) -> bool:
        """Return whether the output is up to date. Raise InputError if it must not be replaced."""
        job = self._job
        if not os.path.lexists(self._path) or (overwrite and not job.is_output_listed):
            return False
        if not job.input_path.is_file():  # the reader reports it, and hashing a pipe would block
            return False
        entry = self._manifest.find_entry(self._path)
        if entry is None:
            raise self._create_unknown_output_error()
        if entry.version == 1:
            self._version_1_entry = entry
            return False
        source = compute_fingerprint(job.input_path, entry.source)
        if source.content != entry.source.content:
            if entry.source_path == compute_path_digest(job.input_path):
                return False
            if job.is_output_listed:
                raise _create_input_conflict_error(job)
            raise InputError(
                f"{job.input_path}: {job.output_path} was made from another file. "
                "Use --overwrite to replace it."
            )
        if overwrite or entry.settings != self._settings_digest:
            return False
        with suppress(OSError):  # updates the source's path and the cached statuses
            self._add_entry(entry.output, source)
        return True

    def record_commit(self, scratch_path: Path) -> bool:
        """Add the entry before the rename, so that no kill leaves an output without one."""
        content = hash_file(scratch_path)
        if entry := self._version_1_entry:  # it has no content digests, so the result is the proof
            self.is_reproduced = content == hash_file(self._path)
            is_replaceable = entry.source_path == compute_path_digest(self._job.input_path)
            is_replaceable &= self._manifest.is_older_than_manifest(self._path)
            if not self.is_reproduced and not is_replaceable:
                raise self._create_unknown_output_error()
        source = FileFingerprint()  # stays unknown if the source changed while it was read
        with suppress(OSError):
            fingerprint = compute_fingerprint(self._job.input_path)
            if compute_status_digest(self._job.input_path) == self._source_status:
                source = fingerprint
        self._add_entry(FileFingerprint(content), source)
        return not self.is_reproduced

    def _add_entry(self, output: FileFingerprint, source: FileFingerprint) -> None:
        self._manifest.add_entry(
            self._path, output, self._job.input_path, source, self._settings_digest
        )

    def _create_unknown_output_error(self) -> InputError:
        job = self._job
        if job.is_output_listed:
            return _create_input_conflict_error(job)
        return InputError(
            f"{job.input_path}: {job.output_path} already exists, and the manifest does not show "
            "that it was made from this input. Use --overwrite to replace it."
        )


def _create_input_conflict_error(job: FileJob) -> InputError:
    return InputError(f"{job.input_path}: its output {job.output_path} is one of the inputs")


def _resolve_output_path(job: FileJob) -> Path:
    """Resolve the directory only: the rename replaces a symbolic link at the output path."""
    assert job.output_path
    return Path(os.path.realpath(job.output_path.parent), job.output_path.name)
