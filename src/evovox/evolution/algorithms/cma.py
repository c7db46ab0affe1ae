"""The covariance matrix adaptation evolution strategy (CMA-ES), from the `cmaes` package."""

import math

import numpy as np

from evovox.arrays import Floats, Rng, Tensors
from evovox.config import PopulationSize, PositiveFloat, ValidatedSettings
from evovox.errors import InputError, require_extra
from evovox.evolution.search import Search, argsort_best_first

_CONVERGENCE_CHECK_INTERVAL = 5  # generations; the library's check costs a fifth of one


class Cma(ValidatedSettings, frozen=True, tag_field="method", tag="cma"):
    """The settings of CMA-ES.

    Attributes:
        population: The candidates per generation, from 4 to 10,000. By default, 4 + 3 ln(genes).
        sigma: The initial step size.
        separable: Whether the covariance is diagonal, for genomes of many hundred genes.
    """

    population: PopulationSize | None = None
    sigma: PositiveFloat = 0.2
    separable: bool = False

    def get_population_size(self, gene_count: int) -> int:
        """Return `population`, or its default for `gene_count` genes."""
        return self.population or 4 + int(3 * math.log(gene_count))


class CmaSearch(Search[Floats]):
    """CMA-ES from a (genes,) initial mean.

    Its state is each generation's seed and objective values. Resuming replays them through the
    library's public interface, so a stored run does not depend on the library's internals.
    """

    def __init__(self, settings: Cma, initial_mean: Floats) -> None:
        gene_count = len(initial_mean)
        self._settings = settings
        self._population_size = settings.get_population_size(gene_count)
        self.restart_window = 10 + math.ceil(30 * gene_count / self._population_size)  # Hansen's
        self._reset_optimiser(initial_mean.astype(float))

    def ask(self, rng: Rng) -> Floats:
        """Sample a generation of shape (population, genes)."""
        self._sample_generation(int(rng.integers(2**32)))
        return self._candidates.copy()

    def update_population(self, candidates: Floats, objective_values: Floats, rng: Rng) -> None:
        """Update the distribution, or raise `InputError` if `candidates` were modified."""
        if not np.array_equal(candidates, self._candidates):
            raise InputError("CMA-ES must be told the `candidates` of the last `ask`, unchanged.")
        self._update_distribution(objective_values)

    def get_positions(self) -> Floats:
        """Return the latest generation."""
        return self._candidates

    @property
    def has_converged(self) -> bool:
        """Whether the library's stopping criterion is met, as checked every fifth generation."""
        if len(self._seeds) % _CONVERGENCE_CHECK_INTERVAL:
            return False
        with np.errstate(invalid="ignore"):  # a separable variance can round below zero
            return bool(self._optimiser.should_stop())

    def state(self) -> Tensors:
        """Return the initial mean, and each generation's seed and objective values."""
        return {
            "start": self._initial_mean,
            "seeds": np.array(self._seeds, np.int64),
            "errors": np.reshape(self._value_history, (-1, self._population_size)),
        }

    def restore(self, state: Tensors) -> None:
        """Replay the generations in `state`."""
        self._reset_optimiser(state["start"])
        for seed, objective_values in zip(state["seeds"], state["errors"], strict=True):
            self._sample_generation(int(seed))
            self._update_distribution(objective_values)

    def _reset_optimiser(self, initial_mean: Floats) -> None:
        with require_extra("evolution"):
            import cmaes

        is_separable = self._settings.separable and len(initial_mean) > 1
        self._optimiser = (cmaes.SepCMA if is_separable else cmaes.CMA)(
            initial_mean.copy(), self._settings.sigma, population_size=self._population_size
        )
        self._initial_mean = initial_mean
        self._seeds: list[int] = []
        self._value_history: list[Floats] = []
        self._candidates = np.zeros((0, len(initial_mean)))

    def _sample_generation(self, seed: int) -> None:
        self._seed = seed
        self._optimiser.reseed_rng(seed)
        self._candidates = np.array([self._optimiser.ask() for _ in range(self._population_size)])

    def _update_distribution(self, objective_values: Floats) -> None:
        # Pass ranks, because the library treats values that differ by less than 1e-12 as equal.
        ranking = self._candidates[argsort_best_first(objective_values)]
        self._optimiser.tell(list(zip(ranking, range(self._population_size), strict=True)))
        self._seeds.append(self._seed)
        self._value_history.append(objective_values.copy())
