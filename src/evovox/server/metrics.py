"""Prometheus metrics in shared memory, so that any worker can report the totals of all."""

import ctypes
import multiprocessing
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

_LAG_BUCKET_BOUNDS_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5)
# Each key is a field of `WorkerMetrics`, and is exported as evovox_KEY_total.
_COUNTER_DESCRIPTIONS = {
    "calls_started": "Calls that were admitted.",
    "calls_refused": "Calls that were refused, at a limit or during shutdown.",
    "call_seconds": "Seconds of live audio that were processed.",
    "packets_concealed": "Lost packets that were concealed.",
    "files": "Files that were expanded.",
    "file_seconds": "Seconds of audio in the expanded files.",
}


class WorkerMetrics(ctypes.Structure):
    """One worker's row of metrics. Only that worker writes to it, so it needs no lock."""

    _fields_ = [
        *((name, ctypes.c_double) for name in _COUNTER_DESCRIPTIONS),
        ("active_call_count", ctypes.c_int),
        ("is_lagging", ctypes.c_bool),  # see `LoadMonitor.is_lagging`
        ("lag_sum_s", ctypes.c_double),
        ("lag_bucket_counts", ctypes.c_double * (len(_LAG_BUCKET_BOUNDS_S) + 1)),
    ]

    def record_lag(self, lag_s: float) -> None:
        """Add one observation of the event loop's lag to the histogram."""
        self.lag_sum_s += lag_s
        self.lag_bucket_counts[bisect_left(_LAG_BUCKET_BOUNDS_S, lag_s)] += 1


class ServerMetrics:
    """A Prometheus collector that sums the metrics of `worker_count` workers.

    Attributes:
        by_worker: One row per worker, shared with the processes to which this object is passed.
    """

    def __init__(self, worker_count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.by_worker: ctypes.Array[WorkerMetrics] = context.RawArray(WorkerMetrics, worker_count)

    def sum_field(self, name: str) -> float:
        """Return the sum over all workers of the `WorkerMetrics` field `name`."""
        return sum(getattr(row, name) for row in self.by_worker)

    def collect(self) -> Iterator[Metric]:
        """Yield the metric families, for `prometheus_client.generate_latest`."""
        call_count = self.sum_field("active_call_count")
        yield GaugeMetricFamily("evovox_calls", "Calls in progress.", call_count)
        for name, description in _COUNTER_DESCRIPTIONS.items():
            yield CounterMetricFamily(f"evovox_{name}", description, self.sum_field(name))
        bounds = [*map(str, _LAG_BUCKET_BOUNDS_S), "+Inf"]
        counts = map(sum, zip(*(row.lag_bucket_counts for row in self.by_worker), strict=True))
        yield HistogramMetricFamily(
            "evovox_lag_seconds",
            "Scheduling delay of the workers' event loops.",
            list(zip(bounds, accumulate(counts), strict=True)),
            self.sum_field("lag_sum_s"),
        )
