"""The speed and memory of expansion through every interface, beside soxr and N-GAN n8."""

import asyncio
import hashlib
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import soxr

import evovox
from benchmarks.harness import (
    BenchmarkContext,
    load_real_calls,
    measure_min_time_s,
    print_table,
    read_concatenated,
    run_benchmarks,
    run_command,
    run_peer,
)
from evovox.arrays import Array
from evovox.audio.pcm import quantise
from evovox.audio.writing import write_audio, write_blocks
from evovox.augmentation.channels import get_channel_model
from evovox.dsp.resampling import resample

_PACKETS_PER_S = 50
_MAX_LATENCY_US = 99_999


def _split_packets(samples: Array, rate: int) -> list[Array]:
    packet_samples = rate // _PACKETS_PER_S
    pcm = quantise(samples[: len(samples) - len(samples) % packet_samples], 16)
    return list(pcm.reshape(-1, packet_samples))


def _process_packets(packets: list[Array], rate: int = 8000, output_rate: int = 16000) -> None:
    packet_ms = None if rate % _PACKETS_PER_S else 20
    process = evovox.Expander(rate, output_rate=output_rate, packet_ms=packet_ms).process
    for packet in packets:
        process(packet)


def measure_api(context: BenchmarkContext) -> None:
    """Time `expand` and `Expander` from 8 to 16 kHz."""
    call = load_real_calls(context.data_directory, 120)
    packets = _split_packets(call, 8000)
    speech = read_concatenated(context.data_directory / "speech/dev", 16000)
    speech_packets = _split_packets(get_channel_model("g711")(speech)[: len(call)], 8000)
    workloads: dict[str, tuple[float, Callable[[], object]]] = {
        "soxr VHQ, which only resamples": (120, lambda: soxr.resample(call, 8000, 16000, "VHQ")),
        "`expand`, two minutes": (120, lambda: evovox.expand(call)),
        "`expand`, one second": (1, lambda: evovox.expand(call[:8000])),
        "`Expander.process`, 20 ms int16 packets": (120, lambda: _process_packets(packets)),
        "The same on speech without pauses": (120, lambda: _process_packets(speech_packets)),
        "`expand`, the `telephone` model": (120, lambda: evovox.expand(call, model="telephone")),
        "`expand`, the `thesis` model": (120, lambda: evovox.expand(call, model="thesis")),
    }
    speeds = {
        name: duration_s / measure_min_time_s(function, 20)
        for name, (duration_s, function) in workloads.items()
    }
    soxr_speed = next(iter(speeds.values()))
    print_table(
        ["", "Times real time, or calls per core", "Cost relative to soxr"],
        ([name, f"{speed:,.0f}", f"{soxr_speed / speed:.1f}"] for name, speed in speeds.items()),
    )
    one_thread_s = measure_min_time_s(lambda: _process_packets(packets), 10)
    with ThreadPoolExecutor(2) as pool:
        two_threads_s = measure_min_time_s(lambda: list(pool.map(_process_packets, [packets] * 2)))
    print(f"two threads: {2 * one_thread_s / two_threads_s:.2f} times the throughput of one")


def measure_ngan(context: BenchmarkContext) -> None:
    """Time N-GAN n8 in the peers' interpreter, beside soxr."""
    call = load_real_calls(context.data_directory, 10)
    np.save(context.scratch_directory / "call.npy", call)
    speed = run_peer(context, "ngan", context.scratch_directory / "call.npy")
    soxr_speed = 10 / measure_min_time_s(lambda: soxr.resample(call, 8000, 16000, "VHQ"), 20)
    print(f"N-GAN n8: {speed:.1f} times real time, {soxr_speed / speed:.0f} times soxr's cost")


