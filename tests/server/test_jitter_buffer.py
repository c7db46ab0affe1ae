"""Jitter, reordering, duplicates and clock resets, compared with an undisturbed stream."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import load_model
from evovox.audio.sample_codecs import create_sample_decoder, create_sample_encoder
from evovox.server.jitter_buffer import JitterBuffer
from evovox.server.timeline import TrackTimeline
from evovox.server.twilio_messages import MediaPacket

_PACKET_COUNT = 50


@pytest.fixture(scope="module")
def payloads(packets):
    return [create_sample_encoder("mulaw")(packet) for packet in packets]


def make_stream(payloads, timestamps_ms=None, has_chunks=True):
    timestamps_ms = timestamps_ms or range(0, 20 * len(payloads), 20)
    return [
        MediaPacket(payload, timestamp=timestamp_ms, chunk=index + 1 if has_chunks else None)
        for index, (payload, timestamp_ms) in enumerate(zip(payloads, timestamps_ms, strict=True))
    ]


def expand_stream(stream):
    buffer = JitterBuffer(TrackTimeline(load_model("default")))
    chunks = [chunk for packet in stream for chunk in buffer.push(packet)]
    return b"".join(bytes(chunk.samples) for chunk in [*chunks, *buffer.flush()])


def record_input(stream):
    """Return the samples that reach the timeline, and the output chunks."""
    recorded_packets = []

    class RecordingTimeline(TrackTimeline):
        def append_packet(self, timestamp_ms, packet):
            recorded_packets.append(packet)
            return super().append_packet(timestamp_ms, packet)

    buffer = JitterBuffer(RecordingTimeline(load_model("default")))
    chunks = [chunk for packet in stream for chunk in buffer.push(packet)] + list(buffer.flush())
    return np.concatenate(recorded_packets), chunks


def test_contiguous_packets_are_not_delayed(payloads):
    buffer = JitterBuffer(TrackTimeline(load_model("default")))
    assert [len(list(buffer.push(packet))) for packet in make_stream(payloads)] == [1] * 50


@given(st.lists(st.integers(-300, 300), min_size=_PACKET_COUNT, max_size=_PACKET_COUNT))
def test_timestamp_jitter_never_drops_or_reorders_audio(payloads, offsets_ms):
    timestamps_ms = [1000 + 20 * index + offset for index, offset in enumerate(offsets_ms)]
    samples, chunks = record_input(make_stream(payloads, timestamps_ms))
    assert np.array_equal(samples, create_sample_decoder("mulaw")[0](b"".join(payloads)))
    unconcealed_count = sum(
        len(chunk.samples) for chunk in chunks if not chunk.concealed_packet_count
    )
    assert unconcealed_count == 320 * _PACKET_COUNT + 160


@pytest.mark.parametrize("has_chunks", [True, False])
@pytest.mark.parametrize("offsets_ms", [(0, 18), (0, -18), (0, 60, 40, 20), (0, -20, -40, -60)])
def test_transient_jitter_does_not_change_output(payloads, offsets_ms, has_chunks):
    timestamps_ms = [20 * index + offsets_ms[index % len(offsets_ms)] for index in range(49)]
    stream = make_stream(payloads[:49], timestamps_ms, has_chunks)
    assert expand_stream(stream) == expand_stream(make_stream(payloads[:49]))


@pytest.mark.parametrize("has_chunks", [True, False])
@given(index=st.integers(1, 44), distance=st.integers(1, 4), is_duplicate=st.booleans())
def test_reordered_or_duplicated_packet_does_not_change_output(
    payloads, has_chunks, index, distance, is_duplicate
):
    stream = make_stream(payloads, has_chunks=has_chunks)
    expected = expand_stream(stream)
    stream.insert(index + distance, stream[index] if is_duplicate else stream.pop(index))
    assert expand_stream(stream) == expected


@pytest.mark.parametrize("numbering", ["continue", "restart", "absent"])
@pytest.mark.parametrize("reset_index", [1, 2, 5, 25, 49])
def test_timestamp_reset_does_not_change_output(payloads, reset_index, numbering):
    stream = make_stream(payloads[:reset_index]) + make_stream(payloads[reset_index:])
    for index, packet in enumerate(stream):
        packet.chunk = {"continue": index + 1, "restart": packet.chunk, "absent": None}[numbering]
    assert expand_stream(stream) == expand_stream(make_stream(payloads))


def test_restart_with_identical_payloads_is_not_discarded_as_duplicates(payloads):
    assert expand_stream(2 * make_stream(payloads)) == expand_stream(make_stream(2 * payloads))


def test_loss_after_timestamp_reset_is_concealed(payloads):
    stream = make_stream(payloads[:25]) + make_stream(payloads[25:])
    expected = make_stream(payloads)
    del stream[40], expected[40]
    assert expand_stream(stream) == expand_stream(expected)
