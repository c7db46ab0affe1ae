"""Aligns decoded audio with its container's timestamps: fills gaps and corrects clock drift."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from evovox.arrays import Floats
from evovox.errors import InputError

# The demuxers with a timestamp per packet, and the offset that their precision can explain.
TIMESTAMP_TOLERANCES_S = dict.fromkeys(["matroska", "ogg", "mov", "flv", "mpegts", "avi"], 0.02)
TIMESTAMP_TOLERANCES_S["asf"] = 0.3
MAX_GAP_S = 4 * 3600
_SEGMENT_S = 2.0  # has one resampling ratio
_WINDOW_S = 0.5  # of timestamps on each side of a gap or of a segment's end
MAX_BACKWARD_STEP_S = 1.0  # a longer step back starts another recording
_MAX_DRIFT = 0.1  # covers 44.1 kHz audio that is timed as 48 kHz
_TOLERANCE_DECAY = 0.8  # per segment, once drift is being corrected
_MIN_GAP_FRACTION = 0.75  # of the tolerance
_JITTER_PERCENTILE = 90
_HALF_TAPS = 24
_PHASE_COUNT = 4096
_KAISER_BETA = 9.0
_CHUNK_FRAMES = 4096


class TimedItem(NamedTuple):
    """A decoded frame, or a `Gap` in place of a packet that does not decode."""

    item: Any
    duration_s: float
    timestamp_s: float | None


@dataclass(frozen=True)
class Gap:
    """Silence to insert. `is_damage` is true if it replaces a damaged packet."""

    duration_s: float
    is_damage: bool = False


@dataclass(frozen=True)
class TimeScale:
    """The output duration per input duration, for the frames that follow."""

    ratio: float


def check_gap_duration(duration_s: float) -> None:
    """Raise InputError if `duration_s` exceeds `MAX_GAP_S`."""
    if duration_s > MAX_GAP_S:
        raise InputError(f"its timestamps leave a gap of more than {MAX_GAP_S // 3600} hours")


def align_to_timestamps(items: Iterable[TimedItem], tolerance_s: float) -> Iterator[Any]:
    """Insert the gaps and time scales that put each frame at its timestamp.

    A persistent step forward is a gap. Any other offset between the timestamps and the sample clock
    is drift, and is corrected once it exceeds `tolerance_s` plus the timestamps' jitter.

    Args:
        items: One stream's frames, in order.
        tolerance_s: The offset that the container's own timestamp precision can explain.

    Yields:
        Each `item`, with `Gap` and `TimeScale` objects between them.
    """
    aligner = _TimestampAligner(tolerance_s)
    for item in items:
        aligner.append(item)
        if aligner.buffered_s >= _SEGMENT_S + 2 * _WINDOW_S:
            yield from aligner.pop_segment(is_last=False)
    if aligner.items:
        yield from aligner.pop_segment(is_last=True)


class _TimestampAligner:
    def __init__(self, tolerance_s: float) -> None:
        self.items: list[TimedItem] = []
        self.buffered_s = 0.0
        self._offsets_s: list[float] = []  # timestamp minus sample clock, for each item
        self._history_s = np.zeros(0)  # the offsets before those, less the gaps
        self._offset_s = 0.0
        self._origin_s: float | None = None
        self._clock_s = 0.0
        self._gaps_s = 0.0
        self._correction_s = 0.0
        self._ratio = 1.0
        self._tolerance_s = tolerance_s
        self._min_gap_s = _MIN_GAP_FRACTION * tolerance_s

    def append(self, item: TimedItem) -> None:
        if item.timestamp_s is not None:
            offset_s = item.timestamp_s - self._clock_s
            if (
                self._origin_s is None
                or offset_s - self._origin_s < self._offset_s - MAX_BACKWARD_STEP_S
            ):
                self._origin_s = offset_s - self._offset_s
            self._offset_s = offset_s - self._origin_s
        self.items.append(item)
        self._offsets_s.append(self._offset_s)
        self._clock_s += item.duration_s
        self.buffered_s += item.duration_s

    def pop_segment(self, is_last: bool) -> Iterator[Any]:
        ends_s = np.cumsum([item.duration_s for item in self.items])
        count = (
            len(ends_s) if is_last else min(int(ends_s.searchsorted(_SEGMENT_S)) + 1, len(ends_s))
        )
        window = max(round(_WINDOW_S * len(ends_s) / max(ends_s[-1], 1e-3)), 1)  # in items
        offsets_s = np.array(self._offsets_s) - self._gaps_s
        gaps_s = self._find_gaps(offsets_s, window)
        offsets_s -= gaps_s.cumsum()
        duration_s = float(ends_s[count - 1])
        ratio = self._compute_ratio(offsets_s, count, window, duration_s) if duration_s else 1.0
        if ratio != self._ratio:
            self._ratio = ratio
            yield TimeScale(ratio)
        for item, gap_s in zip(self.items[:count], gaps_s[:count].tolist(), strict=True):
            if gap_s:
                yield Gap(gap_s)
            yield item.item
        self._gaps_s += gaps_s[:count].sum()
        self._correction_s += (ratio - 1) * duration_s
        self._history_s = offsets_s[:count][-window:]
        self.buffered_s = float(ends_s[-1]) - duration_s
        del self.items[:count], self._offsets_s[:count]

    def _find_gaps(self, offsets_s: Floats, window: int) -> Floats:
        """Return the duration of the gap before each item."""
        first = len(self._history_s)
        all_offsets_s = np.concatenate([self._history_s, offsets_s])
        steps_s = np.diff(all_offsets_s, prepend=all_offsets_s[0])[first:]
        gaps_s = np.zeros_like(offsets_s)
        for index in np.flatnonzero(steps_s > self._min_gap_s).tolist():
            position = first + index
            before_s = all_offsets_s[max(position - window, 0) : position].max()
            persistent_step_s = all_offsets_s[position : position + window].min() - before_s
            previous_s = self.items[max(index - 1, 0)].duration_s
            if persistent_step_s > max(self._min_gap_s, _MAX_DRIFT * previous_s):
                gaps_s[index] = steps_s[index]
        return gaps_s

    def _compute_ratio(
        self, offsets_s: Floats, count: int, window: int, duration_s: float
    ) -> float:
        radius = min(window, max(len(offsets_s) - count - 1, 0)) or window
        error_s = (
            np.median(offsets_s[max(count - radius, 0) : count + radius + 1]) - self._correction_s
        )
        if abs(error_s) <= self._tolerance_s or len(offsets_s) < 2:
            return 1.0
        steps_s = np.diff(offsets_s)
        jitter_s = np.percentile(np.abs(steps_s - np.median(steps_s)), _JITTER_PERCENTILE)
        excess_s = abs(error_s) - self._tolerance_s - jitter_s
        if excess_s <= 0:
            return 1.0
        self._tolerance_s *= _TOLERANCE_DECAY
        return 1 + float(np.sign(error_s) * min(excess_s / duration_s, _MAX_DRIFT))


class DriftResampler:
    """A resampler for a ratio near 1 that may change with each block.

    Blocks pass through unchanged until the first ratio other than 1.

    Args:
        channel_count: The number of channels of each block.
        dtype: The floating-point type of the blocks.

    Attributes:
        is_active: Whether any ratio so far differed from 1.
    """

    def __init__(self, channel_count: int, dtype: DTypeLike) -> None:
        self.is_active = False
        self._buffer = np.zeros((_HALF_TAPS, channel_count), dtype)
        self._position = float(_HALF_TAPS)  # of the next output frame, in the buffer

    def resample(self, block: Floats, ratio: float) -> Floats:
        """Resample (frames, channels) samples to about `ratio` times as many frames."""
        self.is_active |= ratio != 1
        if not self.is_active:
            self._buffer = np.concatenate([self._buffer, block[-_HALF_TAPS:]])[-_HALF_TAPS:]
            return block
        buffer = np.concatenate([self._buffer, block])
        count = max(int(np.ceil((len(buffer) - _HALF_TAPS - 1 - self._position) * ratio)), 0)
        positions = self._position + np.arange(count) / ratio
        output = np.empty((count, buffer.shape[1]), buffer.dtype)
        for start in range(0, count, _CHUNK_FRAMES):
            chunk = slice(start, start + _CHUNK_FRAMES)
            indices, phases = np.divmod(
                np.rint(positions[chunk] * _PHASE_COUNT).astype(int), _PHASE_COUNT
            )
            windows = sliding_window_view(buffer, 2 * _HALF_TAPS, axis=0)[indices - _HALF_TAPS + 1]
            output[chunk] = np.einsum("fct,ft->fc", windows, _create_filter_bank()[phases])
        self._position += count / ratio
        consumed_count = int(self._position) - _HALF_TAPS
        self._buffer = buffer[consumed_count:]
        self._position -= consumed_count
        return output

    def flush(self) -> Floats:
        """Return the output frames that waited for later input."""
        padding = np.zeros((_HALF_TAPS + 1, self._buffer.shape[1]), self._buffer.dtype)
        return self.resample(padding, 1.0) if self.is_active else padding[:0]


@cache
def _create_filter_bank() -> Floats:
    """Return (phases, taps) Kaiser-windowed sinc interpolators. Phase 0 is the identity."""
    fractions = np.arange(_PHASE_COUNT)[:, None] / _PHASE_COUNT
    distances = np.arange(1 - _HALF_TAPS, _HALF_TAPS + 1) - fractions
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (distances / _HALF_TAPS) ** 2)) / np.i0(_KAISER_BETA)
    return (np.sinc(distances) * window).astype(np.float32)
