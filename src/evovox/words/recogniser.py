"""A trained word recogniser, and its file format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from evovox.arrays import Array, Floats
from evovox.audio.formats import check_format_limits
from evovox.audio.pcm import to_float
from evovox.audio.reading import AudioReader, select_loudest_channel
from evovox.dsp.resampling import resample, resample_blocks
from evovox.errors import InputError
from evovox.permissions import PUBLIC, ReadPermissions
from evovox.storage import TensorFormat, select_by_prefix
from evovox.words.clip_recognition import detect_clip_words
from evovox.words.decoders.connected import ConnectedDecoder
from evovox.words.decoders.detection import WordDetection
from evovox.words.decoders.isolated import IsolatedDecoder
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.encoder import ENCODER_FRONT_END, WordEncoder, WordEncoderConfig
from evovox.words.features import FeatureStream, get_feature_size
from evovox.words.front_ends import FRAME_SAMPLES, SAMPLE_RATE, FrontEnd, normalise_level
from evovox.words.network import Mlp

_MAX_DURATION_S = 600
_MAX_SILENT_PEAK = 3 / 32768  # dither, or a codec's idle pattern


class RecogniserConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The header of a recogniser's file: its vocabulary and architecture."""

    words: tuple[str, ...]
    front_end: FrontEnd
    decoder: StreamingDecoder | IsolatedDecoder | ConnectedDecoder
    network: Mlp
    encoder: WordEncoderConfig | None = None


class RecognisedWord(NamedTuple):
    """A word of a recording, with its confidence from 0 to 1."""

    word: str
    confidence: float


# Version 2 only adds optional parts, so the migration from version 1 changes nothing.
_FORMAT = TensorFormat("word recogniser", 2, RecogniserConfig, (lambda _, tensors: tensors,))
_REQUIRED_TENSORS = ("genome", "mean", "scale", "log_priors")
_ENCODER_PREFIX = "encoder."


@dataclass(frozen=True, eq=False)
class Recogniser:
    """A recogniser of a small vocabulary. Create one with `load_recogniser` or `train`.

    Attributes:
        config: The vocabulary and architecture.
        genome: (parameter_count,) The network's weights.
        mean: (inputs,) Subtracted from the network's inputs.
        scale: (inputs,) Multiplies the centred inputs.
        log_priors: (outputs,) Subtracted from the network's log posteriors.
        timing: (1 + inputs,) A spotter's bias and weights for `estimate_word_ages`.
        encoder: A spotter's pretrained encoder, if it has one.

    Raises:
        InputError: The arrays do not match `config`.
    """

    config: RecogniserConfig
    genome: Floats = field(repr=False)
    mean: Floats = field(repr=False)
    scale: Floats = field(repr=False)
    log_priors: Floats = field(repr=False)
    timing: Floats | None = field(default=None, repr=False)
    encoder: WordEncoder | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        config = self.config
        if not config.words:
            raise InputError("words must not be empty")
        if self.encoder and config.front_end != ENCODER_FRONT_END:
            raise InputError(f"the encoder requires {ENCODER_FRONT_END}, not {config.front_end}")
        is_spotter = isinstance(config.decoder, StreamingDecoder)
        input_size, output_size = config.decoder.get_network_sizes(
            get_feature_size(config.front_end, self.encoder)
            if is_spotter
            else config.front_end.size,
            len(config.words),
        )
        if (config.network.sizes[0], config.network.sizes[-1]) != (input_size, output_size):
            raise InputError(
                f"the network has sizes {config.network.sizes}, but the decoder requires "
                f"{input_size} inputs and {output_size} outputs"
            )
        sizes = config.network.parameter_count, input_size, input_size, output_size
        expected_sizes = dict(zip(_REQUIRED_TENSORS, sizes, strict=True))
        if is_spotter:
            expected_sizes["timing"] = 1 + input_size
        for name, size in expected_sizes.items():
            if (shape := np.shape(getattr(self, name))) != (size,):
                raise InputError(
                    f"tensor {name!r} has shape {shape}, but the configuration requires {(size,)}"
                )

    @property
    def words(self) -> tuple[str, ...]:
        """The vocabulary."""
        return self.config.words

    @property
    def is_connected(self) -> bool:
        """Whether it recognises word strings."""
        decoder = self.config.decoder
        if isinstance(decoder, StreamingDecoder):
            return decoder.is_connected
        return isinstance(decoder, ConnectedDecoder)

    @property
    def streaming_decoder(self) -> StreamingDecoder:
        """The decoder of a spotter. For any other recogniser, access raises `InputError`."""
        if not isinstance(self.config.decoder, StreamingDecoder):
            raise InputError(
                "This recogniser was not trained to reject other speech, so it cannot be left "
                "listening to a stream. Train one with `evovox words train`."
            )
        return self.config.decoder

    def recognize(self, samples: Array, rate: int) -> list[str]:
        """Return the words of `recognize_with_confidences`, without their confidences."""
        return [word for word, _ in self.recognize_with_confidences(samples, rate)]

    def recognize_with_confidences(self, samples: Array, rate: int) -> list[RecognisedWord]:
        """Recognise the words in the loudest channel of a recording.

        Args:
            samples: (n,) or (n, channels) float or int16 samples at any level, up to ten minutes.
            rate: The sample rate in Hz.

        Returns:
            The words in order: at most one unless `is_connected`, and none for other sounds.

        Raises:
            InputError: `samples` has the wrong shape or dtype, is not finite or is too long, or
                `rate` is out of range.
        """
        columns = convert_to_columns(samples)
        if not np.isfinite(columns).all():
            raise InputError("samples must be finite, but contains NaN or infinity.")
        check_format_limits(rate, columns.shape[1])
        _check_duration(len(columns) / rate)
        is_too_short = len(columns) * SAMPLE_RATE < FRAME_SAMPLES * rate
        if is_too_short or np.ptp(columns, axis=0).max() <= 2 * _MAX_SILENT_PEAK:
            return []
        speech = normalise_level(resample(select_loudest_channel(columns), rate, SAMPLE_RATE))
        return [
            RecognisedWord(self.words[detection.word_index], detection.confidence)
            for detection in self.decode_samples(speech)
        ]

    def recognize_file(self, path: str | PathLike[str]) -> list[str]:
        """Recognise the words of an audio file.

        Raises:
            InputError: The file cannot be decoded, or is longer than ten minutes.
        """
        return self.recognize(read_speech(Path(path)), SAMPLE_RATE)

    def save(self, path: str | PathLike[str], permissions: ReadPermissions = PUBLIC) -> None:
        """Write a safetensors file atomically, readable as `permissions` allows."""
        tensors = {name: np.asarray(getattr(self, name), np.float32) for name in _REQUIRED_TENSORS}
        if self.timing is not None:
            tensors["timing"] = self.timing
        if self.encoder:  # a later release may ship a different encoder
            tensors |= {_ENCODER_PREFIX + name: x for name, x in self.encoder.tensors.items()}
        _FORMAT.save(Path(path), self.config, tensors, permissions)

    def decode_samples(self, samples: Floats) -> list[WordDetection]:
        """Decode (n,) level-normalised 8 kHz `samples`, without validating them."""
        decoder = self.config.decoder
        if isinstance(decoder, StreamingDecoder):
            return detect_clip_words(self, samples)
        return decoder.decode_samples(self.config.front_end, samples, self.classify_windows)

    def create_feature_stream(self) -> FeatureStream:
        """Create a spotter's feature stream for one channel."""
        return FeatureStream(self.config.front_end, self.encoder)

    def normalise_inputs(self, inputs: Floats) -> Floats:
        """Apply `mean` and `scale` to (windows, inputs) network inputs."""
        return (inputs - self.mean) * self.scale

    def classify_windows(self, inputs: Floats) -> Floats:
        """Map raw (windows, inputs) to (windows, outputs) log posteriors, minus `log_priors`."""
        network = self.config.network
        matrices = network.split_genome(self.genome)
        log_posteriors = network.compute_log_posteriors(matrices, self.normalise_inputs(inputs))
        return log_posteriors - self.log_priors

    def estimate_word_ages(self, inputs: Floats) -> Floats:
        """Map raw (windows, inputs) to the (windows,) steps since the start of the word in each."""
        assert self.timing is not None
        return self.timing[0] + inputs @ self.timing[1:]


