"""The user's --judge options, and the metric that they select."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evovox.dsp.rates import WIDEBAND_RATE
from evovox.errors import InputError, make_unknown_name_error
from evovox.metrics.base import Metric
from evovox.metrics.predictors import PREDICTOR_NAMES, QualityPredictor
from evovox.metrics.recognisers import POCKETSPHINX, Transcriber, WordAccuracy
from evovox.metrics.user_supplied import CommandMetric, FunctionMetric, import_metric
from evovox.runs.fingerprints.files import Fingerprint, fingerprint_file
from evovox.storage import RUN_SETTINGS_FILE

_MAX_TIMEOUT_S = 86400
_MODEL_FILE_PATTERNS = ("model*.safetensors", "*.bin", "*config.json")


@dataclass(frozen=True)
class MetricOptions:
    """The choice of a metric. Invalid combinations raise `InputError`.

    Attributes:
        metric: A built-in name, "MODULE:FUNCTION" or a function (--judge).
        command: The command line of a program, instead of `metric` (--judge-command).
        recogniser: For "words": "pocketsphinx", an evovox recogniser or a Hugging Face model.
        language: For "words": a language tag.
        timeout_s: The time limit for one batch of clips, of at most a day.
    """

    metric: str | Callable[..., float] | None = None
    command: str | None = None
    recogniser: str | None = None
    language: str | None = None
    timeout_s: float = 120

    def __post_init__(self) -> None:
        if self.metric is not None and self.command is not None:
            raise InputError("Give --judge or --judge-command, not both.")
        if (self.recogniser or self.language) and self.metric != "words":
            raise InputError("--recogniser and --language are for --judge words.")
        if not 0 < self.timeout_s <= _MAX_TIMEOUT_S:
            raise InputError(
                f"--judge-timeout must be above 0 and at most {_MAX_TIMEOUT_S} s, "
                f"not {self.timeout_s:g}."
            )

    def create_metric(self) -> Metric | None:
        """Return the selected metric, or None if there is none.

        Raises:
            InputError: The name is unknown, or the function, program or recogniser is unusable.
        """
        if self.command is not None:
            return CommandMetric(self.command, self.timeout_s)
        if self.metric is None:
            return None
        if callable(self.metric):
            return FunctionMetric(self.metric)
        if ":" in self.metric:
            return import_metric(self.metric)
        if self.metric == "words":
            recogniser = self.recogniser or POCKETSPHINX
            load = _load_evovox_transcriber if _is_evovox_recogniser(recogniser) else None
            return WordAccuracy(recogniser, self.language, load)
        if self.metric in PREDICTOR_NAMES:
            return QualityPredictor({self.metric: 1})
        choices = [*PREDICTOR_NAMES, "words", "MODULE:FUNCTION"]
        raise make_unknown_name_error("judge", self.metric, choices)

    def fingerprint_recogniser(self) -> Fingerprint:
        """Return the digests of `recogniser`, if that is a local model file or directory."""
        if self.recogniser is None:
            return {}
        model_path = Path(self.recogniser)
        paths = [path for pattern in _MODEL_FILE_PATTERNS for path in model_path.glob(pattern)]
        fingerprint: Fingerprint = {}
        for path in paths or [model_path]:
            fingerprint |= fingerprint_file(path, f"{path.name} of the recogniser")
        return fingerprint


MetricSource = MetricOptions | str | Callable[..., float] | None


def to_metric_options(source: MetricSource) -> MetricOptions:
    """Wrap a metric's name or function in default options. Options are returned unchanged."""
    return source if isinstance(source, MetricOptions) else MetricOptions(source)


def _is_evovox_recogniser(recogniser: str) -> bool:
    """Test for a model file or a run directory."""
    paths = Path(recogniser), Path(recogniser, RUN_SETTINGS_FILE)
    is_local = recogniser.endswith(".safetensors") or any(path.is_file() for path in paths)
    return is_local and recogniser != POCKETSPHINX


@cache
def _load_evovox_transcriber(source: str) -> Transcriber:
    from evovox.words.recogniser import load_recogniser

    recogniser = load_recogniser(source)
    return lambda samples: " ".join(recogniser.recognize(samples, WIDEBAND_RATE))
