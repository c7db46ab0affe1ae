"""Finding the end of the audio if the stated size is wrong or other data follows."""

from itertools import product

import numpy as np
import pytest
import soundfile

from tests.audio.support import create_wav, read_with_warnings
from tests.support import read_mono

TRAILERS = {
    "xml": b'<?xml version="1.0"?><call>' + b"<k>value</k>" * 200,
    "json": '{"caller": "Müller", "seconds": 12}\r\n'.encode(),
    "utf-16": "<?xml?><call>12</call>".encode("utf-16") * 20,
    "signature": np.random.default_rng(0).bytes(4000),
    "padding": bytes(3000),
}


@pytest.mark.parametrize("trailer_name", TRAILERS)
@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        *product(["a.wav"], ["PCM_16", "ULAW", "PCM_24", "FLOAT"]),
        ("a.au", "ULAW"),
        ("a.nist", "PCM_16"),
    ],
)
def test_trailing_data_is_not_decoded(tmp_path, telephone_speech, name, subtype, trailer_name):
    soundfile.write(tmp_path / name, telephone_speech[:8001], 8000, subtype)
    with (tmp_path / name).open("ab") as file:
        file.write(TRAILERS[trailer_name])
    samples, warnings = read_with_warnings(tmp_path / name)
    assert len(samples) == 8001
    assert warnings or trailer_name in ("utf-16", "padding")


@pytest.mark.parametrize("tag", [b"LIST\x04\0\0\0INFO", b"id3 \x02\0\0\0ab", b"TAG" + b" " * 125])
def test_trailing_tag_is_not_decoded(tmp_path, tag):
    (tmp_path / "a.wav").write_bytes(create_wav(bytes(1000)) + tag)
    assert len(read_mono(tmp_path / "a.wav")) == 500


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW", "ALAW", "PCM_24", "FLOAT", "GSM610"])
@pytest.mark.parametrize("gain", [0, 0.01, 1, 5])
def test_audio_after_stale_size_is_read_at_any_level(tmp_path, telephone_speech, subtype, gain):
    tail = gain * telephone_speech[9600:32000] + 1e-3
    samples = np.clip(np.append(telephone_speech[:9600], tail), -1, 1)
    soundfile.write(tmp_path / "partial.wav", samples[:9600], 8000, subtype)
    soundfile.write(tmp_path / "complete.wav", samples, 8000, subtype)
    prefix = (tmp_path / "partial.wav").read_bytes()
    suffix = (tmp_path / "complete.wav").read_bytes()[len(prefix) :]
    (tmp_path / "a.wav").write_bytes(prefix + suffix)
    assert len(read_mono(tmp_path / "a.wav")) == 32000


@pytest.mark.parametrize("stated_size", [0, 320, 8000, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_with_unfinalised_size_is_read_to_its_end(tmp_path, stated_size):
    expected = np.arange(-9000, 9000, dtype="<i2")
    (tmp_path / "a.wav").write_bytes(create_wav(expected.tobytes(), stated_size))
    actual, warnings = read_with_warnings(tmp_path / "a.wav")
    assert np.array_equal(actual[:, 0] * 32768, expected)
    assert not warnings
