"""Atomic file writes, output path checks, and versioned, checksummed tensor files."""

import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock
import msgspec
import numpy as np
import safetensors.numpy

from evovox.arrays import Array, Tensors
from evovox.errors import InputError
from evovox.permissions import PUBLIC, ReadPermissions

_Header = TypeVar("_Header")

RUN_SETTINGS_FILE = "settings.json"  # identifies a run directory
_SCRATCH_PREFIX = ".evovox-"
_OUTPUT_SIGNATURES = {
    RUN_SETTINGS_FILE: re.compile(rb'"version": \d+,\s*"kind": "[^"]*",\s*"settings"'),
    "key.json": re.compile(rb'"evovox listening key"'),
}
_commit_hook: ContextVar[tuple[Path, Callable[[Path], bool]]] = ContextVar("commit_hook")


@contextmanager
def write_atomically(path: Path, permissions: ReadPermissions = PUBLIC) -> Iterator[Path]:
    """Yield an empty scratch file that replaces `path` if the block succeeds, or is deleted.

    Args:
        path: The destination. Missing parents are created, and an existing file's mode is kept.
        permissions: The most users who may read it. A run directory that holds it limits them too.

    Raises:
        InputError: `path` exists, and is not a regular file.
        OSError: Writing failed. The error names `path`, never the scratch file.
    """
    if path.exists() and not path.is_file():  # renaming would replace a device or a named pipe
        raise InputError(f"{path}: not a regular file, so it cannot be written")
    if not path.parent.exists():
        permissions.create_directory(path.parent)
    if (path.parent / RUN_SETTINGS_FILE).exists():
        permissions &= ReadPermissions.from_path(path.parent)
    try:
        with reserve_scratch_path(path) as scratch_path:
            permissions.create_file(scratch_path, path if path.exists() else None)
            yield scratch_path
            hooked_path, hook = _commit_hook.get((None, None))
            if hook is None or hooked_path != path or hook(scratch_path):
                scratch_path.replace(path)
    except OSError as error:
        if error.filename is None or _SCRATCH_PREFIX in str(error.filename):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def intercept_commit(path: Path, hook: Callable[[Path], bool]) -> Iterator[None]:
    """Call `hook` before `write_atomically(path)` renames, inside the block and on this thread.

    Args:
        path: The destination, as `write_atomically` gets it. Other paths are not affected.
        hook: Takes the complete scratch file, and returns whether to rename it. If it returns
            False or raises, the destination is unchanged.
    """
    token = _commit_hook.set((path, hook))
    try:
        yield
    finally:
        _commit_hook.reset(token)


@contextmanager
def reserve_scratch_path(path: Path) -> Iterator[Path]:
    """Yield an unused path beside `path`, and afterwards delete any file or directory at it.

    A lock file protects it from `remove_stale_scratch_files` while this process is alive.
    """
    scratch_path = path.with_name(f"{_SCRATCH_PREFIX}{secrets.token_hex(6)}.part")
    with _lock_and_delete(scratch_path):
        yield scratch_path


def remove_stale_scratch_files(directory: Path) -> None:
    """Delete the scratch files that killed processes have left in `directory`."""
    for path in directory.glob(f"{_SCRATCH_PREFIX}{'[0-9a-f]' * 12}.*"):
        # It may be in use, or belong to another user.
        with suppress(OSError), _lock_and_delete(path.with_suffix(".part")):
            pass


@contextmanager
def _lock_and_delete(scratch_path: Path) -> Iterator[None]:
    lock_path = scratch_path.with_suffix(".lock")
    with lock_file(lock_path):
        try:
            yield
        finally:
            if scratch_path.is_dir():
                shutil.rmtree(scratch_path)
            scratch_path.unlink(missing_ok=True)
            with suppress(OSError):  # Windows cannot remove an open file
                lock_path.unlink()


def lock_file(path: Path) -> AbstractContextManager[object]:
    """Return an exclusive lock on `path`, which is released if the process dies.

    Entering it raises TimeoutError at once if another process holds it.
    """
    return filelock.FileLock(path, timeout=0, mode=0o600)


def get_file_id(file: Path | int) -> tuple[int, int] | None:
    """Return the device and inode of a regular file, or None for anything else.

    Args:
        file: A file descriptor or a path. `new/../a.wav` is `a.wav` even before `new` exists.
    """
    candidates: list[Path | str | int] = [file]
    if isinstance(file, Path):
        candidates.append(os.path.realpath(file))
    for candidate in candidates:
        with suppress(OSError):
            status = os.stat(candidate)  # noqa: PTH116
            return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None


def check_not_input(output: Path | int, sources: Iterable[Path | int]) -> None:
    """Reject an output that is the same file as an input, under any name.

    Args:
        output: The output's path, or the file descriptor of standard output.
        sources: The inputs' paths or file descriptors.

    Raises:
        InputError: `output` is one of `sources`.
    """
    output_id = get_file_id(output)
    if output_id and output_id in map(get_file_id, sources):
        name = "standard output" if isinstance(output, int) else output
        raise InputError(f"{name}: is the input. Choose another name for the output.")


