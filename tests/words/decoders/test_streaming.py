"""A spotter's windows, peak picker and streaming Viterbi search, on synthetic inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox.words.decoders.peak_picker import PeakPicker
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.decoders.streaming_viterbi import StreamingViterbi

DECODER = StreamingDecoder(window_steps=20, slice_count=5, after_steps=4)
CONNECTED_DECODER = StreamingDecoder(20, 5, after_steps=0, states_per_word=4)
PAUSE_OUTPUT = -2


@given(st.integers(0, 10**6))
def test_window_contains_means_of_contiguous_slices(seed):
    vectors = np.random.default_rng(seed).normal(size=(30, 2)).astype(np.float32)
    (actual,) = DECODER.extract_windows(vectors, np.array([25]))
    boundaries = [6, 11, 15, 19, 23, 26]
    expected = [vectors[boundaries[i] : boundaries[i + 1]].mean(axis=0) for i in range(5)]
    assert actual == pytest.approx(np.ravel(expected), abs=1e-5)


def pick_peaks(first_posteriors, second_posteriors=0, threshold=0.5):
    """Return the emission step, word index and confidence of each detection of two words."""
    words = np.column_stack(np.broadcast_arrays(first_posteriors, second_posteriors)).astype(float)
    picker = PeakPicker(DECODER, threshold)
    return [
        (step, detection.word_index, detection.confidence)
        for step, row in enumerate(np.column_stack([words, 1 - words.sum(axis=1)]))
        for detection in picker.push(row[None], np.zeros(1))
    ]


def test_peak_picker_emits_a_long_peak_once():
    assert pick_peaks([0, 0.6, 0.9, 0.8, 0.9, *[0.95] * 30, 0]) == [(3, 0, 0.9)]


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, []), (0.4, [(3, 0, 0.45)])])
def test_peak_picker_applies_threshold(threshold, expected):
    assert pick_peaks([0, 0.45, 0.2, 0, 0], threshold=threshold) == expected


def test_peak_picker_emits_a_repeated_word_twice():
    assert pick_peaks([0.9, *[0] * 9, 0.8, 0, 0]) == [(2, 0, 0.9), (12, 0, 0.8)]


def test_peak_picker_suppresses_a_second_word_within_the_minimum_gap():
    assert pick_peaks([0.9, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0.8, 0, 0, 0]) == [(2, 0, 0.9)]


def create_posteriors(outputs):
    return 0.001 + 0.986 * np.eye(14)[outputs]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(1, 3)), max_size=6))
def test_streaming_viterbi_emits_word_spans_within_three_steps(words):
    outputs = []
    expected = []
    for word_index, pause_steps, steps_per_state in words:
        outputs += [PAUSE_OUTPUT] * pause_steps
        expected.append((word_index, len(outputs), len(outputs) + 4 * steps_per_state))
        outputs += np.repeat(4 * word_index + np.arange(4), steps_per_state).tolist()
    search = StreamingViterbi(CONNECTED_DECODER, 0.9)
    emissions = [
        (step, detection)
        for step, row in enumerate(create_posteriors(outputs + [PAUSE_OUTPUT] * 4))
        for detection in search.push(row[None], None)
    ]
    actual = [(x.word_index, round(x.start_s / 0.04), round(x.end_s / 0.04)) for _, x in emissions]
    assert actual == expected
    assert all(step <= end + 3 for (step, _), (_, _, end) in zip(emissions, expected, strict=True))


def test_streaming_viterbi_flush_emits_a_word_that_has_just_ended():
    search = StreamingViterbi(CONNECTED_DECODER, 0.9)
    assert search.push(create_posteriors([4, 5, 6, 7, PAUSE_OUTPUT]), None) == []
    assert [detection.word_index for detection in search.flush()] == [1]
