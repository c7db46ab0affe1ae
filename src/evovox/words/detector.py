"""A spotter's pipeline: features, network, posterior smoothing and word decisions."""

from typing import Protocol

import numpy as np

from evovox.arrays import Floats
from evovox.words.decoders.detection import WordDetection
from evovox.words.decoders.peak_picker import PeakPicker
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.decoders.streaming_viterbi import StreamingViterbi
from evovox.words.features import FeatureStream
from evovox.words.step_stream import STEP_SAMPLES

_MAX_BATCH_STEPS = 500


class SpotterModel(Protocol):
    """The part of a `Recogniser` that detection uses."""

    @property
    def streaming_decoder(self) -> StreamingDecoder:
        """The decoder."""

    def create_feature_stream(self) -> FeatureStream:
        """Create the feature stream of one channel."""

    def classify_windows(self, inputs: Floats) -> Floats:
        """Map (windows, inputs) to (windows, outputs) log posteriors."""

    def estimate_word_ages(self, inputs: Floats) -> Floats:
        """Map (windows, inputs) to the (windows,) steps since the start of the word in each."""


class PosteriorStream:
    """A stream of smoothed posteriors.

    Args:
        model: The recogniser.
        silence_vector: (features,) The vector that fills the window before the first step.
    """

    def __init__(self, model: SpotterModel, silence_vector: Floats) -> None:
        self._model = model
        self._decoder = model.streaming_decoder
        self._recent_vectors = np.tile(silence_vector, (self._decoder.window_steps, 1))
        self._recent_posteriors: Floats | None = None

    def push(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Classify the windows that end at the next (steps, features) `vectors`.

        Returns:
            (steps, outputs) Smoothed posteriors, and (steps,) word ages in steps.
        """
        batches = np.split(vectors, range(_MAX_BATCH_STEPS, len(vectors), _MAX_BATCH_STEPS))
        results = map(self._classify_batch, batches)
        posteriors, word_ages = map(np.concatenate, zip(*results, strict=True))
        width = self._decoder.smoothing_steps
        if self._recent_posteriors is None:
            self._recent_posteriors = np.zeros((width - 1, posteriors.shape[1]), np.float32)
        history = np.vstack([self._recent_posteriors, posteriors])
        self._recent_posteriors = history[len(posteriors) :]
        total = sum(history[offset:][: len(posteriors)] for offset in range(width))
        return np.asarray(total) / width, word_ages

    def _classify_batch(self, vectors: Floats) -> tuple[Floats, Floats]:
        history = np.vstack([self._recent_vectors, vectors])
        last_steps = np.arange(len(self._recent_vectors), len(history))
        inputs = self._decoder.extract_windows(history, last_steps)
        self._recent_vectors = history[len(vectors) :]
        posteriors = np.exp(self._model.classify_windows(inputs))
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        return posteriors, self._model.estimate_word_ages(inputs)


def create_word_picker(
    decoder: StreamingDecoder, threshold: float
) -> PeakPicker | StreamingViterbi:
    """Create the stage that converts posteriors to words of confidence `threshold` or more."""
    return (StreamingViterbi if decoder.is_connected else PeakPicker)(decoder, threshold)


class WordDetector:
    """A detector of words in 8 kHz audio. Each step uses the channel most likely to hold a word.

    Args:
        model: The recogniser.
        channel_count: The number of audio channels.
        threshold: The minimum confidence of a detection.
    """

    def __init__(self, model: SpotterModel, channel_count: int, threshold: float) -> None:
        self._decoder = model.streaming_decoder
        self._feature_streams = [model.create_feature_stream() for _ in range(channel_count)]
        self._posterior_streams = [
            PosteriorStream(model, stream.silence_vector) for stream in self._feature_streams
        ]
        self._picker = create_word_picker(self._decoder, threshold)

    def push(self, samples: Floats) -> list[WordDetection]:
        """Return the words that (frames, channels) `samples` complete."""
        detections = []
        batch_samples = _MAX_BATCH_STEPS * STEP_SAMPLES
        for start in range(0, len(samples), batch_samples):
            channels = samples[start : start + batch_samples].T
            vectors = list(map(FeatureStream.push, self._feature_streams, channels))
            detections += self._detect_words(vectors)
        return detections

    def flush(self) -> list[WordDetection]:
        """End the stream, and return its remaining words."""
        step_count = self._decoder.flush_steps
        vectors = [stream.push_silence(step_count) for stream in self._feature_streams]
        return self._detect_words(vectors) + self._picker.flush()

    def _detect_words(self, vectors_by_channel: list[Floats]) -> list[WordDetection]:
        if not len(vectors_by_channel[0]):
            return []
        results = map(PosteriorStream.push, self._posterior_streams, vectors_by_channel)
        posteriors, word_ages = map(np.array, zip(*results, strict=True))
        best_channels = posteriors[..., : -self._decoder.filler_count].sum(axis=2).argmax(axis=0)
        steps = np.arange(len(best_channels))
        return self._picker.push(posteriors[best_channels, steps], word_ages[best_channels, steps])
