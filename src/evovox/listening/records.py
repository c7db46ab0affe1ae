"""The two stored formats of a listening test: its key, and a listener's answers."""

from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from evovox.config import read_text
from evovox.errors import InputError, format_error
from evovox.storage import check_version

FORMAT_VERSION = 1
KEY_FILE = "key.json"
PAGE_DIRECTORY = "listeners"
_MAX_FILE_BYTES = 10_000_000

Condition = Literal["original", "telephone", "expanded"]
ListeningTask = Literal["preference", "rating"]
# The valid answers. A positive answer means that sample B is better than sample A.
ANSWER_SCALES: dict[ListeningTask, range] = {"preference": range(-1, 2), "rating": range(-3, 4)}


class Trial(msgspec.Struct, frozen=True):
    """One pair of samples.

    Attributes:
        task: The question that the listener answers.
        sentence: The label of the sentence in both samples.
        a: The condition of sample A.
        b: The condition of sample B. It equals `a` in a null pair.
        is_practice: Whether the answer is excluded from the statistics.
    """

    task: ListeningTask = msgspec.field(name="part")
    sentence: str
    a: Condition
    b: Condition
    is_practice: bool = msgspec.field(name="practice", default=False)


class ListeningKey(msgspec.Struct, tag_field="format", tag="evovox listening key"):
    """The conditions of every trial, which listeners must not see.

    Attributes:
        version: The format version.
        test_id: The test's random identifier.
        channel_name: The channel model of the "telephone" condition.
        model: The name or path of the expander.
        trials: The trials by their random identifiers.
    """

    version: int
    test_id: str = msgspec.field(name="test")
    channel_name: str = msgspec.field(name="line")
    model: str
    trials: dict[str, Trial]


class ListenerAnswers(msgspec.Struct, tag_field="format", tag="evovox listening answers"):
    """The file that one listener downloads from the page.

    Attributes:
        version: The format version.
        test_id: The identifier in the test's key.
        listener_id: The listener's random identifier.
        answers: A value from `ANSWER_SCALES` for each trial identifier.
        name: The name that the listener entered, if any.
    """

    version: int
    test_id: str = msgspec.field(name="test")
    listener_id: str = msgspec.field(name="listener")
    answers: dict[str, int]
    name: str = ""


_Record = TypeVar("_Record", ListeningKey, ListenerAnswers)


def read_record(path: Path, record_type: type[_Record]) -> _Record:
    """Read and validate a key or an answer file.

    Args:
        path: The JSON file.
        record_type: `ListeningKey` or `ListenerAnswers`.

    Raises:
        InputError: The file is unreadable, too large, invalid, or of a newer format version.
    """
    format_name = "test key" if record_type is ListeningKey else "answer file"
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(
                f"{path}: too large to be an evovox {format_name} (above {_MAX_FILE_BYTES:,} bytes)"
            )
        text = read_text(path)
        check_version(path, format_name, text, FORMAT_VERSION)
        return msgspec.json.decode(text, type=record_type)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: damaged, or not an evovox {format_name} ({error})") from None
    except OSError as error:
        raise InputError(format_error(error)) from None
