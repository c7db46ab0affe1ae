"""A worker process: one event loop that serves the shared listening socket."""

import asyncio
import gc
import multiprocessing
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import uvloop
from aiohttp import web

from evovox.audio.sample_codecs import create_sample_decoder
from evovox.bandwidth.expander import Expander, load_kernels
from evovox.bandwidth.model_file import Model
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE, WIDEBAND_RATE
from evovox.server.app import create_app
from evovox.server.config import ServerConfig
from evovox.server.connections import ConnectionManager
from evovox.server.logs import configure_logging
from evovox.server.metrics import ServerMetrics

LISTEN_BACKLOG = 2048
FORCE_CLOSE_SIGNAL = signal.SIGUSR1  # closes the calls that are draining after SIGTERM
_KEEPALIVE_TIMEOUT_S = 30
_DRAIN_POLL_INTERVAL_S = 0.05
_GC_THRESHOLD = 20_000  # one packet from every call allocates thousands of short-lived objects


def run_worker(
    config: ServerConfig,
    listener: socket.socket,
    metrics: ServerMetrics,
    worker_index: int,
    on_ready: Callable[[], object],
) -> None:
    """Serve until SIGTERM arrives or the supervisor exits, then drain the connections.

    The process must start with SIGTERM and `FORCE_CLOSE_SIGNAL` blocked, or either would kill it
    before its handlers are installed.

    Args:
        config: The server's options.
        listener: The bound socket that all workers accept from.
        metrics: The shared table of metrics.
        worker_index: This worker's row in `metrics`.
        on_ready: Called once, when the worker accepts connections.
    """
    configure_logging()
    manager = ConnectionManager(config, metrics, worker_index)
    _warm_caches(manager.model)
    gc.freeze()  # a full collection would stall every call
    gc.set_threshold(_GC_THRESHOLD)
    uvloop.run(_serve_requests(manager, listener, on_ready))


def _warm_caches(model: Model) -> None:
    """Load the kernels, packed models and G.711 tables that common calls use."""
    load_kernels(model)
    for rate in (NARROWBAND_RATE, WIDEBAND_RATE):
        for output_rate in (WIDEBAND_RATE, FULLBAND_RATE):
            Expander(rate, model=model, output_rate=output_rate)
    for encoding in ("mulaw", "alaw"):
        create_sample_decoder(encoding)


async def _serve_requests(
    manager: ConnectionManager, listener: socket.socket, on_ready: Callable[[], object]
) -> None:
    loop = asyncio.get_running_loop()
    stop_event = asyncio.Event()
    force_close_event = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop_event.set)
    loop.add_signal_handler(FORCE_CLOSE_SIGNAL, force_close_event.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, FORCE_CLOSE_SIGNAL])
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None

    runner = web.AppRunner(
        create_app(manager),
        access_log=None,  # a URL can contain the token
        handler_cancellation=True,
        auto_decompress=False,
        keepalive_timeout=_KEEPALIVE_TIMEOUT_S,
        shutdown_timeout=1,
    )
    await runner.setup()
    ssl_context = manager.config.create_ssl_context()
    await web.SockSite(runner, listener, ssl_context=ssl_context, backlog=LISTEN_BACKLOG).start()
    monitor_task = asyncio.create_task(manager.monitor_connections())
    on_ready()

    loop.add_reader(supervisor.sentinel, stop_event.set)
    await stop_event.wait()
    loop.remove_reader(supervisor.sentinel)
    manager.is_draining = True
    if not supervisor.is_alive():
        force_close_event.set()
    with suppress(TimeoutError):
        async with asyncio.timeout(manager.config.drain_timeout_s):
            while not manager.is_idle and not force_close_event.is_set():
                await asyncio.sleep(_DRAIN_POLL_INTERVAL_S)
    await manager.close_connections()
    monitor_task.cancel()
    await runner.cleanup()
