"""One worker's WebSocket connections: admission, fair scheduling, idle timeouts and shutdown."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic, thread_time
from typing import Any

from aiohttp import WSCloseCode, web

from evovox.bandwidth.model_file import load_model
from evovox.server.admission import LoadMonitor, LoadSample
from evovox.server.config import MAX_MESSAGE_BYTES, ServerConfig
from evovox.server.metrics import ServerMetrics

TIME_SLICE_S = 0.25  # the duration of audio that a call may process before it yields
MONITOR_INTERVAL_S = 0.05
SHUTDOWN_REASON = "The server is stopping."
_CREDIT_REFILL_RATE = 2  # seconds of audio per second
_MIN_MESSAGE_COST_S = 0.005
_CLOSE_TIMEOUT_S = 2
_MAX_CLOSE_REASON_BYTES = 123  # RFC 6455, section 5.5


class CallWebSocket(web.WebSocketResponse):
    """A WebSocket response with a message size limit. Its handler must reply to pings."""

    def __init__(self, *subprotocols: str) -> None:
        super().__init__(
            compress=False,  # compression would cost more than expansion
            autoping=False,  # so that pings consume credit like other messages
            max_msg_size=MAX_MESSAGE_BYTES + 1,
            timeout=_CLOSE_TIMEOUT_S,
            protocols=subprotocols,
        )

    async def close(
        self, *, code: int = WSCloseCode.OK, message: bytes = b"", **options: Any
    ) -> bool:
        """Close with a reason that fits a control frame, and that names the limit for code 1009."""
        if code == WSCloseCode.MESSAGE_TOO_BIG:
            message = f"A message exceeds the limit of {MAX_MESSAGE_BYTES} bytes.".encode()
        return await super().close(code=code, message=message[:_MAX_CLOSE_REASON_BYTES], **options)


class CallConnection:
    """One call's WebSocket, with a token bucket that keeps it from starving other calls.

    Args:
        request: The handshake.
        socket: The response to the handshake.
        scheduler_lock: The lock on which the worker's throttled connections queue.

    Attributes:
        last_activity_time: The `monotonic` time of the latest data message.
        closed_event: Set when `close` has finished.
        is_throttled: Whether the credit is exhausted, so that the call must `yield_to_scheduler`.
        last_yield_time: The `monotonic` time at which it last resumed, or infinity while it waits.
    """

    def __init__(
        self, request: web.Request, socket: CallWebSocket, scheduler_lock: asyncio.Lock
    ) -> None:
        self.socket = socket
        self.last_activity_time = monotonic()
        self.closed_event = asyncio.Event()
        self.is_throttled = False
        self.last_yield_time = -math.inf
        self._transport = request.transport
        self._scheduler_lock = scheduler_lock
        self._credit_s = TIME_SLICE_S
        self._last_refill_time = self.last_activity_time

    def consume_credit(self, audio_duration_s: float) -> None:
        """Deduct one message with `audio_duration_s` of audio, and update `is_throttled`."""
        now = monotonic()
        refill_s = _CREDIT_REFILL_RATE * (now - self._last_refill_time)
        credit_s = min(self._credit_s + refill_s, TIME_SLICE_S)
        self._credit_s = credit_s - max(audio_duration_s, _MIN_MESSAGE_COST_S)
        self._last_refill_time = now
        self.is_throttled = self._credit_s < 0

    async def apply_rate_limit(self, audio_duration_s: float) -> None:
        """Deduct one message with `audio_duration_s` of audio, and yield if no credit remains."""
        self.consume_credit(audio_duration_s)
        if self.is_throttled:
            await self.yield_to_scheduler()

    async def yield_to_scheduler(self) -> None:
        """Wait for a new time slice. Only one throttled call resumes per event loop iteration."""
        self.last_yield_time = math.inf
        async with self._scheduler_lock:
            await asyncio.sleep(0)
        self.last_yield_time = monotonic()
        self.is_throttled = False
        self._credit_s = TIME_SLICE_S

    async def close(self, code: int, reason: str) -> None:
        """Send a close frame with `code` and `reason`, and abort if the client does not read."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                await self.socket.close(code=code, message=reason.encode("ascii", "replace"))
        self.closed_event.set()
        if self._transport and self._transport.get_write_buffer_size():
            self._transport.abort()  # unsent data would keep the transport open


