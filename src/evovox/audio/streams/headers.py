"""Parses WAV, RF64, W64, AU and AIFF headers, whose stated size is often a placeholder."""

import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evovox.arrays import Array
from evovox.audio import riff
from evovox.audio.binary import AU_HEADER
from evovox.audio.pipes import PipeReader
from evovox.audio.riff import ByteOrder
from evovox.audio.sample_codecs import create_sample_decoder

SampleType = Literal["signed", "unsigned", "float", "mulaw", "alaw"]

_MAX_HEADER_SIZE = 1 << 24
# sox states 0x7F000000 in AIFF and 0x7FFFF000 in WAV, less a partial frame; arecord states
# 0x80000000, and FFmpeg 0xFFFFFFFF or 0.
_MIN_PLACEHOLDER_SIZE = 0x7EFF0000
_WAV_TYPES: dict[int, SampleType] = {1: "signed", 3: "float", 6: "alaw", 7: "mulaw"}
_DS64_DATA_SIZE = slice(8, 16)
_W64_HEADER_SIZE = 40
_W64_CHUNK_HEADER = struct.Struct("<4s12xQ")  # a GUID that starts with the name, and the total size
_W64_ALIGNMENT = 8
_AU_TYPES: dict[int, tuple[SampleType, int]] = {
    1: ("mulaw", 1),
    2: ("signed", 1),
    3: ("signed", 2),
    4: ("signed", 3),
    5: ("signed", 4),
    6: ("float", 4),
    7: ("float", 8),
    27: ("alaw", 1),
}
# Channel count, bit depth, the 80-bit rate's exponent and mantissa, and AIFF-C's compression type.
_AIFF_COMMON = struct.Struct(">H4xHHQ4s")
_AIFF_EXPONENT_BIAS = 16383 + 63
_AIFF_SOUND_HEADER = struct.Struct(">I4x")  # the offset of the first frame
_AIFF_TYPES: dict[bytes, tuple[SampleType, int | None]] = {
    **dict.fromkeys([b"none", b"twos", b"sowt", b"in24", b"in32"], ("signed", None)),
    b"fl32": ("float", 4),
    b"fl64": ("float", 8),
    b"ulaw": ("mulaw", 1),
    b"alaw": ("alaw", 1),
}


@dataclass(frozen=True)
class PcmFormat:
    """The layout of uncompressed, interleaved samples."""

    rate: int
    channel_count: int
    sample_type: SampleType
    sample_size: int  # in bytes
    byte_order: ByteOrder
    padding_size: int = 0  # unused most significant bytes, as in ALSA's S24_LE

    @property
    def frame_size(self) -> int:
        """The size in bytes of one sample of every channel."""
        return self.channel_count * self.sample_size

    @property
    def is_supported(self) -> bool:
        """Whether `decode` supports this layout."""
        sizes = {"signed": (1, 2, 3, 4, 8), "float": (4, 8)}.get(self.sample_type, (1,))
        return self.channel_count > 0 and self.sample_size in sizes

    def decode(self, data: bytes) -> Array:
        """Return whole frames as (frames, channels): int16 up to 16 bits, and else float32."""
        order = "<" if self.byte_order == "little" else ">"
        if self.sample_type == "float":
            with np.errstate(over="ignore", invalid="ignore"):
                samples = np.frombuffer(data, f"{order}f{self.sample_size}").astype(np.float32)
        elif self.sample_type == "signed":
            samples = self._decode_integers(data)
        else:
            encoding = "u8" if self.sample_type == "unsigned" else self.sample_type
            samples = create_sample_decoder(encoding)[0](data)
        return samples.reshape(-1, self.channel_count)

    def _decode_integers(self, data: bytes) -> Array:
        columns = np.frombuffer(data, np.uint8).reshape(-1, self.sample_size)
        if self.byte_order == "big":
            columns = columns[:, ::-1]
        size = 2 if self.sample_size <= 2 else 4
        significant = columns[:, : self.sample_size - self.padding_size][:, -size:]
        aligned = np.zeros((len(columns), size), np.uint8)
        aligned[:, size - significant.shape[1] :] = significant
        integers = aligned.view(f"<i{size}")
        return integers.astype(np.int16) if size == 2 else integers.astype(np.float32) / 2**31


@dataclass(frozen=True)
class StreamHeader:
    """The parsed header of a WAV, AU or AIFF stream. Sizes are in bytes."""

    pcm_format: PcmFormat | None  # None for a compressed codec
    size: int  # up to the first sample
    data_size: int | None  # None if the header has a placeholder
    wav_format: riff.WavFormat | None = None
    frame_count: int | None = None  # a compressed WAV's length without its padding


def peek_header(pipe: PipeReader) -> StreamHeader | None:
    """Parse the header at the start of `pipe` without consuming it.

    Returns:
        None for another container, or for a header that is incomplete.
    """
    head = pipe.peek(riff.HEADER_SIZE)
    with suppress(struct.error, OverflowError):
        if head.startswith(b".snd"):
            return _parse_au(pipe)
        if head.startswith(b"riff") or head[8:] == b"WAVE":
            return _parse_wav(pipe)
        if head[8:] in (b"AIFF", b"AIFC"):
            return _parse_aiff(pipe)
    return None


