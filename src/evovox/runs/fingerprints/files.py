"""Fingerprints of files: a command's scripts, and Python sources with the modules they import."""

import ast
import os
import re
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import all_suffixes
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from evovox.storage import escape_filename, hash_file

Fingerprint: TypeAlias = dict[str, str]  # hexadecimal digests, by the name of each component

DIGEST_LENGTH = 16
# A component with this prefix stays in the fingerprint even if it changes during the run.
FILE_PREFIX = "file "
_OUTPUT_SUFFIXES = (".log", ".txt", ".csv", ".tsv", ".jsonl", ".out", ".db", ".sqlite")
_SCRIPT_NAME = re.compile(r"[\w./-]+\.(?:py|sh|bash|js|mjs|pl|rb|R|jl|awk)\b")
_LIBRARY_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])


@cache
def is_library_path(path: str | Path) -> bool:
    """Return whether `path` belongs to Python, to an installed package or to evovox."""
    resolved = Path(path).resolve()
    return bool({"site-packages", "dist-packages"} & set(resolved.parts)) or any(
        resolved.is_relative_to(directory.resolve()) for directory in _LIBRARY_DIRECTORIES
    )


def fingerprint_file(path: Path, name: str) -> Fingerprint:
    """Return the digest of the bytes at `path` under `name`, or nothing if it is unreadable."""
    with suppress(OSError):
        return {FILE_PREFIX + escape_filename(name): hash_file(path)[:DIGEST_LENGTH]}
    return {}


def fingerprint_data_file(name: str) -> Fingerprint:
    """Fingerprint the file that `name` refers to, if any. The objective may be writing to it.

    The component has no `FILE_PREFIX`, so a run excludes it once the file has changed.
    """
    fingerprint = fingerprint_file(Path(name), name) if _is_file(name) else {}
    return {f"data {component}": digest for component, digest in fingerprint.items()}


def fingerprint_source(path: Path, package: str = "") -> Fingerprint:
    """Fingerprint a Python file, and the user's modules that it imports, without running any.

    Args:
        path: The source file.
        package: The dotted name of the package that contains it, for relative imports.
    """
    imports = _list_imports(path, package)
    return fingerprint_file(path, path.name) | fingerprint_imports(imports, path.resolve().parent)


def fingerprint_imports(module_names: Iterable[str], directory: Path | None = None) -> Fingerprint:
    """Fingerprint the files of the user's modules, and of those that they import in turn.

    Args:
        module_names: Absolute dotted names. Libraries, and names that are no module, are skipped.
        directory: Searched before `sys.path`.
    """
    roots = [Path(root) for root in (directory, *sys.path) if root is not None]
    roots = [root for root in roots if not is_library_path(root.absolute())]
    fingerprint: Fingerprint = {}
    pending = list(module_names)
    visited = {"", "evovox"}
    while pending:
        name = pending.pop()
        if name in visited or name.startswith("evovox."):
            continue
        visited.add(name)
        parent = name.rpartition(".")[0]
        pending.append(parent)
        if path := _find_module_file(name, roots):
            fingerprint |= fingerprint_file(path, f"of module {name}")
            pending += _list_imports(path, name if path.stem == "__init__" else parent)
    return fingerprint


def resolve_import(module: str, names: Iterable[str], package: str) -> list[str]:
    """List the absolute module names that `from module import names` may load in `package`."""
    relative = module.lstrip(".")
    if level := len(module) - len(relative):
        module = f"{package.rsplit('.', level - 1)[0]}.{relative}".strip(".")
    return [module, *(f"{module}.{name}".lstrip(".") for name in names)]


def fingerprint_command(arguments: Sequence[str]) -> Fingerprint:
    """Fingerprint the program of a command line, and each file or `-m` module that it names.

    A Python script includes its imports, and a shell script the scripts that it names.
    """
    fingerprint: Fingerprint = {}
    # An argument can be `--config=FILE`, or the whole command line of `sh -c`.
    tokens = [token for argument in arguments for token in re.split(r"""[\s="';]+""", argument)]
    for name in dict.fromkeys([*arguments, *tokens]):
        program = shutil.which(name)
        is_operand = name != arguments[0] and _is_file(name)
        if not is_operand and not program:
            continue
        path = Path(name if is_operand else program or "")
        if is_operand and path.suffix in _OUTPUT_SUFFIXES:
            fingerprint |= fingerprint_data_file(name)
        else:
            fingerprint |= _fingerprint_script(path, name, set())
    modules = [
        name
        for keyword, module in pairwise(tokens)
        if keyword in ("-m", "import", "from")  # the last two occur in the code of `python -c`
        for name in (module, f"{module}.__main__")
    ]
    return fingerprint | fingerprint_imports(modules, Path.cwd())


def _is_file(path: str | Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for a name that is too long)


def _fingerprint_script(path: Path, name: str, visited: set[Path]) -> Fingerprint:
    visited.add(path.resolve())
    fingerprint = fingerprint_file(path, name)
    if not fingerprint:
        return {}
    with path.open("rb") as file:
        first_line = file.readline(256)
    shebang = first_line if first_line.startswith(b"#!") else b""
    directory = path.resolve().parent
    if path.suffix == ".py" or b"python" in shebang:
        return fingerprint | fingerprint_imports(_list_imports(path, ""), directory)
    if shebang or _SCRIPT_NAME.fullmatch(path.name):
        for script in _SCRIPT_NAME.findall(path.read_text(errors="replace")):
            # "$(dirname "$0")/score.py" matches as "/score.py", and "$HERE/a.py" as "HERE/a.py".
            candidates = (Path(script), directory / script, directory / script.partition("/")[2])
            script_path = next(filter(_is_file, candidates), None)
            if script_path and script_path.resolve() not in visited:
                fingerprint |= _fingerprint_script(script_path, script, visited)
    return fingerprint


def _find_module_file(name: str, roots: list[Path]) -> Path | None:
    stem = name.replace(".", "/")
    suffixes = ["/__init__.py", *all_suffixes()]
    candidates = (root / (stem + suffix) for root in roots for suffix in suffixes)
    return next(filter(_is_file, candidates), None)


def _list_imports(path: Path, package: str) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # an extension module, or a file that cannot run
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from resolve_import(module, (alias.name for alias in node.names), package)
