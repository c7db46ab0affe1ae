"""The public interface of `minimize` and `evolve_network`."""

import pickle
import subprocess
import sys

import distributed
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import EvovoxError, InputError
from evovox.evolution import (
    BgaMutation,
    Cma,
    Ga,
    Layers,
    Network,
    Steady,
    Tournament,
    evolve_network,
    minimize,
    search_within,
)
from evovox.evolution.vectors import BoxBounds
from evovox.reports.runs import write_report
from evovox.runs import run
from tests.evolution import xor

BOUNDS = [(-5, 5), (0, 1000), (-0.01, 0.01)]
OPTIMUM = np.array([1, 1000, -0.002])  # the second element is on its bound
VECTOR_METHODS = ["cma", "ga", "steady"]


def mark_slow(*methods):
    return [pytest.param(method, marks=pytest.mark.slow) for method in methods]


def sphere(x):
    return (((x - OPTIMUM) / [10, 1000, 0.02]) ** 2).sum(axis=-1)


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum(axis=-1)


def are_results_equal(result, other):
    first, second = (getattr(r.x, "weights", r.x) for r in (result, other))
    return np.array_equal(first, second) and vars(result) | {"x": 0} == vars(other) | {"x": 0}


@pytest.mark.parametrize("method", VECTOR_METHODS)
def test_minimize_finds_optimum_within_bounds_and_budget(method):
    candidates = []
    result = minimize(lambda x: candidates.append(x) or sphere(x), BOUNDS, method, evaluations=2050)
    low, high = np.transpose(BOUNDS)
    assert np.all((low <= candidates) & (candidates <= high))
    assert 1950 < len(candidates) == result.evaluations <= 2050
    assert result.error == sphere(result.x) == sphere(np.array(candidates)).min() < 1e-7
    assert all(sphere(candidates[number - 1]) == value for number, value in result.improvements)
    assert are_results_equal(
        result, minimize(sphere, BOUNDS, method, evaluations=2050, vectorized=True)
    )


def test_restarts_find_global_minimum_at_tiny_scale():
    options = {"evaluations": 30_000, "target": 1e-26, "vectorized": True}
    problem = lambda x: 1e-20 * rastrigin(x), [(-5, 7)] * 3
    single_start = minimize(*problem, restarts=False, **options)
    assert (single_start.stopped_by, single_start.error > 0.9e-20) == ("convergence", True)
    result = minimize(*problem, **options)
    assert (result.stopped_by, result.restarts > 0) == ("target", True)
    assert result.x == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("method", ["cma", *mark_slow("ga", "steady")])
def test_minimize_solves_and_reports_one_dimensional_problem(method, tmp_path):
    result = minimize(lambda x: abs(x[0] - 3), [(0, 10)], method, run=tmp_path, evaluations=1500)
    assert result.x == pytest.approx([3], abs=0.01)
    assert "Progress" in write_report(tmp_path).read_text()


@pytest.mark.parametrize("method", VECTOR_METHODS)
def test_equal_bounds_fix_an_element(method):
    assert minimize(np.sum, [(2, 2), (0, 1)], method, evaluations=300).x[0] == 2


@pytest.mark.parametrize("method", VECTOR_METHODS)
def test_minimize_accepts_constant_function(method):
    assert minimize(lambda x: 7, BOUNDS, method, evaluations=2000).error == 7


@given(st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3))
def test_any_genome_maps_into_bounds_invertibly(genes):
    box = BoxBounds(BOUNDS)
    vector = box.to_vectors(np.array(genes))
    assert np.all((box.low <= vector) & (vector <= box.high))
    assert box.to_vectors(box.to_genomes(vector)) == pytest.approx(vector, abs=1e-9)


def test_search_starts_at_x0():
    result = minimize(sphere, BOUNDS, Cma(sigma=1e-4), x0=[-4, 990, 0], evaluations=7)
    assert result.x == pytest.approx([-4, 990, 0], rel=1e-3, abs=1e-5)


def test_callback_receives_best_so_far_and_can_stop_search():
    best_values = []
    result = minimize(
        sphere,
        BOUNDS,
        callback=lambda current: best_values.append(current.error) or current.error < 1e-4,
    )
    assert best_values == sorted(best_values, reverse=True)
    assert (result.stopped_by, result.generations) == ("callback", len(best_values))
    assert best_values[-1] < 1e-4 <= best_values[-2]


