"""The public interface for running evolved networks, singly or as a population."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evovox.arrays import Floats, Ints
from evovox.errors import InputError
from evovox.jit.decorators import jit_kernel
from evovox.jit.vector_math import f32
from evovox.nn.graph import NetworkBatch, step_networks, update_nodes


class Networks:
    """A population of networks. Every result has the networks along its first axis.

    Each method raises `InputError` for an argument of the wrong shape.
    """

    def __init__(self, candidates: NetworkBatch) -> None:
        self._batch = candidates
        self._links = candidates.links.ravel()
        self._weights = candidates.weights.ravel()
        self._values = np.zeros((candidates.node_count + 1) * len(candidates), f32)

    def __len__(self) -> int:
        return len(self._batch)

    def reset(self) -> None:
        """Set the state that `step` uses to zero."""
        self._values[:] = 0

    def step(self, inputs: ArrayLike) -> Floats:
        """Advance one time step on (networks, inputs) `inputs`, and return (networks, outputs)."""
        batch = self._batch
        input_count = batch.input_count
        node_values = self._values.reshape(-1, len(batch))
        node_values[0] = 1
        node_values[1 : 1 + input_count] = _validate_inputs(inputs, (len(batch), input_count)).T
        outputs = np.empty((batch.output_count, len(batch)), f32)
        _update_nodes(self._links, self._weights, self._values, input_count, outputs.ravel())
        return outputs.T

    def run(self, sequence: ArrayLike) -> Floats:
        """Return (networks, steps, outputs) for one (steps, inputs) `sequence`, from zero state."""
        return _run_batch(self._batch, sequence, keep_state=True).transpose(2, 0, 1)

    def predict(self, cases: ArrayLike) -> Floats:
        """Return (networks, cases, outputs) for (cases, inputs) `cases`, each from zero state."""
        return _run_batch(self._batch, cases, keep_state=False).transpose(2, 0, 1)


class Network:
    """One network, with tanh hidden nodes and linear outputs.

    Node 0 is a constant 1, followed by the inputs, the hidden nodes and the outputs. Each method
    raises `InputError` for an argument of the wrong shape.

    Attributes:
        sizes: The numbers of inputs, hidden nodes and outputs.
        links: The (source, target) nodes, of shape (links, 2).
        weights: The weight of each link, of shape (links,).
    """

    def __init__(self, graph: NetworkBatch) -> None:
        self.sizes = graph.input_count, graph.hidden_count, graph.output_count
        self.links = graph.links
        self.weights = graph.weights.ravel()
        self._graph = graph
        self._flat_links = graph.links.ravel()
        self._values = np.zeros(graph.node_count + 1, f32)
        self._inputs = np.zeros(graph.input_count, f32)
        self._outputs = np.zeros(graph.output_count, f32)

    @staticmethod
    def of(inputs: int, hidden: int, outputs: int, links: Ints, weights: Floats) -> "Network":
        """Rebuild a network from its attributes, as `Network.of(*sizes, links, weights)`.

        Raises:
            InputError: `links` does not match `weights`, or refers to an invalid node.
        """
        node_count = 1 + inputs + hidden + outputs
        links = np.asarray(links)
        if links.shape != (len(weights), 2) or not len(links):
            raise InputError(
                f"`links` must have one (source, target) for each of the {len(weights)} weights, "
                f"and at least one, but has shape {links.shape}."
            )
        if links.min() < 0 or links.max() >= node_count or links[:, 1].min() <= inputs:
            raise InputError(
                f"`links` has an invalid node: sources must be from 0 to {node_count - 1}, and "
                f"targets from {inputs + 1} to {node_count - 1}."
            )
        genomes = np.asarray(weights)[None]
        return Network(NetworkBatch.from_genomes(inputs, hidden, outputs, links, genomes))

    def reset(self) -> None:
        """Set the state that `step` uses to zero."""
        self._values[:] = 0

    def step(self, inputs: Any) -> Floats:
        """Advance one time step on (inputs,) `inputs`, and return the (outputs,) outputs."""
        if not hasattr(inputs, "__len__") or len(inputs) != len(self._inputs):
            _validate_inputs(inputs, self._inputs.shape)
        self._inputs[:] = inputs
        _step_networks(self._flat_links, self.weights, self._values, self._inputs, self._outputs)
        return self._outputs.copy()

    def run(self, sequence: ArrayLike) -> Floats:
        """Return (steps, outputs) for a (steps, inputs) `sequence`, from zero state."""
        return _run_batch(self._graph, sequence, keep_state=True)[..., 0]

    def predict(self, cases: ArrayLike) -> Floats:
        """Return (cases, outputs) for (cases, inputs) `cases`, each from zero state."""
        return _run_batch(self._graph, cases, keep_state=False)[..., 0]

    def __repr__(self) -> str:
        inputs, hidden, outputs = self.sizes
        return (
            f"Network({inputs} inputs, {hidden} hidden, {outputs} outputs, {len(self.links)} links)"
        )


def _run_batch(batch: NetworkBatch, inputs: ArrayLike, *, keep_state: bool) -> Floats:
    rows = _validate_inputs(inputs, (None, batch.input_count))
    return batch.run_sequence(rows, keep_state=keep_state)


def _validate_inputs(inputs: ArrayLike, shape: tuple[int | None, ...]) -> Floats:
    """Convert to float32 and check the shape, because kernels do not check bounds."""
    array = np.asarray(inputs, f32)
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        shape_text = str(shape).replace("None", "n")
        raise InputError(f"The network's inputs must have shape {shape_text}, not {array.shape}.")
    return array


@jit_kernel
def _step_networks(
    links: Ints, weights: Floats, values: Floats, inputs: Floats, outputs: Floats
) -> None:
    step_networks(links, weights, values, inputs, outputs)


@jit_kernel
def _update_nodes(
    links: Ints, weights: Floats, values: Floats, input_count: int, outputs: Floats
) -> None:
    update_nodes(links, weights, values, input_count, outputs)
