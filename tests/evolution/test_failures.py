"""Non-finite objective values count as the worst, and a worker's exception reaches the caller."""

import json
import pickle
import subprocess
import sys
import threading

import distributed
import numpy as np
import pytest

from evovox import EvovoxError
from evovox.evolution import evolve_network, minimize, search_within
from evovox.reports.runs import write_report
from evovox.runs.exceptions import PackedException
from evovox.runs.run import Run
from tests.evolution import xor

BOUNDS = [(-5, 5)] * 2
VECTOR_METHODS = ["cma", "ga", "steady"]
NETWORK_METHODS = [*VECTOR_METHODS, "neat", "esp", "sane"]
NON_FINITE = [np.nan, np.inf, -np.inf]


@pytest.mark.parametrize("method", VECTOR_METHODS)
@pytest.mark.parametrize("value", [*NON_FINITE, sys.float_info.max])
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_minimize_avoids_non_finite_region(method, value, vectorized):
    def objective(x):
        return np.where(x[..., 0] > 1, value, (x**2).sum(axis=-1))

    result = minimize(objective, BOUNDS, method, evaluations=1000, vectorized=vectorized)
    assert 0 <= result.error == objective(result.x) < 1e-2


@pytest.mark.parametrize("method", NETWORK_METHODS)
@pytest.mark.parametrize("value", NON_FINITE)
def test_evolve_network_treats_non_finite_value_as_worst(method, value):
    def run_search(penalty):
        def objective(networks):
            errors = xor.compute_squared_errors(networks)
            return np.where(np.arange(len(errors)) % 3 == 1, penalty, errors)

        return evolve_network(objective, 2, 1, method, evaluations=500, vectorized=True)

    assert run_search(value).improvements == run_search(np.inf).improvements
    assert np.isfinite(run_search(value).error)


@pytest.mark.parametrize("method", NETWORK_METHODS)
@pytest.mark.parametrize("value", NON_FINITE)
def test_only_non_finite_values_raise(method, value):
    with pytest.raises(EvovoxError, match=r"NaN or infinity for all \d{3} candidates"):
        evolve_network(lambda network: value, 2, 1, method, evaluations=300, target=np.inf)


@pytest.mark.parametrize("method", VECTOR_METHODS)
def test_tell_treats_negative_infinity_as_positive_infinity(method):
    def ask_after_telling(value):
        rng = np.random.default_rng(0)
        search = search_within(method, BOUNDS, rng)
        candidates = search.ask(rng)
        search.tell(candidates, np.where(candidates[:, 0] > 0, value, candidates[:, 1]), rng)
        return search.ask(rng)

    assert np.array_equal(ask_after_telling(-np.inf), ask_after_telling(np.inf))


def test_masked_error_counts_as_nan():
    assert minimize(lambda x: np.ma.sqrt(x[0]) + 1, BOUNDS, evaluations=120).error >= 1


@pytest.mark.slow
def test_steady_search_leaves_first_population_without_finite_value():
    def objective(x):
        return x[0] if x[0] > 4.99 else np.nan

    assert minimize(objective, BOUNDS, "steady", evaluations=6000, restarts=False).error > 4.99


def test_history_records_nan_for_generation_without_finite_value(tmp_path):
    values = iter([-np.inf] * 6 + [7.0, np.nan] * 9)
    minimize(lambda x: next(values), BOUNDS, evaluations=24, run=tmp_path)
    history = Run(tmp_path).get_history("evolution")
    for column in ("best", "mean"):
        assert np.array_equal(history[column], [np.nan, 7, 7, 7], equal_nan=True)
    assert "lowest objective value is 7" in write_report(tmp_path).read_text()


class SolverError(Exception):
    def __init__(self, step, *, residual):
        super().__init__(f"step {step} has residual {residual}")
        self.step = step


class MeshError(OSError):
    def __init__(self, path):
        super().__init__(2, "no mesh", path)


def transfer_exception(error):
    return pickle.loads(pickle.dumps(PackedException.pack(error, ()))).unpack(())


@pytest.mark.parametrize(
    "error",
    [
        SolverError(3, residual=0.5),
        MeshError("wing.msh"),
        KeyError("key"),
        SystemExit(3),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        json.JSONDecodeError("invalid", "{", 1),
        np.exceptions.AxisError(3, 2),
        subprocess.CalledProcessError(returncode=2, cmd="solver"),
        ExceptionGroup("several", [SolverError(3, residual=0.5)]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_exception_keeps_class_message_and_attributes(error):
    actual = transfer_exception(error)
    assert (type(actual), str(actual)) == (type(error), str(error))
    assert vars(actual).items() >= vars(error).items()


def test_exception_keeps_cause_and_replaces_unpicklable_attribute():
    error = SolverError(3, residual=0.5)
    lock = threading.Lock()
    vars(error).update(lock=lock, origin=error)
    error.__cause__ = KeyError("key")
    actual = transfer_exception(error)
    assert (actual.step, actual.lock, actual.origin) == (3, repr(lock), actual)
    assert repr(actual.__cause__) == "KeyError('key')"


def test_exception_that_cannot_be_loaded_is_reported_with_its_traceback():
    class BrokenError(Exception):
        def __reduce__(self):
            return int, ("not a number",)

    actual = transfer_exception(BrokenError("the solver diverged"))
    assert isinstance(actual, EvovoxError)
    assert "BrokenError: the solver diverged" in str(actual)


@pytest.mark.slow
def test_local_exception_class_reaches_caller_from_dask():
    class LocalError(SolverError):
        pass

    def objective(x):
        raise LocalError(3, residual=0.5)

    options = {"processes": False, "dashboard_address": None, "n_workers": 1}
    with distributed.Client(set_as_default=False, **options) as client:
        with pytest.raises(LocalError, match=r"^step 3 has residual 0\.5\nevovox was evaluating"):
            minimize(objective, BOUNDS, workers=client)
        with pytest.raises(SystemExit, match="stop"):
            minimize(lambda x: sys.exit("stop"), BOUNDS, workers=client)


@pytest.mark.slow
def test_exception_class_of_main_module_reaches_caller_from_process(tmp_path):
    (tmp_path / "script.py").write_text(
        "import threading\n"
        "from evovox.evolution import minimize\n"
        "class Diverged(Exception):\n"
        "    def __init__(self, step, residual):\n"
        "        super().__init__(f'step {step}')\n"
        "        self.residual, self.lock = residual, threading.Lock()\n"
        "def simulate(x): raise Diverged(3, 0.5)\n"
        "if __name__ == '__main__':\n"
        "    try: minimize(simulate, [(-5, 5)] * 2, workers=2)\n"
        "    except Diverged as error: print(error, error.residual, error.__notes__[-1])\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output.startswith("step 3 0.5 On the worker")
    assert "line 7, in simulate" in output
