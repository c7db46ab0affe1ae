"""`/expand` as a WebSocket."""

import asyncio
import json
import re
import subprocess
from socket import SHUT_RDWR

import numpy as np
import pytest
from aiohttp import WSCloseCode

from evovox import Expander
from evovox.audio.sample_codecs import create_sample_decoder, create_sample_encoder
from evovox.dsp.resampling import resample
from tests.server.support import attempt_handshake, exchange_message, run_async
from tests.support import ROOT_DIRECTORY


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        ("s16le", {}),
        ("s16le", {"output_rate": 16000, "packet_ms": 20}),
        ("mulaw", {"output_rate": 48000, "strength": 0.5}),
        ("alaw", {"packet_ms": 10}),
        ("f32le", {"rate": 16000, "cutoff": 3400}),
        ("s16be", {"rate": 48000}),
    ],
)
@run_async
async def test_each_reply_equals_expander_output(server, telephone_speech, encoding, options):
    expander = Expander(**options)
    decode, _ = create_sample_decoder(encoding)
    samples = resample(telephone_speech[4000:12000], 8000, expander.rate)
    async with server.open_call(encoding=encoding, **options) as websocket:
        for packet in np.split(samples, 50):
            payload = bytes(create_sample_encoder(encoding)(packet))
            expected = create_sample_encoder("s16le")(expander.process(decode(payload)))
            assert await exchange_message(websocket, payload) == expected
        expected = create_sample_encoder("s16le")(expander.flush())
        assert await exchange_message(websocket, {"end": True}) == expected
        assert (await websocket.receive()).data == WSCloseCode.OK


@run_async
async def test_loss_and_strength_messages_are_applied_and_counted(server, packets):
    expander = Expander(packet_ms=20)
    initial_metrics = await server.get_metrics()
    async with server.open_call(packet_ms=20) as websocket:
        expected = bytes(expander.process(packets[:30].ravel()))
        assert await exchange_message(websocket, packets[:30]) == expected
        for lost_count in (160, 8160):
            expected = bytes(expander.conceal(lost_count))
            assert await exchange_message(websocket, {"lost": lost_count}) == expected
        await websocket.send_json({"strength": 2})
        expander.strength = 2
        expected = bytes(expander.process(packets.ravel()))
        assert await exchange_message(websocket, packets) == expected
        final_metrics = await server.get_metrics()
    metric_deltas = {name: final_metrics[name] - initial_metrics[name] for name in initial_metrics}
    assert metric_deltas["evovox_packets_concealed_total"] == 2
    assert metric_deltas["evovox_call_seconds_total"] == pytest.approx(0.6 + 1.04 + 1)
    assert metric_deltas["evovox_calls_started_total"] == 1
    await server.wait_for_metric("evovox_calls", 0)


@pytest.mark.parametrize(
    ("message", "expected_text"),
    [
        (bytes(321), "middle of a sample"),
        (bytes(100), "160 samples"),
        (bytes(100_002), "160 samples"),
        ({"lost": 8100}, "160 samples"),
        ({"lost": -1}, "lost"),
        ({"lost": 10**9}, "60 s"),
        ({"strength": -1}, "strength"),
        ({"strength": 0, "lost": 7}, "160 samples"),
        ({"strength": 0, "lost": 10**9, "end": True}, "60 s"),
        ({"strength": 9, "lost": 160, "end": True}, "strength"),
        ({"strenght": 1}, "strenght"),
    ],
    ids=lambda value: str(value)[:20],
)
@run_async
async def test_invalid_message_gets_error_reply_and_changes_no_state(
    server, packets, message, expected_text
):
    expected = bytes(Expander(packet_ms=20).process(packets.ravel()))
    async with server.open_call(packet_ms=20) as websocket:
        first_reply = await exchange_message(websocket, packets[:20])
        assert expected_text in json.loads(await exchange_message(websocket, message))["error"]
        assert first_reply + await exchange_message(websocket, packets[20:]) == expected


@run_async
async def test_oversized_text_message_is_refused_instead_of_truncated(server):
    async with server.open_call() as websocket:
        await websocket.send_str('{"end": true}' + " " * 10_000 + "invalid")
        assert "limit" in (await websocket.receive_json())["error"]


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ("rate=7", "8000, 11025"),
        ("rate=fast", "rate"),
        ("encoding=mp3", "mulaw"),
        ("output_rate=12345", "48000"),
        ("packet_ms=15", "packet_ms"),
        ("strength=nan", "strength"),
        ("outputrate=16000", "output_rate"),
    ],
)
@run_async
async def test_invalid_query_is_refused_at_handshake(server, query, expected_text):
    async with server.open_client() as client:
        status, text = await attempt_handshake(client, f"/expand?{query}")
    assert status == 400
    assert expected_text in text


@run_async
async def test_oversized_message_closes_call_and_names_limit(server):
    async with server.open_call() as websocket:
        assert len(await exchange_message(websocket, bytes(1 << 20))) == 2 << 20
        await websocket.send_bytes(bytes((1 << 20) + 2))
        close_frame = await websocket.receive()
    assert close_frame.data == WSCloseCode.MESSAGE_TOO_BIG
    assert "1048576 bytes" in close_frame.extra


@pytest.mark.slow
@run_async
async def test_backpressure_limits_client_that_never_reads(server, packets):
    sent_bytes = 0

    async def flood_server(websocket):
        nonlocal sent_bytes
        while True:
            await websocket.send_bytes(bytes(1 << 16))
            sent_bytes += 1 << 16

    async with server.open_call() as flooding_websocket, server.open_call() as real_time_websocket:
        flood_task = asyncio.create_task(flood_server(flooding_websocket))
        expander = Expander()
        previous_sent_bytes = -1
        while previous_sent_bytes != sent_bytes:
            previous_sent_bytes = sent_bytes
            for packet in packets:
                expected = bytes(expander.process(packet))
                assert await exchange_message(real_time_websocket, packet) == expected
                await asyncio.sleep(0.005)
        assert sent_bytes < 40e6  # only the socket buffers fill
        flood_task.cancel()
        flooding_websocket.get_extra_info("socket").shutdown(SHUT_RDWR)
    await server.wait_for_metric("evovox_calls", 0)


@pytest.mark.needs("node")
def test_documented_javascript_client_receives_expander_output(server, packets, tmp_path):
    markdown = (ROOT_DIRECTORY / "docs/serving.md").read_text()
    code = re.search(r"```js\n(.*?)```", markdown, re.DOTALL)[1]
    (tmp_path / "client.mjs").write_text(code.replace("localhost:8080", server.url[7:]))
    (tmp_path / "call.raw").write_bytes(bytes(packets))
    command = ["node", "--experimental-websocket", "client.mjs"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    expander = Expander(packet_ms=20)
    expected = bytes(expander.process(packets.ravel())) + bytes(expander.flush())
    assert (tmp_path / "wide.raw").read_bytes() == expected
