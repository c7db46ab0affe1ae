"""Bandwidth expansion: the public API, the streaming runtime, the models and their training."""
