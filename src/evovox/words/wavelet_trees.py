"""Wavelet-packet trees as van Kommer's chromosomes: 127 bits in level order, with a 1 at each leaf.

Within a level, nodes are in order of frequency, so node n's children are 2n + 1 and 2n + 2.
"""

from collections.abc import Iterable, Iterator

from evovox.arrays import Rng
from evovox.errors import InputError

MAX_DEPTH = 6
NODE_COUNT = 2 ** (MAX_DEPTH + 1) - 1
NYQUIST_HZ = 4000
_MAX_LEAF_COUNT = 2**MAX_DEPTH
_EXTRA_MERGE_PROBABILITY = 0.35


def get_band_hz(node: int) -> tuple[float, float]:
    """Return the lower and upper band edge of a node, from 0 to 126."""
    level_size = 1 << ((node + 1).bit_length() - 1)
    index = node + 1 - level_size
    return index * NYQUIST_HZ / level_size, (index + 1) * NYQUIST_HZ / level_size


def encode_tree(leaves: Iterable[int]) -> str:
    """Return the bits of the tree whose leaves are these nodes."""
    bits = ["0"] * NODE_COUNT
    for leaf in leaves:
        bits[leaf] = "1"
    return "".join(bits)


def list_leaves(tree: str) -> list[int]:
    """List the leaf nodes of `tree`, from the lowest band to the highest."""
    return sorted((node for node, bit in enumerate(tree) if bit == "1"), key=get_band_hz)


def list_upper_edges_hz(tree: str) -> list[float]:
    """List the upper band edges of the leaves of `tree`, in ascending order."""
    return [get_band_hz(leaf)[1] for leaf in list_leaves(tree)]


def check_tree(tree: str) -> None:
    """Raise `InputError` unless `tree` is 127 bits whose leaves partition 0 to 4 kHz."""
    if len(tree) == NODE_COUNT and set(tree) <= {"0", "1"}:
        lower_edges_hz = [get_band_hz(leaf)[0] for leaf in list_leaves(tree)]
        if [*lower_edges_hz, NYQUIST_HZ] == [0, *list_upper_edges_hz(tree)]:
            return
    raise InputError(
        f"tree must be {NODE_COUNT} bits whose leaves cover 0 to {NYQUIST_HZ} Hz exactly once, "
        f"not {tree[: 2 * NODE_COUNT]!r}"
    )


class TreeSpace:
    """The search space of all trees of one size. A move merges two siblings and splits a leaf.

    Args:
        leaf_count: The number of leaves, from 2 to 64.

    Raises:
        InputError: `leaf_count` is out of range.
    """

    def __init__(self, leaf_count: int) -> None:
        if not 2 <= leaf_count <= _MAX_LEAF_COUNT:
            raise InputError(
                f"A tree of depth {MAX_DEPTH} has 2 to {_MAX_LEAF_COUNT} leaves, not {leaf_count}."
            )
        self.leaf_count = leaf_count

    def random(self, rng: Rng) -> str:
        """Sample a tree by splitting random leaves, starting from the root."""
        return self._grow_tree({0}, rng)

    def mutate(self, genome: str, rng: Rng) -> str:
        """Merge a geometrically distributed number of siblings, and regrow (the paper's 2.2)."""
        leaves = set(list_leaves(genome))
        for _ in range(min(rng.geometric(1 - _EXTRA_MERGE_PROBABILITY), self.leaf_count - 1)):
            leaves = _merge_children(leaves, _sample_node(_list_mergeable_nodes(leaves), rng))
        return self._grow_tree(leaves, rng)

    def neighbours(self, genome: str) -> Iterator[str]:
        """Yield every tree that is one move away from `genome`."""
        leaves = set(list_leaves(genome))
        for parent in _list_mergeable_nodes(leaves):
            pruned_leaves = _merge_children(leaves, parent)
            for leaf in _list_splittable_leaves(pruned_leaves):
                if leaf != parent:
                    yield encode_tree(_split_leaf(pruned_leaves, leaf))

    def _grow_tree(self, leaves: set[int], rng: Rng) -> str:
        while len(leaves) < self.leaf_count:
            leaves = _split_leaf(leaves, _sample_node(_list_splittable_leaves(leaves), rng))
        return encode_tree(leaves)


def _sample_node(nodes: list[int], rng: Rng) -> int:
    return nodes[rng.integers(len(nodes))]


def _list_mergeable_nodes(leaves: set[int]) -> list[int]:
    """List the nodes whose two children are both leaves."""
    return sorted(leaf // 2 for leaf in leaves if leaf % 2 and leaf + 1 in leaves)


def _list_splittable_leaves(leaves: set[int]) -> list[int]:
    return sorted(leaf for leaf in leaves if 2 * leaf + 2 < NODE_COUNT)


def _merge_children(leaves: set[int], node: int) -> set[int]:
    return leaves - {2 * node + 1, 2 * node + 2} | {node}


def _split_leaf(leaves: set[int], node: int) -> set[int]:
    return leaves - {node} | {2 * node + 1, 2 * node + 2}
