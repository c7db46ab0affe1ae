import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError
from evovox.words.wavelet_trees import TreeSpace, check_tree, list_upper_edges_hz

THREE_LEAF_TREE = "001" + "1100" + "0" * 120


@given(st.integers(0, 10**6), st.integers(2, 64))
def test_mutation_preserves_validity_and_leaf_count(seed, leaf_count):
    rng = np.random.default_rng(seed)
    space = TreeSpace(leaf_count)
    parent = space.random(rng)
    for child in [space.mutate(parent, rng), *list(space.neighbours(parent))[:20]]:
        check_tree(child)
        assert (len(child), child.count("1")) == (127, leaf_count)


def test_bits_encode_leaves_in_level_order():
    assert list_upper_edges_hz(THREE_LEAF_TREE) == [1000, 2000, 4000]


def test_check_tree_rejects_overlapping_leaves():
    with pytest.raises(InputError, match="127 bits"):
        check_tree("011" + THREE_LEAF_TREE[3:])
