"""The ask-and-tell interface of every search method, and the ordering of objective values."""

from collections.abc import Sized
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from evovox.arrays import Array, Floats, Ints, Rng
from evovox.errors import InputError
from evovox.runs.resumable import Resumable

Candidates = TypeVar("Candidates", bound=Sized)
_MAX_SUMMABLE_VALUE = 1e300  # sums and differences of larger values can overflow


class Search(Resumable, Generic[Candidates]):
    """A search method that minimises an objective through `ask` and `tell`.

    A generational method returns its whole population, and must be told all of it before the next
    `ask`. A steady-state method may be asked and told in any order. The random generator is an
    argument, so the results depend only on it and on the state.

    Attributes:
        island_count: The number of equal subpopulations.
        restart_window: The generations for which the best value must stall before a restart.
    """

    island_count = 1
    restart_window = 60

    def ask(self, rng: Rng) -> Candidates:
        """Return the next candidates to evaluate."""
        raise NotImplementedError

    def tell(self, candidates: Candidates, errors: ArrayLike, rng: Rng) -> None:
        """Update the search with evaluated candidates.

        Args:
            candidates: A result of `ask`. Only "ga" and "steady" accept modified candidates.
            errors: Their objective values, of shape (candidates,). Lower is better. NaN and both
                infinities count as the worst.
            rng: The random generator.

        Raises:
            InputError: `errors` has another shape, or the method does not accept `candidates`.
        """
        objective_values = np.asarray(errors, float)
        if objective_values.shape != (len(candidates),):
            raise InputError(
                f"`errors` must have shape ({len(candidates)},), one value per candidate, not "
                f"{objective_values.shape}."
            )
        self.update_population(candidates, _replace_negative_infinity(objective_values), rng)

    def update_population(self, candidates: Candidates, objective_values: Floats, rng: Rng) -> None:
        """Implement `tell` for validated `objective_values`, which may include NaN and +inf."""
        raise NotImplementedError

    def get_positions(self) -> Floats:
        """Return the latest candidates as (individuals, genes), island by island, for plots."""
        raise NotImplementedError

    @property
    def has_converged(self) -> bool:
        """Whether the method's own stopping criterion is met."""
        return False


class SearchAdapter(Search[Candidates]):
    """A base class that presents the genomes of a vector search as other candidates."""

    checkpoint_keys: ClassVar = {"search": "search"}

    def __init__(self, search: Search[Floats]) -> None:
        self.search = search
        self.island_count = search.island_count
        self.restart_window = search.restart_window

    def get_positions(self) -> Floats:
        """Return the genomes of the wrapped search."""
        return self.search.get_positions()

    @property
    def has_converged(self) -> bool:
        """Whether the wrapped search has converged."""
        return self.search.has_converged


def argsort_best_first(objective_values: Array) -> Ints:
    """Return the indices of a stable ascending sort of the last axis, non-finite values last."""
    return np.argsort(_replace_negative_infinity(objective_values), axis=-1, kind="stable")


def replace_non_finite(objective_values: Floats) -> Floats:
    """Make `objective_values` safe to sum, replacing non-finite ones by a value above the worst."""
    is_finite = np.isfinite(objective_values)
    if objective_values.dtype == np.float64:
        objective_values = objective_values.clip(-_MAX_SUMMABLE_VALUE, _MAX_SUMMABLE_VALUE)
    if is_finite.all():
        return objective_values
    finite_values = objective_values[is_finite] if is_finite.any() else np.zeros(1)
    margin = np.ptp(finite_values) or 1.0
    # Rounding absorbs a margin that is small relative to the values.
    penalty = max(finite_values.max() + margin, np.nextafter(finite_values.max(), np.inf))
    return np.where(is_finite, objective_values, penalty)


def check_complete_generation(candidates: Sized, population: Sized) -> None:
    """Raise `InputError` unless there are as many `candidates` as members of `population`."""
    if len(candidates) != len(population):
        raise InputError(
            f"This method must be told all {len(population)} candidates at once, not "
            f"{len(candidates)}."
        )


def _replace_negative_infinity(objective_values: Array) -> Array:
    return np.where(objective_values == -np.inf, np.inf, objective_values)
