"""Workers on a Dask cluster. This process is only a client, and opens no port."""

import asyncio
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from evovox.errors import EvovoxError, require_extra
from evovox.runs.executor_config import ExecutorConfig

with require_extra("cluster"):
    import distributed
    from distributed.comm.core import connect

_CONNECT_TIMEOUT_S = 10
_RETRY_COUNT = 3
_POLL_INTERVAL_S = 2
_log = logging.getLogger("evovox")


class _ContextPlugin(distributed.WorkerPlugin):
    """The carrier of the tasks' shared context.

    The scheduler sends a plugin to every worker, including those that join later. Scattered data
    would be lost with the worker that held it.
    """

    def __init__(self, context: Any) -> None:
        self.context = context


def _call_on_worker(plugin_name: str, task: Callable[..., Any], *arguments: Any) -> Any:
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    return task(plugin.context, *arguments)


@contextmanager
def open_cluster_executor(
    config: ExecutorConfig, context: Any
) -> Iterator[tuple[Executor, Callable[..., Any], Callable[[], int]]]:
    """Connect to the scheduler of `config`, and send `context` to its workers.

    Yields:
        The executor, a function that calls a task with the worker's copy of `context`, and a
        function that counts the cluster's threads.

    Raises:
        EvovoxError: The scheduler is unreachable, the cluster cannot load `context`, or one task
            killed several workers.
    """
    with nullcontext(config.client) if config.client else _connect_client(config) as client:
        plugin_name = f"evovox-{uuid.uuid4().hex}"
        try:
            client.register_plugin(_ContextPlugin(context), plugin_name)
        except ImportError as error:
            raise EvovoxError(
                f"The cluster cannot load this run ({error}). Install the same evovox, with the "
                "same extras, for the scheduler and every worker."
            ) from None
        stop_event = threading.Event()
        threading.Thread(target=_monitor_workers, args=(client, stop_event), daemon=True).start()
        try:
            # Dask merges equal calls into one unless they are marked as impure.
            executor = client.get_executor(pure=False, retries=_RETRY_COUNT)
            yield executor, partial(_call_on_worker, plugin_name), partial(_count_threads, client)
        except distributed.KilledWorker:
            raise EvovoxError(
                "One task killed several of the cluster's workers, perhaps for lack of memory. "
                "Run it again to resume."
            ) from None
        except (asyncio.CancelledError, Exception) as error:
            if isinstance(error, EvovoxError) or _is_reachable(client):
                raise
            raise EvovoxError(
                f"Lost the Dask scheduler at {config.scheduler}. Run it again to resume."
            ) from None
        finally:
            stop_event.set()
            if _is_reachable(client):
                client.unregister_worker_plugin(plugin_name)


def _is_reachable(client: distributed.Client) -> bool:
    connection = client.scheduler_comm
    return client.status == "running" and connection is not None and not connection.closed()


def _count_threads(client: distributed.Client) -> int:
    return sum(client.nthreads().values())


def _monitor_workers(client: distributed.Client, stop_event: threading.Event) -> None:
    """Warn when the cluster has no workers, because tasks then wait without a timeout."""
    had_workers = True
    while not stop_event.wait(_POLL_INTERVAL_S):
        with suppress(Exception):  # the main thread reports a lost scheduler
            has_workers = _count_threads(client) > 0
            if had_workers and not has_workers:
                _log.warning("The cluster has no workers. Waiting for one to join.")
            had_workers = has_workers


def _connect_client(config: ExecutorConfig) -> distributed.Client:
    security = distributed.Security()  # from Dask's own configuration
    if config.tls_ca:
        security = distributed.Security(
            require_encryption=True,
            tls_ca_file=str(config.tls_ca),
            tls_client_cert=str(config.tls_cert),
            tls_client_key=config.tls_key and str(config.tls_key),
        )

    async def check_connection() -> None:
        """Connect once before creating a Client: one that fails to connect hangs at exit."""
        options = security.get_connection_args("client")
        await (await connect(config.scheduler, _CONNECT_TIMEOUT_S, **options)).close()

    try:
        with ThreadPoolExecutor(1) as thread:  # the caller may be running an event loop
            thread.submit(asyncio.run, check_connection()).result()
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise EvovoxError(f"Cannot reach a Dask scheduler at {config.scheduler}: {error}") from None
    return distributed.Client(
        config.scheduler, timeout=_CONNECT_TIMEOUT_S, security=security, set_as_default=False
    )
