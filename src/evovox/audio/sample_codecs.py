"""Conversion between bytes and samples for the stateless encodings: linear PCM and G.711."""

import io
from collections.abc import Callable
from functools import cache
from typing import Any

import av
import numpy as np

from evovox.arrays import Array
from evovox.audio.formats import ENCODINGS, resolve_encoding_name
from evovox.audio.pcm import quantise, to_float
from evovox.errors import InputError

_LINEAR_DTYPES = {"s16le": "<i2", "s16be": ">i2", "f32le": "<f4"}
_STATELESS_ENCODINGS = (*_LINEAR_DTYPES, "mulaw", "alaw", "u8")


def create_sample_decoder(encoding: str) -> tuple[Callable[[bytes], Array], int]:
    """Create a function that decodes bytes to a 1-D array of samples.

    Args:
        encoding: s16le, s16be, f32le, mulaw, alaw, u8, or an alias of one.

    Returns:
        The function, which returns float32 for f32le and else int16, and the bytes per sample.

    Raises:
        InputError: `encoding` is not one of these.
    """
    name = _validate_encoding(encoding)
    if name in _LINEAR_DTYPES:
        dtype = np.dtype(_LINEAR_DTYPES[name])
        native = np.dtype(dtype.type)
        return lambda data: np.frombuffer(data, dtype).astype(native, copy=False), dtype.itemsize
    table = _build_decoding_table(name)
    return lambda data: table.take(np.frombuffer(data, np.uint8)), 1


def create_sample_encoder(encoding: str) -> Callable[[Array], bytes]:
    """Create a function that encodes int16 or float samples to bytes.

    Args:
        encoding: s16le, s16be, f32le, mulaw, alaw, u8, or an alias of one.

    Raises:
        InputError: `encoding` is not one of these.
    """
    name = _validate_encoding(encoding)
    if name == "f32le":
        return lambda samples: to_float(samples).astype(_LINEAR_DTYPES[name]).tobytes()
    if name in _LINEAR_DTYPES:
        dtype = np.dtype(_LINEAR_DTYPES[name])
        return lambda samples: quantise(samples, 16).astype(dtype, copy=False).tobytes()
    table = _build_encoding_table(name)
    return lambda samples: table[quantise(samples, 16).view(np.uint16)].tobytes()


def _validate_encoding(encoding: str) -> str:
    name = resolve_encoding_name(encoding)
    if name not in _STATELESS_ENCODINGS:
        raise InputError(f"A pipe carries {', '.join(_STATELESS_ENCODINGS)}, not {name}.")
    return name


@cache
def _build_decoding_table(name: str) -> Array:
    """Return the int16 sample of each of the 256 codes."""
    with av.open(io.BytesIO(bytes(range(256))), "r", ENCODINGS[name].demuxer) as container:
        (frame,) = av.AudioResampler("s16").resample(next(container.decode(audio=0)))
    return frame.to_ndarray()[0]


@cache
def _build_encoding_table(name: str) -> Array:
    """Return the code of each int16 sample, indexed by the sample's bits as a uint16."""
    encoder: Any = av.CodecContext.create(ENCODINGS[name].codec, "w")
    encoder.sample_rate = 8000
    encoder.layout = "mono"
    encoder.format = encoder.codec.audio_formats[0]
    samples = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
    frame.sample_rate = encoder.sample_rate
    packets = encoder.encode(frame) + encoder.encode(None)
    return np.frombuffer(b"".join(map(bytes, packets)), np.uint8)
