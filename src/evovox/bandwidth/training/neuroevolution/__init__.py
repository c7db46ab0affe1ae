"""The training method of the thesis, which evolves a small gain network from random weights."""
