"""Runs `evovox serve` as a subprocess on a free loopback port, and provides clients for it."""

import asyncio
import functools
import os
import re
import signal
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.support import EVOVOX_COMMAND, wait_until

_TIMEOUT_S = 120
POLL_INTERVAL_S = 0.02


@dataclass
class RunningServer:
    process: subprocess.Popen
    directory: Path  # contains the file `log`, and `tmp`, which is the server's TMPDIR
    url: str = ""

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def open_client(self, **options):
        return aiohttp.ClientSession(self.url, **options)

    @asynccontextmanager
    async def open_call(self, path="/expand", **query):
        async with self.open_client() as client, client.ws_connect(path, params=query) as websocket:
            yield websocket

    async def get_metrics(self):
        async with self.open_client() as client, client.get("/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return {sample.name: sample.value for family in families for sample in family.samples}

    async def wait_for_metric(self, name, expected):
        while (await self.get_metrics())[name] != expected:
            await asyncio.sleep(POLL_INTERVAL_S)


@contextmanager
def start_server(*options, **environment):
    """Yield a `RunningServer`, and assert that it then exits cleanly on SIGTERM."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "tmp").mkdir()
        with (directory / "log").open("w") as log_file:
            process = subprocess.Popen(
                [*EVOVOX_COMMAND, "serve", "--port", "0", *map(str, options)],
                stdout=log_file,
                stderr=log_file,
                env=os.environ | {"TMPDIR": str(directory / "tmp")} | environment,
                process_group=0,
            )
        server = RunningServer(process, directory)
        try:
            wait_until(lambda: "Serving" in server.log or process.poll() is not None)
            assert process.poll() is None, server.log
            server.url = re.search(r"Serving at (\S+)/", server.log)[1]
            yield server
            process.terminate()
            assert process.wait(_TIMEOUT_S) == 0
            assert "Traceback" not in server.log, server.log
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def run_async(test):
    """Decorate a coroutine test so that it runs in a new event loop, with a timeout."""

    @functools.wraps(test)
    def run_test(*arguments, **options):
        asyncio.run(asyncio.wait_for(test(*arguments, **options), _TIMEOUT_S))

    return run_test


async def exchange_message(websocket, message):
    """Send a dictionary as JSON or anything else as bytes, and return the reply's data."""
    if isinstance(message, dict):
        await websocket.send_json(message)
    else:
        await websocket.send_bytes(bytes(message))
    return (await websocket.receive()).data


async def attempt_handshake(client, path, headers=()):
    """Return the status and the body of the response to a WebSocket handshake that is refused."""
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
    } | dict(headers)
    async with client.get(path, headers=headers) as response:
        return response.status, await response.text()
