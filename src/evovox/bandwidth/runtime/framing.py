"""The frame and hop lengths of a model at the input rate and at the output rate."""

from dataclasses import dataclass
from fractions import Fraction

from evovox.bandwidth.models.config import ModelConfig

_STRIDES = (1, 2, 4)


@dataclass(frozen=True)
class FrameGeometry:
    """The framing at one sample rate, counted in grid points.

    A 10 ms hop at 22.05 kHz is 220.5 samples. Frames are therefore cut from a finer grid, on which
    zeros separate the samples.

    Attributes:
        stride: The number of grid points per sample.
        hop_points: The hop length.
        frame_points: The frame length.
    """

    stride: int
    hop_points: int
    frame_points: int

    @property
    def bin_count(self) -> int:
        """The number of FFT bins up to the Nyquist frequency of the samples."""
        return self.frame_points // self.stride // 2 + 1


@dataclass(frozen=True)
class Framing:
    """The frame geometries of the input and the output, which have equal durations."""

    input: FrameGeometry
    output: FrameGeometry


def find_framing(config: ModelConfig, rate: int, output_rate: int) -> Framing | None:
    """Find the framing with which the runtime resamples in the frequency domain.

    Args:
        config: The model's configuration.
        rate: The input rate in Hz.
        output_rate: The output rate in Hz. If it equals `rate`, the lengths are rounded down.

    Returns:
        The framing, or None if the rates differ and either cannot represent the lengths exactly.
    """
    if rate == output_rate:
        hop_samples = config.hop_samples * rate // config.rate
        overlap_samples = (config.frame_samples - config.hop_samples) * rate // config.rate
        geometry = FrameGeometry(1, hop_samples, hop_samples + overlap_samples)
        return Framing(geometry, geometry)
    input_geometry = _find_exact_geometry(config, rate)
    output_geometry = _find_exact_geometry(config, output_rate)
    if not input_geometry or not output_geometry:
        return None
    has_integer_delay = output_geometry.frame_points % output_geometry.stride == 0
    return Framing(input_geometry, output_geometry) if has_integer_delay else None


def _find_exact_geometry(config: ModelConfig, rate: int) -> FrameGeometry | None:
    for stride in _STRIDES:
        points_per_model_sample = Fraction(rate * stride, config.rate)
        hop_points = points_per_model_sample * config.hop_samples
        frame_points = points_per_model_sample * config.frame_samples
        if hop_points.denominator == frame_points.denominator == 1:
            return FrameGeometry(stride, int(hop_points), int(frame_points))
    return None
