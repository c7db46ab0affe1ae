"""The fullband model's high-band excitation: harmonics, pulsed noise and steady noise.

Doubling and tripling the phase of the band below the cutoff continues the harmonics at their true
frequencies, without a pitch tracker. That band's envelope is periodic at the pitch, and modulates
noise to give pulsed noise. The network controls the mix, and the depth of a slowly varying random
spectral modulation. This substitutes for the high formants, which the low ones do not predict.
"""

from typing import Any, ClassVar

import numpy as np

from evovox.arrays import Complexes, Floats, Ints
from evovox.bandwidth.models.stages import WIDEBAND_LIMIT_HZ, FrequencyBand, FrequencyGrid
from evovox.bandwidth.models.telephone.excitation import (
    SOURCE_BINS,
    HarmonicExcitation,
    measure_reference_level,
    whiten_source_band,
)
from evovox.bandwidth.models.telephone.low_band import LOW_BAND_POINTS_HZ
from evovox.dsp.spectra import POWER_FLOOR, compute_complex_fft, scale_complex, squared_magnitude
from evovox.jit.buffers import count_floats, fill_zeros, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import Scalar, exp, f32, sigmoid

FULLBAND_SOURCE = 1 + len(LOW_BAND_POINTS_HZ)
# The output power of one excitation bin, relative to a coherent bin at the reference level.
EXCITATION_BIN_POWER = 1.1
# Incoherent frames lose power in overlap-add. Frames that are already windowed lose less.
_NOISE_AMPLITUDE = f32(np.sqrt(2 * EXCITATION_BIN_POWER))
_PULSED_AMPLITUDE = f32(np.sqrt(1.15 * EXCITATION_BIN_POWER))
_ROLL_OFF_HZ = 500  # the generated band ends gradually, as a recording's does
_ROLL_OFF_NEPERS = 1.2

_PULSED_BIN_COUNT = 128  # the first 6.4 kHz of the excitation. Higher bins have only steady noise
_SMOOTHING_BIN_COUNT = 21
_SMOOTHING_RADIUS = _SMOOTHING_BIN_COUNT // 2
_MIX_KNOTS = (16, 48, 84)  # pulsed bin indices: 4.15, 5.75 and 7.55 kHz for telephone speech
_KNOT_COUNT = len(_MIX_KNOTS)

# The network's last outputs. Each is a scaled offset from the default logit of a fraction.
EXCITATION_CONTROLS = np.dtype(
    [("steady_noise", f32, _KNOT_COUNT), ("pulsed_noise", f32), ("modulation", f32)]
)
_LOGITS_PER_CONTROL = f32(8)
_DEFAULT_STEADY_NOISE_LOGITS = np.array([-1.4, -0.7, 0], f32)  # 20, 33 and 50% of the power
_DEFAULT_PULSED_NOISE_LOGIT = f32(-2.2)  # 10% of the remaining power
_DEFAULT_MODULATION_LOGIT = f32(-1.1)  # a quarter of the maximum
_MAX_MODULATION_STD = f32(0.8)  # in nepers (7 dB)

_MODULATION_RADIUS = 6  # of the smoothing window, in bins
_MODULATION_FRAME_COUNT = 10  # the length of the crossfade between two modulation patterns
_TABLE_OFFSET_COUNT = 8192
_TABLE_SIZE = _TABLE_OFFSET_COUNT + 512  # a frame reads up to 24 kHz of bins from its offset
_HASH_MULTIPLIER = 2654435761  # 2**32 divided by the golden ratio, as in Fibonacci hashing

EXCITATION_TABLES = np.dtype(
    [
        ("bins", SOURCE_BINS),
        ("first_bin", np.int32),
        ("knot_weights", f32, (_KNOT_COUNT, _PULSED_BIN_COUNT)),
        ("max_pulsed_fractions", f32, _PULSED_BIN_COUNT),
        ("noise", np.complex64, _TABLE_SIZE),
        ("modulation", f32, _TABLE_SIZE),
    ]
)
EXCITATION_WORKSPACE = np.dtype(
    [
        ("spectrum", np.complex64, _PULSED_BIN_COUNT),
        ("analytic_signal", np.complex64, _PULSED_BIN_COUNT),
        ("pulsed", np.complex64, _PULSED_BIN_COUNT + 2 * _SMOOTHING_RADIUS),
        ("powers", f32, _PULSED_BIN_COUNT + 2 * _SMOOTHING_RADIUS),
        ("power_sums", f32, _PULSED_BIN_COUNT),
    ]
)


