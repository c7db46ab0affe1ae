"""Decodes a FLAC stream frame by frame. FFmpeg's parser would buffer ten frames, or seconds."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import av
import numpy as np

from evovox.audio.decoders import DAMAGE_WARNING
from evovox.audio.pipes import PipeReader
from evovox.audio.streams.blocks import DecodedBlock, FrameConverter, WarningCallback
from evovox.errors import InputError

SIGNATURE = b"fLaC"
_BLOCK_HEADER_SIZE = 4
_LAST_BLOCK_FLAG = 0x80
_STREAMINFO_SIZE = 34
_NEXT_STREAM = re.compile(SIGNATURE + rb"[\x00\x80]\x00\x00\x22")
# RFC 9639, section 9.1: the sync code, then a valid block size, channel code and reserved bit.
_CHANNEL_BYTES = re.escape(bytes(range(0, 0xB0, 2)))
_BOUNDARY = re.compile(
    rb"(?=\xff[\xf8\xf9][\x10-\xff][" + _CHANNEL_BYTES + rb"]|" + _NEXT_STREAM.pattern + b")"
)
# An incomplete boundary, or an ID3v1 tag.
_SUFFIX = re.compile(rb"(\xff([\xf8\xf9].?)?|f(L(a(C.{0,3})?)?)?|TAG.{125})\Z", re.DOTALL)
_MAX_SUFFIX_SIZE = 128
_MAX_FALSE_BOUNDARIES = 32  # sync codes that occur inside one frame
_MAX_FRAME_SIZE = 1 << 22  # 65535 samples of 8 channels at 32 bits take half of it


def decode_flac(pipe: PipeReader, warn: WarningCallback) -> Iterator[DecodedBlock]:
    """Consume one FLAC file of `pipe`, and yield each frame as soon as it is complete.

    Raises:
        InputError: The stream's header is damaged.
    """
    decoder = _open_decoder(pipe)
    converter = FrameConverter()
    buffer = b""
    has_ended = False
    last_block = None
    while not _NEXT_STREAM.match(buffer):
        frame, frame_size, boundary_offsets = _decode_first_frame(decoder, buffer)
        if frame:
            yield (last_block := converter.convert(frame))
            buffer = buffer[frame_size:]
        elif boundary_offsets and (has_ended or len(boundary_offsets) == _MAX_FALSE_BOUNDARIES):
            warn(DAMAGE_WARNING)
            if last_block and _BOUNDARY.match(buffer):  # silence preserves the timing
                yield last_block._replace(samples=np.zeros_like(last_block.samples))
            buffer = buffer[boundary_offsets[0] :]
        elif has_ended:
            if _BOUNDARY.match(buffer):
                warn(DAMAGE_WARNING)
            return
        else:
            packet = pipe.read()
            has_ended = not packet
            buffer = buffer[-_MAX_FRAME_SIZE:] + packet
    pipe.unread(buffer)


def _open_decoder(pipe: PipeReader) -> Any:
    pipe.skip(len(SIGNATURE))
    decoder: Any = av.CodecContext.create("flac", "r")
    decoder.extradata = pipe.peek(_STREAMINFO_SIZE, _BLOCK_HEADER_SIZE)
    decoder.thread_count = 1
    decoder.options = {"err_detect": "crccheck+explode"}
    while header := pipe.peek(_BLOCK_HEADER_SIZE):
        pipe.skip(_BLOCK_HEADER_SIZE + int.from_bytes(header[1:], "big"))
        if header[0] & _LAST_BLOCK_FLAG:
            break
    try:
        decoder.open()
    except av.FFmpegError:
        raise InputError("its FLAC header is damaged") from None
    return decoder


def _decode_first_frame(decoder: Any, buffer: bytes) -> tuple[Any, int, list[int]]:
    """Return the frame or None, its size in bytes, and the boundaries at which it does not end."""
    offsets: list[int] = []
    for boundary in islice(_BOUNDARY.finditer(buffer, 1), _MAX_FALSE_BOUNDARIES):
        if frame := _try_decode(decoder, buffer[: boundary.start()]):
            return frame, boundary.start(), offsets
        offsets.append(boundary.start())
    # The first bytes of the next frame are no boundary yet, and must stay in the buffer.
    if (suffix := _SUFFIX.search(buffer[-_MAX_SUFFIX_SIZE:])) and (
        frame := _try_decode(decoder, buffer[: -len(suffix[0])])
    ):
        return frame, len(buffer) - len(suffix[0]), offsets
    return _try_decode(decoder, buffer), len(buffer), offsets


def _try_decode(decoder: Any, data: bytes) -> Any:
    """A frame states no size, so only its checksum tells whether `data` holds a whole one."""
    if not _BOUNDARY.match(data):
        return None
    try:
        return next(iter(decoder.decode(av.Packet(data))), None)
    except av.FFmpegError:
        return None
