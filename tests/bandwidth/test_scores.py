"""Pins the default model's scores. A test fails only if a score gets worse."""

import pytest

from evovox import expand
from evovox.audio.corpus import list_audio_files
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.metrics.perceptual import compute_pesq
from evovox.metrics.spectral import (
    average_scores,
    compute_envelope_scores,
    compute_log_spectral_distance,
)
from tests.support import SPEECH_DIRECTORY, read_mono

TOLERANCES = {"pesq": 0.03, "envelope_db": 0.1, "sibilant_db": 0.2, "hiss_pct": 0.2, "lsd": 0.01}
HIGHER_IS_BETTER = {"pesq"}
METRICS = (compute_pesq, compute_envelope_scores, compute_log_spectral_distance)


def assert_no_regression(paths, channel_name, pinned_scores):
    """Compare the mean scores on `paths` with `pinned_scores`, which are ordered as TOLERANCES."""
    rows = []
    for path in paths:
        speech = read_mono(path, 16000)
        speech = speech[: len(speech) // 2 * 2] * 0.05 / speech.std()
        output = expand(CHANNEL_MODELS[channel_name](speech))
        rows += [compute_scores(speech, output) for compute_scores in METRICS]
    actual = average_scores(rows)
    for (name, tolerance), expected in zip(TOLERANCES.items(), pinned_scores, strict=True):
        if name in HIGHER_IS_BETTER:
            assert actual[name] >= expected - tolerance, name
        else:
            assert actual[name] <= expected + tolerance, name


@pytest.mark.parametrize(
    ("channel_name", "pinned_scores"),
    [("plain", (3.42, 8.32, 9.16, 0.15, 1.003)), ("g711", (2.53, 9.62, 12.22, 0.28, 1.126))],
)
def test_scores_on_synthetic_speech_do_not_regress(channel_name, pinned_scores):
    assert_no_regression(list_audio_files(SPEECH_DIRECTORY), channel_name, pinned_scores)


@pytest.mark.parametrize(
    ("channel_name", "pinned_scores"),
    [("plain", (3.49, 7.05, 9.84, 0.74, 0.900)), ("g711", (2.42, 7.79, 10.68, 1.33, 1.059))],
)
def test_scores_on_real_speech_do_not_regress(real_data_directory, channel_name, pinned_scores):
    paths = list_audio_files(real_data_directory / "speech/dev")[::2]
    assert_no_regression(paths, channel_name, pinned_scores)
