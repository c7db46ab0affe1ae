"""Parses the chunks of a WAV file, and finds the end of its audio.

The stated size is unreliable: a recorder that crashed or is still running understates it, and other
programs append non-audio data.
"""

import os
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from evovox.arrays import Floats
from evovox.audio.binary import read_at
from evovox.audio.pcm import to_float
from evovox.audio.sample_codecs import create_sample_decoder
from evovox.audio.sniffing import has_non_audio_signature, has_signature, is_text

ByteOrder = Literal["little", "big"]

HEADER_SIZE = 12
CHUNK_HEADER = struct.Struct("<4sI")
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000  # a writer that cannot seek states at least this size
_MAX_CHUNK_COUNT = 256
_MAX_FORMAT_SIZE = 64
_FORMAT_STRUCTS = {"little": struct.Struct("<HHIIHH"), "big": struct.Struct(">HHIIHH")}
_PCM_TAG = 1
_EXTENSIBLE_TAG = 0xFFFE
_SUBFORMAT_TAG = slice(24, 26)
_STATELESS_ENCODINGS = {(1, 8): "u8", (1, 16): "s16le", (3, 32): "f32le"}  # by tag and bit depth
_STATELESS_ENCODINGS |= {(6, 8): "alaw", (7, 8): "mulaw"}
_PROBE_SIZE = 1 << 16
_MAX_AUDIO_PEAK = 4
_MAX_AUDIO_RMS = 0.2  # random bytes have 0.3 as mu-law, and 0.58 as linear samples
_MIN_AUDIO_AUTOCORRELATION = 0.5  # at a lag of one sample


class RiffChunk(NamedTuple):
    """A chunk's four-character name, and the offset and size in bytes of its content."""

    name: bytes
    start: int
    size: int


class WavFormat(NamedTuple):
    """The fields of a `fmt ` chunk."""

    tag: int
    channel_count: int
    rate: int
    bytes_per_s: int
    block_size: int
    bit_depth: int

    @staticmethod
    def from_bytes(content: bytes, byte_order: ByteOrder = "little") -> "WavFormat":
        """Parse a chunk's content. The subformat of WAVE_FORMAT_EXTENSIBLE becomes the `tag`."""
        layout = _FORMAT_STRUCTS[byte_order]
        wav_format = WavFormat(*layout.unpack_from(content.ljust(layout.size, b"\0")))
        if wav_format.tag == _EXTENSIBLE_TAG:
            return wav_format._replace(tag=int.from_bytes(content[_SUBFORMAT_TAG], byte_order))
        return wav_format


@dataclass(frozen=True)
class WavInfo:
    """The structure of one WAV within a file.

    Attributes:
        format: The `fmt ` chunk, if there is one.
        stop: The offset after the last chunk. Another WAV or non-audio data can follow.
        chunks: All chunks, if there is a `data` chunk.
        is_size_understated: Whether the audio continues after the stated end.
        is_truncated: Whether the file ends before the stated end.
        frame_count: The `fact` chunk's length, which excludes a block codec's padding.
    """

    format: WavFormat | None
    stop: int
    chunks: tuple[RiffChunk, ...] = ()
    is_size_understated: bool = False
    is_truncated: bool = False
    frame_count: int | None = None


def is_wav(head: bytes) -> bool:
    """Return whether `head` starts with a little-endian RIFF WAVE header."""
    return head.startswith(b"RIFF") and head[8:HEADER_SIZE] == b"WAVE"


def iterate_chunks(
    read: Callable[[int, int], bytes], offset: int, byte_order: ByteOrder = "little"
) -> Iterator[RiffChunk]:
    """Yield consecutive RIFF or AIFF chunks, until a chunk header is incomplete.

    Args:
        read: Returns the bytes for an offset and a size.
        offset: The offset of the first chunk's header.
        byte_order: The byte order of the size fields.
    """
    while len(header := read(offset, CHUNK_HEADER.size)) == CHUNK_HEADER.size:
        size = int.from_bytes(header[4:], byte_order)
        yield RiffChunk(header[:4], offset + len(header), size)
        offset += len(header) + size + size % 2


