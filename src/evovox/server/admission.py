"""Admission control: estimates whether a worker has CPU capacity for another call."""

from typing import NamedTuple

_MAX_BUSY_FRACTION = 0.8  # the remainder is headroom for catching up after a stall
_MAX_LAG_S = 0.002
_SMOOTHING_TIME_S = 1.0
# On a worker that is less busy, lag within a packet interval is only the scheduler's latency.
_MIN_LAGGING_BUSY_FRACTION = 0.25
_PACKET_INTERVAL_S = 0.02
# These two bound the effect of one sample, so that a single stall never counts as overload.
_MAX_SAMPLE_WEIGHT = 0.3
_LAG_CLIP_S = 3 * _MAX_LAG_S
# Calls with a backlog are throttled as they catch up, while the event loop itself shows no lag.
_MAX_THROTTLED_CALL_COUNT = 16
_MAX_THROTTLED_FRACTION = 0.25


class LoadSample(NamedTuple):
    """A worker's load during one monitoring interval.

    Attributes:
        elapsed_s: The wall-clock duration of the interval.
        cpu_time_s: The CPU time that the event loop's thread used.
        lag_s: How late the interval's timer fired.
        call_count: The number of active calls.
        throttled_call_count: How many of them ran ahead of real time and had to yield.
    """

    elapsed_s: float
    cpu_time_s: float
    lag_s: float
    call_count: int
    throttled_call_count: int


class LoadMonitor:
    """Exponential moving averages of a worker's lag and CPU utilisation.

    Throttled calls consume all spare CPU time, so while there are any, only lag indicates overload.

    Attributes:
        is_lagging: Whether calls were short of CPU time in the latest sample.
    """

    def __init__(self) -> None:
        self._lag_s = 0.0
        self._busy_fraction = 0.0
        self._real_time_fraction = 0.0  # like `_busy_fraction`, but 0 while a call is throttled
        self.is_lagging = False

    def add_sample(self, sample: LoadSample) -> None:
        """Update the averages and `is_lagging` with `sample`."""
        weight = min(sample.elapsed_s / _SMOOTHING_TIME_S, _MAX_SAMPLE_WEIGHT)
        has_backlog = sample.throttled_call_count > max(
            _MAX_THROTTLED_CALL_COUNT, _MAX_THROTTLED_FRACTION * sample.call_count
        )
        lag_s = _LAG_CLIP_S if has_backlog else min(sample.lag_s, _LAG_CLIP_S)
        busy_fraction = sample.cpu_time_s / sample.elapsed_s
        real_time_fraction = 0 if sample.throttled_call_count else busy_fraction
        is_busy = busy_fraction > _MIN_LAGGING_BUSY_FRACTION
        max_lag_s = _MAX_LAG_S if is_busy else _PACKET_INTERVAL_S
        self.is_lagging = sample.call_count > 0 and (has_backlog or sample.lag_s > max_lag_s)
        self._lag_s += weight * (lag_s - self._lag_s)
        self._busy_fraction += weight * (busy_fraction - self._busy_fraction)
        self._real_time_fraction += weight * (real_time_fraction - self._real_time_fraction)

    @property
    def is_overloaded(self) -> bool:
        """Whether new calls must be refused."""
        is_behind = self._lag_s > _MAX_LAG_S and self._busy_fraction > _MAX_BUSY_FRACTION
        return is_behind or self._real_time_fraction > _MAX_BUSY_FRACTION
