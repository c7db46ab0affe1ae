"""The recipe kind "neuroevolution". Numbers in brackets are sections of the thesis."""

from typing import Annotated, Literal

import msgspec

from evovox.bandwidth.models.config import ClassicalExcitation, FrameSamples, ModelConfig
from evovox.bandwidth.models.shaping import SplineShaping
from evovox.bandwidth.models.thesis.classical import ClassicalFeatures
from evovox.bandwidth.models.thesis.evolved_network import GraphNetwork
from evovox.bandwidth.models.thesis.features import ThesisFeatures
from evovox.bandwidth.models.thesis.transforms import Folding, Quadratic, Translation
from evovox.bandwidth.training.dataset import CorpusConfig
from evovox.bandwidth.training.neuroevolution.methods import ThesisGa, ThesisMethod
from evovox.bandwidth.training.neuroevolution.objective import ThesisObjective
from evovox.config import NonNegativeInt, PositiveInt, Settings
from evovox.evolution import Layers

_SnrDb = Annotated[float, msgspec.Meta(ge=-10, le=100)]

_EXCITATIONS: dict[str, ClassicalExcitation] = {
    "folding": Folding(),
    "translation": Translation(),
    "quadratic": Quadratic(),
}


class EvaluationSchedule(Settings, frozen=True):
    """The `[schedule]` table: which segments each generation is evaluated on (4.2.2).

    Attributes:
        generations: The total number of generations.
        speakers: The number of speakers that each generation samples, with one segment each.
        whole_set_generations: The number of final generations that use the full training set.
        whole_set_phrases: The maximum number of segments in that set.
        finalists: The number of best final networks among which the exact objective selects.
    """

    generations: PositiveInt = 250
    speakers: PositiveInt = 8
    whole_set_generations: NonNegativeInt = 10
    whole_set_phrases: PositiveInt = 200
    finalists: PositiveInt = 6


class ThesisRecipe(Settings, frozen=True, tag_field="kind", tag="neuroevolution"):
    """A recipe that evolves a model of the thesis family.

    Attributes:
        line: The name of a telephone channel model.
        frame_samples: The frame length at 8 kHz (4.2.1).
        transform: The generator of the high-band excitation (4.3.3).
        points_hz: The 1 to 64 free control points of the spline (4.3.4).
        corpus: How much speech to load and to hold out.
        network: The topology, for the methods that do not evolve it (4.3.2).
        objective: The function to minimise (4.2.3).
        schedule: The data for each generation.
        search: The search method.
        features: The thesis' 7 features, all 16, or an evolved subset of the 16 (6.1).
        snr_steps_db: A curriculum of noise levels, the last of which is the final task (6.1).
        output_noise_db: The standard deviation of noise on the outputs during training (6.1).
    """

    line: str = "plain"
    frame_samples: FrameSamples = 98
    transform: Literal["folding", "translation", "quadratic"] = "folding"
    points_hz: tuple[float, ...] = SplineShaping().points_hz
    corpus: CorpusConfig = CorpusConfig(minutes=30, phrase_s=3)
    network: Layers = Layers()
    objective: ThesisObjective = ThesisObjective()
    schedule: EvaluationSchedule = EvaluationSchedule()
    search: ThesisMethod = ThesisGa()
    features: Literal["thesis", "all", "evolved"] = "thesis"
    snr_steps_db: Annotated[tuple[_SnrDb, ...], msgspec.Meta(max_length=8)] = ()
    output_noise_db: Annotated[float, msgspec.Meta(ge=0, le=40)] = 0.0

    def __post_init__(self) -> None:
        if not 1 <= len(self.points_hz) <= 64:
            raise ValueError(f"points_hz must hold 1 to 64 frequencies, not {len(self.points_hz)}")
        self.to_model_config()  # validates the remaining fields

    def to_model_config(self, hidden_count: int = 0, link_count: int = 1) -> ModelConfig:
        """Return the configuration of a model with `hidden_count` nodes and `link_count` links."""
        return ModelConfig(
            self.frame_samples,
            ThesisFeatures() if self.features == "thesis" else ClassicalFeatures(),
            GraphNetwork(hidden_count, link_count),
            _EXCITATIONS[self.transform],
            SplineShaping(self.points_hz),
        )
