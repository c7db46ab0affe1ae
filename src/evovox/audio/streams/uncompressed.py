"""Decodes the samples of a WAV, AU or AIFF stream packet by packet."""

import io
import re
from collections.abc import Iterator

from evovox.audio import riff
from evovox.audio.decoders import DAMAGE_WARNING
from evovox.audio.pipes import PipeReader
from evovox.audio.sniffing import SIGNATURE_SIZE, has_signature
from evovox.audio.streams.blocks import DecodedBlock, WarningCallback
from evovox.audio.streams.headers import StreamHeader

_NEXT_WAV = re.compile(rb"RIFF.{4}WAVEfmt ", re.DOTALL)
_NEXT_WAV_SIZE = 16
_NEXT_WAV_PREFIX = re.compile(rb"R(I(F(F.{0,11})?)?)?\Z", re.DOTALL)
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_]{2}[A-Za-z0-9_ ]")
_MAX_TRAILING_CHUNK_SIZE = 1 << 24
_PROBE_SIZE = 4096


def decode_uncompressed(
    pipe: PipeReader, header: StreamHeader, warn: WarningCallback
) -> Iterator[DecodedBlock]:
    """Consume one file of `pipe`, and yield its samples. The first block is empty."""
    pcm_format = header.pcm_format
    assert pcm_format
    pipe.skip(header.size)
    yield DecodedBlock(pcm_format.rate, pcm_format.decode(b""))
    remainder = b""
    for packet in _read_data(pipe, header, warn):
        data = remainder + packet
        size = len(data) - len(data) % pcm_format.frame_size
        remainder = data[size:]
        yield DecodedBlock(pcm_format.rate, pcm_format.decode(data[:size]))


def _read_data(pipe: PipeReader, header: StreamHeader, warn: WarningCallback) -> Iterator[bytes]:
    if header.data_size is not None:
        remaining_size = header.data_size
        tail = b""
        while remaining_size and (packet := pipe.read(remaining_size)):
            remaining_size -= len(packet)
            tail = (tail + packet)[-_PROBE_SIZE:]
            yield packet
        if remaining_size > 1:  # some writers count a padding byte that they omit
            warn(DAMAGE_WARNING)
        if remaining_size or _skip_trailer(pipe, header) or not _is_understated(pipe, header, tail):
            return
    yield from _read_until_next_wav(pipe)


def _skip_trailer(pipe: PipeReader, header: StreamHeader) -> bool:
    """Skip the chunks after the samples. Return whether they, or a new file, confirm the end."""
    byte_order: riff.ByteOrder = "little" if header.wav_format else "big"
    padding = (header.data_size or 0) % 2
    is_confirmed = False
    while True:
        padding *= pipe.peek(1) == b"\0"
        head = pipe.peek(SIGNATURE_SIZE, padding)
        size = int.from_bytes(head[4:8], byte_order)
        if not head or has_signature(head):
            pipe.skip(padding)
            return True
        if not _CHUNK_NAME.fullmatch(head[:4]) or size > _MAX_TRAILING_CHUNK_SIZE:
            return is_confirmed
        pipe.skip(padding + riff.CHUNK_HEADER.size + size)
        padding = size % 2
        is_confirmed = True


def _is_understated(pipe: PipeReader, header: StreamHeader, tail: bytes) -> bool:
    """A writer that cannot seek may state the size of its first packet, or a guess."""
    if not header.wav_format or not header.pcm_format:
        return False
    tail = tail[len(tail) % header.pcm_format.frame_size :]
    trailer = pipe.peek(_PROBE_SIZE)
    if len(trailer) == _PROBE_SIZE and not trailer.strip(b"\0"):
        return True  # digital silence, which may last for any time
    data = riff.RiffChunk(b"data", 0, len(tail))
    return riff.has_trailing_audio(io.BytesIO(tail + trailer), header.wav_format, data)


def _read_until_next_wav(pipe: PipeReader) -> Iterator[bytes]:
    """A recorder that is restarted into the same pipe writes a new header."""
    while packet := pipe.read():
        prefix = _NEXT_WAV_PREFIX.search(packet, max(len(packet) - _NEXT_WAV_SIZE + 1, 0))
        if prefix and prefix.start():  # the next packet decides whether a header starts there
            pipe.unread(prefix[0])
            packet = packet[: prefix.start()]
        elif prefix:
            pipe.unread(packet)
            if _NEXT_WAV.match(pipe.peek(_NEXT_WAV_SIZE)):
                return
            packet = pipe.read(1)
        if match := _NEXT_WAV.search(packet):
            pipe.unread(packet[match.start() :])
            yield packet[: match.start()]
            return
        yield packet
