"""Kernel compilation, with a notice that explains the delay."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from evovox.cli.terminal import print_message

if TYPE_CHECKING:
    from evovox.bandwidth.model_file import ModelSource

_NOTICE = "Compiling for this processor. This happens once, and takes about 20 s."


def show_compile_notice() -> AbstractContextManager[None]:
    """Return a context that prints a notice if a kernel is compiled inside it."""
    from evovox.jit.decorators import notify_on_compile

    return notify_on_compile(lambda: print_message(_NOTICE))


def preload_kernels(*models: "ModelSource") -> None:
    """Load the kernels before workers start, so that each worker does not compile them again.

    Args:
        *models: Shipped model names, model paths or loaded models.
    """
    from evovox.bandwidth.expander import load_kernels

    with show_compile_notice():
        for model in models:
            load_kernels(model)
