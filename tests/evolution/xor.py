"""The XOR problem, which no network without a hidden node can solve."""

import numpy as np

from evovox.evolution import Neat, evolve_network

PATTERNS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
TARGETS = np.array([0, 1, 1, 0])


def compute_squared_errors(networks):
    """Return each network's summed squared error, after a logistic function."""
    outputs = 0.5 + 0.5 * np.tanh(2.5 * networks.predict(PATTERNS)[..., 0])
    return ((outputs - TARGETS) ** 2).sum(axis=-1)


def count_generations_to_solve(seed):
    """Return the generations that NEAT needs for an error below 0.1, or None if it fails."""
    method = Neat(150, recurrent=False, species=8)
    options = {"evaluations": 45_000, "target": 0.1, "vectorized": True, "seed": seed}
    result = evolve_network(compute_squared_errors, 2, 1, method, **options)
    return result.generations if result.stopped_by == "target" else None
