"""The Viterbi algorithm: one recursion, for offline, windowed and streaming searches."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evovox.arrays import Array, Floats, Ints
from evovox.jit.decorators import jit_inline, jit_kernel

_MAX_ARC_LENGTH = 2  # in nodes, in a windowed search; also the window's maximum shift per frame


class IncomingArcs(NamedTuple):
    """A lattice's arcs, grouped by destination node, with each node's self-loop first.

    Attributes:
        offsets: (nodes + 1,) Node n has the arcs `offsets[n]` to `offsets[n + 1] - 1`.
        sources: (arcs,) The source node of each arc.
        costs: (arcs,) The negative log probability of each arc.
    """

    offsets: Array
    sources: Array
    costs: Floats

    @staticmethod
    def from_arcs(node_count: int, arcs: Ints, costs: Floats) -> "IncomingArcs":
        """Group (arcs, 2) source and destination pairs stably, and add self-loops of cost 0."""
        nodes = np.arange(node_count)
        destinations = np.append(nodes, arcs[:, 1])
        order = np.argsort(destinations, kind="stable")
        # Unsigned indices spare the kernels Numba's check for negative ones.
        return IncomingArcs(
            np.append(0, np.bincount(destinations).cumsum()).astype(np.uint32),
            np.append(nodes, arcs[:, 0])[order].astype(np.uint32),
            np.append(np.zeros(node_count), costs)[order],
        )


@jit_inline
def select_best_arc(totals: Floats, node: int, incoming: IncomingArcs) -> tuple[float, int]:
    """Compute the Viterbi recursion for one node, without its emission.

    Args:
        totals: (nodes,) The log likelihood of the best path to each node so far.
        node: The destination node.
        incoming: The lattice's arcs.

    Returns:
        The log likelihood of the best path into `node`, and the index in `incoming` of its last
        arc. In a tie the earliest arc wins, so the self-loop has priority.
    """
    best_total = totals[node]
    best_arc = incoming.offsets[node]
    for arc in range(np.uint32(best_arc + 1), incoming.offsets[node + 1]):
        total = totals[incoming.sources[arc]] - incoming.costs[arc]
        if total > best_total:
            best_total = total
            best_arc = arc
    return best_total, best_arc


@dataclass(frozen=True)
class Lattice:
    """The graph of a hidden Markov model. Every node has an implicit self-loop of cost 0.

    Attributes:
        states: (nodes,) The state that each node emits, as a column index of the scores.
        arcs: (arcs, 2) Source and destination nodes.
        costs: (arcs,) The negative log probability of each arc.
        start_nodes: The nodes at which a path may start.
        end_nodes: The nodes at which a path may end. In a tie the earliest entry wins.
    """

    states: Ints
    arcs: Ints
    costs: Floats
    start_nodes: Ints
    end_nodes: Ints

    def find_best_path(self, scores: Floats, max_active_nodes: int | None = None) -> Ints | None:
        """Find the most likely node sequence.

        Args:
            scores: (frames, states) Log likelihoods.
            max_active_nodes: Limits time and memory by searching only a window of this many nodes,
                which follows the best node. It requires a left-to-right lattice whose arcs
                advance by at most two nodes.

        Returns:
            (frames,) The node at each frame, or None if no path reaches an end node in time.
        """
        node_count = len(self.states)
        window_size = min(max_active_nodes or node_count, node_count)
        incoming = self._incoming_arcs
        totals = np.full((2, node_count), -np.inf)
        totals[1, self.start_nodes] = 0
        backpointer_dtype = np.min_scalar_type(np.diff(incoming.offsets).max())
        backpointers = np.empty((len(scores), window_size), backpointer_dtype)
        window_starts = np.empty(len(scores), np.int64)
        scores = np.ascontiguousarray(scores, np.float32)
        _run_forward_pass(scores, self.states, incoming, totals, backpointers, window_starts)
        final_totals = totals[(len(scores) - 1) % 2, self.end_nodes]
        if final_totals.max() == -np.inf:
            return None
        path = np.full(len(scores), self.end_nodes[final_totals.argmax()])
        _trace_back(incoming, backpointers, window_starts, path)
        return path

    @cached_property
    def _incoming_arcs(self) -> IncomingArcs:
        return IncomingArcs.from_arcs(len(self.states), self.arcs, self.costs)


@jit_kernel
def _run_forward_pass(
    scores: Floats,
    states: Ints,
    incoming: IncomingArcs,
    totals: Floats,
    backpointers: Array,
    window_starts: Ints,
) -> None:
    """Fill `backpointers` with the rank of each active node's best arc among its incoming arcs."""
    frame_count, window_size = backpointers.shape
    node_count = len(states)
    start = 0
    for frame in range(frame_count):
        previous = totals[(frame + 1) % 2]
        current = totals[frame % 2]
        for column in range(window_size):
            node = max(start + column, 0)  # proves to the compiler that it is not negative
            total = previous[node]
            if frame:
                total, arc = select_best_arc(previous, node, incoming)
                backpointers[frame, column] = arc - incoming.offsets[node]
            current[node] = total + scores[frame, states[node]]
        window_starts[frame] = start
        if window_size < node_count:
            for node in range(max(start - _MAX_ARC_LENGTH, 0), start):
                current[node] = -np.inf
            best_node = start + find_first_maximum(current[start : start + window_size])
            # From any earlier node, the remaining frames could not reach the end.
            min_centre = node_count - (frame_count - frame)
            target = min(max(best_node, min_centre) - window_size // 2, node_count - window_size)
            start = max(start, min(target, start + _MAX_ARC_LENGTH))


@jit_inline
def find_first_maximum(values: Floats) -> int:
    """Return the index of the first maximum of 1-D `values`, without allocating."""
    best_index = 0
    best_value = values[0]
    for index in range(len(values)):
        if values[index] > best_value:
            best_index = index
            best_value = values[index]
    return best_index


@jit_kernel
def _trace_back(
    incoming: IncomingArcs, backpointers: Array, window_starts: Ints, path: Ints
) -> None:
    for frame in range(len(path) - 1, 0, -1):
        node = path[frame]
        rank = backpointers[frame, node - window_starts[frame]]
        path[frame - 1] = incoming.sources[incoming.offsets[node] + rank]
