"""`evovox expand` with a pipe as its input, its output or both."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evovox.arrays import Array
from evovox.audio.formats import RawFormat, resolve_encoding_name
from evovox.audio.pcm import to_float
from evovox.audio.pipes import PipeReader
from evovox.audio.reading import AudioReader
from evovox.audio.sample_codecs import create_sample_encoder
from evovox.audio.tracks import TrackInfo
from evovox.audio.writing import write_blocks
from evovox.bandwidth.arrays import BlockExpander
from evovox.bandwidth.files import Expansion, summarise_expansion, write_expanded_file
from evovox.cli.inputs import open_live_stream, open_standard_input
from evovox.cli.options import PIPE_NAME
from evovox.cli.terminal import print_message
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.errors import InputError
from evovox.permissions import OWNER_ONLY, ReadPermissions
from evovox.storage import (
    check_output_path,
    get_file_id,
    hash_file,
    intercept_commit,
    remove_stale_scratch_files,
)


def expand_to_stdout(
    input_name: str, raw: RawFormat, output_encoding: str, settings: dict[str, Any]
) -> None:
    """Expand a file or standard input, and write raw samples to standard output.

    Args:
        input_name: A path, or `-` for standard input.
        raw: The format of headerless input.
        output_encoding: s16le, mulaw, alaw or f32le.
        settings: Keyword arguments for `BlockExpander`.

    Raises:
        InputError: Standard output is a terminal, or the input cannot be decoded.
    """
    if sys.stdout.isatty():
        raise InputError(
            "Raw samples would go to the terminal. Redirect them, or name a file with -o."
        )
    encoding = resolve_encoding_name(output_encoding)
    encode = create_sample_encoder(encoding)
    if input_name != PIPE_NAME:
        _expand_seekable_input(AudioReader(Path(input_name), raw), encode, settings)
        return
    pipe = open_standard_input(raw)
    if stream := open_live_stream(pipe, raw, can_reduce=False):
        expander = BlockExpander(stream.rate, stream.channel_count, **settings)
        blocks = map(to_float, stream.blocks) if encoding == "f32le" else stream.blocks
        expand_blocks = expander.expand_aligned if pipe.has_header else expander.expand_delayed
        _write_to_stdout(expand_blocks(blocks), encode)
    else:
        _expand_seekable_input(AudioReader(PIPE_NAME, raw, pipe.spool_to_file()), encode, settings)


def expand_stdin_to_file(
    output_path: Path, raw: RawFormat, overwrite: bool, settings: dict[str, Any]
) -> Expansion:
    """Expand standard input into an audio file.

    Args:
        output_path: The file to write. Its extension selects the format.
        raw: The format of headerless input.
        overwrite: Whether an existing file may be replaced.
        settings: Keyword arguments for `BlockExpander`.

    Returns:
        The summary of what was expanded.

    Raises:
        InputError: `output_path` is the input, or exists and `overwrite` is false, or the input
            cannot be decoded.
    """
    stdin_fd = sys.stdin.fileno()
    check_output_path(output_path, stdin_fd, overwrite)
    remove_stale_scratch_files(output_path.parent)
    with _open_protected_stdin(output_path, raw) as pipe:
        permissions = OWNER_ONLY
        if get_file_id(stdin_fd):
            permissions = ReadPermissions.from_sources([Path(f"/dev/fd/{stdin_fd}")], output_path)
        if pipe.has_header:
            with AudioReader(PIPE_NAME, raw, pipe.spool_to_file()) as reader:
                expander = BlockExpander(
                    reader.rate, reader.channel_count, look_ahead=True, **settings
                )
                return write_expanded_file(reader, expander, output_path, permissions)
        expander = BlockExpander(raw.rate or NARROWBAND_RATE, raw.channels, **settings)
        is_float = raw.encoding and resolve_encoding_name(raw.encoding) == "f32le"
        track = TrackInfo.from_pcm(expander.rate, raw.channels, "f32" if is_float else "s16")
        blocks = expander.expand_aligned(pipe.read_raw_blocks(raw))
        result = write_blocks(output_path, blocks, expander.output_rate, track, permissions)
        return summarise_expansion(PIPE_NAME, expander, result.is_exact)


@contextmanager
def _open_protected_stdin(output_path: Path, raw: RawFormat) -> Iterator[PipeReader]:
    """Open standard input, and refuse to replace `output_path` if the pipe carried its content.

    In `cat a.wav | evovox expand - -o a.wav`, only the content identifies a.wav as the input.
    """
    if get_file_id(sys.stdin.fileno()) or not get_file_id(output_path):
        yield open_standard_input(raw)
        return
    input_hash = hashlib.sha256()

    def check_content(scratch_path: Path) -> bool:
        if hash_file(output_path) == input_hash.hexdigest() != hash_file(scratch_path):
            raise InputError(
                f"{output_path}: is the input (the pipe carried exactly its content). "
                "Choose another name for the output."
            )
        return True

    with intercept_commit(output_path, check_content):
        yield open_standard_input(raw, input_hash.update)


def _expand_seekable_input(
    reader: AudioReader, encode: Callable[[Array], bytes], settings: dict[str, Any]
) -> None:
    with reader:
        expander = BlockExpander(reader.rate, reader.channel_count, look_ahead=True, **settings)
        _write_to_stdout(expander.expand_aligned(reader.read_blocks()), encode)
    summary = summarise_expansion(reader.path, expander, is_exact=False)
    for warning in reader.warnings + summary.notes:
        print_message(warning)


def _write_to_stdout(blocks: Iterable[Array], encode: Callable[[Array], bytes]) -> None:
    try:
        for block in blocks:
            sys.stdout.buffer.write(encode(block))
            sys.stdout.buffer.flush()
    except BrokenPipeError:  # keep Python from flushing again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
