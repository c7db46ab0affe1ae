"""Enforced Subpopulations (ESP, thesis 3.4.2): each hidden neuron has its own population."""

from typing import Annotated, ClassVar

import msgspec
import numpy as np

from evovox.arrays import Floats, Rng
from evovox.config import (
    NonNegativeFloat,
    PopulationSize,
    PositiveFloat,
    PositiveInt,
    Probability,
    ValidatedSettings,
)
from evovox.evolution.operators.variation import MultiPoint, sample_cauchy
from evovox.evolution.search import (
    Search,
    argsort_best_first,
    check_complete_generation,
    replace_non_finite,
)
from evovox.nn.graph import NetworkBatch, connect_all

_BURSTS_BEFORE_RESIZING = 2


class Esp(ValidatedSettings, frozen=True, tag_field="method", tag="esp"):
    """The settings of ESP.

    Attributes:
        neurons: The size of each subpopulation, from 4 to 10,000.
        trials: The number of networks in which each neuron is evaluated per generation.
        most_hidden: The maximum number of hidden neurons, from 1 to 64.
        recurrent: Whether hidden neurons link to each other.
        mutation_rate: The mutation probability of each weight of a child.
        mutation_scale: The scale of a mutation's Cauchy noise.
        initial_scale: The standard deviation of new weights.
        burst_scale: The scale of the Cauchy noise around the best network in a burst mutation.
        patience: The generations without a better network before a burst mutation.
        lesion_tolerance: A neuron is removed if that raises the objective by at most this fraction.
    """

    neurons: PopulationSize = 20
    trials: PositiveInt = 4
    most_hidden: Annotated[int, msgspec.Meta(ge=1, le=64)] = 12
    recurrent: bool = True
    mutation_rate: Probability = 0.3
    mutation_scale: PositiveFloat = 0.2
    initial_scale: PositiveFloat = 1.0
    burst_scale: PositiveFloat = 0.1
    patience: PositiveInt = 10
    lesion_tolerance: NonNegativeFloat = 0.01


