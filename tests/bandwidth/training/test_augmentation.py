import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evovox import InputError, load_model
from evovox.audio.pcm import quantise
from evovox.augmentation.mixing import scale_to_rms
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import NOMINAL_RMS, SpeechSegment
from evovox.bandwidth.training.gradients.augmentation import SPEECH_CEILING_DB, ClipSampler
from evovox.bandwidth.training.gradients.examples import CALL_DURATION_S, TrainingExampleSampler
from evovox.bandwidth.training.speech_sampler import AugmentationConfig, SpeechSampler


@pytest.fixture(scope="module")
def clip_sampler(wideband_speech, fullband_speech):
    wideband_pcm, fullband_pcm = (
        quantise(scale_to_rms(speech, NOMINAL_RMS), 16)
        for speech in (wideband_speech, fullband_speech)
    )
    segments = [
        SpeechSegment("wideband", "file", wideband_pcm),
        SpeechSegment("fullband", "file", fullband_pcm, 48000, 20000),
    ]
    return ClipSampler(SpeechSampler(segments), BackgroundSampler())


def assert_finite_and_reproducible(clip_sampler, seed, is_enabled):
    sampler = TrainingExampleSampler(clip_sampler, load_model(), "any")
    augmentation = AugmentationConfig(*map(float, is_enabled))
    first, second = (sampler.sample_examples((seed,), 1, augmentation) for _ in range(2))
    for expected, actual in zip(first, second, strict=True):
        assert np.isfinite(expected).all()
        assert np.array_equal(actual, expected)


def test_fully_augmented_examples_are_finite_and_reproducible(clip_sampler):
    assert_finite_and_reproducible(clip_sampler, 0, [True] * 7)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 2**32), st.lists(st.booleans(), min_size=7, max_size=7))
def test_any_augmentation_subset_gives_finite_reproducible_examples(clip_sampler, seed, is_enabled):
    assert_finite_and_reproducible(clip_sampler, seed, is_enabled)


@pytest.mark.parametrize(
    ("augmentation_name", "expected_severity", "expects_ceiling"),
    [
        ("speed", 0, False),
        ("room", 0.6, False),
        ("noise", 1, True),
        ("tones_and_music", 0, True),
    ],
)
def test_augmentation_sets_severity_and_ceiling(
    clip_sampler, rng, augmentation_name, expected_severity, expects_ceiling
):
    augmentation = AugmentationConfig(**{augmentation_name: 1.0})
    clips = [clip_sampler.sample_clip(CALL_DURATION_S, augmentation, rng) for _ in range(12)]
    assert max(clip.severity for clip in clips) == expected_severity
    assert any(clip.ceiling_db.min() < SPEECH_CEILING_DB for clip in clips) == expects_ceiling


def test_background_directory_requires_a_category_subdirectory(tmp_path):
    with pytest.raises(InputError, match="no subdirectory named noise or music"):
        BackgroundSampler(tmp_path)
