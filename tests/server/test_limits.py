"""`--max-calls`, `--max-upload` and `--idle-timeout`."""

import asyncio

import pytest

from tests.server.support import attempt_handshake, exchange_message, run_async, start_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def limited_server():
    with start_server("--max-calls", 1, "--max-upload", 1, "--idle-timeout", 1) as server:
        yield server


async def generate_chunks(chunk_count, stall_s=0):
    for _ in range(chunk_count):
        yield bytes(100_000)
    await asyncio.sleep(stall_s)


@run_async
async def test_call_above_limit_is_refused_until_idle_call_is_closed(limited_server, packets):
    async with limited_server.open_client() as client:
        async with client.ws_connect("/expand") as websocket:
            status, text = await attempt_handshake(client, "/expand")
            assert status == 503
            assert "--max-calls" in text
            assert len(await exchange_message(websocket, packets[0])) == 640
            assert "--idle-timeout" in (await websocket.receive()).extra
        await limited_server.wait_for_metric("evovox_calls", 0)
        async with client.ws_connect("/expand") as websocket:
            assert len(await exchange_message(websocket, packets[0])) == 640
    assert (await limited_server.get_metrics())["evovox_calls_refused_total"] == 1


@pytest.mark.parametrize(
    ("create_body", "expected_status", "expected_option"),
    [
        (lambda: bytes(1_000_001), 413, "--max-upload"),
        (lambda: generate_chunks(11), 413, "--max-upload"),
        (lambda: generate_chunks(1, stall_s=60), 408, "--idle-timeout"),
    ],
    ids=["content-length", "chunked", "stalled"],
)
@run_async
async def test_refused_upload_names_its_limit(
    limited_server, create_body, expected_status, expected_option
):
    async with (
        limited_server.open_client() as client,
        client.post("/expand", data=create_body()) as response,
    ):
        assert response.status == expected_status
        assert expected_option in await response.text()
