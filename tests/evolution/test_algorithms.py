"""The contract of every search method, and the details of ESP and NEAT."""

from typing import get_args

import numpy as np
import pytest

from evovox.evolution import (
    Cma,
    Ga,
    Layers,
    Recombination,
    Sane,
    Selection,
    Steady,
    search_networks,
)
from evovox.evolution.algorithms.esp import Esp, EspSearch
from evovox.evolution.algorithms.neat import Neat, NeatSearch
from evovox.evolution.algorithms.neat_genes import ENABLED, NeatGenomes
from evovox.runs.run import make_rng
from tests.evolution import xor

METHODS = [
    Cma(20),
    Cma(20, separable=True),
    Esp(),
    Esp(recurrent=False, patience=2),
    Neat(),
    Sane(),
    Steady(batch=40),
    *(Ga(recombination=operator()) for operator in get_args(Recombination)),
    *(Ga(selection=operator()) for operator in get_args(Selection)),
    Ga(reinsertion="fitness"),
    Ga(reinsertion="uniform"),
]
INPUTS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
TARGETS = np.column_stack([np.tanh(INPUTS[:, 0] - INPUTS[:, 1]), 0.5 * INPUTS[:, 2]])


def run_generations(search, generations):
    best_values = []
    for generation in generations:
        rng = make_rng(0, "test", generation)
        batch = search.ask(rng)
        values = ((batch.run_sequence(INPUTS) - TARGETS[..., None]) ** 2).mean(axis=(0, 1))
        values[-1] = np.nan  # must not propagate
        assert len(search.get_positions()) == len(values)
        search.tell(batch, values, rng)
        best_values.append(np.nanmin(values))
    return best_values


@pytest.mark.parametrize("method", METHODS, ids=range(len(METHODS)))
def test_method_improves_and_resumes_exactly(method):
    search, resumed_search = (
        search_networks(method, 3, 2, make_rng(seed, "start"), Layers(3, 1)) for seed in (0, 1)
    )
    early_values = run_generations(search, range(40))
    resumed_search.restore(search.state())
    late_values = run_generations(search, range(40, 90))
    assert late_values[-1] < 0.25 * early_values[0]
    assert run_generations(resumed_search, range(40, 90)) == late_values


def test_thesis_network_has_92_weights_with_nguyen_widrow_norms(rng):
    genomes = Layers(5, 2).sample_genomes(7, 5, 10, rng)
    assert genomes.shape == (10, 92) == (10, len(Layers(5, 2).make_links(7, 5)))
    norms = np.linalg.norm(genomes[:, :50].reshape(10, 5, 10)[..., 1:], axis=-1)
    assert norms == pytest.approx(0.7 * 5 ** (1 / 9))


@pytest.mark.parametrize(("lesion_value", "expected_hidden_count"), [(1.0, 2), (2.0, 4)])
def test_stalled_esp_burst_mutates_and_then_resizes(rng, lesion_value, expected_hidden_count):
    search = EspSearch(Esp(patience=1, burst_scale=0.02), 3, 3, 2, rng)
    for _ in range(3):
        batch = search.ask(rng)
        search.tell(batch, np.ones(len(batch)), rng)
        assert np.abs(search.neurons - search.best_network[:, None]).max() <= 0.2 + 1e-9
    batch = search.ask(rng)
    assert len(batch) == 4  # the best network, and one lesion per neuron
    search.tell(batch, np.array([1.0, *[lesion_value] * 3]), rng)
    assert search.ask(rng).hidden_count == expected_hidden_count


def test_neat_link_split_reuses_innovation_and_keeps_weight(rng):
    genomes = NeatGenomes(0, 1, np.array([[0.5], [0.7], [0.9]]))
    genomes.add_nodes(np.array([0]), rng)
    genomes.add_nodes(np.array([1]), rng)
    assert genomes.links.tolist() == [[0, 1], [0, 2], [2, 1]]
    enabled_weights = genomes.weights * (genomes.status == ENABLED)
    assert enabled_weights.tolist() == [[0, 1, 0.5], [0, 1, 0.7], [0.9, 0, 0]]


@pytest.fixture
def parents():
    """Return the two genomes of the thesis's figure 3.8."""
    genomes = NeatGenomes(9, 1, np.array([[1.0] * 10, [1.5] * 10]))
    genomes.status = np.array(
        [[2, 1, 2, 2, 2, 0, 0, 2, 0, 0], [2, 1, 2, 2, 1, 2, 2, 0, 2, 2]], np.int8
    )
    return genomes


def test_neat_compatibility_distance_follows_figure_3_8(parents):
    actual = parents.compute_distances(0, np.array([0, 1]), (100, 10, 1))
    assert actual.tolist() == [0, 2 * 100 + 3 * 10 + 0.5]


def test_neat_crossover_follows_figure_3_8(parents, rng):
    parents.cross_parents(np.zeros(400, int), np.ones(400, int), np.zeros(400, bool), 0.75, rng)
    assert (parents.status[:, 5:] == [0, 0, 2, 0, 0]).all()
    assert parents.weights[:, :5].mean() == pytest.approx(1.25, abs=0.02)
    assert np.mean(parents.status[:, 4] == ENABLED) == pytest.approx(0.25, abs=0.06)


@pytest.mark.slow
def test_neat_solves_xor():
    assert all(xor.count_generations_to_solve(seed) for seed in range(8))


def test_neat_evolves_recurrent_link_for_delay_task(rng):
    search = NeatSearch(Neat(add_node_rate=0.2, add_link_rate=0.5, mutation_scale=0.3), 1, 1, rng)
    for _ in range(120):
        batch = search.ask(rng)
        outputs = batch.run_sequence(INPUTS[:, :1])[1:, 0]
        values = ((outputs - 0.5 * INPUTS[:-1, :1]) ** 2).mean(axis=0)
        search.tell(batch, values, rng)
    assert values.min() < 0.3 * np.var(0.5 * INPUTS[:, 0])
    assert len(search.stalled_generations) > 1  # the number of species
