"""Fingerprints: named digests of the code and data that a run's result depends on."""
