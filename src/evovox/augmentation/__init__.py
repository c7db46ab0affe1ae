"""Simulated degradations of speech: transmission channels, codecs, noise and reverberation."""
