"""Expands a command's input paths into one job per file, and assigns the output paths."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evovox.audio.corpus import list_files
from evovox.audio.formats import HEADERLESS_EXTENSIONS, RawFormat, has_audio_extension
from evovox.audio.output_formats import has_container_format
from evovox.errors import InputError

_OUTPUT_SUFFIX = "-wide"  # appended to the input's stem if no output is specified


@dataclass(frozen=True)
class FileJob:
    """One file of a batch.

    Attributes:
        input_path: The file to read.
        output_path: The file to write, or None for a command that writes none.
        may_be_non_audio: Whether the input is in a listed directory and has no audio extension.
        is_output_listed: Whether the output was listed among the inputs, and was skipped there as
            the result of an earlier run.
    """

    input_path: Path
    output_path: Path | None = None
    may_be_non_audio: bool = False
    is_output_listed: bool = False

    def select_raw_format(self, raw: RawFormat) -> RawFormat | None:
        """Return `raw`, or None if the extension excludes it, as for call.sln16 or notes.txt."""
        suffix = self.input_path.suffix.lower()
        is_other_type = self.may_be_non_audio and suffix[1:2].isalpha()
        return None if suffix in HEADERLESS_EXTENSIONS or is_other_type else raw


def find_jobs(input_paths: Sequence[Path], excluded_directory: Path | None = None) -> list[FileJob]:
    """Create a job without an output for each file.

    Args:
        input_paths: Files, and directories to search recursively. A directory that cannot be
            listed becomes a job too, so that it fails like an unreadable file.
        excluded_directory: A subtree to skip.
    """
    jobs = []
    for input_path in input_paths:
        if not os.path.isdir(input_path):  # noqa: PTH112
            jobs.append(FileJob(input_path))
            continue
        errors: list[OSError] = []
        paths = list_files(input_path, excluded_directory, errors.append)
        jobs += [FileJob(path, may_be_non_audio=not has_audio_extension(path)) for path in paths]
        jobs += [FileJob(Path(error.filename)) for error in errors]
    return jobs


def get_output_name(input_name: Path, keep_format: bool = False) -> Path:
    """Append .wav to a name. The old extension stays, so that a.gsm and a.ul cannot collide.

    A WAV's name is returned unchanged, and with `keep_format` that of any writable container.
    """
    if input_name.suffix.lower() == ".wav" or (keep_format and has_container_format(input_name)):
        return input_name
    return input_name.with_name(f"{input_name.name}.wav")


def get_default_output_path(input_path: Path, keep_format: bool = False) -> Path:
    """Return the sibling of a file or directory whose stem ends in `-wide`."""
    if input_path.is_dir():
        directory = input_path.resolve()
        return directory.with_name(directory.name + _OUTPUT_SUFFIX)
    path = get_output_name(input_path, keep_format)
    return path.with_name(path.stem + _OUTPUT_SUFFIX + (path.suffix if keep_format else ".wav"))


def plan_jobs(
    input_paths: Sequence[Path], output_directory: Path | None, keep_format: bool = False
) -> list[FileJob]:
    """Create a job with an output path for each file.

    Args:
        input_paths: Files, and directories to search recursively.
        output_directory: Mirrors a single input directory, or holds each of several inputs under
            its name. None selects `get_default_output_path` for each input.
        keep_format: Whether an output keeps its input's container instead of becoming a WAV.

    Raises:
        InputError: `output_directory` is a file, has an audio extension, or contains an input.
    """
    listed_paths = list(dict.fromkeys(input_paths))
    if output_directory:
        _check_output_directory(output_directory)
    input_paths = _exclude_outputs(listed_paths, output_directory, keep_format)
    jobs: list[FileJob] = []
    for path in input_paths:
        if not path.is_dir():
            output_path = (
                output_directory / get_output_name(Path(path.name), keep_format)
                if output_directory
                else get_default_output_path(path, keep_format)
            )
            jobs.append(FileJob(path, output_path))
            continue
        root = output_directory or get_default_output_path(path)
        if output_directory and len(input_paths) > 1:
            root /= path.resolve().name
        if path.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{root}: holds the input. Choose a separate output directory.")
        for job in find_jobs([path], output_directory or root):
            name = job.input_path.relative_to(path) if job.input_path != path else Path(path.name)
            jobs.append(replace(job, output_path=root / get_output_name(name, keep_format)))
    skipped_paths = {Path(os.path.realpath(path)) for path in set(listed_paths) - set(input_paths)}
    return [_mark_listed_output(job, skipped_paths) for job in jobs] if skipped_paths else jobs


def _check_output_directory(path: Path) -> None:
    remedy = "For a directory or several inputs, -o names a directory."
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: is a file. {remedy}")
    if not path.exists() and has_audio_extension(path):
        raise InputError(f"{path}: has an audio extension. {remedy}")


def _exclude_outputs(
    paths: list[Path], output_directory: Path | None, keep_format: bool
) -> list[Path]:
    """Remove earlier outputs of the same command, which a shell pattern such as * also matches."""
    if not output_directory:
        output_paths = {get_default_output_path(path, keep_format).absolute() for path in paths}
        return [path for path in paths if path.absolute() not in output_paths]
    if len(paths) == 1:
        return paths
    return [path for path in paths if os.path.realpath(path) != os.path.realpath(output_directory)]


def _mark_listed_output(job: FileJob, skipped_paths: set[Path]) -> FileJob:
    assert job.output_path
    path = Path(os.path.realpath(job.output_path))
    return replace(job, is_output_listed=not skipped_paths.isdisjoint([path, *path.parents]))