class EspSearch(Search[NetworkBatch]):
    """ESP, starting from `hidden_count` hidden neurons.

    A neuron's genes are its weights from the bias, the inputs and every hidden neuron, and then its
    weights to the outputs. An extra, last subpopulation holds the outputs' biases.

    Attributes:
        neurons: The genes, of shape (subpopulations, neurons, genes).
        best_network: The genes of the best network, of shape (subpopulations, genes).
    """

    checkpoint_keys: ClassVar = {
        "neurons": "neurons",
        "_is_active": "active",
        "best_network": "champion",
        "_stalled_generations": "stagnant",
        "_burst_count": "bursts",
    }

    def __init__(
        self, settings: Esp, input_count: int, hidden_count: int, output_count: int, rng: Rng
    ) -> None:
        self._settings = settings
        self._input_count = input_count
        self._output_count = output_count
        self._max_hidden = max(settings.most_hidden, hidden_count)
        self._fan_in = 1 + input_count + (self._max_hidden if settings.recurrent else 0)
        self.neurons = np.stack([self._sample_neurons(rng) for _ in range(self._max_hidden + 1)])
        self._is_active = np.arange(self._max_hidden) < hidden_count
        self.best_network = self.neurons[:, 0].copy()
        self._stalled_generations = 0
        self._burst_count = 0

    @property
    def _is_resizing(self) -> bool:
        return self._burst_count > _BURSTS_BEFORE_RESIZING

    def ask(self, rng: Rng) -> NetworkBatch:
        """Return the best network, then random networks or, when resizing, its lesioned copies."""
        if self._is_resizing:
            active = np.flatnonzero(self._is_active)
            self._networks = np.tile(self.best_network, (1 + len(active), 1, 1))
            self._networks[1 + np.arange(len(active)), active] = 0
        else:
            indices = np.arange(self._settings.neurons).repeat(self._settings.trials)
            self._members = rng.permuted(np.tile(indices, (self._max_hidden + 1, 1)), axis=1)
            networks = np.take_along_axis(self.neurons, self._members[..., None], 1).swapaxes(0, 1)
            self._networks = np.concatenate([self.best_network[None], networks])
        return self._to_batch(self._networks)

    def update_population(
        self, candidates: NetworkBatch, objective_values: Floats, rng: Rng
    ) -> None:
        """Breed the neurons or, if the search has stalled, burst-mutate or resize the network."""
        check_complete_generation(candidates, self._networks)
        values = replace_non_finite(objective_values)
        if self._is_resizing:
            self._resize_network(values, rng)
            return
        best_index = argsort_best_first(values)[0]
        self.best_network = self._networks[best_index].copy()
        if best_index == 0:  # the previous best
            self._stalled_generations += 1
        else:
            self._stalled_generations = 0
            self._burst_count = 0
        if self._stalled_generations < self._settings.patience:
            self._breed_neurons(values[1:], rng)
        else:
            self._stalled_generations = 0
            self._burst_count += 1
            noise = sample_cauchy(self.neurons.shape, self._settings.burst_scale, rng)
            self.neurons = self.best_network[:, None] + noise

    def get_positions(self) -> Floats:
        """Return the genes of the latest networks, with zeros for inactive neurons."""
        mask = np.append(self._is_active, True)[:, None]
        return (self._networks * mask).reshape(len(self._networks), -1)

    def _sample_neurons(self, rng: Rng) -> Floats:
        shape = self._settings.neurons, self._fan_in + self._output_count
        genes = rng.normal(0, self._settings.initial_scale, shape)
        genes[:, : 1 + self._input_count] *= 2
        return genes

    def _breed_neurons(self, values: Floats, rng: Rng) -> None:
        """Cross each of the best quarter with a better neuron, and replace the worse half."""
        size = self._settings.neurons
        parent_count = size // 4
        totals = np.array([np.bincount(members, values, size) for members in self._members])
        self.neurons = np.take_along_axis(self.neurons, argsort_best_first(totals)[..., None], 1)
        rank_limits = np.maximum(np.arange(parent_count), 1)
        mate_ranks = rng.integers(rank_limits, size=(len(totals), parent_count))
        parents = self.neurons[:, :parent_count]
        mates = np.take_along_axis(self.neurons, mate_ranks[..., None], 1)
        mask = MultiPoint(1).sample_mask(parents.shape, rng)
        children = np.hstack([np.where(mask, parents, mates), np.where(mask, mates, parents)])
        is_mutated = rng.random(children.shape) < self._settings.mutation_rate
        noise = sample_cauchy(children.shape, self._settings.mutation_scale, rng)
        self.neurons[:, -2 * parent_count :] = children + is_mutated * noise

    def _resize_network(self, values: Floats, rng: Rng) -> None:
        """Remove the least useful neuron if its lesion is tolerated, and otherwise add one."""
        self._burst_count = 0
        least_useful = argsort_best_first(values[1:])[0]
        max_value = values[0] + self._settings.lesion_tolerance * abs(values[0])
        if values[1 + least_useful] <= max_value and self._is_active.sum() > 1:
            self._is_active[np.flatnonzero(self._is_active)[least_useful]] = False
        elif not self._is_active.all():
            index = self._is_active.argmin()
            self._is_active[index] = True
            self.best_network[index] = 0  # keeps the best network's outputs unchanged
            self.neurons[index] = self._sample_neurons(rng)
            if self._settings.recurrent:
                self.neurons[:, :, 1 + self._input_count + index] = 0

    def _to_batch(self, networks: Floats) -> NetworkBatch:
        active = np.flatnonzero(self._is_active)
        first_hidden = 1 + self._input_count
        hidden_nodes = first_hidden + np.arange(len(active))
        output_nodes = first_hidden + len(active) + np.arange(self._output_count)
        gene_indices = np.arange(first_hidden)
        if self._settings.recurrent:
            gene_indices = np.concatenate([gene_indices, first_hidden + active])
        hidden_links = connect_all(np.arange(len(gene_indices)), hidden_nodes)
        links = np.vstack([hidden_links, connect_all(np.append(hidden_nodes, 0), output_nodes)])
        hidden_weights = networks[:, active][:, :, gene_indices].swapaxes(1, 2)
        output_weights = networks[:, np.append(active, self._max_hidden), self._fan_in :]
        genomes = np.hstack(
            [w.reshape(len(networks), -1) for w in (hidden_weights, output_weights)]
        )
        return NetworkBatch.from_genomes(
            self._input_count, len(active), self._output_count, links, genomes
        )
