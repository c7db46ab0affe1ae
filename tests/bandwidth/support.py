"""Helpers that the bandwidth expansion tests share."""

import numpy as np

from evovox import expand
from tests.support import compute_band_energy, to_decibels

MODEL_NAMES = ["default", "telephone", "thesis"]


def compute_added_signal(samples, rate=8000, **options):
    return expand(samples, rate, **options) - expand(samples, rate, **options | {"strength": 0})


def compute_band_ratio_db(samples, reference, band_hz, rate=16000):
    """Return the energy of `samples` relative to that of `reference`, within `band_hz`."""
    return to_decibels(
        compute_band_energy(samples, rate, *band_hz)
        / compute_band_energy(reference, rate, *band_hz)
    )


def flush_and_align(expander, outputs):
    """Concatenate a call's `outputs` and its last samples, and remove the delay."""
    return np.concatenate([*outputs, expander.flush()])[expander.delay :]
