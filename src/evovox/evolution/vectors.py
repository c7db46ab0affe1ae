"""Searches for a vector, from an initial population or within bounds."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from evovox.arrays import Floats, Rng
from evovox.config import parse_settings
from evovox.errors import InputError
from evovox.evolution.algorithms.cma import Cma, CmaSearch
from evovox.evolution.algorithms.genetic import Ga, GaSearch
from evovox.evolution.algorithms.steady_state import Steady, SteadyVectors
from evovox.evolution.search import Search, SearchAdapter

VectorMethod: TypeAlias = Cma | Ga | Steady

_MAX_GENE_COUNT = 100_000
_MAX_FULL_COVARIANCE_GENES = 2000
# Both are fractions of an element's range.
_MARGIN = 0.05  # the mapping to a bound is quadratic within this distance of it
_CMA_START_MARGIN = 0.1  # the least distance of a random initial mean from a bound


def parse_vector_method(method: VectorMethod | str | Mapping[str, Any]) -> VectorMethod:
    """Convert a method's name or dictionary to its settings, or raise `InputError`."""
    return parse_settings(method, VectorMethod, "method for vectors")


def count_initial_genomes(method: VectorMethod) -> int:
    """Return the number of genomes that `method` starts from."""
    if isinstance(method, Steady):
        return method.elite
    return method.population or 1


def search_from(
    method: VectorMethod | str | Mapping[str, Any], first_population: Floats
) -> Search[Floats]:
    """Start an ask-and-tell search for a vector without bounds.

    Args:
        method: "cma", "ga" or "steady", its settings, or a dictionary of them.
        first_population: An array of shape (genomes, genes), with `population` rows for "ga" and
            `elite` rows for "steady". CMA-ES uses only the first row.

    Raises:
        InputError: `method` is invalid, or does not support that shape.
    """
    settings = parse_vector_method(method)
    genomes = np.atleast_2d(np.asarray(first_population, float))
    if isinstance(settings, Cma):
        if genomes.shape[1] > _MAX_FULL_COVARIANCE_GENES and not settings.separable:
            raise InputError(
                f"CMA-ES needs `separable` to be true above {_MAX_FULL_COVARIANCE_GENES} genes, "
                f"and this genome has {genomes.shape[1]}."
            )
        return CmaSearch(settings, genomes[0])
    if len(genomes) != count_initial_genomes(settings):
        raise InputError(
            f"`first_population` must have {count_initial_genomes(settings)} rows for this method, "
            f"not {len(genomes)}."
        )
    if isinstance(settings, Ga):
        return GaSearch(settings, genomes)
    return SteadyVectors(settings, genomes)


def search_within(
    method: VectorMethod | str | Mapping[str, Any],
    bounds: ArrayLike,
    rng: Rng,
    x0: ArrayLike | None = None,
) -> Search[Floats]:
    """Start an ask-and-tell search for a vector within bounds.

    Args:
        method: "cma", "ga" or "steady", its settings, or a dictionary of them. Its step sizes are
            fractions of each element's range.
        bounds: A finite (low, high) for each element.
        rng: Samples the initial population.
        x0: The initial mean of CMA-ES, or one member of the initial population.

    Raises:
        InputError: An argument is invalid.
    """
    settings = parse_vector_method(method)
    box = BoxBounds(bounds)
    margin = _CMA_START_MARGIN if isinstance(settings, Cma) else 0
    genomes = rng.uniform(margin, 1 - margin, (count_initial_genomes(settings), box.size))
    if x0 is not None:
        genomes[0] = box.to_genomes(box.validate_x0(x0))
    return _BoundedSearch(search_from(settings, genomes), box)


