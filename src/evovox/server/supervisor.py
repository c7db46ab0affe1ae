"""The parent process: binds the port, starts and restarts the workers, and handles signals."""

import multiprocessing
import os
import resource
import signal
import socket
from collections.abc import Callable
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from evovox.errors import EvovoxError, InputError
from evovox.server.config import ServerConfig
from evovox.server.metrics import ServerMetrics
from evovox.server.worker import FORCE_CLOSE_SIGNAL, LISTEN_BACKLOG, run_worker

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_SOCKETS_PER_CALL = 2  # a Twilio call also has one to the agent
_SPARE_FILE_DESCRIPTOR_COUNT = 4096


def run_server(config: ServerConfig, print_message: Callable[[str], None]) -> None:
    """Serve until a signal arrives and all workers have exited.

    The first SIGTERM or SIGINT drains the active calls, and the second closes them.

    Args:
        config: The server's options.
        print_message: Receives status lines. The first contains the URL, once all workers run.

    Raises:
        InputError: The address cannot be bound.
        EvovoxError: A worker exited during its start-up.
    """
    _raise_open_file_limit(_SOCKETS_PER_CALL * config.max_call_count + _SPARE_FILE_DESCRIPTOR_COUNT)
    with _create_listener(config.host, config.port) as listener:
        supervisor = _Supervisor(config, listener, print_message)
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, supervisor.stop_workers)
        supervisor.run_workers()


def _raise_open_file_limit(file_count: int) -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard_limit != resource.RLIM_INFINITY:
        file_count = min(file_count, hard_limit)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, file_count), hard_limit))


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}.") from None


class _Supervisor:
    def __init__(
        self, config: ServerConfig, listener: socket.socket, print_message: Callable[[str], None]
    ) -> None:
        self._config = config
        self._listener = listener
        self._print_message = print_message
        self._context = multiprocessing.get_context("spawn")
        self._metrics = ServerMetrics(config.worker_count)
        self._workers: dict[int, BaseProcess] = {}  # by worker index
        self._is_stopping = False

    def run_workers(self) -> None:
        """Start the workers, and replace any that exits before `stop_workers` is called."""
        for index in range(self._config.worker_count):
            self._start_worker(index)
        host = f"[{self._config.host}]" if ":" in self._config.host else self._config.host
        scheme = "https" if self._config.tls_cert_path else "http"
        self._print_message(f"Serving at {scheme}://{host}:{self._listener.getsockname()[1]}/")
        while self._workers:
            ready_sentinels = wait([worker.sentinel for worker in self._workers.values()])
            for index, worker in list(self._workers.items()):
                if worker.sentinel not in ready_sentinels:
                    continue
                self._workers.pop(index).join()
                if not self._is_stopping:
                    self._print_message("A worker exited and dropped its calls. Starting another.")
                    self._start_worker(index)

    def stop_workers(self, *_: object) -> None:
        """Drain the workers on the first call, and close their connections on any later call."""
        if not self._is_stopping and (call_count := self._metrics.sum_field("active_call_count")):
            self._print_message(
                f"Stopping when the calls in progress ({call_count}) have ended, or in "
                f"{self._config.drain_timeout_s:g} s. Press Ctrl-C again to end them now."
            )
        for worker in self._workers.values():
            assert worker.pid
            os.kill(worker.pid, FORCE_CLOSE_SIGNAL if self._is_stopping else signal.SIGTERM)
        self._is_stopping = True

    def _start_worker(self, index: int) -> None:
        if self._is_stopping:
            return
        ready_receiver, ready_sender = self._context.Pipe(duplex=False)
        on_ready = partial(ready_sender.send, None)
        worker = self._context.Process(
            target=run_worker, args=(self._config, self._listener, self._metrics, index, on_ready)
        )
        resource_tracker.ensure_running()  # starting it later would unblock the signals
        # The worker inherits this mask and never unblocks SIGINT: only the supervisor gets Ctrl-C.
        signal.pthread_sigmask(signal.SIG_BLOCK, [*_STOP_SIGNALS, FORCE_CLOSE_SIGNAL])
        worker.start()
        self._workers[index] = worker
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        ready_sender.close()
        try:
            ready_receiver.recv()
        except EOFError:
            del self._workers[index]
            self.stop_workers()
            raise EvovoxError("A worker could not start.") from None
