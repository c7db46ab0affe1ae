"""Run directories (settings, checkpoints, resuming) and the workers that evaluate for them."""
