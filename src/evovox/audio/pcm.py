"""Conversion between integer samples and floats with full scale at 1."""

from typing import Literal, get_args

import numpy as np

from evovox.arrays import Array, Floats

SampleFormat = Literal["s16", "s24", "s32", "f32", "f64"]  # signed or float, and the bit depth
SAMPLE_FORMATS: tuple[SampleFormat, ...] = get_args(SampleFormat)  # in order of precedence


def to_float(samples: Array) -> Floats:
    """Scale int16 samples to float32 in [-1, 1). Return samples of another dtype unchanged."""
    return samples / np.float32(32768) if samples.dtype == np.int16 else samples


def quantise(samples: Array, bits: int) -> Array:
    """Round and saturate samples to integers.

    Args:
        samples: int16, or floats with full scale at 1, of any shape.
        bits: The bit depth: 16, 24 or 32.

    Returns:
        C-contiguous int16 for 16 bits, else int32. 24 bits are left-aligned, as FFmpeg requires.
    """
    if samples.dtype == np.int16 and bits == 16:
        return np.ascontiguousarray(samples)
    full_scale = 1 << (bits - 1)
    scale = np.float64(full_scale) if bits == 32 else np.float32(full_scale)
    integers = np.clip(np.rint(to_float(samples) * scale), -full_scale, full_scale - 1)
    if bits == 16:
        return integers.astype(np.int16, order="C")
    return integers.astype(np.int32, order="C") << (32 - bits)


def to_sample_format(samples: Array, sample_format: SampleFormat) -> Array:
    """Convert int16 or float `samples` to a C-contiguous array in `sample_format`."""
    if sample_format.startswith("s"):
        return quantise(samples, int(sample_format[1:]))
    dtype = np.float32 if sample_format == "f32" else np.float64
    return np.ascontiguousarray(to_float(samples), dtype)


def pad_channels(samples: Array, channel_count: int) -> Array:
    """Extend (frames, channels) samples to `channel_count`: duplicate mono, else add silence."""
    missing_count = channel_count - samples.shape[1]
    if not missing_count:
        return samples
    mode: Literal["edge", "constant"] = "edge" if samples.shape[1] == 1 else "constant"
    return np.pad(samples, ((0, 0), (0, missing_count)), mode)
