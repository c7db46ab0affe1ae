"""Music and tones must not leave state behind that changes how later speech is expanded."""

import numpy as np
import pytest

from evovox import load_model
from evovox.augmentation import non_speech
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.bandwidth.models.telephone.music_detection import MUSIC_STATE
from evovox.bandwidth.training.tracing import trace_runtime
from tests.bandwidth.support import compute_added_signal, compute_band_ratio_db
from tests.support import SPEECH_DIRECTORY, read_mono

RATE = 16000


def generate_ringback(_rng):
    time_s = np.arange(8 * RATE) / RATE
    return (np.sin(2 * np.pi * 440 * time_s) + np.sin(2 * np.pi * 480 * time_s)) * (time_s % 6 < 2)


def generate_music(rng):
    return non_speech.generate_music(rng, 10 * RATE, RATE)


def detect_music(wideband_samples):
    """Return, for each frame of the samples after G.711 coding, whether music is detected."""
    regions = trace_runtime(load_model(), CHANNEL_MODELS["g711"](wideband_samples), "music")
    return regions["music"].view(MUSIC_STATE)["is_active"]


@pytest.mark.parametrize("model", ["default", "telephone"])
@pytest.mark.parametrize("level_ratio", [1, 3])
@pytest.mark.parametrize("generate_prefix", [generate_music, generate_ringback])
def test_low_band_recovers_within_two_seconds(
    telephone_speech, rng, generate_prefix, level_ratio, model
):
    prefix = generate_prefix(rng)
    prefix = CHANNEL_MODELS["g711"](prefix * (level_ratio * telephone_speech.std() / prefix.std()))
    samples = np.concatenate([prefix, telephone_speech])

    expected = compute_added_signal(telephone_speech, model=model)
    actual = compute_added_signal(samples, model=model)[2 * len(prefix) :]

    window = slice(2 * RATE, 5 * RATE)
    assert abs(compute_band_ratio_db(actual[window], expected[window], (0, 300))) < 1.5


@pytest.mark.parametrize("speaker", ["john", "ljspeech"])
def test_speech_is_not_detected_as_music(speaker):
    paths = sorted((SPEECH_DIRECTORY / speaker).glob("*.flac"))
    assert not detect_music(np.concatenate([read_mono(path) for path in paths])).any()


def test_music_is_detected_within_three_seconds(rng):
    assert detect_music(0.05 * generate_music(rng))[:300].any()
