"""The text events and the frame size of Asterisk's `chan_websocket`, as a client of `/expand`."""

import re
from contextlib import suppress

import msgspec

from evovox.audio.formats import HEADERLESS_EXTENSIONS, resolve_encoding_name
from evovox.errors import InputError

SUBPROTOCOL = "media"

_EVENT_NAME = re.compile(r"(MEDIA|DTMF|QUEUE)_[A-Z_]+|STATUS")
_FRAME_SIZE = re.compile(r"[1-9][0-9]{0,4}")


def parse_event(text: str) -> dict[str, str] | None:
    """Return the fields of an event in plain or JSON format, or None for any other message.

    The key `event` contains the event's name.
    """
    name, *tokens = text.split(" ")
    fields = dict(token.split(":", 1) for token in tokens if ":" in token) | {"event": name}
    with suppress(msgspec.DecodeError, RecursionError):
        fields = {key: str(value) for key, value in msgspec.json.decode(text, type=dict).items()}
    return fields if _EVENT_NAME.fullmatch(fields.get("event", "")) else None


def validate_format(event: dict[str, str], encoding: str, rate: int) -> None:
    """Check that a `MEDIA_START` event declares the `encoding` and `rate` (Hz) of the query.

    Raises:
        InputError: It declares another format.
    """
    if name := event.get("format"):
        # Asterisk's format names are its file extensions, except that slin16 is stored as .sln16.
        declared_format = HEADERLESS_EXTENSIONS.get(f".{name.replace('slin', 'sln')}")
        if declared_format != (resolve_encoding_name(encoding), rate):
            raise InputError(
                f"MEDIA_START has format:{name}, but the URL has encoding={encoding}, rate={rate}."
            )


class FrameAligner:
    """A buffer that releases only complete frames, since Asterisk discards a partial frame.

    Args:
        event: A `MEDIA_START` event. Its `optimal_frame_size` is in bytes, or 0 if unframed.

    Attributes:
        remainder: The buffered partial frame.
    """

    def __init__(self, event: dict[str, str]) -> None:
        size = event.get("optimal_frame_size", "")
        self._frame_bytes = int(size) if _FRAME_SIZE.fullmatch(size) else 1
        self.remainder = b""

    def align(self, data: bytes) -> bytes:
        """Append `data` to the remainder, and return the complete frames."""
        data = self.remainder + data
        end = len(data) - len(data) % self._frame_bytes
        self.remainder = data[end:]
        return data[:end]
