"""Expands one audio file into another, block by block."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from evovox.arrays import Floats
from evovox.audio.formats import RawFormat
from evovox.audio.output_formats import get_output_format
from evovox.audio.reading import AudioReader
from evovox.audio.writing import write_blocks
from evovox.bandwidth.arrays import BlockExpander, restore_precision
from evovox.bandwidth.model_file import ModelSource
from evovox.bandwidth.segments import ExpandedSegment, summarise_segments
from evovox.permissions import ReadPermissions, create_parent_directories
from evovox.storage import check_output_path

_UNCHANGED = "left as it is"


@dataclass(frozen=True)
class Expansion:
    """The result of `expand_file`.

    Attributes:
        seconds: The duration of the audio.
        rate: The output rate in Hz.
        channels: The number of channels in all audio tracks.
        notes: Warnings about audio that was damaged or not expanded, and about tags or streams that
            could not be kept.
        stretches: The expanded segments, ordered by channel and then by time. All other audio is
            unchanged, or only converted or resampled.
    """

    seconds: float
    rate: int
    channels: int
    notes: list[str]
    stretches: list[ExpandedSegment]


def expand_file(
    source: str | PathLike[str],
    target: str | PathLike[str],
    *,
    model: ModelSource = "default",
    strength: float = 1.0,
    force: bool = False,
    output_rate: int | None = None,
    cutoff: float | None = None,
    overwrite: bool = False,
    raw: RawFormat | None = None,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> Expansion:
    """Expand every channel of every audio track of a file.

    Unlike `expand`, it detects cutoffs with look-ahead, so a speaker is expanded from the first
    syllable. Tags, chapters, video and subtitles are kept if the output format can hold them.

    Args:
        source: The path of the input file.
        target: The path of the output file, whose extension selects the format. It is written
            atomically, and missing parent directories are created.
        model: The name of a shipped model, the path of a model file or a run directory, or a
            `Model`.
        strength: The amplitude gain of the added bands, from 0 to 4.
        force: Whether to skip cutoff detection and replace the input above `cutoff`, which then
            defaults to 4000 Hz.
        output_rate: 16000, 22050, 24000, 32000, 44100 or 48000 Hz. The default is the input's rate,
            or 16000 if that is higher.
        cutoff: The frequency at which the input's speech ends, from 3400 to 12000 Hz. By default it
            is detected for each speaker. "telephone" and "thesis" accept at most 4200 Hz.
        overwrite: Whether to replace an existing `target`. `source` is never replaced.
        raw: The encoding, rate and channel count of a `source` that has no header.
        on_progress: Called for each block with the fraction of the file that the block holds. It
            may raise an exception to cancel.

    Returns:
        The output's format, the expanded segments and any warnings.

    Raises:
        InputError: If `source` cannot be decoded, `target` already exists or has an unknown
            extension, an option is out of range, or the model cannot be loaded.
        OSError: If `target` cannot be written.
    """
    source = Path(source)
    target = Path(target)
    with AudioReader(source, raw) as reader:
        check_output_path(target, source, overwrite)
        expander = BlockExpander(
            reader.rate,
            reader.channel_count,
            model=model,
            strength=strength,
            force=force,
            output_rate=output_rate,
            cutoff=cutoff,
            look_ahead=True,
        )
        get_output_format(target)  # rejects an unknown extension before any directory is created
        permissions = create_parent_directories(source, target)
        return write_expanded_file(reader, expander, target, permissions, on_progress)


def write_expanded_file(
    reader: AudioReader,
    expander: BlockExpander,
    output_path: Path,
    permissions: ReadPermissions,
    on_progress: Callable[[float], object] = lambda fraction: None,
    temporary_path: Path | None = None,
) -> Expansion:
    """Expand all the audio of an open reader, and write it with the reader's other streams.

    Args:
        reader: The input, which has not been read yet.
        expander: A new expander for the reader's rate and channel count.
        output_path: The output file, whose extension selects the format.
        permissions: Who may read the output.
        on_progress: Called for each block with the fraction of the file that the block holds.
        temporary_path: A file to write in place. `output_path` then only selects the format.

    Returns:
        The output's format, the expanded segments and any warnings.
    """
    # The runtime's float32 would round the samples that must stay unchanged.
    needs_float64 = reader.sample_format in ("s32", "f64") and expander.output_rate == reader.rate

    def read_with_progress() -> Iterator[Floats]:
        frame_count = 0
        for block in reader.read_blocks(np.float64 if needs_float64 else np.float32):
            frame_count += len(block)
            on_progress(len(block) / max(reader.duration_s * reader.rate, frame_count, 1))
            yield block

    blocks = read_with_progress()
    write_result = write_blocks(
        output_path,
        _expand_float64(expander, blocks) if needs_float64 else expander.expand_aligned(blocks),
        expander.output_rate,
        reader,
        permissions,
        temporary_path,
        get_changed_channels=lambda: {segment.channel for segment in expander.get_segments()},
    )
    is_exact = reader.is_exact and write_result.is_exact
    expansion = summarise_expansion(reader.path, expander, is_exact, write_result.copied_channels)
    notes = reader.warnings + expansion.notes
    first_channel = 1
    for track in reader.tracks:
        if track.has_drift and first_channel not in write_result.copied_channels:
            notes.append(
                f"{reader.path}: track {track.info.index + 1} drifts from its timestamps, "
                "and was resampled to follow them"
            )
        first_channel += track.info.channel_count
    notes += [f"{output_path}: {change}" for change in write_result.codec_changes]
    if write_result.dropped_items:
        notes.append(f"{output_path}: could not keep {'; '.join(write_result.dropped_items)}")
    return replace(expansion, notes=notes)


def _expand_float64(expander: BlockExpander, blocks: Iterator[Floats]) -> Iterator[Floats]:
    pending: list[Floats] = []  # the input whose output has not been yielded yet

    def round_blocks() -> Iterator[Floats]:
        for block in blocks:
            pending.append(block)
            yield block.astype(np.float32)

    for output in filter(len, expander.expand_aligned(round_blocks())):
        samples, remainder = np.split(np.concatenate(pending), [len(output)])
        pending[:] = [remainder]
        yield restore_precision(samples, samples.astype(np.float32), output)


def summarise_expansion(
    source_name: object,
    expander: BlockExpander,
    is_exact: bool,
    copied_channels: Collection[int] = (),
) -> Expansion:
    """Build the result of an expansion, with a note for each channel that is not fully expanded.

    Args:
        source_name: The prefix of each note.
        expander: An expander whose `expand_aligned` is exhausted.
        is_exact: Whether decoding and encoding preserve every bit of the input's samples.
        copied_channels: The channels, from 1, that were copied without re-encoding.

    Returns:
        The result, without the reader's and the writer's warnings.
    """
    treatment = _UNCHANGED if is_exact else "only converted"
    if expander.output_rate != expander.rate:
        treatment = "only resampled"
    treatments = [
        _UNCHANGED if channel in copied_channels else treatment
        for channel in range(1, expander.channel_count + 1)
    ]
    segments = expander.get_segments()
    sentences = summarise_segments(segments, expander.duration_s, treatments)
    notes = [f"{source_name}: {sentence}" for sentence in sentences]
    return Expansion(
        expander.duration_s, expander.output_rate, expander.channel_count, notes, segments
    )
