import numpy as np
import pytest

from evovox.augmentation.non_speech import apply_frequency_response
from evovox.metrics.spectral import (
    compute_envelope_scores,
    compute_log_spectral_distance,
    compute_shape_distortion,
)


@pytest.mark.parametrize("gain_db", [-12, -6, 6, 12])
def test_envelope_errors_equal_applied_gain(rng, gain_db):
    high_pass_noise = np.diff(rng.normal(size=16001))
    scores = compute_envelope_scores(high_pass_noise, high_pass_noise * 10 ** (gain_db / 20))
    assert scores["envelope_db"] == pytest.approx(abs(gain_db), abs=0.01)
    assert scores["sibilant_db"] == pytest.approx(abs(gain_db), abs=0.01)
    assert scores["hiss_pct"] == 100 * (gain_db > 10)
    assert scores["lisp_pct"] == 100 * (gain_db < -10)


def test_log_spectral_distance_of_tenfold_power_is_one(rng):
    noise = rng.normal(size=16000)
    assert compute_log_spectral_distance(noise, noise * 10**0.5)["lsd"] == pytest.approx(1)


def test_shape_distortion_ignores_level(rng):
    noise = rng.normal(size=32000)
    assert compute_shape_distortion(noise, 3 * noise)["shape_db"] < 1e-6


def test_shape_distortion_equals_standard_deviation_of_tilt(rng):
    noise = rng.normal(size=32000)
    estimate = apply_frequency_response(noise, 16000, np.array([4e3, 8e3]), np.array([0.0, -12.0]))
    actual = compute_shape_distortion(noise, estimate)["shape_db"]
    assert actual == pytest.approx(12 / 12**0.5, abs=0.4)
