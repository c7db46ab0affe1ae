"""`/twilio`: a relay between a Twilio media stream and the operator's WebSocket (the agent).

The agent receives Twilio's messages with 16 kHz audio and no gaps. Its replies are not modified.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

import aiohttp
import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from evovox.audio.sample_codecs import create_sample_encoder
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.errors import InputError
from evovox.server.access import has_valid_token
from evovox.server.connections import MANAGER_KEY, CallConnection, CallWebSocket, ConnectionManager
from evovox.server.jitter_buffer import MAX_DELAY_MS, JitterBuffer
from evovox.server.logs import logger
from evovox.server.timeline import AudioChunk, TrackTimeline
from evovox.server.twilio_messages import (
    MediaPacket,
    parse_message,
    remove_token,
    replace_media_format,
)
from evovox.server.twilio_signature import check_signature, get_signature_headers

CLIENT_SESSION_KEY = web.AppKey("client_session", aiohttp.ClientSession)

_CONNECTED_MESSAGE = {"event": "connected", "protocol": "Call", "version": "1.0.0"}
_START_TIMEOUT_S = 10  # for Twilio's start message, and for the agent's handshake
_AGENT_CLOSE_TIMEOUT_S = 1
_MAX_REPLY_BYTES = 16 << 20  # a reply can contain a complete announcement
_NO_CLOSE_CODE = 0  # aiohttp's value for a close frame without a status code
_NORMAL_CLOSE_CODES = (WSCloseCode.OK, WSCloseCode.GOING_AWAY, _NO_CLOSE_CODE)


class _AgentError(Exception):
    """The agent failed. The message is logged, so it must not contain an address."""


async def handle_twilio_call(request: web.Request) -> web.StreamResponse:
    """Upgrade `request` to a WebSocket, and relay it to the agent until either side closes.

    Failures after the handshake are reported as close codes.

    Raises:
        web.HTTPException: The signature is invalid (403), the server has no `forward_to` (404), or
            it cannot admit another call (503).
    """
    manager = request.app[MANAGER_KEY]
    config = manager.config
    if not config.forward_to:
        raise web.HTTPNotFound(
            text="/twilio requires a server that was started with --forward-to.\n"
        )
    if config.twilio_auth_token:
        check_signature(request, config.twilio_auth_token, config.twilio_url)
    manager.check_capacity()
    connection = CallConnection(request, CallWebSocket(), manager.scheduler_lock)
    await connection.socket.prepare(request)
    # aiohttp cancels this handler when Twilio disconnects, but received audio must still be sent.
    await asyncio.shield(_relay_call(request, connection))
    return connection.socket


async def _relay_call(request: web.Request, connection: CallConnection) -> None:
    manager = request.app[MANAGER_KEY]
    try:
        start = await _receive_start(request, connection)
        manager.check_capacity()  # only an authenticated connection counts as a call
        with manager.register_connection(connection):
            await _TwilioRelay(connection, manager, await _connect_agent(request)).run(start)
        await connection.close(WSCloseCode.OK, "")
    except InputError as error:
        await connection.close(WSCloseCode.POLICY_VIOLATION, str(error))
    except _AgentError as error:
        logger.error("A Twilio call was ended: %s", error)
        await connection.close(WSCloseCode.INTERNAL_ERROR, str(error))
    except web.HTTPServiceUnavailable as error:
        await connection.close(WSCloseCode.TRY_AGAIN_LATER, (error.text or "").strip())


async def _receive_message(
    connection: CallConnection, timeout_s: float | None = None
) -> MediaPacket | dict[str, Any] | None:
    """Return Twilio's next message, or None if the connection is closed."""
    while True:
        frame = await connection.socket.receive(timeout_s)
        if frame.type is WSMsgType.TEXT:
            connection.last_activity_time = monotonic()
        elif frame.type is WSMsgType.PING:
            with suppress(ConnectionError):
                await connection.socket.pong(frame.data)
        elif frame.type is WSMsgType.BINARY:
            raise InputError("Twilio's messages must be text. For raw audio, use /expand.")
        elif frame.type is not WSMsgType.PONG:
            return None
        await connection.apply_rate_limit(0)
        if frame.type is WSMsgType.TEXT:
            return parse_message(frame.data)


async def _receive_start(request: web.Request, connection: CallConnection) -> dict[str, Any]:
    """Return the authenticated start message, rewritten for the agent."""
    token = request.app[MANAGER_KEY].config.token
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT_S):
            while isinstance(message := await _receive_message(connection), dict):
                if message["event"] == "connected":
                    continue
                if message["event"] != "start":
                    break
                # Twilio allows no query in a stream's URL, so the token is a <Parameter>.
                if not remove_token(message, token) and not has_valid_token(request, token):
                    raise InputError(
                        'The stream needs <Parameter name="token"> with this server\'s token.'
                    )
                replace_media_format(message)
                return message
    raise InputError(
        f"A stream must begin with Twilio's start message, within {_START_TIMEOUT_S} s."
    )


async def _connect_agent(request: web.Request) -> aiohttp.ClientWebSocketResponse:
    url = request.app[MANAGER_KEY].config.forward_to
    assert url
    try:
        async with asyncio.timeout(_START_TIMEOUT_S):
            return await request.app[CLIENT_SESSION_KEY].ws_connect(
                url, headers=get_signature_headers(request), max_msg_size=_MAX_REPLY_BYTES
            )
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise _AgentError(f"Cannot connect to --forward-to ({_describe_cause(error)}).") from None


