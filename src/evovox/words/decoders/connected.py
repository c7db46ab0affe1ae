"""Decodes connected words with whole-word hidden Markov models on a network's posteriors."""

from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.config import Settings
from evovox.dsp.viterbi import Lattice
from evovox.words.decoders.detection import WordDetection
from evovox.words.front_ends import FrontEnd, compute_frame_powers
from evovox.words.network import stack_context

SILENCE_STATE = 0  # the words' states follow, in vocabulary order
_MAX_BATCH_FRAMES = 4096
_SPEECH_RANGE_DB = 30  # below the loudest frame


class ConnectedDecoder(Settings, frozen=True, tag_field="kind", tag="connected"):
    """The offline decoder of the hybrid recogniser that `words search` trains.

    Attributes:
        states_per_word: The length of each word's left-to-right model.
        context_frames: The frames on each side of the one that the network classifies.
        word_cost: The insertion penalty in log likelihood. Without it, noise decodes as words.
    """

    states_per_word: Annotated[int, msgspec.Meta(ge=2, le=32)] = 12
    context_frames: Annotated[int, msgspec.Meta(ge=0, le=50)] = msgspec.field(
        default=8, name="context"
    )
    word_cost: float = 45.0

    def get_network_sizes(self, feature_size: int, vocabulary_size: int) -> tuple[int, int]:
        """Return the network's input and output sizes."""
        input_size = (2 * self.context_frames + 1) * feature_size
        return input_size, 1 + vocabulary_size * self.states_per_word

    def get_word_states(self, word_index: int) -> Ints:
        """Return the (states_per_word,) state indices of a word."""
        return 1 + word_index * self.states_per_word + np.arange(self.states_per_word)

    def build_transcript_lattice(self, word_indices: Sequence[int]) -> Lattice:
        """Build the left-to-right lattice of a word sequence, with optional silence around each."""
        chains = [np.append(self.get_word_states(index), SILENCE_STATE) for index in word_indices]
        states = np.concatenate([[SILENCE_STATE], *chains])
        nodes = np.arange(len(states))
        pauses = np.flatnonzero(states == SILENCE_STATE)[1:-1]
        arcs = np.vstack(
            [np.column_stack([nodes[:-1], nodes[1:]]), np.column_stack([pauses - 1, pauses + 1])]
        )
        return Lattice(states, arcs, np.zeros(len(arcs)), nodes[:2], nodes[[-1, -2]])

    def build_word_loop(self, vocabulary_size: int) -> Lattice:
        """Build the lattice of all word sequences. Its node indices equal its state indices."""
        chains = np.array([self.get_word_states(index) for index in range(vocabulary_size)])
        entries = np.append(SILENCE_STATE, chains[:, 0])
        exits = np.append(SILENCE_STATE, chains[:, -1])
        within_words = np.column_stack([chains[:, :-1].ravel(), chains[:, 1:].ravel()])
        between_words = np.column_stack([exits.repeat(len(entries)), np.tile(entries, len(exits))])
        # The cost applies on leaving a word, and every path ends in silence, so that a word at the
        # first frame incurs it too.
        exit_costs = self.word_cost * (between_words[:, 0] != SILENCE_STATE)
        return Lattice(
            states=np.arange(1 + chains.size),
            arcs=np.vstack([within_words, between_words]),
            costs=np.append(np.zeros(len(within_words)), exit_costs),
            start_nodes=entries,
            end_nodes=entries[:1],
        )

    def find_word_spans(self, state_path: Ints) -> list[tuple[int, int, int]]:
        """Return the word index, first frame and exclusive end frame of each word on a path."""
        word_indices, positions = np.divmod(state_path - 1, self.states_per_word)
        is_silence = state_path == SILENCE_STATE
        is_start = ~is_silence & (positions == 0) & (np.diff(state_path, prepend=-1) != 0)
        boundaries = np.append(np.flatnonzero(is_start | is_silence), len(state_path))
        starts = np.flatnonzero(is_start)
        ends = boundaries[np.searchsorted(boundaries, starts, "right")]
        return list(zip(word_indices[starts].tolist(), starts.tolist(), ends.tolist(), strict=True))

    def prepare_features(self, frames: Floats, samples: Floats) -> Floats:
        """Subtract the mean speech frame, which removes the microphone's response, and pad.

        Args:
            frames: (frames, features) A front end's output.
            samples: (n,) The 8 kHz samples that it was computed from.

        Returns:
            (frames + 2 * context_frames, features) Normalised features.
        """
        powers = compute_frame_powers(samples)
        mean = frames[powers >= powers.max() * 10 ** (-_SPEECH_RANGE_DB / 10)].mean(axis=0)
        padding = (self.context_frames, self.context_frames), (0, 0)
        return np.pad(frames - mean, padding, mode="edge")

    def decode_features(
        self, features: Floats, classify: Callable[[Floats], Floats]
    ) -> list[WordDetection]:
        """Decode the output of `prepare_features`, with `classify` as in `decode_samples`."""
        rows = np.arange(self.context_frames, len(features) - self.context_frames)
        batches = np.array_split(rows, -(-len(rows) // _MAX_BATCH_FRAMES))
        scores = np.concatenate(
            [classify(stack_context(features, batch, self.context_frames)) for batch in batches]
        )
        lattice = self.build_word_loop((scores.shape[1] - 1) // self.states_per_word)
        path = lattice.find_best_path(np.pad(scores, ((0, 1), (0, 0))))
        assert path is not None  # a path of silence exists for any length
        detections = []
        for word_index, start, end in self.find_word_spans(path):
            likelihoods = np.exp(scores[start:end] - scores[start:end].max(axis=1, keepdims=True))
            word_likelihoods = likelihoods[:, self.get_word_states(word_index)].sum(axis=1)
            confidence = (word_likelihoods / likelihoods.sum(axis=1)).mean()
            detections.append(WordDetection(word_index, float(confidence)))
        return detections

    def decode_samples(
        self, front_end: FrontEnd, samples: Floats, classify: Callable[[Floats], Floats]
    ) -> list[WordDetection]:
        """Decode the word sequence of a recording.

        Args:
            front_end: The recogniser's front end.
            samples: (n,) Level-normalised 8 kHz samples.
            classify: Maps (frames, inputs) to (frames, states) scaled log likelihoods.
        """
        return self.decode_features(self.prepare_features(front_end(samples), samples), classify)
