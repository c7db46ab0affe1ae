"""The settings of a new recogniser, and the training of Spalanzani's isolated-word classifier."""

from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Rng
from evovox.config import PositiveInt, Settings
from evovox.errors import InputError
from evovox.progress import Progress
from evovox.words.decoders.isolated import IsolatedDecoder
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, FrontEnd, MelFrontEnd
from evovox.words.network import HiddenActivation, LayerSize, Mlp
from evovox.words.recogniser import Recogniser, RecogniserConfig
from evovox.words.training.backprop import (
    BackpropConfig,
    LabelledData,
    compute_input_scale,
    train_networks,
)
from evovox.words.training.corpus import CorpusSplit
from evovox.words.training.examples import (
    sample_quiet_scene,
    simulate_isolated_examples,
    trim_silence,
)

_MAX_WORD_S = 4
_VALIDATION_RECORDING_COUNT = 1000


class IsolatedSettings(Settings, frozen=True):
    """The settings for training a recogniser: the `[recogniser]` table of a recipe.

    Attributes:
        front_end: The features.
        slice_count: The number of slices in a window.
        hidden_sizes: The sizes of the hidden layers.
        activation: The hidden layers' activation.
        rejects: Whether to train a spotter. Otherwise any sound is classified as a word.
        recordings: The approximate number of recordings to simulate.
        learning: The optimiser's settings.
        encoder: Whether a spotter uses the pretrained encoder instead of the default `front_end`.
    """

    front_end: FrontEnd = MelFrontEnd()
    slice_count: Annotated[int, msgspec.Meta(ge=1, le=64)] = msgspec.field(
        default=14, name="slices"
    )
    hidden_sizes: Annotated[tuple[LayerSize, ...], msgspec.Meta(max_length=6)] = msgspec.field(
        default=(256, 128), name="hidden"
    )
    activation: HiddenActivation = "relu"
    rejects: bool = True
    recordings: PositiveInt = 12_000
    learning: BackpropConfig = BackpropConfig(
        decay=0.8, max_iterations=9, dropout=0.3, weight_decay=0.2
    )
    encoder: bool = True

    @property
    def uses_encoder(self) -> bool:
        """Whether `encoder` is set and `front_end` is the default."""
        return self.encoder and self.front_end == MelFrontEnd()


def trim_split(split: CorpusSplit) -> CorpusSplit:
    """Return `split` with the leading and trailing silence of every utterance removed."""
    return CorpusSplit(
        *([replace(u, samples=trim_silence(u.samples)) for u in subset] for subset in split)
    )


def train_isolated(
    words: tuple[str, ...],
    split: CorpusSplit,
    settings: IsolatedSettings,
    rng: Rng,
    progress: Progress,
) -> Recogniser:
    """Train a recogniser with an `IsolatedDecoder` on the one-word utterances of `split`.

    Raises:
        InputError: The words are too long.
    """
    split = trim_split(split)
    word_samples = estimate_long_word_samples([len(u.samples) for u in split.training])
    window_frames = max(int(1.1 * word_samples / HOP_SAMPLES), 2 * settings.slice_count)
    decoder = IsolatedDecoder(window_frames, settings.slice_count, settings.rejects)
    input_size, output_size = decoder.get_network_sizes(settings.front_end.size, len(words))
    network = Mlp((input_size, *settings.hidden_sizes, output_size), settings.activation)
    config = RecogniserConfig(words, settings.front_end, decoder, network)
    scene = sample_quiet_scene(rng)

    progress.start_task("Simulating recordings", None)
    recording_count = min(settings.recordings, 40 * len(split.training) + 1000)
    inputs, labels = simulate_isolated_examples(config, split.training, scene, recording_count, rng)
    validation_inputs, validation_labels = simulate_isolated_examples(
        config, split.validation, scene, _VALIDATION_RECORDING_COUNT, rng
    )
    mean = inputs.mean(axis=0)
    scale = compute_input_scale(inputs.std(axis=0))
    progress.start_task("Training", None)
    training = LabelledData.from_inputs((inputs - mean) * scale, labels)
    validation = LabelledData.from_inputs((validation_inputs - mean) * scale, validation_labels)
    genomes = network.sample_genome(rng)[None]
    result = train_networks(network, genomes, training, validation, settings.learning, rng)
    return Recogniser(config, result.genomes[0], mean, scale, np.zeros(output_size, np.float32))


def estimate_long_word_samples(lengths: list[int]) -> float:
    """Return the 90th percentile of word `lengths`, in 8 kHz samples.

    Raises:
        InputError: It is above 4 s.
    """
    length = float(np.percentile(lengths, 90))
    if length > _MAX_WORD_S * SAMPLE_RATE:
        raise InputError(
            f"One-word recordings contain {length / SAMPLE_RATE:.1f} s of sound, but the maximum "
            f"is {_MAX_WORD_S} s. Cut them to one word per file, or list all the words in a .txt "
            "beside each."
        )
    return length
