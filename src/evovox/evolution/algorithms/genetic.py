"""The island genetic algorithm (thesis 3.2)."""

from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.config import (
    NonNegativeFloat,
    PopulationSize,
    PositiveInt,
    Probability,
    ValidatedSettings,
)
from evovox.errors import InputError
from evovox.evolution.operators.migration import Migration
from evovox.evolution.operators.selection import Selection, Truncation
from evovox.evolution.operators.variation import BgaMutation, Intermediate, Recombination
from evovox.evolution.search import Search, argsort_best_first, check_complete_generation


class Ga(ValidatedSettings, frozen=True, tag_field="method", tag="ga"):
    """The settings of the genetic algorithm.

    Attributes:
        population: The number of individuals on all islands, from 4 to 10,000.
        islands: The number of equal subpopulations, each of at least two individuals.
        reinsertion: With "elitist", children replace the worst, and with "uniform", any. With
            "fitness", twice as many are bred, and their better half replaces the worst (3.2.5).
        replaced: The fraction of each island that children replace, in (0, 1].
        hypermutation: For changing objectives (Cobb and Grefenstette): replaces `mutation` after a
            generation whose best value is more than `trigger` above the previous one's.
        immigrants: The fraction of children that are replaced by random genomes.
    """

    population: PopulationSize = 100
    islands: PositiveInt = 1
    selection: Selection = Truncation()
    recombination: Recombination = Intermediate(extension=0.5)
    mutation: BgaMutation = BgaMutation(range=0.3, precision=20)
    reinsertion: Literal["elitist", "fitness", "uniform"] = "elitist"
    replaced: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.9
    migration: Migration = Migration()
    hypermutation: BgaMutation | None = None
    trigger: NonNegativeFloat = 0.02
    immigrants: Probability = 0.0

    def __post_init__(self) -> None:
        ValidatedSettings.__post_init__(self)
        if self.population % self.islands or self.population < 2 * self.islands:
            raise InputError(
                f"`population` must split into equal islands of two or more, but is "
                f"{self.population} for {self.islands} `islands`"
            )


class GaSearch(Search[Floats]):
    """The genetic algorithm, from a (population, genes) initial population.

    Survivors are evaluated again with their children, because the objective may have changed.
    """

    checkpoint_keys: ClassVar = {
        "_genomes": "candidates",
        "_generation_count": "generation",
        "_previous_best_value": "last_best",
    }

    def __init__(self, settings: Ga, population: Floats) -> None:
        self._settings = settings
        self.island_count = settings.islands
        self._generation_count = 0
        self._genomes = population.reshape(settings.islands, -1, population.shape[-1]).astype(float)
        self._previous_best_value = np.inf
        self._initial_mean = population.mean()
        self._initial_std = population.std()
        self._island_size = self._genomes.shape[1]
        self._child_count = max(round(settings.replaced * self._island_size), 1)
        self._survivor_count = self._island_size - self._child_count

    def ask(self, rng: Rng) -> Floats:
        """Return each island's survivors and children, as (individuals, genes)."""
        return self.get_positions().copy()

    def update_population(self, candidates: Floats, objective_values: Floats, rng: Rng) -> None:
        """Breed the next generation. Changes to `candidates` are inherited (Lamarckism)."""
        settings = self._settings
        check_complete_generation(candidates, self.get_positions())
        self._genomes = np.array(candidates, float).reshape(self._genomes.shape)
        genomes, values = self._reinsert_children(objective_values.reshape(settings.islands, -1))
        mutation = settings.mutation
        best_value = float(values[:, 0].min())
        if best_value > self._previous_best_value + settings.trigger:
            mutation = settings.hypermutation or mutation
        self._generation_count += 1
        self._previous_best_value = best_value
        if self._generation_count % settings.migration.interval == 0:
            genomes, values = _sort_islands(*settings.migration(genomes, values, rng))
        survivors = genomes
        if settings.reinsertion == "uniform":
            survivors, _ = _sort_islands(genomes, rng.random(values.shape))
        children = self._breed_children(genomes, mutation, rng)
        self._genomes = np.hstack([survivors[:, : self._survivor_count], children])

    def get_positions(self) -> Floats:
        """Return the current population."""
        return self._genomes.reshape(-1, self._genomes.shape[-1])

    def _reinsert_children(self, values: Floats) -> tuple[Floats, Floats]:
        """Drop each island's surplus children, and sort it best first."""
        first_child = self._survivor_count
        children = first_child + argsort_best_first(values[:, first_child:])[:, : self._child_count]
        indices = np.hstack([np.tile(np.arange(first_child), (len(values), 1)), children])
        return _sort_islands(*_take_individuals(self._genomes, values, indices))

    def _breed_children(self, genomes: Floats, mutation: BgaMutation, rng: Rng) -> Floats:
        settings = self._settings
        count = self._child_count * (2 if settings.reinsertion == "fitness" else 1)
        ranks = [
            settings.selection.select_parents(self._island_size, 2 * count, rng) for _ in genomes
        ]
        pairs = np.sort(np.reshape(ranks, (-1, 2, count)), axis=1)
        better, other = (np.take_along_axis(genomes, pairs[:, i, :, None], 1) for i in range(2))
        children = mutation(settings.recombination(better, other, rng), rng)
        immigrants = children[:, : round(settings.immigrants * count)]
        immigrants[:] = rng.normal(self._initial_mean, self._initial_std, immigrants.shape)
        return children


def _take_individuals(genomes: Floats, values: Floats, indices: Ints) -> tuple[Floats, Floats]:
    return np.take_along_axis(genomes, indices[..., None], 1), np.take_along_axis(
        values, indices, 1
    )


def _sort_islands(genomes: Floats, values: Floats) -> tuple[Floats, Floats]:
    return _take_individuals(genomes, values, argsort_best_first(values))
