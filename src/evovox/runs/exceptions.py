"""Transfer of an exception from a worker to the caller, with its class, arguments and attributes.

Plain pickle calls `__init__` with `args`, which fails or changes the message for most custom
signatures, and it cannot return a class that reached the worker by value.
"""

import builtins
import io
import pickle
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from evovox.errors import EvovoxError


def list_pickled_classes(value: Any) -> tuple[type, ...]:
    """List the classes that cloudpickle encounters in `value`. Pickling errors propagate."""
    classes = []

    class Recorder(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, type):
                classes.append(item)
            return super().reducer_override(item)

    Recorder(io.BytesIO()).dump(value)
    return tuple(classes)


@dataclass(frozen=True)
class PackedException:
    """An exception as plain data, which any executor can return as a result."""

    payload: bytes
    traceback_text: str

    @staticmethod
    def pack(error: BaseException, classes: Sequence[type]) -> "PackedException":
        """Serialise `error` on a worker. An attribute that cannot be pickled becomes its repr.

        Args:
            error: The exception.
            classes: The worker's copy of the result of `list_pickled_classes`.
        """
        payload = b""
        with suppress(Exception):  # `unpack` then reports the traceback text
            payload = _ExceptionPickler(classes).serialise(error)
        return PackedException(payload, "".join(traceback.format_exception(error)).rstrip())

    def unpack(self, classes: Sequence[type]) -> BaseException:
        """Rebuild the exception, with the worker's traceback as a note.

        Args:
            classes: The caller's result of `list_pickled_classes`.

        Returns:
            The exception, or an `EvovoxError` if its class cannot be loaded in this process.
        """
        try:
            error = _deserialise(self.payload, classes)
        except Exception:
            return EvovoxError(
                f"A worker raised an exception that cannot be transferred:\n{self.traceback_text}"
            )
        error.add_note(f"On the worker:\n{self.traceback_text}")
        return error


class _ExceptionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, classes: Sequence[type], *, skips_exceptions: bool = False) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self._classes = classes
        self._indices = {id(cls): index for index, cls in enumerate(classes)}
        self._skips_exceptions = skips_exceptions

    def serialise(self, value: Any) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def persistent_id(self, value: Any) -> int | None:
        return self._indices.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, BaseException):
            return super().reducer_override(value)
        if self._skips_exceptions:
            return Exception, ()
        cls = type(value)
        base: Any = next(parent for parent in cls.__mro__ if parent in vars(builtins).values())
        if cls.__reduce__ is not base.__reduce__:
            return NotImplemented  # the class defines its own serialisation
        reduced: Any = base.__reduce__(value)
        _, arguments, *state = reduced
        object_state = object.__getstate__(value)
        slots = object_state[1] if isinstance(object_state, tuple) else {}
        attributes = dict(*state) | slots | {"__cause__": value.__cause__}
        return (
            _create_exception,
            (cls, base, tuple(map(self._replace_unpicklable, arguments))),
            {name: self._replace_unpicklable(item) for name, item in attributes.items()},
            None,
            None,
            _set_attributes,
        )

    def _replace_unpicklable(self, value: Any) -> Any:
        try:
            pickler = _ExceptionPickler(self._classes, skips_exceptions=True)
            _deserialise(pickler.serialise(value), self._classes)
        except Exception:
            return repr(value)
        return value


def _deserialise(payload: bytes, classes: Sequence[type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> type:
            return classes[index]

    return Unpickler(io.BytesIO(payload)).load()


def _create_exception(cls: type, base: Any, arguments: tuple[Any, ...]) -> BaseException:
    """Run only the constructor of the built-in `base`, which sets fields such as `errno`."""
    error = base.__new__(cls, *arguments)
    with suppress(TypeError):  # a subclass of UnicodeError can have other arguments
        base.__init__(error, *arguments)
    return error


def _set_attributes(error: BaseException, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        object.__setattr__(error, name, value)