def measure_fullband(context: BenchmarkContext) -> None:
    """Time each type of source to 48 kHz, beside soxr from 16 to 48 kHz."""
    speech = read_concatenated(context.data_directory / "speech/dev48", 48000)
    duration_s = len(speech) / 48000
    wideband = soxr.resample(speech, 48000, 16000)
    soxr_time_s = measure_min_time_s(lambda: soxr.resample(wideband, 16000, 48000, "VHQ"), 20)
    print(f"soxr VHQ: {duration_s / soxr_time_s:,.0f} times real time")
    rates_by_channel = {
        "g711": (8000, 44100, 48000),
        "lowpass-5000": (11025,),
        "opus-wb": (16000, 48000),
        "lowpass-11700": (24000,),
    }
    sources = {}
    for name, rates in rates_by_channel.items():
        channel_model = get_channel_model(name)
        degraded = channel_model(speech, 48000)
        for rate in rates:
            label = f"`{name}` at {rate / 1000:g} kHz"
            sources[label] = resample(degraded, channel_model.rate, rate), rate
    sources["Fullband speech, which is not changed"] = speech, 48000

    def generate_rows() -> Iterator[list[str]]:
        for label, (samples, rate) in sources.items():
            packets = _split_packets(samples, rate)
            array_s = measure_min_time_s(partial(evovox.expand, samples, rate, output_rate=48000))
            packets_s = measure_min_time_s(partial(_process_packets, packets, rate, 48000))
            tracemalloc.start()
            expander = evovox.Expander(rate, output_rate=48000)
            memory_kb = tracemalloc.get_traced_memory()[0] / 1000
            tracemalloc.stop()
            del expander
            yield [
                label,
                f"{duration_s / array_s:,.0f}",
                f"{array_s / soxr_time_s:.1f}",
                f"{packets_s / soxr_time_s:.1f}",
                f"{memory_kb:.0f} kB",
            ]

    print_table(
        ["Input", "Times real time", "Cost relative to soxr", "In packets", "Memory per call"],
        generate_rows(),
    )


def measure_adapters(context: BenchmarkContext) -> None:
    """Time the pipecat and LiveKit adapters, beside a bare `Expander` at the same rate."""
    from livekit import rtc

    from evovox.live.livekit import ExpanderProcessor
    from evovox.live.pipecat import ExpanderFilter

    call = load_real_calls(context.data_directory, 60)
    packets = {r: _split_packets(soxr.resample(call, 8000, r), r) for r in (16000, 24000)}
    pipecat_audio = [packet.tobytes() for packet in packets[16000]]
    livekit_frames = [rtc.AudioFrame(packet.tobytes(), 24000, 1, 480) for packet in packets[24000]]

    async def run_pipecat() -> None:
        audio_filter = ExpanderFilter()
        await audio_filter.start(16000)
        for audio in pipecat_audio:
            await audio_filter.filter(audio)

    async def run_livekit() -> None:
        process = ExpanderProcessor()._process
        for frame in livekit_frames:
            process(frame)

    for name, rate, run in (("pipecat", 16000, run_pipecat), ("LiveKit", 24000, run_livekit)):
        functions = (
            lambda run=run: asyncio.run(run()),
            partial(_process_packets, packets[rate], rate, rate),
        )
        # Interleaved, so that a change of the machine's speed affects both alike.
        times_s = [[measure_min_time_s(function, 1) for function in functions] for _ in range(15)]
        adapter_s, expander_s = np.min(times_s, axis=0)
        print(
            f"{name} at {rate} Hz: {60 / adapter_s:,.0f} calls per core, "
            f"{adapter_s / expander_s:.2f} times the cost of an Expander"
        )


def measure_files(context: BenchmarkContext) -> None:
    """Time the command on files, on a pipe and on a directory, start-up included."""
    scratch_directory = context.scratch_directory
    one_minute = load_real_calls(context.data_directory, 60)
    input_path = scratch_directory / "in.wav"
    arguments = ("expand", input_path, "-o", scratch_directory / "out.wav", "--overwrite")
    write_audio(input_path, one_minute[:80_000], 8000)
    print("10 s call: {:.2f} s, {:.0f} MB".format(*min(run_command(*arguments) for _ in range(5))))

    def generate_rows() -> Iterator[list[str]]:
        for rate in (8000, 48000):
            block = soxr.resample(one_minute, 8000, rate)[:, None]
            memory_mb = []
            for minute_count in (18, 180):
                write_blocks(input_path, [block] * minute_count, rate)
                time_s, peak_mb = run_command(*arguments, one_core=True)
                memory_mb.append(f"{peak_mb:.0f} MB")
            yield [f"Calls at {rate // 1000} kHz", f"{time_s:.0f} s", *memory_mb]

    print_table(
        ["Input", "Time for three hours", "Memory for 18 minutes", "For three hours"],
        generate_rows(),
    )
    command = [sys.executable, "-m", "evovox", "expand", "-", "-o", "-"]
    one_hour = quantise(one_minute, 16).tobytes() * 60
    time_s = measure_min_time_s(
        lambda: subprocess.run(command, input=one_hour, stdout=subprocess.DEVNULL, check=True), 1
    )
    print(f"one hour on a pipe: {3600 / time_s:.0f} times real time")
    for index in range(2000):
        samples = np.roll(one_minute, 997 * index)[:40_000]
        write_audio(scratch_directory / f"calls/{index}.wav", samples, 8000)
    time_s, _ = run_command("expand", scratch_directory / "calls")
    print(f"2,000 files of 5 s on all cores: {10_000 / time_s:.0f} times real time")