def load_recogniser(path: str | PathLike[str]) -> Recogniser:
    """Load a recogniser.

    Args:
        path: A model file, or a run directory that contains `model.safetensors`.

    Raises:
        InputError: The file is missing, damaged, of another format or from a newer release.
    """
    path = Path(path, "model.safetensors") if Path(path).is_dir() else Path(path)
    config, tensors = _FORMAT.load(path)
    arrays = {name: x for name, x in tensors.items() if not name.startswith(_ENCODER_PREFIX)}
    encoder_tensors = select_by_prefix(tensors, _ENCODER_PREFIX)
    try:
        encoder = WordEncoder(config.encoder, encoder_tensors) if config.encoder else None
        return Recogniser(config, **arrays, encoder=encoder)
    except (InputError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error})") from None


def convert_to_columns(samples: Array) -> Floats:
    """Return (n,) or (n, channels) float or int16 `samples` as (frames, channels) float32.

    Raises:
        InputError: `samples` has another shape or dtype.
    """
    samples = np.asarray(samples)
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        raise InputError(
            "samples must be floats or int16, of shape (n,) or (n, channels), "
            f"not {samples.dtype} of shape {samples.shape}."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        return to_float(samples[:, None] if samples.ndim == 1 else samples).astype(np.float32)


def read_speech(path: Path) -> Floats:
    """Read the loudest channel of an audio file as (n,) 8 kHz samples.

    Raises:
        InputError: The file cannot be decoded, or is longer than ten minutes.
    """
    with AudioReader(path) as reader:
        speech = collect_speech(reader.read_blocks(), reader.rate, path)
    reader.emit_warnings()
    return speech


def collect_speech(blocks: Iterable[Floats], rate: int, source_name: str | Path) -> Floats:
    """Collect the loudest channel of a stream as (n,) 8 kHz samples.

    Args:
        blocks: (frames, channels) Blocks of samples.
        rate: Their sample rate in Hz.
        source_name: Identifies the stream in error messages.

    Raises:
        InputError: The stream is longer than ten minutes.
    """
    resampled_blocks = []
    frame_count = 0
    for block in resample_blocks(blocks, rate, SAMPLE_RATE):
        resampled_blocks.append(block)
        frame_count += len(block)
        _check_duration(frame_count / SAMPLE_RATE, f"{source_name}: ")
    if not frame_count:
        return np.zeros(0, np.float32)
    return select_loudest_channel(np.concatenate(resampled_blocks))


def _check_duration(duration_s: float, message_prefix: str = "") -> None:
    if duration_s > _MAX_DURATION_S:
        raise InputError(
            f"{message_prefix}the recognisers accept recordings of up to {_MAX_DURATION_S // 60} "
            "minutes. `words spot` accepts any length."
        )
