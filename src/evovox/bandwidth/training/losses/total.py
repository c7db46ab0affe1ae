"""The terms of the training loss, named as in `LossWeights`."""

import jax
import jax.numpy as jnp
import numpy as np

from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.fullband.excitation import FULLBAND_SOURCE
from evovox.bandwidth.models.shaping import DB_PER_CONTROL, PiecewiseLinearShaping
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.training.gradients.augmentation import SPEECH_CEILING_DB
from evovox.bandwidth.training.gradients.examples import TrainingExamples
from evovox.bandwidth.training.losses.band_analysis import (
    HIGH_EDGES_HZ,
    LOW_EDGES_HZ,
    RECEIVED_BAND_HZ,
    get_short_analysis,
    make_band_sum_matrix,
)
from evovox.bandwidth.training.losses.missing_bands import compute_missing_band_errors
from evovox.bandwidth.training.losses.operations import (
    JaxArray,
    compute_masked_mean,
    compute_total_power,
    to_decibels,
)
from evovox.bandwidth.training.losses.rendering import BandPowers, render_bands
from evovox.bandwidth.training.losses.surrogates import compute_envelope_errors, estimate_pesq
from evovox.bandwidth.training.losses.visqol import compute_neurogram_statistics, estimate_visqol

_TARGET_PESQ_GAIN = 0.8  # relative to plain resampling
_TARGET_VISQOL_GAIN = 0.4
_WIDEBAND_OUTPUT_WEIGHT = 0.5  # of the missing-band errors of wideband input at 16 kHz output
_FIRST_HIGH_GAMMATONE = 16  # centred on 3.7 kHz
_LEAK_THRESHOLD_DB = -48  # the documented guarantee is -40 dB
_IN_BAND_THRESHOLD_DB = -25
_OPTIONAL_BANDS_HZ = ((60, 240), (240, 330), (3400, 3600))  # transmitted by some channels
_LOW_TRANSITION_HZ = (330, 440)  # contains the sidelobes of the restored harmonics
_LOW_TRANSITION_TOLERANCE_DB = 1


def compute_loss_terms(
    config: ModelConfig, controls: JaxArray, batch: TrainingExamples
) -> dict[str, JaxArray]:
    """Return the batch mean of every term of `LossWeights` except `drift_db`.

    Args:
        config: The configuration of a fullband model.
        controls: (clips, frames, gain controls).
        batch: The inputs and the targets.
    """
    short, long, fullband_short, top = render_bands(config, controls, batch)
    target = batch.target_short
    is_speech = (batch.ceiling_db == SPEECH_CEILING_DB).astype(float)

    def compare_neurograms(long_powers: JaxArray, short_powers: JaxArray) -> JaxArray:
        target_energy = compute_total_power(target).sum(1)
        gain = target_energy / (compute_total_power(short_powers).sum(1) + 1e-12)
        return compute_neurogram_statistics(batch.target_long, long_powers, batch.is_active, gain)

    output_statistics = compare_neurograms(long.output, short.output)
    input_statistics = compare_neurograms(long.input, short.input)
    pesq_gain = estimate_pesq(target, short.output) - estimate_pesq(target, short.input)
    visqol_gain = estimate_visqol(output_statistics) - estimate_visqol(input_statistics)
    mean_power = compute_total_power(target).mean(1)[:, None, None] + 1e-12

    def compute_level_error_db(edges_hz: tuple[int, ...], relative_floor: float) -> JaxArray:
        output_bands, target_bands = (
            x @ make_band_sum_matrix(*edges_hz) + relative_floor * mean_power
            for x in (short.output, target)
        )
        return (jnp.abs(to_decibels(output_bands / target_bands)).mean(-1) * is_speech).mean(1)

    terms = compute_envelope_errors(target, short.output, is_speech) | {
        "pesq": _compute_shortfall(pesq_gain, _TARGET_PESQ_GAIN),
        "visqol": _compute_shortfall(visqol_gain, _TARGET_VISQOL_GAIN),
        "dissimilarity": 1 - output_statistics[:, 0, _FIRST_HIGH_GAMMATONE:].mean(-1),
        "ripple_db": _compute_ripple_db(short.output, compute_total_power(target) * is_speech),
        "high_band_db": compute_level_error_db(HIGH_EDGES_HZ, 1e-7),
    }
    # The terms above apply to telephone input only. Wider input is trained on level errors.
    is_telephone = batch.cutoff_hz <= NARROWBAND_LIMIT_HZ
    terms = {name: values * is_telephone for name, values in terms.items()}
    terms["ripple_db"] += _compute_fullband_ripple_db(config, controls)
    terms["low_band_db"] = compute_level_error_db(LOW_EDGES_HZ, 1e-4)
    wideband_terms = compute_missing_band_errors(short, None, batch, is_speech)
    for name, values in compute_missing_band_errors(fullband_short, top, batch, is_speech).items():
        terms[name] = values + _WIDEBAND_OUTPUT_WEIGHT * wideband_terms[name] * ~is_telephone
    wideband_terms = _compute_addition_penalties(short, 0, batch)
    fullband_terms = _compute_addition_penalties(fullband_short, top.added.sum(-1), batch)
    for name, values in fullband_terms.items():
        terms[name] = (values + wideband_terms[name]) / 2
    return {name: values.mean() for name, values in terms.items()}


