"""Writes audio files atomically, in the format that the extension selects."""

import io
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from evovox.arrays import Array, Floats
from evovox.audio.encoders import TrackEncoder, get_encoder_class
from evovox.audio.muxing import EncoderOutput, encode_and_mux, encode_blocks, mux_packets
from evovox.audio.output_formats import (
    CodecSettings,
    OutputFormat,
    get_output_format,
    select_codec_settings,
)
from evovox.audio.packets import PacketSpool, TrackCopier
from evovox.audio.parts import get_demuxer_name
from evovox.audio.pcm import SampleFormat
from evovox.audio.reading import AudioReader
from evovox.audio.remux import StreamCopier
from evovox.audio.tracks import AudioTrack, TrackInfo
from evovox.errors import InputError
from evovox.permissions import PUBLIC, ReadPermissions
from evovox.storage import write_atomically

_SAMPLE_FORMATS_BY_BITS: dict[int, SampleFormat] = {16: "s16", 24: "s24", 32: "f32"}
# `max_interleave_delta` bounds what the muxer buffers of other streams while one has no packet.
_MUXER_OPTIONS = {"fflags": "+bitexact", "max_interleave_delta": str(3 * av.time_base)}
_DEMUXERS_BY_MUXER = {"mp3": "mp3", "ogg": "ogg", "opus": "ogg", "mp4": "mov", "mov": "mov"}
_DEMUXERS_BY_MUXER |= {"matroska": "matroska", "webm": "matroska"}


@dataclass(frozen=True)
class WriteResult:
    """What an output file preserves of its samples and its source.

    Attributes:
        is_exact: Whether the encoded tracks store their samples losslessly.
        dropped_items: Descriptions of what the source has and the output lacks.
        copied_channels: The channels (from 1) whose packets were copied without re-encoding.
        codec_changes: A message for each track whose codec differs from the source's.
    """

    is_exact: bool
    dropped_items: list[str]
    copied_channels: list[int]
    codec_changes: list[str]


@dataclass
class _OutputTrack:
    info: TrackInfo
    source: AudioTrack | None
    channel_numbers: range  # from 1, among the channels of all tracks
    settings: CodecSettings | InputError  # the error is raised only if the track is not copied
    is_copied: bool  # provisional until the last block

    def create_encoder(self, rate: int) -> TrackEncoder:
        if isinstance(self.settings, InputError):
            raise self.settings
        encoder_class = get_encoder_class(self.settings)
        return encoder_class(self.settings, rate, self.info.channel_count, self.source)


def write_audio(path: str | PathLike[str], samples: Floats, rate: int, bits: int = 16) -> None:
    """Write samples to a file.

    Args:
        path: The output file. Its extension selects the format.
        samples: (frames,) or (frames, channels) floats with full scale at 1.
        rate: Their sample rate in Hz.
        bits: 16, 24, or 32 for floating point. A format with fewer bits uses its maximum.

    Raises:
        InputError: The format is unknown, or cannot hold the audio.
    """
    samples = np.asarray(samples, np.float32).reshape(len(samples), -1)
    info = TrackInfo.from_pcm(rate, samples.shape[1], _SAMPLE_FORMATS_BY_BITS[bits])
    write_blocks(Path(path), [samples], rate, info)


