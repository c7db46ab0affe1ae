"""Reorders a track's packets, discards duplicates, and distinguishes jitter from packet loss."""

from bisect import insort
from collections import deque
from collections.abc import Iterable, Iterator

from evovox.audio.sample_codecs import create_sample_decoder
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.server.timeline import AudioChunk, TrackTimeline
from evovox.server.twilio_messages import MediaPacket

MAX_DELAY_MS = 100
_MAX_STALE_RUN_MS = 200  # a longer run of stale packets means that the sender has restarted
_HISTORY_LENGTH = 100


class JitterBuffer:
    """A reordering buffer in front of one track's `timeline`.

    Packets are delayed only after a gap, until it is filled or `MAX_DELAY_MS` of audio follows it.
    """

    def __init__(self, timeline: TrackTimeline) -> None:
        self._timeline = timeline
        self._decode, _ = create_sample_decoder("mulaw")
        self._pending_packets: list[MediaPacket] = []  # in playout order
        self._stale_packets: list[MediaPacket] = []  # consecutive duplicate or late packets
        self._released_packets: deque[MediaPacket] = deque(maxlen=_HISTORY_LENGTH)
        self._skipped_keys: deque[range] = deque(maxlen=_HISTORY_LENGTH)

    @property
    def has_pending_packets(self) -> bool:
        """Whether packets are waiting for a gap to be filled."""
        return bool(self._pending_packets)

    def push(self, packet: MediaPacket) -> Iterator[AudioChunk]:
        """Add `packet`, and yield the expanded audio that no longer has to wait."""
        if not packet.payload or packet in self._pending_packets:
            return
        packets = [packet]
        if self._released_packets and _get_key(packet) <= _get_key(self._released_packets[-1]):
            is_stale = self._is_stale(packet)
            if is_stale and _get_duration_ms(self._stale_packets) < _MAX_STALE_RUN_MS:
                self._stale_packets.append(packet)
                return
            is_restart = is_stale or _get_key(packet) < _get_key(self._released_packets[-1])
            if is_restart:
                yield from self.drain()
                self._released_packets.clear()
                self._skipped_keys.clear()
                packets = [*self._stale_packets, packet]
        self._stale_packets.clear()
        for new_packet in packets:
            insort(self._pending_packets, new_packet, key=_get_key)
        while self._pending_packets and (
            not self._has_gap() or _get_duration_ms(self._pending_packets) >= MAX_DELAY_MS
        ):
            yield from self._release_first_packet()

    def drain(self) -> Iterator[AudioChunk]:
        """Yield the expansion of all pending packets, with the gaps between them concealed."""
        while self._pending_packets:
            yield from self._release_first_packet()

    def flush(self) -> Iterator[AudioChunk]:
        """Yield all remaining audio, including the expander's delay."""
        yield from self.drain()
        yield from self._timeline.flush()

    def _is_stale(self, packet: MediaPacket) -> bool:
        if packet.chunk is None and packet.timestamp is None:
            return False
        key = _get_key(packet)
        return packet in self._released_packets or any(key in keys for keys in self._skipped_keys)

    def _has_gap(self) -> bool:
        first_packet = self._pending_packets[0]
        previous_chunk = (self._released_packets[-1].chunk or 0) if self._released_packets else 0
        if first_packet.chunk is not None and first_packet.chunk > previous_chunk + 1:
            return True
        return self._timeline.has_gap(self._estimate_timestamp_ms(), len(first_packet.payload))

    def _estimate_timestamp_ms(self) -> int | None:
        """Estimate the first pending packet's start. Loss shifts all later timestamps too."""
        first_packet = self._pending_packets[0]
        if not self._timeline.has_gap(first_packet.timestamp, len(first_packet.payload)):
            return first_packet.timestamp
        earliest_ms = min(
            packet.timestamp - _get_duration_ms(self._pending_packets[:index])
            for index, packet in enumerate(self._pending_packets)
            if packet.timestamp is not None
        )
        return round(max(earliest_ms, self._timeline.end_ms))

    def _release_first_packet(self) -> Iterator[AudioChunk]:
        if self._released_packets and self._has_gap():
            self._skipped_keys.append(
                range(_get_key(self._released_packets[-1]) + 1, _get_key(self._pending_packets[0]))
            )
        timestamp_ms = self._estimate_timestamp_ms()
        packet = self._pending_packets.pop(0)
        self._released_packets.append(packet)
        yield from self._timeline.append_packet(timestamp_ms, self._decode(packet.payload))


def _get_key(packet: MediaPacket) -> int:
    """Return the sort key: the chunk number, or else the timestamp."""
    return (packet.timestamp or 0) if packet.chunk is None else packet.chunk


def _get_duration_ms(packets: Iterable[MediaPacket]) -> float:
    return 1000 * sum(len(packet.payload) for packet in packets) / NARROWBAND_RATE