def compute_drift_db(config: ModelConfig, controls: JaxArray, batch: TrainingExamples) -> JaxArray:
    """Return the mean distance from the initial controls, above the bandwidth of the target.

    The arguments are those of `compute_loss_terms`.
    """
    assert isinstance(config.shaping, PiecewiseLinearShaping)
    points_hz = np.concatenate(config.shaping.points_hz)
    is_unobserved = points_hz > batch.bandwidth_hz[:, None, None]
    return DB_PER_CONTROL * (jnp.abs(controls - batch.initial_controls) * is_unobserved).mean()


def _compute_fullband_ripple_db(config: ModelConfig, controls: JaxArray) -> JaxArray:
    """Penalise steps in the fullband curve, whose bands are trained on different recordings."""
    assert isinstance(config.shaping, PiecewiseLinearShaping)
    points_hz = np.array(config.shaping.points_hz[FULLBAND_SOURCE])
    point_count = int(np.sum(points_hz > NARROWBAND_LIMIT_HZ))
    mean_db = DB_PER_CONTROL * controls[..., -point_count:].mean(1)
    return jnp.abs(jnp.diff(mean_db, 2)).mean(-1)


def _compute_ripple_db(output: JaxArray, speech_power: JaxArray) -> JaxArray:
    """Return the mean absolute second difference of the long-term spectrum above 3 kHz.

    Without this term the network learns a comb spectrum, which scores well but sounds metallic.
    """
    sum_matrix = make_band_sum_matrix(*HIGH_EDGES_HZ[:-1])
    bin_counts = get_short_analysis().responses.sum(axis=0) @ sum_matrix
    is_active = speech_power > 1e-3 * speech_power.max(1, keepdims=True)
    levels_db = to_decibels(output @ sum_matrix / bin_counts + 1e-14)
    mean_db = compute_masked_mean(levels_db, is_active[..., None])
    return jnp.abs(jnp.diff(mean_db, 2)).mean(-1)


def _compute_addition_penalties(
    bands: BandPowers, added_top_power: JaxArray, batch: TrainingExamples
) -> dict[str, JaxArray]:
    """Penalise power that is added to bands and frames in which nothing is missing."""
    leak_energy, received_energy = (
        (x @ make_band_sum_matrix(*RECEIVED_BAND_HZ)).sum((1, 2))
        for x in (bands.added, bands.input)
    )
    bands_hz = *_OPTIONAL_BANDS_HZ, _LOW_TRANSITION_HZ
    sum_matrix = np.hstack([make_band_sum_matrix(*band_hz) for band_hz in bands_hz])
    input_energy, added_energy, output_energy, target_energy = (
        (x @ sum_matrix).sum(1) + 1e-13 for x in (*bands, batch.target_short)
    )
    is_transmitted = input_energy > 0.8 * target_energy
    in_band_db = jax.nn.softplus(to_decibels(added_energy / input_energy) - _IN_BAND_THRESHOLD_DB)
    in_band_db *= is_transmitted
    boost_db = to_decibels(output_energy / jnp.maximum(target_energy, input_energy))
    boost_db = jax.nn.relu(boost_db - _LOW_TRANSITION_TOLERANCE_DB)
    # Frames that overlap the adjacent speech are exempt from the ceiling.
    ceiling_db = jnp.maximum(*(jnp.roll(batch.ceiling_db, shift, axis=1) for shift in (2, -2)))
    has_ceiling = ceiling_db < SPEECH_CEILING_DB
    mean_power = compute_masked_mean(compute_total_power(bands.input), has_ceiling)[:, None] + 1e-10
    added_power = compute_total_power(bands.added) + added_top_power
    ceiling_ratio = added_power / mean_power * 10 ** (-ceiling_db / 10)
    leak_db = to_decibels((leak_energy + 1e-16) / (received_energy + 1e-10))
    return {
        "leak_db": jax.nn.softplus(leak_db - _LEAK_THRESHOLD_DB),
        "needless_db": in_band_db[:, :-1].sum(-1),
        "boom_db": boost_db[:, -1],
        "tone_db": to_decibels(1 + ceiling_ratio) * has_ceiling,
        "tone_burst_db": to_decibels(1 + compute_masked_mean(ceiling_ratio, has_ceiling)),
    }


def _compute_shortfall(gain: JaxArray, target_gain: float) -> JaxArray:
    """Apply a smooth hinge, which stops rewarding a clip once its gain exceeds `target_gain`.

    With an unbounded reward, training exploits the metric (ViSQOL rewards a boost at 220 Hz) and
    neglects the clips that still score below plain resampling.
    """
    return 0.15 * jax.nn.softplus((target_gain - gain) / 0.15)