def write_blocks(
    path: Path,
    blocks: Iterable[Array],
    rate: int,
    source: AudioReader | TrackInfo | None = None,
    permissions: ReadPermissions = PUBLIC,
    destination_path: Path | None = None,
    get_changed_channels: Callable[[], Collection[int]] | None = None,
) -> WriteResult:
    """Write a stream of blocks to a file, in bounded memory.

    Args:
        path: The output file. Its extension selects the format.
        blocks: (frames, channels) int16 or float samples, with the channels of all tracks.
        rate: Their sample rate in Hz.
        source: The origin of the blocks. A reader's tracks, tags, chapters, video and subtitles are
            preserved. None means 16-bit PCM, and requires at least one block.
        permissions: Who may read the output.
        destination_path: A file to write in place. `path` then only selects the format.
        get_changed_channels: Called after the last block, it returns the channels (from 1) that
            differ from the reader's. A lossy track without one is copied if the format allows it.

    Raises:
        InputError: The format is unknown, or cannot hold the audio.
    """
    output_format = get_output_format(path)
    if source is None:
        blocks = iter(blocks)
        first_block = next(blocks)
        blocks = chain([first_block], blocks)
        source = TrackInfo.from_pcm(rate, first_block.shape[1])
    reader = source if isinstance(source, AudioReader) else None
    tracks = _plan_tracks(path, source, rate, may_copy=get_changed_channels is not None)
    dropped_items = []
    if reader and len(tracks) < len(reader.tracks):
        dropped_items.append(f"{len(reader.tracks)} separate tracks (they became its channels)")
    destination = (
        nullcontext(destination_path) if destination_path else write_atomically(path, permissions)
    )
    with destination as scratch_path, ExitStack() as stack, _translate_muxer_errors(path):
        copier = stack.enter_context(StreamCopier(reader, output_format, rate)) if reader else None
        options = output_format.options | _MUXER_OPTIONS | (copier.muxer_options if copier else {})
        open_output = partial(
            av.open, f"file:{scratch_path}", "w", output_format.muxer, container_options=options
        )
        if reader and copier and get_changed_channels and any(track.is_copied for track in tracks):
            spools = [PacketSpool(stack.enter_context(tempfile.TemporaryFile())) for _ in tracks]
            _encode_to_spools(tracks, spools, blocks, rate, output_format)
            _confirm_copies(tracks, get_changed_channels())
            if all(track.is_copied for track in tracks) and _is_same_format(reader, path):
                reader.parts[0].file.seek(0)
                with scratch_path.open("wb") as file:
                    shutil.copyfileobj(reader.parts[0].file, file)
                return _summarise_tracks(tracks, rate, output_format, dropped_items)
            for track in tracks:
                track.is_copied &= _can_remux(track.source, output_format)
            with open_output() as output:
                _remux_tracks(output, tracks, spools, rate, reader, copier)
        else:
            with open_output() as output:
                encoders = [track.create_encoder(rate) for track in tracks]
                encode_and_mux(output, encoders, blocks, rate, copier)
        dropped_items += copier.finalise_file(scratch_path) if copier else []
    return _summarise_tracks(tracks, rate, output_format, dropped_items)


def write_flac(file: BinaryIO, samples: Floats, rate: int) -> None:
    """Write (frames,) samples at `rate` Hz to an open file, as 16-bit mono FLAC."""
    with av.open(file, "w", "flac", container_options={"fflags": "+bitexact"}) as output:
        encoder = TrackEncoder(CodecSettings("flac", rate, "mono", "s16"), rate, 1, None)
        encode_and_mux(output, [encoder], [samples[:, None]], rate, None)


def _plan_tracks(
    path: Path, source: AudioReader | TrackInfo, rate: int, may_copy: bool
) -> list[_OutputTrack]:
    output_format = get_output_format(path)
    inputs: list[tuple[TrackInfo, AudioTrack | None]]
    if isinstance(source, TrackInfo):
        inputs = [(source, None)]
    elif output_format.supports_tracks or len(source.tracks) == 1:
        needs_bit_rate = output_format.lossy_source_codec in ("mp3", "aac", "opus")
        inputs = [
            (track.measure_bit_rate() if needs_bit_rate else track.info, track)
            for track in source.tracks
        ]
    else:
        info = TrackInfo.from_pcm(source.rate, source.channel_count, source.sample_format)
        inputs = [(info, None)]
    tracks = []
    first_channel = 1
    for info, source_track in inputs:
        is_copied = may_copy and rate == source.rate and info.codec in output_format.copied_codecs
        settings: CodecSettings | InputError
        try:
            settings = select_codec_settings(path, info, rate)
        except InputError as error:
            if not is_copied:
                raise
            settings = error
        channel_numbers = range(first_channel, first_channel + info.channel_count)
        tracks.append(_OutputTrack(info, source_track, channel_numbers, settings, is_copied))
        first_channel += info.channel_count
    return tracks


