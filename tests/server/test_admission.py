"""Overload and lag detection from simulated load samples."""

import pytest

from evovox.server.admission import LoadMonitor, LoadSample


def simulate_load(duration_s, busy_fraction, lag_s=0.0, throttled_call_count=0):
    monitor = LoadMonitor()
    interval_s = 0.05 + lag_s
    sample = LoadSample(interval_s, busy_fraction * interval_s, lag_s, 200, throttled_call_count)
    for _ in range(round(duration_s / interval_s)):
        monitor.add_sample(sample)
    return monitor


def test_high_real_time_load_is_overload_before_any_lag():
    assert simulate_load(3, 0.9).is_overloaded
    assert not simulate_load(10, 0.75).is_overloaded


@pytest.mark.parametrize("lag_s", [0.005, 0.03, 0.3])
def test_lagging_worker_is_overloaded_within_two_seconds_and_recovers(lag_s):
    monitor = simulate_load(2, 1.0, lag_s, throttled_call_count=1)
    assert monitor.is_overloaded
    for _ in range(10):
        monitor.add_sample(LoadSample(0.05, 0.02, 0, call_count=200, throttled_call_count=0))
    assert not monitor.is_overloaded


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (LoadSample(0.06, 0.04, 0.01, call_count=200, throttled_call_count=0), True),
        (LoadSample(0.05, 0.04, 0, call_count=200, throttled_call_count=100), True),
        (LoadSample(0.1, 0.015, 0.05, call_count=150, throttled_call_count=0), True),
        (LoadSample(0.05, 0.03, 0, call_count=200, throttled_call_count=0), False),
        (LoadSample(0.06, 0.001, 0.01, call_count=1, throttled_call_count=0), False),
        (LoadSample(0.06, 0.04, 0.01, call_count=0, throttled_call_count=0), False),
    ],
    ids=["delayed", "backlog", "starved", "on-time", "other-programs", "no-calls"],
)
def test_worker_is_lagging_only_if_calls_lack_cpu_time(sample, expected):
    monitor = LoadMonitor()
    monitor.add_sample(sample)
    assert monitor.is_lagging == expected


def test_many_throttled_calls_are_overload_without_event_loop_lag():
    assert simulate_load(2, 1.0, throttled_call_count=100).is_overloaded


def test_few_throttled_calls_are_not_overload():
    assert not simulate_load(10, 1.0, 0.0005, throttled_call_count=10).is_overloaded


def test_lag_from_another_program_is_not_overload():
    assert not simulate_load(10, 0.3, 0.05).is_overloaded


def test_single_stall_is_not_overload():
    monitor = simulate_load(10, 0.6)
    monitor.add_sample(LoadSample(5, 5, 5, call_count=200, throttled_call_count=200))
    assert not monitor.is_overloaded
