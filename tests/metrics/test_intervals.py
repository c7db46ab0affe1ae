from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evovox.bandwidth.baselines.summary import build_score_table, estimate_accuracy
from evovox.metrics.intervals import (
    compute_bootstrap_interval,
    compute_t_interval,
    estimate_rate,
    is_significant_gain,
)
from evovox.words.training.train import compute_scores


@pytest.mark.parametrize("speakers", ["abc", "aaa"])
def test_zero_errors_in_three_recordings_give_clopper_pearson_interval(speakers):
    utterances = [SimpleNamespace(speaker=speaker, words=[0]) for speaker in speakers]
    result = compute_scores(utterances, [0, 0, 0])
    high = 100 * stats.binomtest(0, 3).proportion_ci().high
    assert result["word_errors_pct"] == pytest.approx({"mean": 0, "low": 0, "high": high})
    expected = {"mean": 100, "low": 100 - high, "high": 100}
    assert result["strings_right_pct"] == pytest.approx(expected)
    assert estimate_accuracy(np.full(3, 100), list(speakers), np.ones(3)) == pytest.approx(expected)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9), st.sampled_from("abc")), min_size=2)
)
def test_rate_interval_is_never_narrower_than_for_independent_trials(samples):
    error_counts, word_counts, speakers = map(np.array, zip(*samples, strict=True))
    interval = estimate_rate(100 * error_counts / word_counts, speakers.tolist(), word_counts)
    assert 0 <= interval["low"] <= interval["mean"] <= interval["high"]
    assert interval["low"] < interval["high"]
    if (error_counts <= word_counts).all():
        independent = stats.binomtest(error_counts.sum(), word_counts.sum()).proportion_ci()
        assert interval["low"] <= 100 * independent.low + 1e-6
        assert interval["high"] >= 100 * independent.high - 1e-6


def test_error_rate_interval_can_exceed_highest_observed_rate():
    assert estimate_rate([80, 120, 120], list("abc"), [5, 5, 5])["high"] > 150


def test_single_recording_has_no_rate_interval():
    assert estimate_rate([0], ["a"], [5]) == {"mean": 0, "low": None, "high": None}


@pytest.mark.parametrize(("speaker_count", "rate"), [(3, 0.02), (6, 0.1), (20, 0.4)])
def test_rate_interval_covers_true_rate_of_differing_speakers(rng, speaker_count, rate):
    speakers = np.arange(speaker_count).repeat(10).astype(str).tolist()
    miss_count = 0
    for _ in range(300):
        speaker_rates = rng.beta(5 * rate, 5 * (1 - rate), speaker_count).repeat(10)
        interval = estimate_rate(100 * rng.binomial(1, speaker_rates), speakers)
        miss_count += not interval["low"] <= 100 * rate <= interval["high"]
    assert miss_count <= 0.07 * 300


def test_bootstrap_covers_true_mean_of_three_speakers(rng):
    intervals = [compute_bootstrap_interval(rng.normal(size=3), list("abc")) for _ in range(300)]
    assert np.mean([interval["low"] < 0 < interval["high"] for interval in intervals]) > 0.92


@pytest.mark.parametrize("estimator", [compute_bootstrap_interval, compute_t_interval])
@pytest.mark.parametrize("value", [0, 0.1, -3e7])
def test_identical_unbounded_values_have_no_interval(estimator, value):
    interval = estimator([value] * 3, list("abc"), [1, 3, 7])
    assert interval == {"mean": pytest.approx(value), "low": None, "high": None}


def test_compare_gives_zero_percentage_a_binomial_interval():
    rows = [{"model": {"hiss_pct": 0.0}}] * 3
    interval = build_score_table(rows, list("abc"), "model")["model"]["hiss_pct"]
    assert interval == pytest.approx({"mean": 0, "low": 0, "high": 70.76}, abs=0.01)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [([1] * 5, False), ([1] * 6, True), ([0] * 9, False), ([1, 2, 9], False), ([4, 5, 6], True)],
)
def test_gain_is_significant_by_interval_or_sign_test(gains, expected):
    gain = compute_t_interval(gains, list(map(str, range(len(gains)))))
    assert is_significant_gain(gain, len(gains)) == expected


def test_bootstrap_resamples_speakers_and_not_files(rng):
    speaker_means = rng.normal(size=100)
    interval = compute_bootstrap_interval(speaker_means.repeat(20), np.arange(100).repeat(20))
    expected_width = 2 * 1.96 * speaker_means.std() / 10
    assert interval["high"] - interval["low"] == pytest.approx(expected_width, rel=0.1)


def test_single_speaker_has_weighted_mean_and_no_interval():
    actual = compute_bootstrap_interval([1, 3], ["a", "a"], [3, 1])
    assert actual == {"mean": 1.5, "low": None, "high": None}
