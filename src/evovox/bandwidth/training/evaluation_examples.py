"""Inputs for evaluation by a metric: real calls, and wideband speech sent through a channel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import ndimage

from evovox.arrays import Floats, Rng
from evovox.audio.corpus import Recording, list_recordings, read_transcript
from evovox.audio.pcm import quantise
from evovox.audio.reading import AudioReader, select_loudest_channel
from evovox.bandwidth.arrays import expand
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training import dataset
from evovox.bandwidth.training.dataset import SILENCE_RMS, SpeechCorpus, SpeechSegment
from evovox.bandwidth.training.validation import simulate_call
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_rms
from evovox.errors import InputError
from evovox.metrics.base import Clip, Metric
from evovox.progress import Progress

NO_CHANNEL_MODEL = "none"  # the channel name under which every recording is a real call
EVALUATION_SEGMENT_S = 7.6  # the opinion predictor takes windows of 7.68 s
_MIN_SEGMENT_S = 1.5
_READ_CHUNK_S = 120  # a file that keeps its transcript must fit in one chunk
_FRAME_S = 0.02
_PAUSE_THRESHOLD_DB = -30  # relative to the 99th percentile of the frame power
_MAX_PAUSE_S = 0.4
_SKIPPED_NO_REFERENCE = "with no wideband original"


@dataclass(frozen=True)
class EvaluationExample:
    """A band-limited signal on which a metric scores models.

    Attributes:
        speaker: The name of the speaker.
        file: The path of the recording, relative to the corpus directory.
        samples: (samples,) of band-limited input.
        rate: The rate of `samples` in Hz.
        output_rate: The rate of the clips that the metric receives, in Hz.
        reference: The original at `output_rate`, or None for a real call.
        transcript: The spoken text, if known.
    """

    speaker: str
    file: str
    samples: Floats
    rate: int
    output_rate: int
    reference: Floats | None = None
    transcript: str | None = None

    @property
    def duration_s(self) -> float:
        """Return the duration in seconds."""
        return len(self.samples) / self.rate

    def render_clip(self, model: Model | None) -> Clip:
        """Return the example expanded by `model`, or only resampled if `model` is None."""
        if model:
            output = expand(self.samples, self.rate, model=model, output_rate=self.output_rate)
        else:
            output = resample(self.samples, self.rate, self.output_rate)
        length = len(self.samples) * self.output_rate // self.rate
        reference = None
        if self.reference is not None:
            length = min(length, len(self.reference))
            reference = self.reference[:length].copy()
        return Clip(output[:length].copy(), self.output_rate, self.file, reference, self.transcript)


def has_reference(segment: SpeechSegment, channel_name: str) -> bool:
    """Return whether `segment` is an original to send through the channel, and not a real call."""
    return channel_name != NO_CHANNEL_MODEL and segment.rate > NARROWBAND_RATE


def make_evaluation_example(
    segment: SpeechSegment, channel_name: str, output_rate: int, rng: Rng
) -> EvaluationExample:
    """Send a segment through a channel model or, if it is a real call, use it unchanged.

    Args:
        segment: The speech.
        channel_name: The name of a channel model, or `NO_CHANNEL_MODEL`.
        output_rate: The rate of the clips that the metric receives, in Hz.
        rng: Samples the parameters of a random channel.

    Raises:
        InputError: The rate of the channel is above `output_rate`.
    """
    if has_reference(segment, channel_name):
        call = simulate_call(segment, channel_name, rng)
        samples = call.samples
        rate = call.channel_model.rate
        reference = segment.to_waveform(output_rate)
    else:
        samples = segment.to_waveform()
        rate = segment.rate
        reference = None
    if rate > output_rate:
        raise InputError(
            f"--line {channel_name} has a rate of {rate} Hz, so it needs a higher --output-rate "
            f"than {output_rate}."
        )
    return EvaluationExample(
        segment.speaker, segment.file, samples, rate, output_rate, reference, segment.transcript
    )


def load_speech_for_metric(
    corpus_directory: Path,
    metric: Metric,
    channel_name: str,
    rng: Rng,
    *,
    minutes: float,
    rate: int = WIDEBAND_RATE,
    segment_s: float = EVALUATION_SEGMENT_S,
    progress: Progress,
) -> SpeechCorpus:
    """Load the speech that a metric can score. Unlike `load_speech`, keep calls, at 8 kHz.

    Args:
        corpus_directory: The root of the recordings.
        metric: Determines whether references or transcripts are required.
        channel_name: The channel model for wideband recordings, or `NO_CHANNEL_MODEL`.
        rng: Selects the files.
        minutes: The approximate maximum of the total duration.
        rate: The maximum sample rate in Hz.
        segment_s: The maximum length of a segment that has no transcript.
        progress: Advances once per file.

    Raises:
        InputError: No file has what the metric requires.
    """
    recordings = list_recordings(corpus_directory)
    if metric.needs_transcript and not any(read_transcript(r.path) for r in recordings):
        raise InputError(
            f"{corpus_directory}: the judge {metric.identity} needs transcripts. Put the text of "
            "each recording in a .txt file with the same name, in the same directory."
        )

    def read_segments(recording: Recording, max_duration_s: float) -> list[SpeechSegment] | str:
        return _read_segments(recording, metric, channel_name, max_duration_s, rate, segment_s)

    def get_advice(skipped_counts: Mapping[str, int]) -> str:
        if _SKIPPED_NO_REFERENCE not in skipped_counts:
            return ""
        return (
            f" The judge {metric.identity} needs wideband originals as references. For real "
            "calls, use --judge opinion, --judge words or a custom judge."
        )

    return dataset.sample_corpus(
        corpus_directory, recordings, rng, minutes, segment_s, read_segments, get_advice, progress
    )


def _read_segments(
    recording: Recording,
    metric: Metric,
    channel_name: str,
    max_duration_s: float,
    rate: int,
    segment_s: float,
) -> list[SpeechSegment] | str:
    """Return the first segments of a file, or the reason for skipping it."""
    transcript = read_transcript(recording.path) if metric.prefers_whole_files else None
    if metric.needs_transcript and not transcript:
        return "with no transcript"
    is_real_call = channel_name == NO_CHANNEL_MODEL
    segments: list[SpeechSegment] = []
    with AudioReader(recording.path) as reader:
        if metric.needs_original and (reader.rate < WIDEBAND_RATE or is_real_call):
            return _SKIPPED_NO_REFERENCE
        rate = rate if reader.rate > NARROWBAND_RATE else NARROWBAND_RATE
        chunks = dataset.read_chunks(reader, rate, _READ_CHUNK_S)
        if transcript:
            first_chunk, *next_chunks = islice(chunks, 2)
            if not next_chunks:
                channels = [select_loudest_channel(first_chunk)]
                segments = _make_segments(recording, channels, rate, is_real_call, None)
                segments = [replace(segment, transcript=transcript) for segment in segments]
            elif metric.needs_transcript:
                return f"over {1.5 * _READ_CHUNK_S / 60:g} minutes long"
            chunks = iter([first_chunk, *next_chunks] if next_chunks else [])
        for chunk in chunks:
            segments += _make_segments(recording, list(chunk.T), rate, is_real_call, segment_s)
            if dataset.sum_duration_s(segments) >= max_duration_s:
                break
    if not segments:
        return dataset.SKIPPED_SILENT
    if metric.needs_original:
        segments = [segment for segment in segments if has_reference(segment, channel_name)]
    end_times_s = np.cumsum([segment.duration_s for segment in segments])
    return segments[: np.searchsorted(end_times_s, max_duration_s) + 1] or _SKIPPED_NO_REFERENCE


def _make_segments(
    recording: Recording,
    channels: list[Floats],
    rate: int,
    is_real_call: bool,
    segment_s: float | None,
) -> list[SpeechSegment]:
    """Split every channel of a call, or the loudest of an original. None disables splitting."""
    channels = [np.ascontiguousarray(x) for x in channels if x.std() > SILENCE_RMS]
    if not channels or len(channels[0]) < _FRAME_S * rate:
        return []
    loudest_channel = max(channels, key=compute_rms)
    if rate == NARROWBAND_RATE or not dataset.has_high_band(loudest_channel, rate):
        channels = [resample(channel, rate, NARROWBAND_RATE) for channel in channels]
        rate = NARROWBAND_RATE
        is_real_call = True
    elif not is_real_call:
        channels = [loudest_channel]
    chunks = channels if segment_s is None else _split_active_speech(channels, rate, segment_s)
    if not is_real_call:
        return dataset.make_reference_segments(recording, chunks, rate)
    return [SpeechSegment(recording.speaker, recording.name, quantise(x, 16), rate) for x in chunks]


def _split_active_speech(channels: list[Floats], rate: int, segment_s: float) -> list[Floats]:
    """Shorten the long pauses of each channel, and split the rest into chunks of `segment_s`."""
    frame_samples = round(_FRAME_S * rate)
    chunk_samples = round(segment_s / _FRAME_S) * frame_samples
    chunks = []
    for channel in channels:
        if channel is not channels[0] and np.array_equal(channel, channels[0]):
            continue  # a mono call that was saved as stereo
        frames = channel[: len(channel) // frame_samples * frame_samples].reshape(-1, frame_samples)
        powers = frames.var(axis=1)
        is_speech = powers > np.percentile(powers, 99) * 10 ** (_PAUSE_THRESHOLD_DB / 10)
        is_near_speech = ndimage.maximum_filter1d(is_speech, round(_MAX_PAUSE_S / _FRAME_S) + 1)
        speech = frames[is_near_speech].ravel()
        chunks += np.split(speech, np.arange(chunk_samples, len(speech), chunk_samples))
    min_samples = min(_MIN_SEGMENT_S, segment_s) * rate
    return [chunk for chunk in chunks if len(chunk) >= min_samples and chunk.std() > SILENCE_RMS]
