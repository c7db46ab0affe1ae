"""Origin checks, token authentication and TLS."""

import ssl
import subprocess

import aiohttp
import pytest

from evovox import Expander
from tests.server.support import attempt_handshake, exchange_message, run_async, start_server


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://example.org", "Host": "example.org"},
    ],
)
@run_async
async def test_cross_origin_request_is_refused(server, headers):
    assert server.url.startswith("http://127.0.0.1:")
    async with server.open_client() as client:
        assert (await attempt_handshake(client, "/expand", headers))[0] == 403
        assert (await client.post("/expand", data=b"x", headers=headers)).status == 403


@pytest.mark.slow
@pytest.mark.needs("openssl")
@run_async
async def test_tls_server_requires_token_on_every_route_except_health(tmp_path, packets):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=tmp_path / "cert"))
    tls_options = ("--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key")
    expected = bytes(Expander().process(packets[0]))
    with start_server(*tls_options, EVOVOX_TOKEN="sesame") as server:
        async with server.open_client(connector=connector) as client:
            assert await (await client.get("/health")).json() == {"status": "ok"}
            for path in ("/", "/metrics", "/expand", "/expand?token=sesam"):
                assert (await client.get(path)).status == 401
            assert (await client.post("/expand", data=b"x")).status == 401
            for credentials in (
                {"params": {"token": "sesame"}},
                {"headers": {"Authorization": "Bearer sesame"}},
                {"headers": {"Authorization": "Basic YW55OnNlc2FtZQ=="}},
            ):
                async with client.ws_connect("/expand", **credentials) as websocket:
                    assert await exchange_message(websocket, packets[0]) == expected
        assert "sesame" not in server.log
