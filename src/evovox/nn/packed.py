"""A `LayerStack` packed into one array, and the compiled function that runs it on one frame."""

from typing import get_args

import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.jit.buffers import copy_values, count_floats, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32, sigmoid, tanh
from evovox.nn.dense import LANE_COUNT, apply_dense, get_dense_size, pack_dense, pad_to_lanes
from evovox.nn.layers import (
    GATE_COUNT,
    Activation,
    Dense,
    LayerStack,
    ResidualGru,
    list_dense_layers,
)
from evovox.nn.quantised import (
    BLOCK_SIZE,
    apply_quantised_dense,
    get_quantised_size,
    pack_quantised,
)

_LAYER_TYPES = (*get_args(Activation), "gru")
_TANH, _RELU, _SIGMOID, _GRU = map(_LAYER_TYPES.index, ("tanh", "relu", "sigmoid", "gru"))
# It precedes each layer's matrices, padded to one cache line.
_HEADER = np.dtype(
    [("layer_type", np.int32), ("output_size", np.int32), ("is_quantised", np.int32)]
)
_HEADER_SIZE = count_floats(_HEADER)
# The activations, their projection, the state's projection and the quantised inputs.
_SCRATCH_BUFFER_COUNT = 4


def pack_network(layers: LayerStack, tensors: Tensors, *, quantised: bool = False) -> Floats:
    """Pack a network into one float32 array for `run_network`.

    Args:
        layers: The architecture. A GRU's size must be a multiple of `LANE_COUNT`.
        tensors: The tensors that `get_tensor_shapes(layers)` lists.
        quantised: Whether to round weights to 8 bits. This skips the last layer, and any whose
            output size is not a multiple of `BLOCK_SIZE`.
    """
    chunks = []
    for layer in layers:
        if isinstance(layer, Dense):
            layer_type = _LAYER_TYPES.index(layer.activation)
            output_size = pad_to_lanes(layer.output_size)
        else:
            layer_type = _GRU
            output_size = layer.hidden_size
        dense_layers = list_dense_layers((layer,))
        is_block_aligned = all(dense.output_size % BLOCK_SIZE == 0 for dense in dense_layers)
        is_quantised = quantised and is_block_aligned and layer is not layers[-1]
        pack_layer = pack_quantised if is_quantised else pack_dense
        header = pack_record(
            _HEADER, layer_type=layer_type, output_size=output_size, is_quantised=is_quantised
        )
        chunks.append(np.pad(header, (0, LANE_COUNT - _HEADER_SIZE)))
        for dense in dense_layers:
            chunks.append(
                pack_layer(tensors[f"{dense.name}.weight"], tensors[f"{dense.name}.bias"])
            )
    return np.concatenate(chunks)


def get_state_size(layers: LayerStack) -> int:
    """Return the number of floats in the recurrent state of `layers`."""
    return sum(layer.hidden_size for layer in layers if isinstance(layer, ResidualGru))


def get_scratch_size(layers: LayerStack) -> int:
    """Return the number of floats in the scratch buffer that `run_network` needs for `layers`."""
    max_size = max(max(dense.input_size, dense.output_size) for dense in list_dense_layers(layers))
    return _SCRATCH_BUFFER_COUNT * pad_to_lanes(max_size)


@jit_inline
def run_network(
    packed: Floats, state: Floats, scratch: Floats, inputs: Floats, outputs: Floats
) -> None:
    """Run a network on one frame.

    Args:
        packed: The result of `pack_network`.
        state: `get_state_size` floats, initially zero, which are updated in place.
        scratch: Exactly `get_scratch_size` floats.
        inputs: The frame, zero-padded to a multiple of `LANE_COUNT`.
        outputs: Receives the first `len(outputs)` outputs.
    """
    buffer_size = len(scratch) // _SCRATCH_BUFFER_COUNT
    projection = scratch[buffer_size:]
    state_gates = scratch[2 * buffer_size :]
    quantised_x = scratch[3 * buffer_size :]
    x = scratch[: len(inputs)]
    copy_values(inputs, x)
    while len(packed):
        header = packed[:_HEADER_SIZE].view(_HEADER)[0]
        size = header.output_size * (GATE_COUNT if header.layer_type == _GRU else 1)
        packed = packed[LANE_COUNT:]
        packed = packed[_project(header, packed, quantised_x, x, projection[:size]) :]
        if header.layer_type == _GRU:
            hidden = state[: len(x)]
            state = state[len(x) :]
            packed = packed[_project(header, packed, quantised_x, hidden, state_gates[:size]) :]
            _update_gru_state(projection, state_gates, hidden)
            for i in range(len(x)):
                x[i] += hidden[i]
        else:
            x = scratch[:size]
            _apply_activation(header.layer_type, projection, x)
    copy_values(x, outputs)


@jit_inline
def normalise_features(features: Floats, mean: Floats, scale: Floats, inputs: Floats) -> None:
    """Write `(features - mean) * scale` to the first `len(features)` elements of `inputs`."""
    for i in range(len(features)):
        inputs[i] = (features[i] - mean[i]) * scale[i]


@jit_inline
def _project(header: np.record, packed: Floats, scratch: Floats, x: Floats, y: Floats) -> int:
    """Apply the first dense layer in `packed`, and return the number of floats that it occupies."""
    if header.is_quantised:
        apply_quantised_dense(packed, scratch, x, y)
        return get_quantised_size(len(x), len(y))
    apply_dense(packed, x, y)
    return get_dense_size(len(x), len(y))


@jit_inline
def _apply_activation(layer_type: int, x: Floats, y: Floats) -> None:
    if layer_type == _TANH:
        for i in range(len(y)):
            y[i] = tanh(x[i])
    elif layer_type == _RELU:
        for i in range(len(y)):
            y[i] = max(x[i], f32(0))
    elif layer_type == _SIGMOID:
        for i in range(len(y)):
            y[i] = sigmoid(x[i])
    else:
        copy_values(x, y)


@jit_inline
def _update_gru_state(input_gates: Floats, state_gates: Floats, state: Floats) -> None:
    hidden_size = len(state)
    gates = input_gates[: 2 * hidden_size]
    for i in range(len(gates)):
        gates[i] = sigmoid(gates[i] + state_gates[i])
    reset = gates
    update = gates[hidden_size:]
    candidate_x = input_gates[2 * hidden_size :]
    candidate_h = state_gates[2 * hidden_size :]
    for i in range(hidden_size):
        candidate = tanh(candidate_x[i] + reset[i] * candidate_h[i])
        state[i] = candidate + update[i] * (state[i] - candidate)
