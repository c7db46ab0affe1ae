"""Expands a track's packets according to their timestamps, and conceals the gaps between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evovox.arrays import Array
from evovox.bandwidth.expander import PACKET_STEP_MS, Expander
from evovox.bandwidth.model_file import Model
from evovox.dsp.rates import NARROWBAND_RATE

_SAMPLES_PER_MS = NARROWBAND_RATE // 1000
_BLOCK_SAMPLES = PACKET_STEP_MS * _SAMPLES_PER_MS
_JITTER_TOLERANCE_PACKETS = 0.75  # a smaller timestamp error is not a gap
# A timestamp step beyond these bounds is a reset of the sender's clock.
_MAX_GAP_MS = 60_000
_MAX_BACKWARD_STEP_MS = 200
_MAX_CHUNK_MS = 200


class AudioChunk(NamedTuple):
    """A contiguous part of a track's output.

    Attributes:
        timestamp_ms: Its start on the sender's clock.
        samples: Shape (sample_count,), int16 at 16 kHz.
        concealed_packet_count: The number of lost packets that it replaces, possibly fractional.
    """

    timestamp_ms: int
    samples: Array
    concealed_packet_count: float = 0


class TrackTimeline:
    """One track's expansion by `model` from 8 kHz to 16 kHz, with a delay of 10 ms."""

    def __init__(self, model: Model) -> None:
        self._expander = Expander(NARROWBAND_RATE, model=model, packet_ms=PACKET_STEP_MS)
        self._next_timestamp_ms: int | None = None  # of the next chunk
        self._partial_block = np.zeros(0, np.int16)
        self._previous_timestamp_ms = 0

    @property
    def end_ms(self) -> float:
        """The timestamp of a packet that would follow without a gap."""
        return (self._next_timestamp_ms or 0) + len(self._partial_block) / _SAMPLES_PER_MS

    def has_gap(self, timestamp_ms: int | None, sample_count: int) -> bool:
        """Return whether audio is missing before a packet with this timestamp and length."""
        if timestamp_ms is None or self._next_timestamp_ms is None:
            return False
        packet_ms = max(sample_count / _SAMPLES_PER_MS, PACKET_STEP_MS)
        return timestamp_ms - self.end_ms >= _JITTER_TOLERANCE_PACKETS * packet_ms

    def append_packet(self, timestamp_ms: int | None, packet: Array) -> Iterator[AudioChunk]:
        """Conceal any gap before `packet`, and expand it. No input is ever discarded.

        Args:
            timestamp_ms: The packet's start, or None if it follows the previous packet directly.
            packet: Shape (sample_count,), int16 at 8 kHz.

        Yields:
            Chunks of at most 200 ms. An incomplete 10 ms block is buffered for the next packet.
        """
        if not len(packet):
            return
        if self._next_timestamp_ms is None:
            self._next_timestamp_ms = timestamp_ms or 0
        if timestamp_ms is not None:
            if (
                timestamp_ms - self.end_ms >= _MAX_GAP_MS
                or self._previous_timestamp_ms - timestamp_ms > _MAX_BACKWARD_STEP_MS
            ):
                self._next_timestamp_ms = timestamp_ms
            elif self.has_gap(timestamp_ms, len(packet)):
                yield from self._conceal_gap(timestamp_ms, len(packet) / _SAMPLES_PER_MS)
            self._previous_timestamp_ms = timestamp_ms
        if len(self._partial_block):
            packet = np.concatenate([self._partial_block, packet])
        end = len(packet) - len(packet) % _BLOCK_SAMPLES
        self._partial_block = packet[end:]
        max_chunk_samples = _MAX_CHUNK_MS * _SAMPLES_PER_MS
        for start in range(0, end, max_chunk_samples):
            samples = packet[start : min(start + max_chunk_samples, end)]
            yield self._create_chunk(self._expander.process(samples))

    def flush(self) -> Iterator[AudioChunk]:
        """Yield the zero-padded partial block and the expander's delayed samples."""
        if self._next_timestamp_ms is not None:
            block = np.pad(self._partial_block, (0, -len(self._partial_block) % _BLOCK_SAMPLES))
            output = self._expander.process(block)
            yield self._create_chunk(np.concatenate([output, self._expander.flush()]))

    def _conceal_gap(self, timestamp_ms: int, packet_ms: float) -> Iterator[AudioChunk]:
        if buffered_count := len(self._partial_block):
            block = np.pad(self._partial_block, (0, _BLOCK_SAMPLES - buffered_count), "symmetric")
            self._partial_block = self._partial_block[:0]
            yield self._create_chunk(self._expander.process(block))
        gap_ms = max(timestamp_ms - self.end_ms, 0)
        # Only complete packets are lost, so the remainder of the gap is jitter.
        unit_ms = PACKET_STEP_MS if packet_ms % PACKET_STEP_MS else int(packet_ms)
        remaining_ms = round(gap_ms / unit_ms) * unit_ms
        while chunk_ms := min(remaining_ms, _MAX_CHUNK_MS):
            output = self._expander.conceal(chunk_ms * _SAMPLES_PER_MS, np.int16)
            yield self._create_chunk(output, chunk_ms / packet_ms)
            remaining_ms -= chunk_ms

    def _create_chunk(self, output: Array, concealed_packet_count: float = 0) -> AudioChunk:
        """Timestamp `output`, and advance the timeline by its duration."""
        assert self._next_timestamp_ms is not None
        chunk = AudioChunk(self._next_timestamp_ms, output, concealed_packet_count)
        self._next_timestamp_ms += 1000 * len(output) // self._expander.output_rate
        return chunk
