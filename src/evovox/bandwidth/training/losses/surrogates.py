"""Differentiable surrogates for PESQ and the envelope errors.

They omit time alignment, which training does not need, and smooth the steps that have no gradient.
"""

import jax
import jax.numpy as jnp
import numpy as np

from evovox.bandwidth.training.losses.band_analysis import (
    BARK_EDGES,
    BARK_WIDTHS,
    hz_to_bark,
    make_band_sum_matrix,
)
from evovox.bandwidth.training.losses.operations import (
    JaxArray,
    compute_masked_mean,
    compute_overestimation_pct,
    compute_total_power,
    find_speech_frames,
    to_decibels,
)
from evovox.metrics.spectral import BAND_EDGES_HZ, FLOOR_DB

_CENTRES_BARK = BARK_EDGES[:-1] + BARK_WIDTHS / 2
_SYLLABLE_FRAME_COUNT = 20
_LISTENING_POWER = 9.31e8
# The absolute threshold of hearing.
_THRESHOLD_HZ = np.array([30, 95, 200, 300, 400, 560, 1000, 2000, 3000, 5500, 8000], float)
_THRESHOLD_DB = np.array([64, 37, 20, 10, 3, -1.5, -6, -3.5, -3, -4.3, -2.7])
_THRESHOLD_POWER = 10 ** (np.interp(_CENTRES_BARK, hz_to_bark(_THRESHOLD_HZ), _THRESHOLD_DB) / 10)


def compute_envelope_errors(
    target: JaxArray, output: JaxArray, frame_mask: JaxArray
) -> dict[str, JaxArray]:
    """Approximate `compute_envelope_scores`, and measure the excess power during pauses.

    Args:
        target: (clips, frames, bands) of the short analysis, at the nominal speech level.
        output: The expanded signal, with the same shape.
        frame_mask: (clips, frames): 1 for the frames to score, and otherwise 0.

    Returns:
        "envelope_db", "sibilant_db", "hiss_pct" and "pause_excess_db", each of shape (clips,).
    """
    sum_matrix = make_band_sum_matrix(*BAND_EDGES_HZ)
    is_speech, peak_power = find_speech_frames(compute_total_power(target), frame_mask)
    floor = peak_power * 10 ** (-FLOOR_DB / 10)
    target_bands = target @ sum_matrix
    output_bands = output @ sum_matrix
    ratios = (output_bands + floor[..., None]) / (target_bands + floor[..., None])
    error_db = jnp.abs(to_decibels(ratios)).mean(-1)
    excess_db = to_decibels((output_bands.sum(-1) + floor) / (target_bands.sum(-1) + floor))
    is_sibilant = is_speech * (target_bands.sum(-1) > target @ make_band_sum_matrix(0, 4000)[:, 0])
    # A clip with fewer than four sibilant frames is a noisy estimate, and gets less weight.
    clip_weights = jnp.minimum(is_sibilant.sum(1) / 4, 1)
    envelope_db = compute_masked_mean(error_db, is_speech)
    sibilant_db = compute_masked_mean(error_db, is_sibilant)
    return {
        "envelope_db": envelope_db,
        "sibilant_db": sibilant_db * clip_weights / (clip_weights.mean() + 1e-6),
        "hiss_pct": compute_overestimation_pct(excess_db, is_speech),
        "pause_excess_db": (jax.nn.relu(excess_db) * (frame_mask - is_speech)).mean(1),
    }


def estimate_pesq(target: JaxArray, output: JaxArray) -> JaxArray:
    """Apply the perceptual model of ITU-T P.862.2.

    Args:
        target: (clips, frames, bands) of the short analysis.
        output: The expanded signal, with the same shape.

    Returns:
        (clips,) of mean opinion scores, from 1 to 4.6.
    """
    target = _compute_bark_densities(target)
    output = _compute_bark_densities(output)

    is_active = _zero_inaudible(target, 100).sum(-1, keepdims=True) > 1e7
    target_mean, output_mean = (
        (_zero_inaudible(x, 100) * is_active).mean(1, keepdims=True) + 1e3 for x in (target, output)
    )
    target = target * jnp.clip(output_mean / target_mean, 0.01, 100)  # frequency compensation
    target_power = _zero_inaudible(target).sum(-1)
    gain = (target_power + 5e3) / (_zero_inaudible(output).sum(-1) + 5e3)
    gain = 0.8 * gain + 0.2 * jnp.concatenate([gain[:, :1], gain[:, :-1]], axis=1)
    output = output * jnp.clip(gain, 3e-4, 5)[..., None]

    target_sones = _compute_loudness(target)
    output_sones = _compute_loudness(output)
    masking = 0.25 * jnp.minimum(target_sones, output_sones)
    disturbance = jax.nn.relu(jnp.abs(output_sones - target_sones) - masking) * BARK_WIDTHS
    excess = 1.2 * jnp.log((output + 50) / (target + 50))
    asymmetry = jnp.exp(jnp.minimum(excess, np.log(12))) * jax.nn.sigmoid(5 * (excess - np.log(3)))
    frame_weights = ((target_power + 1e5) / 1e7) ** -0.04
    symmetric = jnp.sqrt((disturbance**2).sum(-1) * BARK_WIDTHS.sum() + 1e-6) * frame_weights
    asymmetric = (disturbance * asymmetry).sum(-1) * frame_weights
    raw_score = 4.5 - 0.1 * _pool_disturbance(symmetric) - 0.0309 * _pool_disturbance(asymmetric)
    return 0.999 + 4 * jax.nn.sigmoid(1.3669 * raw_score - 3.8224)


def _compute_bark_densities(band_powers: JaxArray) -> JaxArray:
    """Scale to the listening level of P.862, including the 9 dB gain of its wideband mode."""
    level = (band_powers @ make_band_sum_matrix(330, 3170)).mean(1, keepdims=True) + 1e-12
    return band_powers[..., : len(BARK_WIDTHS)] * (_LISTENING_POWER / BARK_WIDTHS) / level


def _zero_inaudible(density: JaxArray, threshold_factor: float = 1) -> JaxArray:
    return density * (density > threshold_factor * _THRESHOLD_POWER)


def _compute_loudness(density: JaxArray) -> JaxArray:
    exponent = 0.23 * np.clip(6 / (_CENTRES_BARK + 2), 1, 2) ** 0.15  # Zwicker's law
    compressed = jnp.exp(exponent * jnp.log(0.5 + 0.5 * density / _THRESHOLD_POWER))
    return 0.1866 * (2 * _THRESHOLD_POWER) ** exponent * jax.nn.relu(compressed - 1)


def _pool_disturbance(disturbance: JaxArray) -> JaxArray:
    """Take the L6 norm within overlapping 320 ms windows, and then the RMS over the windows."""
    # P.862 clips at 45. A small slope remains here, so that the worst frames have a gradient.
    disturbance = jnp.minimum(disturbance, 45 * (jnp.maximum(disturbance, 45) / 45) ** 0.15)
    clip_count, frame_count = disturbance.shape
    hop = _SYLLABLE_FRAME_COUNT // 2
    halves = (disturbance[:, : frame_count // hop * hop] ** 6).reshape(clip_count, -1, hop)
    syllables = (halves[:, :-1] + halves[:, 1:]).sum(-1) / _SYLLABLE_FRAME_COUNT
    return jnp.sqrt(((syllables + 1e-6) ** (1 / 3)).mean(1))
