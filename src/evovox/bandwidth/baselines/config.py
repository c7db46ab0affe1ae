"""What the parts of a comparison have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from evovox.bandwidth.model_file import Model
from evovox.progress import Progress
from evovox.runs.executor_config import ExecutorConfig

Systems = Mapping[str, Model | None]  # by name; None is plain resampling


class ComparisonConfig(NamedTuple):
    """The validated arguments of `compare` that apply to every measure."""

    corpus_directory: Path
    systems: Systems
    baseline_system: str
    channel_names: list[str]
    minutes: float
    seed: int
    executor_config: ExecutorConfig
    progress: Progress