def check_output_path(output_path: Path, source: Path | int | None, overwrite: bool) -> None:
    """Check that writing `output_path` destroys nothing unintentionally.

    Raises:
        InputError: It is `source` (a path or a file descriptor), or is an existing file and
            `overwrite` is false.
    """
    check_not_input(output_path, [] if source is None else [source])
    if get_file_id(output_path) and not overwrite:
        raise InputError(f"{output_path}: already exists. Use --overwrite to replace it.")


def is_evovox_output(directory: Path) -> bool:
    """Return whether `directory` holds a run or a listening test, which a corpus must exclude."""
    for filename, signature in _OUTPUT_SIGNATURES.items():
        with suppress(OSError), (directory / filename).open("rb") as file:
            if signature.search(file.read(256)):
                return True
    return False


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_arrays(arrays: Iterable[Array]) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of the bytes of `arrays`, to detect a change."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def write_bytes(path: Path, content: bytes, permissions: ReadPermissions = PUBLIC) -> None:
    """Write `content` to `path` with `write_atomically`."""
    with write_atomically(path, permissions) as scratch_path:
        scratch_path.write_bytes(content)


def write_json(path: Path, value: object, permissions: ReadPermissions = PUBLIC) -> None:
    """Write `value` to `path` as indented JSON, with `write_atomically`."""
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n", permissions)


def escape_filename(name: str) -> str:
    """Replace the bytes of `name` that are not UTF-8, which JSON cannot hold, by escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


class _VersionField(msgspec.Struct):
    version: int


def check_version(path: Path, format_name: str, json: bytes | str, max_version: int) -> int:
    """Return a JSON object's "version". Call it first: a newer version may change any other field.

    Args:
        path: The file, for the error message.
        format_name: What the error message calls the file.
        json: The encoded object.
        max_version: The newest supported version.

    Raises:
        InputError: The version is above `max_version`.
        msgspec.DecodeError: `json` is malformed, or has no version.
    """
    version = msgspec.json.decode(json, type=_VersionField).version
    if version > max_version:
        raise InputError(
            f"{path}: this {format_name} has format version {version}, and this evovox reads up to "
            f"{max_version}. Upgrade evovox."
        )
    return version


class _TensorMetadata(msgspec.Struct):
    format: str
    version: int
    sha256: str = ""
    header: msgspec.Raw = msgspec.Raw(b"null")


@dataclass(frozen=True)
class TensorFormat(Generic[_Header]):
    """A safetensors format whose one metadata entry holds a version, a checksum and a header.

    Attributes:
        name: The format's name, which is stored and appears in error messages.
        version: The version that `save` writes, and the newest that `load` reads.
        header_type: The type that msgspec decodes the header as.
        migrations: Element i converts the tensors of version i + 1 to version i + 2.
    """

    name: str
    version: int
    header_type: type[_Header]
    migrations: tuple[Callable[[_Header, Tensors], Tensors], ...] = ()

    def save(
        self, path: Path, header: _Header, tensors: Tensors, permissions: ReadPermissions = PUBLIC
    ) -> None:
        """Write `header` and `tensors` to `path` with `write_atomically`."""
        header_json = msgspec.json.encode(header)
        tensors = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
        checksum = _compute_checksum(header_json, tensors)
        metadata = _TensorMetadata(self.name, self.version, checksum, msgspec.Raw(header_json))
        entries = {"evovox": msgspec.json.encode(metadata).decode()}
        write_bytes(path, safetensors.numpy.save(tensors, entries), permissions)

    def load(self, path: Path) -> tuple[_Header, Tensors]:
        """Read the header and the tensors at `path`, migrated to the current version.

        Raises:
            InputError: The file is missing, damaged, of another format or of a newer version.
        """
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        try:
            return self._read_file(path)
        except (safetensors.SafetensorError, msgspec.DecodeError, TypeError) as error:
            raise InputError(f"{path}: damaged, or not an evovox {self.name} ({error})") from None

    def _read_file(self, path: Path) -> tuple[_Header, Tensors]:
        file: Any
        with safetensors.safe_open(path, "numpy") as file:
            metadata_json = (file.metadata() or {}).get("evovox")
            if metadata_json is None:
                raise InputError(f"{path}: a safetensors file, but not an evovox {self.name}")
            metadata = msgspec.json.decode(metadata_json, type=_TensorMetadata)
            if metadata.format != self.name:
                raise InputError(f"{path}: holds a {metadata.format}, not a {self.name}")
            check_version(path, self.name, metadata_json, self.version)
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        if _compute_checksum(bytes(metadata.header), tensors) != metadata.sha256:
            raise InputError(f"{path}: damaged (its checksum does not match)")
        header = msgspec.json.decode(metadata.header, type=self.header_type)
        for migrate in self.migrations[metadata.version - 1 :]:
            tensors = migrate(header, tensors)
        return header, tensors


def select_by_prefix(tensors: Tensors, prefix: str) -> Tensors:
    """Return the `tensors` whose names start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}


def _compute_checksum(header_json: bytes, tensors: Tensors) -> str:
    digest = hashlib.sha256(header_json)
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode() + tensor.tobytes())
    return digest.hexdigest()
