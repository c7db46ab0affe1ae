"""The result type of every decoder."""

from typing import NamedTuple


class WordDetection(NamedTuple):
    """One decoded word.

    Attributes:
        word_index: The word's index in the vocabulary.
        confidence: From 0 to 1.
        start_s: The word's start time. Only a `StreamingDecoder` sets it.
        end_s: The word's end time. Only a `StreamingDecoder` sets it.
    """

    word_index: int
    confidence: float
    start_s: float = 0.0
    end_s: float = 0.0
