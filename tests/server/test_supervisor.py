"""Binding, shutdown and worker restarts."""

import asyncio
import signal
import socket
from contextlib import AsyncExitStack

import psutil
import pytest
from aiohttp import WSCloseCode

from evovox import Expander
from tests.server.support import (
    POLL_INTERVAL_S,
    attempt_handshake,
    exchange_message,
    run_async,
    start_server,
)
from tests.support import run_cli


def list_workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def test_error_names_port_that_is_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}" in run_cli("serve", "--port", port, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("signal_count", [1, 2])
@run_async
async def test_first_sigterm_drains_calls_and_second_closes_them(packets, signal_count):
    expected = bytes(Expander().process(packets.ravel()))
    with start_server() as server:
        async with server.open_client() as client, client.ws_connect("/expand") as websocket:
            server.process.terminate()
            while (await client.get("/health")).status != 503:
                await asyncio.sleep(POLL_INTERVAL_S)
            assert await attempt_handshake(client, "/expand") == (503, "The server is stopping.\n")
            assert await exchange_message(websocket, packets) == expected
            if signal_count == 2:
                server.process.terminate()
                assert (await websocket.receive()).data == WSCloseCode.GOING_AWAY
        assert await asyncio.to_thread(server.process.wait) == 0


@pytest.mark.slow
@run_async
async def test_killed_worker_is_replaced_without_affecting_other_workers_calls(packets):
    expected = bytes(Expander().process(packets[0]))
    with start_server("--workers", 2) as server:
        async with AsyncExitStack() as stack:
            for worker in list_workers(server):
                worker.suspend()  # so that the other worker accepts the call
                websocket = await stack.enter_async_context(server.open_call())
                assert await exchange_message(websocket, packets[0]) == expected
                worker.resume()
            assert (await server.get_metrics())["evovox_calls"] == 2
            worker.send_signal(signal.SIGKILL)
            while "Starting another" not in server.log:
                await asyncio.sleep(POLL_INTERVAL_S)
            await server.wait_for_metric("evovox_calls", 1)
            assert len(await exchange_message(websocket, packets[1])) == 640
            assert len(list_workers(server)) == 2
