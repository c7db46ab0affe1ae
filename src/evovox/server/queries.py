"""The query parameters of `/expand`, and the result of an upload. All field names are public."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, TypeVar

import msgspec

from evovox.config import format_validation_error
from evovox.errors import InputError, make_unknown_name_error

MAX_FILENAME_LENGTH = 255


class ExpansionQuery(msgspec.Struct, frozen=True):
    """The parameters that calls and uploads share. They are those of `Expander`."""

    strength: float = 1.0
    output_rate: int | None = None
    cutoff: float | None = None
    force: bool = False


class CallQuery(ExpansionQuery, frozen=True):
    """The parameters of a WebSocket call.

    Attributes:
        rate: The input's sample rate in Hz.
        encoding: The sample encoding of the client's messages.
        output_encoding: The sample encoding of the replies.
        packet_ms: If set, each message must contain complete packets of this duration.
    """

    rate: int = 8000
    encoding: str = "s16le"
    output_encoding: str = "s16le"
    packet_ms: Annotated[int, msgspec.Meta(le=1000)] | None = None


class UploadQuery(ExpansionQuery, frozen=True):
    """The parameters of a file upload.

    Attributes:
        name: The input's file name, whose extension identifies a headerless format.
        format: The output's extension, without the dot.
        fullband: Whether the default `output_rate` is 48000 for input below 44.1 kHz.
        encoding: The sample encoding of headerless input.
        rate: The sample rate of headerless input in Hz.
        channels: The channel count of headerless input.
        result_only: Whether the response body is the `UploadResult` as JSON instead of the audio.
    """

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_FILENAME_LENGTH)] = "upload"
    format: Annotated[str, msgspec.Meta(pattern=r"\A\w{1,8}\Z")] = "wav"
    fullband: bool = False
    encoding: str | None = None
    rate: int | None = None
    channels: int = 1
    result_only: bool = False

    @property
    def output_name(self) -> str:
        """The file name of the response."""
        return f"{PurePath(self.name).stem}-wide.{self.format}"


class UploadResult(msgspec.Struct, omit_defaults=True):
    """The metadata of an expanded upload.

    Attributes:
        seconds: The output's duration.
        rate: Its sample rate in Hz.
        channels: Its channel count.
        expanded_seconds: The duration that was expanded, averaged over the channels.
        warnings: The warnings that `evovox expand` would print.
        error: The cause of a failure. If it is set, no other field is.
    """

    seconds: float | None = None
    rate: int | None = None
    channels: int | None = None
    expanded_seconds: float | None = None
    warnings: list[str] | None = None
    error: str | None = None


_QueryT = TypeVar("_QueryT", bound=ExpansionQuery)


def parse_query(query: Mapping[str, str], query_type: type[_QueryT]) -> _QueryT:
    """Convert the parameters of a URL's `query`, except `token`, to `query_type`.

    Raises:
        InputError: A parameter is unknown or has an invalid value.
    """
    parameters = {name: value for name, value in query.items() if name != "token"}
    for name in parameters.keys() - set(query_type.__struct_fields__):
        raise make_unknown_name_error("option", name, query_type.__struct_fields__)
    try:
        return msgspec.convert(parameters, query_type, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(format_validation_error(error)) from None
