"""The genetic operators, against the formulas of the thesis's section 3.2."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from evovox.evolution.algorithms.genetic import Ga, GaSearch
from evovox.evolution.operators import selection, variation
from evovox.evolution.operators.migration import Migration

POPULATION_SIZE = 40_000
FITNESS = stats.norm.ppf(
    (np.arange(POPULATION_SIZE)[::-1] + 0.5) / POPULATION_SIZE
)  # a normal population, best first


def measure_selection(operator):
    """Return Blickle and Thiele's loss of diversity, the selection intensity and the variance."""
    ranks = operator.select_parents(POPULATION_SIZE, POPULATION_SIZE, np.random.default_rng(0))
    selection_rates = np.bincount(ranks // 400, minlength=POPULATION_SIZE // 400) / 400
    return np.maximum(1 - selection_rates, 0).mean(), FITNESS[ranks].mean(), FITNESS[ranks].var()


@pytest.mark.parametrize("s", [1.2, 1.6, 2.0])
def test_linear_ranking_follows_eq_3_3(s):
    expected = (s - 1) / 4, (s - 1) / np.pi**0.5, 1 - (s - 1) ** 2 / np.pi
    assert measure_selection(selection.LinearRanking(s)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("alpha", [1e-6, 0.01, 0.3])
def test_exponential_ranking_follows_eq_3_5(alpha):
    loss, intensity, variance = measure_selection(
        selection.ExponentialRanking(alpha ** (1 / POPULATION_SIZE))
    )
    log = np.log(alpha)
    assert loss == pytest.approx(
        (1 - np.log((alpha - 1) / (alpha * log))) / log - alpha / (alpha - 1), abs=0.01
    )
    assert intensity == pytest.approx(0.588 * np.log(np.log(np.pi / alpha)) / 3.69**alpha, rel=0.07)
    assert variance == pytest.approx(np.log(1.2 + 2.8414 / (2.225 * alpha - log)), rel=0.07)


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.5])
def test_truncation_follows_eq_3_6(fraction):
    threshold = stats.norm.isf(fraction)
    intensity = stats.norm.pdf(threshold) / fraction
    expected = 1 - fraction, intensity, 1 - intensity * (intensity - threshold)
    assert measure_selection(selection.Truncation(fraction)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("t", [2, 5, 12])
def test_tournaments_follow_eq_3_7(t):
    loss, intensity, variance = measure_selection(selection.Tournament(t))
    expected_intensity = integrate.quad(
        lambda x: x * t * stats.norm.pdf(x) * stats.norm.cdf(x) ** (t - 1), -9, 9
    )[0]
    assert loss == pytest.approx(t ** (-1 / (t - 1)) - t ** (-t / (t - 1)), abs=0.015)
    assert intensity == pytest.approx(expected_intensity, abs=0.015)
    assert intensity == pytest.approx(
        np.sqrt(2 * (np.log(t) - np.log(np.sqrt(4.14 * np.log(t))))), rel=0.04
    )
    assert variance == pytest.approx(np.sqrt((2.05 + t) / (3.14 * t**1.5)), rel=0.04)


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=30), st.integers(1, 200))
def test_universal_sampling_counts_are_within_one_of_expectation(weights, count):
    weights = np.array(weights)
    actual = np.bincount(
        selection.sample_universally(weights, count, np.random.default_rng(count)),
        minlength=len(weights),
    )
    assert np.abs(actual - count * weights / weights.sum()).max() < 1 + 1e-9


def breed_children(operator):
    return operator(np.zeros((4000, 8)), np.ones((4000, 8)), np.random.default_rng(0))


@pytest.mark.parametrize("points", [1, 3, 7, 20])
def test_multi_point_crossover_switches_parent_at_each_point(points):
    switch_counts = np.abs(np.diff(breed_children(variation.MultiPoint(points)))).sum(axis=1)
    assert set(switch_counts) == {min(points, 7)}


def test_discrete_recombination_reaches_every_corner():
    assert len(np.unique(breed_children(variation.Discrete()), axis=0)) == 2**8


def test_no_recombination_copies_either_parent():
    assert np.unique(breed_children(variation.NoRecombination()), axis=0).tolist() == [
        [0] * 8,
        [1] * 8,
    ]


