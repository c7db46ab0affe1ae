"""Forced alignment from transcripts alone: a flat start, then Viterbi training of Gaussians."""

import numpy as np

from evovox.arrays import Floats, Ints
from evovox.errors import InputError
from evovox.words.decoders.connected import SILENCE_STATE, ConnectedDecoder
from evovox.words.front_ends import MfccFrontEnd, compute_frame_powers
from evovox.words.training.corpus import Utterance

_ITERATION_COUNT = 16
_TIED_VARIANCE_ITERATIONS = 6  # at first, per-state variances would only reinforce the flat start
_VARIANCE_PRIOR_FRAMES = 50  # the weight of the pooled variance in each state's variance
_SPEECH_RANGE_DB = 22  # below the loudest frame
_MAX_ACTIVE_NODES = 2048  # about 150 words


def align_utterances(
    utterances: list[Utterance], decoder: ConnectedDecoder, vocabulary_size: int
) -> list[Ints]:
    """Align utterances with their transcripts.

    Args:
        utterances: The utterances, on which the acoustic model is also trained.
        decoder: Defines the states of each word.
        vocabulary_size: The number of distinct words.

    Returns:
        For each utterance, the (frames,) state of each 10 ms frame.

    Raises:
        InputError: An utterance has fewer frames than its transcript has states.
    """
    features = [_compute_features(utterance.samples) for utterance in utterances]
    all_features = np.concatenate(features)
    _, state_count = decoder.get_network_sizes(1, vocabulary_size)
    paths = [_create_flat_start(utterance, decoder) for utterance in utterances]
    lattices = [decoder.build_transcript_lattice(utterance.words) for utterance in utterances]
    for iteration in range(_ITERATION_COUNT):
        is_variance_tied = iteration < _TIED_VARIANCE_ITERATIONS
        weights = _fit_gaussians(all_features, np.concatenate(paths), state_count, is_variance_tied)
        for index, lattice in enumerate(lattices):
            scores = _expand_quadratic(features[index]) @ weights
            nodes = lattice.find_best_path(scores, _MAX_ACTIVE_NODES)
            if nodes is None:
                utterance = utterances[index]
                raise InputError(
                    f"{utterance.name}: too short for the {len(utterance.words)} words of its "
                    "transcript"
                )
            paths[index] = lattice.states[nodes]
    return paths


def _compute_features(samples: Floats) -> Floats:
    """Compute mean-normalised MFCCs with their deltas and delta-deltas."""
    mfccs = ConnectedDecoder(context_frames=2).prepare_features(MfccFrontEnd()(samples), samples)
    deltas = (mfccs[3:-1] - mfccs[1:-3] + 2 * (mfccs[4:] - mfccs[:-4])) / 10
    return np.hstack([mfccs[2:-2], deltas, np.gradient(deltas, axis=0)])


def _create_flat_start(utterance: Utterance, decoder: ConnectedDecoder) -> Ints:
    """Divide the speech frames equally among the transcript's states."""
    powers = compute_frame_powers(utterance.samples)
    is_loud = powers > powers.max() * 10 ** (-_SPEECH_RANGE_DB / 10)
    is_speech = np.convolve(is_loud, np.ones(7))[3:-3] > 0
    states = np.concatenate([decoder.get_word_states(index) for index in utterance.words])
    path = np.full(len(powers), SILENCE_STATE)
    path[is_speech] = states[np.arange(is_speech.sum()) * len(states) // is_speech.sum()]
    return path


def _expand_quadratic(features: Floats) -> Floats:
    return np.hstack([features**2, features, np.ones((len(features), 1), features.dtype)])


def _fit_gaussians(
    features: Floats, states: Ints, state_count: int, is_variance_tied: bool
) -> Floats:
    """Fit diagonal Gaussians, as weights that map `_expand_quadratic` to log likelihoods."""
    counts = np.bincount(states, minlength=state_count)[:, None]
    sums, square_sums = (
        np.array([np.bincount(states, column, state_count) for column in values.T]).T
        for values in (features, features**2)
    )
    means = sums / (counts + 1)
    scatter = square_sums - counts * means**2
    pooled_variance = scatter.sum(axis=0) / len(features) + 1e-4
    if is_variance_tied:
        variances = np.broadcast_to(pooled_variance, means.shape)
    else:
        prior_scatter = _VARIANCE_PRIOR_FRAMES * pooled_variance
        variances = (scatter + prior_scatter) / (counts + _VARIANCE_PRIOR_FRAMES)
    offsets = -0.5 * (np.log(variances) + means**2 / variances).sum(axis=1, keepdims=True)
    return np.hstack([-0.5 / variances, means / variances, offsets]).T.astype(np.float32)
