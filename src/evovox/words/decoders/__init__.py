"""Decoders, which convert a network's posteriors to words."""
