"""Searches for the wavelet-packet front end with the fewest word errors, after van Kommer."""
