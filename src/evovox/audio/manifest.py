"""The output manifest: which input and settings each file in an output directory came from.

It holds digests only, so it discloses no file name.
"""

import hashlib
import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

import msgspec

from evovox.storage import check_version, hash_file

FILE_NAME = ".evovox.jsonl"
_VERSION = 2
_FILE_MODE = 0o600
# A second write within one timestamp tick (2 s at most) can leave a file's status unchanged.
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000


class FileFingerprint(msgspec.Struct, frozen=True):
    """A file's content digest, and the status under which it need not be computed again."""

    content: str = ""  # empty if unknown
    status: str = ""


class ManifestEntry(msgspec.Struct, frozen=True):
    """One line of the manifest. The field names are stored keys.

    Attributes:
        version: The format version.
        name: The digest of the output's file name.
        output: The fingerprint of the output.
        source_path: The digest of the input's absolute path.
        source: The fingerprint of the input.
        settings: The digest of the release and of the settings that affect the output.
    """

    version: int
    name: str
    output: FileFingerprint
    source_path: str
    source: FileFingerprint
    settings: str


class _Version1Origin(msgspec.Struct):
    source_path: str = msgspec.field(name="place")


class _Version1Entry(msgspec.Struct):
    output: str  # the digest of its name, size and modification time
    origin: _Version1Origin


@dataclass
class _DirectoryIndex:
    """One directory's entries."""

    entries: defaultdict[str, dict[str, ManifestEntry]] = field(  # by name, then by output content
        default_factory=lambda: defaultdict(dict)
    )
    version_1_source_paths: dict[str, str] = field(default_factory=dict)
    modified_ns: int = 0


class OutputManifest:
    """The manifests of any directories, each read once. Threads and processes may append."""

    def __init__(self) -> None:
        self._indices: dict[Path, _DirectoryIndex] = {}
        self._lock = Lock()

    def find_entry(self, output: Path) -> ManifestEntry | None:
        """Return the entry of `output`, with the file's current fingerprint.

        Returns:
            None for a file that is missing, was not written by evovox, or was modified since.
            A version 1 entry has no content digests, and has `source_path` only.

        Raises:
            InputError: The manifest has a newer format version.
        """
        index = self._get_index(output.parent)
        with suppress(OSError):
            if not output.is_file():
                return None
            if entries := index.entries.get(compute_digest(output.name)):
                fingerprint = compute_fingerprint(
                    output, *(entry.output for entry in entries.values())
                )
                entry = entries.get(fingerprint.content)
                return entry and msgspec.structs.replace(entry, output=fingerprint)
            status = output.stat()
            key = compute_digest(output.name, status.st_size, status.st_mtime_ns)
            if source_path := index.version_1_source_paths.get(key):
                return ManifestEntry(1, "", FileFingerprint(), source_path, FileFingerprint(), "")
        return None

    def is_older_than_manifest(self, output: Path) -> bool:
        """Return whether the last change to `output` precedes the manifest's last entry."""
        return output.stat().st_ctime_ns <= self._get_index(output.parent).modified_ns

    def add_entry(
        self,
        output: Path,
        output_fingerprint: FileFingerprint,
        source: Path,
        source_fingerprint: FileFingerprint,
        settings_digest: str,
    ) -> None:
        """Append an entry to the manifest beside `output`, unless it already has the same one.

        Args:
            output: The output file, which need not exist yet.
            output_fingerprint: The fingerprint of its content.
            source: The input file.
            source_fingerprint: The fingerprint of the input's content.
            settings_digest: The digest of everything else that the output depends on.

        Raises:
            OSError: The manifest cannot be written.
        """
        entry = ManifestEntry(
            _VERSION,
            compute_digest(output.name),
            output_fingerprint,
            compute_path_digest(source),
            source_fingerprint,
            settings_digest,
        )
        if entry in self._get_index(output.parent).entries.get(entry.name, {}).values():
            return
        path = output.with_name(FILE_NAME)
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):  # it is another user's
            path = path.with_suffix(f".{os.getuid()}.jsonl")
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, _FILE_MODE)) as file:
            file.write(b"\n" + msgspec.json.encode(entry))  # a kill can truncate the last line

    def _get_index(self, directory: Path) -> _DirectoryIndex:
        with self._lock:
            if directory not in self._indices:
                self._indices[directory] = _read_index(directory)
            return self._indices[directory]


def compute_fingerprint(path: Path, *cached_fingerprints: FileFingerprint) -> FileFingerprint:
    """Hash a regular file, unless its status matches one of `cached_fingerprints`."""
    status = compute_status_digest(path)
    for fingerprint in cached_fingerprints:
        if fingerprint.status == status:
            return fingerprint
    age_ns = time.time_ns() - path.stat().st_ctime_ns
    # On Windows, st_ctime is the creation time, so a write can leave the status unchanged.
    is_cacheable = os.name == "posix" and age_ns > _TIMESTAMP_RESOLUTION_NS
    return FileFingerprint(hash_file(path), status if is_cacheable else "")


def compute_status_digest(path: Path) -> str:
    """Return a digest that any write to `path` changes, even if it restores size and mtime."""
    status = path.stat()
    return compute_digest(
        status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


def compute_path_digest(path: Path) -> str:
    """Return the digest of the absolute path, with symbolic links resolved."""
    return compute_digest(os.path.realpath(path))


def compute_digest(*values: object) -> str:
    """Return 20 hexadecimal digits of the SHA-256 of the representation of `values`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]


def _read_index(directory: Path) -> _DirectoryIndex:
    index = _DirectoryIndex()
    for path in sorted(directory.glob(".evovox*.jsonl")):
        with suppress(OSError):  # it may be another user's
            for line in path.read_bytes().splitlines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    _add_line(index, path, line)
            index.modified_ns = max(index.modified_ns, path.stat().st_mtime_ns)
    return index


def _add_line(index: _DirectoryIndex, path: Path, line: bytes) -> None:
    if check_version(path, "output manifest", line, _VERSION) == 1:
        old_entry = msgspec.json.decode(line, type=_Version1Entry)
        index.version_1_source_paths[old_entry.output] = old_entry.origin.source_path
    else:
        entry = msgspec.json.decode(line, type=ManifestEntry)
        index.entries[entry.name][entry.output.content] = entry
