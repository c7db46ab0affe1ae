import numpy as np
import pytest

from evovox.words.network import Mlp
from evovox.words.training.backprop import (
    BackpropConfig,
    LabelledData,
    evaluate_networks,
    train_networks,
)


@pytest.mark.slow
def test_population_members_train_and_stop_independently(rng):
    inputs = rng.normal(size=(400, 4)).astype(np.float32)
    labels = (inputs[:, 0] * inputs[:, 1] + rng.normal(0, 0.3, 400) > 0).astype(int)
    training = LabelledData.from_inputs(inputs[:200], labels[:200])
    validation = LabelledData.from_inputs(inputs[200:], labels[200:])
    network = Mlp((4, 12, 2))
    genomes = np.array([network.sample_genome(rng) for _ in range(4)])
    config = BackpropConfig(0.03, batch_size=50, max_iterations=300, patience=10)
    population, individual = (
        train_networks(network, subset, training, validation, config, np.random.default_rng(1))
        for subset in (genomes, genomes[2:3])
    )
    assert population.genomes[2] == pytest.approx(individual.genomes[0], abs=1e-3)
    assert len(set(population.iterations)) > 1
    assert population.iterations.max() < 290
    assert evaluate_networks(network, population.genomes, validation)[1].min() > 0.7