def parse_wav(file: BinaryIO, start: int) -> WavInfo:
    """Parse the WAV whose RIFF header is at the offset `start` of `file`."""
    file_size = file.seek(0, os.SEEK_END)
    chunks: list[RiffChunk] = []
    wav_format = None
    frame_count = None
    read = partial(read_at, file)
    for chunk in islice(iterate_chunks(read, start + HEADER_SIZE), _MAX_CHUNK_COUNT):
        chunks.append(chunk)
        if chunk.name == b"fmt ":
            wav_format = WavFormat.from_bytes(read(chunk.start, min(chunk.size, _MAX_FORMAT_SIZE)))
        elif chunk.name == b"fact":
            frame_count = int.from_bytes(read(chunk.start, 4), "little")
        elif chunk.name == b"data":
            break
    else:
        return WavInfo(wav_format, file_size)
    data_stop = chunk.start + chunk.size
    if data_stop > file_size + 1:  # some writers count a padding byte that they omit
        is_placeholder = chunk.size >= _MIN_PLACEHOLDER_SIZE
        return WavInfo(wav_format, file_size, tuple(chunks), is_placeholder, not is_placeholder)
    stop = min(data_stop, file_size)
    for _ in range(_MAX_CHUNK_COUNT):
        trailing_chunk = _find_trailing_chunk(file, stop + (stop - start) % 2, file_size)
        trailing_chunk = trailing_chunk or _find_trailing_chunk(file, stop, file_size)
        if not trailing_chunk:
            break
        chunks.append(trailing_chunk)
        stop = min(trailing_chunk.start + trailing_chunk.size, file_size)
    if stop == data_stop < file_size - 1 and has_trailing_audio(file, wav_format, chunk):
        return WavInfo(wav_format, file_size, tuple(chunks), is_size_understated=True)
    stop = min(stop + (stop - start) % 2, file_size)
    return WavInfo(wav_format, stop, tuple(chunks), frame_count=frame_count)


def _find_trailing_chunk(file: BinaryIO, offset: int, file_size: int) -> RiffChunk | None:
    """Return the chunk at `offset` if its name and size are plausible, and it is no new WAV."""
    chunk = next(iterate_chunks(partial(read_at, file), offset), None)
    if not chunk or chunk.name == b"RIFF" or chunk.start + chunk.size > file_size + 1:
        return None
    return chunk if chunk.name.replace(b"_", b"a").rstrip().isalnum() else None


def has_trailing_audio(file: BinaryIO, wav_format: WavFormat | None, data: RiffChunk) -> bool:
    """Return whether the bytes after the `data` chunk of `file` continue its samples."""
    data_stop = data.start + data.size
    trailer = read_at(file, data_stop, _PROBE_SIZE)
    for head in (trailer, trailer[data.size % 2 :]):  # with and without a padding byte
        if has_signature(head) or has_non_audio_signature(head) or is_text(head):
            return False
    if not data.size:
        return True
    if not trailer.strip(b"\0"):  # padding, unless it is a long silence
        return any(block.strip(b"\0") for block in iter(lambda: file.read(_PROBE_SIZE), b""))
    if wav_format is None or (after := _decode_first_channel(trailer, wav_format)) is None:
        return True
    size = min(data.size, _PROBE_SIZE // wav_format.block_size * wav_format.block_size)
    before = _decode_first_channel(read_at(file, data_stop - size, size), wav_format)
    if not np.isfinite(after).all() or np.abs(after).max(initial=0) > _MAX_AUDIO_PEAK:
        return False
    if len(after) < 2 or before is None or not len(before):
        return False
    after = after - after.mean()
    is_correlated = after[1:] @ after[:-1] > _MIN_AUDIO_AUTOCORRELATION * (after @ after)
    max_rms = max(_MAX_AUDIO_RMS / 2, min(before.std(), _MAX_AUDIO_RMS))
    return bool(is_correlated or after.std() < max_rms)


def _decode_first_channel(content: bytes, wav_format: WavFormat) -> Floats | None:
    """Return None for a codec that cannot be decoded from an arbitrary offset."""
    sample_size = wav_format.bit_depth // 8
    frame_size = sample_size * wav_format.channel_count
    if not frame_size or wav_format.block_size != frame_size:
        return None
    frames = np.frombuffer(content[: len(content) // frame_size * frame_size], np.uint8)
    sample_bytes = frames.reshape(-1, frame_size)[:, :sample_size]
    if encoding := _STATELESS_ENCODINGS.get((wav_format.tag, wav_format.bit_depth)):
        decode, _ = create_sample_decoder(encoding)
        return to_float(decode(sample_bytes.tobytes()))
    if wav_format.tag != _PCM_TAG:
        return None
    return to_float(np.frombuffer(sample_bytes[:, -2:].tobytes(), "<i2"))  # the top 16 bits
