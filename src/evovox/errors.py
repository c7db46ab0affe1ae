"""The exceptions that evovox raises deliberately. Their messages are written for the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class EvovoxError(Exception):
    """The base class of every exception whose message names its cause."""


class InputError(EvovoxError, ValueError):
    """An invalid signal, file or setting."""


class MissingExtraError(EvovoxError, ImportError):
    """A missing optional dependency."""


class AudioWarning(UserWarning):
    """A warning that part of a file could not be read. The CLI prints it on a line of its own."""


def make_unknown_name_error(category: str, name: str, choices: Iterable[str]) -> InputError:
    """Build the error for an invalid name, with the closest valid one as a suggestion.

    Args:
        category: What the name refers to, such as "recipe".
        name: The invalid name.
        choices: The valid names.
    """
    valid_names = sorted(choices)
    matches = get_close_matches(name.lower(), valid_names, n=1, cutoff=0.4)
    hint = f" Did you mean '{matches[0]}'?" if matches else ""
    return InputError(f"Unknown {category} '{name}'.{hint} Choose from: {', '.join(valid_names)}.")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Report a failed import in the block, or in the decorated function, as a missing `extra`.

    Raises:
        MissingExtraError: A module was not found. The message has the installation command.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. In the evovox directory, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None


def check_installed(module: str, *, extra: str) -> None:
    """Check that `module` of `extra` is installed, without the cost of importing it.

    Raises:
        MissingExtraError: It is not installed.
    """
    with require_extra(extra):
        if not find_spec(module):
            raise ModuleNotFoundError(name=module)


def format_error(error: Exception) -> str:
    """Format `error` as one line for the user, without the errno of an OSError."""
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