def measure_compilation(context: BenchmarkContext) -> None:
    """Time the first `evovox expand` on a machine, which compiles the kernel."""
    input_path = context.scratch_directory / "in.wav"
    write_audio(input_path, load_real_calls(context.data_directory, 10), 8000)
    cache_directory = str(context.scratch_directory)
    time_s, _ = run_command(
        "expand", input_path, NUMBA_CACHE_DIR=cache_directory, XDG_CACHE_HOME=cache_directory
    )
    print(f"{time_s:.0f} s")


def _get_resident_memory_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def measure_many_calls(context: BenchmarkContext) -> None:
    """Interleave 500 calls of ten minutes, on 20 different recordings."""
    pcm = quantise(load_real_calls(context.data_directory, 600), 16)
    recordings = [np.roll(pcm, 50_001 * i).reshape(-1, 160) for i in range(20)]
    calls = [(evovox.Expander(), recordings[i % 20], hashlib.sha256()) for i in range(500)]
    latency_histogram = [0] * (_MAX_LATENCY_US + 1)
    memory_mb = []
    packet_count = len(recordings[0])
    for packet_index in range(packet_count):
        for expander, recording, digest in calls:
            start_ns = time.perf_counter_ns()
            output = expander.process(recording[packet_index])
            latency_us = (time.perf_counter_ns() - start_ns) // 1000
            latency_histogram[min(latency_us, _MAX_LATENCY_US)] += 1
            digest.update(output)
        if packet_index in (100, packet_count - 1):
            memory_mb.append(_get_resident_memory_mb())
    expected = [hashlib.sha256(evovox.Expander().process(x.ravel())).digest() for x in recordings]
    equal_count = sum(digest.digest() == expected[i % 20] for i, (*_, digest) in enumerate(calls))
    cumulative_counts = np.cumsum(latency_histogram)
    median_us, tail_us = np.searchsorted(cumulative_counts / cumulative_counts[-1], [0.5, 0.999])
    print(f"{equal_count} of 500 calls equal a separate run")
    print("memory: {:.1f} MB, then {:.1f} MB".format(*memory_mb))
    print(f"one packet: median {median_us} us, 99.9th percentile {tail_us} us")


def measure_round_trips(context: BenchmarkContext) -> None:
    """Time an hour with a telephone guest, beside FFmpeg transcoding the same audio."""
    directory = context.scratch_directory
    host = read_concatenated(context.data_directory / "speech/dev48", 48000)
    guest = soxr.resample(load_real_calls(context.data_directory, 60), 8000, 48000)
    write_audio(directory / "show.wav", np.append(host, guest), 48000)

    def run_ffmpeg(arguments: str) -> None:
        command = ["ffmpeg", "-nostdin", "-v", "error", *arguments.split()]
        subprocess.run(command, cwd=directory, check=True)

    def generate_rows() -> Iterator[list[str]]:
        video = "-f lavfi -i testsrc=s=320x180:r=5 -c:v libx264 -preset ultrafast -shortest"
        for suffix, options in (("mp3", ""), ("mp4", video)):
            run_ffmpeg(f"-i show.wav {options} -ac 2 -b:a 128k loop.{suffix}")
            memory_mb = []
            for minute_count in (6, 60):
                name = f"{minute_count}.{suffix}"
                run_ffmpeg(
                    f"-stream_loop -1 -i loop.{suffix} -t {60 * minute_count} -c copy {name}"
                )
                time_s, peak_mb = run_command("expand", directory / name, "--keep-format")
                memory_mb.append(f"{peak_mb:.0f} MB")
            transcode = partial(run_ffmpeg, f"-i {name} -vn -b:a 128k transcoded.{suffix}")
            time_ratio = time_s / measure_min_time_s(transcode, 1)
            yield [suffix.upper(), f"{time_s:.0f} s", f"{time_ratio:.2f}", *memory_mb]

    print_table(
        ["Format", "Time", "Relative to FFmpeg", "Memory for 6 minutes", "For an hour"],
        generate_rows(),
    )


if __name__ == "__main__":
    run_benchmarks(
        measure_api,
        measure_ngan,
        measure_fullband,
        measure_adapters,
        measure_files,
        measure_compilation,
        measure_many_calls,
        measure_round_trips,
    )
