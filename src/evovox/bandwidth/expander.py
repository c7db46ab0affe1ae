"""The streaming API: one `Expander` per live call."""

from functools import cache
from numbers import Integral, Real

import numpy as np
from numpy.typing import DTypeLike

from evovox.arrays import Array
from evovox.audio.formats import MAX_RATE
from evovox.bandwidth.channel import (
    ChannelExpander,
    CutoffPolicy,
    validate_cutoff,
    validate_output_rate,
)
from evovox.bandwidth.concealment import PacketConcealer, convert_samples, get_input_history
from evovox.bandwidth.detector.hysteresis import MAX_TELEPHONE_CUTOFF_HZ
from evovox.bandwidth.detector.kernels import load_live_kernel, load_offline_kernel
from evovox.bandwidth.detector.tracking import LiveDetector, Passband
from evovox.bandwidth.model_file import ModelSource, load_model
from evovox.bandwidth.runtime.sample_io import MAX_SAMPLE_MAGNITUDE, load_range_check
from evovox.bandwidth.runtime.stream import KernelStream, load_stream_kernel
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.errors import InputError

PACKET_STEP_MS = 10
_MAX_CONCEALMENT_S = 600
_FLOAT32 = np.dtype(np.float32)
_INT16 = np.dtype(np.int16)
_UINT8 = np.dtype(np.uint8)


