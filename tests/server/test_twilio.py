"""`/twilio` between a mock of Twilio and a mock of the operator's agent."""

import asyncio
import base64
import socket
from contextlib import asynccontextmanager

import numpy as np
import pytest
from aiohttp import WSCloseCode, web

from evovox import Expander
from evovox.audio.sample_codecs import create_sample_decoder, create_sample_encoder
from tests.server.support import attempt_handshake, run_async, start_server
from tests.server.test_twilio_signature import AUTH_TOKEN, SIGNATURES

STREAM_SID = "MZ18ad3ab5a668481ce02b83e7395059f0"
CONNECTED_MESSAGE = {"event": "connected", "protocol": "Call", "version": "1.0.0"}
STOP_MESSAGE = {
    "event": "stop",
    "sequenceNumber": "99",
    "stop": {"callSid": "CA1"},
    "streamSid": STREAM_SID,
}


class MockAgent(web.WebSocketResponse):
    """The agent's WebSocket, with the handshake that it received."""

    def __init__(self, request):
        super().__init__()
        self.request = request


def make_full_start(**parameters):
    fields = {
        "streamSid": STREAM_SID,
        "callSid": "CA1",
        "tracks": ["inbound"],
        "customParameters": parameters,
        "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
    }
    return {"event": "start", "sequenceNumber": "1", "start": fields, "streamSid": STREAM_SID}


def make_media(index, packet, track="inbound"):
    fields = {
        "track": track,
        "chunk": str(index + 1),
        "timestamp": str(5 + 20 * index),
        "payload": base64.b64encode(create_sample_encoder("mulaw")(packet)).decode(),
    }
    return {
        "event": "media",
        "sequenceNumber": str(index + 2),
        "media": fields,
        "streamSid": STREAM_SID,
    }


def make_start(**fields):
    return {"event": "start", "start": {"customParameters": {"token": "secret"}, **fields}}


def join_audio(messages, track="inbound"):
    return b"".join(
        base64.b64decode(message["media"]["payload"])
        for message in messages
        if message["event"] == "media" and message["media"]["track"] == track
    )


def round_trip_mulaw(samples):
    decode, _ = create_sample_decoder("mulaw")
    return decode(bytes(create_sample_encoder("mulaw")(samples)))


def expand_packets(packets):
    expander = Expander(packet_ms=10)
    samples = round_trip_mulaw(packets.ravel())
    return bytes(expander.process(samples)) + bytes(expander.flush())


@pytest.fixture(scope="module")
def agent_socket():
    """A socket that stays bound for the module, which reserves the mock agent's port."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket


@pytest.fixture(scope="module")
def relay(agent_socket):
    url = f"ws://user:private@127.0.0.1:{agent_socket.getsockname()[1]}/agent?key=private"
    with start_server("--forward-to", url, EVOVOX_TOKEN="secret") as server:
        yield server
        assert "private" not in server.log
        assert "127.0.0.1" not in server.log.partition("Serving")[2].partition("\n")[2]


@asynccontextmanager
async def open_relayed_call(relay, agent_socket, start_message=None, path="/twilio", headers=None):
    """Yield the WebSockets of both mocks, after Twilio's start message."""
    agent_future, done_event = asyncio.Future(), asyncio.Event()

    async def handle_agent_connection(request):
        agent = MockAgent(request)
        await agent.prepare(request)
        agent_future.set_result(agent)
        await done_event.wait()
        return agent

    runner = web.ServerRunner(web.Server(handle_agent_connection))
    await runner.setup()
    await web.SockSite(runner, agent_socket.dup()).start()
    async with relay.open_client() as client, client.ws_connect(path, headers=headers) as twilio:
        await twilio.send_json(CONNECTED_MESSAGE)
        await twilio.send_json(start_message or make_full_start(token="secret", name="Ada"))
        yield twilio, await agent_future
        done_event.set()
    await runner.cleanup()


@run_async
async def test_unreachable_agent_closes_call(relay):
    async with relay.open_call("/twilio") as twilio:
        await twilio.send_json(make_full_start(token="secret"))
        assert "--forward-to" in (await twilio.receive()).extra