def test_intermediate_fills_extended_box_and_line_fills_its_diagonal():
    box, line = breed_children(variation.Intermediate()), breed_children(variation.ExtendedLine())
    for children in (box, line):
        assert stats.kstest(children[:, 0], stats.uniform(-0.25, 1.5).cdf).pvalue > 0.01
    assert abs(np.corrcoef(box.T)[0, 1]) < 0.05
    assert not np.ptp(line, axis=1).any()


def test_bga_line_mostly_steps_away_from_the_worse_parent():
    children = breed_children(variation.BgaLine(range=1))
    assert not np.ptp(children, axis=1).any()
    assert np.mean(children[children[:, 0] != 0, 0] < 0) == pytest.approx(0.9, abs=0.02)
    assert np.linalg.norm(children, axis=1).max() < 2


def test_fuzzy_children_are_triangular_around_either_parent():
    children = breed_children(variation.Fuzzy()).ravel()
    assert children.mean() == pytest.approx(0.5, abs=0.01)
    assert stats.kstest(children - children.round(), stats.triang(0.5, -0.5, 1).cdf).pvalue > 0.01


def test_bga_mutation_follows_eq_3_14(rng):
    steps = variation.BgaMutation(range=3, precision=16)(np.zeros((40000, 10)), rng)
    assert np.mean(steps != 0) == pytest.approx(0.1 * (1 - (15 / 16) ** 16), rel=0.03)
    assert np.abs(steps).mean() == pytest.approx(0.1 * 3 * 2 / 16, rel=0.05)
    assert not np.any(steps / 3 * 2**15 % 1)


@pytest.mark.parametrize(
    ("topology", "expected_sources"),
    [("ring", {4}), ("neighbourhood", {1, 4, 6, 9}), ("unrestricted", set(range(12)) - {5})],
)
def test_migration_replaces_worst_by_best_of_neighbours(rng, topology, expected_sources):
    # Each genome is its own (island, rank).
    genomes = np.stack(np.meshgrid(np.arange(12), np.arange(10), indexing="ij"), axis=-1)
    islands = np.array(
        [Migration(topology)(genomes, genomes[..., 1], rng)[0][5] for _ in range(60)]
    )
    assert (islands[:, :8] == genomes[5, :8]).all()
    assert (set(islands[:, 8:, 0].ravel()), set(islands[:, 8:, 1].ravel())) == (
        expected_sources,
        {0, 1},
    )


@pytest.mark.parametrize(
    ("reinsertion", "expected_size", "keeps_best"),
    [("elitist", 20, True), ("fitness", 30, True), ("uniform", 20, False)],
)
def test_reinsertion_sets_generation_size_and_elitism(rng, reinsertion, expected_size, keeps_best):
    mutation = variation.BgaMutation(rate=1, precision=1)
    settings = Ga(20, 1, mutation=mutation, reinsertion=reinsertion, replaced=0.5)
    search = GaSearch(settings, rng.normal(size=(20, 3)))
    best_values = []
    for _ in range(30):
        values = (search.ask(rng) ** 2).sum(axis=1)
        search.tell(search.ask(rng), values, rng)
        best_values.append(values.min())
    assert len(values) == expected_size
    assert bool(np.all(np.diff(best_values) <= 0)) == keeps_best


def test_hypermutation_applies_only_after_best_value_rises(rng):
    settings = Ga(
        10, 1, mutation=variation.BgaMutation(rate=0), hypermutation=variation.BgaMutation(rate=1)
    )
    search = GaSearch(settings, np.zeros((10, 5)))
    is_mutated = []
    for value in (1.0, 0.5, 0.51, 0.9):
        search.tell(search.ask(rng), np.full(10, value), rng)
        is_mutated.append(search.ask(rng).any())
    assert is_mutated == [False, False, False, True]


def test_random_immigrants_replace_configured_fraction_of_children(rng):
    population = np.tile([1.0, -1.0], (10, 1))
    search = GaSearch(
        Ga(10, 1, mutation=variation.BgaMutation(rate=0), replaced=1, immigrants=0.3), population
    )
    search.tell(population, np.zeros(10), rng)
    assert (search.ask(rng) != population).any(axis=1).sum() == 3
