"""One stack of layers computes the same function in Numba and in JAX."""

import numba
import numpy as np
import pytest
from scipy.special import log_softmax

from evovox.nn.dense import pad_to_lanes
from evovox.nn.layers import Dense, build_recurrent_layers, initialise_weights
from evovox.nn.packed import get_scratch_size, get_state_size, pack_network, run_network
from evovox.words.network import Mlp

run_frame = numba.njit(lambda *arrays: run_network(*arrays))


def run_packed_network(layers, weights, sequence):
    network = pack_network(layers, weights)
    state = np.zeros(get_state_size(layers), "f4")
    scratch = np.zeros(get_scratch_size(layers), "f4")
    outputs = np.zeros((len(sequence), layers[-1].output_size), "f4")
    for x, y in zip(sequence.astype("f4"), outputs, strict=True):
        run_frame(network, state, scratch, np.pad(x, (0, pad_to_lanes(len(x)) - len(x))), y)
    return outputs


def test_packed_network_matches_word_recogniser_network(rng):
    mlp = Mlp((9, 20, 4))
    inputs = rng.normal(size=(30, 9)).astype("f4")
    matrices = mlp.split_genome(mlp.sample_genome(rng))
    weights = {}
    for dense, matrix in zip(mlp.dense_layers, matrices, strict=True):
        weights |= {f"{dense.name}.weight": matrix[:, 1:].T, f"{dense.name}.bias": matrix[:, 0]}
    actual = log_softmax(run_packed_network(mlp.dense_layers, weights, inputs), axis=-1)
    assert np.abs(actual - mlp.compute_log_posteriors(matrices, inputs)).max() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    [
        build_recurrent_layers(21, 32, 2, 5),
        (Dense("a", 21, 70, "relu"), Dense("b", 70, 3, "sigmoid"), Dense("c", 3, 18)),
    ],
)
def test_packed_network_matches_jax_network(rng, layers):
    import jax

    from evovox.nn.differentiable import run_sequences

    initial_weights = initialise_weights(layers, rng)
    weights = {name: x + rng.normal(0, 0.1, x.shape) for name, x in initial_weights.items()}
    sequence = rng.normal(size=(40, 21))
    expected = run_sequences(layers, weights, jax.numpy.array(sequence[None]))[0]
    assert np.abs(run_packed_network(layers, weights, sequence) - expected).max() < 0.005


@pytest.mark.slow
def test_gru_gradient_matches_finite_differences(rng):
    import jax
    from jax.test_util import check_grads

    from evovox.nn.differentiable import run_sequences

    layers = build_recurrent_layers(5, 16, 2, 3)
    features = rng.normal(size=(2, 30, 5))
    with jax.enable_x64():
        weights = {name: x.astype(float) for name, x in initialise_weights(layers, rng).items()}
        compute_outputs = jax.jit(lambda weights: run_sequences(layers, weights, features))
        check_grads(compute_outputs, (weights,), order=1, modes=["rev"], eps=1e-6, rtol=1e-4)