class BoxBounds:
    """Hansen's mapping of unbounded genes into bounds: linear inside, and mirrored at the ends.

    Clipping would create plateaus outside the bounds, on which a search stalls.

    Attributes:
        size: The number of elements.
        low: The lower bounds, of shape (size,).
        high: The upper bounds.

    Raises:
        InputError: `bounds` is not a list of finite, ordered (low, high) pairs.
    """

    def __init__(self, bounds: ArrayLike) -> None:
        usage = "`bounds` must be a list with one (low, high) for each element, as [(-5, 5)] * 10"
        try:
            pairs = np.array(bounds, float)
        except (TypeError, ValueError):
            raise InputError(f"{usage}.") from None
        if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
            raise InputError(f"{usage}, but has shape {pairs.shape}.")
        if len(pairs) > _MAX_GENE_COUNT:
            raise InputError(
                f"`bounds` can have at most {_MAX_GENE_COUNT} pairs, not {len(pairs)}."
            )
        self.size = len(pairs)
        self.low, self.high = pairs.T
        with np.errstate(all="ignore"):
            self._range = self.high - self.low
        for index in np.flatnonzero(~np.isfinite(self._range) | (self._range < 0)):
            raise InputError(
                f"`bounds[{index}]` must be two finite numbers, the lower first, not "
                f"{tuple(pairs[index].tolist())}."
            )

    def validate_x0(self, x0: ArrayLike) -> Floats:
        """Return `x0` as a (size,) array, or raise `InputError` if it is not within the bounds."""
        try:
            x = np.array(x0, float)
        except (TypeError, ValueError):
            raise InputError("`x0` must be a list of numbers.") from None
        if x.shape != (self.size,):
            raise InputError(
                f"`x0` must have {self.size} elements, as `bounds` has, but has shape {x.shape}."
            )
        for index in np.flatnonzero(~((self.low <= x) & (x <= self.high))):
            raise InputError(
                f"`x0[{index}]` is {x[index]}, which is outside its bounds "
                f"({self.low[index]}, {self.high[index]})."
            )
        return x

    def to_vectors(self, genomes: Floats) -> Floats:
        """Map (..., size) `genomes` into the bounds, whose range is about 0 to 1 in genes."""
        if genomes.min() >= _MARGIN and genomes.max() <= 1 - _MARGIN:
            return self.low + genomes * self._range
        width = 1 + 2 * _MARGIN
        mirrored = width - abs((genomes + _MARGIN) % (2 * width) - width) - _MARGIN
        low_overlap = np.maximum(_MARGIN - mirrored, 0)
        high_overlap = np.maximum(mirrored - (1 - _MARGIN), 0)
        fractions = mirrored + (low_overlap**2 - high_overlap**2) / (4 * _MARGIN)
        return np.minimum(np.maximum(self.low + fractions * self._range, self.low), self.high)

    def to_genomes(self, vectors: Floats) -> Floats:
        """Invert `to_vectors` for (..., size) `vectors`, which are first clipped to the bounds."""
        fractions = np.clip((vectors - self.low) / np.where(self._range, self._range, 1), 0, 1)
        near_low = np.sqrt(4 * _MARGIN * fractions) - _MARGIN
        near_high = 1 + _MARGIN - np.sqrt(4 * _MARGIN * (1 - fractions))
        conditions = [fractions < _MARGIN, fractions > 1 - _MARGIN]
        return np.select(conditions, [near_low, near_high], fractions)


class _BoundedSearch(SearchAdapter[Floats]):
    def __init__(self, search: Search[Floats], box: BoxBounds) -> None:
        super().__init__(search)
        self._box = box
        self._genomes: Floats = np.zeros(0)
        self._candidates: Floats = np.zeros(0)

    def ask(self, rng: Rng) -> Floats:
        self._genomes = self.search.ask(rng)
        self._candidates = self._box.to_vectors(self._genomes)
        return self._candidates.copy()

    def update_population(self, candidates: Floats, objective_values: Floats, rng: Rng) -> None:
        genomes = self._genomes
        if not np.array_equal(candidates, self._candidates):
            genomes = self._box.to_genomes(np.asarray(candidates, float))
        self.search.update_population(genomes, objective_values, rng)
