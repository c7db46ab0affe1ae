"""Van Kommer's steady-state GA (his section 2): an elite that is updated one genome at a time."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from evovox.arrays import Floats, Rng, Tensors
from evovox.config import NonNegativeFloat, PopulationSize, ValidatedSettings
from evovox.evolution.operators.variation import BgaMutation
from evovox.evolution.search import Candidates, Search, replace_non_finite

_MAX_RANDOM_PROPOSALS = 30  # if all are duplicates, neighbours are enumerated instead
_RESTART_EVALUATIONS_PER_GENE = 100


class Steady(ValidatedSettings, frozen=True, tag_field="method", tag="steady"):
    """The settings of the steady-state genetic algorithm.

    Attributes:
        elite: The number of genomes that are kept, from 4 to 10,000.
        selection_pressure: The preference for better parents; 0 is uniform.
        deletion_pressure: The preference for deleting worse genomes; 0 is uniform.
        batch: For vectors, the number of children per `ask`.
        mutation: For vectors, the mutation operator.
    """

    elite: PopulationSize = 12
    selection_pressure: NonNegativeFloat = 2.0
    deletion_pressure: NonNegativeFloat = 3.0
    batch: PopulationSize = 8
    mutation: BgaMutation = BgaMutation(range=0.5, precision=16)


class _SteadyStateSearch(Search[Candidates]):
    def __init__(self, settings: Steady) -> None:
        self.settings = settings
        self.elite: list[Any] = []
        self.elite_errors: list[float] = []

    def update_population(self, candidates: Any, objective_values: Floats, rng: Rng) -> None:
        for genome, value in zip(candidates, objective_values.tolist(), strict=True):
            if np.isfinite(value):
                self.elite.append(genome)
                self.elite_errors.append(value)
            if len(self.elite) > self.settings.elite:
                index = self._sample_elite_index(self.settings.deletion_pressure, rng)
                del self.elite[index]
                del self.elite_errors[index]

    def _select_parent(self, rng: Rng) -> Any:
        return self.elite[self._sample_elite_index(-self.settings.selection_pressure, rng)]

    def _sample_elite_index(self, pressure: float, rng: Rng) -> int:
        """Use Boltzmann weights (eq. 1 and 3) of the standardised, unitless log values."""
        values = replace_non_finite(np.array(self.elite_errors))
        logs = np.log(values - 2 * min(values.min(), 0) + 1e-12)
        exponents = pressure * (logs - logs.mean()) / (logs.std() + 1e-12)
        weights = np.exp(exponents - exponents.max())
        return rng.choice(len(self.elite), p=weights / weights.sum())


class SteadyVectors(_SteadyStateSearch[Floats]):
    """The steady-state search for vectors, from an (elite, genes) initial population."""

    def __init__(self, settings: Steady, population: Floats) -> None:
        super().__init__(settings)
        gene_count = population.shape[1]
        self.restart_window = _RESTART_EVALUATIONS_PER_GENE * gene_count // settings.batch + 1
        self._initial_population = population
        self._candidates = population

    def ask(self, rng: Rng) -> Floats:
        """Return (batch, genes) children, or the initial population while the elite is empty."""
        self._candidates = self._initial_population
        if self.elite:
            mutation = self.settings.mutation
            parents = np.array([self._select_parent(rng) for _ in range(self.settings.batch)])
            children = mutation(parents, rng)
            # An explicit rate could be zero, and the loop would never end.
            while mutation.rate is None and (is_copy := (children == parents).all(axis=1)).any():
                children[is_copy] = mutation(parents[is_copy], rng)
            self._candidates = children
        return self._candidates.copy()

    def update_population(self, candidates: Floats, objective_values: Floats, rng: Rng) -> None:
        """Insert each of `candidates` with a finite value into the elite."""
        super().update_population(candidates, objective_values, rng)
        if not self.elite:  # no value was finite, so evaluating the same rows again is useless
            self._initial_population = self.settings.mutation(self._initial_population, rng)

    def get_positions(self) -> Floats:
        """Return the latest candidates."""
        return self._candidates

    def state(self) -> Tensors:
        """Return the initial population, the elite and its objective values."""
        return {
            "start": self._initial_population,
            "elite": np.reshape(self.elite, (-1, self._initial_population.shape[1])),
            "errors": np.array(self.elite_errors),
        }

    def restore(self, state: Tensors) -> None:
        """Load the result of `state()`."""
        self._initial_population = state["start"]
        self.elite = list(state["elite"])
        self.elite_errors = state["errors"].tolist()


class StringSpace(Protocol):
    """A search space whose genomes are strings."""

    def random(self, rng: Rng) -> str:
        """Sample a genome."""

    def mutate(self, genome: str, rng: Rng) -> str:
        """Sample a mutation of `genome`."""

    def neighbours(self, genome: str) -> Iterable[str]:
        """List the genomes one minimal mutation from `genome`. These must connect the space."""


class SteadyStrings(_SteadyStateSearch[list[str]]):
    """The steady-state search of a `StringSpace`. It never returns a genome twice.

    To resume it, tell a new one the same evaluations.

    Attributes:
        elite: The genomes that are kept as parents, in no order.
        elite_errors: Their objective values.
        history: The objective value of every evaluated genome; infinity for a failure.
    """

    def __init__(self, settings: Steady, space: StringSpace) -> None:
        super().__init__(settings)
        self.history: dict[str, float] = {}
        self._space = space
        self._seen_genomes: set[str] = set()
        self._exhausted_genomes: set[str] = set()  # whose neighbours have all been seen

    def ask(self, rng: Rng) -> list[str]:
        """Return one new genome, or none if no evaluated genome has a new neighbour."""
        for genome in self._propose_genomes(rng):
            if genome not in self._seen_genomes:
                self._seen_genomes.add(genome)
                return [genome]
        return []

    def update_population(self, candidates: list[str], objective_values: Floats, rng: Rng) -> None:
        """Add `candidates` to the history, and those with a finite value to the elite."""
        self._seen_genomes.update(candidates)
        values = np.where(np.isnan(objective_values), np.inf, objective_values)
        self.history.update(zip(candidates, values.tolist(), strict=True))
        super().update_population(candidates, objective_values, rng)

    def _propose_genomes(self, rng: Rng) -> Iterable[str]:
        for _ in range(_MAX_RANDOM_PROPOSALS):
            if len(self._seen_genomes) < self.settings.elite or not self.elite:
                yield self._space.random(rng)
            else:
                yield self._space.mutate(self._select_parent(rng), rng)
        frontier = self.history.keys() - self._exhausted_genomes
        for genome in sorted(frontier, key=lambda genome: (self.history[genome], genome)):
            yield from self._space.neighbours(genome)
            self._exhausted_genomes.add(genome)
