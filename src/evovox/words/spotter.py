"""Detects a recogniser's words in a stream of any length."""

from os import PathLike
from typing import NamedTuple

from evovox.arrays import Array
from evovox.audio.formats import check_format_limits
from evovox.dsp.streaming_resampler import StreamingResampler
from evovox.errors import InputError
from evovox.words.decoders.detection import WordDetection
from evovox.words.detector import WordDetector
from evovox.words.front_ends import SAMPLE_RATE
from evovox.words.outliers import OutlierFilter
from evovox.words.recogniser import Recogniser, convert_to_columns, load_recogniser


class SpottedWord(NamedTuple):
    """A word in a stream.

    Attributes:
        start_s: The word's start, measured from the start of the stream.
        word: The vocabulary entry.
        confidence: From 0 to 1.
    """

    start_s: float
    word: str
    confidence: float


class Spotter:
    """A keyword spotter for blocks of any size, which emits a word about 0.3 s after its end.

    Args:
        model: A recogniser from `words train`, or the path of its file or run directory.
        rate: The sample rate in Hz.
        channels: The number of audio channels. Each step uses the most confident channel.
        threshold: The minimum confidence, above 0 and at most 1. The default is the one that
            training selected.

    Attributes:
        threshold: The minimum confidence in use.

    Raises:
        InputError: `model` cannot be loaded or is not a spotter's, or an argument is out of range.
    """

    def __init__(
        self,
        model: Recogniser | str | PathLike[str],
        rate: int = SAMPLE_RATE,
        *,
        channels: int = 1,
        threshold: float | None = None,
    ) -> None:
        self._recogniser = model if isinstance(model, Recogniser) else load_recogniser(model)
        decoder = self._recogniser.streaming_decoder
        check_format_limits(rate, channels)
        if threshold is not None and not 0 < threshold <= 1:
            raise InputError(f"threshold must be above 0 and at most 1, not {threshold:g}.")
        self.threshold = decoder.threshold if threshold is None else threshold
        self._rate = rate
        self._channel_count = channels
        self._start_stream()

    def process(self, samples: Array) -> list[SpottedWord]:
        """Return the words that the next block completes.

        Args:
            samples: (n,) or (n, channels) float or int16 samples. A sample that is not finite, or
                is an isolated spike above full scale, counts as zero.

        Raises:
            InputError: `samples` has the wrong shape, dtype or channel count.
        """
        columns = convert_to_columns(samples)
        if columns.shape[1] != self._channel_count:
            raise InputError(
                f"The spotter was created for {self._channel_count} channel(s), but samples has "
                f"{columns.shape[1]}."
            )
        columns = self._outlier_filter.process(columns)
        if self._resampler:
            columns = self._resampler.process(columns)
        return self._to_spotted_words(self._detector.push(columns))

    def flush(self) -> list[SpottedWord]:
        """End the stream and return its remaining words. The next block starts a new stream."""
        detections = self._detector.flush()
        self._start_stream()
        return self._to_spotted_words(detections)

    def _start_stream(self) -> None:
        self._detector = WordDetector(self._recogniser, self._channel_count, self.threshold)
        self._outlier_filter = OutlierFilter(self._channel_count)
        self._resampler = None
        if self._rate != SAMPLE_RATE:
            self._resampler = StreamingResampler(self._rate, SAMPLE_RATE, self._channel_count)

    def _to_spotted_words(self, detections: list[WordDetection]) -> list[SpottedWord]:
        return [
            SpottedWord(round(start_s, 2), self._recogniser.words[word_index], confidence)
            for word_index, confidence, start_s, _ in detections
        ]
