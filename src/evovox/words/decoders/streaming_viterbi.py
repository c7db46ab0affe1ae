"""Decodes connected words from a stream of posteriors, by Viterbi search with token passing.

Each word is a left-to-right chain of nodes, and one last filler node models everything else. Each
node has a token, which describes the current and the previous word on the best path to that node.
"""

from functools import cache
from typing import Protocol

import numpy as np

from evovox.arrays import Array, Floats
from evovox.dsp.viterbi import IncomingArcs, find_first_maximum, select_best_arc
from evovox.jit.decorators import jit_inline, jit_kernel
from evovox.words.decoders.detection import WordDetection
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.step_stream import STEP_S

_WORD_INSERTION_COST = 2.0  # in log posterior; without it, a long word is detected twice
_PAUSE_OUTPUT = -2
_OTHER_SOUND_OUTPUT = -1
# Connected words resemble background speech. That should lower their confidence, not delete them.
_OTHER_SOUND_WEIGHT = 0.02
_MIN_STABLE_STEPS = 2  # after its end, for which a word must remain on the best path
_CONTEXT_STEPS = 30
_POSTERIOR_FLOOR = 1e-6


class _Token(Protocol):
    start_step: int  # of the current word
    posterior_sum: float  # of the current word, since `start_step`
    last_word_index: int
    last_start_step: int
    last_end_step: int
    last_posterior_sum: float


_TOKEN_DTYPE = np.dtype(list(_Token.__annotations__.items()))


class StreamingViterbi:
    """A search that emits each connected word two steps after its end.

    Args:
        decoder: The spotter's decoder, with `states_per_word` above 1.
        threshold: The minimum confidence of an emitted word.
    """

    def __init__(self, decoder: StreamingDecoder, threshold: float) -> None:
        self._decoder = decoder
        self._threshold = threshold
        self._totals: Floats = np.zeros(0)  # the first posteriors give the node count
        self._tokens: Array = np.zeros(0, _TOKEN_DTYPE)
        self._step_count = 0
        self._emitted_end_step = 0
        self._recent_other_sound: Floats = np.zeros(_CONTEXT_STEPS)

    def push(self, posteriors: Floats, _word_ages: Floats) -> list[WordDetection]:
        """Return the words that the next (steps, outputs) `posteriors` complete."""
        other_sound = np.append(self._recent_other_sound, posteriors[:, _OTHER_SOUND_OUTPUT])
        self._recent_other_sound = other_sound[-_CONTEXT_STEPS:]
        filler = (
            posteriors[:, _PAUSE_OUTPUT] + _OTHER_SOUND_WEIGHT * posteriors[:, _OTHER_SOUND_OUTPUT]
        )
        emissions = np.column_stack([posteriors[:, :_PAUSE_OUTPUT], filler]).astype(np.float32, "C")
        node_count = emissions.shape[1]
        if not len(self._tokens):
            self._totals = np.append(np.full(node_count - 1, -np.inf), 0)
            self._tokens = np.zeros(node_count, _TOKEN_DTYPE)
        states_per_word = self._decoder.states_per_word
        best_tokens = np.empty(len(emissions), _TOKEN_DTYPE)
        _pass_tokens(
            emissions,
            _build_word_loop(node_count, states_per_word),
            states_per_word,
            self._step_count,
            self._totals,
            self._tokens,
            best_tokens,
        )
        steps = self._step_count + np.arange(len(best_tokens))
        self._step_count += len(best_tokens)
        is_new = best_tokens["last_end_step"] > self._emitted_end_step
        is_stable = steps - best_tokens["last_end_step"] >= _MIN_STABLE_STEPS
        detections = []
        for row in np.flatnonzero(is_new & is_stable):
            context = other_sound[row + 1 :][:_CONTEXT_STEPS]
            detections += self._emit_last_word(best_tokens[row], context)
        return detections

    def flush(self) -> list[WordDetection]:
        """Return the last word of the best path, if it has not been emitted."""
        if not len(self._tokens):
            return []
        return self._emit_last_word(self._tokens[self._totals.argmax()], self._recent_other_sound)

    def _emit_last_word(self, token: Array, other_sound: Floats) -> list[WordDetection]:
        """Return the token's last word, unless most of it overlaps the previously emitted word."""
        start = int(token["last_start_step"])
        end = int(token["last_end_step"])
        if (start + end) / 2 <= self._emitted_end_step:
            return []
        self._emitted_end_step = end
        confidence = min(float(token["last_posterior_sum"]) / (end - start), 1.0)
        confidence *= 1 - float(other_sound.mean())  # within other speech, "two" is usually "to"
        start_s, end_s = (
            max(step - self._decoder.after_steps, 0) * STEP_S for step in (start, end)
        )
        detection = WordDetection(int(token["last_word_index"]), confidence, start_s, end_s)
        return [detection] if confidence >= self._threshold else []


@cache
def _build_word_loop(node_count: int, states_per_word: int) -> IncomingArcs:
    """Connect the filler node to each word's first node, and each word's last node back to it."""
    filler = node_count - 1
    chains = np.arange(filler).reshape(-1, states_per_word)
    cycles = np.pad(chains, ((0, 0), (1, 1)), constant_values=filler)
    arcs = np.column_stack([cycles[:, :-1].ravel(), cycles[:, 1:].ravel()])
    return IncomingArcs.from_arcs(node_count, arcs, _WORD_INSERTION_COST * (arcs[:, 0] == filler))


@jit_kernel
def _pass_tokens(
    emissions: Floats,
    incoming: IncomingArcs,
    states_per_word: int,
    first_step: int,
    totals: Floats,
    tokens: Array,
    best_tokens: Array,
) -> None:
    """Advance `totals` and `tokens` in place, and store each step's best token."""
    filler = len(tokens) - 1
    for row in range(len(emissions)):
        # In descending order, a token advances at most one node within a word. The filler node is
        # updated first, so a token can pass through it from one word to the next in a single step.
        for node in range(filler, -1, -1):
            totals[node], arc = select_best_arc(totals, node, incoming)
            source = incoming.sources[arc]
            if source != node:
                tokens[node] = tokens[source]
                if node == filler:
                    _end_word(tokens[node], source // states_per_word, first_step + row)
                elif source == filler:
                    _start_word(tokens[node], first_step + row)
        for first_node in range(0, filler, states_per_word):
            word_posterior = 0.0
            for node in range(first_node, first_node + states_per_word):
                word_posterior += emissions[row, node]
            for node in range(first_node, first_node + states_per_word):
                tokens[node].posterior_sum += word_posterior
        for node in range(len(totals)):
            totals[node] += np.log(emissions[row, node] + _POSTERIOR_FLOOR)
        best_node = find_first_maximum(totals[:filler])
        best_tokens[row] = tokens[best_node if totals[best_node] > totals[filler] else filler]


@jit_inline
def _start_word(token: _Token, step: int) -> None:
    token.start_step = step
    token.posterior_sum = 0


@jit_inline
def _end_word(token: _Token, word_index: int, step: int) -> None:
    token.last_word_index = word_index
    token.last_start_step = token.start_step
    token.last_end_step = step
    token.last_posterior_sum = token.posterior_sum