class Expander:
    """A streaming bandwidth expander for one channel of one call.

    Create one per call; expanders of the same model share its weights. Expanders on separate
    threads run in parallel, but each must be used by one thread at a time. However the input is
    split into packets, the output without its first `delay` samples equals that of `expand`.

    Args:
        rate: The input rate, from 8000 to 192000 Hz. If it differs from `output_rate`, both must be
            multiples of 25 Hz, or of 1000 Hz for the "thesis" model.
        model: The name of a shipped model, the path of a model file or a run directory, or a
            `Model`.
        strength: The amplitude gain of the added bands, from 0 to 4.
        force: Whether to skip cutoff detection and replace the input above `cutoff`, which then
            defaults to 4000 Hz.
        output_rate: 16000, 22050, 24000, 32000, 44100 or 48000 Hz. The default is `rate`, or 16000
            if that is higher.
        cutoff: The frequency at which the input's speech ends, from 3400 to 12000 Hz. By default it
            is detected for each speaker. "telephone" and "thesis" accept at most 4200 Hz.
        packet_ms: A multiple of 10. If given, every packet must last a multiple of this time. The
            delay is then 10 ms shorter, provided that a packet is a whole number of model hops.

    Attributes:
        rate: The input rate in Hz.
        output_rate: The output rate in Hz.
        delay: The delay in output samples: 20 ms for "default" and "telephone", and 12.25 ms for
            "thesis", less 10 ms with `packet_ms`.
        packet_samples: The number of input samples in `packet_ms`, or 1 without `packet_ms`.

    Raises:
        InputError: If an argument is out of range, the model cannot be loaded, or it cannot stream
            between the two rates.
    """

    __slots__ = (
        "_channel",
        "_concealer",
        "_detector",
        "_dtype",
        "_is_in_range",
        "delay",
        "output_rate",
        "packet_samples",
        "rate",
    )

    def __init__(
        self,
        rate: int = NARROWBAND_RATE,
        *,
        model: ModelSource = "default",
        strength: float = 1.0,
        force: bool = False,
        output_rate: int | None = None,
        cutoff: float | None = None,
        packet_ms: int | None = None,
    ) -> None:
        self.rate = validate_rate(rate)
        if not NARROWBAND_RATE <= self.rate <= MAX_RATE:
            raise InputError(
                f"An Expander takes a rate of {NARROWBAND_RATE} to {MAX_RATE} Hz, not {rate}."
            )
        self.output_rate = validate_output_rate(output_rate, self.rate)
        model = load_model(model)
        cutoff = validate_cutoff(cutoff, model)
        policy = CutoffPolicy.from_options(model, self.rate, self.output_rate, cutoff, bool(force))
        packed_model = model.get_packed_model(self.rate, self.output_rate)
        self.packet_samples = 1 if packet_ms is None else _to_packet_samples(packet_ms, self.rate)
        geometry = packed_model.framing.input
        is_hop_aligned = self.packet_samples * geometry.stride % geometry.hop_points == 0
        stream = KernelStream(packed_model, is_hop_aligned=is_hop_aligned)
        self.delay = stream.delay_samples
        self._channel = ChannelExpander(stream, policy, strength)
        packed_detector = policy.get_detector(self.rate)
        self._detector = LiveDetector(packed_detector) if packed_detector else None
        self._is_in_range = load_range_check()
        self._dtype: np.dtype = _FLOAT32  # of the last packet
        self._concealer: PacketConcealer | None = None

    @property
    def strength(self) -> float:
        """The amplitude gain of the added bands, which may be set during a call.

        Setting a value outside 0 to 4 raises InputError.
        """
        return self._channel.strength

    @strength.setter
    def strength(self, value: float) -> None:
        self._channel.strength = value

    @property
    def edges(self) -> Passband | None:
        """The passband of the speech that is being expanded, or None while nothing is added.

        `upper_hz` is the upper cutoff. `lower_hz` is the lower cutoff: 0 if the low band is intact,
        and None if cutoff detection is off. `is_mirrored` is whether the input above `upper_hz`
        counts as a resampling artefact, and is replaced.
        """
        return self._channel.passband

    @property
    def telephone_share(self) -> float | None:
        """The fraction of the speech so far that was classified as telephone speech, 0 to 1.

        It is None until the detector has received speech. If cutoff detection is off, it is 0 or 1.
        """
        if self._detector:
            return self._detector.telephone_fraction
        return float(self.edges is not None and self.edges.upper_hz <= MAX_TELEPHONE_CUTOFF_HZ)

    def process(self, packet: Array) -> Array:
        """Expand the next packet. The GIL is released during the computation.

        Args:
            packet: An array of shape (n,): int16, or floats with full scale at 1. n is any multiple
                of `packet_samples`, including 0.

        Returns:
            The next output samples, with the dtype of `packet`. The output so far lasts as long as
            the input so far, to the sample.

        Raises:
            InputError: If `packet` has another type, shape or length, or a sample is not finite or
                is beyond ±1e6. The state is then unchanged, and the call can continue.
        """
        is_contiguous_vector = (
            type(packet) is np.ndarray and packet.ndim == 1 and packet.flags.c_contiguous
        )
        if not is_contiguous_vector or (
            packet.dtype is not _INT16 and packet.dtype is not _FLOAT32
        ):
            output = self.process(to_kernel_array(packet, valid_ndims=(1,)))
            self._dtype = get_native_dtype(packet)
            return output.astype(self._dtype, copy=False)
        self.validate_packet(packet)
        self._dtype = packet.dtype
        if self._concealer:
            packet = self._concealer.crossfade_packet(packet)
            if self._concealer.is_finished:
                self._concealer = None
        return self._expand_packet(packet)

    def validate_packet(self, packet: Array) -> None:
        """Check a packet without processing it.

        Args:
            packet: A contiguous int16 or float32 array of shape (n,).

        Raises:
            InputError: If `process` would reject the packet's length or its samples.
        """
        if packet.dtype is _FLOAT32 and not self._is_in_range(packet.view(_UINT8)):
            raise make_range_error()
        if len(packet) % self.packet_samples:
            raise self._make_length_error(len(packet))

    def conceal(self, count: int, dtype: DTypeLike | None = None) -> Array:
        """Generate output for lost input samples. Call it instead of `process`.

        The last pitch period is repeated, and fades to silence within 45 ms.

        Args:
            count: The number of lost samples at `rate`, from 0 to 600 s. With `packet_ms`, it
                must be a multiple of `packet_samples`.
            dtype: The output type, int16 or a float type. The default is the type of the last
                packet, or float32 before the first.

        Returns:
            As many samples as `process` returns for `count` input samples, shape (n,).

        Raises:
            InputError: If `count` or `dtype` is invalid. The state is then unchanged.
        """
        max_count = _MAX_CONCEALMENT_S * self.rate
        if not isinstance(count, Integral) or not 0 <= count <= max_count:
            raise InputError(
                f"count must be an integer from 0 to {max_count} samples "
                f"({_MAX_CONCEALMENT_S} s), not {count!r}."
            )
        count = int(count)  # a NumPy integer would overflow in the position arithmetic
        if count % self.packet_samples:
            raise self._make_length_error(count)
        try:
            empty_packet = np.zeros(0, self._dtype if dtype is None else dtype)
        except TypeError:
            raise InputError(f"dtype must be int16 or a float type, not {dtype!r}.") from None
        kernel_dtype = to_kernel_array(empty_packet, valid_ndims=(1,)).dtype
        if not count:
            return empty_packet
        if not self._concealer or self._concealer.crossfaded_samples:
            self._concealer = PacketConcealer(get_input_history(self._channel.stream), self.rate)
        packet = convert_samples(self._concealer.generate_samples(count), kernel_dtype)
        return self._expand_packet(packet).astype(get_native_dtype(empty_packet), copy=False)

    def flush(self) -> Array:
        """End the call and reset the expander, which can then process another call.

        Returns:
            The last `delay` output samples, with the dtype of the last packet.
        """
        output = self._channel.stream.flush(_INT16 if self._dtype == _INT16 else _FLOAT32)
        self.reset()
        return output.astype(self._dtype, copy=False)

    def reset(self) -> None:
        """End the call and discard its last `delay` output samples. The options are kept."""
        self._concealer = None
        self._channel.reset()
        if self._detector:
            self._detector.reset()

    def _expand_packet(self, packet: Array) -> Array:
        if self._detector and (changes := self._detector.process(packet)):
            return self._channel.process(packet, changes)
        return self._channel.stream.process(packet)

    def _make_length_error(self, sample_count: int) -> InputError:
        return InputError(
            f"With this packet_ms, packets must be whole: {self.packet_samples} samples or a "
            f"multiple, not {sample_count}."
        )