class ConnectionManager:
    """The state that one worker's request handlers share.

    Args:
        config: The server's options.
        server_metrics: The metrics of all workers.
        worker_index: This worker's row in `server_metrics`.

    Attributes:
        worker_metrics: That row.
        model: The loaded `config.model`.
        is_draining: Whether shutdown has begun, so that new calls and uploads are refused.
        upload_count: The number of uploads in progress.
        scheduler_lock: See `CallConnection`.
    """

    def __init__(
        self, config: ServerConfig, server_metrics: ServerMetrics, worker_index: int
    ) -> None:
        self.config = config
        self.server_metrics = server_metrics
        self.worker_metrics = server_metrics.by_worker[worker_index]
        self.worker_metrics.active_call_count = 0  # a crashed predecessor leaves a stale count
        self.model = load_model(config.model)
        self.is_draining = False
        self.upload_count = 0
        self.scheduler_lock = asyncio.Lock()
        self._connections: set[CallConnection] = set()
        self._close_tasks: set[asyncio.Task[None]] = set()
        self._load_monitor = LoadMonitor()

    @property
    def is_idle(self) -> bool:
        """Whether no call or upload is in progress."""
        return not self._connections and not self.upload_count

    def check_capacity(self) -> None:
        """Check that another call can be admitted.

        Raises:
            web.HTTPServiceUnavailable: The server is draining, full or overloaded.
        """
        max_call_count = self.config.max_call_count
        if self.is_draining:
            reason = SHUTDOWN_REASON
        elif self.server_metrics.sum_field("active_call_count") >= max_call_count:
            reason = f"The server is at its limit of {max_call_count} calls (--max-calls)."
        elif self._load_monitor.is_overloaded:
            reason = "The server's processor is at its limit."
        else:
            return
        self.worker_metrics.calls_refused += 1
        raise web.HTTPServiceUnavailable(text=reason + "\n", headers={"Retry-After": "1"})

    @contextmanager
    def register_connection(self, connection: CallConnection) -> Iterator[None]:
        """Count `connection` as an active call in the block, and suppress `ConnectionError`."""
        self._connections.add(connection)
        self.worker_metrics.active_call_count += 1
        self.worker_metrics.calls_started += 1
        try:
            with suppress(ConnectionError):
                yield
        finally:
            self._connections.remove(connection)
            self.worker_metrics.active_call_count -= 1

    async def monitor_connections(self) -> None:
        """Sample the load and close idle connections, until cancelled."""
        last_sweep_time = monotonic()
        while True:
            start_time = monotonic()
            start_cpu_time = thread_time()
            await asyncio.sleep(MONITOR_INTERVAL_S)
            now = monotonic()
            sample = LoadSample(
                elapsed_s=now - start_time,
                cpu_time_s=thread_time() - start_cpu_time,
                lag_s=max(now - start_time - MONITOR_INTERVAL_S, 0),
                call_count=len(self._connections),
                throttled_call_count=sum(
                    connection.last_yield_time > start_time for connection in self._connections
                ),
            )
            self.worker_metrics.record_lag(sample.lag_s)
            self._load_monitor.add_sample(sample)
            self.worker_metrics.is_lagging = self._load_monitor.is_lagging
            # A periodic sweep is cheaper than a timer per message.
            if now - last_sweep_time > min(self.config.idle_timeout_s / 2, 1):
                last_sweep_time = now
                self._close_idle_connections(now)

    def _close_idle_connections(self, now: float) -> None:
        timeout_s = self.config.idle_timeout_s
        reason = f"The client sent or read no message for {timeout_s:g} s (--idle-timeout)."
        for connection in self._connections:
            if now - connection.last_activity_time > timeout_s:
                connection.last_activity_time = now
                task = asyncio.create_task(connection.close(WSCloseCode.POLICY_VIOLATION, reason))
                self._close_tasks.add(task)
                task.add_done_callback(self._close_tasks.discard)

    async def close_connections(self) -> None:
        """Close every active call with code 1001."""
        code = WSCloseCode.GOING_AWAY
        await asyncio.gather(
            *(connection.close(code, SHUTDOWN_REASON) for connection in self._connections)
        )


MANAGER_KEY = web.AppKey("manager", ConnectionManager)
