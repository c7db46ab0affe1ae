"""Decodes an isolated word with a sliding window.

The method needs no endpoint detection, which fails in noise. The window is divided into slices, and
the network's input is the mean frame of each slice.
"""

from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.config import Settings
from evovox.words.decoders.detection import WordDetection
from evovox.words.front_ends import FrontEnd, compute_frame_powers

_WINDOW_STRIDE_FRAMES = 3
_MIN_POSTERIOR = 0.2  # averaged over three window positions
_QUIET_FRACTION = 0.2  # of the frames, whose mean pads the recording


class IsolatedDecoder(Settings, frozen=True, tag_field="kind", tag="isolated"):
    """The offline decoder of a recording with one word.

    Attributes:
        window_frames: The window length in 10 ms frames.
        slice_count: The number of slices in a window.
        rejects: Whether the network has a last output for "no word". Without it, only the window
            at the recording's energy centroid is classified.
    """

    window_frames: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    slice_count: Annotated[int, msgspec.Meta(ge=1, le=64)] = msgspec.field(name="slices")
    rejects: bool = True

    def get_network_sizes(self, feature_size: int, vocabulary_size: int) -> tuple[int, int]:
        """Return the network's input and output sizes."""
        return self.slice_count * feature_size, vocabulary_size + self.rejects

    def extract_windows(self, front_end: FrontEnd, samples: Floats, centres: Ints) -> Floats:
        """Compute the network's inputs.

        Args:
            front_end: The recogniser's front end.
            samples: (n,) Level-normalised 8 kHz samples.
            centres: (windows,) The centre frame of each window.

        Returns:
            (windows, slice_count * features) The weighted mean frame of each slice.
        """
        frames = front_end(samples)
        powers = compute_frame_powers(samples)
        quiet_frames = np.argsort(powers)[: int(_QUIET_FRACTION * len(powers)) + 1]
        # Weighting by amplitude makes a single slice describe the word, not the pauses around it.
        weights = np.sqrt(powers + 1e-6)[:, None]
        width = self.window_frames
        rows = np.hstack([frames * weights, weights])
        padding = np.tile(rows[quiet_frames].mean(axis=0), (width, 1))
        cumulative = np.cumsum(np.vstack([padding, rows, padding]), axis=0, dtype=float)
        boundaries = np.linspace(-width / 2, width / 2, self.slice_count + 1).round().astype(int)
        sums = np.diff(cumulative[centres[:, None] + boundaries + width - 1], axis=1)
        return (sums[..., :-1] / sums[..., -1:]).reshape(len(centres), -1).astype(np.float32)

    def decode_samples(
        self, front_end: FrontEnd, samples: Floats, classify: Callable[[Floats], Floats]
    ) -> list[WordDetection]:
        """Decode at most one word.

        Args:
            front_end: The recogniser's front end.
            samples: (n,) Level-normalised 8 kHz samples.
            classify: Maps (windows, inputs) to (windows, outputs) log posteriors.
        """
        powers = compute_frame_powers(samples)
        if not self.rejects:
            if np.percentile(powers, 10) > 0.5 * np.percentile(powers, 90):  # stationary noise
                return []
            centres = np.array([find_word_centre(powers)])
            (posteriors,) = np.exp(classify(self.extract_windows(front_end, samples, centres)))
            return [WordDetection(int(posteriors.argmax()), float(posteriors.max()))]
        centres = np.arange(0, len(powers), _WINDOW_STRIDE_FRAMES)
        posteriors = np.exp(classify(self.extract_windows(front_end, samples, centres)))[:, :-1]
        padded = np.pad(posteriors, ((1, 1), (0, 0)), mode="edge")
        averages = (padded[:-2] + posteriors + padded[2:]) / 3
        # Summing over positions discounts a fragment of a word that briefly resembles another.
        word_index = int((averages**8).sum(axis=0).argmax())
        detection = WordDetection(word_index, float(averages[:, word_index].max()))
        return [detection] if averages.max() > _MIN_POSTERIOR else []


def find_word_centre(powers: Floats) -> int:
    """Return the frame at the amplitude centroid of (frames,) `powers` above their noise floor."""
    excess_powers = powers - 2 * np.percentile(powers, 10) - 1e-3 * powers.max()
    weights = np.sqrt(np.maximum(excess_powers, 0)) + 1e-12
    return round(float(weights @ np.arange(len(powers)) / weights.sum()))