def load_kernels(model: ModelSource) -> None:
    """Compile or load every kernel that a model can need, so that no audio waits for the compiler.

    Args:
        model: The name of a shipped model, the path of a model file or a run directory, or a
            `Model`.

    Raises:
        InputError: If the model cannot be loaded.
    """
    load_stream_kernel(load_model(model).config.family)
    _load_shared_kernels()


@cache  # building their signatures takes milliseconds, and the adapters call this for each stream
def _load_shared_kernels() -> None:
    load_range_check()
    load_live_kernel()
    load_offline_kernel()


def _to_packet_samples(packet_ms: int, rate: int) -> int:
    if not isinstance(packet_ms, Real) or not packet_ms > 0 or packet_ms % PACKET_STEP_MS:
        raise InputError(f"packet_ms must be {PACKET_STEP_MS} or a multiple, not {packet_ms!r}.")
    sample_count, remainder = divmod(int(packet_ms) * rate, 1000)
    if remainder:
        raise InputError(f"packet_ms={packet_ms} is not a whole number of samples at {rate} Hz.")
    return sample_count


def make_range_error() -> InputError:
    """Create the error for samples that fail the range check."""
    return InputError(f"Samples must be finite (no NaN) and within ±{MAX_SAMPLE_MAGNITUDE:g}.")


def validate_rate(rate: object) -> int:
    """Return `rate` as an int, or raise InputError unless it is a number with an integer value."""
    if not isinstance(rate, Real) or not float(rate).is_integer():
        raise InputError(f"The rate must be a whole number of hertz, not {rate!r}.")
    return int(float(rate))


def get_native_dtype(samples: Array) -> np.dtype:
    """Return the dtype of `samples` in the machine's byte order."""
    return samples.dtype.newbyteorder("=")


def to_kernel_array(samples: Array, valid_ndims: tuple[int, ...]) -> Array:
    """Validate the user's samples, and convert them to the form that kernels read.

    Args:
        samples: A float or int16 array in any memory layout and byte order.
        valid_ndims: The accepted numbers of dimensions: (1,) or (1, 2).

    Returns:
        A C-contiguous float32 or int16 `ndarray` of the same shape, which may be a view.

    Raises:
        InputError: If `samples` has another type, dtype or number of dimensions.
    """
    if not isinstance(samples, np.ndarray):
        raise InputError(
            f"Samples must be a NumPy array, not {type(samples).__name__}. "
            "For 16-bit bytes, use np.frombuffer(data, np.int16)."
        )
    if samples.ndim not in valid_ndims:
        shapes = (
            "(n,) or (n, channels)" if 2 in valid_ndims else "(n,): use one Expander per channel"
        )
        raise InputError(f"Samples have shape {samples.shape}, and need shape {shapes}.")
    if samples.dtype.kind != "f" and get_native_dtype(samples) != _INT16:
        raise InputError(f"Samples must be floats (full scale 1) or int16, not {samples.dtype}.")
    dtype = _FLOAT32 if samples.dtype.kind == "f" else _INT16
    # `process` compares dtypes by identity, and an unpickled array's dtype is only equal.
    return np.ascontiguousarray(samples, dtype).view(dtype)
