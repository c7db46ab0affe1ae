"""Gap concealment and timestamps of one track."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evovox import load_model
from evovox.server.timeline import TrackTimeline


def expand_track(timestamped_packets):
    timeline = TrackTimeline(load_model("default"))
    return [
        chunk
        for timestamp_ms, packet in timestamped_packets
        for chunk in timeline.append_packet(timestamp_ms, packet)
    ]


@given(st.lists(st.tuples(st.booleans(), st.integers(-7, 7)), min_size=1, max_size=40))
def test_output_duration_follows_sender_clock_despite_loss_and_jitter(packets, impairments):
    impairments = [(False, 0), *impairments, (False, 0)]
    chunks = expand_track(
        (1000 + 20 * index + jitter_ms, packets[index])
        for index, (is_lost, jitter_ms) in enumerate(impairments)
        if not is_lost
    )
    lost_count = sum(is_lost for is_lost, _ in impairments)
    assert sum(len(chunk.samples) for chunk in chunks) == 320 * len(impairments)
    assert sum(chunk.concealed_packet_count for chunk in chunks) == lost_count


def test_clock_reset_is_not_concealed_as_gap(packets):
    chunks = expand_track((timestamp_ms, packets[0]) for timestamp_ms in (0, 10**7, 40))
    actual = [(chunk.timestamp_ms, len(chunk.samples)) for chunk in chunks]
    assert actual == [(0, 320), (10**7, 320), (40, 320)]


def test_partial_block_before_gap_is_expanded(packets):
    def expand_before_gap(packet):
        chunks = expand_track([(0, packet), (100, packets.ravel()[800:1000])])
        return np.concatenate([chunk.samples for chunk in chunks])

    packet = packets.ravel()[:200]
    muted_packet = np.concatenate([packet[:160], np.zeros(40, np.int16)])
    assert len(expand_before_gap(packet)) == 16 * 120
    assert not np.array_equal(expand_before_gap(packet), expand_before_gap(muted_packet))