class MixedExcitation(HarmonicExcitation, frozen=True, tag="textured"):
    """A mix of harmonics and noise in the high band, with the low band of `HarmonicExcitation`.

    The high band has two gain curves: source 0 for 16 kHz output, and FULLBAND_SOURCE for higher
    rates. Wideband quality metrics penalise overestimation far more than underestimation, but in a
    fullband recording the expanded speaker must be as bright as the others.
    """

    source_hz: FrequencyBand = (1350, 3300)
    filled_hz: FrequencyBand = (3350, 20000)

    control_count: ClassVar[int] = count_floats(EXCITATION_CONTROLS)

    def get_bins(self, grid: FrequencyGrid) -> tuple[Ints, Ints]:
        """Return the bins and sources, with the high band's source selected by the output rate."""
        bins, sources = HarmonicExcitation.get_bins(self, grid)
        if grid.nyquist_hz > WIDEBAND_LIMIT_HZ:
            sources[sources == 0] = FULLBAND_SOURCE
        return bins, sources

    def compute_fixed_gains(self, frequencies_hz: Floats, grid: FrequencyGrid) -> Floats:
        """Compute the roll-off at the top of the generated band, in nepers."""
        stop_hz = min(self.filled_hz[1], grid.nyquist_hz)
        return np.interp(frequencies_hz, [stop_hz - _ROLL_OFF_HZ, stop_hz], [0, -_ROLL_OFF_NEPERS])

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Build one EXCITATION_TABLES record."""
        indices = np.arange(_PULSED_BIN_COUNT)
        # Unlike `Generator`, `RandomState` guarantees the same stream in every NumPy version.
        rng = np.random.RandomState(0)
        phases = rng.random_sample(_TABLE_SIZE)  # in cycles
        smoothing_window = np.bartlett(2 * _MODULATION_RADIUS + 1)
        modulation = np.convolve(rng.standard_normal(_TABLE_SIZE), smoothing_window, "same")
        return pack_record(
            EXCITATION_TABLES,
            bins=HarmonicExcitation.build_constants(self, grid).view(SOURCE_BINS),
            first_bin=grid.to_bins(self.filled_hz[0]),
            knot_weights=[np.interp(indices, _MIX_KNOTS, row) for row in np.eye(_KNOT_COUNT)],
            max_pulsed_fractions=np.interp(indices, [_MIX_KNOTS[-1], _PULSED_BIN_COUNT], [1, 0]),
            noise=np.exp(2j * np.pi * phases),
            modulation=modulation / modulation.std(),
        )

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the size of one EXCITATION_WORKSPACE record."""
        return count_floats(EXCITATION_WORKSPACE)


@jit_inline
def generate_mixed_excitation(
    tables: Any,
    workspace: Any,
    controls: Any,
    spectrum: Complexes,
    cutoff_offset_bins: int,
    is_pause: bool | np.bool_,
    frame_index: int,
    excitation: Complexes,
) -> np.float32:
    """Generate the high-band excitation of one frame, at the level of the reference band.

    Args:
        tables: An EXCITATION_TABLES record.
        workspace: An EXCITATION_WORKSPACE record.
        controls: An EXCITATION_CONTROLS record.
        spectrum: The input spectrum.
        cutoff_offset_bins: The distance of the cutoff above 4 kHz. All bands move up by as much.
        is_pause: Whether to generate only steady noise.
        frame_index: The frame's index in the stream. It alone selects the random values, so the
            result is independent of the packet sizes.
        excitation: Receives the high band's excitation bins.

    Returns:
        The mean magnitude of the reference band.
    """
    fill_zeros(excitation[:cutoff_offset_bins])
    high_band = excitation[cutoff_offset_bins:]
    if is_pause:
        level = measure_reference_level(tables.bins, spectrum[cutoff_offset_bins:])
        _generate_steady_noise(tables, frame_index, 0, high_band)
    else:
        source = workspace.spectrum[tables.bins.source[0] : tables.bins.source[1]]
        fill_zeros(workspace.spectrum[:])
        level = whiten_source_band(
            tables.bins, workspace.powers[:], spectrum[cutoff_offset_bins:], source
        )
        _generate_pulses(tables, workspace, controls, frame_index)
        _unwrap_pulses(tables.first_bin, workspace)
        _mix_steady_noise(tables, workspace, controls, frame_index, high_band[:_PULSED_BIN_COUNT])
        _generate_steady_noise(tables, frame_index, _PULSED_BIN_COUNT, high_band)
    is_silent = level * level < f32(2) * POWER_FLOOR
    _apply_modulation(tables, controls, frame_index, f32(0) if is_silent else level, high_band)
    return level


@jit_inline
def _hash_to_offset(index: int) -> int:
    return (index * index * _HASH_MULTIPLIER >> 19) & (_TABLE_OFFSET_COUNT - 1)


@jit_inline
def _to_fraction(default_logit: np.float32, control: np.float32) -> np.float32:
    return sigmoid(default_logit + _LOGITS_PER_CONTROL * control)


