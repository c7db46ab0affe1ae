"""The kernel cache, on a copy of the package with one small kernel."""

import os
import shutil
import subprocess
import sys

import pytest

from evovox.jit import cache
from tests.support import ROOT_DIRECTORY

# It prints the kernel's result, and its number of cache hits.
KERNEL_SCRIPT = """
from evovox.jit.decorators import jit_kernel
from evovox.inlined import get_number
kernel = jit_kernel(lambda: get_number())
print(kernel(), sum(kernel.stats.cache_hits.values()))
"""
INLINED_SOURCE = '''
from evovox.jit.decorators import jit_inline
@jit_inline
def get_number():
    """Return {text}."""
    return {number}  # {text}
'''


@pytest.fixture
def run_kernel(tmp_path):
    """Return a function that runs a kernel whose inlined function is in another file."""
    source_directory = ROOT_DIRECTORY / "src/evovox"
    package = tmp_path / "evovox"
    ignore_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(source_directory / "jit", package / "jit", ignore=ignore_caches)
    for name in ("storage", "permissions", "acl", "errors", "arrays"):
        shutil.copy(source_directory / f"{name}.py", package)
    (package / "__init__.py").touch()
    (package / "entry.py").write_text(KERNEL_SCRIPT)

    def run_process(number, text="a number", **variables):
        (package / "inlined.py").write_text(INLINED_SOURCE.format(number=number, text=text))
        command = [sys.executable, "-B", "-m", "evovox.entry"]
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        return subprocess.check_output(command, cwd=tmp_path, text=True, env=environment).strip()

    return run_process


@pytest.fixture
def hash_source(tmp_path, monkeypatch):
    """Return a function that computes the cache key of a package with one source file."""
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(cache, "_list_cache_directories", lambda: [tmp_path / "cache"])

    def compute_key(source):
        (tmp_path / "inlined.py").write_text(source)
        return cache._hash_sources.__wrapped__()

    return compute_key


def test_key_changes_with_code_but_not_with_comments_or_docstrings(hash_source):
    expected = hash_source(INLINED_SOURCE.format(number=1, text="one"))
    assert hash_source(INLINED_SOURCE.format(number=1, text="unity")) == expected
    assert hash_source(INLINED_SOURCE.format(number=2, text="one")) != expected


def test_unchanged_source_is_not_parsed_again(hash_source, monkeypatch):
    expected = hash_source("import numba")
    monkeypatch.delattr(cache, "_normalise_source")
    assert hash_source("import numba") == expected


def test_key_covers_source_with_syntax_error(hash_source):
    assert hash_source("import numba (") != hash_source("import numba [")


@pytest.mark.slow
def test_kernel_is_recompiled_only_after_code_edit_or_cache_damage(tmp_path, run_kernel):
    assert [run_kernel(number) for number in (1, 1, 2)] == ["1 0", "1 1", "2 0"]
    (cache_path,) = tmp_path.rglob("*.nbc")
    cache_path.write_bytes(cache_path.read_bytes()[:-200] + bytes(200))
    assert [run_kernel(2), run_kernel(2, "another comment")] == ["2 0", "2 1"]


@pytest.mark.slow
def test_kernel_runs_when_package_cache_is_not_writable(tmp_path, run_kernel):
    (tmp_path / "evovox/__pycache__").touch()  # even root cannot create a directory there
    assert run_kernel(1, XDG_CACHE_HOME="/dev/null/none") == "1 0"
    user_cache = {"XDG_CACHE_HOME": str(tmp_path / "home")}
    assert [run_kernel(1, **user_cache), run_kernel(1, **user_cache)] == ["1 0", "1 1"]
