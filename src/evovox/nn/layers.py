"""Layer descriptions, and the shapes and initial values of their tensors."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from evovox.arrays import Rng, Tensors

Activation = Literal["linear", "tanh", "relu", "sigmoid"]
TensorShapes = dict[str, tuple[int, ...]]
GATE_COUNT = 3  # of a GRU, in this order: reset, update, candidate


@dataclass(frozen=True)
class Dense:
    """A fully connected layer, whose tensors are "`name`.weight" and "`name`.bias"."""

    name: str
    input_size: int
    output_size: int
    activation: Activation = "linear"

    def __call__(self, weights: dict[str, Any], x: Any) -> Any:
        """Map a NumPy or JAX array `x` of shape (..., input_size) to (..., output_size)."""
        rows = x.reshape(-1, self.input_size)  # XLA multiplies faster on two axes than on three
        y = rows @ weights[f"{self.name}.weight"] + weights[f"{self.name}.bias"]
        return self.apply_activation(y.reshape(*x.shape[:-1], self.output_size))

    def apply_activation(self, y: Any) -> Any:
        """Apply the layer's activation to each element of the NumPy or JAX array `y`."""
        xp = y.__array_namespace__()
        match self.activation:
            case "tanh":
                return xp.tanh(y)
            case "relu":
                return xp.maximum(y, 0)
            case "sigmoid":
                return 0.5 + 0.5 * xp.tanh(y / 2)
        return y


@dataclass(frozen=True)
class ResidualGru:
    """A gated recurrent unit (GRU) layer whose output is its input plus its state."""

    name: str
    hidden_size: int

    @property
    def input_projection(self) -> Dense:
        """The linear map from the input to the gates."""
        return Dense(f"{self.name}.x", self.hidden_size, GATE_COUNT * self.hidden_size)

    @property
    def state_projection(self) -> Dense:
        """The linear map from the state to the gates."""
        return Dense(f"{self.name}.h", self.hidden_size, GATE_COUNT * self.hidden_size)


LayerStack = tuple[Dense | ResidualGru, ...]


def build_recurrent_layers(
    input_size: int, hidden_size: int, gru_count: int, output_size: int
) -> LayerStack:
    """Describe a tanh input layer, `gru_count` residual GRUs, a tanh layer and a linear output."""
    return (
        Dense("input", input_size, hidden_size, "tanh"),
        *(ResidualGru(f"gru{index}", hidden_size) for index in range(gru_count)),
        Dense("head", hidden_size, hidden_size, "tanh"),
        Dense("output", hidden_size, output_size),
    )


def list_dense_layers(layers: LayerStack) -> list[Dense]:
    """List the dense layers and GRU projections of `layers`, in execution order."""
    dense_layers = []
    for layer in layers:
        if isinstance(layer, Dense):
            dense_layers.append(layer)
        else:
            dense_layers += [layer.input_projection, layer.state_projection]
    return dense_layers


def get_tensor_shapes(layers: LayerStack) -> TensorShapes:
    """Return the shape of each weight and bias of `layers`, by tensor name."""
    shapes: TensorShapes = {}
    for dense in list_dense_layers(layers):
        shapes[f"{dense.name}.weight"] = (dense.input_size, dense.output_size)
        shapes[f"{dense.name}.bias"] = (dense.output_size,)
    return shapes


def initialise_weights(layers: LayerStack, rng: Rng) -> Tensors:
    """Sample the float32 tensors that training of `layers` starts from."""
    weights = {}
    for dense in list_dense_layers(layers):
        std = (0.1 if dense == layers[-1] else 0.8) / np.sqrt(dense.input_size)
        weights[f"{dense.name}.weight"] = rng.normal(0, std, (dense.input_size, dense.output_size))
        weights[f"{dense.name}.bias"] = np.zeros(dense.output_size)
    for layer in layers:
        if isinstance(layer, ResidualGru):
            _, update_bias, _ = np.split(weights[f"{layer.state_projection.name}.bias"], GATE_COUNT)
            # These give time constants of 1 to 100 frames.
            update_bias[:] = np.linspace(-1, 4.5, layer.hidden_size)
    return {name: tensor.astype(np.float32) for name, tensor in weights.items()}
