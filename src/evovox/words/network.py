"""The multilayer perceptron of every recogniser, for both NumPy and JAX arrays.

A genome is all the weights in one vector, neuron by neuron, each starting with its bias. This keeps
related weights adjacent, as crossover requires (Spalanzani 4.4).
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Literal

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.config import Settings
from evovox.nn.layers import Dense

LayerSize = Annotated[int, msgspec.Meta(ge=1, le=8192)]
HiddenActivation = Literal["relu", "sigmoid"]


class Mlp(Settings, frozen=True):
    """The architecture of a multilayer perceptron with a softmax output.

    Attributes:
        sizes: The input size, the hidden layers' sizes and the output size.
        activation: The hidden layers' activation.
    """

    sizes: Annotated[tuple[LayerSize, ...], msgspec.Meta(min_length=2, max_length=8)]
    activation: HiddenActivation = "relu"

    @property
    def parameter_count(self) -> int:
        """The length of a genome."""
        return sum((1 + inputs) * outputs for inputs, outputs in pairwise(self.sizes))

    @property
    def dense_layers(self) -> tuple[Dense, ...]:
        """The layers' descriptions, from input to output."""
        last_index = len(self.sizes) - 2
        return tuple(
            Dense(str(index), inputs, outputs, "linear" if index == last_index else self.activation)
            for index, (inputs, outputs) in enumerate(pairwise(self.sizes))
        )

    def split_genome(self, genome: Floats) -> list[Floats]:
        """Return one (outputs, 1 + inputs) view of `genome` per layer, with biases in column 0."""
        matrices = []
        start = 0
        for inputs, outputs in pairwise(self.sizes):
            matrices.append(genome[start : start + (1 + inputs) * outputs].reshape(outputs, -1))
            start += (1 + inputs) * outputs
        return matrices

    def sample_genome(self, rng: Rng) -> Floats:
        """Sample (parameter_count,) normal float32 weights with a variance of 1 / fan-in."""
        genome = rng.standard_normal(self.parameter_count, np.float32)
        for matrix in self.split_genome(genome):
            matrix /= np.sqrt(matrix.shape[1])
        return genome

    def compute_log_posteriors(
        self,
        matrices: list[Floats],
        inputs: Floats,
        apply_dropout: Callable[[Floats, int], Floats] = lambda x, _: x,
    ) -> Floats:
        """Run the network.

        Args:
            matrices: The weights, as `split_genome` returns them.
            inputs: (examples, input size) Normalised inputs.
            apply_dropout: In training, called with each layer's input and index.

        Returns:
            (examples, output size) Log posteriors.
        """
        xp = inputs.__array_namespace__()
        x = inputs.T  # examples on the last axis: a few neurons would not fill a vector register
        for index, (layer, matrix) in enumerate(zip(self.dense_layers, matrices, strict=True)):
            x = layer.apply_activation(matrix[:, 1:] @ apply_dropout(x.T, index).T + matrix[:, :1])
        x = x - x.max(axis=0)
        return (x - xp.log(xp.exp(x).sum(axis=0))).T


def stack_context(features: Floats, rows: Ints, radius: int) -> Floats:
    """Concatenate each of the `rows` of 2-D `features` with `radius` rows on each side of it."""
    return features[rows[:, None] + np.arange(-radius, radius + 1)].reshape(len(rows), -1)
