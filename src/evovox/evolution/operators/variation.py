"""Recombination (thesis 3.2.3) and mutation (3.2.4) of real genomes, along the last axis."""

from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Array, Floats, Rng
from evovox.config import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Probability,
    ValidatedSettings,
)

_Precision = Annotated[int, msgspec.Meta(ge=1, le=32)]

_MAX_CAUCHY_SCALES = 10  # Cauchy noise has no mean, and a larger step only saturates a neuron


def sample_cauchy(shape: tuple[int, ...], scale: float, rng: Rng) -> Floats:
    """Sample Cauchy noise of `shape`, clipped to 10 times its `scale`."""
    return scale * np.clip(rng.standard_cauchy(shape), -_MAX_CAUCHY_SCALES, _MAX_CAUCHY_SCALES)


def _sample_bga_steps(shape: tuple[int, ...], precision: int, rng: Rng) -> Floats:
    """Sample the delta of eq. 3.11 and 3.14: each 2 ** -i has the probability 1 / `precision`."""
    return (rng.random((*shape, precision)) < 1 / precision) @ 0.5 ** np.arange(precision)


class _Recombination(ValidatedSettings, frozen=True, tag_field="kind"):
    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        """Return one child for each pair of (..., genes) parents, of which `better` ranks first."""
        raise NotImplementedError


class NoRecombination(_Recombination, frozen=True, tag="none"):
    """A copy of either parent."""

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        return np.where(rng.random((*better.shape[:-1], 1)) < 0.5, better, other)


class MultiPoint(_Recombination, frozen=True, tag="multi-point"):
    """Crossover that switches parent at `points` distinct positions between genes."""

    points: PositiveInt = 2

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        return np.where(self.sample_mask(better.shape, rng), other, better)

    def sample_mask(self, shape: tuple[int, ...], rng: Rng) -> Array:
        """Sample a boolean (..., genes) mask that starts at random and toggles `points` times."""
        cuts = np.zeros((*shape[:-1], shape[-1] - 1), bool)
        for row in cuts.reshape(-1, cuts.shape[-1]) if cuts.size else ():
            row[rng.choice(len(row), min(self.points, len(row)), replace=False)] = True
        start = rng.random((*shape[:-1], 1)) < 0.5
        return np.cumsum(np.concatenate([start, cuts], axis=-1), axis=-1) % 2 == 1


class Discrete(_Recombination, frozen=True, tag="discrete"):
    """Uniform crossover: each gene comes from either parent (eq. 3.8)."""

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        return np.where(rng.random(better.shape) < 0.5, better, other)


class Intermediate(_Recombination, frozen=True, tag="intermediate"):
    """A uniform point in the parents' box, with each end widened by `extension` (eq. 3.9)."""

    extension: NonNegativeFloat = 0.25

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        alpha = rng.uniform(-self.extension, 1 + self.extension, better.shape)
        return better + alpha * (other - better)


class ExtendedLine(_Recombination, frozen=True, tag="line"):
    """A uniform point on the parents' line, with each end widened by `extension` (eq. 3.10)."""

    extension: NonNegativeFloat = 0.25

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        alpha = rng.uniform(-self.extension, 1 + self.extension, (*better.shape[:-1], 1))
        return better + alpha * (other - better)


class BgaLine(_Recombination, frozen=True, tag="bga-line"):
    """A step from the better parent, away from the other with probability 0.9 (eq. 3.11).

    `range` and `precision` set its length, as in `BgaMutation`.
    """

    range: PositiveFloat = 1.0
    precision: _Precision = 8

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        shape = (*better.shape[:-1], 1)
        distance = np.linalg.norm(other - better, axis=-1, keepdims=True)
        sign = np.where(rng.random(shape) < 0.9, -1, 1)
        step = sign * self.range * _sample_bga_steps(shape, self.precision, rng)
        return better + step * (other - better) / np.maximum(distance, 1e-12)


class Fuzzy(_Recombination, frozen=True, tag="fuzzy"):
    """A triangular distribution around either parent's gene (eq. 3.12 and 3.13).

    Its half-width is `width` times the distance between the two genes.
    """

    width: PositiveFloat = 0.5

    def __call__(self, better: Floats, other: Floats, rng: Rng) -> Floats:
        offset = rng.triangular(-self.width, 0, self.width, better.shape) * np.abs(other - better)
        return Discrete()(better, other, rng) + offset


Recombination = (
    NoRecombination | MultiPoint | Discrete | Intermediate | ExtendedLine | BgaLine | Fuzzy
)


class BgaMutation(ValidatedSettings, frozen=True):
    """The mutation of the breeder genetic algorithm (eq. 3.14).

    Attributes:
        rate: The probability per gene. By default, one gene per genome mutates on average.
        range: The largest term of a step, which is a random sum of `range` * 2 ** -i.
        precision: The number of such terms, from 1 to 32.
    """

    rate: Probability | None = None
    range: PositiveFloat = 1.0
    precision: _Precision = 8

    def __call__(self, genomes: Floats, rng: Rng) -> Floats:
        """Return a mutated copy of the (..., genes) `genomes`."""
        rate = 1 / genomes.shape[-1] if self.rate is None else self.rate
        is_mutated = rng.random(genomes.shape) < rate
        mutants = genomes.copy()
        steps = _sample_bga_steps((int(is_mutated.sum()),), self.precision, rng)
        mutants[is_mutated] += rng.choice([-self.range, self.range], len(steps)) * steps
        return mutants