def _parse_wav(pipe: PipeReader) -> StreamHeader | None:
    byte_order: ByteOrder = "big" if pipe.peek(4) == b"RIFX" else "little"
    wav_format = None
    frame_count = None
    large_size = None
    is_w64 = pipe.peek(4) == b"riff"
    for chunk in _iterate_w64_chunks(pipe) if is_w64 else _iterate_chunks(pipe, byte_order):
        if chunk.name == b"fmt ":
            wav_format = riff.WavFormat.from_bytes(_peek_chunk(pipe, chunk), byte_order)
        elif chunk.name == b"fact":
            frame_count = int.from_bytes(_peek_chunk(pipe, chunk)[:4], byte_order)
        elif chunk.name == b"ds64":
            large_size = int.from_bytes(_peek_chunk(pipe, chunk)[_DS64_DATA_SIZE], "little")
        elif chunk.name == b"data" and wav_format and wav_format.channel_count:
            data_size = _exclude_placeholder(large_size or chunk.size)
            pcm_format = _get_wav_pcm_format(wav_format, byte_order)
            return StreamHeader(
                pcm_format, chunk.start, data_size, wav_format, data_size and frame_count
            )
    return None


def _get_wav_pcm_format(wav_format: riff.WavFormat, byte_order: ByteOrder) -> PcmFormat | None:
    if wav_format.tag not in _WAV_TYPES or not wav_format.bit_depth:
        return None
    sample_type = _WAV_TYPES[wav_format.tag]
    size = math.ceil(wav_format.bit_depth / 8)
    if (sample_type, size) == ("signed", 1):
        sample_type = "unsigned"
    padding = int(size == 3 and wav_format.block_size == 4 * wav_format.channel_count)
    pcm_format = PcmFormat(
        wav_format.rate, wav_format.channel_count, sample_type, size + padding, byte_order, padding
    )
    return pcm_format if pcm_format.is_supported else None


def _parse_au(pipe: PipeReader) -> StreamHeader | None:
    _, offset, size, encoding, rate, channel_count = AU_HEADER.unpack(pipe.peek(AU_HEADER.size))
    if (
        encoding not in _AU_TYPES
        or not channel_count
        or not AU_HEADER.size <= offset < _MAX_HEADER_SIZE
    ):
        return None
    pcm_format = PcmFormat(rate, channel_count, *_AU_TYPES[encoding], "big")
    return StreamHeader(pcm_format, offset, _exclude_placeholder(size))


def _parse_aiff(pipe: PipeReader) -> StreamHeader | None:
    pcm_format = None
    for chunk in _iterate_chunks(pipe, "big"):
        if chunk.name == b"COMM":
            fields = _AIFF_COMMON.unpack_from(_peek_chunk(pipe, chunk) + b"NONE")
            channel_count, bit_depth, exponent, mantissa, compression = fields
            if compression.lower() not in _AIFF_TYPES:
                return None
            sample_type, size = _AIFF_TYPES[compression.lower()]
            pcm_format = PcmFormat(
                round(math.ldexp(mantissa, exponent - _AIFF_EXPONENT_BIAS)),
                channel_count,
                sample_type,
                size or math.ceil(bit_depth / 8),
                "little" if compression == b"sowt" else "big",
            )
        elif chunk.name == b"SSND" and pcm_format and pcm_format.is_supported:
            content = pipe.peek(_AIFF_SOUND_HEADER.size, chunk.start)
            offset = _AIFF_SOUND_HEADER.size + _AIFF_SOUND_HEADER.unpack(content)[0]
            return StreamHeader(
                pcm_format, chunk.start + offset, _exclude_placeholder(chunk.size - offset)
            )
    return None


def _iterate_chunks(pipe: PipeReader, byte_order: ByteOrder) -> Iterator[riff.RiffChunk]:
    def read(offset: int, size: int) -> bytes:
        return pipe.peek(size, offset) if offset < _MAX_HEADER_SIZE else b""

    return riff.iterate_chunks(read, riff.HEADER_SIZE, byte_order)


def _iterate_w64_chunks(pipe: PipeReader) -> Iterator[riff.RiffChunk]:
    position = _W64_HEADER_SIZE
    while position < _MAX_HEADER_SIZE:
        header = pipe.peek(_W64_CHUNK_HEADER.size, position)
        if len(header) < _W64_CHUNK_HEADER.size:
            return
        name, total_size = _W64_CHUNK_HEADER.unpack(header)
        size = max(total_size - len(header), 0)
        yield riff.RiffChunk(name, position + len(header), size)
        position += len(header) + size + -size % _W64_ALIGNMENT


def _peek_chunk(pipe: PipeReader, chunk: riff.RiffChunk) -> bytes:
    return pipe.peek(min(chunk.size, _MAX_HEADER_SIZE), chunk.start)


def _exclude_placeholder(size: int) -> int | None:
    return size if 0 < size < _MIN_PLACEHOLDER_SIZE else None
