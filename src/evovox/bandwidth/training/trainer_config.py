"""The parts of gradient training that worker processes import, and that therefore avoid JAX."""

from typing import Annotated, TypeVar

import msgspec
import numpy as np

from evovox.arrays import Array
from evovox.config import NonNegativeFloat, PositiveFloat, PositiveInt, Settings

_Examples = TypeVar("_Examples", bound=tuple[Array, ...])


class TrainerConfig(Settings, frozen=True):
    """The schedule and the hyperparameters of a `Trainer`.

    Attributes:
        rounds: How many times new examples are generated.
        calls: The number of simulated calls per round.
        passes: The number of epochs over the examples of each round.
        batch: The number of clips per update.
        learning_rate: The peak of the cosine schedule.
        weight_decay: The weight decay of the Muon optimiser.
    """

    rounds: PositiveInt = 10
    calls: Annotated[int, msgspec.Meta(ge=1, le=8192)] = 64
    passes: PositiveInt = 2
    batch: PositiveInt = 16
    learning_rate: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat = 0.02


def concatenate_examples(batches: list[_Examples]) -> _Examples:
    """Concatenate NamedTuples of arrays field by field, along the first axis."""
    return type(batches[0])(*map(np.concatenate, zip(*batches, strict=True)))
