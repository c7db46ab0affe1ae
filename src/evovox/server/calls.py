"""`/expand` as a WebSocket: the reply to each binary message is its expanded audio."""

import asyncio
from time import monotonic
from typing import Annotated

import msgspec
import numpy as np
from aiohttp import WSCloseCode, WSMsgType, web

from evovox.arrays import Array
from evovox.audio.sample_codecs import create_sample_decoder, create_sample_encoder
from evovox.bandwidth.expander import Expander
from evovox.config import format_validation_error
from evovox.errors import InputError
from evovox.server import asterisk
from evovox.server.connections import (
    MANAGER_KEY,
    TIME_SLICE_S,
    CallConnection,
    CallWebSocket,
    ConnectionManager,
)
from evovox.server.fast_path import WebSocketFastPath
from evovox.server.queries import CallQuery, parse_query

# A packed model is cached per pair of rates, so arbitrary rates would allow unbounded memory use.
_SUPPORTED_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
_MAX_LOSS_S = 60
_MAX_TEXT_LENGTH = 8192


class _ControlMessage(msgspec.Struct, forbid_unknown_fields=True):
    """A client's JSON text message."""

    strength: float | None = None
    lost: Annotated[int, msgspec.Meta(ge=0)] | None = None  # input samples
    end: bool = False


async def handle_call(request: web.Request) -> web.StreamResponse:
    """Upgrade `request` to a WebSocket, and expand its audio until either side closes.

    Raises:
        InputError: The request is not a WebSocket handshake, or its query is invalid.
        web.HTTPServiceUnavailable: The server cannot admit another call.
    """
    manager = request.app[MANAGER_KEY]
    manager.check_capacity()
    socket = CallWebSocket(asterisk.SUBPROTOCOL)
    connection = CallConnection(request, socket, manager.scheduler_lock)
    if not socket.can_prepare(request):
        raise InputError("Open a WebSocket here for a call, or POST an audio file.")
    handler = _CallHandler(parse_query(request.query, CallQuery), connection, manager)
    with manager.register_connection(connection):
        await socket.prepare(request)
        if request.transport:
            fast_path = WebSocketFastPath(request.transport, handler.try_expand_packet)
            # In a separate task, a message does not resume aiohttp's entire coroutine stack.
            await asyncio.create_task(handler.process_messages(fast_path))
    return socket


