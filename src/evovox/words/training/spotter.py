"""Trains a spotter: a recogniser that rejects other speech, and so can run on a stream."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from evovox.arrays import Floats, Rng
from evovox.progress import Progress
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.encoder import ENCODER_FRONT_END, load_default_encoder
from evovox.words.features import get_feature_size
from evovox.words.network import Mlp
from evovox.words.recogniser import Recogniser, RecogniserConfig
from evovox.words.step_stream import STEP_SAMPLES
from evovox.words.training.augmentation import (
    RecordingSimulator,
    SimulatedRecording,
    SpotterExamples,
    concatenate_examples,
)
from evovox.words.training.background import BackgroundAudio
from evovox.words.training.backprop import (
    BackpropConfig,
    LabelledData,
    compute_input_scale,
    train_networks,
)
from evovox.words.training.corpus import CorpusSplit
from evovox.words.training.endpoints import locate_isolated_words
from evovox.words.training.isolated import IsolatedSettings, estimate_long_word_samples
from evovox.words.training.labelled_audio import (
    LabelledAudio,
    create_coded_copies,
    locate_connected_words,
)
from evovox.words.training.thresholds import (
    SpotterEvaluation,
    calibrate_thresholds,
    compute_posteriors,
    evaluate_spotter,
)

_STEPS_BEFORE_WORD = 10
_STEPS_AFTER_WORD = 3  # plus the encoder's lag
_CONNECTED_STATES_PER_WORD = 4
_CONNECTED_HISTORY_STEPS = 5  # with a longer history, the network memorises the training strings
# Amounts per unit of `IsolatedSettings.recordings`:
_WORD_RATIO = 0.6
_HARD_NEGATIVE_RATIO = 0.25
_BACKGROUND_RATIO_S = 0.5
_HELD_OUT_WORD_RATIO = 0.06
_HELD_OUT_BACKGROUND_RATIO_S = 0.3
_MAX_SIMULATIONS_PER_WORD = 60
_ROUND_COUNT = 3  # the rounds divide the iterations, and each starts at the initial learning rate
_MAX_MINED_FRACTION = 0.15  # of the examples, which hard background windows may replace per round
_MIN_MINED_POSTERIOR = 0.05  # of all words together


class TrainedSpotter(NamedTuple):
    """A spotter, and the held-out evaluation that selected its thresholds."""

    recogniser: Recogniser
    evaluation: SpotterEvaluation


def train_spotter(
    words: tuple[str, ...],
    split: CorpusSplit,
    backgrounds: tuple[BackgroundAudio, BackgroundAudio],
    settings: IsolatedSettings,
    rng: Rng,
    progress: Progress,
) -> TrainedSpotter:
    """Train a spotter with hard-negative mining, and calibrate its thresholds.

    Args:
        words: The vocabulary.
        split: The utterances; the test ones are unused. If any has several words, the spotter
            recognises connected words.
        backgrounds: The training and the held-out audio to reject.
        settings: The architecture, the amount of simulated audio and the optimiser.
        rng: The source of randomness.
        progress: Receives progress updates.

    Raises:
        InputError: The words are too long, or an utterance is too short for its transcript.
    """
    training_audio, validation_audio = _locate_words(split, len(words), progress)
    recogniser = _initialise_spotter(words, training_audio, settings, rng)
    word_count = sum(len(audio.spans) for audio in training_audio)
    training_audio += create_coded_copies(training_audio)
    training, held_out = (
        RecordingSimulator(recogniser, audio, background, background.sample_scenes(rng))
        for audio, background in zip((training_audio, validation_audio), backgrounds, strict=True)
    )

    size = settings.recordings
    word_count = min(int(_WORD_RATIO * size), _MAX_SIMULATIONS_PER_WORD * word_count + 500)
    progress.start_task("Simulating recordings", word_count + _HARD_NEGATIVE_RATIO * size)
    batches = []
    for recording in training.simulate_words(word_count, rng):
        batches.append(training.sample_examples(recording, rng))
        progress.advance(len(recording.spans))
    negatives = []
    for recording in training.simulate_hard_negatives(int(_HARD_NEGATIVE_RATIO * size), rng):
        negatives.append(recording)
        progress.advance()
    progress.start_task("Simulating background speech", None)
    negatives += training.simulate_background(_BACKGROUND_RATIO_S * size, rng)
    batches += [training.sample_examples(recording, rng) for recording in negatives]
    examples = concatenate_examples(batches)
    held_out_words = list(held_out.simulate_words(int(_HELD_OUT_WORD_RATIO * size), rng))
    held_out_background = list(
        held_out.simulate_background(_HELD_OUT_BACKGROUND_RATIO_S * size, rng)
    )

    progress.start_task("Training", _ROUND_COUNT)
    subset = examples.inputs[::7]
    # The encoder's outputs are ordered by variance, which a common scale preserves.
    std = np.full_like(subset[0], subset.std()) if recogniser.encoder else subset.std(axis=0)
    recogniser = replace(
        recogniser,
        mean=subset.mean(axis=0),
        scale=compute_input_scale(std),
        timing=_fit_word_age_regression(examples),
    )
    round_config = msgspec.structs.replace(
        settings.learning,
        decay=settings.learning.decay**_ROUND_COUNT,
        max_iterations=-(-settings.learning.max_iterations // _ROUND_COUNT),
    )
    for round_index in range(_ROUND_COUNT):
        if round_index:
            _mine_hard_negatives(recogniser, negatives, examples, rng)
        recogniser = _train_round(recogniser, examples, round_config, rng)
        progress.advance()
    progress.start_task("Selecting the threshold", None)
    evaluation = evaluate_spotter(recogniser, held_out_words, held_out_background)
    return TrainedSpotter(calibrate_thresholds(recogniser, evaluation), evaluation)


def _locate_words(
    split: CorpusSplit, vocabulary_size: int, progress: Progress
) -> tuple[list[LabelledAudio], list[LabelledAudio]]:
    """Return the labelled training audio and validation audio."""
    utterances = split.training + split.validation
    if all(len(utterance.words) == 1 for utterance in utterances):
        segments = [[audio] for audio in locate_isolated_words(utterances)]
    else:
        progress.start_task("Aligning transcripts", None)
        segments = locate_connected_words(utterances, vocabulary_size)
    training_count = len(split.training)
    return list(chain(*segments[:training_count])), list(chain(*segments[training_count:]))


def _initialise_spotter(
    words: tuple[str, ...], recordings: list[LabelledAudio], settings: IsolatedSettings, rng: Rng
) -> Recogniser:
    encoder = load_default_encoder() if settings.uses_encoder else None
    front_end = ENCODER_FRONT_END if encoder else settings.front_end
    is_connected = any(len(audio.spans) > 1 for audio in recordings)
    after_steps = _STEPS_AFTER_WORD + (encoder.config.lag_steps if encoder else 0)
    lengths = [span.end - span.start for audio in recordings for span in audio.spans]
    word_steps = int(estimate_long_word_samples(lengths) / STEP_SAMPLES)
    history_steps = _CONNECTED_HISTORY_STEPS if is_connected else _STEPS_BEFORE_WORD + word_steps
    decoder = StreamingDecoder(
        window_steps=history_steps + after_steps,
        slice_count=min(settings.slice_count, history_steps + after_steps),
        after_steps=after_steps,
        states_per_word=_CONNECTED_STATES_PER_WORD if is_connected else 1,
    )
    feature_size = get_feature_size(front_end, encoder)
    input_size, output_size = decoder.get_network_sizes(feature_size, len(words))
    network = Mlp((input_size, *settings.hidden_sizes, output_size), settings.activation)
    return Recogniser(
        RecogniserConfig(words, front_end, decoder, network, encoder.config if encoder else None),
        network.sample_genome(rng),
        mean=np.zeros(input_size, np.float32),
        scale=np.ones(input_size, np.float32),
        log_priors=np.zeros(output_size, np.float32),
        timing=np.zeros(1 + input_size, np.float32),
        encoder=encoder,
    )


def _fit_word_age_regression(examples: SpotterExamples) -> Floats:
    """Return the bias and weights of a ridge regression of word ages on windows."""
    has_age = ~np.isnan(examples.word_ages)
    inputs = examples.inputs[has_age]
    ages = examples.word_ages[has_age]
    mean = inputs.mean(axis=0)
    scatter = ((inputs - mean).T @ (inputs - mean)).astype(float)
    ridge = 0.05 * np.diag(np.diag(scatter) + 1)
    weights = np.linalg.solve(scatter + ridge, (ages - ages.mean()) @ inputs)
    return np.append(ages.mean() - mean @ weights, weights).astype(np.float32)


def _train_round(
    recogniser: Recogniser, examples: SpotterExamples, config: BackpropConfig, rng: Rng
) -> Recogniser:
    data = LabelledData.from_inputs(recogniser.normalise_inputs(examples.inputs), examples.labels)
    # Early stopping uses training data: mining raises the held-out loss but cuts false alarms.
    validation = data.subsample_examples(32)
    network = recogniser.config.network
    result = train_networks(network, recogniser.genome[None], data, validation, config, rng)
    return replace(recogniser, genome=result.genomes[0])


def _mine_hard_negatives(
    recogniser: Recogniser, negatives: list[SimulatedRecording], examples: SpotterExamples, rng: Rng
) -> None:
    """Overwrite the easiest negative `examples` with windows of `negatives` that resemble words."""
    decoder = recogniser.streaming_decoder
    windows = []
    for recording in negatives:
        posteriors, _ = compute_posteriors(recogniser, recording)
        word_posteriors = posteriors[:, : -decoder.filler_count].sum(axis=1)
        steps = np.flatnonzero(word_posteriors > _MIN_MINED_POSTERIOR)
        last_steps = recording.first_step + steps - decoder.smoothing_steps // 2
        windows.append(decoder.extract_windows(recording.vectors, last_steps))
    max_count = int(_MAX_MINED_FRACTION * len(examples.labels))
    hard_inputs = rng.permutation(np.concatenate(windows))[:max_count]
    rows = np.flatnonzero(examples.labels == len(recogniser.log_priors) - 1)
    negative_scores = recogniser.classify_windows(examples.inputs[rows])[:, -1]
    easiest_rows = rows[np.argsort(-negative_scores)][: len(hard_inputs)]
    examples.inputs[easiest_rows] = hard_inputs[: len(easiest_rows)]
