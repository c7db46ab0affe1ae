"""The adaptation methods, each of which advances one generation at a time."""

from typing import ClassVar, NamedTuple

import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.evolution import search_from
from evovox.runs.resumable import Resumable
from evovox.words.adaptation.recipe import AdaptationMethod, AdaptRecipe
from evovox.words.network import Mlp
from evovox.words.training.backprop import LabelledData, evaluate_networks, train_networks

_TRANSFORM_BATCH_SIZE = 1500
_TIE_BREAK_WEIGHT = 1e-3  # of the cross-entropy, which is added to the error rate


class AdaptationSplits(NamedTuple):
    """One episode's examples: for gradients, for early stopping, and for selection."""

    training: LabelledData
    stopping: LabelledData
    selection: LabelledData


class GenerationStatistics(NamedTuple):
    """Each individual's selection accuracy, from 0 to 1, and its backpropagation iterations."""

    accuracies: Floats
    iterations: Ints


class Learner(Resumable):
    """The state of one adaptation method.

    Args:
        recipe: The run's settings.
        network: The recogniser's architecture.
        initial_genome: (parameter_count,) Its unadapted weights.
        rng: Samples the initial population, if the method has one.

    Attributes:
        best_genome: (parameter_count,) The best weights of the latest generation.
    """

    def __init__(self, recipe: AdaptRecipe, network: Mlp, initial_genome: Floats, rng: Rng) -> None:
        self._recipe = recipe
        self._network = network
        self._initial_genome = initial_genome
        self.best_genome = initial_genome

    def run_generation(self, splits: AdaptationSplits, rng: Rng) -> GenerationStatistics:
        """Adapt to `splits` for one generation, and update `best_genome`."""
        raise NotImplementedError

    def _sample_population(self, size: int, rng: Rng) -> Floats:
        """Return the initial genome, followed by perturbed copies of it."""
        genome = self._initial_genome
        noise = rng.standard_normal((size, len(genome)), np.float32)
        noise[0] = 0
        return genome + noise * np.float32(self._recipe.perturbation * genome.std())

    def _train_population(
        self, genomes: Floats, splits: AdaptationSplits, rng: Rng
    ) -> tuple[Floats, Floats, GenerationStatistics]:
        """Return trained genomes, objective values and statistics (figure 10, steps 3 and 4)."""
        result = train_networks(
            self._network, genomes, splits.training, splits.stopping, self._recipe.learning, rng
        )
        objective_values, accuracies = self._select_best(result.genomes, splits.selection)
        return result.genomes, objective_values, GenerationStatistics(accuracies, result.iterations)

    def _select_best(self, genomes: Floats, data: LabelledData) -> tuple[Floats, Floats]:
        """Set `best_genome`, and return every genome's objective value and accuracy."""
        losses, accuracies = map(np.asarray, evaluate_networks(self._network, genomes, data))
        objective_values = 1 - accuracies + _TIE_BREAK_WEIGHT * losses
        self.best_genome = genomes[np.nanargmin(objective_values)]
        return objective_values, accuracies


class _BackpropLearner(Learner):
    """The control condition: backpropagation without evolution."""

    checkpoint_keys: ClassVar = {"best_genome": "best", "genomes": "genomes"}

    def __init__(self, recipe: AdaptRecipe, network: Mlp, initial_genome: Floats, rng: Rng) -> None:
        super().__init__(recipe, network, initial_genome, rng)
        self.genomes = self._sample_population(recipe.control_population, rng)

    def run_generation(self, splits: AdaptationSplits, rng: Rng) -> GenerationStatistics:
        self.genomes, _, statistics = self._train_population(self.genomes, splits, rng)
        return statistics


class _DarwinianLearner(Learner):
    """Selection on the trained weights, with inheritance of the untrained ones."""

    checkpoint_keys: ClassVar = {"best_genome": "best", "search": "search"}
    _inherits_trained_weights = False

    def __init__(self, recipe: AdaptRecipe, network: Mlp, initial_genome: Floats, rng: Rng) -> None:
        super().__init__(recipe, network, initial_genome, rng)
        population = self._sample_population(recipe.search.population, rng)
        self.search = search_from(recipe.search, population)

    def run_generation(self, splits: AdaptationSplits, rng: Rng) -> GenerationStatistics:
        offspring = self.search.ask(rng)
        genomes, objective_values, statistics = self._train_population(offspring, splits, rng)
        parents = genomes if self._inherits_trained_weights else offspring
        self.search.tell(parents, objective_values, rng)
        return statistics


class _LamarckianLearner(_DarwinianLearner):
    """Selection on the trained weights, with inheritance of them."""

    _inherits_trained_weights = True


class _InputTransformLearner(Learner):
    """The paper's figure 2: a frozen recogniser, with an evolved map from noisy to clean inputs.

    The genes scale and shift the principal components of the noisy inputs. That map is affine, so
    it is folded into a copy of the first layer, and the result is an ordinary model.
    """

    checkpoint_keys: ClassVar = {"best_genome": "best"}

    def run_generation(self, splits: AdaptationSplits, rng: Rng) -> GenerationStatistics:
        config = self._recipe.transform
        inputs = splits.training.features
        mean = inputs.mean(axis=0)
        variances, components = np.linalg.eigh(np.atleast_2d(np.cov(inputs.T)))
        stds = np.sqrt(np.abs(variances[-config.components :]))
        components = components[:, -config.components :]
        search = search_from(config.search, np.zeros(2 * len(stds) + 1))
        for _ in range(config.generations):
            candidates = search.ask(rng)
            genomes = np.array(
                [self._fold_transform(x, mean, stds, components) for x in candidates]
            )
            rows = rng.integers(len(inputs), size=_TRANSFORM_BATCH_SIZE)
            batch = LabelledData.from_inputs(inputs[rows], splits.training.labels[rows])
            losses, _ = evaluate_networks(self._network, genomes, batch)
            search.tell(candidates, np.asarray(losses), rng)
        _, accuracies = self._select_best(np.vstack([self.best_genome, genomes]), splits.selection)
        return GenerationStatistics(accuracies, np.zeros(len(accuracies), int))

    def _fold_transform(
        self, genes: Floats, mean: Floats, stds: Floats, components: Floats
    ) -> Floats:
        """Return a genome with the transform. Gene 0 subtracts the noisy mean (clean: 0)."""
        gains, shifts = genes[1:].reshape(2, -1)
        genome = self._initial_genome.copy()
        first_layer = self._network.split_genome(genome)[0]
        projections = first_layer[:, 1:] @ components
        first_layer[:, 0] += (
            projections @ (shifts * stds - gains * (mean @ components))
            - 3 * genes[0] * first_layer[:, 1:] @ mean
        )
        first_layer[:, 1:] += (projections * gains) @ components.T
        return genome


LEARNERS: dict[AdaptationMethod, type[Learner]] = {
    "backprop": _BackpropLearner,
    "lamarck": _LamarckianLearner,
    "darwin": _DarwinianLearner,
    "transform": _InputTransformLearner,
}
