"""The on-disk cache of compiled kernels. A missing, damaged or read-only cache only costs time."""

import ast
import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, serialize

from evovox.storage import write_bytes

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_SOURCE_DIGEST_FILE = "kernel-sources.digest"
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class KernelCache(caching.FunctionCache):
    """A replacement for Numba's function cache.

    Numba's requires a writable directory, does not verify what it reads, and detects a change only
    in the kernel's own file.
    """

    def __init__(self, function: Any) -> None:
        self._py_func = function
        self._name = f"{function.__module__}.{function.__name__}".replace("<", "").replace(">", "")
        self._impl = object.__new__(self._impl_class)  # its __init__ needs a writable directory
        self._cache_path = str(_list_cache_directories()[0])

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached kernel for `signature`, or None if it is absent, stale or damaged."""
        context.refresh()
        payload = _read_entry(self._get_filename(signature, context.codegen()), _hash_sources())
        return None if payload is None else self._impl.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store a compiled kernel in the first writable cache directory, if there is one."""
        if self._impl.check_cachable(compiled):
            payload = serialize.dumps(self._impl.reduce(compiled))
            _write_entry(self._get_filename(signature, compiled.codegen), _hash_sources(), payload)

    def _get_filename(self, signature: Any, codegen: Any) -> str:
        """Name the entry by the argument types, the processor and the kernel's closure."""
        key = repr(self._index_key(signature, codegen)).encode()  # type: ignore[no-untyped-call]
        return f"{self._name}-{hashlib.sha256(key).hexdigest()[:16]}.nbc"


def _list_cache_directories() -> list[Path]:
    configured = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    primary = Path(configured or _PACKAGE_DIRECTORY / "__pycache__")
    fallback = platformdirs.user_cache_path("evovox")
    # Without a home directory, "~" is not expanded.
    return [primary, fallback] if fallback.is_absolute() else [primary]


def _read_entry(filename: str, key: bytes) -> bytes | None:
    """Return the payload that `_write_entry` stored under the same `key`, if it is intact."""
    for directory in _list_cache_directories():
        with suppress(OSError):
            content = (directory / filename).read_bytes()
            payload = content[_CHECKSUM_SIZE:]
            if content[:_CHECKSUM_SIZE] == _hash_bytes(key, payload):
                return payload
    return None


def _write_entry(filename: str, key: bytes, payload: bytes) -> None:
    for directory in _list_cache_directories():
        with suppress(OSError):
            write_bytes(directory / filename, _hash_bytes(key, payload) + payload)
            return


def _hash_bytes(*chunks: bytes) -> bytes:
    return hashlib.sha256(b"".join(chunks)).digest()


@cache
def _hash_sources() -> bytes:
    """Hash Numba's and Python's versions, and the code of each file that a kernel can include."""
    versions = f"{numba.__version__} {sys.version_info[:2]}".encode()
    all_sources = map(Path.read_bytes, sorted(_PACKAGE_DIRECTORY.rglob("*.py")))
    sources = [source for source in all_sources if b"evovox.jit" in source or b"numba" in source]
    # Parsing is too slow for every start-up, so its result is cached by the hash of the text.
    text_digest = _hash_bytes(versions, *sources)
    code_digest = _read_entry(_SOURCE_DIGEST_FILE, text_digest)
    if code_digest is None:
        code_digest = _hash_bytes(versions, *map(_normalise_source, sources))
        _write_entry(_SOURCE_DIGEST_FILE, text_digest, code_digest)
    return code_digest


def _normalise_source(source: bytes) -> bytes:
    """Dump the syntax tree, which has no comments or formatting, without its docstrings."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # an unrelated file, which may never be imported
        return source
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED_NODES) and ast.get_docstring(node, clean=False):
            del node.body[0]
    return ast.dump(tree).encode()
