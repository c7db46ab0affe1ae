"""Commands, file builders and assertions that the audio tests share."""

import struct

import numpy as np
import pytest
from scipy.signal import correlate

from evovox.audio.reading import AudioReader

# Command prefixes for the `convert_speech` fixture.
FFMPEG = "ffmpeg -nostdin -v error -i in.wav"
SOX = "sox -D -V1 in.wav"


def parametrize_slow(names, cases, *, quick, **options):
    """Like `pytest.mark.parametrize`, but mark every case that is not in `quick` as slow."""
    cases = list(cases)
    assert all(case in cases for case in quick), f"unknown case in quick={quick}"
    parameters = [
        pytest.param(
            *([case] if isinstance(names, str) else case),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
    return pytest.mark.parametrize(names, parameters, **options)


def create_wav(data, stated_size=None, bit_depth=16, frame_size=2):
    """Return a mono 8 kHz WAV whose header states `stated_size` bytes of `data`."""
    size = len(data) if stated_size is None else stated_size
    fields = struct.pack("<IHHIIHH", 16, 1, 1, 8000, 8000 * frame_size, frame_size, bit_depth)
    riff_size = struct.pack("<I", min(size + 36, 2**32 - 1))
    return b"RIFF" + riff_size + b"WAVEfmt " + fields + b"data" + struct.pack("<I", size) + data


def read_with_warnings(path, raw=None):
    with AudioReader(path, raw) as reader:
        return np.concatenate(list(reader.read_blocks())), reader.warnings


def assert_same_speech(actual, expected):
    assert abs(len(actual) - len(expected)) <= 240  # a codec's last frame
    correlation = correlate(actual, expected) / (np.linalg.norm(actual) * np.linalg.norm(expected))
    assert correlation.max() > 0.6
    assert abs(correlation.argmax() - len(expected) + 1) <= 80  # a codec's look-ahead