@pytest.mark.parametrize("method", VECTOR_METHODS)
def test_objective_may_return_nan_and_overwrite_its_argument(method):
    def objective(x):
        error = np.nan if x[0] > 2 else np.inf if x[0] < -2 else sphere(x)
        x[:] = 0
        return error

    result = minimize(objective, BOUNDS, method, evaluations=2000)
    assert result.error == sphere(result.x) < 1e-6


@pytest.mark.parametrize("method", VECTOR_METHODS)
def test_minimize_raises_if_every_value_is_nan(method):
    with pytest.raises(EvovoxError, match="NaN"):
        minimize(lambda x: np.nan, BOUNDS, method, evaluations=400)


@pytest.mark.parametrize("method", ["cma", "ga", "esp", "sane", *mark_slow("steady", "neat")])
def test_run_resumes_exactly_after_exception_and_with_larger_budget(method, tmp_path, monkeypatch):
    calls_until_failure = np.inf

    def objective(candidates):
        nonlocal calls_until_failure
        calls_until_failure -= 1
        if calls_until_failure == 0:
            raise KeyError("injected")
        if method in VECTOR_METHODS:
            return np.round(rastrigin(candidates), 1)  # the plateaus cause restarts
        return xor.compute_squared_errors(candidates)

    def run_search(evaluations, **options):
        options |= {"evaluations": evaluations, "vectorized": True}
        if method in VECTOR_METHODS:
            return minimize(objective, [(-5, 5)] * 2, method, **options)
        return evolve_network(objective, 2, 1, method, **options)

    expected = run_search(2500)
    assert expected.restarts or method != "cma"
    calls_until_failure = 6
    with monkeypatch.context() as patch:
        patch.setattr(run, "_CHECKPOINT_INTERVAL_S", 0)
        patch.setattr(run, "_MAX_CHECKPOINT_TIME_FRACTION", np.inf)
        with pytest.raises(KeyError, match="injected"):
            run_search(1500, run=tmp_path)
    assert run.Run(tmp_path).get_state("evolution")["generations"] == 5
    run_search(1500, run=tmp_path)
    assert are_results_equal(run_search(2500, run=tmp_path), expected)
    calls_until_failure = 1
    assert are_results_equal(run_search(2500, run=tmp_path), expected)
    with pytest.raises(InputError, match="seed was 0"):
        run_search(2500, run=tmp_path, seed=1)
    if method == "neat":
        assert (
            f"lowest objective value is {expected.error:.6g}" in write_report(tmp_path).read_text()
        )


@pytest.mark.slow
def test_result_is_equal_on_processes_and_dask():
    offset = 0.5

    def shifted_sphere(x):
        return sphere(x) + offset

    expected = minimize(shifted_sphere, BOUNDS, evaluations=70)
    assert are_results_equal(expected, minimize(shifted_sphere, BOUNDS, evaluations=70, workers=2))
    options = {"processes": False, "dashboard_address": None, "n_workers": 2}
    with distributed.Client(set_as_default=False, **options) as client:
        assert are_results_equal(
            expected, minimize(shifted_sphere, BOUNDS, evaluations=70, workers=client)
        )
        problem = xor.compute_squared_errors, 2, 1
        options = {"evaluations": 240, "vectorized": True}
        actual = evolve_network(*problem, workers=client, **options)
        assert are_results_equal(actual, evolve_network(*problem, **options))
        with pytest.raises(ZeroDivisionError):
            minimize(lambda x: 1 / 0, BOUNDS, workers=client)


