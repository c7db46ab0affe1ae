"""Neural networks as link lists: the representation that all neuroevolution methods share.

Node 0 is a constant 1, followed by the inputs, the hidden tanh nodes and the linear outputs. Nodes
update in that order and in place, so a link from a later node carries the previous step's value.
"""

from dataclasses import dataclass, replace

import numpy as np

from evovox.arrays import Floats, Ints
from evovox.jit.buffers import fill_zeros
from evovox.jit.decorators import jit_inline, jit_kernel
from evovox.jit.vector_math import f32, tanh


@dataclass(frozen=True)
class NetworkBatch:
    """A population of networks on one link list. A link that a network lacks has weight zero.

    Attributes:
        links: The (source, target) nodes, as int32 of shape (links, 2), sorted by target.
        weights: float32 of shape (links, networks), so that loops vectorise over the networks.
    """

    input_count: int
    hidden_count: int
    output_count: int
    links: Ints
    weights: Floats

    @staticmethod
    def from_genomes(
        input_count: int, hidden_count: int, output_count: int, links: Ints, genomes: Floats
    ) -> "NetworkBatch":
        """Build a batch from (links, 2) `links` in any order and (networks, links) `genomes`."""
        order = np.lexsort(links.T)
        weights = np.ascontiguousarray(genomes.T[order], f32)
        sorted_links = links[order].astype(np.int32)
        return NetworkBatch(input_count, hidden_count, output_count, sorted_links, weights)

    def __len__(self) -> int:
        return self.weights.shape[1]

    @property
    def node_count(self) -> int:
        """The number of nodes, including the constant."""
        return 1 + self.input_count + self.hidden_count + self.output_count

    def extract_network(self, index: int) -> "NetworkBatch":
        """Return network `index` as a batch of one, without its unused links and hidden nodes."""
        link_mask = self.weights[:, index] != 0
        link_mask[-1] = True  # the link list must not be empty
        node_mask = np.ones(self.node_count, bool)
        node_mask[1 + self.input_count : -self.output_count] = False
        node_mask[self.links[link_mask]] = True
        return replace(
            self,
            hidden_count=int(node_mask.sum()) - 1 - self.input_count - self.output_count,
            links=(np.cumsum(node_mask, dtype=np.int32) - 1)[self.links[link_mask]],
            weights=self.weights[link_mask, index, None],
        )

    def select_networks(self, indices: Ints) -> "NetworkBatch":
        """Return the networks at `indices`, on the same links."""
        return replace(self, weights=np.ascontiguousarray(self.weights[:, indices]))

    def run_sequence(self, inputs: Floats, *, keep_state: bool = True) -> Floats:
        """Run every network on one sequence, from a zero state.

        Args:
            inputs: An array of shape (steps, input_count). The shape is not validated.
            keep_state: If false, the state is reset before every step.

        Returns:
            A float32 array of shape (steps, output_count, networks).
        """
        outputs = np.empty((len(inputs), self.output_count * len(self)), f32)
        values = np.zeros((self.node_count + 1) * len(self), f32)
        inputs = np.ascontiguousarray(inputs, f32)
        _run_sequence(self.links.ravel(), self.weights.ravel(), values, inputs, outputs, keep_state)
        return outputs.reshape(len(inputs), self.output_count, len(self))


def connect_all(sources: Ints, targets: Ints) -> Ints:
    """Return the (links, 2) pairs of each of `sources` with each of `targets`, source by source."""
    return np.stack(np.meshgrid(sources, targets, indexing="ij"), axis=-1).reshape(-1, 2)


@jit_inline
def step_networks(
    links: Ints, weights: Floats, values: Floats, inputs: Floats, outputs: Floats
) -> None:
    """Advance every network by one time step. All arrays are flattened.

    Args:
        links: `NetworkBatch.links`.
        weights: `NetworkBatch.weights`.
        values: The state, of shape (node_count + 1, networks). The last row is scratch.
        inputs: The (input_count,) inputs, which all networks share.
        outputs: Receives the (output_count, networks) outputs.
    """
    network_count = len(weights) * 2 // len(links)
    for node in range(1 + len(inputs)):
        row = values[node * network_count :]
        value = inputs[node - 1] if node else f32(1)
        for i in range(network_count):
            row[i] = value
    update_nodes(links, weights, values, len(inputs), outputs)


@jit_inline
def update_nodes(
    links: Ints, weights: Floats, values: Floats, input_count: int, outputs: Floats
) -> None:
    """Do what `step_networks` does, when `values` already holds the constant and the inputs."""
    network_count = len(weights) * 2 // len(links)
    node_count = len(values) // network_count - 1
    first_output = node_count - len(outputs) // network_count
    total = values[node_count * network_count :]
    link = 0
    for node in range(1 + input_count, node_count):
        for i in range(network_count):
            total[i] = 0
        while 2 * link < len(links) and links[2 * link + 1] == node:
            source = values[links[2 * link] * network_count :]
            weight = weights[link * network_count :]
            for i in range(network_count):
                total[i] += weight[i] * source[i]
            link += 1
        row = values[node * network_count :]
        if node < first_output:
            for i in range(network_count):
                row[i] = tanh(total[i])
        else:
            output = outputs[(node - first_output) * network_count :]
            for i in range(network_count):
                row[i] = output[i] = total[i]


@jit_kernel
def _run_sequence(
    links: Ints, weights: Floats, values: Floats, inputs: Floats, outputs: Floats, keep_state: bool
) -> None:
    for step in range(len(inputs)):
        if not keep_state:
            fill_zeros(values)
        step_networks(links, weights, values, inputs[step], outputs[step])
