"""Two poles on a cart, by Wieland's equations: the standard neuroevolution benchmark."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.evolution import Network
from evovox.nn.graph import step_networks

SUCCESS_STEP_COUNT = 100_000  # of 20 ms each
STATE_SIZE = 6  # the cart's position and the poles' angles, and then their velocities

_GRAVITY = -9.8
_CART_KG = 1.0
_POLES_KG = (0.1, 0.01)
_HALF_LENGTHS_M = (0.5, 0.05)
_HINGE_FRICTION = 2e-6
_MAX_FORCE_N = 10.0
_TRACK_LIMIT_M = 2.4
_FAILURE_ANGLE = np.radians(36)
_INITIAL_ANGLE = np.radians(4.5)  # of the long pole
_TIME_STEP_S = 0.01
_INPUT_SCALES = (4.8, 0.52, 0.52, 2.0, 2.0, 2.0)


def count_balanced_steps(controller: Callable[[Floats], Any], input_count: int) -> int:
    """Simulate a controller that maps the first `input_count` state values to a force."""
    workspace = _create_workspace()
    observation = workspace[1, :input_count]
    for step in range(SUCCESS_STEP_COUNT):
        if not _step_cart(workspace, float(controller(observation)[0])):
            return step
    return SUCCESS_STEP_COUNT


def count_balanced_steps_compiled(network: Network) -> int:
    """Simulate `network` in compiled code, for comparisons that do not involve time."""
    input_count, hidden_count, output_count = network.sizes
    node_values = np.zeros(2 + input_count + hidden_count + output_count, np.float32)
    return _simulate_network(
        _create_workspace(), network.links.ravel(), network.weights, node_values, input_count
    )


def _create_workspace() -> Floats:
    workspace = np.zeros((5, STATE_SIZE))  # the state, the observation, and three scratch rows
    workspace[0, 1] = _INITIAL_ANGLE
    workspace[1] = workspace[0] / _INPUT_SCALES
    return workspace


@numba.njit
def _simulate_network(
    workspace: Floats, links: Ints, weights: Floats, node_values: Floats, input_count: int
) -> int:
    observation = np.zeros(input_count, np.float32)
    output = np.zeros(1, np.float32)
    for step in range(SUCCESS_STEP_COUNT):
        for i in range(input_count):
            observation[i] = workspace[1, i]
        step_networks(links, weights, node_values, observation, output)
        if not _step_cart(workspace, float(output[0])):
            return step
    return SUCCESS_STEP_COUNT


@numba.njit
def _compute_derivatives(state: Floats, force: float, derivatives: Floats) -> None:
    mass = _CART_KG
    for pole in range(2):
        sine = np.sin(state[1 + pole])
        cosine = np.cos(state[1 + pole])
        angular_velocity = state[4 + pole]
        moment = _POLES_KG[pole] * _HALF_LENGTHS_M[pole]
        pole_acceleration = _HINGE_FRICTION * angular_velocity / moment + _GRAVITY * sine
        force += (
            moment * angular_velocity * angular_velocity * sine
            + 0.75 * _POLES_KG[pole] * cosine * pole_acceleration
        )
        mass += _POLES_KG[pole] * (1 - 0.75 * cosine * cosine)
        derivatives[1 + pole] = cosine
        derivatives[4 + pole] = pole_acceleration
    derivatives[3] = force / mass
    for pole in range(2):
        cart_acceleration = derivatives[3] * derivatives[1 + pole]
        derivatives[4 + pole] = (
            -0.75 * (cart_acceleration + derivatives[4 + pole]) / _HALF_LENGTHS_M[pole]
        )
    for i in range(3):
        derivatives[i] = state[3 + i]


@numba.njit
def _step_cart(workspace: Floats, output: float) -> bool:
    """Take two Runge-Kutta steps, and return whether the cart and poles are within limits."""
    state = workspace[0]
    observation = workspace[1]
    stage_state = workspace[2]
    derivatives = workspace[3]
    weighted_sum = workspace[4]
    force = _MAX_FORCE_N * min(max(output, -1.0), 1.0)
    for _ in range(2):
        weighted_sum[:] = 0
        for step_fraction, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
            for i in range(STATE_SIZE):
                stage_state[i] = state[i] + step_fraction * _TIME_STEP_S * derivatives[i]
            _compute_derivatives(stage_state, force, derivatives)
            for i in range(STATE_SIZE):
                weighted_sum[i] += weight * derivatives[i]
        for i in range(STATE_SIZE):
            state[i] += _TIME_STEP_S * weighted_sum[i]
    for i in range(STATE_SIZE):
        observation[i] = state[i] / _INPUT_SCALES[i]
    return (
        abs(state[0]) < _TRACK_LIMIT_M
        and abs(state[1]) < _FAILURE_ANGLE
        and abs(state[2]) < _FAILURE_ANGLE
    )
