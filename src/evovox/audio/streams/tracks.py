"""Decodes a container's audio tracks packet by packet, and aligns them as channels.

Gaps are filled without look-ahead, and drift is not corrected: `timestamps.align_to_timestamps`
would delay a live stream by 3 s.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import av
import numpy as np

from evovox.arrays import Floats
from evovox.audio.decoders import (
    DAMAGE_WARNING,
    NO_DECODER_WARNING,
    PacketDecoder,
    get_min_packet_size,
    select_decoder,
)
from evovox.audio.formats import check_format_limits
from evovox.audio.parts import FilePart, get_demuxer_name
from evovox.audio.streams.blocks import (
    BlockConverter,
    DecodedBlock,
    FrameConverter,
    WarningCallback,
)
from evovox.audio.timestamps import (
    MAX_BACKWARD_STEP_S,
    MAX_GAP_S,
    TIMESTAMP_TOLERANCES_S,
    Gap,
    check_gap_duration,
)

_MIN_GAP_S = 0.1
_MAX_TRACK_LAG_S = 10  # after which a track counts as silent, and stops delaying the others
_MAX_BLOCK_FRAMES = 1 << 16


class TrackDecoder:
    """A decoder of one stream that buffers its samples until all other tracks have as many.

    Args:
        stream: The PyAV stream.
        decoder: Its codec context.
        can_reduce: Whether to downmix and downsample if the format grows midway, or to raise.
        warn: Receives a warning for each damaged packet.

    Attributes:
        start_s: The timestamp of the first frame, or None before it.
        rate: The sample rate in Hz: the stream's, and after `start_output` the output's.
        channel_count: The number of channels.
        min_packet_size: The size in bytes below which a packet contains no audio.
    """

    def __init__(self, stream: Any, decoder: Any, can_reduce: bool, warn: WarningCallback) -> None:
        self.stream = stream
        self._decoder = PacketDecoder(stream, decoder)
        self._can_reduce = can_reduce
        self._warn = warn
        tolerance_s = TIMESTAMP_TOLERANCES_S.get(get_demuxer_name(stream.container), 0)
        self._has_timestamps = bool(tolerance_s)
        self._min_gap_s = max(tolerance_s, _MIN_GAP_S)
        self._frame_converter = FrameConverter()
        self._clock_s: float | None = None
        self.start_s: float | None = None
        # The first frame corrects these: HE-AAC doubles both.
        self.rate = int(decoder.sample_rate)
        self.channel_count = int(decoder.layout.nb_channels) or 1
        self._converter: BlockConverter | None = None
        self._pending: list[DecodedBlock | float] = []  # samples, and silences in seconds
        self._chunks: list[Floats] = []
        self.min_packet_size = get_min_packet_size(decoder.name)

    @property
    def pending_s(self) -> float:
        """The duration of the decoded audio that is not converted yet."""
        return sum(
            len(item.samples) / item.rate if isinstance(item, DecodedBlock) else item
            for item in self._pending
        )

    @property
    def frame_count(self) -> int:
        """The number of converted samples per channel in the buffer."""
        return sum(map(len, self._chunks))

    def decode_packet(self, packet: Any) -> None:
        """Decode and buffer a packet, or flush the decoder for None."""
        for frame, duration_s, _ in self._decoder.decode_packet(packet):
            if isinstance(frame, Gap):
                if frame.is_damage:
                    self._warn(DAMAGE_WARNING)
                self._add_silence(duration_s)
                continue
            block = self._frame_converter.convert(frame)
            time_s = None
            if self._has_timestamps and frame.pts is not None:
                time_s = float(frame.pts * self.stream.time_base)
            if self.start_s is None:
                self.start_s = time_s or 0.0
                if not self._converter:
                    self.rate, self.channel_count = block.rate, block.samples.shape[1]
            # The clock restarts at the start of a concatenated recording.
            if self._clock_s is None or (
                time_s is not None and time_s < self._clock_s - MAX_BACKWARD_STEP_S
            ):
                self._clock_s = time_s or 0.0
            if time_s is not None and time_s - self._clock_s > self._min_gap_s:
                self._add_silence(time_s - self._clock_s)
            self._clock_s += duration_s
            self._pending.append(block)

    def start_output(self, rate: int, start_s: float) -> None:
        """Set the output's sample rate in Hz, and the timestamp of its first sample."""
        self.rate = rate
        self._converter = BlockConverter(rate, self.channel_count, self._can_reduce)
        if self.start_s is None:
            self._clock_s = start_s
        else:
            self._pending.insert(0, min(self.start_s - start_s, MAX_GAP_S))

    def convert_pending(self, is_last: bool) -> None:
        """Convert the decoded audio to the output format. `is_last` flushes the resampler."""
        assert self._converter
        for item in self._pending:
            if isinstance(item, DecodedBlock):
                self._append_samples(self._converter.convert(item))
            else:  # a broadcast array allocates no memory for a long gap
                shape = round(item * self.rate), self.channel_count
                self._append_samples(np.broadcast_to(np.float32(0), shape))
        self._pending.clear()
        if is_last:
            self._append_samples(self._converter.flush())

    def pop_samples(self, frame_count: int) -> Floats:
        """Remove and return (frame_count, channels) samples, padded with silence."""
        samples = np.zeros((frame_count, self.channel_count), np.float32)
        position = 0
        while self._chunks and position < frame_count:
            chunk = self._chunks.pop(0)
            size = min(len(chunk), frame_count - position)
            samples[position : position + size] = chunk[:size]
            position += size
            if size < len(chunk):
                self._chunks.insert(0, chunk[size:])
        if self._clock_s is not None:  # a gap in the timestamps must not be filled twice
            self._clock_s += (frame_count - position) / self.rate
        return samples

    def _append_samples(self, samples: Floats) -> None:
        if len(samples):
            self._chunks.append(samples)

    def _add_silence(self, duration_s: float) -> None:
        check_gap_duration(duration_s)
        self._pending.append(duration_s)
        if self._clock_s is not None:
            self._clock_s += duration_s


