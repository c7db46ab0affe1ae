"""Decodes one audio track to float blocks, preserving its timing across parts, gaps and damage."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, dropwhile, islice
from typing import Any

import av
import numpy as np
from numpy.typing import DTypeLike

from evovox.arrays import Floats
from evovox.audio.decoders import PacketDecoder, get_min_packet_size, select_decoder, trim_padding
from evovox.audio.edit_lists import Edit, has_inner_cuts, read_edit_lists
from evovox.audio.formats import check_format_limits
from evovox.audio.g72x import decode_g72x, find_libsndfile_encoding
from evovox.audio.parts import FilePart, get_demuxer_name
from evovox.audio.pcm import SampleFormat, pad_channels
from evovox.audio.timestamps import (
    TIMESTAMP_TOLERANCES_S,
    DriftResampler,
    Gap,
    TimedItem,
    TimeScale,
    align_to_timestamps,
    check_gap_duration,
)

_BLOCK_SAMPLES = 1 << 17  # of all channels together
# For these, FFmpeg decodes any bytes after the stated end as samples.
_UNBOUNDED_DEMUXERS = ("au", "nistsphere")
_FLOAT_FORMATS: dict[str, SampleFormat] = {"pcm_f32": "f32", "pcm_f64": "f64"}
_START_PROBE_PACKETS = 20
_BIT_RATE_PROBE_PACKETS = 10_000


@dataclass(frozen=True)
class TrackInfo:
    """The format of one audio track.

    Attributes:
        index: The index among the container's audio streams, from 0.
        codec: FFmpeg's canonical codec name.
        rate: The sample rate in Hz.
        channel_count: The number of channels.
        layout: FFmpeg's name for the channel layout.
        sample_format: The format that a lossless copy requires.
        is_lossless: Whether such a copy is bit-exact. That of an MP3, for example, is not.
        bit_rate: In bits per second, if it is known.
    """

    index: int
    codec: str
    rate: int
    channel_count: int
    layout: str
    sample_format: SampleFormat
    is_lossless: bool
    bit_rate: int | None

    @staticmethod
    def from_pcm(rate: int, channel_count: int, sample_format: SampleFormat = "s16") -> "TrackInfo":
        """Describe uncompressed samples at `rate` Hz whose channels have no speaker positions."""
        layout = f"{channel_count} channels"
        return TrackInfo(
            0,
            "samples",
            rate,
            channel_count,
            layout,
            sample_format,
            is_lossless=True,
            bit_rate=None,
        )

    @staticmethod
    def from_decoder(index: int, decoder: Any) -> "TrackInfo":
        """Describe the audio stream with this `index` from its PyAV codec context."""
        codec = decoder.codec.canonical_name
        decoded_format = decoder.format.name if decoder.format else "flt"
        sample_format = _FLOAT_FORMATS.get(codec[: len("pcm_f32")], "s16")
        if decoded_format.startswith(("s32", "s64")):
            exceeds_24_bits = decoder.bits_per_raw_sample > 24 or "32" in codec or "64" in codec
            sample_format = "s32" if exceeds_24_bits else "s24"
        is_integer = not decoded_format.startswith(("flt", "dbl", "s64"))
        return TrackInfo(
            index,
            codec,
            int(decoder.sample_rate),
            int(decoder.layout.nb_channels),
            decoder.layout.name,
            sample_format,
            is_lossless=is_integer or sample_format in ("f32", "f64"),
            bit_rate=decoder.bit_rate,
        )


class AudioTrack:
    """One audio track of a file. `read_blocks` updates the counts and the flags as it decodes.

    Attributes:
        parts: The containers that the track spans, in order.
        info: The format to which all its frames are converted.
        codec_frame_count: The number of codec frames that were decoded.
        frame_count: The number of samples per channel that were yielded.
        has_ended: Whether the last block was yielded.
        is_damaged: Whether a packet could not be demuxed or decoded.
        has_trailing_data: Whether data after the stated end was skipped.
        has_gaps: Whether silence was inserted for a timestamp gap or an undecodable packet.
        has_drift: Whether it was resampled to follow its timestamps.
        has_format_changes: Whether its sample format, rate or layout changes midway.
        has_inner_cuts: Whether its edit list presents more than one range of the media.

    Raises:
        InputError: `info` is outside the format limits.
    """

    def __init__(self, parts: list[FilePart], info: TrackInfo) -> None:
        check_format_limits(info.rate, info.channel_count)
        self.parts = parts
        self.info = info
        self.codec_frame_count = 0
        self.frame_count = 0
        self.has_ended = False
        self.is_damaged = False
        self.has_trailing_data = False
        self.has_gaps = False
        self.has_drift = False
        self.has_format_changes = False
        self.has_inner_cuts = False

    def find_start_s(self) -> float:
        """Return the first sample's timestamp. The stream's start time omits the codec delay."""
        with self.parts[0].open() as container:
            stream = container.streams.audio[self.info.index]
            decoder = select_decoder(self.parts[0], stream)
            for packet in islice(self.read_packets(stream), _START_PROBE_PACKETS):
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    break
                if frames and frames[0].pts is not None:
                    return float(frames[0].pts * stream.time_base)
            return float((stream.start_time or 0) * stream.time_base)

    def measure_bit_rate(self) -> TrackInfo:
        """Return `info` with a lossy codec's bit rate, which Ogg and Matroska often omit."""
        if self.info.bit_rate or self.info.is_lossless:
            return self.info
        with self.parts[0].open() as container:
            stream = container.streams.audio[self.info.index]
            packets = islice(filter(None, self.read_packets(stream)), _BIT_RATE_PROBE_PACKETS)
            extents = [(packet.size, packet.duration or 0) for packet in packets]
            duration_s = float(sum(duration for _, duration in extents) * stream.time_base)
        bit_count = 8 * sum(size for size, _ in extents)
        return replace(self.info, bit_rate=round(bit_count / duration_s) if duration_s else None)

    def read_packets(self, stream: Any) -> Iterator[Any]:
        """Yield the packets of the track's open `stream`, and then None to flush a decoder."""
        for other_stream in stream.container.streams:
            if other_stream.index != stream.index:
                other_stream.discard = av.stream.Discard.all
        min_size = get_min_packet_size(self.info.codec)
        try:
            yield from (
                packet for packet in stream.container.demux(stream) if packet.size >= min_size
            )
        except av.FFmpegError:
            self.is_damaged = True
        yield None

    def read_blocks(self, delay_s: float, dtype: DTypeLike) -> Iterator[Floats]:
        """Decode the track.

        Args:
            delay_s: The duration of the silence to prepend.
            dtype: float32 or float64.

        Yields:
            (frames, info.channel_count) samples at `info.rate`, with full scale at 1.

        Raises:
            InputError: The codec cannot be decoded correctly, or a gap exceeds 4 hours.
        """
        for block in chain(self._generate_silence(delay_s, dtype), self._decode_parts(dtype)):
            self.frame_count += len(block)
            yield block
        self.has_ended = True

    def _decode_parts(self, dtype: DTypeLike) -> Iterator[Floats]:
        for part in self.parts:
            with part.open() as container:
                if self.info.index < len(container.streams.audio):
                    stream = container.streams.audio[self.info.index]
                    blocks = self._decode_stream(stream, part, dtype)
                    yield from self._trim_to_stated_length(blocks, stream, part)

    def _decode_stream(self, stream: Any, part: FilePart, dtype: DTypeLike) -> Iterator[Floats]:
        if encoding := find_libsndfile_encoding(part):
            rate = stream.codec_context.sample_rate
            blocks = decode_g72x(filter(None, self.read_packets(stream)), encoding, rate)
            return self._convert_frames((self._wrap_block(block, rate) for block in blocks), dtype)
        is_mov = get_demuxer_name(stream.container) == "mov"
        edits = read_edit_lists(part.file).get(stream.id, []) if is_mov else []
        if has_inner_cuts(edits):
            self.has_inner_cuts = True
            return self._apply_edits(edits, part, dtype)
        return self._align_frames(self._decode_frames(stream, part), stream, dtype)

    def _decode_frames(self, stream: Any, part: FilePart) -> Iterator[TimedItem]:
        context = select_decoder(part, stream)
        if context is None:
            self.is_damaged = True
            return
        decoder = PacketDecoder(stream, context)
        for packet in self.read_packets(stream):
            for timed_item in decoder.decode_packet(packet):
                if isinstance(timed_item.item, Gap) and timed_item.item.is_damage:
                    self.is_damaged = True
                else:
                    self.codec_frame_count += 1
                yield timed_item

    def _wrap_block(self, block: Floats, rate: int) -> Any:
        self.codec_frame_count += 1
        frame = av.AudioFrame.from_ndarray(block.T, "flt", "mono")
        frame.sample_rate = rate
        return frame

    def _align_frames(
        self, items: Iterator[TimedItem], stream: Any, dtype: DTypeLike
    ) -> Iterator[Floats]:
        if tolerance_s := TIMESTAMP_TOLERANCES_S.get(get_demuxer_name(stream.container)):
            return self._convert_frames(align_to_timestamps(items, tolerance_s), dtype)
        return self._convert_frames((timed_item.item for timed_item in items), dtype)

    def _apply_edits(self, edits: list[Edit], part: FilePart, dtype: DTypeLike) -> Iterator[Floats]:
        """Cut at the exact samples. FFmpeg's demuxer would cut at packet boundaries."""
        rate = self.info.rate
        media: Iterator[tuple[int, Floats]] = iter(())
        position = sys.maxsize
        block = np.zeros((0, self.info.channel_count), dtype)
        # A leading empty edit is the track's start time.
        for edit in dropwhile(lambda edit: edit.media_start_s is None, edits):
            if edit.media_start_s is None:
                yield from self._generate_silence(edit.duration_s, dtype)
                continue
            start = round(edit.media_start_s * rate)
            stop = start + round(edit.duration_s * rate)
            if start < position:
                media = self._decode_media(part, dtype)
                position, block = 0, block[:0]
            for position, block in chain([(position, block)], media):  # noqa: B020
                yield block[max(start - position, 0) : max(stop - position, 0)]
                if position + len(block) >= stop:
                    break

    def _decode_media(self, part: FilePart, dtype: DTypeLike) -> Iterator[tuple[int, Floats]]:
        """Yield the blocks that the edit list selects from, each with its media time in frames."""
        with part.open(ignore_editlist="1") as container:
            stream = container.streams.audio[self.info.index]
            items = self._decode_frames(stream, part)
            head = list(islice(items, 1))
            position = round((head[0].timestamp_s or 0) * self.info.rate) if head else 0
            for block in self._align_frames(chain(head, items), stream, dtype):
                yield position, block
                position += len(block)

    def _trim_to_stated_length(
        self, blocks: Iterator[Floats], stream: Any, part: FilePart
    ) -> Iterator[Floats]:
        demuxer = get_demuxer_name(stream.container)
        rate = self.info.rate
        stop = None
        if demuxer in ("mov", *_UNBOUNDED_DEMUXERS):
            stop = round((stream.duration or 0) * stream.time_base * rate)
        elif part.wav and part.wav.frame_count and part.wav.format:
            stop = part.wav.frame_count * rate // part.wav.format.rate
        if not stop or demuxer not in _UNBOUNDED_DEMUXERS:
            yield from trim_padding(blocks, stop, rate) if stop else blocks
            return
        for block in blocks:
            yield block[:stop]
            if (stop := stop - len(block)) < 0:
                self.has_trailing_data = True
                return

    def _convert_frames(self, items: Iterator[Any], dtype: DTypeLike) -> Iterator[Floats]:
        """Convert PyAV frames, `Gap` and `TimeScale` items to blocks in the format of `info`."""
        channel_count = self.info.channel_count
        fifo: Any = av.AudioFifo()
        input_format = None
        converter: Any = None
        drift_resampler = DriftResampler(channel_count, dtype)
        ratio = 1.0

        def drain_fifo(is_last: bool) -> Iterator[Floats]:
            frames = []
            if (frame := fifo.read()) is not None:
                frame.pts = None
                frames += converter.resample(frame)
            if is_last and converter:
                frames += converter.resample(None)
            for frame in frames:
                block = frame.to_ndarray().reshape(-1, frame.layout.nb_channels)
                yield drift_resampler.resample(pad_channels(block, channel_count), ratio)

        for item in items:
            if isinstance(item, Gap):
                self.has_gaps = True
                yield from drain_fifo(is_last=False)
                for block in self._generate_silence(item.duration_s, dtype):
                    yield drift_resampler.resample(block, 1.0)
                continue
            if isinstance(item, TimeScale):
                self.has_drift = True
                yield from drain_fifo(is_last=False)
                ratio = item.ratio
                continue
            frame_format = item.format.name, item.layout.name, item.sample_rate
            if frame_format != input_format:  # concatenated files can differ in rate or layout
                yield from drain_fifo(is_last=True)
                self.has_format_changes |= input_format is not None
                fifo = av.AudioFifo()
                input_format = frame_format
                converter = av.AudioResampler(
                    "dbl" if dtype == np.float64 else "flt",
                    f"{channel_count}c" if item.layout.nb_channels > channel_count else None,
                    self.info.rate,
                )
            item.pts = None
            fifo.write(item)
            if fifo.samples * channel_count >= _BLOCK_SAMPLES:
                yield from drain_fifo(is_last=False)
        yield from drain_fifo(is_last=True)
        if drift_resampler.is_active:
            yield drift_resampler.flush()

    def _generate_silence(self, duration_s: float | Fraction, dtype: DTypeLike) -> Iterator[Floats]:
        frame_count = round(duration_s * self.info.rate)
        check_gap_duration(frame_count / self.info.rate)
        block_size = _BLOCK_SAMPLES // self.info.channel_count
        for start in range(0, frame_count, block_size):
            yield np.zeros((min(block_size, frame_count - start), self.info.channel_count), dtype)
