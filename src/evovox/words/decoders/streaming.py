"""The decoder of a spotter, whose network classifies one window of feature vectors per step.

For isolated words, the class is the word that has just ended, if any. For connected words, it is
the word state that was spoken `after_steps` earlier.

The window extends from before the longest word to shortly after its end. It is divided into slices,
which are shorter towards the end, and the network's input is the mean vector of each slice.
"""

from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.config import Settings

_Threshold = Annotated[float, msgspec.Meta(gt=0, le=1)]

_SLICE_EXPONENT = 1.3  # a word's timing varies more with the distance from its end
_MAX_DECISION_DELAY_STEPS = 4


class StreamingDecoder(Settings, frozen=True, tag_field="kind", tag="commands"):
    """The window geometry, output layout and thresholds of a spotter.

    Attributes:
        window_steps: The window length in 40 ms steps.
        slice_count: The number of slices in a window.
        after_steps: The steps from a word's end to the window's end.
        states_per_word: 1 for words between pauses, and more for connected words.
        threshold: The minimum confidence in a stream.
        clip_threshold: The minimum confidence in a finite recording that is full of other sound.
    """

    window_steps: Annotated[int, msgspec.Meta(ge=2, le=500)]
    slice_count: Annotated[int, msgspec.Meta(ge=1, le=64)] = msgspec.field(name="slices")
    after_steps: Annotated[int, msgspec.Meta(ge=0, le=50)]
    states_per_word: Annotated[int, msgspec.Meta(ge=1, le=16)] = 1
    threshold: _Threshold = 0.5
    clip_threshold: _Threshold = 0.5

    @property
    def is_connected(self) -> bool:
        """Whether words can follow each other without a pause."""
        return self.states_per_word > 1

    @property
    def filler_count(self) -> int:
        """The number of trailing non-word outputs: a pause, if connected, then other sound."""
        return 2 if self.is_connected else 1

    @property
    def smoothing_steps(self) -> int:
        """The length of the moving average of the posteriors."""
        return 1 if self.is_connected else 3

    @property
    def flush_steps(self) -> int:
        """The steps of silence after a recording within which its last word is emitted."""
        return self.after_steps + self.smoothing_steps + _MAX_DECISION_DELAY_STEPS

    def get_network_sizes(self, feature_size: int, vocabulary_size: int) -> tuple[int, int]:
        """Return the network's input and output sizes."""
        output_size = vocabulary_size * self.states_per_word + self.filler_count
        return self.slice_count * feature_size, output_size

    def extract_windows(
        self, vectors: Floats, last_steps: Ints, time_scales: Floats | float = 1.0
    ) -> Floats:
        """Compute the network's inputs.

        Args:
            vectors: (steps, features) Feature vectors.
            last_steps: (windows,) The last step of each window. The entire window must lie within
                `vectors`.
            time_scales: (windows, 1) Factors on the length of each window's part before the word's
                end.

        Returns:
            (windows, slice_count * features) The mean vector of each slice.
        """
        spare_steps = self.window_steps - self.slice_count  # after one step for each slice
        lags = np.linspace(1, 0, self.slice_count + 1) ** _SLICE_EXPONENT * spare_steps
        lags = lags + np.maximum(lags - self.after_steps, 0) * (time_scales - 1)
        lags = np.rint(lags).astype(int) + np.arange(self.slice_count, -1, -1)
        cumulative = np.zeros((len(vectors) + 1, vectors.shape[1]), np.float32)
        np.cumsum(vectors, axis=0, out=cumulative[1:])
        means = np.diff(cumulative[last_steps[:, None] + 1 - lags], axis=1)
        means /= -np.diff(lags)[..., None].astype(np.float32)
        return means.reshape(len(last_steps), self.slice_count * vectors.shape[1])
