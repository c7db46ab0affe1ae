"""Parent selection (thesis 3.2.2). Populations are sorted best first, so a parent is a rank."""

from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.config import ValidatedSettings


def sample_universally(weights: Floats, count: int, rng: Rng) -> Ints:
    """Draw `count` shuffled indices by Baker's stochastic universal sampling of `weights`."""
    pointers = (rng.random() + np.arange(count)) / count * weights.sum()
    indices = np.searchsorted(np.cumsum(weights), pointers, side="right")
    return rng.permutation(np.minimum(indices, len(weights) - 1))


class _Ranking(ValidatedSettings, frozen=True, tag_field="kind"):
    def _compute_probabilities(self, size: int) -> Floats:
        raise NotImplementedError

    def select_parents(self, population_size: int, count: int, rng: Rng) -> Ints:
        """Sample the ranks of `count` parents, from 0 to `population_size` - 1."""
        return sample_universally(self._compute_probabilities(population_size), count, rng)


class LinearRanking(_Ranking, frozen=True, tag="linear"):
    """Selection that is linear in rank. The best is selected `pressure` times, from 1 to 2."""

    pressure: Annotated[float, msgspec.Meta(ge=1, le=2)] = 2.0

    def _compute_probabilities(self, size: int) -> Floats:
        return np.linspace(self.pressure, 2 - self.pressure, size) / size  # eq. 3.2


class ExponentialRanking(_Ranking, frozen=True, tag="exponential"):
    """Selection with a probability proportional to `base` ** rank, for `base` in (0, 1)."""

    base: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.8

    def _compute_probabilities(self, size: int) -> Floats:
        return (self.base - 1) / (self.base**size - 1) * self.base ** np.arange(size)  # eq. 3.4


class Truncation(_Ranking, frozen=True, tag="truncation"):
    """Uniform selection from the best fraction `share` of the population, in (0, 1]."""

    share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.25

    def _compute_probabilities(self, size: int) -> Floats:
        return np.clip(self.share * size - np.arange(size), 0, 1) / (self.share * size)


class Tournament(ValidatedSettings, frozen=True, tag_field="kind", tag="tournament"):
    """Selection of the best of `size` random individuals, from 1 to 100."""

    size: Annotated[int, msgspec.Meta(ge=1, le=100)] = 3

    def select_parents(self, population_size: int, count: int, rng: Rng) -> Ints:
        """Sample the ranks of `count` parents, from 0 to `population_size` - 1."""
        return rng.integers(population_size, size=(count, self.size)).min(axis=1)


Selection = LinearRanking | ExponentialRanking | Truncation | Tournament
