"""The report of `evovox expand --report`: excerpts of a recording, before and after."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evovox.arrays import Floats
from evovox.audio.formats import RawFormat
from evovox.audio.reading import AudioReader
from evovox.bandwidth.arrays import BlockExpander
from evovox.bandwidth.model_file import load_model
from evovox.bandwidth.segments import ExpandedSegment, format_timestamp
from evovox.dsp.rates import FULLBAND_RATE
from evovox.dsp.resampling import resample_blocks
from evovox.permissions import create_parent_directories
from evovox.reports.page import Page, Section, Table
from evovox.reports.plots import build_player

_MAX_UNCUT_DURATION_S = 20  # a longer recording is shown in excerpts
_EXCERPT_DURATION_S = 10
_MAX_EXCERPTS_PER_CHANNEL = 3
_MAX_PLAYER_COUNT = 6
_FRAMES_PER_S = 10
_LEAD_IN_FRAMES = 3
_ONSET_LEVEL_RATIO = 0.3  # of an excerpt's peak level; -21 dB, as levels are root amplitudes
_UNCHANGED_FRAME_WEIGHT = 0.05  # audio that was not expanded sounds the same before and after


@dataclass(frozen=True)
class _Excerpt:
    channel_index: int
    start_s: float
    duration_s: float


def write_recording_report(
    input_path: Path,
    report_path: Path,
    segments: list[ExpandedSegment],
    model_name: str,
    *,
    strength: float,
    raw: RawFormat | None = None,
    **settings: Any,
) -> None:
    """Expand a recording again, and write a page that plays it before and after.

    Args:
        input_path: The recording. The report inherits its read permissions.
        report_path: The HTML file to write.
        segments: The segments that `expand_file` returned for the same settings.
        model_name: The model's name, for display.
        strength: The gain of the added signal.
        raw: The format of a headerless recording.
        **settings: Other keyword arguments for `BlockExpander`.
    """
    with AudioReader(input_path, raw) as reader:
        rate = reader.rate
        channel_count = reader.channel_count
        levels, duration_s = _measure_levels(reader)
    excerpts = [
        _trim_leading_silence(excerpt, levels)
        for excerpt in _select_excerpts(_compute_activity(levels, segments), duration_s)
    ]
    expander = BlockExpander(rate, channel_count, strength=strength, look_ahead=True, **settings)
    player_rate = min(expander.output_rate, FULLBAND_RATE)
    with AudioReader(input_path, raw) as reader:
        inputs = _extract_excerpts(reader.read_blocks(), rate, player_rate, excerpts)
    with AudioReader(input_path, raw) as reader:
        output_blocks = expander.expand_aligned(reader.read_blocks())
        outputs = _extract_excerpts(output_blocks, expander.output_rate, player_rate, excerpts)

    players = []
    for excerpt, before, after in zip(excerpts, inputs, outputs, strict=True):
        channel = excerpt.channel_index + 1
        end_s = excerpt.start_s + excerpt.duration_s
        title = f"{format_timestamp(excerpt.start_s)} to {format_timestamp(end_s)}"
        title += f", channel {channel}" if channel_count > 1 else ""
        versions = {"A: before": before, "B: after": after}
        channel_segments = [segment for segment in segments if segment.channel == channel]
        players.append(
            build_player(title, versions, player_rate, excerpt.start_s, channel_segments)
        )
    metadata = {
        "Duration": format_timestamp(duration_s),
        "Channels": str(channel_count),
        "Rate": f"{rate} Hz → {expander.output_rate} Hz",
        "Model": model_name,
        "Strength": f"{strength:g}",
    }
    text = "Press Play, then switch with the buttons or the keys A and B."
    if segments:
        text += " The dashed line is the input's cutoff frequency."
    if duration_s > _MAX_UNCUT_DURATION_S:
        text += " These excerpts have the most speech activity."
    sections = [
        Section("Before and after", players, text),
        Section("Segments", [_tabulate_segments(segments)] if segments else []),
    ]
    fills_low_band = load_model(settings.get("model", "default")).config.family != "thesis"
    conclusion = _format_conclusion(
        segments, duration_s * channel_count, strength, model_name, fills_low_band
    )
    page = Page(input_path.name, metadata, sections, conclusion=conclusion)
    page.write_html(report_path, create_parent_directories(input_path, report_path))


def _format_conclusion(
    segments: list[ExpandedSegment],
    total_s: float,
    strength: float,
    model_name: str,
    fills_low_band: bool,
) -> str:
    """Summarise the expansion. `total_s` is the duration summed over the channels."""
    if not segments:
        return "No band-limited speech was detected, so nothing was added."
    if not strength:
        return "At a strength of 0, nothing was added."
    expanded_s = sum(segment.end_s - segment.start_s for segment in segments)
    cutoffs_khz = [segment.upper_hz / 1000 for segment in segments]
    lowest, highest = f"{min(cutoffs_khz):.1f}", f"{max(cutoffs_khz):.1f}"
    cutoff_range = lowest if lowest == highest else f"{lowest} to {highest}"
    adds_low_band = fills_low_band and any(segment.lower_hz != 0 for segment in segments)
    low_band = ", and any missing low frequencies" if adds_low_band else ""
    return (
        f"The model '{model_name}' added the frequencies above the cutoff at {cutoff_range} "
        f"kHz{low_band}, in {min(expanded_s / total_s, 1):.0%} of the recording. The added signal "
        "is a plausible guess, and no evidence of what was said."
    )


def _tabulate_segments(segments: list[ExpandedSegment]) -> Table:
    rows = [
        [
            format_timestamp(segment.start_s),
            format_timestamp(segment.end_s),
            str(segment.channel),
            segment.format_band(),
        ]
        for segment in segments
    ]
    return Table("What was expanded", ["From", "To", "Channel", "Input passband"], rows)


def _measure_levels(reader: AudioReader) -> tuple[Floats, float]:
    """Return the root of each frame's RMS, (frame_count, channel_count), and the duration in s."""
    frame_size = reader.rate // _FRAMES_PER_S
    buffer = np.zeros((0, reader.channel_count), np.float32)
    levels = []
    sample_count = 0
    for block in reader.read_blocks():
        buffer = np.concatenate([buffer, block])
        sample_count += len(block)
        complete, buffer = np.split(buffer, [len(buffer) // frame_size * frame_size])
        levels.append(complete.reshape(-1, frame_size, reader.channel_count).std(axis=1) ** 0.5)
    return np.concatenate(levels), sample_count / reader.rate


def _compute_activity(levels: Floats, segments: list[ExpandedSegment]) -> Floats:
    """Score each frame by its change of level, which is large in speech and zero in a tone."""
    weights = np.full(levels.shape, _UNCHANGED_FRAME_WEIGHT)
    for segment in segments:
        frames = slice(round(_FRAMES_PER_S * segment.start_s), round(_FRAMES_PER_S * segment.end_s))
        weights[frames, segment.channel - 1] = 1
    return np.abs(np.diff(levels, axis=0, prepend=levels[:1])) * weights


def _select_excerpts(activity: Floats, duration_s: float) -> list[_Excerpt]:
    """Split the most active channels into equal regions, and take each one's most active window."""
    channels = np.sort(np.argsort(-activity.sum(axis=0), kind="stable")[:_MAX_PLAYER_COUNT])
    if duration_s <= _MAX_UNCUT_DURATION_S:
        return [_Excerpt(channel, 0, duration_s) for channel in channels]
    window = np.ones(_FRAMES_PER_S * _EXCERPT_DURATION_S)
    region_count = min(
        _MAX_PLAYER_COUNT // len(channels), _MAX_EXCERPTS_PER_CHANNEL, len(activity) // len(window)
    )
    excerpts = []
    for channel in channels:
        for region in np.array_split(np.arange(len(activity)), region_count):
            start_frame = region[np.convolve(activity[region, channel], window, "valid").argmax()]
            excerpts.append(_Excerpt(channel, start_frame / _FRAMES_PER_S, _EXCERPT_DURATION_S))
    return excerpts


def _trim_leading_silence(excerpt: _Excerpt, levels: Floats) -> _Excerpt:
    start_frame = round(_FRAMES_PER_S * excerpt.start_s)
    frame_count = round(_FRAMES_PER_S * excerpt.duration_s)
    excerpt_levels = levels[start_frame : start_frame + frame_count, excerpt.channel_index]
    sustained_levels = np.minimum(excerpt_levels[:-1], excerpt_levels[1:])  # ignores clicks
    if not len(sustained_levels):
        return excerpt
    onset_frame = int(np.argmax(sustained_levels > _ONSET_LEVEL_RATIO * sustained_levels.max()))
    trim_s = max(onset_frame - _LEAD_IN_FRAMES, 0) / _FRAMES_PER_S
    return _Excerpt(excerpt.channel_index, excerpt.start_s + trim_s, excerpt.duration_s - trim_s)


def _extract_excerpts(
    blocks: Iterable[Floats], rate: int, new_rate: int, excerpts: list[_Excerpt]
) -> list[Floats]:
    """Return each excerpt's samples at `new_rate`, without holding the recording in memory."""
    signals = [np.zeros(max(round(item.duration_s * new_rate), 2), np.float32) for item in excerpts]
    block_start = 0
    for block in resample_blocks(blocks, rate, new_rate):
        for excerpt, signal in zip(excerpts, signals, strict=True):
            offset = round(excerpt.start_s * new_rate) - block_start
            overlap = block[max(offset, 0) : max(offset + len(signal), 0), excerpt.channel_index]
            signal[max(-offset, 0) :][: len(overlap)] = overlap
        block_start += len(block)
    return signals
