"""Differentiable operations that several loss terms share."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from evovox.bandwidth.training.losses.band_analysis import make_band_sum_matrix
from evovox.metrics.spectral import AUDIBLE_ERROR_DB, SPEECH_RANGE_DB

JaxArray: TypeAlias = Any  # a NumPy array, a JAX array or a tracer


def compute_total_power(band_powers: JaxArray) -> JaxArray:
    """Sum (..., bands) of the short analysis into the power up to 8 kHz."""
    return band_powers @ make_band_sum_matrix(0, 8001)[:, 0]


def to_decibels(power_ratio: JaxArray) -> JaxArray:
    """Convert a positive power ratio to dB."""
    return 10 * jnp.log10(power_ratio)


def compute_masked_mean(values: JaxArray, mask: JaxArray, axis: int = 1) -> JaxArray:
    """Return the mean of `values` along `axis`, weighted by `mask`; 0 if the mask is empty."""
    return (values * mask).sum(axis) / jnp.maximum(mask.sum(axis), 1e-6)


def find_speech_frames(power: JaxArray, frame_mask: JaxArray) -> tuple[JaxArray, JaxArray]:
    """Select the frames within `SPEECH_RANGE_DB` of the loudest.

    Args:
        power: (clips, frames).
        frame_mask: (clips, frames): 1 for the frames to consider, and otherwise 0.

    Returns:
        The (clips, frames) speech mask, and the (clips, 1) peak power.
    """
    peak_power = (power * frame_mask).max(1, keepdims=True) + 1e-10
    return frame_mask * (power > peak_power * 10 ** (-SPEECH_RANGE_DB / 10)), peak_power


def compute_overestimation_pct(excess_db: JaxArray, is_speech: JaxArray) -> JaxArray:
    """Return, per clip, the smoothed percentage of speech frames whose `excess_db` is audible."""
    is_audible = jax.nn.sigmoid((excess_db - AUDIBLE_ERROR_DB) / 1.5)
    return 100 * compute_masked_mean(is_audible, is_speech)
