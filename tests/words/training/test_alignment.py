import numpy as np

from evovox.words.decoders.connected import ConnectedDecoder
from evovox.words.training.alignment import align_utterances
from evovox.words.training.corpus import Utterance


def test_alignment_locates_words_from_transcripts_alone(rng):
    utterances = []
    expected = []
    for _ in range(40):
        word_indices = rng.integers(3, size=3)
        segments = []
        labels = []
        for index in word_indices:
            pause = np.zeros(rng.integers(2000))
            frequencies = np.linspace(
                0.3 + 0.7 * index, 0.8 + 0.7 * index, rng.integers(1600, 4000)
            )
            segments += [pause, np.sin(np.cumsum(frequencies))]
            labels += [np.full(len(pause), -1), np.full(len(frequencies), index)]
        samples = np.concatenate(segments)
        samples += rng.normal(0, 0.01, len(samples))
        utterances.append(Utterance("", "", tuple(word_indices), samples))
        expected.append(np.concatenate(labels)[::80])
    paths = align_utterances(utterances, ConnectedDecoder(states_per_word=5), 3)
    actual = [(path[: len(labels)] - 1) // 5 for path, labels in zip(paths, expected, strict=True)]
    assert np.mean(np.concatenate(actual) == np.concatenate(expected)) > 0.85
