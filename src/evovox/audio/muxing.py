"""Encodes blocks and interleaves their packets with the copied streams, in bounded memory."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from evovox.arrays import Array
from evovox.audio.encoders import TrackEncoder
from evovox.audio.remux import StreamCopier

_STEP_S = 4  # of audio that is encoded at a time
_INTERLEAVED_STEP_S = 1  # the muxer buffers one step of each stream
_MAX_PENDING_STEPS = 8
_MAX_BATCH_BYTES = 1 << 22


class EncoderOutput(NamedTuple):
    """An encoder, the index of its first channel in a block, and the consumer of its packets."""

    encoder: TrackEncoder
    first_channel_index: int
    write_packets: Callable[[list[Any]], None]


def encode_and_mux(
    output: Any,
    encoders: list[TrackEncoder],
    blocks: Iterable[Array],
    rate: int,
    copier: StreamCopier | None,
) -> None:
    """Write a whole container.

    Args:
        output: A container without streams.
        encoders: One for each track, in the order of the blocks' channels.
        blocks: (frames, channels) samples.
        rate: Their sample rate in Hz.
        copier: The source's other streams and metadata.
    """
    if copier:
        copier.add_streams(output, [encoder.add_stream for encoder in encoders])
    else:
        encoders[0].add_stream(output)
    for encoder in encoders:
        encoder.set_start_time(copier.audio_start_s if copier else 0)
    output.start_encoding()
    indices = accumulate((encoder.channel_count for encoder in encoders), initial=0)
    outputs = [EncoderOutput(*pair, output.mux) for pair in zip(encoders, indices, strict=False)]
    encode_blocks(outputs, blocks, rate, copier)
    for packet in copier.read_packets_until(np.inf) if copier else ():
        output.mux(packet)


def encode_blocks(
    outputs: list[EncoderOutput],
    blocks: Iterable[Array],
    rate: int,
    copier: StreamCopier | None = None,
) -> None:
    """Encode and flush each track, on another thread: a lossy codec is slower than expansion.

    Args:
        outputs: The started encoders.
        blocks: (frames, channels) samples.
        rate: Their sample rate in Hz.
        copier: Its packets go to the first of `outputs`, up to the end of each step.
    """

    def encode_step(block: Array) -> None:
        for encoder, index, write_packets in outputs:
            write_packets(encoder.encode_block(block[:, index : index + encoder.channel_count]))

    position_s = copier.audio_start_s if copier else 0.0
    is_interleaved = len(outputs) > 1 or (copier and copier.has_copied_video)
    step_s = _INTERLEAVED_STEP_S if is_interleaved else _STEP_S
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as executor:

        def submit_task(function: Callable[[Any], None], argument: Any, max_pending: int) -> None:
            pending.append(executor.submit(function, argument))
            while len(pending) > max_pending:
                pending.popleft().result()

        for block in _split_blocks(blocks, step_s * rate):
            position_s += len(block) / rate
            # Demuxing stays on this thread, because it shares the source file with the decoders.
            for batch in _batch_packets(copier.read_packets_until(position_s) if copier else ()):
                submit_task(outputs[0].write_packets, batch, max_pending=2)
            submit_task(encode_step, block, _MAX_PENDING_STEPS)
        for future in pending:
            future.result()
    for encoder, _, write_packets in outputs:
        write_packets(encoder.flush())


def mux_packets(output: Any, tracks: list[Iterator[Any]], copier: StreamCopier) -> None:
    """Mux the tracks' packets and those of `copier`, after `add_streams`, in time order."""
    output.start_encoding()
    for time_s, packet in heapq.merge(*map(_attach_times, tracks), key=lambda pair: pair[0]):
        for copied_packet in copier.read_packets_until(time_s):
            output.mux(copied_packet)
        output.mux(packet)
    for copied_packet in copier.read_packets_until(np.inf):
        output.mux(copied_packet)


def _attach_times(packets: Iterator[Any]) -> Iterator[tuple[float, Any]]:
    time_s = 0.0
    for packet in packets:
        if packet.dts is not None:
            time_s = packet.dts * float(packet.time_base)
        yield time_s, packet


def _split_blocks(blocks: Iterable[Array], size: int) -> Iterator[Array]:
    return (block[start : start + size] for block in blocks for start in range(0, len(block), size))


def _batch_packets(packets: Iterable[Any]) -> Iterator[list[Any]]:
    batch = []
    byte_count = 0
    for packet in packets:
        batch.append(packet)
        byte_count += packet.size
        if byte_count >= _MAX_BATCH_BYTES:
            yield batch
            batch = []
            byte_count = 0
    if batch:
        yield batch
