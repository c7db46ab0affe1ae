"""Symbiotic, Adaptive Neuro-Evolution (SANE, thesis 3.4.1) of neurons and network blueprints."""

from typing import ClassVar

import numpy as np

from evovox.arrays import Array, Floats, Ints, Rng
from evovox.config import PopulationSize, PositiveFloat, Probability, ValidatedSettings
from evovox.evolution.layers import Layers
from evovox.evolution.operators.variation import MultiPoint, sample_cauchy
from evovox.evolution.search import Search, argsort_best_first, check_complete_generation

_NETWORKS_PER_NEURON = 5  # a neuron is scored by its best networks (Moriarty and Miikkulainen)


class Sane(ValidatedSettings, frozen=True, tag_field="method", tag="sane"):
    """The settings of SANE.

    Attributes:
        neurons: The size of the neuron population, from 4 to 10,000.
        blueprints: The number of networks per generation, from 4 to 10,000.
        mutation_rate: The mutation probability of each weight of a child.
        mutation_scale: The scale of a mutation's Cauchy noise.
        initial_scale: The standard deviation of the initial weights.
        offspring_rate: The probability that a child blueprint replaces a neuron by its child.
        reassignment_rate: The probability that it replaces a neuron by a random one.
    """

    neurons: PopulationSize = 120
    blueprints: PopulationSize = 80
    mutation_rate: Probability = 0.3
    mutation_scale: PositiveFloat = 0.2
    initial_scale: PositiveFloat = 1.0
    offspring_rate: Probability = 0.5
    reassignment_rate: Probability = 0.05


class SaneSearch(Search[Floats]):
    """SANE, whose candidates are genomes of `layers`.

    A neuron's genes are its input weights, its output weights and its terms of the outputs' biases.
    """

    checkpoint_keys: ClassVar = {"_neurons": "neurons", "_blueprints": "blueprints"}

    def __init__(
        self, settings: Sane, layers: Layers, input_count: int, output_count: int, rng: Rng
    ) -> None:
        self._settings = settings
        self._fan_in = 1 + input_count + layers.feedback
        gene_count = self._fan_in + 2 * (layers.feedback + output_count)
        self._neurons = rng.normal(0, settings.initial_scale, (settings.neurons, gene_count))
        self._blueprints = rng.integers(settings.neurons, size=(settings.blueprints, layers.hidden))

    def ask(self, rng: Rng) -> Floats:
        """Return the (blueprints, genes) genomes."""
        return self.get_positions()

    def get_positions(self) -> Floats:
        """Assemble the genome of each blueprint."""
        networks = self._neurons[self._blueprints]  # (networks, hidden, genes)
        weights, biases = np.split(networks[..., self._fan_in :], 2, axis=-1)
        output_layer = np.hstack([biases.mean(axis=1, keepdims=True), weights]).swapaxes(1, 2)
        layers = networks[..., : self._fan_in], output_layer
        return np.hstack([layer.reshape(len(networks), -1) for layer in layers])

    def update_population(self, candidates: Floats, objective_values: Floats, rng: Rng) -> None:
        """Breed the neurons, and then the blueprints."""
        check_complete_generation(candidates, self._blueprints)
        self._blueprints = self._blueprints[argsort_best_first(objective_values)]
        offspring = self._breed_neurons(rng)
        self._breed_blueprints(offspring, rng)

    def _breed_neurons(self, rng: Rng) -> Ints:
        """Return the index of a child of each neuron, or its own index if it has none."""
        settings = self._settings
        order = argsort_best_first(self._compute_mean_ranks())
        children = _breed_best_quarter(self._neurons[order], rng)
        is_mutated = rng.random(children.shape) < settings.mutation_rate
        child_indices = order[-len(children) :]
        noise = sample_cauchy(children.shape, settings.mutation_scale, rng)
        self._neurons[child_indices] = children + is_mutated * noise
        offspring = np.arange(settings.neurons)
        parent_count = len(children) // 2
        cross_or_copy = np.arange(parent_count) + parent_count * rng.integers(2, size=parent_count)
        offspring[order[:parent_count]] = child_indices[cross_or_copy]
        return offspring

    def _compute_mean_ranks(self) -> Floats:
        """Average the ranks of each neuron's best networks. The blueprints must be sorted."""
        ranks = np.arange(len(self._blueprints))
        is_member = np.zeros((len(ranks), len(self._neurons)), bool)
        is_member[ranks[:, None], self._blueprints] = True
        is_counted = is_member & (is_member.cumsum(axis=0) <= _NETWORKS_PER_NEURON)
        use_counts = is_counted.sum(axis=0)
        return np.where(use_counts, ranks @ is_counted / np.maximum(use_counts, 1), len(ranks))

    def _breed_blueprints(self, offspring: Ints, rng: Rng) -> None:
        settings = self._settings
        children = _breed_best_quarter(self._blueprints, rng)
        uses_offspring = rng.random(children.shape) < settings.offspring_rate
        children = np.where(uses_offspring, offspring[children], children)
        is_reassigned = rng.random(children.shape) < settings.reassignment_rate
        children[is_reassigned] = rng.integers(settings.neurons, size=is_reassigned.sum())
        self._blueprints[-len(children) :] = children


def _breed_best_quarter(sorted_genomes: Array, rng: Rng) -> Array:
    """Return a cross of each of the best quarter with another of them, then a copy of each."""
    parents = sorted_genomes[: len(sorted_genomes) // 4]
    mates = parents[rng.integers(len(parents), size=len(parents))]
    return np.vstack([MultiPoint(1)(parents, mates, rng), parents])
