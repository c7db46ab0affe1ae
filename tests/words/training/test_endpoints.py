import numpy as np
import pytest

from evovox.words.training.corpus import Utterance
from evovox.words.training.endpoints import locate_isolated_words


def test_endpoint_detection_ignores_clicks(rng):
    word = np.sin(np.arange(4000) * 0.4)
    samples = np.pad(word, (12000, 9000)) + rng.normal(0, 0.003, 25000)
    samples[[2000, 2001, 23000]] = 3
    (audio,) = locate_isolated_words([Utterance("", "", (5,), samples)])
    ((word_index, start, end),) = audio.spans
    assert (word_index, end - start) == (5, pytest.approx(len(word), abs=320))
    assert np.sum(audio.samples[start:end] ** 2) == pytest.approx(np.sum(word**2), rel=0.02)
