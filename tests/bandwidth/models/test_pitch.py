"""The pitch tracker and its peak stability features."""

import numpy as np
import pytest

from evovox import load_model
from evovox.bandwidth.models.telephone.pitch import PITCH_STATE
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.dsp.resampling import resample


def trace_pitch(samples, rate=8000):
    return trace_runtime(load_model(), samples, "pitch", rate=rate)["pitch"].view(PITCH_STATE)


@pytest.mark.parametrize("f0_hz", [85, 120, 210])
@pytest.mark.parametrize("rate", [8000, 11025, 48000])
def test_pitch_is_tracked_without_fundamental(f0_hz, rate):
    harmonics = np.arange(int(330 / f0_hz) + 1, int(3400 / f0_hz))[:, None]
    partials = np.sin(2 * np.pi * f0_hz * harmonics * np.arange(8000) / 8000) / harmonics
    vowel = resample(0.1 * partials.sum(axis=0), 8000, rate)
    assert trace_pitch(vowel, rate)["f0_hz"][10:90] == pytest.approx(f0_hz, rel=0.01)


def test_sustained_note_has_higher_peak_stability_than_glide_or_noise(rng):
    def measure_stability(samples):
        return trace_pitch(0.01 * samples)["peak_stability"][60:95].mean(axis=0)

    def generate_note(f0_hz):
        return np.sin(2 * np.pi * np.arange(1, 14)[:, None] * np.cumsum(f0_hz) / 8000).sum(axis=0)

    note_stability = measure_stability(generate_note(np.full(8000, 220)))
    glide_stability = measure_stability(generate_note(np.linspace(280, 130, 8000)))
    assert np.all(note_stability > 1.5 * glide_stability)
    assert np.all(note_stability > 3 * measure_stability(rng.normal(size=8000)))
