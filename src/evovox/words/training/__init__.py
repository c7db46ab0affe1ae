"""Trains word recognisers from a corpus (extra `train`)."""
