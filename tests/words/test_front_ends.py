import librosa
import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, linalg
from spafe.fbanks.bark_fbanks import Fm
from spafe.features.lpc import lpc2lpcc

from evovox.words import front_ends
from evovox.words.front_ends import (
    MelFrontEnd,
    MfccFrontEnd,
    PlpFrontEnd,
    WaveletFrontEnd,
    normalise_level,
)
from evovox.words.wavelet_packets import decompose_signal, get_daubechies_filter
from evovox.words.wavelet_trees import TreeSpace, get_band_hz, list_leaves, list_upper_edges_hz

DB8_FILTER = get_daubechies_filter(8)


@pytest.mark.slow
def test_mel_and_mfcc_match_librosa(telephone_speech):
    samples = normalise_level(telephone_speech)
    filter_bank = librosa.filters.mel(sr=8000, n_fft=256, n_mels=24, htk=True, norm=1)
    stft = librosa.stft(samples, n_fft=256, hop_length=80, win_length=200, pad_mode="reflect")
    expected = np.log(filter_bank @ np.abs(stft) ** 2 / 75 + 1e-5)
    assert MelFrontEnd()(samples) == pytest.approx(expected.T, abs=2e-3)
    expected_mfccs = librosa.feature.mfcc(S=expected, n_mfcc=13)
    assert MfccFrontEnd()(samples) == pytest.approx(expected_mfccs.T, abs=5e-3)


def test_mfcc_is_the_cosine_transform_of_mel(telephone_speech):
    samples = normalise_level(telephone_speech[:8000])
    expected = fft.dct(MelFrontEnd()(samples), norm="ortho")[:, :13]
    assert MfccFrontEnd()(samples) == pytest.approx(expected, abs=1e-3)


# spafe's complete PLP is no reference: it applies the equal-loudness curve to powers, not to
# frequencies. Only its masking curve and its cepstra are compared.
def test_plp_masking_curves_match_spafe():
    curves, centres_hz = front_ends._build_critical_bands()
    barks, centres = (6 * np.arcsinh(hz / 600) for hz in (np.arange(129) * 31.25, centres_hz))
    expected = np.array([[Fm(centre, bark) for centre in centres] for bark in barks])
    assert curves == pytest.approx(expected)


def test_plp_cepstra_match_direct_solution_and_spafe(telephone_speech):
    samples = normalise_level(telephone_speech[:8000])
    front_end = PlpFrontEnd()
    spectra = front_end.compute_auditory_spectra(samples)
    for spectrum, actual in zip(spectra, front_end(samples), strict=True):
        autocorrelation = fft.irfft(spectrum)
        predictor = linalg.solve_toeplitz(autocorrelation[:12], autocorrelation[1:13])
        gain = autocorrelation[0] - predictor @ autocorrelation[1:13]
        cepstra = -fft.irfft(np.log(np.abs(fft.rfft([1, *-predictor], 512)) ** 2))[1:13]
        spafe_cepstra = lpc2lpcc(np.array([0, *predictor]), gain, 13)
        assert actual[0] == pytest.approx(np.log(gain), abs=1e-3)
        assert actual[1:] == pytest.approx(cepstra, abs=1e-3)
        assert actual[1] == pytest.approx(spafe_cepstra[1], abs=1e-3)


def test_plp_applies_equal_loudness_curve(rng):
    """Hermansky's equation 7 has about 12 dB more gain at 3 kHz than at 400 Hz."""
    curves, centres_hz = front_ends._build_critical_bands()
    spectra = PlpFrontEnd().compute_auditory_spectra(rng.normal(size=400_000))
    gains = (spectra**3).mean(axis=0) / curves.sum(axis=0)
    high_gain, low_gain = np.interp([3000, 400], centres_hz, gains)
    assert 10 * np.log10(high_gain / low_gain) == pytest.approx(11.2, abs=1)


def test_wavelet_packets_match_pywavelets_in_frequency_order(telephone_speech):
    samples = telephone_speech[:8000].astype(float)
    reference = pywt.WaveletPacket(samples, "db8", "zero", maxlevel=6)
    for depth, actual in list(enumerate(decompose_signal(samples, DB8_FILTER)))[1:]:
        expected = np.array([node.data for node in reference.get_level(depth, "freq")])
        assert actual == pytest.approx(expected, abs=1e-9)


@given(st.integers(0, 10**6), st.integers(2, 64))
def test_wavelet_front_end_locates_tone_burst_in_band_and_time(seed, leaf_count):
    rng = np.random.default_rng(seed)
    tree = TreeSpace(leaf_count).random(rng)
    band = rng.integers(leaf_count)
    tone_hz = np.mean(get_band_hz(list_leaves(tree)[band])) + 7
    burst = np.sin(2 * np.pi * tone_hz * np.arange(8000) / 8000) * np.pad(np.hanning(1600), 3200)
    bandwidths_hz = np.diff([0, *list_upper_edges_hz(tree)])
    powers = np.exp(WaveletFrontEnd(tree, DB8_FILTER)(burst)) * bandwidths_hz
    assert powers.sum(axis=0).argmax() == band
    assert np.average(np.arange(101), weights=powers[:, band]) == pytest.approx(50, abs=2)
