"""Restore the missing frequencies of band-limited speech, and adapt models by evolution."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evovox.errors import EvovoxError, InputError

if TYPE_CHECKING:
    from evovox.audio.reading import read_audio
    from evovox.bandwidth.arrays import expand
    from evovox.bandwidth.expander import Expander
    from evovox.bandwidth.files import expand_file
    from evovox.bandwidth.model_file import Model, load_model

__all__ = [
    "EvovoxError",
    "Expander",
    "InputError",
    "Model",
    "expand",
    "expand_file",
    "load_model",
    "read_audio",
]

# Imported on first use, so that `evovox --help` does not wait for Numba.
_LAZY_MODULES = {
    "Expander": "bandwidth.expander",
    "expand": "bandwidth.arrays",
    "expand_file": "bandwidth.files",
    "Model": "bandwidth.model_file",
    "load_model": "bandwidth.model_file",
    "read_audio": "audio.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'evovox' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"evovox.{_LAZY_MODULES[name]}"), name)
    return globals()[name]
