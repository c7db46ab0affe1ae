"""Time-aligned sample rate conversion at soxr's highest quality."""

from collections.abc import Iterable, Iterator

import soxr

from evovox.arrays import Floats


def resample(samples: Floats, rate: float, new_rate: float) -> Floats:
    """Convert (frames,) or (frames, channels) `samples` from `rate` to `new_rate` Hz.

    If the rates are equal, the result is `samples` itself.
    """
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate, "VHQ")


def resample_blocks(blocks: Iterable[Floats], rate: int, new_rate: int) -> Iterator[Floats]:
    """Convert a stream of (frames, channels) float32 `blocks` from `rate` to `new_rate` Hz."""
    if rate == new_rate:
        yield from blocks
        return
    stream = None
    for block in blocks:
        stream = stream or soxr.ResampleStream(rate, new_rate, block.shape[1], quality="VHQ")
        yield stream.resample_chunk(block)
    if stream:
        yield stream.resample_chunk(block[:0], last=True)