class _CallHandler:
    def __init__(
        self, query: CallQuery, connection: CallConnection, manager: ConnectionManager
    ) -> None:
        if query.rate not in _SUPPORTED_RATES:
            raise InputError(
                f"rate={query.rate} is not supported. "
                f"It must be one of {', '.join(map(str, _SUPPORTED_RATES))} Hz."
            )
        self._expander = Expander(
            query.rate,
            model=manager.model,
            strength=query.strength,
            force=query.force,
            output_rate=query.output_rate,
            cutoff=query.cutoff,
            packet_ms=query.packet_ms,
        )
        self._decode, self._sample_bytes = create_sample_decoder(query.encoding)
        self._encode = create_sample_encoder(query.output_encoding)
        self._input_encoding = query.encoding
        self._aligner: asterisk.FrameAligner | None = None
        self._connection = connection
        self._metrics = manager.worker_metrics
        packet_samples = self._expander.packet_samples
        packets_per_slice = max(int(TIME_SLICE_S * query.rate) // packet_samples, 1)
        self._slice_samples = packets_per_slice * packet_samples

    def try_expand_packet(self, payload: bytes) -> bytes | None:
        """Return the reply, or None with no state changed if `payload` is invalid or must wait."""
        connection = self._connection
        if connection.is_throttled or connection.socket.closed:
            return None
        try:
            samples = self._decode_samples(payload)
            if len(samples) > self._slice_samples:
                return None
            output = self._expander.process(samples)
        except InputError:
            return None
        connection.last_activity_time = monotonic()
        connection.consume_credit(self._record_duration(len(samples)))
        return self._align_frames(self._encode(output))

    async def process_messages(self, fast_path: WebSocketFastPath) -> None:
        """Handle the messages that `fast_path` delegates, until the connection closes."""
        socket = self._connection.socket
        async for message in socket:
            message_type, data = message.type, message.data
            sample_count = 0
            try:
                if message_type is WSMsgType.BINARY:
                    self._connection.last_activity_time = monotonic()
                    samples = self._decode_samples(data)
                    await socket.send_bytes(self._align_frames(await self._expand_samples(samples)))
                    sample_count = len(samples)
                elif message_type is WSMsgType.TEXT:
                    self._connection.last_activity_time = monotonic()
                    sample_count = await self._handle_text(data)
                elif message_type is WSMsgType.PING:
                    await socket.pong(data)
                elif message_type is not WSMsgType.PONG:
                    return
            except InputError as error:
                await socket.send_json({"error": str(error)})
            await self._connection.apply_rate_limit(self._record_duration(sample_count))
            fast_path.acknowledge_message(data)

    def _record_duration(self, sample_count: int) -> float:
        """Add `sample_count` input samples to the metrics, and return their duration in seconds."""
        duration_s = sample_count / self._expander.rate
        self._metrics.call_seconds += duration_s
        return duration_s

    def _decode_samples(self, data: bytes) -> Array:
        if len(data) % self._sample_bytes:
            raise InputError(
                f"A message of {len(data)} bytes ends in the middle of a sample: with "
                f"encoding={self._input_encoding}, it must be a multiple of {self._sample_bytes}."
            )
        return self._decode(data)

    async def _expand_samples(self, samples: Array) -> bytes:
        """Expand and encode `samples`, yielding to other calls between time slices."""
        self._expander.validate_packet(samples)
        size = self._slice_samples
        chunks = [self._encode(self._expander.process(samples[:size]))]
        for start in range(size, len(samples), size):
            await self._connection.yield_to_scheduler()
            chunks.append(self._encode(self._expander.process(samples[start : start + size])))
        return b"".join(chunks)

    def _align_frames(self, data: bytes) -> bytes:
        return self._aligner.align(data) if self._aligner else data

    async def _handle_text(self, text: str) -> int:
        """Return the number of concealed samples."""
        if len(text) > _MAX_TEXT_LENGTH:
            raise InputError(
                f"A text message has {len(text)} characters; the limit is {_MAX_TEXT_LENGTH}."
            )
        event = asterisk.parse_event(text)
        if event is None:
            return await self._apply_control_message(_parse_control_message(text))
        # Asterisk logs a warning for any text reply, so its events get none.
        if event["event"] == "MEDIA_START":
            try:
                asterisk.validate_format(event, self._input_encoding, self._expander.rate)
            except InputError as error:
                await self._connection.close(WSCloseCode.POLICY_VIOLATION, str(error))
            self._aligner = self._aligner or asterisk.FrameAligner(event)
        return 0

    async def _apply_control_message(self, message: _ControlMessage) -> int:
        """Apply all of `message` or none of it, and return the number of concealed samples."""
        socket = self._connection.socket
        if message.lost is not None:
            self._validate_loss(message.lost)
        if message.strength is not None:
            self._expander.strength = message.strength  # the last step that can raise InputError
        if message.lost is not None:
            await socket.send_bytes(self._align_frames(await self._conceal_loss(message.lost)))
        if message.end:
            remainder = self._aligner.remainder if self._aligner else b""
            await socket.send_bytes(remainder + self._encode(self._expander.flush()))
            await self._connection.close(WSCloseCode.OK, "")
        return message.lost or 0

    def _validate_loss(self, sample_count: int) -> None:
        max_sample_count = _MAX_LOSS_S * self._expander.rate
        if sample_count > max_sample_count:
            raise InputError(
                f"lost={sample_count} exceeds the limit of {max_sample_count} samples "
                f"({_MAX_LOSS_S} s) per message."
            )
        self._expander.validate_packet(np.empty(sample_count, np.int16))

    async def _conceal_loss(self, sample_count: int) -> bytes:
        slice_count, remainder_samples = divmod(sample_count, self._slice_samples)
        dtype = self._decode(b"").dtype
        chunks = [self._expander.conceal(remainder_samples, dtype)]
        for _ in range(slice_count):
            chunks.append(self._expander.conceal(self._slice_samples, dtype))
            await self._connection.yield_to_scheduler()
        self._metrics.packets_concealed += sample_count > 0
        return self._encode(np.concatenate(chunks))


def _parse_control_message(text: str) -> _ControlMessage:
    try:
        return msgspec.json.decode(text, type=_ControlMessage)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            'A text message must be {"lost": SAMPLES}, {"strength": NUMBER} or {"end": true}. '
            f"{format_validation_error(error)}."
        ) from None
