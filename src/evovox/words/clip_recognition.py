"""Recognises a finite recording with a spotter's model.

A recording that contains only a word was most likely meant as one. Other sound adds opportunities
for a false alarm, so the threshold increases with its duration.
"""

import numpy as np

from evovox.arrays import Floats
from evovox.words.decoders.detection import WordDetection
from evovox.words.detector import SpotterModel, WordDetector
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, compute_frame_powers

_MIN_ISOLATED_CONFIDENCE = 0.3
_OTHER_SOUND_RANGE_S = (0.25, 1.25)  # in which the threshold increases to `clip_threshold`
_MIN_CONNECTED_CONFIDENCE = 0.1
_MIN_STRING_CONFIDENCE = 0.5  # averaged over all active frames
_ACTIVE_RANGE_DB = 20  # below the loudest 100 ms
_MIN_RATIO_TO_NOISE_POWER = 4


def detect_clip_words(model: SpotterModel, samples: Floats) -> list[WordDetection]:
    """Detect the words of a recording.

    Args:
        model: The recogniser.
        samples: (n,) Level-normalised 8 kHz samples.

    Returns:
        The word string for connected words, and otherwise at most the most confident word.
    """
    decoder = model.streaming_decoder
    min_confidence = _MIN_CONNECTED_CONFIDENCE if decoder.is_connected else _MIN_ISOLATED_CONFIDENCE
    detector = WordDetector(model, 1, min_confidence)
    detections = detector.push(samples[:, None]) + detector.flush()
    if not detections:
        return []
    if decoder.is_connected:
        confidences = _compute_active_frame_confidences(samples, detections)
        is_string = confidences.sum() > _MIN_STRING_CONFIDENCE * len(confidences)
        return [word for word in detections if is_string or word.confidence >= decoder.threshold]
    best = max(detections, key=lambda word: word.confidence)
    other_frame_count = np.sum(_compute_active_frame_confidences(samples, [best]) == 0)
    other_sound_s = other_frame_count * HOP_SAMPLES / SAMPLE_RATE
    log_complements = np.log(1 - np.array([min_confidence, decoder.clip_threshold]) + 1e-9)
    threshold = 1 - np.exp(np.interp(other_sound_s, _OTHER_SOUND_RANGE_S, log_complements))
    return [best] if best.confidence >= threshold else []


def _compute_active_frame_confidences(samples: Floats, detections: list[WordDetection]) -> Floats:
    """Return, for each frame above the noise floor, the confidence of its word, or zero."""
    powers = compute_frame_powers(samples)
    noise_power = float(np.percentile(powers, 10))
    is_active = powers > max(
        10 ** (-_ACTIVE_RANGE_DB / 10), _MIN_RATIO_TO_NOISE_POWER * noise_power
    )
    confidences = np.zeros(len(powers))
    for word in detections:
        first, last = (round(t * SAMPLE_RATE / HOP_SAMPLES) for t in (word.start_s, word.end_s))
        confidences[first : last + 1] = word.confidence
    return confidences[is_active]
