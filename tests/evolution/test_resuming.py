"""A run of `minimize` or `evolve_network` resumes only for the same objective."""

import logging
import shutil
from functools import partial

import numpy as np
import pytest

from evovox import InputError
from evovox.evolution import evolve_network, minimize
from evovox.reports.runs import write_report
from evovox.runs import run
from tests.evolution import xor
from tests.support import DATA_DIRECTORY, interrupt_after_checkpoint

BOUNDS = [(-5, 5)] * 2


def compute_distance(x, centre=1.0):
    return float(((x - centre) ** 2).sum())


def compute_xor_error(networks, scale=1.0):
    return scale * xor.compute_squared_errors(networks)


def search_vector(directory, value, evaluations):
    objective = partial(compute_distance, centre=np.full(2, value))
    return minimize(objective, BOUNDS, evaluations=evaluations, run=directory)


def search_network(directory, value, evaluations):
    objective = partial(compute_xor_error, scale=value)
    return evolve_network(objective, 2, 1, evaluations=evaluations, vectorized=True, run=directory)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


class CountingObjective:
    def __init__(self):
        self.centre = 1.0
        self.call_count = 0
        self.cache = {}
        self.history = []

    def __call__(self, x):
        self.call_count += 1
        self.history.append(x)
        self.last = self.cache.setdefault(x.tobytes(), compute_distance(x, self.centre))
        return self.last


@pytest.mark.parametrize("run_search", [search_vector, search_network])
@pytest.mark.parametrize("is_finished", [True, False])
def test_changed_objective_is_rejected_and_run_is_kept(
    tmp_path, monkeypatch, run_search, is_finished
):
    if is_finished:
        run_search(tmp_path, 1.0, 240)
    else:
        with interrupt_after_checkpoint(monkeypatch):
            run_search(tmp_path, 1.0, 240)
    stored = read_files(tmp_path)
    with pytest.raises(InputError, match=r"another objective: function.*(centre|scale)"):
        run_search(tmp_path, 2.0, 480)
    assert read_files(tmp_path) == stored
    assert run_search(tmp_path, 1.0, 480).improvements == run_search(None, 1.0, 480).improvements


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_state_that_objective_mutates_is_not_compared(tmp_path, workers):
    objective = CountingObjective()
    objective(minimize(objective, BOUNDS, evaluations=60, run=tmp_path, workers=workers).x)
    assert minimize(objective, BOUNDS, evaluations=120, run=tmp_path).evaluations == 120
    assert minimize(CountingObjective(), BOUNDS, evaluations=180, run=tmp_path).evaluations == 180
    objective.centre = 2.0
    with pytest.raises(InputError, match=r"function\.self\.centre changed"):
        minimize(objective, BOUNDS, evaluations=240, run=tmp_path)


def test_changed_data_file_is_rejected_but_log_file_is_not(tmp_path, monkeypatch):
    def objective(x):
        with log_path.open("a") as log:
            print(x, file=log)
        return compute_distance(x, np.loadtxt("centre.txt"))

    monkeypatch.chdir(tmp_path)
    (log_path := tmp_path / "calls.log").touch()
    np.savetxt("centre.txt", [1.0])
    minimize(objective, BOUNDS, evaluations=60, run="run")
    assert minimize(objective, BOUNDS, evaluations=120, run="run").evaluations == 120
    np.savetxt("centre.txt", [2.0])
    with pytest.raises(InputError, match=r"data file centre\.txt changed"):
        minimize(objective, BOUNDS, evaluations=120, run="run")


def test_mutated_state_is_excluded_before_first_checkpoint(tmp_path, monkeypatch):
    objective = CountingObjective()
    objective(np.zeros(2))
    monkeypatch.setattr(run, "_CHECKPOINT_INTERVAL_S", 0)

    def copy_as_if_killed(result):
        if result.generations == 2:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")

    minimize(objective, BOUNDS, evaluations=60, run=tmp_path / "run", callback=copy_as_if_killed)
    resumed = CountingObjective()
    minimize(resumed, BOUNDS, evaluations=60, run=tmp_path / "killed")
    assert resumed.call_count == 54


@pytest.mark.parametrize(
    ("name", "run_search"),
    [
        ("minimize", search_vector),
        pytest.param("evolve-network", search_network, marks=pytest.mark.slow),
    ],
)
def test_run_without_fingerprint_resumes_only_if_scores_replay(tmp_path, name, run_search):
    directory = shutil.copytree(DATA_DIRECTORY / "formats/1" / name, tmp_path / name)
    stored = read_files(directory)
    with pytest.raises(InputError, match="another objective: it recorded the scores"):
        run_search(directory, 2.0, 480)
    assert read_files(directory) == stored
    assert "lowest objective value" in write_report(directory).read_text()
    result = run_search(directory, 1.0, 480)
    assert result.error == pytest.approx(run_search(None, 1.0, 480).error, rel=1e-3)
    assert (directory / "fingerprint.json").exists()


def test_noisy_run_without_fingerprint_resumes_with_warning(tmp_path, rng, caplog):
    options = {"function": lambda x: x @ x + rng.normal(), "bounds": BOUNDS, "run": tmp_path}
    minimize(evaluations=60, **options)
    (tmp_path / "fingerprint.json").unlink()
    with caplog.at_level(logging.WARNING, "evovox"):
        assert minimize(evaluations=120, **options).evaluations == 120
    assert "cannot be verified" in caplog.text


@pytest.mark.parametrize(("content", "cause"), [("{", "damaged"), ('{"version": 2}', "Upgrade")])
def test_unreadable_fingerprint_is_reported(tmp_path, content, cause):
    search_vector(tmp_path, 1.0, 60)
    (tmp_path / "fingerprint.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        search_vector(tmp_path, 1.0, 60)
