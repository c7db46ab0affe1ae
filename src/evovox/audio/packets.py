"""Sources of coded audio packets for a muxer: a copied track, and a spool of encoded packets."""

import pickle
import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction
from itertools import chain
from typing import Any, BinaryIO

import av

from evovox.audio.tracks import AudioTrack

SKIP_SAMPLES = struct.Struct("<II2x")  # side data: the samples to drop at a packet's start and end


def set_side_data(packet: Any, name: Any, content: bytes) -> None:
    """Attach `content` to `packet` as the side data with PyAV's `name`."""
    data_type = av.packet.packet_sidedata_type_from_literal(name)
    side_data: Any = av.packet.PacketSideData(data_type, len(content))  # type: ignore[call-arg]
    side_data.update(content)
    packet.set_sidedata(side_data)


def shift_packet(packet: Any, shift_s: float) -> None:
    """Add `shift_s` seconds to the timestamps of `packet`."""
    shift = round(shift_s / packet.time_base)
    if packet.pts is not None:
        packet.pts += shift
    if packet.dts is not None:
        packet.dts += shift


def _get_skipped_samples(packet: Any) -> tuple[int, int]:
    if not packet.has_sidedata("skip_samples"):
        return 0, 0
    return SKIP_SAMPLES.unpack(bytes(packet.get_sidedata("skip_samples")))


class TrackCopier(AbstractContextManager["TrackCopier"]):
    """A source of one track's packets, without re-encoding. Use as a context manager.

    Args:
        track: The track to copy.
        origin_s: The source timestamp of the first sample of any track.
    """

    def __init__(self, track: AudioTrack, origin_s: float) -> None:
        self._track = track
        self._origin_s = origin_s
        self._container = track.parts[0].open()
        self._source = self._container.streams.audio[track.info.index]

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    def add_stream(self, output: Any) -> Any:
        """Add the track's stream to `output`, and return it."""
        self._stream = output.add_stream_from_template(self._source, opaque=True)
        self._packets = filter(None, self._track.read_packets(self._source))
        self._first_packet = next(self._packets)
        # Matroska states the codec delay in its header. Opus and Vorbis store it themselves.
        skipped_count, _ = _get_skipped_samples(self._first_packet)
        if skipped_count and self._track.info.codec not in ("opus", "vorbis"):
            self._stream.codec_context.initial_padding = skipped_count
        return self._stream

    def read_packets(self, start_s: float) -> Iterator[Any]:
        """Yield the packets, for an output whose audio starts at `start_s`."""
        packets: Iterator[Any] = chain([self._first_packet], self._packets)
        track = self._track
        is_coarse = self._source.time_base > Fraction(1, track.info.rate)
        if is_coarse and not (track.has_gaps or track.has_drift):
            packets = self._set_exact_timestamps(packets)
        for packet in packets:
            shift_packet(packet, start_s - self._origin_s)
            packet.stream = self._stream
            yield packet

    def _set_exact_timestamps(self, packets: Iterator[Any]) -> Iterator[Any]:
        """Replace rounded timestamps by exact ones, from which MP4 and Ogg take lengths."""
        rate = self._track.info.rate
        decoder = self._source.codec_context
        decoder.options = {"flags2": "+skip_manual"}
        position = (
            round(self._track.find_start_s() * rate) - _get_skipped_samples(self._first_packet)[0]
        )
        for packet in packets:
            sample_count = sum(frame.samples for frame in decoder.decode(packet))
            packet.time_base = Fraction(1, rate)
            packet.pts = packet.dts = position
            packet.duration = max(sample_count - _get_skipped_samples(packet)[1], 0)
            position += sample_count
            yield packet


class PacketSpool:
    """A buffer of encoded packets in `file`, which must be empty, seekable and private."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write_packets(self, packets: Iterable[Any]) -> None:
        """Append `packets`."""
        records = [
            (
                bytes(packet),
                packet.pts,
                packet.duration,
                (packet.time_base.numerator, packet.time_base.denominator),
                {data.data_type: bytes(data) for data in packet.iter_sidedata()},
            )
            for packet in packets
        ]
        pickle.dump(records, self._file)

    def read_packets(self, stream: Any, start_s: float) -> Iterator[Any]:
        """Yield the packets for the output `stream`, delayed by `start_s` seconds."""
        size = self._file.tell()
        self._file.seek(0)
        while self._file.tell() < size:
            for content, pts, duration, time_base, side_data in pickle.load(self._file):
                packet = av.Packet(content or None)
                packet.stream = stream
                packet.time_base = Fraction(*time_base)
                packet.pts = packet.dts = pts
                packet.duration = duration
                packet.is_keyframe = True
                for name, value in side_data.items():
                    set_side_data(packet, name, value)
                shift_packet(packet, start_s)
                yield packet
