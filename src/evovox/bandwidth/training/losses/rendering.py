"""Map gain controls to band spectrograms of the output, in JAX. See `band_analysis`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.fullband.excitation import EXCITATION_BIN_POWER
from evovox.bandwidth.models.shaping import MAX_LOG_GAIN
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ, WIDEBAND_LIMIT_HZ, FrequencyGrid
from evovox.bandwidth.models.telephone.excitation import CROSSOVER_START_RATIO
from evovox.bandwidth.training.gradients.examples import STORAGE_GAIN, TrainingExamples
from evovox.bandwidth.training.losses.band_analysis import (
    DECIMATION_FACTOR,
    RUNTIME_HOP_SIZE,
    BandAnalysis,
    compute_top_bin_responses,
    get_long_analysis,
    get_short_analysis,
)
from evovox.bandwidth.training.losses.operations import JaxArray
from evovox.dsp.rates import FULLBAND_RATE, WIDEBAND_RATE
from evovox.dsp.spectra import make_frame_window

_TOP_BIN_STRIDE = 5  # the gains are smooth above 8 kHz, so the bins are subsampled


class BandPowers(NamedTuple):
    """The (clips, frames, bands) powers of the input, of the added signal and of their sum."""

    input: JaxArray
    added: JaxArray
    output: JaxArray


class RenderedBands(NamedTuple):
    """The band powers of one batch at both output rates.

    Attributes:
        short: 16 kHz output in the short analysis.
        long: 16 kHz output in the long analysis.
        fullband_short: 48 kHz output up to 8 kHz, in the short analysis.
        top: 48 kHz output above 8 kHz, in the same frames.
    """

    short: BandPowers
    long: BandPowers
    fullband_short: BandPowers
    top: BandPowers


def render_bands(config: ModelConfig, controls: JaxArray, batch: TrainingExamples) -> RenderedBands:
    """Compute the expected band powers of the output, without synthesising the high band.

    The excitation controls do not affect the mean power, and are ignored. Near the cutoff of
    wideband input, `added` is the power before the crossover of the runtime.

    Args:
        config: The configuration of a fullband model.
        controls: (clips, frames, gain controls).
        batch: The inputs and their traced excitation.
    """
    wideband_grid = config.get_grid(WIDEBAND_RATE)
    fullband_grid = config.get_grid(FULLBAND_RATE)
    # The high-band bins come first, so those below 8 kHz have the same indices on both grids.
    frequencies_hz = config.excitation.get_bins(fullband_grid)[0] * fullband_grid.bin_hz
    bins, sources = config.excitation.get_bins(wideband_grid)
    low_indices = np.flatnonzero(sources > 0)
    high_indices = np.flatnonzero(sources == 0)
    top_indices = np.flatnonzero(frequencies_hz >= WIDEBAND_LIMIT_HZ)
    top_indices = top_indices[_TOP_BIN_STRIDE // 2 :: _TOP_BIN_STRIDE]

    def compute_gains(grid: FrequencyGrid, indices: Ints) -> JaxArray:
        matrix, offset = config.compute_gain_curves(grid)
        log_gains = controls @ matrix[: config.shaping.size, indices] + offset[indices]
        return jnp.exp(jnp.minimum(log_gains, MAX_LOG_GAIN)) / STORAGE_GAIN

    def compute_bin_powers(grid: FrequencyGrid, indices: Ints) -> JaxArray:
        is_wideband = batch.cutoff_hz > NARROWBAND_LIMIT_HZ
        start_hz = jnp.where(is_wideband, CROSSOVER_START_RATIO * batch.cutoff_hz, 0)
        is_filled = frequencies_hz[indices] > start_hz[:, None, None]
        amplitudes = batch.excitation_level * compute_gains(grid, indices)
        return EXCITATION_BIN_POWER * amplitudes**2 * is_filled

    low_gains = jnp.repeat(compute_gains(wideband_grid, low_indices), 2, axis=-1)
    added_low = _synthesise_low_band(batch.low_excitation * low_gains, bins[low_indices])

    def add_low_band(analysis: BandAnalysis, powers_above_split: JaxArray) -> BandPowers:
        weights = np.tile(analysis.weights[: analysis.split_bin], (2, 1))
        input_spectra = _compute_low_band_spectra(analysis, batch.input_low / STORAGE_GAIN)
        added_spectra = _compute_low_band_spectra(analysis, added_low)
        return BandPowers(
            powers_above_split + input_spectra**2 @ weights,
            added_spectra**2 @ weights,
            powers_above_split + (input_spectra + added_spectra) ** 2 @ weights,
        )

    short = get_short_analysis()
    long = get_long_analysis()
    short_low = add_low_band(short, batch.input_short)
    long_low = add_low_band(long, batch.input_long)
    wideband_powers = compute_bin_powers(wideband_grid, high_indices)
    short_responses = short.compute_bin_responses(bins[high_indices])
    long_responses = long.compute_bin_responses(bins[high_indices])
    top_responses = _TOP_BIN_STRIDE * compute_top_bin_responses(
        frequencies_hz[top_indices], _TOP_BIN_STRIDE * fullband_grid.bin_hz
    )
    top_input = BandPowers(batch.input_top, 0, batch.input_top)
    return RenderedBands(
        short=_add_high_band(short_low, short, wideband_powers, short_responses),
        long=_add_high_band(long_low, long, wideband_powers, long_responses),
        fullband_short=_add_high_band(
            short_low, short, compute_bin_powers(fullband_grid, high_indices), short_responses
        ),
        top=_add_high_band(
            top_input, short, compute_bin_powers(fullband_grid, top_indices), top_responses
        ),
    )


def _add_high_band(
    bands: BandPowers, analysis: BandAnalysis, bin_powers: JaxArray, bin_responses: Floats
) -> BandPowers:
    overlaps = analysis.compute_frame_overlaps(bands.output.shape[1], bin_powers.shape[1])
    added = overlaps @ (bin_powers @ bin_responses)
    return BandPowers(bands.input, bands.added + added, bands.output + added)


def _synthesise_low_band(coefficients: JaxArray, bins: Ints) -> JaxArray:
    """Overlap-add at 2 kHz. Each real or imaginary coefficient scales one windowed sinusoid."""
    hop_size = RUNTIME_HOP_SIZE // DECIMATION_FACTOR
    frame_size = 2 * hop_size
    phases = 2 * np.pi * bins[:, None] * np.arange(frame_size) / frame_size
    window = make_frame_window(frame_size, hop_size)
    basis = 2 * np.stack([np.cos(phases), -np.sin(phases)], axis=1) * window
    frames = coefficients @ basis.reshape(-1, frame_size)
    next_first_halves = jnp.pad(frames[:, 1:, :hop_size], ((0, 0), (0, 1), (0, 0)))
    return (frames[..., hop_size:] + next_first_halves).reshape(len(frames), -1)


def _compute_low_band_spectra(analysis: BandAnalysis, samples: JaxArray) -> JaxArray:
    hops = samples.reshape(len(samples), -1, analysis.hop_size // DECIMATION_FACTOR)
    hops_per_frame = analysis.frame_size // analysis.hop_size
    frame_count = hops.shape[1] - hops_per_frame + 1
    frames = jnp.concatenate([hops[:, i : i + frame_count] for i in range(hops_per_frame)], axis=-1)
    return frames @ analysis.make_low_band_dft()
