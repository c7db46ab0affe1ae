import librosa
import numpy as np
import pytest

from evovox.words.search.mel_fit import compute_mel_distance, count_trees, find_mel_like_tree

THREE_LEAF_TREE = "001" + "1100" + "0" * 120


def test_mel_distance_matches_librosa_frequencies():
    mel_edges_hz = librosa.mel_frequencies(4, fmax=4000, htk=True)[1:]
    expected = np.sum((mel_edges_hz - [1000, 2000, 4000]) ** 2)
    assert compute_mel_distance(THREE_LEAF_TREE) == pytest.approx(expected)


def test_mel_like_tree_splits_the_low_band_first():
    assert find_mel_like_tree(3) == THREE_LEAF_TREE


def test_tree_counts_are_catalan_numbers_limited_by_depth():
    assert list(map(count_trees, (2, 3, 4, 7, 20, 64))) == [1, 2, 5, 132, 7_228_014, 1]
