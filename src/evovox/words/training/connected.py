"""Trains, on a fixed alignment, the hybrid recogniser that evaluates a front end."""

from collections.abc import Callable

import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.words.decoders.connected import SILENCE_STATE, ConnectedDecoder
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, FrontEnd, normalise_level
from evovox.words.network import Mlp
from evovox.words.recogniser import Recogniser, RecogniserConfig
from evovox.words.training.alignment import align_utterances
from evovox.words.training.backprop import (
    BackpropConfig,
    LabelledData,
    compute_input_scale,
    train_networks,
)
from evovox.words.training.corpus import CorpusSplit
from evovox.words.training.examples import perturb_speed, sample_quiet_scene

DECODER = ConnectedDecoder()
_HIDDEN_SIZE = 128
_BACKPROP_CONFIG = BackpropConfig(
    learning_rate=0.004, decay=0.7, batch_size=256, max_batches=160, max_iterations=5, dropout=0.1
)
_MAX_AUGMENTED_COPIES = 2  # of each recording, at another speed and in a little noise
_MAX_AUGMENTED_FRAMES = 400_000  # 200 MB per worker
_MAX_VALIDATION_FRAMES = 8000
_SILENCE_STRIDE = 3  # silence is half of a corpus and easy to classify, so it is subsampled
_NOISE_RECORDINGS_PER_UTTERANCE = 0.04

_AlignedRecording = tuple[Floats, Ints]  # samples, and each frame's state


def extract_aligned_frames(
    recordings: list[_AlignedRecording], front_end: Callable[[Floats], Floats]
) -> LabelledData:
    """Apply `front_end` to pairs of samples and frame states, and subsample their silence.

    Returns:
        The concatenated features, not standardised, with each recording padded with its context.
        The label of an example is its target state.
    """
    features = np.concatenate([DECODER.prepare_features(front_end(x), x) for x, _ in recordings])
    states = np.concatenate(
        [np.pad(path, DECODER.context_frames, constant_values=-1) for _, path in recordings]
    )
    is_on_stride = np.arange(len(states)) % _SILENCE_STRIDE == 0
    is_example = (states > SILENCE_STATE) | ((states == SILENCE_STATE) & is_on_stride)
    return LabelledData(features, np.flatnonzero(is_example), states[is_example])


def build_aligned_recordings(
    split: CorpusSplit, vocabulary_size: int, rng: Rng
) -> tuple[list[_AlignedRecording], list[_AlignedRecording]]:
    """Align a corpus, and augment its training utterances.

    Returns:
        The training and the validation recordings, as pairs of (n,) samples and (frames,) states.
        The training ones include noise, and up to two augmented copies, as memory allows.

    Raises:
        InputError: An utterance is too short for its transcript.
    """
    utterances = split.training + split.validation
    paths = align_utterances(utterances, DECODER, vocabulary_size)
    recordings = [(u.samples, path) for u, path in zip(utterances, paths, strict=True)]
    training = recordings[: len(split.training)]
    scene = sample_quiet_scene(rng)
    frame_count = sum(len(path) for _, path in training)
    for samples, path in training * min(
        _MAX_AUGMENTED_COPIES, _MAX_AUGMENTED_FRAMES // frame_count
    ):
        speed = rng.uniform(0.88, 1.12)
        copy = normalise_level(scene.simulate_recording(perturb_speed(samples, speed), rng))
        source_frames = np.rint(np.arange(len(copy) // HOP_SAMPLES + 1) * speed).astype(int)
        training.append((copy, path[np.minimum(source_frames, len(path) - 1)]))
    silence = np.full(SAMPLE_RATE // HOP_SAMPLES + 1, SILENCE_STATE)
    for _ in range(int(_NOISE_RECORDINGS_PER_UTTERANCE * len(training)) + 8):
        training.append((normalise_level(scene.sample_noise(SAMPLE_RATE, rng)), silence))
    return training, recordings[len(split.training) :]


def train_connected(
    words: tuple[str, ...],
    front_end: FrontEnd,
    training: LabelledData,
    validation: LabelledData,
    rng: Rng,
) -> tuple[Recogniser, float]:
    """Train a small hybrid recogniser on the result of `extract_aligned_frames` for `front_end`.

    Returns:
        The recogniser, and its cross-entropy per validation frame, in nats.
    """
    input_size, output_size = DECODER.get_network_sizes(front_end.size, len(words))
    network = Mlp((input_size, _HIDDEN_SIZE, output_size))
    subset = training.features[training.rows[::5]]
    mean = subset.mean(axis=0)
    scale = compute_input_scale(subset.std(axis=0))
    training_data, validation_data = (
        LabelledData((frames.features - mean) * scale, frames.rows, frames.labels)
        for frames in (training, validation)
    )
    stride = -(-len(validation.rows) // _MAX_VALIDATION_FRAMES)
    validation_data = validation_data.subsample_examples(stride)
    genomes = network.sample_genome(rng)[None]
    result = train_networks(network, genomes, training_data, validation_data, _BACKPROP_CONFIG, rng)
    state_counts = np.bincount(training.labels, minlength=output_size) + 1
    log_priors = np.log(state_counts / state_counts.sum(), dtype=np.float32)
    mean, scale = (np.tile(x, 2 * DECODER.context_frames + 1) for x in (mean, scale))
    config = RecogniserConfig(words, front_end, DECODER, network)
    return Recogniser(config, result.genomes[0], mean, scale, log_priors), float(result.losses[0])
