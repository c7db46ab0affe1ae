import numpy as np
import pytest

from evovox.words.training.thresholds import SpotterEvaluation, WordConfidences


def test_threshold_admits_the_requested_false_alarm_rate():
    evaluation = SpotterEvaluation(
        positives=WordConfidences(np.array([0, 0, 1, 1]), np.array([0.95, 0.65, 0.99, 0])),
        false_alarms=WordConfidences(np.zeros(5, int), np.array([0.9, 0.8, 0.6, 0.4, 0.3])),
        background_hours=2,
    )
    threshold = evaluation.find_threshold(1)
    assert threshold == pytest.approx(0.7)
    assert evaluation.compute_false_alarms_per_hour(threshold) == 1
    assert evaluation.compute_miss_pct(threshold) == 50
