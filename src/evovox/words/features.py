"""A spotter's features: a stream's steps, either encoded or averaged over their frames."""

from functools import lru_cache

import numpy as np

from evovox.arrays import Floats
from evovox.words.encoder import WordEncoder
from evovox.words.front_ends import SAMPLE_RATE, FrontEnd
from evovox.words.step_stream import FRAMES_PER_STEP, StepStream, get_step_size

_WARM_UP_S = 1


def get_feature_size(front_end: FrontEnd, encoder: WordEncoder | None) -> int:
    """Return the length of the vectors of a `FeatureStream`."""
    return encoder.config.output_size if encoder else get_step_size(front_end) // FRAMES_PER_STEP


class FeatureStream:
    """A stream of one feature vector per step, initialised as if after a long silence.

    Args:
        front_end: The front end.
        encoder: The encoder, or None to average each step's frames.

    Attributes:
        silence_vector: (features,) The output for silence.
    """

    def __init__(self, front_end: FrontEnd, encoder: WordEncoder | None) -> None:
        self._step_stream = StepStream(front_end)
        self._encoder = encoder
        self.silence_vector, encoder_state = _encode_silence(front_end, encoder)
        self._encoder_state = encoder_state.copy()

    def push(self, samples: Floats) -> Floats:
        """Return the (steps, features) vectors that (n,) 8 kHz `samples` complete."""
        return self._compute_vectors(self._step_stream.push(samples))

    def push_silence(self, step_count: int) -> Floats:
        """Return the next (step_count, features) vectors, as if silence followed."""
        return self._compute_vectors(self._step_stream.push_silence(step_count))[:step_count]

    def _compute_vectors(self, steps: Floats) -> Floats:
        if self._encoder:
            return self._encoder.encode_steps(steps, self._encoder_state)
        return steps.reshape(len(steps), FRAMES_PER_STEP, len(self.silence_vector)).mean(axis=1)


@lru_cache(8)
def _encode_silence(front_end: FrontEnd, encoder: WordEncoder | None) -> tuple[Floats, Floats]:
    """Return the feature vector of silence, and the encoder's state after it."""
    steps = StepStream(front_end).push(np.zeros(_WARM_UP_S * SAMPLE_RATE, np.float32))
    if not encoder:
        return steps[-1, : get_feature_size(front_end, None)], np.zeros(0, np.float32)
    state = encoder.create_state()
    return encoder.encode_steps(steps, state)[-1], state
