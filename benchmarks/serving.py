"""Load tests of `evovox serve` on loopback, with the server and the clients on separate cores."""

import base64
import multiprocessing
import os
import re
import select
import socket
import struct
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple
from urllib.request import urlopen

import numpy as np
import psutil
import uvloop
from aiohttp import web

import evovox
from benchmarks.harness import BenchmarkContext, load_real_calls, run_benchmarks
from evovox.audio.pcm import quantise
from evovox.audio.writing import write_audio

_PACKET_INTERVAL_S = 0.02
_PACKET_SAMPLES = 160
_RECORDING_COUNT = 20
# WebSocket headers of a binary message. The clients' mask is zero, so frames can be precomputed.
_REQUEST_HEADER = struct.pack("!BBHI", 0x82, 0x80 | 126, 320, 0)
_REPLY_HEADER = struct.pack("!BBH", 0x82, 126, 640)
_REPLY_BYTES = len(_REPLY_HEADER) + 640
_LATENCY_BIN_S = 1e-4
_LATENCY_BIN_COUNT = 20_000


class _ServerHandle(NamedTuple):
    port: int
    worker: psutil.Process


@dataclass(slots=True)
class _LoadClient:
    connection: socket.socket
    frames: list[bytes]
    phase_s: float  # the offset of its packets within each packet interval
    received_bytes: int = 0
    checksum: int = 0


