"""NeuroEvolution of Augmenting Topologies (NEAT, thesis 3.4.3): speciation and reproduction."""

from typing import ClassVar

import numpy as np

from evovox.arrays import Array, Floats, Ints, Rng
from evovox.config import (
    NonNegativeFloat,
    PopulationSize,
    PositiveFloat,
    PositiveInt,
    Probability,
    ValidatedSettings,
)
from evovox.evolution.algorithms.neat_genes import ABSENT, NeatGenomes
from evovox.evolution.operators.selection import sample_universally
from evovox.evolution.search import Search, argsort_best_first, check_complete_generation
from evovox.nn.graph import NetworkBatch


class Neat(ValidatedSettings, frozen=True, tag_field="method", tag="neat"):
    """The settings of NEAT.

    Attributes:
        population: The number of networks, from 4 to 10,000.
        recurrent: Whether new links may form cycles.
        species: The number of species that the compatibility threshold adapts to.
        excess_cost: The weight of excess genes in the compatibility distance.
        disjoint_cost: The weight of disjoint genes in it.
        weight_cost: The weight of the mean weight difference in it.
        survival: The fraction of each species that can be parents.
        patience: The generations without a new best member after which a species is removed.
        crossover_rate: The probability that a child has two parents.
        stay_disabled: The probability that a link which one parent has disabled stays disabled.
        add_node_rate: The probability that a child gets a new node.
        add_link_rate: The probability that a child gets a new link.
        mutation_rate: The mutation probability of each weight of a child.
        mutation_scale: The standard deviation of a mutation.
        initial_scale: The standard deviation of new weights.
    """

    population: PopulationSize = 80
    recurrent: bool = True
    species: PositiveInt = 6
    excess_cost: NonNegativeFloat = 1.0
    disjoint_cost: NonNegativeFloat = 1.0
    weight_cost: NonNegativeFloat = 0.4
    survival: Probability = 0.2
    patience: PositiveInt = 20
    crossover_rate: Probability = 0.75
    stay_disabled: Probability = 0.75
    add_node_rate: Probability = 0.1
    add_link_rate: Probability = 0.4
    mutation_rate: Probability = 0.6
    mutation_scale: PositiveFloat = 0.6
    initial_scale: PositiveFloat = 1.0


class NeatSearch(Search[NetworkBatch]):
    """NEAT. Each species' best genome survives unchanged, and represents it in the next generation.

    Attributes:
        stalled_generations: The generations without improvement, of shape (species,). The
            representative of species i is genome i.
    """

    checkpoint_keys: ClassVar = {
        "_genomes": "genes",
        "stalled_generations": "stagnant",
        "_compatibility_threshold": "threshold",
    }

    def __init__(self, settings: Neat, input_count: int, output_count: int, rng: Rng) -> None:
        self._settings = settings
        self._initial_link_count = (1 + input_count) * output_count
        shape = settings.population, self._initial_link_count
        weights = rng.normal(0, settings.initial_scale, shape)
        self._genomes = NeatGenomes(input_count, output_count, weights)
        self.stalled_generations: Ints = np.zeros(0, int)
        self._compatibility_threshold = 1.5 * settings.weight_cost * settings.initial_scale + 0.01

    def ask(self, rng: Rng) -> NetworkBatch:
        """Return the current population."""
        return self._genomes.to_batch()

    def update_population(
        self, candidates: NetworkBatch, objective_values: Floats, rng: Rng
    ) -> None:
        """Assign the genomes to species, and breed the next generation from those that survive."""
        check_complete_generation(candidates, self._genomes.weights)
        order = argsort_best_first(objective_values)
        ranks = np.argsort(order)
        species, stalled_generations = self._assign_species(order)
        # Fitness is by rank, so the objective's scale does not matter. A species' mean is its
        # members' summed shared fitness (eq. 3.16).
        fitness = np.array([np.mean(1 - ranks[members] / len(ranks)) for members in species])
        is_alive = stalled_generations < self._settings.patience
        is_alive[argsort_best_first(-fitness)[len(ranks) // 2 :]] = False  # leave half for children
        is_alive |= [order[0] in members for members in species]
        species = [species[index] for index in np.flatnonzero(is_alive)]
        self.stalled_generations = stalled_generations[is_alive]
        self._breed_children(species, fitness[is_alive], objective_values, ranks, rng)

    def get_positions(self) -> Floats:
        """Return the weights of the links that all networks started with."""
        return self._genomes.weights[:, : self._initial_link_count]

    def _assign_species(self, order: Ints) -> tuple[list[Ints], Ints]:
        """Put each genome in the first compatible species.

        Returns:
            Each species' members, best first, and its number of stalled generations.
        """
        settings = self._settings
        costs = settings.excess_cost, settings.disjoint_cost, settings.weight_cost
        species = []
        stalled_generations = []
        index = 0
        unassigned: Array = order
        while len(unassigned):
            is_existing = index < len(self.stalled_generations)
            representative = index if is_existing else unassigned[0]
            distances = self._genomes.compute_distances(representative, unassigned, costs)
            is_member = (distances < self._compatibility_threshold) | (unassigned == representative)
            if is_member.any():
                species.append(unassigned[is_member])
                has_stalled = is_existing and species[-1][0] == representative
                stalled_generations.append(
                    self.stalled_generations[index] + 1 if has_stalled else 0
                )
            unassigned = unassigned[~is_member]
            index += 1
        self._compatibility_threshold *= np.clip(len(species) / settings.species, 0.5, 2) ** 0.3
        return species, np.array(stalled_generations, np.int64)

    def _breed_children(
        self, species: list[Ints], fitness: Floats, values: Floats, ranks: Ints, rng: Rng
    ) -> None:
        settings = self._settings
        elites = np.array([members[0] for members in species])
        child_count = settings.population - len(species)
        child_species = sample_universally(fitness, child_count, rng)
        sizes = np.array([len(members) for members in species])
        parent_counts = np.maximum(1, np.ceil(settings.survival * sizes).astype(int))
        offsets = np.cumsum([0, *sizes])
        parent_ranks = rng.integers(parent_counts[child_species], size=(2, child_count))
        first, second = np.concatenate(species)[offsets[child_species] + parent_ranks]
        second = np.where(rng.random(child_count) < settings.crossover_rate, second, first)
        is_first_better = ranks[first] <= ranks[second]
        better = np.append(elites, np.where(is_first_better, first, second))
        other = np.append(elites, np.where(is_first_better, second, first))
        is_tie = values[better] == values[other]
        self._genomes.cross_parents(better, other, is_tie, settings.stay_disabled, rng)
        self._mutate_children(len(elites), rng)
        self._genomes.remove_unused_links()

    def _mutate_children(self, first_child: int, rng: Rng) -> None:
        settings = self._settings
        genomes = self._genomes
        weights = genomes.weights[first_child:]
        rows = np.arange(first_child, settings.population)
        is_mutated = genomes.status[first_child:] > ABSENT
        is_mutated[is_mutated] = rng.random(is_mutated.sum()) < settings.mutation_rate
        weights[is_mutated] += rng.normal(0, settings.mutation_scale, is_mutated.sum())
        genomes.add_nodes(rows[rng.random(len(rows)) < settings.add_node_rate], rng)
        link_rows = rows[rng.random(len(rows)) < settings.add_link_rate]
        genomes.add_links(link_rows, settings.recurrent, settings.initial_scale, rng)
