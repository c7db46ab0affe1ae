"""Constrained fine-tuning of the output layer by CMA-ES, against a black-box metric."""
