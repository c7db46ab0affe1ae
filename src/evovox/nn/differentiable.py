"""A `LayerStack` in JAX, for training. A test holds it equal to `packed.run_network`."""

from typing import Any

import jax
import jax.numpy as jnp

from evovox.nn.layers import GATE_COUNT, Dense, LayerStack


def run_sequences(
    layers: LayerStack, weights: dict[str, Any], x: Any, dropout: float = 0.0, key: Any = None
) -> Any:
    """Run a batch of sequences through `layers`, from a zero state.

    Args:
        layers: The architecture.
        weights: The tensors that `get_tensor_shapes(layers)` lists.
        x: The inputs, of shape (sequences, frames, inputs).
        dropout: The probability of dropping an input of any layer but the first and the last.
        key: The JAX random key, needed only with `dropout`.

    Returns:
        The outputs, of shape (sequences, frames, outputs).
    """
    x = x.swapaxes(0, 1)
    for index, layer in enumerate(layers):
        layer_input = x
        if dropout and 0 < index < len(layers) - 1:
            # One mask per sequence, because the recurrence would average out per-frame masks.
            mask = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - dropout, x.shape[1:])
            layer_input = x * mask / (1 - dropout)
        if isinstance(layer, Dense):
            x = layer(weights, layer_input)
        else:
            name = layer.state_projection.name
            input_gates = layer.input_projection(weights, layer_input)
            x = x + _run_gru(input_gates, weights[f"{name}.weight"], weights[f"{name}.bias"])
    return x.swapaxes(0, 1)


def _apply_gru_cell(input_gates: Any, state_gates: Any, state: Any) -> Any:
    reset_x, update_x, candidate_x = jnp.split(input_gates, GATE_COUNT, axis=-1)
    reset_h, update_h, candidate_h = jnp.split(state_gates, GATE_COUNT, axis=-1)
    candidate = jnp.tanh(candidate_x + jax.nn.sigmoid(reset_x + reset_h) * candidate_h)
    return candidate + jax.nn.sigmoid(update_x + update_h) * (state - candidate)


def _run_gru_forward(input_gates: Any, weight: Any, bias: Any) -> tuple[Any, Any]:
    def step_forward(state: Any, frame_gates: Any) -> tuple[Any, Any]:
        state_gates = state @ weight + bias
        next_state = _apply_gru_cell(frame_gates, state_gates, state)
        return next_state, (next_state, state_gates)

    initial_state = jnp.zeros((input_gates.shape[1], len(weight)))
    _, (states, state_gates) = jax.lax.scan(step_forward, initial_state, input_gates)
    return states, (input_gates, state_gates, states, weight)


def _run_gru_backward(residuals: Any, output_grads: Any) -> tuple[Any, Any, Any]:
    """Compute the weight's gradient as one product. JAX would accumulate it frame by frame."""
    input_gates, state_gates, states, weight = residuals
    previous_states = jnp.pad(states[:-1], ((1, 0), (0, 0), (0, 0)))
    transposed_weight = weight.T

    def step_backward(carried_grad: Any, frame: Any) -> tuple[Any, Any]:
        output_grad, *cell_arguments = frame
        _, pullback = jax.vjp(_apply_gru_cell, *cell_arguments)
        input_grad, gate_grad, state_grad = pullback(carried_grad + output_grad)
        return state_grad + gate_grad @ transposed_weight, (input_grad, gate_grad)

    frames = output_grads, input_gates, state_gates, previous_states
    final_grad = jnp.zeros_like(states[0])
    _, (input_grads, gate_grads) = jax.lax.scan(step_backward, final_grad, frames, reverse=True)
    weight_grad = jnp.tensordot(previous_states, gate_grads, ((0, 1), (0, 1)))
    return input_grads, weight_grad, gate_grads.sum((0, 1))


_run_gru = jax.custom_vjp(lambda gates, weight, bias: _run_gru_forward(gates, weight, bias)[0])
_run_gru.defvjp(_run_gru_forward, _run_gru_backward)
