"""A differentiable surrogate for `compute_missing_band_scores`, and the error during pauses.

A band counts only if the target contains it, because most recordings end at 8, 11 or 16 kHz.
"""

import jax.numpy as jnp
import numpy as np

from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.models.telephone.excitation import CROSSOVER_START_RATIO, CROSSOVER_STOP_RATIO
from evovox.bandwidth.training.gradients.examples import TrainingExamples
from evovox.bandwidth.training.losses.band_analysis import (
    HIGH_EDGES_HZ,
    TOP_EDGES_HZ,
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
from evovox.bandwidth.training.losses.rendering import BandPowers
from evovox.metrics.spectral import FLOOR_DB

_LOW_HZ = np.array(HIGH_EDGES_HZ[:-1] + TOP_EDGES_HZ[:-1])
_HIGH_HZ = np.array(HIGH_EDGES_HZ[1:] + TOP_EDGES_HZ[1:])
_WIDTHS = 3 * np.log2(_HIGH_HZ / _LOW_HZ)  # in third octaves
_THIRD_OCTAVE_INDICES = np.floor(3 * np.log2(np.sqrt(_LOW_HZ * _HIGH_HZ) / 1000))
_THIRD_OCTAVE_SUM = (_THIRD_OCTAVE_INDICES[:, None] == np.unique(_THIRD_OCTAVE_INDICES)).astype(
    "f4"
)
_HIGH_BAND_SUM = (_LOW_HZ >= NARROWBAND_LIMIT_HZ)[:, None].astype(np.float32)
_IS_VALID_BAND = HIGH_EDGES_HZ[-1] != _HIGH_HZ  # 16 kHz signals roll off in their last band
_USABLE_BANDWIDTH_FRACTION = 0.96  # codecs roll off or leave gaps just below their bandwidth
_AUDIBILITY_WEIGHTS = np.where(_LOW_HZ < 16000, 1, 0.4)
_NARROW_BAND_WEIGHT = 0.3  # without this term, a comb spectrum could match the third octaves
_PAUSE_UNDERESTIMATION_WEIGHT = 0.3  # relative to overestimation


def compute_missing_band_errors(
    short: BandPowers, top: BandPowers | None, batch: TrainingExamples, frame_mask: JaxArray
) -> dict[str, JaxArray]:
    """Compare the output with the target, from the cutoff to the bandwidth of the target.

    Args:
        short: The output up to 8 kHz, in the short analysis.
        top: The output above 8 kHz, or None for 16 kHz output.
        batch: The targets, their cutoffs and their bandwidths.
        frame_mask: (clips, frames): 1 for the frames to score, and otherwise 0.

    Returns:
        "missing_db", "missing_hiss_pct" and "missing_pause_db", each of shape (clips,).
    """
    cutoff_hz = batch.cutoff_hz[:, None, None]
    stop_hz: JaxArray = _USABLE_BANDWIDTH_FRACTION * batch.bandwidth_hz[:, None, None]
    if top is None:
        top = BandPowers(batch.input_top, batch.input_top, batch.input_top)
        stop_hz = jnp.minimum(stop_hz, HIGH_EDGES_HZ[-1])
    is_wideband = cutoff_hz > NARROWBAND_LIMIT_HZ
    is_missing = CROSSOVER_START_RATIO * cutoff_hz * is_wideband <= _LOW_HZ
    is_scored = is_missing & (stop_hz >= _HIGH_HZ) & _IS_VALID_BAND

    def concatenate_bands(short_powers: JaxArray, top_powers: JaxArray) -> JaxArray:
        high_powers = short_powers @ make_band_sum_matrix(*HIGH_EDGES_HZ)
        return jnp.concatenate([high_powers, top_powers], axis=-1) * is_scored

    target = concatenate_bands(batch.target_short, batch.target_top)
    # Within the crossover of wideband input, the runtime subtracts the input from what it adds.
    is_above_crossover = CROSSOVER_STOP_RATIO * cutoff_hz * is_wideband <= _LOW_HZ
    output = concatenate_bands(short.added, top.added)
    output += concatenate_bands(short.input, top.input) * is_above_crossover

    target_power = compute_total_power(batch.target_short) + batch.target_top.sum(-1)
    is_speech, peak_power = find_speech_frames(target_power, frame_mask)
    floor = peak_power[..., None] * 10 ** (-FLOOR_DB / 10)  # per third octave

    def compute_excess_db(sum_matrix: JaxArray) -> JaxArray:
        return to_decibels((output @ sum_matrix + floor) / (target @ sum_matrix + floor))

    weights = is_scored * _WIDTHS * _AUDIBILITY_WEIGHTS
    narrow_db = to_decibels((output + floor * _WIDTHS) / (target + floor * _WIDTHS))
    third_octave_db = compute_excess_db(_THIRD_OCTAVE_SUM)
    error_db = _NARROW_BAND_WEIGHT * compute_masked_mean(jnp.abs(narrow_db), weights, -1)
    error_db += (1 - _NARROW_BAND_WEIGHT) * compute_masked_mean(
        jnp.abs(third_octave_db), weights @ _THIRD_OCTAVE_SUM, -1
    )
    high_band_db = compute_excess_db(_HIGH_BAND_SUM)[..., 0]
    asymmetric_db = jnp.maximum(narrow_db, -_PAUSE_UNDERESTIMATION_WEIGHT * narrow_db)
    pause_db = compute_masked_mean(asymmetric_db, weights, -1)
    return {
        "missing_db": compute_masked_mean(error_db, is_speech),
        "missing_hiss_pct": compute_overestimation_pct(high_band_db, is_speech),
        "missing_pause_db": (pause_db * (frame_mask - is_speech)).mean(1),
    }
