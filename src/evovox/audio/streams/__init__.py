"""Decodes a file on a pipe as it arrives, without seeking and without waiting for its end."""
