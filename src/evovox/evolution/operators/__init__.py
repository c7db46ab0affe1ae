"""Genetic operators: selection, recombination, mutation and migration."""
