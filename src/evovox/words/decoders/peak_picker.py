"""Decodes isolated words from a stream of posteriors, by peak picking."""

from dataclasses import dataclass

import numpy as np

from evovox.arrays import Floats
from evovox.words.decoders.detection import WordDetection
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.step_stream import STEP_S

_MIN_GAP_STEPS = 8  # between the ends of two words
_PEAK_HOLD_STEPS = 2  # without an increase, after which a peak is emitted
_MAX_DELAY_STEPS = 2  # after the posterior reaches `_LIKELY_POSTERIOR`
_LIKELY_POSTERIOR = 0.5


@dataclass
class _PosteriorPeak:
    detection: WordDetection
    step: int
    deadline_step: float


class PeakPicker:
    """A picker that emits each word once, as soon as its posterior stops increasing.

    Args:
        decoder: The spotter's decoder, with one state per word.
        threshold: The minimum confidence of an emitted word.
    """

    def __init__(self, decoder: StreamingDecoder, threshold: float) -> None:
        self._decoder = decoder
        self._threshold = threshold
        self._step_count = 0
        self._pending_peak: _PosteriorPeak | None = None
        self._last_peak: _PosteriorPeak | None = None
        self._has_last_peak_decayed = True

    def push(self, posteriors: Floats, word_ages: Floats) -> list[WordDetection]:
        """Return the words that the next steps complete.

        Args:
            posteriors: (steps, outputs) Smoothed posteriors.
            word_ages: (steps,) The estimated steps since the start of a word that has just ended.
        """
        first_step = self._step_count
        self._step_count += len(posteriors)
        word_indices = posteriors[:, :-1].argmax(axis=1).tolist()
        confidences = posteriors[:, :-1].max(axis=1).tolist()
        detections = []
        for row, (word_index, confidence) in enumerate(zip(word_indices, confidences, strict=True)):
            step = first_step + row
            if self._last_peak and not self._has_last_peak_decayed:
                last = self._last_peak.detection
                self._has_last_peak_decayed = posteriors[row, last.word_index] < last.confidence / 2
            if confidence >= self._threshold and self._is_new_word(word_index, confidence, step):
                start_s = max(step - float(word_ages[row]), 0) * STEP_S
                end_s = max(step - self._decoder.after_steps, 0) * STEP_S
                detection = WordDetection(word_index, min(confidence, 1.0), start_s, end_s)
                self._update_pending_peak(detection, step)
            peak = self._pending_peak
            if peak and step >= min(peak.step + _PEAK_HOLD_STEPS, peak.deadline_step):
                detections.append(peak.detection)
                self._last_peak = peak
                self._has_last_peak_decayed = False
                self._pending_peak = None
        return detections

    def flush(self) -> list[WordDetection]:
        """Return the pending word, if there is one."""
        peak = self._pending_peak
        self._pending_peak = None
        return [peak.detection] if peak else []

    def _is_new_word(self, word_index: int, confidence: float, step: int) -> bool:
        peak = self._last_peak
        if not peak or peak.detection.confidence < _LIKELY_POSTERIOR <= confidence:
            return True
        is_distinct = self._has_last_peak_decayed or word_index != peak.detection.word_index
        return step - peak.step >= _MIN_GAP_STEPS and is_distinct

    def _update_pending_peak(self, detection: WordDetection, step: int) -> None:
        peak = self._pending_peak
        if peak and detection.confidence <= peak.detection.confidence:
            return
        deadline_step = peak.deadline_step if peak else np.inf
        if detection.confidence >= _LIKELY_POSTERIOR:
            deadline_step = min(deadline_step, step + _MAX_DELAY_STEPS)
        self._pending_peak = _PosteriorPeak(detection, step, deadline_step)