@contextmanager
def _pin_server(process: psutil.Process) -> Iterator[None]:
    """Pin `process` to the first core and this process to the last, and terminate it on exit."""
    cores = sorted(os.sched_getaffinity(0))
    for server_process in (process, *process.children()):
        server_process.cpu_affinity([cores[0]])
    os.sched_setaffinity(0, [cores[-1]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        process.terminate()
        process.wait()


@contextmanager
def _start_evovox_server(*options: str) -> Iterator[_ServerHandle]:
    command = [sys.executable, "-m", "evovox", "serve", "--port", "0", *options]
    supervisor = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    matches = (re.search(r":(\d+)/", line) for line in supervisor.stderr)
    port = next(int(match[1]) for match in matches if match)
    with _pin_server(supervisor):
        worker = max(supervisor.children(), key=lambda child: child.memory_info().rss)
        yield _ServerHandle(port, worker)


def _run_echo_server(listener: socket.socket) -> None:
    async def handle_call(request: web.Request) -> web.WebSocketResponse:
        websocket = web.WebSocketResponse(compress=False)
        await websocket.prepare(request)
        async for message in websocket:
            await websocket.send_bytes(2 * message.data)
        return websocket

    app = web.Application()
    app.router.add_get("/expand", handle_call)
    web.run_app(app, sock=listener, loop=uvloop.new_event_loop(), print=None, backlog=2048)


@contextmanager
def _start_echo_server() -> Iterator[_ServerHandle]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        context = multiprocessing.get_context("spawn")
        child = context.Process(target=_run_echo_server, args=(listener,))
        child.start()
        with _pin_server(process := psutil.Process(child.pid)):
            yield _ServerHandle(listener.getsockname()[1], process)


def _open_calls(port: int, attempt_count: int) -> list[socket.socket]:
    """Attempt `attempt_count` WebSocket handshakes, and return the accepted connections."""
    connections = []
    for _ in range(attempt_count):
        connection = socket.create_connection(("127.0.0.1", port), timeout=30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(
            b"GET /expand?packet_ms=20 HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
            b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n"
            % base64.b64encode(bytes(16))
        )
        if connection.recv(4096).startswith(b"HTTP/1.1 101"):
            connection.settimeout(None)  # a timeout adds a poll to every send and receive
            connections.append(connection)
        else:
            connection.close()
    return connections


def _stream_packets(clients: list[_LoadClient], duration_s: float, worker: psutil.Process) -> str:
    """Send packets in real time, and return a summary of latency, CPU use and memory.

    Latency is measured from a packet's scheduled time, so it includes the clients' own lag.
    """
    poller = select.epoll()
    client_by_descriptor = {client.connection.fileno(): client for client in clients}
    for descriptor in client_by_descriptor:
        poller.register(descriptor, select.EPOLLIN)
    total_count = round(duration_s / _PACKET_INTERVAL_S) * len(clients)
    latency_histogram = [0] * _LATENCY_BIN_COUNT
    rss_mb = []
    sent_count = reply_count = 0
    start_cpu_time_s = sum(worker.cpu_times()[:2])
    start_time = time.perf_counter()
    while reply_count < total_count:
        elapsed_intervals = (time.perf_counter() - start_time) / _PACKET_INTERVAL_S
        scheduled_count = min(int(elapsed_intervals * len(clients)) + 1, total_count)
        for send_index in range(sent_count, scheduled_count):
            packet_index, client_index = divmod(send_index, len(clients))
            client = clients[client_index]
            client.connection.sendall(client.frames[packet_index])
            if send_index in (total_count // 10, total_count - 1):
                rss_mb.append(worker.memory_info().rss / 1e6)
        sent_count = scheduled_count
        for descriptor, _ in poller.poll(0):
            client = client_by_descriptor[descriptor]
            data = client.connection.recv(1 << 16)
            assert data, "the server closed a call"
            elapsed_s = time.perf_counter() - start_time - client.phase_s
            client.checksum = zlib.crc32(data, client.checksum)
            first_index = client.received_bytes // _REPLY_BYTES
            client.received_bytes += len(data)
            for packet_index in range(first_index, client.received_bytes // _REPLY_BYTES):
                latency_s = elapsed_s - packet_index * _PACKET_INTERVAL_S
                latency_histogram[min(int(latency_s / _LATENCY_BIN_S), _LATENCY_BIN_COUNT - 1)] += 1
                reply_count += 1
    busy_fraction = (sum(worker.cpu_times()[:2]) - start_cpu_time_s) / duration_s
    ranks = np.array([0.5, 0.99, 0.999]) * total_count
    bin_indices = np.searchsorted(np.cumsum(latency_histogram), ranks)
    p50_ms, p99_ms, p999_ms = 1000 * _LATENCY_BIN_S * (bin_indices + 1)
    return (
        f"{len(clients)} calls, {duration_s:g} s: median {p50_ms:.1f} ms, 99% {p99_ms:.1f} ms, "
        f"99.9% {p999_ms:.1f} ms; core {busy_fraction:.0%} busy; "
        f"{rss_mb[0]:.1f} then {rss_mb[1]:.1f} MB"
    )


def _run_load_test(
    context: BenchmarkContext, server: _ServerHandle, call_count: int, duration_s: float
) -> None:
    """Print the timing of `call_count` calls, and how many received exactly `Expander`'s output."""
    pcm = quantise(load_real_calls(context.data_directory, duration_s), 16)
    recordings = [
        np.roll(pcm, 50_001 * index).reshape(-1, _PACKET_SAMPLES)
        for index in range(_RECORDING_COUNT)
    ]
    frames = [[_REQUEST_HEADER + bytes(packet) for packet in packets] for packets in recordings]
    connections = _open_calls(server.port, call_count)
    phases_s = np.linspace(0, _PACKET_INTERVAL_S, len(connections), endpoint=False).tolist()
    clients = [
        _LoadClient(connection, frames[index % _RECORDING_COUNT], phases_s[index])
        for index, connection in enumerate(connections)
    ]
    summary = _stream_packets(clients, duration_s, server.worker)
    for connection in connections:
        connection.close()
    expected_checksums = []
    for packets in recordings:
        output = evovox.Expander(packet_ms=20).process(packets.ravel()).reshape(len(packets), -1)
        replies = b"".join(_REPLY_HEADER + bytes(packet) for packet in output)
        expected_checksums.append(zlib.crc32(replies))
    match_count = sum(
        client.checksum == expected_checksums[index % _RECORDING_COUNT]
        for index, client in enumerate(clients)
    )
    refused_count = call_count - len(connections)
    print(f"{summary}; {refused_count} refused; {match_count} equal the library's", flush=True)


def measure_capacity(context: BenchmarkContext) -> None:
    """Measure latency at 200 to 500 calls, against an echo server on the same stack."""
    for call_count in (200, 300, 400, 500):
        print("echo: ", end="")
        with _start_echo_server() as server:
            _run_load_test(context, server, call_count, 12)
        print("evovox: ", end="")
        with _start_evovox_server("--max-calls", str(call_count)) as server:
            _run_load_test(context, server, call_count, 12)


def measure_endurance(context: BenchmarkContext) -> None:
    """Offer 400 calls to a server that admits 300, and stream those for ten minutes."""
    with _start_evovox_server("--max-calls", "300") as server:
        _run_load_test(context, server, 400, 600)


def measure_ramp(context: BenchmarkContext) -> None:
    """Offer ten more calls per second to a server that only its CPU load limits."""
    packets = quantise(load_real_calls(context.data_directory, 60), 16).reshape(-1, _PACKET_SAMPLES)
    frames = [_REQUEST_HEADER + bytes(packet) for packet in packets]
    packets_per_second = round(1 / _PACKET_INTERVAL_S)
    connections: list[socket.socket] = []
    with _start_evovox_server("--max-calls", "5000") as (port, worker):
        for second in range(1, 91):
            connections += _open_calls(port, 10)
            clients = []
            for index, connection in enumerate(connections):
                offset = index * 37 + second * packets_per_second
                start = offset % (len(frames) - packets_per_second)
                phase_s = _PACKET_INTERVAL_S * index / len(connections)
                clients.append(
                    _LoadClient(connection, frames[start : start + packets_per_second], phase_s)
                )
            print(f"{10 * second} attempts: {_stream_packets(clients, 1, worker)}", flush=True)
        for connection in connections:
            connection.close()


def measure_calls_during_upload(context: BenchmarkContext) -> None:
    """Measure 300 calls while 30 minutes at 48 kHz are uploaded twice to the same core."""
    path = context.scratch_directory / "long.wav"
    write_audio(path, np.repeat(load_real_calls(context.data_directory, 1800), 6), 48000)
    with _start_evovox_server() as server:
        url = f"http://127.0.0.1:{server.port}/expand?strength=[1-2]"
        command = ["nice", "curl", "-fs", "-X", "POST", "-T", path, url]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as upload_process:
            _run_load_test(context, server, 300, 30)
        assert upload_process.returncode == 0


def measure_upload_under_contention(context: BenchmarkContext) -> None:
    """Time a 7 s upload with zero, one and two busy programs on the server's core."""
    path = context.scratch_directory / "short.wav"
    write_audio(path, load_real_calls(context.data_directory, 7), 8000)
    with _start_evovox_server() as (port, worker), ExitStack() as stack:
        url = f"http://127.0.0.1:{port}/expand"
        for program_count in range(3):
            if program_count:
                program = stack.enter_context(psutil.Popen([sys.executable, "-c", "while 1: pass"]))
                stack.callback(program.kill)
                program.cpu_affinity(worker.cpu_affinity())
            start_time = time.perf_counter()
            with urlopen(url, path.read_bytes()) as response:
                response.read()
            elapsed_s = time.perf_counter() - start_time
            print(f"{program_count} busy programs: {elapsed_s:.1f} s", flush=True)


if __name__ == "__main__":
    run_benchmarks(
        measure_capacity,
        measure_endurance,
        measure_ramp,
        measure_calls_during_upload,
        measure_upload_under_contention,
    )