def open_tracks(
    container: Any, part: FilePart, can_reduce: bool, warn: WarningCallback
) -> list[TrackDecoder]:
    """Return a decoder for each audio stream that has one. `part` holds the file's header."""
    tracks = []
    for number, stream in enumerate(container.streams.audio, 1):
        # A transport stream declares no format, so a late track's is known from its first frame.
        is_transport_stream = container.format.name == "mpegts"
        if decoder := stream.codec_context if is_transport_stream else select_decoder(part, stream):
            tracks.append(TrackDecoder(stream, decoder, can_reduce, warn))
        else:
            warn(NO_DECODER_WARNING.format(track_number=number))
    return tracks


def _demux_packets(
    container: Any, tracks: list[TrackDecoder], warn: WarningCallback
) -> Iterator[tuple[TrackDecoder, Any]]:
    tracks_by_index = {track.stream.index: track for track in tracks}
    try:
        # PyAV raises IndexError at the end of a file in which streams were added midway.
        with suppress(IndexError):
            for packet in container.demux([track.stream for track in tracks]):
                track = tracks_by_index[packet.stream.index]
                if packet.size >= track.min_packet_size:
                    yield track, packet
    except av.FFmpegError:
        warn(DAMAGE_WARNING)
    for track in tracks:
        yield track, None


def join_tracks(
    container: Any, tracks: list[TrackDecoder], warn: WarningCallback
) -> Iterator[DecodedBlock]:
    """Yield the channels of all `tracks` of the open `container`, at the highest of their rates."""
    rate = 0
    for current_track, packet in _demux_packets(container, tracks, warn):
        current_track.decode_packet(packet)
        is_last = packet is None and current_track is tracks[-1]
        if not rate:
            starts_s = [track.start_s for track in tracks if track.start_s is not None]
            is_waiting = len(starts_s) < len(tracks) and current_track.pending_s < _MAX_TRACK_LAG_S
            if not starts_s or (is_waiting and not is_last):
                continue
            rate = max(track.rate for track in tracks)
            check_format_limits(rate, sum(track.channel_count for track in tracks))
            for track in tracks:
                track.start_output(rate, min(starts_s))
        for track in tracks:
            track.convert_pending(is_last)
        counts = [track.frame_count for track in tracks]
        frame_count = max(min(counts), max(counts) - (0 if is_last else _MAX_TRACK_LAG_S * rate))
        for start in range(0, frame_count, _MAX_BLOCK_FRAMES):
            size = min(frame_count - start, _MAX_BLOCK_FRAMES)
            yield DecodedBlock(rate, np.hstack([track.pop_samples(size) for track in tracks]))
