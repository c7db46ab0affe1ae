"""Selects the decoder for each file on a pipe, and joins their samples into one stream."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from evovox.arrays import Array
from evovox.audio.formats import check_format_limits
from evovox.audio.g72x import G721_WAV_TAG
from evovox.audio.pipes import PipeReader
from evovox.audio.sniffing import SIGNATURE_SIZE, has_signature
from evovox.audio.streams import flac
from evovox.audio.streams.blocks import DecodedBlock, WarningCallback, convert_blocks
from evovox.audio.streams.containers import decode_container
from evovox.audio.streams.headers import peek_header
from evovox.audio.streams.lengths import peek_id3_size, peek_mp4_index
from evovox.audio.streams.uncompressed import decode_uncompressed
from evovox.errors import InputError

_MAX_TAGS_SIZE = 4096
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")


class DecodedStream(NamedTuple):
    """Audio that is decoded as it arrives.

    Attributes:
        rate: The sample rate in Hz.
        channel_count: The number of channels.
        blocks: (frames, channel_count) samples, all int16 or all float32.
    """

    rate: int
    channel_count: int
    blocks: Iterator[Array]


def open_stream(
    pipe: PipeReader, name: str, can_reduce: bool, warn: WarningCallback
) -> DecodedStream | None:
    """Start to decode the file on `pipe`, and any that follow it.

    Args:
        pipe: Starts with a header.
        name: Prefixes errors and warnings.
        can_reduce: Whether to downmix and downsample if the format grows midway, or to raise.
        warn: Receives each distinct warning once, when its cause arrives.

    Returns:
        None if the file can only be read by seeking, or not at all. `pipe` is then unconsumed.

    Raises:
        InputError: The stream cannot be decoded correctly, or is outside the limits. Its blocks
            can raise it too.
    """
    warn_once = cache(lambda warning: warn(f"{name}: {warning}"))
    rates = []

    def decode_blocks() -> Iterator[Array]:
        try:
            blocks = _decode_files(pipe, can_reduce, warn_once)
            if first := next(blocks, None):
                check_format_limits(first.rate, first.samples.shape[1])
                rates.append(first.rate)
                yield first.samples[:0]
                yield from convert_blocks(first, blocks, can_reduce)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    samples = decode_blocks()
    empty = next(samples, None)
    return None if empty is None else DecodedStream(rates[0], empty.shape[1], samples)


def _decode_files(
    pipe: PipeReader, can_reduce: bool, warn: WarningCallback
) -> Iterator[DecodedBlock]:
    has_audio = False
    while True:
        block = None
        for block in _decode_file(pipe, can_reduce, warn):
            has_audio = True
            yield block
        if block is None or not has_signature(pipe.peek(SIGNATURE_SIZE)):
            break
    if has_audio and (size := pipe.skip_to_end()) > _MAX_TAGS_SIZE:
        warn(f"the {size} bytes after its stated end were left out")


def _decode_file(
    pipe: PipeReader, can_reduce: bool, warn: WarningCallback
) -> Iterator[DecodedBlock]:
    tag_size = peek_id3_size(pipe)
    if pipe.peek(len(flac.SIGNATURE), tag_size) == flac.SIGNATURE:
        pipe.skip(tag_size)
        return flac.decode_flac(pipe, warn)
    header = peek_header(pipe)
    if header and header.pcm_format:
        return decode_uncompressed(pipe, header, warn)
    if header and header.wav_format and header.wav_format.tag == G721_WAV_TAG:
        return iter(())  # FFmpeg's decoder alone gives the wrong samples
    is_complete = pipe.peek(4) == b"NIST"
    if pipe.peek(4, 4) in _FIRST_BOXES:
        index = peek_mp4_index(pipe)
        if index is None:
            return iter(())
        is_complete = b"mvex" not in index  # that box announces fragments
    return decode_container(pipe, header, is_complete, can_reduce, warn)
