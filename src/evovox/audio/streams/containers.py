"""Decodes a compressed or multiplexed stream through FFmpeg, with all tracks as channels."""

import io
from collections.abc import Iterator
from itertools import chain

import av

from evovox.audio import riff
from evovox.audio.binary import OGG_FIRST_PAGE_FLAG, OGG_PAGE_HEADER, OGG_SIGNATURE
from evovox.audio.decoders import DAMAGE_WARNING, trim_padding
from evovox.audio.parts import FilePart
from evovox.audio.pipes import PipeReader
from evovox.audio.sniffing import get_whitelist_options
from evovox.audio.streams.blocks import DecodedBlock, WarningCallback
from evovox.audio.streams.headers import StreamHeader
from evovox.audio.streams.lengths import peek_mp3_sample_count
from evovox.audio.streams.tracks import join_tracks, open_tracks

_DEMUXER_OPTIONS = get_whitelist_options() | {
    "analyzeduration": "500000",  # in microseconds; by default FFmpeg waits for 5 s of audio
    "fpsprobesize": "0",
    "max_size": "1024",  # bytes in a packet of WAV
}
_MAX_REPLAY_SIZE = 1 << 25


class _PipeFile:
    """A non-seekable file for FFmpeg that buffers its bytes for a replay if opening fails."""

    def __init__(self, pipe: PipeReader) -> None:
        self._pipe = pipe
        self.replay_buffer: bytearray | None = bytearray()
        self._error: BaseException | None = None

    def read(self, size: int) -> bytes:
        if self._error:
            return b""
        try:
            data = self._read_from_pipe(size)
        except BaseException as error:  # FFmpeg's callback would drop a KeyboardInterrupt
            self._error = error
            return b""
        if self.replay_buffer is not None:
            self.replay_buffer += data
            if len(self.replay_buffer) > _MAX_REPLAY_SIZE:
                self.replay_buffer = None
        return data

    def raise_read_error(self) -> None:
        if self._error:
            raise self._error

    def _read_from_pipe(self, size: int) -> bytes:
        return self._pipe.read(size)


class _OggLinkFile(_PipeFile):
    """Ends before the next link of a chain, whose codec or rate FFmpeg could not follow."""

    def __init__(self, pipe: PipeReader) -> None:
        super().__init__(pipe)
        self._remaining_size = 0  # of the current page
        self._has_audio_pages = False

    def _read_from_pipe(self, size: int) -> bytes:
        if not self._remaining_size:
            header = self._pipe.peek(OGG_PAGE_HEADER.size).ljust(OGG_PAGE_HEADER.size, b"\0")
            signature, flags, segment_count = OGG_PAGE_HEADER.unpack(header)
            if signature != OGG_SIGNATURE:  # damage: pass it on, up to the next page
                self._remaining_size = (header + OGG_SIGNATURE).index(OGG_SIGNATURE[:1], 1)
            elif flags & OGG_FIRST_PAGE_FLAG and self._has_audio_pages:
                return b""
            else:
                self._has_audio_pages |= not flags & OGG_FIRST_PAGE_FLAG
                segment_sizes = self._pipe.peek(segment_count, OGG_PAGE_HEADER.size)
                self._remaining_size = OGG_PAGE_HEADER.size + segment_count + sum(segment_sizes)
        data = self._pipe.read(min(size, self._remaining_size))
        self._remaining_size -= len(data)
        return data


def decode_container(
    pipe: PipeReader,
    header: StreamHeader | None,
    is_complete: bool,
    can_reduce: bool,
    warn: WarningCallback,
) -> Iterator[DecodedBlock]:
    """Consume `pipe`, and yield its samples. If nothing decodes, leave `pipe` as it was.

    Args:
        pipe: Starts with a container's header.
        header: The parsed header, if it is a WAV's.
        is_complete: Whether the header indexes the whole file, so that its duration is exact.
        can_reduce: Whether to downmix and downsample if a track's format grows midway.
        warn: Receives each warning.

    Raises:
        InputError: The stream cannot be decoded correctly, or is outside the limits.
    """
    head = pipe.peek(header.size if header else riff.HEADER_SIZE)
    wav = riff.WavInfo(header.wav_format, len(head)) if header else None
    part = FilePart(io.BytesIO(head), 0, len(head), wav)
    options = _DEMUXER_OPTIONS | ({"ignore_length": "1"} if header and not header.data_size else {})
    sample_count = header.frame_count if header else peek_mp3_sample_count(pipe)
    file = _OggLinkFile(pipe) if head.startswith(OGG_SIGNATURE) else _PipeFile(pipe)
    try:
        with av.open(file, "r", options=options) as container:
            tracks = open_tracks(container, part, can_reduce, warn)
            blocks = join_tracks(container, tracks, warn) if tracks else iter(())
            duration_s = None
            if tracks and sample_count:
                duration_s = sample_count / tracks[0].rate
            elif tracks and is_complete:
                duration_s = max(
                    float((stream.duration or 0) * stream.time_base)
                    for stream in container.streams.audio
                )
            for block in _trim_blocks(blocks, duration_s) if duration_s else blocks:
                file.replay_buffer = None
                yield block
    except av.FFmpegError:
        if file.replay_buffer is None:
            warn(DAMAGE_WARNING)
    file.raise_read_error()
    pipe.unread(bytes(file.replay_buffer or b""))


def _trim_blocks(blocks: Iterator[DecodedBlock], duration_s: float) -> Iterator[DecodedBlock]:
    if first := next(blocks, None):
        arrays = (block.samples for block in chain([first], blocks))
        for samples in trim_padding(arrays, round(duration_s * first.rate), first.rate):
            yield DecodedBlock(first.rate, samples)
