"""Lists the files of a corpus: a directory of audio with one subdirectory per speaker."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evovox.audio.formats import has_audio_extension
from evovox.config import read_text
from evovox.errors import InputError, format_error
from evovox.permissions import ReadPermissions
from evovox.storage import escape_filename, is_evovox_output


@dataclass(frozen=True)
class Recording:
    """One audio file of a corpus.

    Attributes:
        path: The file.
        speaker: The name of its speaker's subdirectory, or the file's name if it is in none.
        name: Its path relative to the corpus directory, with forward slashes.
    """

    path: Path
    speaker: str
    name: str


def _raise_input_error(error: OSError) -> None:
    raise InputError(format_error(error))


def list_files(
    directory: Path,
    excluded_directory: Path | None = None,
    on_error: Callable[[OSError], None] = _raise_input_error,
) -> list[Path]:
    """List the files of a tree in a deterministic order, following symbolic links.

    Hidden entries, and subdirectories that evovox created, are skipped.

    Args:
        directory: The root of the tree.
        excluded_directory: A further subtree to skip.
        on_error: Called for each directory that cannot be listed. The default raises InputError.
    """
    paths = []
    visited_directories = {excluded_directory.resolve()} if excluded_directory else set()
    for parent, subdirectories, names in os.walk(directory, onerror=on_error, followlinks=True):
        is_output = Path(parent) != directory and is_evovox_output(Path(parent))
        if (real_path := Path(parent).resolve()) in visited_directories or is_output:
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return paths


def list_recordings(directory: Path) -> list[Recording]:
    """List the audio files of the corpus in `directory`, with their speakers.

    Raises:
        InputError: `directory` is not a directory, cannot be listed, or has no audio file.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: not a directory. A corpus is a directory of audio files.")
    paths = list(filter(has_audio_extension, list_files(directory)))
    if not paths:
        raise InputError(f"{directory}: no audio files in it")
    # The speakers can be inside an intermediate directory such as wav/.
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return [
        Recording(
            path,
            speaker=escape_filename(path.relative_to(root).parts[0]),
            name=escape_filename(path.relative_to(directory).as_posix()),
        )
        for path in paths
    ]


def list_audio_files(path: Path) -> list[Path]:
    """List the audio files in a directory, or `path` alone if it is a file.

    Raises:
        InputError: `path` does not exist, or is a directory without audio files.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    return [recording.path for recording in list_recordings(path)] if path.is_dir() else [path]


def get_corpus_permissions(corpus_directory: Path, output_path: Path) -> ReadPermissions:
    """Return permissions that limit `output_path` to the users who can read the whole corpus."""
    source_paths = [corpus_directory, *list_files(corpus_directory)]
    return ReadPermissions.from_sources(source_paths, output_path)


def find_transcript_path(audio_path: Path) -> Path | None:
    """Return the .txt file with the stem of `audio_path`, or None if there is none."""
    candidates = (audio_path.with_suffix(suffix) for suffix in (".txt", ".TXT"))
    return next(filter(Path.is_file, candidates), None)


def read_transcript(audio_path: Path) -> str | None:
    """Read the .txt file with the stem of `audio_path`, or return None if there is none."""
    path = find_transcript_path(audio_path)
    return read_text(path) if path else None
