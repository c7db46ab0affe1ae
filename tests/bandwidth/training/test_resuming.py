"""A run of `evolve` resumes only for the same metric and the same inputs."""

import shlex
import shutil
import sys
from functools import partial

import pytest

from evovox import InputError
from evovox.audio.writing import write_audio
from evovox.bandwidth.metric_options import MetricOptions
from evovox.bandwidth.training.evolve import evolve
from evovox.runs.executor_config import ExecutorConfig
from tests.metrics import examples
from tests.support import DATA_DIRECTORY, interrupt_after_checkpoint

RECIPE_TEXT = """kind = "judged"
[evolution]
generations = 2
calls = 1
rank = 0
search = { population = 4, sigma = 0.06, separable = true }
"""
METRIC_SOURCE = """import sys
import soundfile
from {helper} import GAIN

def score(samples, rate):
    return GAIN * float((samples[1:] - samples[:-1]).std() / samples.std())

if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(score(*soundfile.read(path)))
"""


@pytest.fixture
def run_evolve(tmp_path, telephone_speech):
    for index in range(6):
        samples = telephone_speech[800 * index :][:16000]
        write_audio(tmp_path / f"calls/{index}.wav", samples, 8000)
    (tmp_path / "recipe.toml").write_text(RECIPE_TEXT)
    arguments = tmp_path / "calls", tmp_path / "run", tmp_path / "recipe.toml"
    return partial(evolve, *arguments, compute=ExecutorConfig(1))


def create_metric(gain=1, offset=0):
    return lambda samples, rate: gain * examples.score_brightness(samples, rate) + offset


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


@pytest.mark.slow
@pytest.mark.parametrize("source_type", ["file", "module", "command"])
def test_edited_metric_source_is_rejected(tmp_path, monkeypatch, run_evolve, source_type):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    script, helper = tmp_path / f"{source_type}_metric.py", tmp_path / f"{source_type}_helper.py"
    script.write_text(METRIC_SOURCE.format(helper=helper.stem))
    helper.write_text("GAIN = 1")
    metric = {
        "file": f"{script}:score",
        "module": f"{script.stem}:score",
        "command": MetricOptions(command=shlex.join([sys.executable, script.name])),
    }[source_type]
    expected = run_evolve(judge=metric)
    for path in (script, helper):
        source = path.read_text()
        path.write_text(f"{source}\nGAIN = -100")
        with pytest.raises(InputError, match=f"another objective: file .*{path.stem}"):
            run_evolve(judge=metric)
        path.write_text(source)
    assert run_evolve(judge=metric) == expected


@pytest.mark.slow
def test_interrupted_run_rejects_changed_callable(tmp_path, monkeypatch, run_evolve):
    with interrupt_after_checkpoint(monkeypatch):
        run_evolve(judge=create_metric())
    with pytest.raises(InputError, match=r"judge\.gain changed"):
        run_evolve(judge=create_metric(gain=-1))
    (tmp_path / "run/fingerprint.json").unlink()
    with pytest.raises(InputError, match="it recorded the scores"):
        run_evolve(judge=create_metric(gain=-1))
    expected = run_evolve(judge=create_metric())
    shutil.rmtree(tmp_path / "run")
    assert run_evolve(judge=create_metric()) == expected


@pytest.mark.slow
def test_finished_run_without_fingerprint_is_verified_and_kept(tmp_path, run_evolve):
    expected = run_evolve(judge=create_metric())
    expected_files = read_files(tmp_path / "run")
    (tmp_path / "run/fingerprint.json").unlink()
    with pytest.raises(InputError, match="it recorded the scores"):
        run_evolve(judge=create_metric(offset=10))
    assert run_evolve(judge=create_metric()) == expected
    assert read_files(tmp_path / "run") == expected_files


def test_renamed_recording_is_rejected_but_moved_corpus_resumes(tmp_path, run_evolve):
    expected = run_evolve(judge=examples.score_brightness)
    moved_directory = (tmp_path / "calls").rename(tmp_path / "moved")
    resume_run = partial(
        evolve, moved_directory, *run_evolve.args[1:], judge=examples.score_brightness
    )
    assert resume_run() == expected
    (moved_directory / "5.wav").rename(moved_directory / "6.wav")
    with pytest.raises(InputError, match="other inputs: the corpus's file names"):
        resume_run()


def test_recogniser_fingerprint_follows_model_file(tmp_path):
    options = MetricOptions("words", recogniser=str(tmp_path))
    fingerprints = []
    for model_path in ("1/adaptation/model.safetensors", "2/spotter.safetensors"):
        shutil.copy(DATA_DIRECTORY / "formats" / model_path, tmp_path / "model.safetensors")
        fingerprints.append(options.fingerprint_recogniser())
    assert fingerprints[0].keys() == fingerprints[1].keys()
    assert fingerprints[0] != fingerprints[1]
