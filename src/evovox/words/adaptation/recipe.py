"""The schema of a recipe for `words adapt`."""

from typing import Annotated, Literal

import msgspec

from evovox.augmentation.environments import Environment
from evovox.config import NonNegativeFloat, PositiveInt, Settings
from evovox.evolution import BgaMutation, Cma, Ga, LinearRanking, MultiPoint
from evovox.words.training.backprop import BackpropConfig
from evovox.words.training.isolated import IsolatedSettings

AdaptationMethod = Literal["backprop", "lamarck", "darwin", "transform"]


class InputTransformConfig(Settings, frozen=True):
    """The settings of the method "transform".

    Attributes:
        components: The number of principal components to scale and shift.
        generations: The CMA-ES generations within each generation of the recipe.
        search: The settings of CMA-ES.
    """

    components: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
    generations: PositiveInt = 60
    search: Cma = Cma(population=16, sigma=0.1, separable=True)


class AdaptRecipe(Settings, frozen=True):
    """The settings of an adaptation run. An episode is one environment in one pass.

    Attributes:
        environments: The acoustic environments, in order.
        methods: The methods to run on the same data. The first one produces the model.
        passes: The number of passes over the environments.
        generations: The generations per episode.
        recordings: The training recordings to simulate per episode.
        perturbation: The initial population's noise, relative to the weights' standard deviation.
        control_population: The number of networks that "backprop" trains.
        recogniser: How to train the initial recogniser, if no model is supplied.
        learning: The backpropagation of each generation.
        search: The genetic algorithm of "lamarck" and "darwin".
        transform: The settings of "transform".
    """

    environments: Annotated[tuple[Environment, ...], msgspec.Meta(min_length=1, max_length=100)]
    methods: Annotated[tuple[AdaptationMethod, ...], msgspec.Meta(min_length=1)] = ("backprop",)
    passes: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 5
    generations: PositiveInt = 1
    recordings: Annotated[int, msgspec.Meta(ge=10, le=200_000)] = 6000
    perturbation: NonNegativeFloat = 0.1
    control_population: PositiveInt = 1
    recogniser: IsolatedSettings = IsolatedSettings()
    learning: BackpropConfig = BackpropConfig(
        learning_rate=0.001,
        decay=0.7,
        max_iterations=5,
        patience=2,
        dropout=0.15,
        weight_decay=0.02,
    )
    search: Ga = Ga(20, 1, LinearRanking(), MultiPoint(1), BgaMutation(rate=0.01, range=0.1))
    transform: InputTransformConfig = InputTransformConfig()

    def __post_init__(self) -> None:
        if len(set(self.methods)) < len(self.methods):
            raise ValueError(f"a method is listed twice in methods = {list(self.methods)}")
