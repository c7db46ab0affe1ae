"""Files that libsndfile writes are decoded with the same quality as by libsndfile."""

import sys

import numpy as np
import pytest
import soundfile

from evovox import InputError
from evovox.audio.reading import read_audio
from evovox.audio.writing import write_audio
from tests.support import compute_snr_db, read_mono

pytestmark = pytest.mark.filterwarnings("error::evovox.errors.AudioWarning")


@pytest.mark.parametrize("gain", [1, 0.05, 0.01])
@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        *(("a.wav", subtype) for subtype in ("G721_32", "MS_ADPCM", "IMA_ADPCM", "GSM610")),
        *(("a.au", subtype) for subtype in ("G721_32", "G723_24", "G723_40")),
        *(("a.aiff", subtype) for subtype in ("IMA_ADPCM", "GSM610")),
        ("a.w64", "MS_ADPCM"),
        ("a.caf", "ALAC_16"),
    ],
)
def test_reader_matches_libsndfile_snr(tmp_path, telephone_speech, name, subtype, gain):
    original = gain * telephone_speech[:24000]
    soundfile.write(tmp_path / name, original, 8000, subtype)
    with soundfile.SoundFile(tmp_path / name) as file:
        expected = file.read(len(original))
        max_length = file.frames
    actual = read_mono(tmp_path / name)
    assert len(original) <= len(actual) <= max_length
    assert (
        compute_snr_db(original, actual[: len(original)]) > compute_snr_db(original, expected) - 3
    )


def test_g721_wav_is_decoded_with_correct_bit_order(tmp_path, telephone_speech):
    soundfile.write(tmp_path / "a.wav", telephone_speech, 8000, "G721_32")
    assert (
        compute_snr_db(telephone_speech, read_mono(tmp_path / "a.wav")[: len(telephone_speech)])
        > 12
    )


def test_g721_wav_with_zero_length_is_read_to_its_end(tmp_path, telephone_speech):
    path = tmp_path / "a.wav"
    soundfile.write(path, telephone_speech[:24000], 8000, "G721_32")
    expected = read_mono(path)
    header, _, data = path.read_bytes().partition(b"data")
    path.write_bytes(header + b"data" + bytes(4) + data[4:])
    assert np.array_equal(read_mono(path), expected)


@pytest.mark.needs("ffmpeg")
def test_standard_g726_au_uses_the_standard_decoder(run_ffmpeg, telephone_speech):
    write_audio("in.wav", telephone_speech[:24000], 8000)
    run_ffmpeg("-i in.wav -c:a g726le -b:a 32k a.au")
    expected = np.frombuffer(run_ffmpeg("-i a.au -f f32le -"), "f4")
    assert compute_snr_db(expected[:23000], read_mono("a.au")[:23000]) > 60


def test_reader_rejects_g721_without_soundfile(tmp_path, telephone_speech, monkeypatch):
    soundfile.write(tmp_path / "a.wav", telephone_speech[:800], 8000, "G721_32")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(InputError, match=r"a\.wav.*G\.72x.*\[lines\]"):
        read_audio(tmp_path / "a.wav")
