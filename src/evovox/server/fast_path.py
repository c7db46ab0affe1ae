"""Replies to a packet in the transport's read callback. Not waking a task saves 20% of its cost.

The fast path handles one case of RFC 6455: a read that is exactly one short, unfragmented binary
message. It delegates any other read to aiohttp, and also all later reads until that backlog has
been processed, so replies stay in order.

It depends on two internals of aiohttp 3: its protocol receives through `data_received`, and it
writes each frame to the transport without buffering it. `pyproject.toml` bounds its version.
"""

import asyncio
import math
import struct
from collections.abc import Callable
from functools import lru_cache

_FINAL_BINARY_FRAME = 0x82  # the FIN bit and the binary opcode
_MASK_BIT = 0x80
_MASK_BYTES = 4
# Values of the length field which indicate that an extended length follows.
_LENGTH_CODE_16_BIT = 126
_LENGTH_CODE_64_BIT = 127
_PAYLOAD_LIMIT_BYTES = 1 << 14  # exclusive


@lru_cache
def _build_header(length: int, mask_bit: int = 0) -> bytes:
    if length < _LENGTH_CODE_16_BIT:
        return struct.pack("!BB", _FINAL_BINARY_FRAME, mask_bit | length)
    if length < 1 << 16:
        return struct.pack("!BBH", _FINAL_BINARY_FRAME, mask_bit | _LENGTH_CODE_16_BIT, length)
    return struct.pack("!BBQ", _FINAL_BINARY_FRAME, mask_bit | _LENGTH_CODE_64_BIT, length)


def _parse_single_frame(data: bytes) -> bytes | None:
    """Return the unmasked payload if `data` is exactly one short binary message, or else None."""
    for header_bytes in (4, 2):
        start = header_bytes + _MASK_BYTES
        length = len(data) - start
        is_short = 0 <= length < _PAYLOAD_LIMIT_BYTES
        if is_short and data[:header_bytes] == _build_header(length, _MASK_BIT):
            mask = (data[header_bytes:start] * (length // _MASK_BYTES + 1))[:length]
            return (int.from_bytes(data[start:]) ^ int.from_bytes(mask)).to_bytes(length)
    return None


class WebSocketFastPath(asyncio.Protocol):
    """A protocol that installs itself between a transport and aiohttp's protocol.

    Args:
        transport: The transport of a WebSocket whose handshake is complete.
        handle_payload: Returns the reply to a binary message, or None to delegate it to aiohttp.
    """

    def __init__(
        self, transport: asyncio.Transport, handle_payload: Callable[[bytes], bytes | None]
    ) -> None:
        protocol = transport.get_protocol()
        assert isinstance(protocol, asyncio.Protocol)
        self._protocol = protocol
        self._transport = transport
        self._handle_payload = handle_payload
        self._backlog_bytes = 0.0  # delegated, and not yet acknowledged
        self._can_write = True
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        """Reply to `data` immediately, or delegate it."""
        if not self._backlog_bytes and self._can_write:
            payload = _parse_single_frame(data)
            if payload is not None and (reply := self._handle_payload(payload)) is not None:
                self._transport.write(_build_header(len(reply)) + reply)
                return
        self._backlog_bytes += len(data)
        self._protocol.data_received(data)

    def acknowledge_message(self, payload: bytes | str) -> None:
        """Subtract a delegated message with `payload` from the backlog, once it has been handled.

        A fragmented message has additional headers, so it disables the fast path permanently.
        """
        length = len(payload.encode() if isinstance(payload, str) else payload)
        self._backlog_bytes -= len(_build_header(length)) + _MASK_BYTES + length
        if self._backlog_bytes < 0:  # the frame was unmasked, or arrived with the handshake
            self._backlog_bytes = math.inf

    def pause_writing(self) -> None:
        """Suspend the fast path, so that aiohttp's flow control applies."""
        self._can_write = False
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        """Resume the fast path and aiohttp's writer."""
        self._can_write = True
        self._protocol.resume_writing()

    def eof_received(self) -> bool | None:
        """Delegate to aiohttp."""
        return self._protocol.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        """Delegate to aiohttp."""
        self._protocol.connection_lost(exc)
