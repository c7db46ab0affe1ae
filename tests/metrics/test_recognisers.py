import pickle

import numpy as np
import pytest

from evovox.bandwidth.metric_options import MetricOptions
from evovox.metrics.base import Clip
from evovox.metrics.recognisers import split_dictionary_words
from tests.support import DATA_DIRECTORY, read_mono

TRANSCRIPTS = ["“Yes!”\r\n", "no", "yes, yes", "…"]


@pytest.fixture(scope="module")
def metric():
    """Word accuracy with an evovox recogniser, as a worker process receives it."""
    options = MetricOptions("words", recogniser=str(DATA_DIRECTORY / "formats/1/adaptation"))
    return pickle.loads(pickle.dumps(options.create_metric()))


def test_word_accuracy_counts_errors_per_word(metric):
    samples = read_mono(DATA_DIRECTORY / "words/john/yes_1.flac", 16000)
    clips = [Clip(samples, 16000, "yes.flac", transcript=text) for text in TRANSCRIPTS]
    assert np.array_equal(metric.score_clips(clips), [100, 0, 50, np.nan], equal_nan=True)


def test_clip_weight_is_its_word_count(metric):
    assert [metric.compute_weight(text) for text in TRANSCRIPTS] == [1, 1, 2, 0]


def test_dictionary_words_keep_only_inner_apostrophes():
    actual = split_dictionary_words("'It\N{RIGHT SINGLE QUOTATION MARK}s' well-known")
    assert actual == ["it's", "well", "known"]
