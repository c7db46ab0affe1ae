"""Expands arrays, and streams of (frame_count, channel_count) blocks, at any sample rate."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np

from evovox.arrays import Array, Floats
from evovox.audio.formats import check_format_limits
from evovox.audio.pcm import quantise, to_float
from evovox.bandwidth.channel import (
    ChannelExpander,
    CutoffPolicy,
    process_channels,
    validate_cutoff,
    validate_output_rate,
)
from evovox.bandwidth.detector.tracking import LiveDetector, OfflineDetector, PassbandChange
from evovox.bandwidth.expander import (
    get_native_dtype,
    make_range_error,
    to_kernel_array,
    validate_rate,
)
from evovox.bandwidth.model_file import ModelSource, load_model
from evovox.bandwidth.runtime.framing import find_framing
from evovox.bandwidth.runtime.sample_io import load_range_check
from evovox.bandwidth.runtime.stream import KernelStream
from evovox.bandwidth.segments import ExpandedSegment, build_segments
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.dsp.resampling import resample_blocks
from evovox.errors import InputError


class BlockExpander:
    """An expander for one multichannel recording or call, with independent channels.

    For `model`, `strength`, `force`, `output_rate` and `cutoff`, see `expand`.

    Args:
        rate: The input rate, from 4000 to 192000 Hz. If the model cannot stream from it, the input
            is resampled first.
        channel_count: The number of channels, from 1 to 32.
        look_ahead: Whether to buffer up to 16 s, so that cutoff detection can use later audio.

    Attributes:
        output_rate: The output rate in Hz.
        delay_samples: The model's delay at `output_rate`.

    Raises:
        InputError: If an argument is out of range, or the model cannot be loaded.
    """

    def __init__(
        self,
        rate: int,
        channel_count: int,
        *,
        model: ModelSource = "default",
        strength: float = 1.0,
        force: bool = False,
        output_rate: int | None = None,
        cutoff: float | None = None,
        look_ahead: bool = False,
    ) -> None:
        check_format_limits(rate, channel_count)
        model = load_model(model)
        self.output_rate = validate_output_rate(output_rate, rate)
        self.rate = rate
        self.channel_count = channel_count
        self._kernel_rate = max(rate, NARROWBAND_RATE)
        if not find_framing(model.config, self._kernel_rate, self.output_rate):
            self._kernel_rate = self.output_rate
        self._policy = CutoffPolicy.from_options(
            model, rate, self.output_rate, validate_cutoff(cutoff, model), bool(force)
        )
        packed_model = model.get_packed_model(self._kernel_rate, self.output_rate)
        packed_detector = self._policy.get_detector(self._kernel_rate)
        detector_type = OfflineDetector if look_ahead else LiveDetector
        self.delay_samples = packed_model.delay_samples
        self._channels = [
            _BufferedChannel(
                ChannelExpander(KernelStream(packed_model), self._policy, strength),
                detector_type(packed_detector) if packed_detector else None,
            )
            for _ in range(channel_count)
        ]
        self._frame_count = 0  # at the kernel's rate

    @property
    def duration_s(self) -> float:
        """The duration of the input so far."""
        return self._frame_count / self._kernel_rate

    def expand_delayed(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Expand a live stream. It may last for days, so its segments are not recorded.

        Args:
            blocks: int16 or float32 arrays of shape (frame_count, channel_count).

        Yields:
            The output of each block, delayed by `delay_samples`, and then the remaining samples.
            The dtype is that of the input, or float32 if the input had to be resampled first.

        Raises:
            InputError: If a sample is not finite, or is out of range.
        """
        for output in self._process_blocks(blocks):
            yield output
            for channel in self._channels:
                channel.discard_past_changes()

    def expand_aligned(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Expand `blocks` as `expand_delayed` does, but without the delay, and record segments."""
        skip_count = self.delay_samples
        for output in self._process_blocks(blocks):
            yield output[skip_count:]
            skip_count = max(skip_count - len(output), 0)

    def _process_blocks(self, blocks: Iterable[Array]) -> Iterator[Array]:
        if self.rate != self._kernel_rate:
            blocks = resample_blocks(map(to_float, blocks), self.rate, self._kernel_rate)
        dtype = np.dtype(np.float32)
        for block in blocks:
            dtype = block.dtype
            self._frame_count += len(block)
            yield process_channels([channel.process for channel in self._channels], block)
        yield np.stack([channel.flush(dtype) for channel in self._channels], axis=1)

    def get_segments(self) -> list[ExpandedSegment]:
        """Return the segments that were more than resampled, once `expand_aligned` is exhausted."""
        segments = []
        frame_s = self.delay_samples / self.output_rate
        for number, channel in enumerate(self._channels, 1):
            if channel.expander.strength or self._policy.is_forced:
                changes = [
                    PassbandChange(sample_index, passband or self._policy.default_passband)
                    for sample_index, passband in (PassbandChange(0, None), *channel.changes)
                ]
                segments += build_segments(
                    number, changes, self._kernel_rate, self.duration_s, frame_s
                )
        return segments


class _BufferedChannel:
    """A channel's expander, its detector, and the samples that await the detector's decision."""

    def __init__(
        self, expander: ChannelExpander, detector: LiveDetector | OfflineDetector | None
    ) -> None:
        self.expander = expander
        self.changes: list[PassbandChange] = []
        self._detector = detector
        self._pending: list[Array] = []
        self._is_in_range = load_range_check()

    def process(self, samples: Array) -> Array:
        if samples.dtype.kind == "f" and not self._is_in_range(samples.view(np.uint8)):
            raise make_range_error()
        if not self._detector:
            return self.expander.stream.process(samples)
        self._pending.append(samples)
        self.changes += self._detector.process(samples)
        return self._expand_pending(self._detector.decided_samples, samples.dtype)

    def flush(self, dtype: np.dtype) -> Array:
        output = np.zeros(0, dtype)
        if self._detector:
            self.changes += self._detector.flush()
            output = self._expand_pending(self._detector.decided_samples, dtype)
        return np.concatenate([output, self.expander.stream.flush(dtype)])

    def discard_past_changes(self) -> None:
        del self.changes[: self._count_past_changes()]

    def _count_past_changes(self) -> int:
        position = self.expander.stream.position
        return bisect_left(self.changes, position, key=attrgetter("sample_index"))

    def _expand_pending(self, stop_index: int, dtype: np.dtype) -> Array:
        """Expand the pending samples before the stream position `stop_index`."""
        sample_count = stop_index - self.expander.stream.position
        if not sample_count:
            return np.zeros(0, dtype)
        pending = self._pending[0] if len(self._pending) == 1 else np.concatenate(self._pending)
        samples, remainder = np.split(pending, [sample_count])
        self._pending = [remainder] if len(remainder) else []
        return self.expander.process(samples, self.changes[self._count_past_changes() :])


def expand(
    samples: Array,
    rate: int = NARROWBAND_RATE,
    *,
    model: ModelSource = "default",
    strength: float = 1.0,
    force: bool = False,
    output_rate: int | None = None,
    cutoff: float | None = None,
) -> Array:
    """Restore the missing frequencies of the speech in an array, each channel independently.

    The cutoff is detected causally, so the result equals an `Expander`'s output without its delay.

    Args:
        samples: An array of shape (n,) or (n, channels), with up to 32 channels: int16, or floats
            with full scale at 1.
        rate: The sample rate, from 4000 to 192000 Hz.
        model: The name of a shipped model, the path of a model file or a run directory, or a
            `Model`.
        strength: The amplitude gain of the added bands, from 0 to 4.
        force: Whether to skip cutoff detection and replace the input above `cutoff`, which then
            defaults to 4000 Hz.
        output_rate: 16000, 22050, 24000, 32000, 44100 or 48000 Hz. The default is `rate`, or 16000
            if that is higher.
        cutoff: The frequency at which the input's speech ends, from 3400 to 12000 Hz. By default it
            is detected for each speaker. "telephone" and "thesis" accept at most 4200 Hz.

    Returns:
        The expanded samples at `output_rate`, aligned with the input. They have its dtype, its
        number of channels and its duration.

    Raises:
        InputError: If `samples` has another shape or dtype, a sample is not finite or is beyond
            ±1e6, an option is out of range, or the model cannot be loaded.
    """
    kernel_input = to_kernel_array(samples, valid_ndims=(1, 2))
    rate = validate_rate(rate)
    block = kernel_input[:, None] if samples.ndim == 1 else kernel_input
    try:
        check_format_limits(rate, block.shape[1])
    except InputError as error:
        raise InputError(
            f"Cannot expand samples of shape {samples.shape}, read as (n, channels): {error}."
        ) from None
    expander = BlockExpander(
        rate,
        block.shape[1],
        model=model,
        strength=strength,
        force=force,
        output_rate=output_rate,
        cutoff=cutoff,
    )
    output = np.concatenate(list(expander.expand_aligned([block])))
    output = quantise(output, 16) if kernel_input.dtype == np.int16 else output
    output = output[:, 0] if samples.ndim == 1 else output
    if samples.itemsize > kernel_input.itemsize and expander.output_rate == rate:
        return restore_precision(samples, kernel_input, output)
    return output.astype(get_native_dtype(samples), copy=False)


def restore_precision(samples: Floats, rounded_samples: Floats, output: Floats) -> Floats:
    """Replace each output sample that the float32 runtime left unchanged by its exact input value.

    Args:
        samples: The input, in a float type that is wider than float32.
        rounded_samples: The input as float32.
        output: The runtime's aligned output at the input's rate, with the same shape.

    Returns:
        The output, with the dtype of `samples`.
    """
    return np.where(output == rounded_samples, samples, output).astype(get_native_dtype(samples))
