"""NEAT's genomes as matrices: one row per network and one column per innovation, oldest first."""

from typing import ClassVar

import numpy as np

from evovox.arrays import Array, Floats, Ints, Rng
from evovox.nn.graph import NetworkBatch, connect_all
from evovox.runs.resumable import Resumable

ABSENT, DISABLED, ENABLED = range(3)
_MIN_NORMALISED_SIZE = 20  # genes; below this, eq. 3.15 does not divide by the genome's size


class NeatGenomes(Resumable):
    """A population of genomes, which start with a link from every input to every output.

    Nodes are numbered bias, inputs, outputs, then hidden nodes in order of creation. A link's
    column is its innovation number. The same mutation gets the same number in every network, as
    long as one of them has the link.

    Attributes:
        links: The (source, target) of each innovation, of shape (innovations, 2).
        weights: An array of shape (networks, innovations).
        status: `ABSENT`, `DISABLED` or `ENABLED`, of the same shape.
    """

    checkpoint_keys: ClassVar = {
        "links": "links",
        "_depths": "depths",
        "_split_links": "origins",
        "weights": "weights",
        "status": "status",
    }

    def __init__(self, input_count: int, output_count: int, weights: Floats) -> None:
        self._input_count = input_count
        self._output_count = output_count
        self._fixed_nodes = np.arange(1 + input_count + output_count)
        self._input_nodes, self._output_nodes = np.split(self._fixed_nodes, [1 + input_count])
        self.links = connect_all(self._input_nodes, self._output_nodes)
        self._depths = (self._fixed_nodes > input_count).astype(float)  # the update order
        self._split_links = np.full((len(self._fixed_nodes), 2), -1)  # that created each node
        self.weights = weights
        self.status = np.full(weights.shape, ENABLED, np.int8)

    def to_batch(self) -> NetworkBatch:
        """Build the network of each genome."""
        is_enabled = self.status == ENABLED
        is_used = is_enabled.any(axis=0)
        is_used[0] = True  # the link list must not be empty
        hidden_nodes = np.setdiff1d(self.links[is_used], self._fixed_nodes)
        hidden_nodes = hidden_nodes[np.argsort(self._depths[hidden_nodes], kind="stable")]
        order = np.concatenate([self._input_nodes, hidden_nodes, self._output_nodes])
        new_indices = np.zeros(len(self._depths), int)
        new_indices[order] = np.arange(len(order))
        links = new_indices[self.links[is_used]]
        weights = (self.weights * is_enabled)[:, is_used]
        return NetworkBatch.from_genomes(
            self._input_count, len(hidden_nodes), self._output_count, links, weights
        )

    def compute_distances(self, row: int, rows: Ints, costs: tuple[float, float, float]) -> Floats:
        """Compute the compatibility distance (eq. 3.15) from genome `row` to each of `rows`.

        `costs` weighs the excess genes, the disjoint genes and the mean weight difference.
        """
        genes = np.flatnonzero(self.status[row])
        has_gene = self.status[rows] > ABSENT
        is_matching = has_gene[:, genes]
        sizes = has_gene.sum(axis=1)
        matching = is_matching.sum(axis=1)
        last_genes = has_gene.shape[1] - 1 - has_gene[:, ::-1].argmax(axis=1)
        excess = has_gene[:, genes[-1] + 1 :].sum(axis=1)
        excess += (genes > last_genes[:, None]).sum(axis=1)
        disjoint = sizes + len(genes) - 2 * matching - excess
        differences = np.abs(self.weights[np.ix_(rows, genes)] - self.weights[row, genes])
        total_differences = (differences * is_matching).sum(axis=1)
        max_sizes = np.maximum(sizes, len(genes))
        divisors = np.where(max_sizes < _MIN_NORMALISED_SIZE, 1, max_sizes)
        excess_cost, disjoint_cost, weight_cost = costs
        structural_distances = (excess_cost * excess + disjoint_cost * disjoint) / divisors
        return structural_distances + weight_cost * total_differences / np.maximum(matching, 1)

    def cross_parents(
        self, better: Ints, other: Ints, is_tie: Array, stay_disabled: float, rng: Rng
    ) -> None:
        """Replace the population by one child of each pair. Matching genes come from either parent.

        Args:
            better: The row of each child's better parent, which supplies the unmatched genes.
            other: The row of its other parent.
            is_tie: Whether the parents are equally good, so that all genes come from either.
            stay_disabled: The probability that a link which one parent has disabled stays so.
            rng: The random generator.
        """
        status = self.status[better]
        other_status = self.status[other]
        is_matching = (status > ABSENT) & (other_status > ABSENT)
        from_other = (is_matching | is_tie[:, None]) & (rng.random(status.shape, np.float32) < 0.5)
        self.weights = np.where(from_other, self.weights[other], self.weights[better])
        self.status = np.where(from_other, other_status, status)
        is_conflict = is_matching & (status != other_status)
        is_disabled = rng.random(is_conflict.sum()) < stay_disabled
        self.status[is_conflict] = np.where(is_disabled, DISABLED, ENABLED)

    def add_nodes(self, rows: Ints, rng: Rng) -> None:
        """Split a forward link in each of `rows`: weight 1 into the node, the old weight out."""
        new_links = []
        for row in rows:
            is_forward = self._depths[self.links[:, 0]] < self._depths[self.links[:, 1]]
            choices = np.flatnonzero((self.status[row] == ENABLED) & is_forward)
            if len(choices):
                column = choices[rng.integers(len(choices))]
                source, target = self.links[column]
                node = self._get_or_create_node(source, target)
                self.status[row, column] = DISABLED
                new_links.append((row, source, node, 1.0))
                new_links.append((row, node, target, self.weights[row, column]))
        self._enable_links(new_links)

    def add_links(self, rows: Ints, recurrent: bool, weight_std: float, rng: Rng) -> None:
        """Add a random link to each of `rows`. Unless `recurrent`, it leads to a deeper node."""
        new_links = []
        for row in rows:
            nodes = np.union1d(self.links[self.status[row] > ABSENT], self._fixed_nodes)
            depths = self._depths[nodes]
            # Outputs are linear, so a cycle of outputs alone could grow without bound.
            is_allowed: Array = (depths > 0) & ((depths[:, None] < 1) | (depths < 1))
            if not recurrent:
                is_allowed &= depths[:, None] < depths
            sources, targets = np.searchsorted(nodes, self.links[self.status[row] == ENABLED]).T
            is_allowed[sources, targets] = False
            if len(choices := np.argwhere(is_allowed)):
                source, target = nodes[choices[rng.integers(len(choices))]]
                new_links.append((row, source, target, rng.normal(0, weight_std)))
        self._enable_links(new_links)

    def remove_unused_links(self) -> None:
        """Drop the innovations that no genome has, except the initial links."""
        is_used = np.count_nonzero(self.status, axis=0) > 0
        is_used[: (1 + self._input_count) * self._output_count] = True
        self.links = self.links[is_used]
        self.weights = self.weights[:, is_used]
        self.status = self.status[:, is_used]

    def _get_or_create_node(self, source: int, target: int) -> int:
        splits = self._split_links
        nodes = np.flatnonzero((splits[:, 0] == source) & (splits[:, 1] == target))
        if len(nodes):
            return int(nodes[0])
        self._split_links = np.vstack([splits, [source, target]])
        self._depths = np.append(self._depths, (self._depths[source] + self._depths[target]) / 2)
        return len(self._depths) - 1

    def _enable_links(self, new_links: list[tuple[int, int, int, float]]) -> None:
        """Apply each (row, source, target, weight), adding a column for each new innovation."""
        numbers = {(source, target): n for n, (source, target) in enumerate(self.links.tolist())}
        columns = [numbers.setdefault((int(s), int(t)), len(numbers)) for _, s, t, _ in new_links]
        padding = np.zeros((len(self.status), len(numbers) - len(self.links)), np.int8)
        self.links = np.array(list(numbers))
        self.weights = np.hstack([self.weights, padding])
        self.status = np.hstack([self.status, padding])
        for (row, _, _, weight), column in zip(new_links, columns, strict=True):
            self.weights[row, column] = weight
            self.status[row, column] = ENABLED