@run_async
async def test_agent_receives_renumbered_wideband_stream_without_gaps(relay, agent_socket, packets):
    lost_indices = {7, 20, 21, 22}
    send_order = [index for index in range(50) if index not in lost_indices]
    send_order.insert(10, send_order[9])  # a duplicate
    send_order.insert(30, 21)  # a packet whose gap has already been concealed
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for index in send_order:
            await twilio.send_json(make_media(index, packets[index]))
        await twilio.send_json({"event": "dtmf", "dtmf": {"digit": "1"}, "streamSid": STREAM_SID})
        await twilio.send_json(STOP_MESSAGE)
        connected_message, start_message, *messages = [message.json() async for message in agent]

    assert connected_message == CONNECTED_MESSAGE
    assert start_message["start"]["customParameters"] == {"name": "Ada"}
    assert start_message["start"]["mediaFormat"]["sampleRate"] == 16000
    sequence_numbers = [message["sequenceNumber"] for message in (start_message, *messages)]
    assert sequence_numbers == [str(index + 1) for index in range(len(messages) + 1)]
    other_events = [message["event"] for message in messages if message["event"] != "media"]
    assert other_events == ["dtmf", "stop"]
    actual = b""
    for media in (message["media"] for message in messages if message["event"] == "media"):
        assert int(media["timestamp"]) == 5 + len(actual) // 32
        actual += base64.b64decode(media["payload"])
    expander = Expander(packet_ms=10)
    decoded_packets = [round_trip_mulaw(packet) for packet in packets]
    expected = [
        expander.conceal(160) if index in lost_indices else expander.process(decoded_packets[index])
        for index in range(50)
    ]
    assert actual == bytes(np.concatenate([*expected, expander.flush()]))


@run_async
async def test_agent_reply_and_normal_close_reach_twilio(relay, agent_socket):
    reply = '{"event": "mark", "streamSid": "MZ1", "mark": {"name": "é"}}'
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        await agent.send_str(reply)
        assert await twilio.receive_str() == reply
        await agent.close()
        assert (await twilio.receive()).data == WSCloseCode.OK


@run_async
async def test_twilio_close_reaches_agent(relay, agent_socket):
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        await twilio.close()
        assert [message.json()["event"] async for message in agent] == ["connected", "start"]


@pytest.mark.parametrize(
    ("first_message", "expected_text"),
    [
        (make_full_start(), "token"),
        (make_full_start(token="guess"), "token"),
        (make_media(0, np.zeros(160, np.int16)), "start message"),
        ({"event": "media", "media": {"payload": 3}}, "payload"),
        ([], "Twilio"),
        (make_start(mediaFormat={"encoding": "audio/x-alaw"}), "audio/x-alaw"),
        (make_start(mediaFormat={"sampleRate": 16000}), "16000"),
        (make_start(mediaFormat={"channels": 2}), "channels"),
        (make_start(mediaFormat={"sample_rate": 16000}), "16000"),
        (make_start(mediaFormat={"codec": "PCMA"}), "no encoding"),
        (make_start(media_format={"encoding": "PCMA", "sample_rate": 8000}), "PCMA"),
        (make_start(media_format={"encoding": "PCMU", "sample_rate": 16000}), "16000"),
        (make_start(media_format="audio/x-l16"), "no encoding"),
    ],
)
@run_async
async def test_invalid_first_message_closes_with_cause(relay, first_message, expected_text):
    async with relay.open_call("/twilio") as twilio:
        await twilio.send_json(first_message)
        close_frame = await twilio.receive()
    assert close_frame.data == WSCloseCode.POLICY_VIOLATION
    assert expected_text in close_frame.extra


@run_async
async def test_equivalent_format_declaration_is_accepted_and_rewritten(
    relay, agent_socket, packets
):
    message = make_start(media_format={"encoding": "PCMU", "sample_rate": "8000", "channels": 1})
    async with open_relayed_call(relay, agent_socket, message) as (twilio, agent):
        await twilio.send_json(make_media(0, packets[0]))
        await twilio.send_json(STOP_MESSAGE)
        _, start_message, *messages = [frame.json() async for frame in agent]
    expected = {"encoding": "audio/x-s16le", "sample_rate": 16000, "channels": 1}
    assert start_message["start"]["media_format"] == expected
    assert join_audio(messages) == expand_packets(packets[0])


@run_async
async def test_tracks_have_separate_state(relay, agent_socket, packets):
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for index in range(20):
            await twilio.send_json(make_media(index, packets[index]))
            await twilio.send_json(make_media(index, packets[25 + index], "outbound"))
        await twilio.send_json(STOP_MESSAGE)
        messages = [frame.json() async for frame in agent]
    assert join_audio(messages) == expand_packets(packets[:20])
    assert join_audio(messages, "outbound") == expand_packets(packets[25:45])


