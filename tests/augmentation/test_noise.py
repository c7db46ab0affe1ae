"""Each synthetic noise has the properties that Spalanzani describes."""

import numpy as np
import pytest

from evovox.augmentation.noise import NOISE_GENERATORS
from tests.support import compute_band_energy


@pytest.fixture(scope="module")
def noises():
    rng = np.random.default_rng(0)
    return {name: generate(rng, 80000, 8000) for name, generate in NOISE_GENERATORS.items()}


def compute_energy_fraction(noise, low_hz, high_hz):
    total_energy = compute_band_energy(noise, 8000, 0, 4000)
    return compute_band_energy(noise, 8000, low_hz, high_hz) / total_energy


def test_alarms_are_narrowband(noises):
    assert compute_energy_fraction(noises["alarm"], 700, 1100) > 0.9
    assert compute_energy_fraction(noises["alarm_clock"], 1850, 2250) > 0.95


def test_fire_is_nearly_white(noises):
    assert 0.3 < compute_energy_fraction(noises["fire"], 2000, 4000) < 0.6


def test_level_range_is_largest_for_door_and_smallest_for_fire(noises):
    door_range, radio_range, fire_range = (
        np.ptp(np.log10(noises[name].reshape(-1, 800).var(axis=1) + 1e-9))
        for name in ("door", "radio", "fire")
    )
    assert door_range > 3 > radio_range > 3 * fire_range
