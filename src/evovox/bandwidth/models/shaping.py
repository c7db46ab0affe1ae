"""Magnitude shaping (thesis 4.3.4): smooth gain curves, in decibels, through control points."""

from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Complexes, Floats, Ints
from evovox.bandwidth.models.stages import (
    FULLBAND_LIMIT_HZ,
    NARROWBAND_LIMIT_HZ,
    WIDEBAND_LIMIT_HZ,
    ShapingStage,
    check_frequencies,
)
from evovox.dsp.spectra import scale_complex
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import Scalar, exp, f32
from evovox.nn.dense import apply_dense

NEPERS_PER_DB = float(np.log(10) / 20)
DB_PER_CONTROL = 20.0  # the gain of a control value of 1
MAX_LOG_GAIN = 4.6  # in nepers (40 dB), for any control value
_SPLINE_END_DB = -60  # at 8 kHz

_ControlPoints = Annotated[tuple[float, ...], msgspec.Meta(min_length=1, max_length=64)]


class SplineShaping(ShapingStage, frozen=True, tag="spline"):
    """A natural cubic spline, fixed at 0 dB at 4 kHz and at -60 dB at 8 kHz.

    Attributes:
        points_hz: 1 to 64 increasing control point frequencies, between 4 and 8 kHz.
    """

    points_hz: _ControlPoints = (4600, 5200, 5900, 6700, 7600)

    def __post_init__(self) -> None:
        min_hz = NARROWBAND_LIMIT_HZ + 1
        check_frequencies("points_hz", self.points_hz, min_hz, WIDEBAND_LIMIT_HZ - 1, 1)

    @property
    def size(self) -> int:
        """The number of control points, without the two fixed ends."""
        return len(self.points_hz)

    def compute_gain_curves(self, frequencies_hz: Floats, sources: Ints) -> tuple[Floats, Floats]:
        """Evaluate the spline's basis functions at `frequencies_hz`."""
        # A natural spline is a line plus cubed distances from the knots, with no net curvature.
        knots_khz = np.array([NARROWBAND_LIMIT_HZ, *self.points_hz, WIDEBAND_LIMIT_HZ]) / 1000

        def compute_terms(x: Floats) -> Floats:
            return np.column_stack([np.abs(x[:, None] - knots_khz) ** 3, np.ones_like(x), x])

        end_conditions = np.pad([np.ones_like(knots_khz), knots_khz], ((0, 0), (0, 2)))
        inverse = np.linalg.inv(np.vstack([compute_terms(knots_khz), end_conditions]))
        basis = (compute_terms(frequencies_hz / 1000) @ inverse).T * NEPERS_PER_DB
        return DB_PER_CONTROL * basis[1 : 1 + self.size], _SPLINE_END_DB * basis[1 + self.size]


class PiecewiseLinearShaping(ShapingStage, frozen=True, tag="lines"):
    """Linear interpolation in decibels between control points.

    Attributes:
        points_hz: For each excitation source, 1 to 64 increasing control point frequencies.
    """

    points_hz: Annotated[tuple[_ControlPoints, ...], msgspec.Meta(min_length=1, max_length=16)]

    def __post_init__(self) -> None:
        for points_hz in self.points_hz:
            check_frequencies("points_hz", points_hz, 0, FULLBAND_LIMIT_HZ, 1)

    @property
    def size(self) -> int:
        """The number of control points of all sources."""
        return sum(map(len, self.points_hz))

    def compute_gain_curves(self, frequencies_hz: Floats, sources: Ints) -> tuple[Floats, Floats]:
        """Evaluate each control point's triangular basis function on the bins of its source."""
        if len(self.points_hz) <= sources.max():
            raise ValueError(
                f"points_hz has {len(self.points_hz)} lists of points, but needs one for each of "
                f"the excitation's {sources.max() + 1} sources"
            )
        basis = [
            np.interp(frequencies_hz, points_hz, unit_vector) * (sources == source)
            for source, points_hz in enumerate(self.points_hz)
            for unit_vector in np.eye(len(points_hz))
        ]
        return DB_PER_CONTROL * NEPERS_PER_DB * np.array(basis), np.zeros(len(frequencies_hz))


@jit_inline
def to_amplitude_gain(log_gain: Scalar) -> np.float32:
    """Convert `log_gain`, in nepers, to an amplitude ratio of at most `exp(MAX_LOG_GAIN)`."""
    return exp(min(log_gain, f32(MAX_LOG_GAIN)))


@jit_inline
def add_shaped_excitation(
    gain_curves: Floats,
    output_bins: Ints,
    controls: Floats,
    gains: Floats,
    excitation: Complexes,
    added_spectrum: Complexes,
) -> None:
    """Scale each excitation bin by its gain, and add it to its bin of `added_spectrum`.

    Args:
        gain_curves: The map from controls to gains in nepers, packed by `pack_dense`.
        output_bins: The destination of each excitation bin, shape (bin_count,).
        controls: The gain network's outputs.
        gains: Receives the amplitude gains, shape (bin_count,) padded to whole SIMD vectors.
        excitation: The excitation, shape (bin_count,).
        added_spectrum: The spectrum that is added to the frame, updated in place.
    """
    apply_dense(gain_curves, controls, gains)
    for k in range(len(gains)):
        gains[k] = to_amplitude_gain(gains[k])
    # The high band's bins are contiguous, so they get a separate loop that can be vectorised.
    first_bin = output_bins[0]
    contiguous_count = 0
    for k in range(len(output_bins)):
        contiguous_count += output_bins[k] == first_bin + k
    high_band = added_spectrum[first_bin:]
    for k in range(contiguous_count):
        high_band[k] += scale_complex(excitation[k], gains[k])
    for k in range(contiguous_count, len(output_bins)):
        added_spectrum[output_bins[k]] += scale_complex(excitation[k], gains[k])
