"""A pool of workers: local threads, local processes or a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits

from evovox.errors import EvovoxError
from evovox.runs.executor_config import ExecutorConfig

_Context = TypeVar("_Context")
_Result = TypeVar("_Result")

_process_context: Any = None  # set once in each worker process


@dataclass(frozen=True)
class WorkerPool(Generic[_Context]):
    """A pool whose tasks take a shared context, which is sent to each worker only once.

    Attributes:
        count_workers: Returns the current number of workers, which can change on a cluster.
    """

    _executor: Executor
    _call_task: Callable[..., Any]
    count_workers: Callable[[], int]

    def submit(self, task: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        """Schedule `task(context, *arguments)`."""
        return self._executor.submit(self._call_task, task, *arguments)

    def map(
        self, task: Callable[..., _Result], items: Iterable[Any], *arguments: Any
    ) -> list[_Result]:
        """Return `task(context, item, *arguments)` for each of `items`, in their order."""
        futures = [self.submit(task, item, *arguments) for item in items]
        return [future.result() for future in futures]


@contextmanager
def start_workers(
    config: ExecutorConfig,
    context: _Context,
    *,
    releases_gil: bool = False,
    may_crash: bool = False,
) -> Iterator[WorkerPool[_Context]]:
    """Yield a pool of workers, and shut it down afterwards.

    Args:
        config: The number of local workers, or the cluster.
        context: The first argument of every task. For processes, it must be picklable.
        releases_gil: Whether the tasks release the GIL. Local workers are then threads, which need
            no start-up or serialisation.
        may_crash: Whether a task may crash or start programs. A single worker is then a process
            too, and its descendants are killed with it.

    Raises:
        EvovoxError: A worker process died, or the cluster failed.
    """
    if config.scheduler:
        from evovox.runs.cluster import open_cluster_executor

        with open_cluster_executor(config, context) as pool_arguments:
            yield WorkerPool(*pool_arguments)
        return
    worker_count = config.local_worker_count
    executor: Executor
    call_task: Callable[..., Any]
    if releases_gil or (worker_count == 1 and not may_crash):
        executor = ThreadPoolExecutor(worker_count)
        call_task = partial(_call_with_context, context)
    else:
        executor = _RestartingProcessPool(worker_count, context, may_crash)
        call_task = _call_in_process
    try:
        # A matrix product's rounding depends on its thread count, so use one, as the workers do.
        with threadpool_limits(1, "blas"):
            yield WorkerPool(executor, call_task, lambda: worker_count)
    except BrokenExecutor:
        raise EvovoxError(
            "A worker process died, perhaps for lack of memory. Run it again to resume, with fewer "
            'workers if need be. A script that starts workers needs `if __name__ == "__main__":`.'
        ) from None
    finally:
        executor.shutdown(cancel_futures=True)


class _RestartingProcessPool(Executor):
    """A process pool that restarts after a worker's death, which breaks the standard one."""

    def __init__(self, worker_count: int, context: Any, kills_descendants: bool) -> None:
        self._kills_descendants = kills_descendants
        self._unrelated_children = set(multiprocessing.active_children())
        # A killed worker cannot delete its temporary files.
        self._scratch = tempfile.TemporaryDirectory(prefix="evovox-", ignore_cleanup_errors=True)
        self._create_pool = partial(
            ProcessPoolExecutor,
            worker_count,
            multiprocessing.get_context("spawn"),  # JAX is not fork-safe
            _initialise_worker,
            (context, self._scratch.name, kills_descendants),
        )
        self._pool = self._create_pool()

    def submit(self, task: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        try:
            return self._pool.submit(task, *args, **kwargs)
        except BrokenExecutor:
            self._pool = self._create_pool()
            return self._pool.submit(task, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the workers: their results are no longer needed, and a user's metric may hang."""
        for worker in set(multiprocessing.active_children()) - self._unrelated_children:
            if self._kills_descendants:
                from evovox.runs.processes import kill_process_tree

                assert worker.pid
                kill_process_tree(worker.pid)
            worker.kill()
        self._pool.shutdown(wait, cancel_futures=cancel_futures)
        self._scratch.cleanup()


def _call_with_context(context: Any, task: Callable[..., Any], *arguments: Any) -> Any:
    return task(context, *arguments)


def _call_in_process(task: Callable[..., Any], *arguments: Any) -> Any:
    return task(_process_context, *arguments)


def _initialise_worker(context: Any, scratch_directory: str, kills_descendants: bool) -> None:
    import numba

    global _process_context
    _process_context = context
    tempfile.tempdir = scratch_directory
    # One thread per process, both in the libraries that are loaded and in those loaded later.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PJRT_NPROC="1")
    numba.set_num_threads(1)
    threadpool_limits(1)  # last, because Numba's start-up gives OpenMP every core
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C
    threading.Thread(
        target=_exit_with_parent, args=[scratch_directory, kills_descendants], daemon=True
    ).start()


def _exit_with_parent(scratch_directory: str, kills_descendants: bool) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    if kills_descendants:
        from evovox.runs.processes import kill_descendants

        kill_descendants()
    # `execv` stops the running task, which could otherwise keep writing to the directory.
    cleanup_code = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True)"
    os.execv(sys.executable, [sys.executable, "-c", cleanup_code, scratch_directory])
