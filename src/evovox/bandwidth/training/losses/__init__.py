"""Differentiable loss terms, computed on band spectrograms of the expanded signal."""