def _describe_cause(error: Exception) -> str:
    """Describe a connection error without its text or `strerror`, which can contain the URL."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP status {error.status}"
    if type(error) is aiohttp.ClientConnectorError and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__


class _TwilioRelay:
    def __init__(
        self,
        connection: CallConnection,
        manager: ConnectionManager,
        agent: aiohttp.ClientWebSocketResponse,
    ) -> None:
        self._connection = connection
        self._manager = manager
        self._agent = agent
        self._encode = create_sample_encoder("s16le")
        self._buffers: dict[str, JitterBuffer] = {}  # by track
        self._chunk_counts = {"inbound": 0, "outbound": 0}
        self._sequence_number = 0
        self._stream_sid: object = None

    async def run(self, start: dict[str, Any]) -> None:
        """Relay both directions from the `start` message on, then close the agent's socket."""
        forward_task = asyncio.create_task(self._forward_stream(start))
        reply_task = asyncio.create_task(self._forward_replies())
        # An agent that stops reading must not keep the call alive once it is closed.
        closed_task = asyncio.create_task(self._connection.closed_event.wait())
        tasks = (forward_task, reply_task, closed_task)
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if forward_task.done() and isinstance(forward_task.exception(), ConnectionError):
                # Only the receiving task can tell the agent's crash from its normal close.
                remaining_tasks = (reply_task, closed_task)
                await asyncio.wait(remaining_tasks, return_when=asyncio.FIRST_COMPLETED)
                next(task for task in remaining_tasks if task.done()).result()
            else:
                next(task for task in tasks if task.done()).result()
        finally:
            forward_task.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._agent.close(), _AGENT_CLOSE_TIMEOUT_S)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _forward_stream(self, start: dict[str, Any]) -> None:
        await self._agent.send_json(_CONNECTED_MESSAGE)
        await self._send_start(start)
        try:
            while message := await self._receive_or_drain():
                if isinstance(message, MediaPacket):
                    await self._forward_media(message)
                elif message["event"] == "start":
                    remove_token(message, self._manager.config.token)
                    replace_media_format(message)
                    await self._flush_tracks()
                    await self._send_start(message)
                elif message["event"] == "stop":
                    await self._flush_tracks()
                    await self._send_message(message)
                    return
                else:
                    await self._send_message(message)
        except InputError:
            await self._flush_tracks()
            raise
        await self._flush_tracks()

    async def _receive_or_drain(self) -> MediaPacket | dict[str, Any] | None:
        """Return the next message. If the stream pauses after a gap, send the pending packets."""
        if any(buffer.has_pending_packets for buffer in self._buffers.values()):
            with suppress(TimeoutError):
                return await _receive_message(self._connection, MAX_DELAY_MS / 1000)
            for track, buffer in self._buffers.items():
                await self._send_audio(track, buffer.drain())
        return await _receive_message(self._connection)

    async def _send_start(self, start: dict[str, Any]) -> None:
        self._stream_sid = start.get("streamSid") or start["start"].get("streamSid")
        await self._send_message(start)

    async def _forward_media(self, media: MediaPacket) -> None:
        if media.track not in self._buffers:
            self._buffers[media.track] = JitterBuffer(TrackTimeline(self._manager.model))
        await self._send_audio(media.track, self._buffers[media.track].push(media))

    async def _flush_tracks(self) -> None:
        for track, buffer in self._buffers.items():
            await self._send_audio(track, buffer.flush())
        self._buffers.clear()

    async def _send_audio(self, track: str, chunks: Iterator[AudioChunk]) -> None:
        for chunk in chunks:
            duration_s = len(chunk.samples) / WIDEBAND_RATE
            self._manager.worker_metrics.call_seconds += duration_s
            self._manager.worker_metrics.packets_concealed += chunk.concealed_packet_count
            self._chunk_counts[track] += 1
            media = {
                "track": track,
                "chunk": str(self._chunk_counts[track]),
                "timestamp": str(chunk.timestamp_ms),
                "payload": self._encode(chunk.samples),
            }
            await self._send_message(
                {"event": "media", "media": media, "streamSid": self._stream_sid}
            )
            await self._connection.apply_rate_limit(duration_s / len(self._buffers))

    async def _send_message(self, message: dict[str, Any]) -> None:
        """Send `message` with a new sequence number, since concealment inserts messages."""
        self._sequence_number += 1
        message["sequenceNumber"] = str(self._sequence_number)
        await self._agent.send_frame(msgspec.json.encode(message), WSMsgType.TEXT)

    async def _forward_replies(self) -> None:
        """Relay replies until the agent closes. Raise `_AgentError` unless it closes normally."""
        while (frame := await self._agent.receive()).type is WSMsgType.TEXT:
            with suppress(ConnectionError):  # Twilio's remaining audio is still being forwarded
                await self._connection.socket.send_str(frame.data)
            await self._connection.apply_rate_limit(0)
        if frame.type is WSMsgType.BINARY:
            raise _AgentError("--forward-to must reply in Twilio's JSON, not in binary messages.")
        if frame.type is WSMsgType.ERROR:
            raise _AgentError(
                f"The connection to --forward-to failed ({_describe_cause(frame.data)})."
            )
        # `close_code` is no evidence: aiohttp reports 1000 for an EOF without a close frame.
        if frame.type is not WSMsgType.CLOSE:
            raise _AgentError("--forward-to disconnected without a close frame.")
        if frame.data not in _NORMAL_CLOSE_CODES:
            raise _AgentError(f"--forward-to closed with code {frame.data}.")
