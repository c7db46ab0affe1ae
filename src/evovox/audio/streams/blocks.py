"""Decoded blocks, and their conversion to the one format that a stream's consumer expects."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
import soxr

from evovox.arrays import Array
from evovox.audio.formats import check_format_limits
from evovox.audio.pcm import pad_channels, quantise, to_float
from evovox.errors import InputError

WarningCallback = Callable[[str], None]


class DecodedBlock(NamedTuple):
    """A sample rate in Hz, and (frames, channels) int16 or float32 samples."""

    rate: int
    samples: Array


class FrameConverter:
    """A converter of PyAV frames to float32 blocks, at each frame's rate and channel count."""

    def __init__(self) -> None:
        self._format: tuple[str, str, int] | None = None
        self._resampler: Any = None

    def convert(self, frame: Any) -> DecodedBlock:
        """Return the samples of an `av.AudioFrame`."""
        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
        if frame_format != self._format:
            self._format = frame_format
            self._resampler = av.AudioResampler("flt")
        (packed_frame,) = self._resampler.resample(frame)
        samples = packed_frame.to_ndarray().reshape(-1, frame.layout.nb_channels)
        return DecodedBlock(frame.sample_rate, samples)


class BlockConverter:
    """A converter of blocks to one format, because concatenated files can change it midway.

    Args:
        rate: The output sample rate in Hz.
        channel_count: The number of output channels.
        can_reduce: Whether to downsample and downmix a block that exceeds these, or to raise.

    Raises:
        InputError: The format is outside the limits.
    """

    def __init__(self, rate: int, channel_count: int, can_reduce: bool) -> None:
        check_format_limits(rate, channel_count)
        self._rate = self._input_rate = rate
        self._channel_count = channel_count
        self._can_reduce = can_reduce
        self._resampler: Any = None

    def convert(self, block: DecodedBlock) -> Array:
        """Return (frames, channels) samples.

        Raises:
            InputError: The block has more channels or a higher rate, and `can_reduce` is False.
        """
        samples = self._match_channels(block.samples)
        if block.rate == self._input_rate:
            return self._resample(samples)
        check_format_limits(block.rate, self._channel_count)
        if block.rate > self._rate:
            self._check_reduction("sample rate", self._rate, block.rate)
        tail = self.flush()
        self._input_rate = block.rate
        if block.rate != self._rate:
            self._resampler = soxr.ResampleStream(block.rate, self._rate, self._channel_count)
        return np.concatenate([tail, to_float(self._resample(samples))])

    def flush(self) -> Array:
        """Return the samples that the resampler still holds."""
        empty = np.zeros((0, self._channel_count), np.float32)
        resampler, self._resampler = self._resampler, None
        self._input_rate = self._rate
        return resampler.resample_chunk(empty, last=True) if resampler else empty

    def _check_reduction(self, quantity: str, old_value: int, new_value: int) -> None:
        if not self._can_reduce:
            raise InputError(
                f"its {quantity} grows from {old_value} to {new_value} midway, which "
                "headerless output cannot represent. Specify a file with -o."
            )

    def _resample(self, samples: Array) -> Array:
        return self._resampler.resample_chunk(to_float(samples)) if self._resampler else samples

    def _match_channels(self, samples: Array) -> Array:
        if samples.shape[1] > self._channel_count:
            self._check_reduction("channel count", self._channel_count, samples.shape[1])
            samples = to_float(samples).mean(axis=1, keepdims=True)
        return pad_channels(samples, self._channel_count)


def convert_blocks(
    first: DecodedBlock, rest: Iterable[DecodedBlock], can_reduce: bool
) -> Iterator[Array]:
    """Yield all samples with the rate, the channel count and the dtype of the `first` block."""
    converter = BlockConverter(first.rate, first.samples.shape[1], can_reduce)

    def match_dtype(samples: Array) -> Array:
        return quantise(samples, 16) if first.samples.dtype == np.int16 else to_float(samples)

    yield first.samples
    for block in rest:
        yield match_dtype(converter.convert(block))
    yield match_dtype(converter.flush())
