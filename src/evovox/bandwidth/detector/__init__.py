"""The bandwidth detector: estimates the passband of the current speaker, frame by frame."""
