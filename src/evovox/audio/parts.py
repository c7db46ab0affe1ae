"""Splits a concatenation of WAV or Ogg files into parts, and opens each as a container."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import av

from evovox.audio import riff
from evovox.audio.binary import OGG_FIRST_PAGE_FLAG, OGG_PAGE_HEADER, OGG_SIGNATURE, read_at
from evovox.audio.sniffing import get_whitelist_options, has_non_audio_signature

_PROBE_SIZE = 4096


@dataclass(frozen=True)
class FilePart:
    """A byte range of a file that holds one container or one headerless stream.

    Attributes:
        file: The open file, which all its parts share.
        start: The offset of the first byte.
        stop: The offset after the last byte.
        wav: The chunk structure, if the part is a WAV.
        demuxer: FFmpeg's name for a headerless stream. None detects the container.
        codec: The decoder, if FFmpeg can demux that stream only as bytes.
        options: Demuxer options that describe that stream.
    """

    file: BinaryIO
    start: int
    stop: int
    wav: riff.WavInfo | None = None
    demuxer: str | None = None
    codec: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)

    def open(self, **demuxer_options: str) -> Any:
        """Open the part as a PyAV container with an independent read position."""
        options = get_whitelist_options(self.demuxer) | dict(self.options) | demuxer_options
        if self.wav and self.wav.is_size_understated:
            options["ignore_length"] = "1"
        # A file object prevents FFmpeg from interpreting the file's name as a URL.
        return av.open(_PartFile(self), "r", self.demuxer, options)


class _PartFile(io.RawIOBase):
    """A read-only view of a part's byte range."""

    def __init__(self, part: FilePart) -> None:
        self._part = part
        self._size = part.stop - part.start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if origins[whence] + offset < 0:
            return -1  # FFmpeg's error value; a damaged header can cause a negative offset
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        remaining_size = max(self._size - self._position, 0)
        size = remaining_size if size < 0 else min(size, remaining_size)
        data = read_at(self._part.file, self._part.start + self._position, size) if size else b""
        self._position += len(data)
        return data


def get_demuxer_name(container: Any) -> str:
    """Return the first name of a PyAV container's format, such as `mov` for MP4."""
    return container.format.name.split(",")[0]


def find_parts(file: BinaryIO) -> tuple[list[FilePart], int]:
    """Split `file` into its concatenated WAVs or chained Ogg streams. Any other file is one part.

    Returns:
        The parts, and the number of bytes after the last WAV. That number is 0 if those bytes are
        padding, a tag or a known non-audio file, which need no warning.
    """
    size = file.seek(0, os.SEEK_END)
    head = read_at(file, 0, riff.HEADER_SIZE)
    if head.startswith(OGG_SIGNATURE):
        starts = _find_ogg_link_offsets(file)
        return [FilePart(file, *span) for span in zip(starts, [*starts[1:], size], strict=True)], 0
    if not riff.is_wav(head):
        return [FilePart(file, 0, size)], 0
    parts: list[FilePart] = []
    start = 0
    while riff.is_wav(read_at(file, start, riff.HEADER_SIZE)):
        wav = riff.parse_wav(file, start)
        parts.append(FilePart(file, start, wav.stop, wav))
        start = wav.stop
    trailer = read_at(file, start, _PROBE_SIZE)
    is_known = (
        not trailer.strip(b"\0") or trailer.startswith(b"ID3") or has_non_audio_signature(trailer)
    )
    return parts, 0 if is_known else size - start


def _find_ogg_link_offsets(file: BinaryIO) -> list[int]:
    """A link of a chain starts at a stream's first page, if the previous page is not one."""
    link_offsets = [0]
    offset = 0
    was_first_page = True
    while len(header := read_at(file, offset, OGG_PAGE_HEADER.size)) == OGG_PAGE_HEADER.size:
        _, flags, segment_count = OGG_PAGE_HEADER.unpack(header)
        is_first_page = bool(flags & OGG_FIRST_PAGE_FLAG)
        if is_first_page and not was_first_page:
            link_offsets.append(offset)
        was_first_page = is_first_page
        page_offset = offset
        offset += OGG_PAGE_HEADER.size + segment_count + sum(file.read(segment_count))
        if read_at(file, offset, len(OGG_SIGNATURE)) != OGG_SIGNATURE:  # a truncated page
            offset = _find_next_ogg_page(file, page_offset + 1)
    return link_offsets


def _find_next_ogg_page(file: BinaryIO, offset: int) -> int:
    while len(data := read_at(file, offset, _PROBE_SIZE)) >= OGG_PAGE_HEADER.size:
        if (index := data.find(OGG_SIGNATURE + b"\0")) >= 0:
            return offset + index
        offset += len(data) - len(OGG_SIGNATURE)
    return offset + len(data)
