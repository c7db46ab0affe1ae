"""Local worker pools."""

import pytest
from threadpoolctl import threadpool_info

from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.workers import start_workers


def list_native_thread_counts(_context):
    return {library["num_threads"] for library in threadpool_info()}


@pytest.mark.slow
def test_worker_process_limits_native_libraries_to_one_thread():
    with start_workers(ExecutorConfig(worker_count=2), None) as workers:
        assert workers.submit(list_native_thread_counts).result() == {1}


def test_map_passes_context_and_keeps_item_order():
    with start_workers(ExecutorConfig(worker_count=2), 10, releases_gil=True) as workers:
        assert workers.map(pow, [3, 1, 2], 7) == [6, 3, 2]