@jit_inline
def _generate_pulses(tables: Any, workspace: Any, controls: Any, frame_index: int) -> None:
    """Replace the source band in `workspace.spectrum` by the circular pulsed spectrum."""
    signal = workspace.analytic_signal[:]
    compute_complex_fft(workspace.spectrum[:], signal, False)
    noise_fraction = _to_fraction(_DEFAULT_PULSED_NOISE_LOGIT, controls.pulsed_noise)
    harmonic_gain = np.sqrt(f32(0.5) * (f32(1) - noise_fraction))
    noise_gain = np.sqrt(noise_fraction)
    noise = tables.noise[_TABLE_OFFSET_COUNT - 1 - _hash_to_offset(frame_index) :]
    for i in range(_PULSED_BIN_COUNT):
        envelope = np.sqrt(squared_magnitude(signal[i]) + POWER_FLOOR)
        phasor = scale_complex(signal[i], f32(1) / envelope)
        second_harmonic = signal[i] * phasor
        third_harmonic = second_harmonic * phasor
        harmonics = scale_complex(second_harmonic + third_harmonic, harmonic_gain)
        signal[i] = harmonics + scale_complex(noise[i], noise_gain * envelope)
    compute_complex_fft(signal, workspace.spectrum[:], True)


@jit_inline
def _unwrap_pulses(first_bin: int, workspace: Any) -> None:
    """Unwrap `workspace.spectrum` into `workspace.pulsed`, and sum the power around each bin."""
    start = (first_bin - _SMOOTHING_RADIUS) % _PULSED_BIN_COUNT
    pulsed = workspace.pulsed[:]
    powers = workspace.powers[:]
    power_sums = workspace.power_sums[:]
    for k in range(len(pulsed)):
        pulsed[k] = workspace.spectrum[np.uint32(start + k) & (_PULSED_BIN_COUNT - 1)]
    for k in range(len(pulsed)):
        powers[k] = squared_magnitude(pulsed[k]) + POWER_FLOOR
    fill_zeros(power_sums)
    for offset in range(_SMOOTHING_BIN_COUNT):
        neighbours = powers[offset:]
        for k in range(_PULSED_BIN_COUNT):
            power_sums[k] += neighbours[k]


@jit_inline
def _mix_steady_noise(
    tables: Any, workspace: Any, controls: Any, frame_index: int, excitation: Complexes
) -> None:
    """Whiten the pulsed spectrum, and mix it with steady noise at a constant total power."""
    logits = workspace.powers[:_PULSED_BIN_COUNT]
    fill_zeros(logits)
    for knot in range(_KNOT_COUNT):
        logit = (
            _DEFAULT_STEADY_NOISE_LOGITS[knot] + _LOGITS_PER_CONTROL * controls.steady_noise[knot]
        )
        weights = tables.knot_weights[knot]
        for k in range(_PULSED_BIN_COUNT):
            logits[k] += logit * weights[k]
    noise = tables.noise[_hash_to_offset(frame_index) :]
    pulsed = workspace.pulsed[_SMOOTHING_RADIUS:]
    power_sums = workspace.power_sums[:]
    max_fractions = tables.max_pulsed_fractions[:]
    for k in range(len(excitation)):
        fraction = max_fractions[k] * sigmoid(-logits[k])
        pulsed_gain = _PULSED_AMPLITUDE * np.sqrt(
            fraction * f32(_SMOOTHING_BIN_COUNT) / power_sums[k]
        )
        noise_gain = _NOISE_AMPLITUDE * np.sqrt(max(f32(1) - fraction, f32(0)))
        excitation[k] = scale_complex(pulsed[k], pulsed_gain) + scale_complex(noise[k], noise_gain)


@jit_inline
def _generate_steady_noise(
    tables: Any, frame_index: int, first_bin: int, excitation: Complexes
) -> None:
    output = excitation[first_bin:]
    noise = tables.noise[_hash_to_offset(frame_index) + first_bin :]
    for k in range(len(output)):
        output[k] = scale_complex(noise[k], _NOISE_AMPLITUDE)


@jit_inline
def _apply_modulation(
    tables: Any, controls: Any, frame_index: int, level: Scalar, excitation: Complexes
) -> None:
    """Scale by `level` and by log-normal gains of unit mean power, which crossfade over time."""
    pattern_index, elapsed_frames = divmod(frame_index, _MODULATION_FRAME_COUNT)
    std = _MAX_MODULATION_STD * _to_fraction(_DEFAULT_MODULATION_LOGIT, controls.modulation)
    progress = f32(elapsed_frames) / f32(_MODULATION_FRAME_COUNT)
    previous_weight = std * np.sqrt(f32(1) - progress)
    next_weight = std * np.sqrt(progress)
    previous_pattern = tables.modulation[_hash_to_offset(pattern_index) :]
    next_pattern = tables.modulation[_hash_to_offset(pattern_index + 1) :]
    for k in range(len(excitation)):
        log_gain = previous_weight * previous_pattern[k] + next_weight * next_pattern[k] - std * std
        excitation[k] = scale_complex(excitation[k], level * exp(log_gain))
