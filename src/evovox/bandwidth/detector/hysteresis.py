"""Conversion of a network's outputs to a passband decision, with smoothing and hysteresis."""

from typing import Any, Protocol

import msgspec
import numpy as np

from evovox.arrays import Floats
from evovox.jit.buffers import pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import Scalar, clip, exp, f32

# The upper cutoffs that the networks classify, 3% apart. One further class means "no cutoff".
CLASS_CUTOFFS_HZ = np.geomspace(3200, 12400, 45).astype(f32)
CUTOFF_CLASS_COUNT = len(CLASS_CUTOFFS_HZ)
LOWER_CUTOFF_UNIT_HZ = 100
MAX_TELEPHONE_CUTOFF_HZ = 4200

DETECTOR_OUTPUTS = np.dtype(
    [("upper_logits", f32, CUTOFF_CLASS_COUNT + 1), ("lower_cutoff", f32), ("mirror_logit", f32)]
)
# An `upper_hz` of 0 means that the speech is not band-limited.
DECISION = np.dtype([("upper_hz", f32), ("lower_hz", f32), ("is_mirrored", f32)])
HYSTERESIS_STATE = np.dtype(
    [
        ("class_probabilities", f32, CUTOFF_CLASS_COUNT),
        ("lower_hz", f32),
        ("mirror_logit", f32),
        ("confident_frame_count", f32),
        ("is_band_limited", f32),
        ("decision", DECISION),
        ("speech_frame_count", np.int32),
        ("telephone_frame_count", np.int32),
    ]
)

_UPPER_TOLERANCE = f32(0.035)  # relative deviation of the estimate that changes the decision
_BANDWIDTH_SNAP_RATIO = f32(0.955)  # a higher cutoff is indistinguishable from the input's limit
_LOWER_TOLERANCE_HZ = f32(60)
_LOWER_RESOLUTION_HZ = f32(50)


class _HysteresisState(Protocol):
    """A `HYSTERESIS_STATE` record. The first three fields are exponential moving averages."""

    class_probabilities: Floats
    lower_hz: Scalar
    mirror_logit: Scalar
    confident_frame_count: Scalar
    is_band_limited: Scalar
    decision: Any
    speech_frame_count: int
    telephone_frame_count: int


def compute_max_cutoff_hz(output_rate: int) -> float:
    """Return the highest cutoff at which expansion to `output_rate` Hz adds an audible band."""
    return min(0.8 * output_rate / 2, 12200)


class HysteresisConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Thresholds on the probability that the speech is band-limited.

    Attributes:
        on_threshold: The probability above which a frame counts as confident.
        off_threshold: The probability below which the decision reverts to "not band-limited".
        hold_off_frames: The decision "band-limited" needs more consecutive confident frames.
        smoothing_factor: A frame's weight in the moving averages, from 0 to 1.
    """

    on_threshold: float = msgspec.field(name="opens_at")
    off_threshold: float = msgspec.field(name="closes_at")
    hold_off_frames: int = msgspec.field(name="patience")
    smoothing_factor: float = msgspec.field(name="pace")

    def pack_parameters(self, max_cutoff_hz: float, input_bandwidth_hz: float) -> Floats:
        """Return the `HYSTERESIS_PARAMETERS` record as float32. `PackedDetector` has the limits."""
        return pack_record(
            HYSTERESIS_PARAMETERS,
            max_cutoff_hz=max_cutoff_hz,
            input_bandwidth_hz=input_bandwidth_hz,
            **msgspec.structs.asdict(self),
        )


HYSTERESIS_PARAMETERS = np.dtype(
    [
        (name, f32)
        for name in ("max_cutoff_hz", "input_bandwidth_hz", *HysteresisConfig.__struct_fields__)
    ]
)


@jit_inline
def update_decision(
    parameters: Any,
    outputs: Any,
    probabilities: Floats,
    state: _HysteresisState,
    is_confirmed_later: bool,
) -> bool:
    """Update `state` with one frame of network outputs.

    Args:
        parameters: A `HYSTERESIS_PARAMETERS` record.
        outputs: A `DETECTOR_OUTPUTS` record.
        probabilities: A scratch buffer of at least `CUTOFF_CLASS_COUNT + 1` values.
        state: The moving averages and the decision.
        is_confirmed_later: Whether later frames show the speech to be band-limited. If so,
            reaching the off threshold is enough to decide that it is.

    Returns:
        Whether `state.decision` changed.
    """
    probability = _compute_band_limited_probability(
        outputs.upper_logits[:], parameters.max_cutoff_hz, probabilities
    )
    decision = state.decision
    state.confident_frame_count = (
        state.confident_frame_count + f32(1) if probability > parameters.on_threshold else f32(0)
    )
    is_enabled = (
        state.is_band_limited
        or is_confirmed_later
        or state.confident_frame_count > parameters.hold_off_frames
    )
    is_band_limited = f32(is_enabled and probability >= parameters.off_threshold)
    is_same_speaker = is_band_limited == state.is_band_limited and decision.upper_hz > 0
    state.is_band_limited = is_band_limited
    if not is_band_limited and not parameters.input_bandwidth_hz:
        had_cutoff = decision.upper_hz > 0
        decision.upper_hz = 0
        decision.lower_hz = 0
        decision.is_mirrored = 0
        return had_cutoff

    smoothing = parameters.smoothing_factor if is_same_speaker else f32(1)
    for i in range(CUTOFF_CLASS_COUNT):
        is_consistent = (CLASS_CUTOFFS_HZ[i] < parameters.max_cutoff_hz) == (is_band_limited > 0)
        state.class_probabilities[i] += smoothing * (
            probabilities[i] * f32(is_consistent) - state.class_probabilities[i]
        )
        state.class_probabilities[i] += f32(1e-12)
    lower_hz = is_band_limited * clip(outputs.lower_cutoff, 0, 5) * f32(LOWER_CUTOFF_UNIT_HZ)
    state.lower_hz += smoothing * (lower_hz - state.lower_hz)
    state.mirror_logit += smoothing * (is_band_limited * outputs.mirror_logit - state.mirror_logit)

    has_changed = False
    upper_hz = _compute_median_cutoff_hz(state.class_probabilities[:])
    bandwidth_hz = parameters.input_bandwidth_hz
    if bandwidth_hz and upper_hz > _BANDWIDTH_SNAP_RATIO * bandwidth_hz:
        upper_hz = bandwidth_hz
    has_moved = abs(upper_hz - decision.upper_hz) > _UPPER_TOLERANCE * upper_hz
    if has_moved or decision.upper_hz < upper_hz == bandwidth_hz:
        decision.upper_hz = upper_hz
        has_changed = True
    if abs(state.lower_hz - decision.lower_hz) > _LOWER_TOLERANCE_HZ:
        decision.lower_hz = np.rint(state.lower_hz / _LOWER_RESOLUTION_HZ) * _LOWER_RESOLUTION_HZ
        has_changed = True
    # Removing real content is worse than leaving an image, so the on threshold is the higher one.
    is_mirrored = f32(state.mirror_logit > (f32(0) if decision.is_mirrored else f32(2)))
    if is_mirrored != decision.is_mirrored:
        decision.is_mirrored = is_mirrored
        has_changed = True
    return has_changed


@jit_inline
def count_speech_frame(state: _HysteresisState) -> None:
    """Add a frame to the speech count of `state`, and by its decision to the telephone count."""
    state.speech_frame_count += 1
    state.telephone_frame_count += 0 < state.decision.upper_hz <= MAX_TELEPHONE_CUTOFF_HZ


@jit_inline
def _compute_band_limited_probability(
    logits: Floats, max_cutoff_hz: Scalar, probabilities: Floats
) -> Scalar:
    """Also writes the softmax to `probabilities`, with "no cutoff" added to the highest class."""
    max_logit = logits[0]
    for i in range(len(logits)):
        max_logit = max(max_logit, logits[i])
    total = f32(0)
    for i in range(len(logits)):
        probabilities[i] = exp(logits[i] - max_logit)
        total += probabilities[i]
    band_limited_probability = f32(0)
    for i in range(CUTOFF_CLASS_COUNT):
        probabilities[i] /= total
        band_limited_probability += probabilities[i] * f32(CLASS_CUTOFFS_HZ[i] < max_cutoff_hz)
    probabilities[CUTOFF_CLASS_COUNT - 1] += probabilities[CUTOFF_CLASS_COUNT] / total
    return band_limited_probability


@jit_inline
def _compute_median_cutoff_hz(probabilities: Floats) -> Scalar:
    """Interpolates geometrically within the median class."""
    remainder = f32(0)
    for i in range(CUTOFF_CLASS_COUNT):
        remainder += f32(0.5) * probabilities[i]
    i = 0
    while i < CUTOFF_CLASS_COUNT - 1 and probabilities[i] < remainder:
        remainder -= probabilities[i]
        i += 1
    offset = clip(remainder / probabilities[i], 0, 1) - f32(0.5)
    return CLASS_CUTOFFS_HZ[i] * (CLASS_CUTOFFS_HZ[1] / CLASS_CUTOFFS_HZ[0]) ** offset
