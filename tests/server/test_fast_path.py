"""The fast path, with frames from the `websockets` library as the oracle."""

import asyncio
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from evovox.server.fast_path import WebSocketFastPath


def serialize_frame(payload, opcode=Opcode.BINARY, *, fin=True, mask=True):
    return Frame(opcode, payload, fin).serialize(mask=mask)


def create_fast_path(handle_payload=lambda payload: payload * 6):
    """Return a fast path, and buffers that collect the bytes that it writes and delegates."""
    written_bytes, delegated_bytes = bytearray(), bytearray()
    protocol = Mock(asyncio.Protocol, data_received=delegated_bytes.extend)
    transport = Mock(get_protocol=lambda: protocol, write=written_bytes.extend)
    return WebSocketFastPath(transport, handle_payload), written_bytes, delegated_bytes


@pytest.mark.parametrize("length", [0, 1, 21, 123, 124, 125, 126, 127, 320, 323, 16000])
def test_reply_to_complete_message_matches_reference_framing(length):
    payload = bytes(index % 251 for index in range(length))
    fast_path, written_bytes, delegated_bytes = create_fast_path()
    fast_path.data_received(serialize_frame(payload))
    assert written_bytes == serialize_frame(payload * 6, mask=False)
    assert not delegated_bytes


@given(
    st.lists(st.binary(max_size=200) | st.text(max_size=50), min_size=1, max_size=6),
    st.data(),
)
def test_messages_are_handled_once_and_in_order_for_any_read_boundaries(payloads, data):
    frames = [
        serialize_frame(payload.encode(), Opcode.TEXT)
        if isinstance(payload, str)
        else serialize_frame(payload)
        for payload in payloads
    ]
    handled_payloads = []
    fast_path, _, delegated_bytes = create_fast_path(
        lambda payload: handled_payloads.append(payload) or b""
    )

    def process_backlog():
        while delegated_bytes and delegated_bytes.startswith(frames[len(handled_payloads)]):
            index = len(handled_payloads)
            del delegated_bytes[: len(frames[index])]
            handled_payloads.append(payloads[index])
            fast_path.acknowledge_message(payloads[index])

    remainder = b""
    for frame in frames:
        split_index = data.draw(st.sampled_from([0, len(frame)]) | st.integers(0, len(frame)))
        if chunk := remainder + frame[:split_index]:
            fast_path.data_received(chunk)
        remainder = frame[split_index:]
        if data.draw(st.booleans()):
            process_backlog()
    if remainder:
        fast_path.data_received(remainder)
    process_backlog()
    assert handled_payloads == payloads
    fast_path.data_received(serialize_frame(b"the fast path is enabled again"))
    assert not delegated_bytes


def test_payload_of_split_frame_is_not_parsed_as_frame():
    payload = serialize_frame(b"a valid frame")
    fast_path, written_bytes, _ = create_fast_path()
    fast_path.data_received(bytes([0x82, 0x80 | len(payload), 0, 0, 0, 0]))
    fast_path.data_received(payload)
    assert not written_bytes


def test_fragmented_message_disables_fast_path():
    fast_path, written_bytes, delegated_bytes = create_fast_path()
    frames = [
        serialize_frame(b"ab", fin=False),
        serialize_frame(b"cd", Opcode.CONT),
        serialize_frame(b"ef"),
    ]
    fast_path.data_received(frames[0])
    fast_path.data_received(frames[1])
    fast_path.acknowledge_message(b"abcd")
    fast_path.data_received(frames[2])
    assert (written_bytes, delegated_bytes) == (b"", b"".join(frames))


def test_messages_are_delegated_only_while_writing_is_paused():
    fast_path, written_bytes, delegated_bytes = create_fast_path()
    fast_path.pause_writing()
    fast_path.data_received(frame := serialize_frame(b"ab"))
    assert (written_bytes, delegated_bytes) == (b"", frame)
    fast_path.resume_writing()
    fast_path.acknowledge_message(b"ab")
    fast_path.data_received(frame)
    assert written_bytes
