import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox.dsp.viterbi import Lattice
from evovox.words.decoders.connected import ConnectedDecoder


@given(st.integers(0, 10**6))
def test_best_path_matches_exhaustive_search(seed):
    scores = np.random.default_rng(seed).normal(size=(5, 5))
    lattice = ConnectedDecoder(2, word_cost=0.3).build_word_loop(2)
    costs = {(node, node): 0.0 for node in range(5)}
    costs |= dict(zip(map(tuple, lattice.arcs.tolist()), lattice.costs, strict=True))

    def score_path(path):
        total_cost = sum(costs.get(arc, np.inf) for arc in itertools.pairwise(path))
        return scores[range(5), path].sum() - total_cost

    paths = itertools.product(lattice.start_nodes, *[range(5)] * 3, lattice.end_nodes)
    expected = max(map(score_path, paths))
    assert score_path(tuple(lattice.find_best_path(scores))) == pytest.approx(expected, abs=1e-5)


@pytest.fixture
def long_alignment(rng):
    """A transcript's lattice of 781 nodes, and noisy scores of a path through it."""
    lattice = ConnectedDecoder().build_transcript_lattice(rng.integers(5, size=60))
    is_skipped = (lattice.states == 0) & (rng.random(len(lattice.states)) < 0.5)
    states = np.repeat(lattice.states, rng.integers(1, 6, len(is_skipped)) * ~is_skipped)
    return lattice, rng.normal(size=(len(states), 61)) + 3 * np.eye(61)[states]


def test_windowed_search_matches_full_search(long_alignment):
    lattice, scores = long_alignment
    expected = lattice.find_best_path(scores)
    assert expected is not None
    assert np.array_equal(lattice.find_best_path(scores, max_active_nodes=128), expected)


@pytest.mark.parametrize("max_active_nodes", [None, 128])
def test_search_returns_none_for_too_few_frames(long_alignment, max_active_nodes):
    lattice, scores = long_alignment
    assert lattice.find_best_path(scores[:600], max_active_nodes) is None


def test_ties_prefer_self_loop_then_earliest_arc_and_end_node():
    arcs = np.array([[1, 3], [0, 3], [0, 2], [1, 2]])
    lattice = Lattice(np.zeros(4, int), arcs, np.zeros(4), np.array([0, 1]), np.array([3, 2]))
    assert lattice.find_best_path(np.zeros((3, 1))).tolist() == [1, 3, 3]


def test_node_may_have_more_than_255_incoming_arcs():
    sources = np.arange(300)
    arcs = np.column_stack([sources, np.full(300, 300)])
    lattice = Lattice(np.zeros(301, int), arcs, abs(sources - 290.0), sources, np.array([300]))
    assert lattice.find_best_path(np.zeros((2, 1))).tolist() == [290, 300]
