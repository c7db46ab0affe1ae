import numpy as np
import pytest

from evovox.augmentation.environments import Environment
from evovox.evolution import BgaMutation, Ga, NoRecombination
from evovox.words.adaptation.learners import LEARNERS, AdaptationSplits
from evovox.words.adaptation.recipe import AdaptRecipe, InputTransformConfig
from evovox.words.network import Mlp
from evovox.words.training.backprop import BackpropConfig, LabelledData

RECIPE = AdaptRecipe(
    (Environment("fire", 0.2, -3),),
    learning=BackpropConfig(0.01, max_iterations=12),
    search=Ga(4, 1, recombination=NoRecombination(), mutation=BgaMutation(0)),
    transform=InputTransformConfig(8, 15),
)


def sample_splits(input_size, mean, rng):
    inputs = rng.normal(mean, 1, size=(99, input_size)).astype(np.float32)
    return AdaptationSplits(*[LabelledData.from_inputs(inputs, (inputs[:, 0] > mean) * 1)] * 3)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "inherits_training"), [("lamarck", True), ("darwin", False)])
def test_only_lamarckian_offspring_inherit_trained_weights(rng, method, inherits_training):
    network = Mlp((2, 3, 2))
    splits = sample_splits(2, 0, rng)
    learner = LEARNERS[method](RECIPE, network, network.sample_genome(rng), rng)
    untrained_genomes = learner.search.ask(rng).tolist()
    learner.run_generation(splits, rng)
    assert learner.best_genome.tolist() not in untrained_genomes
    for child in learner.search.ask(rng).tolist():
        assert (child not in untrained_genomes) == inherits_training


def test_transform_changes_only_the_first_layer(rng):
    network = Mlp((3, 5, 2))
    splits = sample_splits(3, 1, rng)
    initial_genome = network.sample_genome(rng)
    learner = LEARNERS["transform"](RECIPE, network, initial_genome, rng)
    learner.run_generation(splits, rng)
    before, after = map(network.split_genome, (initial_genome, learner.best_genome))
    assert list(map(np.array_equal, before, after)) == [False, True]
