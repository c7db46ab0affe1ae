"""`/expand` with a mock of Asterisk's `chan_websocket`."""

import json

import numpy as np
import pytest
from aiohttp import WSCloseCode

from evovox import Expander
from evovox.audio.sample_codecs import create_sample_decoder, create_sample_encoder
from evovox.dsp.resampling import resample
from tests.server.support import exchange_message, run_async

_START_EVENTS = {
    "plain": "MEDIA_START connection_id:evovox format:slin16 optimal_frame_size:640 ptime:20",
    "json": json.dumps({"event": "MEDIA_START", "format": "slin16", "optimal_frame_size": 640}),
}


@pytest.mark.parametrize("packet_ms", [10, 20, 30])
@pytest.mark.parametrize("event_format", _START_EVENTS)
@run_async
async def test_replies_are_complete_frames_and_no_text(
    server, telephone_speech, event_format, packet_ms
):
    data = create_sample_encoder("s16le")(resample(telephone_speech[4000:8800], 8000, 16000))
    samples = create_sample_decoder("s16le")[0](data)
    async with server.open_call(rate=16000, cutoff=3400) as websocket:
        await websocket.send_str(_START_EVENTS[event_format])
        await websocket.send_str("DTMF_END digit:1")
        replies = [
            await exchange_message(websocket, packet)
            for packet in np.split(samples, 600 // packet_ms)
        ]
        tail = await exchange_message(websocket, {"end": True})
    assert {len(reply) % 640 for reply in replies} == {0}
    expander = Expander(16000, cutoff=3400)
    assert b"".join(replies) + tail == bytes(expander.process(samples)) + bytes(expander.flush())


@pytest.mark.parametrize("query", [{}, {"rate": 16000, "encoding": "mulaw"}])
@pytest.mark.parametrize("event_format", _START_EVENTS)
@run_async
async def test_format_that_contradicts_query_is_refused(server, event_format, query):
    async with server.open_call(**query) as websocket:
        await websocket.send_str(_START_EVENTS[event_format])
        frame = await websocket.receive()
    assert frame.data == WSCloseCode.POLICY_VIOLATION
    assert "slin16" in frame.extra
