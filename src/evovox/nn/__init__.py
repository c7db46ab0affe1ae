"""Neural network layers, described once, run by Numba and trained by JAX; evolved networks."""
