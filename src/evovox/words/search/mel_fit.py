"""The simulated objective (the paper's 4.1), and the exact optimum that validates a search."""

from functools import cache

import numpy as np

from evovox.dsp.mel import compute_mel_edges_hz
from evovox.words.wavelet_trees import (
    MAX_DEPTH,
    NODE_COUNT,
    NYQUIST_HZ,
    encode_tree,
    get_band_hz,
    list_upper_edges_hz,
)


def compute_mel_distance(tree: str) -> float:
    """Sum the squared distances, in Hz², from the upper edges of `tree` to equal mel steps."""
    edges_hz = list_upper_edges_hz(tree)
    return float(np.sum((edges_hz - compute_mel_edges_hz(len(edges_hz), NYQUIST_HZ)) ** 2))


def find_mel_like_tree(leaf_count: int) -> str:
    """Find the tree of `leaf_count` leaves nearest the mel scale, by dynamic programming."""
    targets_hz = compute_mel_edges_hz(leaf_count, NYQUIST_HZ)

    @cache
    def find_subtree(node: int, first_band: int, band_count: int) -> tuple[float, tuple[int, ...]]:
        """Return the distance and the leaves of the best subtree at `node` for these bands."""
        if band_count == 1:
            return (get_band_hz(node)[1] - targets_hz[first_band]) ** 2, (node,)
        candidates = [(np.inf, tuple[int, ...]())]
        has_children = 2 * node + 2 < NODE_COUNT
        for low_count in range(1, band_count) if has_children else ():
            low = find_subtree(2 * node + 1, first_band, low_count)
            high = find_subtree(2 * node + 2, first_band + low_count, band_count - low_count)
            candidates.append((low[0] + high[0], low[1] + high[1]))
        return min(candidates)

    return encode_tree(find_subtree(0, 0, leaf_count)[1])


@cache
def count_trees(leaf_count: int, max_depth: int = MAX_DEPTH) -> int:
    """Count the full binary trees with `leaf_count` leaves and a depth of at most `max_depth`."""
    if leaf_count == 1 or max_depth == 0:
        return int(leaf_count == 1)
    return sum(
        count_trees(low_count, max_depth - 1) * count_trees(leaf_count - low_count, max_depth - 1)
        for low_count in range(1, leaf_count)
    )
