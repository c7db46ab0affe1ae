import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import distributed
import pytest

from evovox import InputError
from evovox.bandwidth.training.evolve import RECIPE_DIRECTORY, load_recipe
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from evovox.runs.workers import start_workers
from tests.support import EVOVOX_COMMAND, SPEECH_DIRECTORY, kill_command_when, run_cli, wait_until

LONG_RUN_GENERATIONS = 160
RECIPE_TEMPLATE = """kind = "neuroevolution"
[schedule]
generations = {generations}
speakers = {speakers}
finalists = 2
whole_set_generations = 2
"""


class ReferenceRun(NamedTuple):
    """An uninterrupted run, and its command line up to and including `-o`."""

    arguments: list[str]
    directory: Path


def train_reference_run(directory, corpus, **schedule):
    (directory / "recipe.toml").write_text(RECIPE_TEMPLATE.format(**schedule))
    arguments = ["evolve", str(corpus), "--recipe", str(directory / "recipe.toml"), "-o"]
    assert "envelope_db" in run_cli(*arguments, directory / "run", "--workers", 1).stdout
    return ReferenceRun(arguments, directory / "run")


@pytest.fixture(scope="module")
def long_run(tmp_path_factory, speech_corpus):
    """A run that is long enough to be killed after its first checkpoint."""
    directory = tmp_path_factory.mktemp("long")
    return train_reference_run(
        directory, speech_corpus, generations=LONG_RUN_GENERATIONS, speakers=12
    )