@pytest.mark.slow
def test_minimize_needs_only_base_install_and_cmaes(tmp_path):
    missing_modules = [
        "scipy",
        "psutil",
        "jax",
        "sklearn",
        "soundfile",
        "distributed",
        "matplotlib",
    ]
    (tmp_path / "script.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({missing_modules}))\n"
        "from evovox.evolution import minimize\n"
        "if __name__ == '__main__':\n"
        "    best = minimize(lambda x: x @ x, [(-1, 1)] * 2, evaluations=300, workers=2, run='r')\n"
        "    assert best.error < 1e-4\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("invalid_call", "cause"),
    [
        (lambda: Ga(reinsertion="elitst"), "Did you mean 'elitist'"),
        (lambda: Ga(replaced=7), "`replaced` of Ga.*<= 1"),
        (lambda: Ga(population=10, islands=3), "islands"),
        (lambda: Ga(selection="tournament"), "selection"),
        (lambda: Cma(sigma=float("nan")), "sigma"),
        (lambda: BgaMutation(rate=object()), "rate"),
        (lambda: minimize(sphere, BOUNDS, "cmaes"), "Did you mean 'cma'"),
        (lambda: minimize(sphere, BOUNDS, "neat"), "for vectors"),
        (lambda: minimize(sphere, BOUNDS, {"method": "ga", "populaton": 8}), "'population'"),
        (lambda: minimize(sphere, (-5, 5)), "for each element"),
        (lambda: minimize(sphere, [(0, 1), (5, -5)]), r"bounds\[1\]"),
        (lambda: minimize(sphere, [(0, np.inf)]), "finite"),
        (lambda: minimize(sphere, BOUNDS, x0=[0, -1, 0]), r"x0\[1\]"),
        (lambda: minimize(sphere, BOUNDS, evaluations=3), "at least 7"),
        (lambda: minimize(sphere, BOUNDS, seed=-1), "seed"),
        (lambda: minimize(sphere, BOUNDS, workers=0), "number of workers"),
        (lambda: minimize(BOUNDS, sphere), "bounds"),
        (lambda: minimize(lambda x: None, BOUNDS), "returned None"),
        (lambda: minimize(lambda x: x, BOUNDS), r"shape \(3,\)"),
        (lambda: minimize(np.sum, BOUNDS, vectorized=True), "each of the 7 rows"),
        (lambda: evolve_network(sphere, 0, 1), "inputs"),
        (lambda: evolve_network(lambda net: net.step([1]), 2, 1), r"shape \(2,\)"),
        (lambda: Network.of(1, 0, 1, [(0, 9)], [1]), "invalid node"),
    ],
)
def test_invalid_argument_is_named_without_cli_option(invalid_call, cause):
    with pytest.raises(InputError, match=cause) as error_info:
        invalid_call()
    assert " --" not in str(error_info.value)


def test_settings_accept_numpy_scalars_and_dictionaries():
    actual = Ga(np.int64(20), selection={"kind": "tournament"}, replaced=np.float32(0.5))
    assert actual == Ga(20, selection=Tournament(), replaced=0.5)


def test_steady_search_accepts_results_in_any_order(rng):
    search = search_within(Steady(), BOUNDS, rng)
    pending_batches = [search.ask(rng) for _ in range(3)]
    for _ in range(150):
        candidates = pending_batches.pop(rng.integers(3))
        search.tell(candidates, sphere(candidates), rng)
        pending_batches.append(search.ask(rng))
    assert sphere(candidates).min() < 1e-5


@pytest.mark.parametrize("method", ["cma", "ga"])
def test_generational_search_rejects_partial_generation(method, rng):
    search = search_within(method, BOUNDS, rng)
    candidates = search.ask(rng)[:3]
    with pytest.raises(InputError, match="must be told"):
        search.tell(candidates, sphere(candidates), rng)


@pytest.mark.parametrize("method", ["neat", "esp", "sane", "cma", "ga", "steady"])
def test_evolve_network_solves_xor(method):
    result = evolve_network(
        xor.compute_squared_errors, 2, 1, method, layers=Layers(3, 0), target=0.1
    )
    network = pickle.loads(pickle.dumps(result.x))
    assert list(network.predict(xor.PATTERNS)[:, 0] > 0) == [False, True, True, False]


def test_network_step_matches_run_and_predict(rng):
    sequence = rng.normal(size=(5, 2))

    def check_network(network):
        step_outputs = [network.step(row) for row in sequence]
        assert network.run(sequence) == pytest.approx(np.array(step_outputs), abs=1e-5)
        network.reset()
        assert network.step(sequence[3]) == pytest.approx(network.predict(sequence)[3], abs=1e-5)
        assert network.predict(sequence)[3] != pytest.approx(step_outputs[3], abs=1e-5)
        return 0

    evolve_network(check_network, 2, 3, "cma", evaluations=20)


def test_population_step_matches_run(rng):
    sequence = rng.normal(size=(5, 2))

    def check_population(networks):
        scales = np.where(np.arange(len(networks)) % 2, 1, -1)[:, None]
        last_outputs = [networks.step(scales * row) for row in sequence][-1]
        assert last_outputs[1::2] == pytest.approx(networks.run(sequence)[1::2, -1], abs=1e-5)
        assert last_outputs[::2] == pytest.approx(networks.run(-sequence)[::2, -1], abs=1e-5)
        return last_outputs[:, 0]

    evolve_network(check_population, 2, 3, "cma", evaluations=20, vectorized=True)
