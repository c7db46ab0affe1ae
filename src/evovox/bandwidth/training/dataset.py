"""Load a bounded sample of a corpus as speech segments, and split it for validation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import msgspec
import numpy as np

from evovox.arrays import Array, Floats, Rng
from evovox.audio.corpus import Recording, list_recordings
from evovox.audio.pcm import quantise
from evovox.audio.reading import AudioReader, select_loudest_channel
from evovox.config import Settings
from evovox.dsp.bandwidth_estimation import estimate_bandwidth_hz
from evovox.dsp.rates import FULLBAND_RATE, WIDEBAND_RATE
from evovox.dsp.resampling import resample, resample_blocks
from evovox.dsp.stft import compute_band_power, compute_power_spectra, compute_rms
from evovox.errors import InputError
from evovox.metrics.intervals import select_independent_groups
from evovox.progress import NO_PROGRESS, Progress

_Item = TypeVar("_Item")

NOMINAL_RMS = 10 ** (-26 / 20)  # the nominal speech level of ITU-T P.56
SILENCE_RMS = 1e-4
_MAX_PEAK = 0.7
_MIN_SEGMENT_S = 0.5
_PAUSE_THRESHOLD_DB = -30  # relative to the loudest segment of the file
# Relative to the telephone band. Dull microphones reach -40 dB, and telephone speech is below -55.
_HIGH_BAND_THRESHOLD_DB = -48
_STORAGE_RATES = (WIDEBAND_RATE, 24000, 32000, FULLBAND_RATE)

# Reasons for skipping a file, which are keys of "skipped_files" in summary.json.
SKIPPED_SILENT = "silent or too short"
_SKIPPED_NARROWBAND = "with no high band"
_SKIPPED_UNREADABLE = "unreadable"


class NoSpeechError(InputError):
    """A corpus has no usable file."""


class CorpusConfig(Settings, frozen=True):
    """The `[corpus]` table of a recipe.

    Attributes:
        minutes: The maximum duration of speech to load.
        phrase_s: The length of the segments into which long files are split.
        held_out: The fraction of speakers reserved for validation.
    """

    minutes: Annotated[float, msgspec.Meta(gt=0, le=1200)]
    phrase_s: Annotated[float, msgspec.Meta(ge=1, le=12)]
    held_out: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.15


@dataclass(frozen=True)
class SpeechSegment:
    """A few seconds of one recording.

    Attributes:
        speaker: The name of the speaker.
        file: The path of the recording, relative to the corpus directory.
        pcm: (samples,) int16. A segment that serves as a reference is at the nominal level.
        rate: The rate of `pcm` in Hz: the lowest that covers the bandwidth, to save memory.
        bandwidth_hz: The highest frequency that the recording contains.
        transcript: The spoken text, if the segment is a complete transcribed file.
    """

    speaker: str
    file: str
    pcm: Array
    rate: int = WIDEBAND_RATE
    bandwidth_hz: float = WIDEBAND_RATE / 2
    transcript: str | None = None

    @property
    def duration_s(self) -> float:
        """Return the duration in seconds."""
        return len(self.pcm) / self.rate

    def to_waveform(self, rate: int | None = None) -> Floats:
        """Return float32 samples at `rate` Hz, by default at the stored rate."""
        return resample(self.pcm / np.float32(32768), self.rate, rate or self.rate)


class SpeechCorpus(NamedTuple):
    """The loaded part of a corpus.

    Attributes:
        segments: The speech, sorted by file name.
        skipped_counts: The number of skipped files, by reason.
    """

    segments: list[SpeechSegment]
    skipped_counts: dict[str, int]


class SpeechSplit(NamedTuple):
    """Disjoint sets of segments for training and for validation."""

    training: list[SpeechSegment]
    held_out: list[SpeechSegment]


def load_speech(
    corpus_directory: Path,
    rng: Rng,
    *,
    minutes: float,
    segment_s: float,
    rate: int = WIDEBAND_RATE,
    progress: Progress = NO_PROGRESS,
) -> SpeechCorpus:
    """Load wideband or fullband speech from as many speakers as possible.

    Args:
        corpus_directory: The root of the recordings, with one subdirectory per speaker.
        rng: Selects the files.
        minutes: The approximate maximum of the total duration.
        segment_s: The length of the segments into which long files are split.
        rate: The maximum sample rate in Hz. Content above its Nyquist frequency is discarded.
        progress: Advances once per file.

    Raises:
        NoSpeechError: Every file is unreadable, silent or narrowband.
    """
    advice = (
        " This needs wideband speech, recorded at 16 kHz or more, as the reference for the missing "
        "band. For real calls, run `evolve` or `compare` with --judge opinion."
    )
    recordings = list_recordings(corpus_directory)
    return sample_corpus(
        corpus_directory,
        recordings,
        rng,
        minutes,
        segment_s,
        partial(_read_segments, segment_s=segment_s, rate=rate),
        lambda skipped_counts: advice,
        progress,
    )


def sample_corpus(
    corpus_directory: Path,
    recordings: list[Recording],
    rng: Rng,
    minutes: float,
    segment_s: float,
    read_segments: Callable[[Recording, float], list[SpeechSegment] | str],
    get_advice: Callable[[Mapping[str, int]], str],
    progress: Progress,
) -> SpeechCorpus:
    """Read recordings in a random order, stratified by speaker, until `minutes` are loaded.

    Args:
        corpus_directory: The directory to name in the error message.
        recordings: The candidate files.
        rng: Shuffles the files.
        minutes: The approximate maximum of the total duration.
        segment_s: The segment length. Each file may contribute at least twice this duration.
        read_segments: Takes a recording and a maximum duration in seconds. Returns the segments,
            or the reason for skipping the file.
        get_advice: Takes the skipped counts, and returns text to append to the error message.
        progress: Advances once per file.

    Raises:
        NoSpeechError: Every file was skipped.
    """
    queue = shuffle_stratified([recording.speaker for recording in recordings], recordings, rng)
    segments: list[SpeechSegment] = []
    skipped_counts: Counter[str] = Counter()
    remaining_s = 60 * minutes
    first_error = ""
    progress.start_task("Reading speech", len(queue))
    for index, recording in enumerate(queue):
        if remaining_s <= 0:
            break
        # Twice the equal quota, because most corpora mix short and long files.
        quota_s = min(remaining_s, max(2 * remaining_s / (len(queue) - index), 2 * segment_s))
        try:
            result = read_segments(recording, quota_s)
        except InputError as error:
            result = _SKIPPED_UNREADABLE
            first_error = first_error or f" ({error})"
        if isinstance(result, str):
            skipped_counts[result] += 1
        else:
            segments += result
            remaining_s -= sum_duration_s(result)
        progress.advance()
    reasons = ", ".join(f"{count} {reason}" for reason, count in skipped_counts.items())
    reasons += first_error
    if not segments:
        advice = get_advice(skipped_counts)
        raise NoSpeechError(f"{corpus_directory}: no usable file: {reasons}.{advice}")
    if skipped_counts:
        progress.show_message(f"Skipped {skipped_counts.total()} of {len(queue)} files: {reasons}.")
    return SpeechCorpus(sorted(segments, key=lambda segment: segment.file), dict(skipped_counts))


def sum_duration_s(segments: Iterable[SpeechSegment]) -> float:
    """Return the total duration of `segments` in seconds."""
    return sum(segment.duration_s for segment in segments)


def summarise_segments(segments: list[SpeechSegment]) -> dict[str, float]:
    """Count the "speakers", the segments ("phrases") and the "minutes" of `segments`."""
    return {
        "speakers": len({segment.speaker for segment in segments}),
        "phrases": len(segments),
        "minutes": round(sum_duration_s(segments) / 60, 1),
    }


def interleave_groups(groups: Iterable[Iterable[_Item]]) -> list[_Item]:
    """Return the first item of every group, then the second of every group, and so on."""
    return [item for item in chain(*zip_longest(*groups)) if item is not None]


def shuffle_stratified(groups: Sequence[str], items: Sequence[_Item], rng: Rng) -> list[_Item]:
    """Shuffle `items` so that every prefix covers as many `groups` (one per item) as possible."""
    items_by_group = defaultdict(list)
    for index in rng.permutation(len(items)):
        items_by_group[groups[index]].append(items[index])
    return interleave_groups(items_by_group.values())


def shuffle_by_speaker(segments: list[SpeechSegment], rng: Rng) -> list[SpeechSegment]:
    """Shuffle `segments` so that every prefix covers as many speakers as possible."""
    return shuffle_stratified([segment.speaker for segment in segments], segments, rng)


def _read_segments(
    recording: Recording, max_duration_s: float, segment_s: float, rate: int
) -> list[SpeechSegment] | str:
    """Return the first non-silent segments of a file, or the reason for skipping it."""
    chunks: list[Floats] = []
    with AudioReader(recording.path) as reader:
        if reader.rate < WIDEBAND_RATE:
            return _SKIPPED_NARROWBAND
        for chunk in map(select_loudest_channel, read_chunks(reader, rate, segment_s)):
            if len(chunk) >= _MIN_SEGMENT_S * rate and chunk.std() > SILENCE_RMS:
                chunks.append(chunk[: len(chunk) // 2 * 2] - chunk.mean())
            if sum(map(len, chunks)) >= max_duration_s * rate:
                break
    if not chunks:
        return SKIPPED_SILENT
    pause_rms = max(map(compute_rms, chunks)) * 10 ** (_PAUSE_THRESHOLD_DB / 20)
    chunks = [x for x in chunks if compute_rms(x) > pause_rms and has_high_band(x, rate)]
    return make_reference_segments(recording, chunks, rate) or _SKIPPED_NARROWBAND


def make_reference_segments(
    recording: Recording, chunks: list[Floats], rate: int
) -> list[SpeechSegment]:
    """Normalise chunks to the nominal level, and store them at the lowest sufficient rate.

    Args:
        recording: The file that the chunks come from. They share one bandwidth estimate.
        chunks: Non-silent mono waveforms.
        rate: Their sample rate in Hz.
    """
    if not chunks:
        return []
    bandwidth_hz = estimate_bandwidth_hz(np.concatenate(chunks), rate)
    storage_rate = min(next(r for r in _STORAGE_RATES if r >= 2 * bandwidth_hz), rate)
    pcms = [_to_nominal_pcm(resample(chunk, rate, storage_rate)) for chunk in chunks]
    return [
        SpeechSegment(recording.speaker, recording.name, pcm, storage_rate, bandwidth_hz)
        for pcm in pcms
    ]


def read_chunks(reader: AudioReader, rate: int, chunk_s: float) -> Iterator[Floats]:
    """Yield (samples, channels) chunks of `chunk_s` seconds, resampled to `rate` Hz.

    The last chunk includes the remainder, and is at most 1.5 times as long.
    """
    chunk_samples = int(chunk_s * rate)
    buffer = None
    for block in resample_blocks(reader.read_blocks(), reader.rate, rate):
        buffer = block if buffer is None else np.concatenate([buffer, block])
        while len(buffer) > 1.5 * chunk_samples:
            yield buffer[:chunk_samples]
            buffer = buffer[chunk_samples:]
    reader.emit_warnings()
    if buffer is not None and len(buffer):
        yield buffer


def has_high_band(samples: Floats, rate: int) -> bool:
    """Return whether mono `samples` at `rate` Hz have content between 4.5 and 7 kHz."""
    frame_size = 512 * rate // WIDEBAND_RATE
    spectrum = compute_power_spectra(samples, frame_size, frame_size)[1:-1].sum(axis=0)
    high_band_power = compute_band_power(spectrum, rate, 4500, 7000)
    telephone_power = compute_band_power(spectrum, rate, 300, 3400)
    return bool(high_band_power > telephone_power * 10 ** (_HIGH_BAND_THRESHOLD_DB / 10))


def _to_nominal_pcm(samples: Floats) -> Array:
    gain = min(NOMINAL_RMS / compute_rms(samples), _MAX_PEAK / np.abs(samples).max())
    return quantise(samples * gain, 16)


def split_held_out(
    segments: list[SpeechSegment], held_out_fraction: float, rng: Rng, min_group_count: int = 3
) -> SpeechSplit:
    """Split segments by speaker, or with too few speakers by file, or else by segment.

    Args:
        segments: The speech to split.
        held_out_fraction: The fraction of groups to hold out, in (0, 0.5]. At least one is.
        rng: Selects the held-out groups.
        min_group_count: The number of speakers or files needed to split by them.

    Raises:
        InputError: There are fewer than two segments.
    """
    if len(segments) < 2:
        raise InputError(
            "The corpus has only one short segment of speech, but training and validation need at "
            "least 2. Add more recordings."
        )
    groups = select_independent_groups(
        [s.speaker for s in segments], [s.file for s in segments], min_group_count
    )
    group_names = sorted(set(groups))
    held_out_count = max(1, round(held_out_fraction * len(group_names)))
    held_out_groups = set(rng.choice(group_names, held_out_count, replace=False))
    split = SpeechSplit([], [])
    for segment, group in zip(segments, groups, strict=True):
        (split.held_out if group in held_out_groups else split.training).append(segment)
    return split
