"""The `[evolution]` table of a recipe, and the recipe kind "judged"."""

from typing import Annotated, Literal

import msgspec

from evovox.bandwidth.training.dataset import CorpusConfig
from evovox.bandwidth.training.evaluation_examples import EVALUATION_SEGMENT_S
from evovox.bandwidth.training.fine_tuning.constraints import ConstraintLimits
from evovox.config import NonNegativeFloat, NonNegativeInt, PositiveInt, Probability, Settings
from evovox.evolution import Cma
from evovox.metrics.base import Metric
from evovox.metrics.predictors import QualityPredictor


class FineTuningConfig(Settings, frozen=True):
    """The settings of fine-tuning by evolution.

    Attributes:
        generations: The number of generations. 0 disables the stage.
        calls: The number of examples that each generation samples.
        lines: The channel models to cycle through. If empty, the recipe's `line` is used.
        noise: The probability of adding noise to an example, in a hybrid recipe.
        rank: The rank of the change to the output weights.
        opinion: The weight of the predicted opinion score in the default metric.
        pesq: The weight of PESQ in the default metric.
        visqol: The weight of ViSQOL in the default metric.
        limits: The constraints.
        search: The CMA-ES settings.
    """

    generations: NonNegativeInt = 0
    calls: PositiveInt = 24
    lines: Annotated[tuple[str, ...], msgspec.Meta(max_length=16)] = ()
    noise: Probability = 0.0
    rank: Annotated[int, msgspec.Meta(ge=0, le=16)] = 2
    opinion: NonNegativeFloat = 0.0
    pesq: NonNegativeFloat = 1.0
    visqol: NonNegativeFloat = 1.0
    limits: ConstraintLimits = ConstraintLimits()
    search: Cma = Cma(population=12, sigma=0.03, separable=True)

    def create_metric(self) -> Metric:
        """Return the default metric, which applies when the user supplies none."""
        return QualityPredictor({"opinion": self.opinion, "pesq": self.pesq, "visqol": self.visqol})


class FineTuningRecipe(Settings, frozen=True, tag_field="kind", tag="judged"):
    """A recipe whose only stage is fine-tuning by evolution.

    Attributes:
        line: The channel model for wideband recordings. Real calls are used unchanged.
        start: The name or path of the initial model.
        output_rate: The rate in Hz of the audio that the metric scores.
        corpus: How much speech to load and to hold out.
        evolution: The settings of the stage.
    """

    line: str = "random"
    start: str = "default"
    output_rate: Literal[16000, 22050, 24000, 32000, 44100, 48000] = 16000
    corpus: CorpusConfig = CorpusConfig(minutes=30, phrase_s=EVALUATION_SEGMENT_S, held_out=0.3)
    evolution: FineTuningConfig = FineTuningConfig(generations=40, calls=8)

    def __post_init__(self) -> None:
        if not self.evolution.generations:
            raise ValueError("`evolution.generations` is 0, but must be at least 1")
