"""The log contains no address."""

import subprocess
import sys
from textwrap import dedent

import pytest

from tests.server.support import run_async


@pytest.mark.parametrize(("subprotocol", "expected"), [("media", "media"), ("other", None)])
@run_async
async def test_subprotocol_negotiation_is_not_logged(server, subprotocol, expected):
    log_before = server.log
    async with (
        server.open_client() as client,
        client.ws_connect("/expand", protocols=[subprotocol]) as websocket,
    ):
        assert websocket.protocol == expected
    assert server.log == log_before


def test_library_errors_are_logged_without_messages_or_exception_texts():
    script = """
        import asyncio, logging, sys, warnings
        from evovox.server.logs import configure_logging

        configure_logging()
        address = sys.argv[1]
        warnings.warn(address)
        try:
            raise KeyError(address) from OSError(address)
        except KeyError as error:
            logging.getLogger("aiohttp.server").exception("Request from %s", address)
            context = {"message": address, "transport": address, "exception": error}
            asyncio.new_event_loop().call_exception_handler(context)
    """
    command = [sys.executable, "-c", dedent(script), "192.0.2.7"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "192.0.2.7" not in log
    assert "aiohttp.server" in log
    assert "asyncio" in log
    assert log.count("KeyError") == 2
