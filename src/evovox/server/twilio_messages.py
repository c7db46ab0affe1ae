"""Parsing of Twilio's messages, and validation of the format that a start message declares."""

from typing import Annotated, Any, Literal

import msgspec

from evovox.config import format_validation_error
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE
from evovox.errors import InputError
from evovox.server.access import is_valid_token

# Other providers use Twilio's protocol with snake_case keys and the RTP name of the encoding.
_RATE_KEY_BY_FORMAT_KEY = {"mediaFormat": "sampleRate", "media_format": "sample_rate"}
_SUPPORTED_VALUES = {
    "encoding": ("audio/x-mulaw", "audio/pcmu", "pcmu", "mulaw", "ulaw"),
    "sampleRate": (str(NARROWBAND_RATE),),
    "sample_rate": (str(NARROWBAND_RATE),),
    "channels": ("1",),
}
_MAX_INTEGER = 1 << 53  # exactly representable as a float

_Integer = Annotated[int, msgspec.Meta(ge=-_MAX_INTEGER, le=_MAX_INTEGER)]


class MediaPacket(msgspec.Struct):
    """The `media` object of a Twilio message: one packet of one track.

    Attributes:
        payload: Mu-law samples at 8 kHz, decoded from base64.
        track: The direction of the audio.
        timestamp: Milliseconds since the start of the stream.
        chunk: The packet's sequence number in its track, from 1.
    """

    payload: bytes
    track: Literal["inbound", "outbound"] = "inbound"
    timestamp: _Integer | None = None
    chunk: _Integer | None = None


class _StartPayload(msgspec.Struct, rename="camel"):
    custom_parameters: dict[str, Any] | None = None


class _TwilioEnvelope(msgspec.Struct):
    event: str
    media: MediaPacket | None = None
    start: _StartPayload | None = None


_decode_envelope = msgspec.json.Decoder(_TwilioEnvelope, strict=False).decode  # numbers are strings


def parse_message(text: str) -> MediaPacket | dict[str, Any]:
    """Parse a text message.

    Returns:
        The packet of a `media` event, or the complete JSON object of any other event.

    Raises:
        InputError: The message is malformed.
    """
    try:
        envelope = _decode_envelope(text)
        if envelope.event in ("media", "start") and not getattr(envelope, envelope.event):
            raise msgspec.ValidationError(f"missing object `{envelope.event}`")
        if envelope.event == "media" and envelope.media:
            return envelope.media
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"Invalid Twilio message: {format_validation_error(error)}") from None


def remove_token(message: dict[str, Any], token: str | None) -> bool:
    """Remove the server's `token` from a start message, and return whether it was present."""
    parameters = message["start"].get("customParameters") or {}
    if not token or not is_valid_token(str(parameters.get("token", "")), token):
        return False
    del parameters["token"]
    return True


def replace_media_format(message: dict[str, Any]) -> None:
    """Validate the format that a start message declares, and replace it with the output format.

    A message that declares no format has Twilio's: one channel of mu-law at 8 kHz. Other formats
    are refused, since the agent's replies are in Twilio's format and are not transcoded.

    Raises:
        InputError: The declared format is not Twilio's.
    """
    start = message["start"]
    start.setdefault("mediaFormat", {})
    for format_key, rate_key in _RATE_KEY_BY_FORMAT_KEY.items():
        if format_key in start:
            _validate_media_format(format_key, start[format_key])
            start[format_key] = {
                "encoding": "audio/x-s16le",
                rate_key: WIDEBAND_RATE,
                "channels": 1,
            }


def _validate_media_format(format_key: str, media_format: object) -> None:
    requirement = f"The stream must be one channel of audio/x-mulaw at {NARROWBAND_RATE} Hz"
    if not isinstance(media_format, dict) or (
        "encoding" not in media_format and media_format.keys() - _SUPPORTED_VALUES.keys()
    ):
        raise InputError(f"{requirement}, but {format_key} has no encoding.")
    for key, supported_values in _SUPPORTED_VALUES.items():
        if key in media_format and str(media_format[key]).lower() not in supported_values:
            raise InputError(f"{requirement}, but {key} is {media_format[key]!r}.")
