"""The precedence of a file's header, the user's format and the extension."""

import numpy as np
import pytest

from evovox import InputError
from evovox.audio.formats import RawFormat
from evovox.audio.reading import read_audio
from evovox.audio.writing import write_audio
from evovox.errors import AudioWarning
from tests.audio.support import (
    FFMPEG,
    SOX,
    assert_same_speech,
    parametrize_slow,
    read_with_warnings,
)
from tests.support import run_cli

pytestmark = pytest.mark.needs("ffmpeg", "sox")

AMBIGUOUS_FILES = {  # the command, the encoding and the rate
    "a.raw": (f"{SOX} -t s16 -L", "s16le", 8000),
    "a.pcm": (f"{SOX} -t ul", "ulaw", 8000),
    "a.vox": (f"{SOX} -r 6000", "vox", 6000),
    "a.g726": (f"{FFMPEG} -c:a g726 -b:a 24k -f g726", "g726-24", 8000),
    "a.g726-32": (f"{FFMPEG} -c:a g726le -b:a 32k -f g726le", "g726le", 8000),
    "a.bin": (f"{SOX} -t al", "alaw", 8000),
}


@parametrize_slow("name", AMBIGUOUS_FILES, quick=["a.raw", "a.vox", "a.g726", "a.bin"])
def test_ambiguous_extension_requires_raw_format(convert_speech, telephone_speech, name):
    command, encoding, rate = AMBIGUOUS_FILES[name]
    path = convert_speech(name, command)
    with pytest.raises(InputError, match=r"--encoding.*--rate"):
        read_audio(path)
    actual, _ = read_audio(path, 8000, RawFormat(encoding, rate))
    assert_same_speech(actual[:, 0], telephone_speech)


@pytest.mark.parametrize(
    ("name", "command", "wrong_encoding"),
    [
        ("a.ul", SOX, "s16le"),
        ("a.al", SOX, "mulaw"),
        ("a.sln", f"{SOX} -t s16", "alaw"),
        ("a.gsm", SOX, "mulaw"),
        ("a.vox", SOX, "mulaw"),
        ("a.g726-32", f"{FFMPEG} -c:a g726le -b:a 32k -f g726le", "mulaw"),
    ],
)
def test_reader_rejects_encoding_that_decodes_to_noise(
    convert_speech, name, command, wrong_encoding
):
    with pytest.raises(InputError, match="would be noise"):
        read_audio(convert_speech(name, command), raw=RawFormat(wrong_encoding, 8000))


@pytest.mark.parametrize("name", ["a.wav", "a.mp3", "a.al", "a.sln", "a.txt"])
def test_raw_format_overrides_extension(convert_speech, telephone_speech, name):
    path = convert_speech(name, f"{SOX} -t ul")
    actual, warnings = read_with_warnings(path, RawFormat("mulaw", 8000))
    assert_same_speech(actual[:, 0], telephone_speech)
    assert bool(warnings) == (name in ("a.al", "a.sln"))


@parametrize_slow(
    "muxer",
    ["wav", "mp3", "mp3 -id3v2_version 0", "adts", "ipod", "webm"],
    quick=["wav", "mp3 -id3v2_version 0"],
)
def test_header_overrides_raw_format_with_warning(convert_speech, telephone_speech, muxer):
    path = convert_speech("a.ulaw", f"{FFMPEG} -f {muxer}")
    with pytest.warns(AudioWarning, match="--encoding and --rate did not apply"):
        actual, _ = read_audio(path, 8000, RawFormat("alaw", 8000))
    assert abs(len(actual) - len(telephone_speech)) < 2500
    assert np.abs(actual).max() < 1.5 * np.abs(telephone_speech).max()


def test_expand_reports_ignored_options(tmp_path, telephone_speech):
    write_audio(tmp_path / "a.wav", telephone_speech[:800], 8000)
    options = ["--rate", 16000, "--workers", 2, "--keep-format", "--output-encoding", "mulaw"]
    stderr = run_cli("expand", tmp_path / "a.wav", "-o", tmp_path / "b.wav", *options).stderr
    for text in ("--rate", "--workers", "--keep-format", "--output-encoding has no effect"):
        assert text in stderr
