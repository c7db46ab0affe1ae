"""The interface of a black-box metric, which the command line calls a judge."""

from dataclasses import dataclass

from evovox.arrays import Floats
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.resampling import resample
from evovox.errors import EvovoxError
from evovox.runs.fingerprints.files import Fingerprint


class MetricError(EvovoxError):
    """A metric crashed, timed out or returned an invalid score."""


@dataclass(frozen=True)
class Clip:
    """The input of a metric.

    Attributes:
        samples: One channel, with full scale at 1.
        rate: The sample rate in Hz.
        file: The name of the source recording.
        original: The reference signal, aligned with `samples` and at the same rate.
        transcript: The spoken text.
    """

    samples: Floats
    rate: int
    file: str
    original: Floats | None = None
    transcript: str | None = None

    def to_wideband(self) -> Floats:
        """Return `samples` at 16 kHz."""
        return resample(self.samples, self.rate, WIDEBAND_RATE)


class Metric:
    """A score for clips, where higher is better.

    A subclass overrides `score_clip` or `score_clips`. Instances are pickled to worker processes,
    so they load their model on first use.

    Attributes:
        name: The score's column name in tables.
        needs_original: Whether each clip must have an `original`.
        needs_transcript: Whether each clip must have a `transcript`.
        prefers_whole_files: Whether a recording that has a transcript is scored as one clip.
    """

    name = "judge"
    needs_original = False
    needs_transcript = False
    prefers_whole_files = False

    @property
    def identity(self) -> str:
        """The description that a run stores, and that must be unchanged for it to resume."""
        return self.name

    def compute_fingerprint(self) -> Fingerprint:
        """Return digests of the user's code and data behind the scores, for resuming a run."""
        return {}

    def score_clips(self, clips: list[Clip]) -> list[float]:
        """Return the score of each clip. NaN excludes a clip from the mean.

        Raises:
            MetricError: The metric failed.
        """
        return [self.score_clip(clip) for clip in clips]

    def score_clip(self, clip: Clip) -> float:
        """Return the score of one clip, as `score_clips` does."""
        raise NotImplementedError

    def compute_weight(self, transcript: str | None) -> float:
        """Return the weight, in a mean score, of a clip that has `transcript`."""
        return 1.0
