"""Reports which segments of a recording were expanded, and from which passbands."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evovox.bandwidth.detector.tracking import Passband, PassbandChange

_MAX_RELATIVE_CUTOFF_DIFFERENCE = 0.15  # between the intervals of one segment
_SETTLING_S = 1.0  # a shorter interval is an unconverged estimate, and is merged with its neighbour


@dataclass(frozen=True)
class ExpandedSegment:
    """A time range of one channel that was expanded. Nothing is added outside the segments.

    Attributes:
        channel: The channel number, from 1.
        start_s: The start time, rounded down to 10 ms.
        end_s: The end time, rounded up to 10 ms but within the recording.
        lower_hz: The input's lower cutoff: 0 if its low band is intact, and None if cutoff
            detection was off, as at 8 kHz and with `cutoff` or `force`.
        upper_hz: The input's median upper cutoff, rounded to 50 Hz.
        replaced_top: Whether the input above the upper cutoff was removed.
    """

    channel: int
    start_s: float
    end_s: float
    lower_hz: int | None
    upper_hz: int
    replaced_top: bool

    def format_band(self) -> str:
        """Format the passband for the user, for example "300 Hz to 3.4 kHz, top replaced"."""
        upper = f"{self.upper_hz / 1000:.1f} kHz"
        band = f"{self.lower_hz} Hz to {upper}" if self.lower_hz else f"up to {upper}"
        return band + (", top replaced" if self.replaced_top else "")


@dataclass(frozen=True)
class _PassbandInterval:
    start_s: float
    end_s: float
    passband: Passband

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


def build_segments(
    channel: int, changes: Sequence[PassbandChange], rate: int, duration_s: float, frame_s: float
) -> list[ExpandedSegment]:
    """Merge a channel's consecutive intervals with similar passbands into segments.

    Args:
        channel: The channel number, from 1.
        changes: All passband changes of the channel, in order.
        rate: The rate in Hz of their sample indices.
        duration_s: The duration of the recording.
        frame_s: The model's frame length. The first frame after a change starts that much earlier.

    Returns:
        The segments in order. They do not overlap.
    """
    groups: list[list[_PassbandInterval]] = []
    boundaries_s = [change.sample_index / rate for change in changes] + [duration_s]
    for change, (start_s, end_s) in zip(changes, pairwise(boundaries_s), strict=True):
        if change.passband is None or start_s == end_s:
            continue
        interval = _PassbandInterval(start_s, end_s, change.passband)
        if groups and groups[-1][-1].end_s == start_s and _is_continuation(groups[-1], interval):
            groups[-1].append(interval)
        else:
            groups.append([interval])
    segments: list[ExpandedSegment] = []
    for group in groups:
        min_start_s = segments[-1].end_s if segments else 0.0
        passband = _find_median_passband(group)
        segments.append(
            ExpandedSegment(
                channel,
                start_s=max(float(np.floor((group[0].start_s - frame_s) * 100) / 100), min_start_s),
                end_s=min(float(np.ceil(group[-1].end_s * 100) / 100), duration_s),
                lower_hz=None if passband.lower_hz is None else round(passband.lower_hz),
                upper_hz=round(passband.upper_hz / 50) * 50,
                replaced_top=any(interval.passband.is_mirrored for interval in group),
            )
        )
    return segments


def _is_continuation(group: list[_PassbandInterval], interval: _PassbandInterval) -> bool:
    cutoff_ratio = interval.passband.upper_hz / _find_median_passband(group).upper_hz
    is_settling = min(interval.duration_s, group[-1].end_s - group[0].start_s) < _SETTLING_S
    return abs(cutoff_ratio - 1) < _MAX_RELATIVE_CUTOFF_DIFFERENCE or is_settling


def _find_median_passband(group: list[_PassbandInterval]) -> Passband:
    """Return the passband with the duration-weighted median upper cutoff."""
    intervals = sorted(group, key=lambda interval: interval.passband.upper_hz)
    cumulative_s = np.cumsum([interval.duration_s for interval in intervals])
    return intervals[np.searchsorted(cumulative_s, cumulative_s[-1] / 2)].passband


def format_timestamp(time_s: float) -> str:
    """Format `time_s` as minutes and seconds with one decimal, for example "1:05.3"."""
    minutes, tenths = divmod(round(time_s * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def summarise_segments(
    segments: Sequence[ExpandedSegment], duration_s: float, treatments: Sequence[str]
) -> list[str]:
    """Write one sentence for each channel that was not expanded from start to end.

    Args:
        segments: The segments of all channels.
        duration_s: The duration of the recording.
        treatments: For each channel, what was done outside its segments, such as "only resampled".

    Returns:
        The sentences in channel order.
    """
    sentences = []
    for channel, treatment in enumerate(treatments, 1):
        subject = f"channel {channel}" if len(treatments) > 1 else "the audio"
        durations_s = [each.end_s - each.start_s for each in segments if each.channel == channel]
        if not durations_s:
            sentences.append(
                f"{subject} was {treatment}: no voice in it was found to lack a band (see --cutoff)"
            )
        elif sum(durations_s) < duration_s - 0.01:
            count = f"{len(durations_s)} stretches" if len(durations_s) > 1 else "one stretch"
            sentences.append(
                f"{sum(durations_s):.1f} s of {subject} were expanded, in {count}; "
                f"the rest was {treatment}"
            )
    return sentences