def read_model_bytes(run_directory):
    return (run_directory / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_killed_run_resumes_bit_exactly_with_other_worker_count(tmp_path, long_run):
    arguments = [*long_run.arguments, tmp_path]
    kill_command_when((tmp_path / "checkpoint.safetensors").exists, *arguments, "--workers", 1)
    assert 0 < len(Run(tmp_path).get_history("evolution")["best"]) < LONG_RUN_GENERATIONS
    run_cli(*arguments, "--workers", 3)
    expected_state = Run(long_run.directory).get_state("evolution")
    expected_history = (long_run.directory / "history.csv").read_text()
    assert read_model_bytes(tmp_path) == read_model_bytes(long_run.directory)
    assert Run(tmp_path).get_state("evolution").keys() == expected_state.keys()
    assert (tmp_path / "history.csv").read_text() == expected_history


@pytest.mark.slow
def test_changed_settings_of_existing_run_are_named(long_run, speech_corpus):
    arguments, run_directory = long_run
    expected_model = read_model_bytes(run_directory)
    for changed_arguments, expected_message in [
        ([*arguments, run_directory, "--seed", 7], "seed was 0 and is now 7"),
        ([*arguments, run_directory, "--line", "gsm"], "recipe.line was 'plain' and is now 'gsm'"),
        (["evolve", SPEECH_DIRECTORY, *arguments[2:], run_directory], "corpus was"),
        ([*arguments, speech_corpus], "not a run"),
    ]:
        assert expected_message in run_cli(*changed_arguments, status=1).stderr
    assert read_model_bytes(run_directory) == expected_model


def test_command_trains_a_model_from_a_recipe_file(tmp_path):
    run = train_reference_run(tmp_path, SPEECH_DIRECTORY, generations=2, speakers=1)
    assert read_model_bytes(run.directory)


@pytest.mark.parametrize(
    ("recipe_text", "expected_message"),
    [
        ("[schedule]\ngeneration = 3", "Did you mean 'schedule.generations'"),
        (
            '[search]\nmethod = "ga"\nmutation = { rnge = 1 }',
            "Did you mean 'search.mutation.range'",
        ),
        ('[search]\nmethod = "neet"', "Did you mean 'neat'"),
        ('transform = "fold"', "Did you mean 'folding'"),
        ("[schedule]\ngenerations = 0", "schedule.generations"),
        ("[objective]\nscale = nan", "objective.scale"),
        ('[search]\nmethod = "ga"\nislands = 7', "equal islands"),
        ("points_hz = [5000, 4500]", "must rise"),
        ("line = plain", "line 2"),
    ],
)
def test_recipe_error_names_file_and_cause(tmp_path, recipe_text, expected_message):
    (tmp_path / "custom.toml").write_text(f'kind = "neuroevolution"\n{recipe_text}')
    with pytest.raises(InputError, match=rf"custom\.toml.*{expected_message}"):
        load_recipe(tmp_path / "custom.toml")


@pytest.mark.parametrize("path", sorted(RECIPE_DIRECTORY.iterdir()), ids=lambda path: path.stem)
def test_recipe_with_byte_order_mark_and_crlf_loads_unchanged(tmp_path, path):
    (tmp_path / "copy.toml").write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert load_recipe(tmp_path / "copy.toml") == load_recipe(path.stem)


@pytest.fixture
def start_dask(tmp_path):
    """A function that starts a Dask process on loopback, which is killed after the test.

    It returns the process of a worker, and the address of a scheduler.
    """
    scheduler_path = tmp_path / "scheduler.json"

    def is_scheduler_ready():
        return scheduler_path.exists() and scheduler_path.read_text().rstrip().endswith("}")

    with ExitStack() as stack:

        def start_process(role, *arguments):
            command = [sys.executable, "-m", "dask", role, *arguments]
            command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command += ["--host", "127.0.0.1", "--scheduler-file", scheduler_path]
            command += ["--no-nanny", "--nthreads", "1"] if role == "worker" else ["--port", "0"]
            process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            if role == "worker":
                return process
            wait_until(is_scheduler_ready)
            return json.loads(scheduler_path.read_text())["address"]

        yield start_process


@pytest.mark.slow
def test_cluster_result_is_unchanged_when_a_worker_is_replaced(tmp_path, long_run, start_dask):
    run_directory = tmp_path / "run"
    address = start_dask("scheduler")
    first_worker = start_dask("worker")
    start_dask("worker")
    command = [*EVOVOX_COMMAND, *long_run.arguments, run_directory, "--scheduler", address]
    with distributed.Client(address) as client:
        client.wait_for_workers(2, timeout=60)
        with subprocess.Popen(command) as coordinator:
            wait_until((run_directory / "checkpoint.safetensors").exists)
            first_worker.kill()
            assert not (run_directory / "summary.json").exists()
            start_dask("worker")
        assert coordinator.returncode == 0
        assert read_model_bytes(run_directory) == read_model_bytes(long_run.directory)
        plugins_by_worker = client.run(
            lambda dask_worker: [name for name in dask_worker.plugins if "evovox" in name]
        )
        assert not any(plugins_by_worker.values())
    search = ["words", "search", "--fitness", "mel", "--leaves", 6, "-o", tmp_path / "trees"]
    assert "the best of all 42 trees" in run_cli(*search, "--scheduler", address).stdout


@pytest.mark.slow
def test_missing_workers_and_lost_scheduler_are_reported_without_traceback(
    tmp_path, long_run, start_dask
):
    address = start_dask("scheduler")
    command = [*EVOVOX_COMMAND, *long_run.arguments, tmp_path / "run", "--scheduler", address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as coordinator:
        assert "no workers" in coordinator.stderr.readline()
        with distributed.Client(address) as client:
            client.shutdown()
        stderr = coordinator.stderr.read()
    assert "Error: Lost the Dask scheduler" in stderr
    assert "Traceback" not in stderr, stderr


@pytest.mark.slow
@pytest.mark.needs("openssl")
def test_tls_cluster_accepts_only_clients_with_a_certificate(tmp_path, start_dask):
    openssl_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    )
    subprocess.run(openssl_command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls_options = ["--protocol", "tls", "--tls-ca-file", "cert.pem"]
    tls_options += ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    address = start_dask("scheduler", *tls_options)
    start_dask("worker", *tls_options)
    cert_path = tmp_path / "cert.pem"
    config = ExecutorConfig(None, address, cert_path, cert_path, tmp_path / "key.pem")
    with start_workers(config, 2) as workers:
        assert workers.map(pow, [3, 4]) == [8, 16]
    search = ["words", "search", "--fitness", "mel", "-o", tmp_path / "run"]
    assert "Cannot reach" in run_cli(*search, "--scheduler", address, status=1).stderr
