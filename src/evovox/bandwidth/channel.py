"""Turns the user's options and the detected passband into the kernel parameters of one channel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from evovox.arrays import Array
from evovox.bandwidth.detector.hysteresis import MAX_TELEPHONE_CUTOFF_HZ, compute_max_cutoff_hz
from evovox.bandwidth.detector.kernels import PackedDetector, get_packed_detector
from evovox.bandwidth.detector.network import load_default_detector
from evovox.bandwidth.detector.tracking import Passband, PassbandChange
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.runtime.stream import KernelStream
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE
from evovox.errors import InputError

OUTPUT_RATES = (16000, 22050, 24000, 32000, 44100, 48000)
_MAX_STRENGTH = 4.0
_MIN_CUTOFF_HZ = 3400
_MAX_CUTOFF_HZ = 12000
_INPUT_BANDWIDTH_FRACTION = 0.975  # of the Nyquist frequency; anti-aliasing removes the remainder
_MAX_CUTOFF_FRACTION = 0.96  # of the output's Nyquist frequency; no band is missing above it
_MAX_INTACT_LOWER_CUTOFF_HZ = 100  # a lower cutoff up to this removes no speech


def validate_strength(strength: float) -> float:
    """Return `strength` as a float, or raise InputError unless it is a number from 0 to 4."""
    if not isinstance(strength, Real) or not 0 <= strength <= _MAX_STRENGTH:
        raise InputError(f"The strength must be between 0 and {_MAX_STRENGTH:g}, not {strength!r}.")
    return float(strength)


def validate_output_rate(output_rate: int | None, rate: int = WIDEBAND_RATE) -> int:
    """Resolve and validate the output rate.

    Args:
        output_rate: The requested rate in Hz, or None for the default.
        rate: The input rate in Hz. The default output rate is this or 16000, whichever is higher.

    Returns:
        The output rate in Hz.

    Raises:
        InputError: If `output_rate` is neither one of OUTPUT_RATES nor the default.
    """
    default_rate = max(rate, WIDEBAND_RATE)
    if output_rate is None:
        return default_rate
    if output_rate not in (*OUTPUT_RATES, default_rate):
        choices = ", ".join(map(str, OUTPUT_RATES))
        raise InputError(f"The output rate must be one of {choices} Hz, not {output_rate!r}.")
    return int(output_rate)


def validate_cutoff(cutoff: float | None, model: Model) -> float | None:
    """Return `cutoff`, in Hz, as a float, or None if it is None.

    Raises:
        InputError: If it is outside 3400 to 12000 Hz, or above what `model` can expand from.
    """
    if cutoff is None:
        return None
    if not isinstance(cutoff, Real) or not _MIN_CUTOFF_HZ <= cutoff <= _MAX_CUTOFF_HZ:
        raise InputError(
            f"The cutoff must be between {_MIN_CUTOFF_HZ} and {_MAX_CUTOFF_HZ} Hz, not {cutoff!r}."
        )
    if cutoff > MAX_TELEPHONE_CUTOFF_HZ and model.config.family != "fullband":
        raise InputError(
            "This model only expands telephone speech, so the cutoff must be at most "
            f"{MAX_TELEPHONE_CUTOFF_HZ} Hz, not {cutoff!r}. Use the default model."
        )
    return float(cutoff)


@dataclass(frozen=True)
class CutoffPolicy:
    """The rule that determines a channel's passband.

    Attributes:
        max_cutoff_hz: The detector reports only cutoffs below this. 0 disables the detector.
        default_passband: The passband when the detector reports none. None bypasses the model.
        is_forced: Whether the input above the cutoff is removed even at zero strength.
    """

    max_cutoff_hz: float
    default_passband: Passband | None
    is_forced: bool = False

    @classmethod
    def from_options(
        cls, model: Model, rate: int, output_rate: int, cutoff: float | None, force: bool
    ) -> Self:
        """Create the policy for the validated options of `expand`. `rate` is before resampling."""
        if rate <= NARROWBAND_RATE:
            return cls(0, Passband(None, rate / 2), force)
        input_bandwidth_hz = _INPUT_BANDWIDTH_FRACTION * rate / 2
        if cutoff or force:
            cutoff_hz = min(cutoff or NARROWBAND_LIMIT_HZ, input_bandwidth_hz)
            has_missing_band = cutoff_hz < _MAX_CUTOFF_FRACTION * output_rate / 2
            return cls(0, Passband(None, cutoff_hz, force) if has_missing_band else None, force)
        if model.config.family != "fullband":
            return cls(MAX_TELEPHONE_CUTOFF_HZ, None)
        max_cutoff_hz = compute_max_cutoff_hz(output_rate)
        if input_bandwidth_hz < max_cutoff_hz:
            return cls(compute_max_cutoff_hz(rate), Passband(0, input_bandwidth_hz))
        return cls(min(max_cutoff_hz, compute_max_cutoff_hz(rate)), None)

    def get_detector(self, rate: int) -> PackedDetector | None:
        """Return the detector for samples at `rate` Hz, or None if detection is disabled."""
        if not self.max_cutoff_hz:
            return None
        bandwidth_hz = self.default_passband.upper_hz if self.default_passband else 0
        return get_packed_detector(load_default_detector(), rate, self.max_cutoff_hz, bandwidth_hz)


class ChannelExpander:
    """A kernel stream whose parameters follow the strength and the current passband.

    Args:
        stream: A new stream.
        policy: The source of the default passband.
        strength: The amplitude gain of the added bands, from 0 to 4.

    Attributes:
        passband: The current passband, or None while the model is bypassed.
    """

    __slots__ = ("_policy", "_strength", "passband", "stream")

    def __init__(self, stream: KernelStream, policy: CutoffPolicy, strength: float) -> None:
        self.stream = stream
        self._policy = policy
        self.passband = policy.default_passband
        self.strength = strength

    @property
    def strength(self) -> float:
        """The amplitude gain of the added bands. Setting it outside 0 to 4 raises InputError."""
        return self._strength

    @strength.setter
    def strength(self, value: float) -> None:
        self._strength = validate_strength(value)
        self._update_parameters()

    def reset(self) -> None:
        """Clear the stream's state, and return to the default passband."""
        self.stream.reset()
        self._set_passband(None)

    def process(self, samples: Array, changes: Iterable[PassbandChange]) -> Array:
        """Expand the next samples, and apply each passband change at its sample.

        Args:
            samples: Valid input for `KernelStream.process`, shape (n,).
            changes: The changes whose sample indices lie within `samples`, in order.

        Returns:
            The next output samples, with the dtype of `samples`.
        """
        outputs = []
        for change in changes:
            sample_count = change.sample_index - self.stream.position
            outputs.append(self.stream.process(samples[:sample_count]))
            samples = samples[sample_count:]
            self._set_passband(change.passband)
        last_output = self.stream.process(samples)
        return np.concatenate([*outputs, last_output]) if outputs else last_output

    def _set_passband(self, detected_passband: Passband | None) -> None:
        self.passband = detected_passband or self._policy.default_passband
        self._update_parameters()

    def _update_parameters(self) -> None:
        parameters = self.stream.parameters
        parameters["strength"] = self._strength
        if self.passband is None:
            parameters["cutoff_hz"] = 0
            parameters["replaces_high_band"] = False
            return
        lower_hz, upper_hz, is_mirrored = self.passband
        is_telephone = upper_hz <= MAX_TELEPHONE_CUTOFF_HZ
        parameters["cutoff_hz"] = NARROWBAND_LIMIT_HZ if is_telephone else upper_hz
        parameters["fills_low_band"] = lower_hz is None or lower_hz > _MAX_INTACT_LOWER_CUTOFF_HZ
        is_enabled = self._strength > 0 or self._policy.is_forced
        parameters["replaces_high_band"] = is_mirrored and is_enabled


def process_channels(functions: Sequence[Callable[[Array], Array]], block: Array) -> Array:
    """Apply one function to each channel of a block.

    Args:
        functions: For each channel, a function of a contiguous 1-D array. Their results must have
            equal lengths.
        block: The samples, shape (frame_count, channel_count).

    Returns:
        The results as the columns of one array.
    """
    if len(functions) == 1:
        return functions[0](np.ascontiguousarray(block).ravel())[:, None]
    columns = map(np.ascontiguousarray, block.T)
    outputs = [function(column) for function, column in zip(functions, columns, strict=True)]
    return np.stack(outputs, axis=1)
