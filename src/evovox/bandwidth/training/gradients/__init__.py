"""Gradient training of fullband models on augmented speech: the recipe kind "hybrid"."""