def _encode_to_spools(
    tracks: list[_OutputTrack],
    spools: list[PacketSpool],
    blocks: Iterable[Array],
    rate: int,
    output_format: OutputFormat,
) -> None:
    """The header states each track's codec, but only the last block decides which are copied."""
    with av.open(io.BytesIO(), "w", output_format.muxer) as unused_output:
        outputs = []
        for track, spool in zip(tracks, spools, strict=True):
            if isinstance(track.settings, CodecSettings):
                encoder = track.create_encoder(rate)
                encoder.add_stream(unused_output).codec_context.open()
                encoder.set_start_time(0)
                outputs.append(
                    EncoderOutput(encoder, track.channel_numbers.start - 1, spool.write_packets)
                )
        encode_blocks(outputs, blocks, rate)


def _confirm_copies(tracks: list[_OutputTrack], changed_channels: Collection[int]) -> None:
    for track in tracks:
        is_changed = any(number in changed_channels for number in track.channel_numbers)
        track.is_copied &= not is_changed and not (track.source and track.source.is_damaged)


def _is_same_format(reader: AudioReader, path: Path) -> bool:
    """Return whether a byte copy is a valid output. It preserves concatenations and edit lists."""
    with reader.parts[0].open() as container:
        demuxer = get_demuxer_name(container)
    output_format = get_output_format(path)
    if demuxer != _DEMUXERS_BY_MUXER.get(output_format.muxer):
        return False
    # One demuxer reads several formats with tracks, and a remux repairs a truncated index.
    has_same_suffix = reader.path.suffix.lower() == path.suffix.lower()
    return not output_format.supports_tracks or (has_same_suffix and not reader.warnings)


def _can_remux(track: AudioTrack | None, output_format: OutputFormat) -> bool:
    if not track or len(track.parts) > 1 or track.has_format_changes or track.has_inner_cuts:
        return False
    with track.parts[0].open() as container:
        if not container.streams.audio[track.info.index].codec_context.sample_rate:
            return False  # it starts after the probed range, so its packets have no durations
    needs_timestamps = track.has_gaps or track.has_drift
    return output_format.supports_tracks or not needs_timestamps


def _remux_tracks(
    output: Any,
    tracks: list[_OutputTrack],
    spools: list[PacketSpool],
    rate: int,
    reader: AudioReader,
    copier: StreamCopier,
) -> None:
    origin_s = min(track.find_start_s() for track in reader.tracks)
    with ExitStack() as stack:
        sources = [
            stack.enter_context(TrackCopier(track.source, origin_s))
            if track.is_copied and track.source
            else track.create_encoder(rate)
            for track in tracks
        ]
        copier.add_streams(output, [source.add_stream for source in sources])
        packets = [
            source.read_packets(copier.audio_start_s)
            if isinstance(source, TrackCopier)
            else spool.read_packets(source.stream, copier.audio_start_s)
            for source, spool in zip(sources, spools, strict=True)
        ]
        mux_packets(output, packets, copier)


@contextmanager
def _translate_muxer_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise InputError(
            f"{path}: this format cannot hold its streams ({error.strerror}). Use .mkv or .wav."
        ) from None


def _summarise_tracks(
    tracks: list[_OutputTrack], rate: int, output_format: OutputFormat, dropped_items: list[str]
) -> WriteResult:
    is_exact = True
    copied_channels: list[int] = []
    losses = []
    codec_changes = []
    for track in tracks:
        info, settings = track.info, track.settings
        if track.is_copied or isinstance(settings, InputError):
            copied_channels += track.channel_numbers
            continue
        is_exact &= settings.is_lossless and settings.sample_format == info.sample_format
        if settings.is_lossless and settings.sample_format != info.sample_format:
            losses.append(
                f"{info.sample_format[1:]}-bit samples (it has {settings.sample_format[1:]})"
            )
        if settings.rate < rate:
            losses.append(f"the rate of {rate} Hz (it has {settings.rate})")
        # The extension of a single-track lossless format already implies the codec.
        is_implied = settings.is_lossless and not output_format.supports_tracks
        if track.source and settings.codec != info.codec and not is_implied:
            name = f"track {info.index + 1}" if len(tracks) > 1 else "the audio"
            codec_changes.append(
                f"the codec of {name} changed from {info.codec} to {settings.codec}"
            )
    dropped_items = list(dict.fromkeys(losses + dropped_items))
    return WriteResult(is_exact, dropped_items, copied_channels, codec_changes)
