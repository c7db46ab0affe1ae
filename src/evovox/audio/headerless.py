"""Opens headerless audio in the format that its extension or the user specifies."""

import os
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from evovox.audio.decoders import select_decoder
from evovox.audio.formats import ENCODINGS, RawEncoding, RawFormat, list_candidate_encodings
from evovox.audio.parts import FilePart
from evovox.audio.tracks import AudioTrack, TrackInfo
from evovox.errors import InputError

_PROBE_SIZE = 200_000
_PROBE_BLOCK_COUNT = 8
_MIN_DECODED_FRAMES = 10
# Bytes that are decoded with the wrong encoding have larger differences between adjacent samples.
_MAX_DIFFERENCE_RATIO = 1.5


def open_headerless_part(file: BinaryIO, path: Path, raw: RawFormat) -> tuple[FilePart, list[str]]:
    """Describe a headerless file to FFmpeg.

    Args:
        file: The open file.
        path: Its name, whose extension can imply an encoding and a sample rate.
        raw: The user's format. It overrides the extension, unless the result would be noise.

    Returns:
        The whole file as one part, and the warnings.

    Raises:
        InputError: The format is undetermined, or `raw.encoding` would decode to noise.
    """
    size = file.seek(0, os.SEEK_END)
    encoding, rate = raw.resolve_encoding(path)
    warnings = []
    if raw.rate not in (None, rate):
        warnings.append(f"its codec supports only {rate} Hz, so --rate did not apply")
    candidates = list_candidate_encodings(path)
    if candidates and encoding not in [ENCODINGS[name] for name in candidates]:
        specified_difference, implied_difference = (
            _measure_mean_difference(file, min(size, _PROBE_SIZE), probed_encoding, rate)
            for probed_encoding in (encoding, ENCODINGS[candidates[0]])
        )
        if specified_difference > _MAX_DIFFERENCE_RATIO * implied_difference:
            raise InputError(
                f"its extension implies {candidates[0]}, and as {raw.encoding} it would be noise. "
                "Correct --encoding, or omit it."
            )
        warnings.append(f"its extension implies {candidates[0]}, but it was read as {raw.encoding}")
    return _create_part(file, size, encoding, rate, raw.channels), warnings


def _create_part(
    file: BinaryIO, size: int, encoding: RawEncoding, rate: int, channel_count: int
) -> FilePart:
    options = {"sample_rate": str(rate), "ch_layout": f"{channel_count}c"}
    if encoding.code_bits:
        options["code_size"] = str(encoding.code_bits)
    # FFmpeg has a decoder for Dialogic ADPCM, but no demuxer.
    codec = encoding.codec if encoding.codec == "adpcm_ima_oki" else None
    return FilePart(file, 0, size, demuxer=encoding.demuxer, codec=codec, options=options)


def _measure_mean_difference(file: BinaryIO, size: int, encoding: RawEncoding, rate: int) -> float:
    """Return the mean absolute difference of adjacent samples, or infinity if decoding fails."""
    part = _create_part(file, size, encoding, encoding.fixed_rate or rate, 1)
    with part.open() as container:
        info = TrackInfo.from_decoder(0, select_decoder(part, container.streams.audio[0]))
    track = AudioTrack([part], info)
    blocks = list(islice(track.read_blocks(0, np.float32), _PROBE_BLOCK_COUNT))
    has_failed = track.is_damaged and track.codec_frame_count < _MIN_DECODED_FRAMES
    if has_failed or sum(map(len, blocks)) < 2:
        return np.inf
    samples = np.nan_to_num(np.concatenate(blocks)[:, 0], nan=1).clip(-1, 1)
    return float(np.abs(np.diff(samples)).mean())
