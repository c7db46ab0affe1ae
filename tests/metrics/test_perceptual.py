import numpy as np
import pytest

from evovox.metrics.perceptual import compute_pesq, compute_stoi, compute_visqol
from tests.support import DATA_DIRECTORY, read_mono

MEASURES = [compute_pesq, compute_visqol, compute_stoi]


@pytest.mark.parametrize("compute_score", MEASURES)
def test_noise_lowers_score(wideband_speech, rng, compute_score):
    speech = wideband_speech[:40000]
    (clean_score,), (noisy_score,) = (
        compute_score(speech, speech + rng.normal(0, noise_rms, len(speech))).values()
        for noise_rms in (1e-5, 0.02)
    )
    assert noisy_score < 0.98 * clean_score


@pytest.mark.parametrize("compute_score", MEASURES)
def test_very_short_signal_has_no_score(wideband_speech, compute_score):
    speech = wideband_speech[8000:10000]
    assert compute_score(speech, speech) == {}


@pytest.mark.slow
def test_pesq_accepts_more_than_50_utterances():
    word = np.pad(read_mono(DATA_DIRECTORY / "words/john/yes_1.flac", 16000), (0, 4000))
    speech = np.tile(word, 70)
    assert compute_pesq(speech, speech)["pesq"] > 4.5