@run_async
async def test_second_start_message_is_rewritten_and_restarts_tracks(relay, agent_socket, packets):
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for message in (
            make_media(0, packets[0]),
            make_full_start(token="secret"),
            make_media(0, packets[1]),
            STOP_MESSAGE,
        ):
            await twilio.send_json(message)
        messages = [frame.json() async for frame in agent]
    _, second = (message["start"] for message in messages if message["event"] == "start")
    assert (second["customParameters"], second["mediaFormat"]["sampleRate"]) == ({}, 16000)
    assert join_audio(messages) == expand_packets(packets[0]) + expand_packets(packets[1])


@pytest.mark.parametrize(
    "invalid_message",
    [
        make_start(mediaFormat={"encoding": "audio/x-alaw"}),
        {"event": "media"},
        {"event": "media", "media": {"payload": "?"}},
        {"event": "media", "media": {"payload": "AAAA", "timestamp": 10**400}},
    ],
)
@run_async
async def test_refused_message_does_not_affect_forwarded_audio(
    relay, agent_socket, packets, invalid_message
):
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for message in (
            make_media(0, packets[0]),
            invalid_message,
            make_media(1, packets[1]),
            STOP_MESSAGE,
        ):
            await twilio.send_json(message)
        _, _, *messages = [frame.json() async for frame in agent]
        assert (await twilio.receive()).data == WSCloseCode.POLICY_VIOLATION
    assert {message["event"] for message in messages} == {"media"}
    assert join_audio(messages) == expand_packets(packets[0])


@run_async
async def test_received_audio_is_forwarded_after_twilio_disconnects(relay, agent_socket, packets):
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for index, packet in enumerate(packets):
            await twilio.send_json(make_media(index, packet))
        twilio.get_extra_info("socket").shutdown(socket.SHUT_WR)
        assert join_audio([frame.json() async for frame in agent]) == expand_packets(packets)


@run_async
async def test_packet_after_gap_is_forwarded_when_stream_pauses(relay, agent_socket, packets):
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for index in (0, 2):
            await twilio.send_json(make_media(index, packets[index]))
        assert len(join_audio([await agent.receive_json() for _ in range(5)])) == 3 * 640


@pytest.mark.parametrize("is_streaming", [False, True])
@pytest.mark.parametrize("failure", ["abort", "eof", "error-code", "binary", "invalid-frame"])
@run_async
async def test_agent_failure_is_logged_and_closes_with_error_code(
    relay, agent_socket, packets, failure, is_streaming
):
    line_count = len(relay.log.splitlines())
    async with open_relayed_call(relay, agent_socket) as (twilio, agent):
        for index in range(50 * is_streaming):
            await twilio.send_json(make_media(index, packets[index]))
        if failure == "error-code":
            await agent.close(code=4000, message=b"private")
        elif failure == "binary":
            await agent.send_bytes(b"audio")
        elif failure == "invalid-frame":
            agent.request.transport.write(b"\xff\x00")
        elif failure == "eof":
            agent.request.transport.write_eof()
        else:
            agent.request.transport.abort()
        assert (await twilio.receive()).data == WSCloseCode.INTERNAL_ERROR
    (line,) = relay.log.splitlines()[line_count:]
    assert "--forward-to" in line


@run_async
async def test_signature_is_forwarded_without_auth_token(relay, agent_socket):
    headers = {"X-Twilio-Signature": "c2lnbmVk"}
    async with open_relayed_call(relay, agent_socket, headers=headers) as (_, agent):
        assert agent.request.headers["X-Twilio-Signature"] == "c2lnbmVk"


@pytest.mark.slow
@run_async
async def test_auth_token_makes_signature_mandatory(agent_socket):
    url = f"ws://127.0.0.1:{agent_socket.getsockname()[1]}/"
    signature = SIGNATURES["wss://example.org/twilio"]
    with start_server(
        "--forward-to", url, EVOVOX_TOKEN="secret", TWILIO_AUTH_TOKEN=AUTH_TOKEN
    ) as relay:
        async with relay.open_client() as client:
            for headers in ({}, {"X-Twilio-Signature": signature}):
                assert (await attempt_handshake(client, "/twilio", headers=headers))[0] == 403
        headers = {"X-Twilio-Signature": signature, "Host": "example.org"}
        for path in ("/twilio", "/twilio/"):
            async with open_relayed_call(relay, agent_socket, None, path, headers) as (_, agent):
                assert agent.request.headers["X-Twilio-Signature"] == signature


@run_async
async def test_route_without_forward_to_names_option(server):
    async with server.open_client() as client:
        assert "--forward-to" in (await attempt_handshake(client, "/twilio"))[1]
