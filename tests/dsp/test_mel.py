import librosa
import numpy as np
import pytest

from evovox.dsp.mel import build_mel_filter_bank, hz_to_mel, mel_to_hz


def test_mel_to_hz_inverts_hz_to_mel():
    frequencies_hz = np.linspace(0, 8000, 9)
    assert mel_to_hz(hz_to_mel(frequencies_hz)) == pytest.approx(frequencies_hz)


@pytest.mark.parametrize(("band_count", "fft_size", "rate"), [(24, 256, 8000), (40, 512, 16000)])
def test_filter_bank_matches_librosa(band_count, fft_size, rate):
    expected = librosa.filters.mel(sr=rate, n_fft=fft_size, n_mels=band_count, htk=True, norm=1)
    assert build_mel_filter_bank(band_count, fft_size, rate) == pytest.approx(expected.T, abs=1e-6)
