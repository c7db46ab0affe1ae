"""Decorators that compile kernels, and the functions inlined into them, with Numba."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

from evovox.jit.cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

_COMPILER_OPTIONS = {
    # All of fastmath except "nnan" and "ninf", which would optimise the input check away.
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},
    "error_model": "numpy",
    # Kernels allocate nothing, so slices need no atomic reference counts.
    "_nrt": False,
}


def jit_kernel(function: _Function) -> _Function:
    """Compile `function` as an entry point from Python, cached on disk and run without the GIL."""
    dispatcher: Any = numba.njit(nogil=True, **_COMPILER_OPTIONS)(function)  # type: ignore
    dispatcher._cache = KernelCache(function)
    return dispatcher


def jit_inline(function: _Function) -> _Function:
    """Make LLVM inline `function` into kernels. Called from Python, it runs uncompiled."""
    # Without inlining, a freshly compiled kernel and a cached one would link to different copies
    # of the function, which round differently.
    return register_jitable(forceinline=True, **_COMPILER_OPTIONS)(function)


def jit_inline_ir(function: _Function) -> _Function:
    """Inline `function` in Numba's intermediate representation, before LLVM runs.

    This compiles a large function with one caller faster than `jit_inline` does, because Numba
    optimises a callee again at every level of the call tree.
    """
    return numba.njit(inline="always", **_COMPILER_OPTIONS)(function)  # type: ignore


class _FirstCompilationListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._pending_callbacks = [callback]

    def on_start(self, _: event.Event) -> None:
        if self._pending_callbacks:
            self._pending_callbacks.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


def notify_on_compile(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Return a context in which the first kernel that is not in the cache calls `callback`."""
    return event.install_listener("numba:compile", _FirstCompilationListener(callback))
