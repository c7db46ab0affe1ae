"""Reads any audio file as float blocks, with the channels of all its tracks as columns."""

import os
import re
import stat
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import DTypeLike

from evovox.arrays import Floats
from evovox.audio import sniffing
from evovox.audio.binary import read_at
from evovox.audio.decoders import (
    DAMAGE_WARNING,
    MAX_PADDING_S,
    NO_DECODER_WARNING,
    scan_formats,
    select_decoder,
)
from evovox.audio.formats import MIN_RATE, RawFormat, check_format_limits, has_headerless_extension
from evovox.audio.headerless import open_headerless_part
from evovox.audio.parts import FilePart, find_parts, get_demuxer_name
from evovox.audio.pcm import SAMPLE_FORMATS, SampleFormat
from evovox.audio.tracks import AudioTrack, TrackInfo
from evovox.dsp.resampling import resample, resample_blocks
from evovox.errors import AudioWarning, InputError

_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+\.\d+)")  # Matroska's, per track


class NotAudioError(InputError):
    """The error for a file that contains no audio in any known format."""


class AudioReader(AbstractContextManager["AudioReader"]):
    """A block-wise reader of one file. Use as a context manager, and call `read_blocks` once.

    Args:
        path: The file, or only its name in messages if `file` is given.
        raw: The format, if the file is headerless and its extension does not determine it.
        file: An open, seekable file to read instead of `path`. The reader closes it.

    Attributes:
        path: The name of the file.
        parts: The containers in the file. There are several if files were concatenated.
        tracks: The audio tracks that have a decoder.
        rate: The highest sample rate of any track, in Hz. The others are resampled to it.
        channel_count: The number of channels of all tracks together.
        sample_format: The format that a lossless copy requires.
        duration_s: The duration that the headers state or that FFmpeg estimates.
        warnings: Messages about skipped or damaged audio. Complete after the last block.

    Raises:
        NotAudioError: The file contains no audio.
        InputError: The file cannot be read or decoded, or its format is outside the limits.
    """

    def __init__(
        self, path: str | PathLike[str], raw: RawFormat | None = None, file: BinaryIO | None = None
    ) -> None:
        self.path = Path(path)
        self.warnings: list[str] = []
        self.duration_s = 0.0
        self._stated_duration_s = 0.0  # of the parts whose header has an exact duration
        with ExitStack() as stack, self._prefix_errors_with_path():
            self._file = stack.enter_context(file or self._open_file())
            self.parts = self._find_parts(raw or RawFormat())
            self.tracks = self._find_tracks()
            self.rate = max(track.info.rate for track in self.tracks)
            self.channel_count = sum(track.info.channel_count for track in self.tracks)
            check_format_limits(self.rate, self.channel_count)
            stack.pop_all()
        sample_formats = (track.info.sample_format for track in self.tracks)
        self.sample_format: SampleFormat = max(sample_formats, key=SAMPLE_FORMATS.index)

    @property
    def is_exact(self) -> bool:
        """Whether a copy in `sample_format` is bit-exact. That of an MP3, for example, is not."""
        return all(
            track.info.is_lossless and track.info.rate == self.rate and not track.has_drift
            for track in self.tracks
        )

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def read_blocks(self, dtype: DTypeLike = np.float32) -> Iterator[Floats]:
        """Decode the file.

        Args:
            dtype: float32 or float64.

        Yields:
            (frames, channel_count) samples at `rate`, with full scale at 1.

        Raises:
            InputError: No audio can be decoded, or a sample is not finite.
        """
        frame_count = 0
        with self._prefix_errors_with_path():
            for block in self._read_all_tracks(dtype):
                if not np.isfinite(block).all():
                    raise InputError("it contains samples that are not finite (NaN or infinity)")
                frame_count += len(block)
                yield block
            if not any(track.codec_frame_count for track in self.tracks):
                is_damaged = any(track.is_damaged for track in self.tracks)
                raise InputError("none of its audio can be decoded" if is_damaged else "no audio")
        self._add_decoding_warnings(frame_count / self.rate)

    def emit_warnings(self) -> None:
        """Issue each of `warnings` as an `AudioWarning`."""
        for warning in self.warnings:
            warnings.warn(warning, AudioWarning, stacklevel=3)

    def _read_all_tracks(self, dtype: DTypeLike) -> Iterator[Floats]:
        if len(self.tracks) == 1:
            return self.tracks[0].read_blocks(0, dtype)
        starts_s = [track.find_start_s() for track in self.tracks]
        track_blocks = [
            resample_blocks(
                track.read_blocks(start_s - min(starts_s), dtype), track.info.rate, self.rate
            )
            for track, start_s in zip(self.tracks, starts_s, strict=True)
        ]
        channel_counts = [track.info.channel_count for track in self.tracks]
        return _stack_tracks(track_blocks, channel_counts, dtype)

    def _add_decoding_warnings(self, decoded_s: float) -> None:
        for track in self.tracks:
            if not track.codec_frame_count:
                self._add_warning(
                    f"nothing in track {track.info.index + 1} decodes, so it is silent"
                )
            if track.has_trailing_data:
                self._add_warning(f"the data after its stated end, {decoded_s:.2f} s, was left out")
        if (
            any(part.wav and part.wav.is_truncated for part in self.parts)
            or self._stated_duration_s - decoded_s > MAX_PADDING_S
            or any(track.is_damaged and track.codec_frame_count for track in self.tracks)
        ):
            self._add_warning(f"{DAMAGE_WARNING}; read {decoded_s:.2f} s of it")

    def _add_warning(self, warning: str) -> None:
        self.warnings.append(f"{self.path}: {warning}")

    @contextmanager
    def _prefix_errors_with_path(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(f"{self.path}: {error}") from None
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{self.path}: cannot be read ({error.strerror})") from None

    def _open_file(self) -> BinaryIO:
        mode = self.path.stat().st_mode
        if stat.S_ISDIR(mode):
            is_readable = os.access(self.path, os.R_OK)
            raise InputError("a directory" if is_readable else "a directory that cannot be listed")
        if not stat.S_ISREG(mode):
            raise InputError("not a regular file. For a pipe, specify - as the input.")
        return self.path.open("rb")

    def _find_parts(self, raw: RawFormat) -> list[FilePart]:
        head = read_at(self._file, 0, sniffing.SNIFF_SIZE)
        if not head:
            raise NotAudioError("no audio (the file is empty)")
        has_header = sniffing.is_container(head)
        if not has_header and (raw.encoding or has_headerless_extension(self.path)):
            if sniffing.is_text(head):
                raise NotAudioError("contains text, not audio")
            part, format_warnings = open_headerless_part(self._file, self.path, raw)
            for warning in format_warnings:
                self._add_warning(warning)
            return [part]
        parts, trailer_size = find_parts(self._file)
        try:
            parts[0].open().close()
        except (av.FFmpegError, OSError):
            remedy = " If it is audio without a header, specify --encoding and --rate."
            raise NotAudioError(
                f"not an audio file, or too damaged to read.{'' if has_header else remedy}"
            ) from None
        if trailer_size:
            self._add_warning(
                f"the {trailer_size} bytes after its end are not audio, and were left out"
            )
        if raw.specified_options:
            self._add_warning(f"has a header, so {raw.specified_options} did not apply")
        return parts

    def _find_tracks(self) -> list[AudioTrack]:
        infos: dict[int, TrackInfo] = {}
        readable_parts = []
        for part_number, part in enumerate(self.parts, 1):
            try:
                container = part.open()
            except av.FFmpegError:
                self._add_warning(f"part {part_number} is too damaged to read, and was left out")
                continue
            readable_parts.append(part)
            with container:
                streams = container.streams.audio
                check_format_limits(MIN_RATE, len(streams) or 1)
                for index, stream in enumerate(streams):
                    if decoder := select_decoder(part, stream):
                        info = _merge_infos(
                            infos.get(index), TrackInfo.from_decoder(index, decoder)
                        )
                        infos[index] = _merge_format_changes(info, part)
                    else:
                        self._add_warning(NO_DECODER_WARNING.format(track_number=index + 1))
                if streams:
                    self._add_duration(container, part)
        if not infos:
            if self.warnings:
                raise InputError("FFmpeg cannot decode its codec")
            raise NotAudioError("no audio")
        return [AudioTrack(readable_parts, info) for info in infos.values()]

    def _add_duration(self, container: Any, part: FilePart) -> None:
        stream = container.streams.audio[0]
        demuxer = get_demuxer_name(container)
        duration_s = float((stream.duration or 0) * stream.time_base)
        duration_s = duration_s or (container.duration or 0) / av.time_base
        self.duration_s += 2 * duration_s if part.codec else duration_s  # two samples per byte
        # For other formats, FFmpeg estimates the duration from the bit rate.
        is_stated = demuxer in ("mov", "flac", "aiff")
        is_stated &= (demuxer, stream.name) != ("aiff", "gsm")  # libsndfile states a wrong length
        if match := _DURATION_TAG.fullmatch(stream.metadata.get("DURATION", "")):
            hours, minutes, seconds = map(float, match.groups())
            start_s = float(max(stream.start_time or 0, _read_first_pts(stream)) * stream.time_base)
            duration_s = min(duration_s, 3600 * hours + 60 * minutes + seconds) - start_s
            is_stated = demuxer == "matroska"
        has_only_audio = len(container.streams) == len(container.streams.audio)
        is_stated |= demuxer == "matroska" and has_only_audio
        is_stated |= demuxer == "mp3" and bool(stream.start_time)  # only a LAME header sets it
        self._stated_duration_s += duration_s if is_stated else 0


def _read_first_pts(stream: Any) -> int:
    """FFmpeg's `start_time` is the container's for a stream that starts after the probed range."""
    with suppress(av.FFmpegError):  # the track reports damage when it is decoded
        return next(stream.container.demux(stream)).pts or 0
    return 0


def _merge_infos(earlier: TrackInfo | None, later: TrackInfo) -> TrackInfo:
    """Return a format that can represent two consecutive segments of one track."""
    if earlier is None:
        return later
    return replace(
        max(earlier, later, key=lambda info: info.channel_count),
        rate=max(earlier.rate, later.rate),
        sample_format=max(earlier.sample_format, later.sample_format, key=SAMPLE_FORMATS.index),
        is_lossless=earlier.is_lossless and later.is_lossless and earlier.rate == later.rate,
    )


def _merge_format_changes(info: TrackInfo, part: FilePart) -> TrackInfo:
    """Increase the rate and the channel count to the maxima of the track's frames in `part`."""
    if info.is_lossless:
        return info
    with part.open() as container:
        for decoder in scan_formats(container.streams.audio[info.index]):
            info = _merge_infos(info, TrackInfo.from_decoder(info.index, decoder))
    return info


def _stack_tracks(
    tracks: list[Iterator[Floats]], channel_counts: list[int], dtype: DTypeLike
) -> Iterator[Floats]:
    """Stack the tracks' blocks as columns. A track that ends early is padded with silence."""
    buffers = [np.zeros((0, channel_count), dtype) for channel_count in channel_counts]
    while True:
        buffers = [
            buffer if len(buffer) else next(filter(len, track), buffer)
            for buffer, track in zip(buffers, tracks, strict=True)
        ]
        frame_count = min(filter(None, map(len, buffers)), default=0)
        if not frame_count:
            return
        yield np.hstack(
            [
                np.pad(buffer[:frame_count], ((0, 0 if len(buffer) else frame_count), (0, 0)))
                for buffer in buffers
            ]
        )
        buffers = [buffer[frame_count:] for buffer in buffers]


def read_audio(
    path: str | PathLike[str], rate: int | None = None, raw: RawFormat | None = None
) -> tuple[Floats, int]:
    """Read a whole audio file. Damaged or skipped audio is reported as an `AudioWarning`.

    Args:
        path: An audio or video file. The channels of all its audio tracks are returned.
        rate: The sample rate in Hz to resample to. None keeps the file's.
        raw: The format, if the file is headerless and its extension does not determine it.

    Returns:
        (frames, channels) float32 samples with full scale at 1, and their sample rate in Hz.

    Raises:
        InputError: The file cannot be read, contains no audio, or is outside the format limits.
    """
    with AudioReader(path, raw) as reader:
        samples = np.concatenate(list(reader.read_blocks()))
    reader.emit_warnings()
    return resample(samples, reader.rate, rate or reader.rate), rate or reader.rate


def select_loudest_channel(samples: Floats) -> Floats:
    """Return the column of (frames, channels) `samples` with the highest variance.

    A downmix could superimpose two speakers, or cancel a signal in opposite phase.
    """
    return np.ascontiguousarray(samples[:, samples.var(axis=0).argmax()])
