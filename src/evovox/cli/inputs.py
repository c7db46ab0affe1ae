"""Opens a file or standard input as blocks of samples."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evovox.audio.formats import RawFormat
from evovox.audio.pcm import to_float
from evovox.audio.pipes import PipeReader
from evovox.audio.reading import AudioReader
from evovox.audio.streams.decoding import DecodedStream, open_stream
from evovox.cli.options import PIPE_NAME
from evovox.cli.terminal import print_message
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.errors import InputError


def open_standard_input(
    raw: RawFormat, on_read: Callable[[bytes], object] = lambda data: None
) -> PipeReader:
    """Wait for the first bytes of standard input, and return a reader for it.

    Args:
        raw: The format of headerless input. With an encoding, MP3 frames are not searched for.
        on_read: Receives every input byte once, in order.
    """
    return PipeReader(sys.stdin.buffer, bool(raw.encoding), on_read)  # type: ignore[arg-type]


def open_live_stream(pipe: PipeReader, raw: RawFormat, can_reduce: bool) -> DecodedStream | None:
    """Decode raw samples or a container as the bytes arrive.

    Args:
        pipe: The input.
        raw: The format of headerless input.
        can_reduce: Whether to downmix and downsample if the format grows midway, or to raise.

    Returns:
        The stream, or None for a container that needs seeking. `pipe.spool_to_file()` then
        returns the complete input.
    """
    if not pipe.has_header:
        return DecodedStream(raw.rate or NARROWBAND_RATE, raw.channels, pipe.read_raw_blocks(raw))
    stream = open_stream(pipe, PIPE_NAME, can_reduce, print_message)
    if stream and raw.specified_options:
        print_message(f"{PIPE_NAME}: has a header, so {raw.specified_options} did not apply")
    return stream


@contextmanager
def open_input(name: str, raw: RawFormat) -> Iterator[DecodedStream]:
    """Open a file or standard input, and print the reader's warnings on exit.

    Args:
        name: A path, or `-` for standard input, which is decoded as it arrives.
        raw: The format of headerless input.

    Yields:
        A stream of float32 blocks of shape (frame_count, channel_count).

    Raises:
        InputError: Standard input is a terminal, or the input cannot be decoded.
    """
    spool_file = None
    if name == PIPE_NAME:
        if sys.stdin.isatty():
            raise InputError(
                "Nothing is piped in. Try: arecord -t raw -f S16_LE -r 16000 | "
                "evovox ... --rate 16000"
            )
        pipe = open_standard_input(raw)
        if stream := open_live_stream(pipe, raw, can_reduce=True):
            yield DecodedStream(stream.rate, stream.channel_count, map(to_float, stream.blocks))
            return
        spool_file = pipe.spool_to_file()
    with AudioReader(name, raw, spool_file) as reader:
        yield DecodedStream(reader.rate, reader.channel_count, reader.read_blocks())
    for warning in reader.warnings:
        print_message(warning)
