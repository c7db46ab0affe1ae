"""Measures misses and false alarms on held-out audio, and selects a spotter's thresholds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.words.decoders.detection import WordDetection
from evovox.words.detector import PosteriorStream, create_word_picker
from evovox.words.front_ends import SAMPLE_RATE
from evovox.words.recogniser import Recogniser
from evovox.words.step_stream import STEP_S
from evovox.words.training.augmentation import SimulatedRecording

_TARGET_FALSE_ALARMS_PER_HOUR = 1
_MAX_FALSE_ALARMS_PER_HOUR = 10  # one five-second clip in seventy
_MAX_EXTRA_MISS_PCT = 7  # of the words that are detected at `_MIN_THRESHOLD`
_MIN_THRESHOLD = 0.5
# Without pauses as a cue, real speech causes ten times the false alarms of the packaged speech.
_MIN_CONNECTED_THRESHOLD = 0.92
_MAX_THRESHOLD = 0.99
_MIN_CONFIDENCE = 0.05
_MAX_END_ERROR_S = 0.3  # between a word's true and detected end


class WordConfidences(NamedTuple):
    """The (detections,) vocabulary indices and confidences of a list of detections."""

    word_indices: Ints
    values: Floats

    @staticmethod
    def from_detections(detections: list[WordDetection]) -> "WordConfidences":
        """Convert `detections` to arrays."""
        return WordConfidences(
            np.array([detection.word_index for detection in detections], int),
            np.array([detection.confidence for detection in detections], float),
        )


@dataclass(frozen=True)
class SpotterEvaluation:
    """A spotter's detections on held-out audio, at a confidence of 0.05 or more.

    Attributes:
        positives: One entry per spoken word, with confidence 0 if it was missed.
        false_alarms: The detections in the background.
        background_hours: The duration of that background.
    """

    positives: WordConfidences
    false_alarms: WordConfidences
    background_hours: float

    def compute_miss_pct(self, threshold: float) -> float:
        """Compute the percentage of spoken words with a confidence below `threshold`."""
        return float(100 * np.mean(self.positives.values < max(threshold, _MIN_CONFIDENCE)))

    def compute_false_alarms_per_hour(self, threshold: float) -> float:
        """Compute the rate of false alarms with a confidence of `threshold` or more."""
        return float(np.sum(self.false_alarms.values >= threshold) / self.background_hours)

    def find_threshold(self, false_alarms_per_hour: float) -> float:
        """Interpolate between the last false alarm that the rate allows and the next one."""
        confidences = np.concatenate([[1], np.sort(self.false_alarms.values)[::-1], [0]])
        rank = false_alarms_per_hour * self.background_hours + 0.5
        return float(np.interp(rank, range(len(confidences)), confidences))


def evaluate_spotter(
    recogniser: Recogniser,
    word_recordings: Iterable[SimulatedRecording],
    background_recordings: Iterable[SimulatedRecording],
) -> SpotterEvaluation:
    """Collect a spotter's confidences on recordings with words, and on recordings without."""
    positives = []
    for recording in word_recordings:
        detections = _detect_words(recogniser, recording)
        for word_index, _, end in recording.spans:
            confidences = [
                detection.confidence
                for detection in detections
                if detection.word_index == word_index
                and abs(detection.end_s - end / SAMPLE_RATE) < _MAX_END_ERROR_S
            ]
            positives.append(WordDetection(word_index, max(confidences, default=0)))
    false_alarms = []
    step_count = 0
    for recording in background_recordings:
        false_alarms += _detect_words(recogniser, recording)
        step_count += len(recording.vectors) - recording.first_step
    return SpotterEvaluation(
        WordConfidences.from_detections(positives),
        WordConfidences.from_detections(false_alarms),
        step_count * STEP_S / 3600,
    )


def compute_posteriors(
    recogniser: Recogniser, recording: SimulatedRecording
) -> tuple[Floats, Floats]:
    """Return the result of `PosteriorStream.push` for the steps from `recording.first_step`."""
    stream = PosteriorStream(recogniser, recording.vectors[0])
    return stream.push(recording.vectors[recording.first_step :])


def _detect_words(recogniser: Recogniser, recording: SimulatedRecording) -> list[WordDetection]:
    picker = create_word_picker(recogniser.streaming_decoder, _MIN_CONFIDENCE)
    return picker.push(*compute_posteriors(recogniser, recording)) + picker.flush()


def calibrate_thresholds(recogniser: Recogniser, evaluation: SpotterEvaluation) -> Recogniser:
    """Return the spotter with thresholds selected from `evaluation`.

    The stream threshold allows one false alarm per hour, or up to ten if one would miss more than
    7% of the likely words. The clip threshold allows ten.
    """
    strict = evaluation.find_threshold(_TARGET_FALSE_ALARMS_PER_HOUR)
    lenient = evaluation.find_threshold(_MAX_FALSE_ALARMS_PER_HOUR)
    confidences = evaluation.positives.values[evaluation.positives.values >= _MIN_THRESHOLD]
    miss_limit = np.percentile(confidences, _MAX_EXTRA_MISS_PCT) if len(confidences) else 0
    min_threshold = _MIN_CONNECTED_THRESHOLD if recogniser.is_connected else _MIN_THRESHOLD
    threshold, clip_threshold = (
        round(float(np.clip(value, min_threshold, _MAX_THRESHOLD)), 3)
        for value in (np.clip(miss_limit, lenient, strict), lenient)
    )
    decoder = msgspec.structs.replace(
        recogniser.streaming_decoder, threshold=threshold, clip_threshold=clip_threshold
    )
    return replace(recogniser, config=msgspec.structs.replace(recogniser.config, decoder=decoder))
