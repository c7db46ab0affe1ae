import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError, Model, expand, load_model
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.bandwidth.baselines.comparison import compare
from evovox.bandwidth.metric_options import MetricOptions
from evovox.bandwidth.training import evaluation
from evovox.bandwidth.training.evaluation_examples import EvaluationExample, load_speech_for_metric
from evovox.bandwidth.training.evolve import evolve, get_fine_tuning_result
from evovox.bandwidth.training.fine_tuning.constraints import (
    ConstraintLimits,
    compute_clip_profile,
    compute_deltas,
    compute_tone_profile,
)
from evovox.bandwidth.training.fine_tuning.evolution import compute_penalised_objective
from evovox.bandwidth.training.fine_tuning.genome import OutputLayerGenome
from evovox.dsp.resampling import resample
from evovox.metrics.base import MetricError
from evovox.metrics.intervals import compute_t_interval
from evovox.progress import NO_PROGRESS
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from tests.metrics import examples as metrics
from tests.support import (
    EVOVOX_COMMAND,
    SPEECH_DIRECTORY,
    compute_snr_db,
    read_mono,
    run_cli,
    wait_until,
)

ONE_WORKER = ExecutorConfig(1)
BRIGHTNESS_METRIC = "tests.metrics.examples:score_brightness"
RECIPE_TEXT = """kind = "judged"
[evolution]
generations = 8
calls = 2
rank = 1
search = { population = 6, sigma = 0.06, separable = true }
"""


@pytest.fixture(scope="module")
def call_corpus(tmp_path_factory):
    """One stereo call with a speaker per channel, long pauses and no reference."""
    directory = tmp_path_factory.mktemp("calls")
    channels = []
    for speaker_directory in sorted(SPEECH_DIRECTORY.iterdir()):
        turns = [
            np.pad(read_mono(path), (0, 48000)) for path in sorted(speaker_directory.iterdir())
        ]
        channels.append(np.concatenate(turns * 2))
    length = min(map(len, channels))
    samples = np.stack([CHANNEL_MODELS["g711"](channel[:length]) for channel in channels], 1)
    write_audio(directory / "call.wav", samples, 8000)
    return directory


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "short.toml"
    path.write_text(RECIPE_TEXT)
    return path


@pytest.fixture(scope="module")
def brightness_run(tmp_path_factory, call_corpus, recipe_path):
    """The directory and the standard output of a run that maximises brightness."""
    run_directory = tmp_path_factory.mktemp("brightness")
    options = "--recipe", recipe_path, "--judge", BRIGHTNESS_METRIC
    return run_directory, run_cli("evolve", call_corpus, "-o", run_directory, *options).stdout


def test_fine_tuning_raises_metric_within_constraints(brightness_run, telephone_speech):
    run_directory, _ = brightness_run
    assert get_fine_tuning_result(Run(run_directory).summary).is_accepted
    before, after = (
        metrics.score_brightness(expand(telephone_speech, model=model), 16000)
        for model in ("default", run_directory)
    )
    assert 0.5 < after - before < ConstraintLimits().burst_db + 2


def test_command_prints_scores_and_conclusion(brightness_run):
    _, stdout = brightness_run
    assert all(text in stdout for text in ("before", "after", "95% interval", "is kept"))


@pytest.mark.slow
def test_report_states_conclusion(brightness_run):
    run_directory, _ = brightness_run
    assert "is kept" in write_report(run_directory).read_text()


@pytest.mark.slow
def test_insignificant_gain_is_rejected(tmp_path, call_corpus, recipe_path, telephone_speech):
    options = {"judge": metrics.score_randomly, "generations": 2, "compute": ONE_WORKER}
    summary = evolve(call_corpus, tmp_path, recipe_path, **options)
    assert not get_fine_tuning_result(summary).is_accepted
    assert np.array_equal(expand(telephone_speech, model=tmp_path), expand(telephone_speech))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure_mode", "expected_message"),
    [("raise", r"ZeroDivisionError.*examples.py, line"), ("die", "judge crashed")],
)
def test_run_resumes_exactly_after_metric_failure(
    tmp_path, monkeypatch, call_corpus, recipe_path, brightness_run, failure_mode, expected_message
):
    failure_mode_path = tmp_path / "failure_mode"
    monkeypatch.setenv("FAILURE_MODE_FILE", str(failure_mode_path))
    monkeypatch.setattr("evovox.runs.run._CHECKPOINT_INTERVAL_S", 0)
    run_directory = tmp_path / "run"
    options = {"judge": metrics.score_or_fail, "compute": ONE_WORKER}
    save_checkpoint = Run._save

    def save_and_enable_failure(*arguments):
        save_checkpoint(*arguments)
        failure_mode_path.write_text(failure_mode)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "_save", save_and_enable_failure)
        with pytest.raises(MetricError, match=expected_message):
            evolve(call_corpus, run_directory, recipe_path, **options)
    assert len(Run(run_directory).get_history("evolution")["gain"]) == 1
    failure_mode_path.unlink()
    evolve(call_corpus, run_directory, recipe_path, **options)
    expected = (brightness_run[0] / "model.safetensors").read_bytes()
    assert (run_directory / "model.safetensors").read_bytes() == expected


@pytest.mark.slow
def test_timed_out_metric_can_be_replaced(tmp_path, monkeypatch, call_corpus, recipe_path):
    monkeypatch.setenv("FAILURE_MODE_FILE", str(tmp_path / "failure_mode"))
    (tmp_path / "failure_mode").write_text("hang")
    arguments = call_corpus, tmp_path / "run", recipe_path
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "_TIMEOUT_MARGIN_S", 0)
        with pytest.raises(MetricError, match="no answer in 3 s"):
            evolve(*arguments, judge=MetricOptions(metrics.score_or_fail, timeout_s=3))
    command_metric = MetricOptions(command=shlex.join([sys.executable, metrics.__file__]))
    summary = evolve(*arguments, judge=command_metric, generations=1, compute=ONE_WORKER)
    assert summary["evolution"]["before"] > summary["evolution"]["resampled"] + 10


@pytest.mark.slow
def test_killed_run_leaves_no_temporary_audio(tmp_path, monkeypatch, call_corpus):
    (scratch_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch_directory))
    hanging_command = shlex.join([sys.executable, "-c", "import time; time.sleep(600)"])
    options = ["-o", tmp_path / "run", "--judge-command", hanging_command, "--workers", "1"]

    def has_audio_files():
        # Path.rglob raises if a directory is deleted during the listing.
        return any(n.endswith(".wav") for *_, names in os.walk(scratch_directory) for n in names)

    with subprocess.Popen([*EVOVOX_COMMAND, "evolve", call_corpus, *options]) as process:
        wait_until(has_audio_files)
        process.kill()
    wait_until(lambda: not has_audio_files(), 20)


@pytest.mark.parametrize(
    ("metric", "expected_message"),
    [
        ("pesq", "pesq needs wideband originals"),
        (metrics.score_similarity, "score_similarity needs wideband originals"),
        (lambda samples, rate, transcript: 0, "needs transcripts"),
    ],
)
def test_unmet_metric_requirement_fails_before_creating_run(
    tmp_path, call_corpus, metric, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        evolve(call_corpus, tmp_path / "run", judge=metric)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("channel_gains", "rate"),
    [([1], 8000), ([1, 1], 8000), ([0, 1], 8000), ([1], 44100)],
    ids=["mono", "duplicated channel", "silent channel", "upsampled"],
)
def test_call_segments_are_independent_of_storage_format(
    tmp_path, telephone_speech, rng, channel_gains, rate
):
    samples = resample(np.pad(telephone_speech, (40000, 80000)), 8000, rate)
    write_audio(tmp_path / "call.wav", samples[:, None] * channel_gains, rate)
    metric = MetricOptions(metrics.score_brightness).create_metric()
    segments, _ = load_speech_for_metric(
        tmp_path, metric, "g711", rng, minutes=5, segment_s=12, progress=NO_PROGRESS
    )
    assert [segment.rate for segment in segments] == [8000]
    assert segments[0].duration_s == pytest.approx(len(telephone_speech) / 8000, abs=0.6)


@pytest.mark.slow
def test_compare_reports_paired_gains_on_real_calls(call_corpus, brightness_run):
    metric_options = "--judge", BRIGHTNESS_METRIC, "--workers", 1
    model_options = "--model", "default", "--model", brightness_run[0], "--against", "default"
    stdout = run_cli("compare", call_corpus, *metric_options, *model_options, "--json").stdout
    resampled, default, evolved = (
        scores["judge"] for scores in json.loads(stdout)["lines"]["calls"].values()
    )
    assert resampled["gain"]["high"] < 0 < evolved["gain"]["low"]
    assert evolved["gain"]["mean"] == pytest.approx(evolved["mean"] - default["mean"])
    assert "gain" not in default


def test_compare_requires_metric_for_real_calls(call_corpus):
    with pytest.raises(InputError, match="--judge"):
        compare(call_corpus)


@pytest.fixture(scope="module")
def example(telephone_speech, wideband_speech):
    return EvaluationExample("john", "call.wav", telephone_speech, 8000, 16000, wideband_speech)


@pytest.mark.parametrize("model_name", ["default", "telephone"])
def test_zero_genes_reproduce_initial_model(example, model_name):
    genome = OutputLayerGenome(load_model(model_name), 2, [example])
    actual = expand(example.samples, model=genome.to_model(np.zeros(genome.gene_count)))
    assert np.array_equal(actual, expand(example.samples, model=model_name))


def test_level_gene_changes_only_the_evaluated_output_rate(example):
    genome = OutputLayerGenome(load_model(), 2, [example])
    model = genome.to_model(0.3 * np.eye(genome.gene_count)[3])
    assert not np.array_equal(expand(example.samples, model=model), expand(example.samples))
    expected = expand(example.samples, output_rate=48000)
    assert compute_snr_db(expected, expand(example.samples, model=model, output_rate=48000)) > 80


def list_violations(model, example):
    """Return the constraints that `model` violates, relative to the default model."""
    baseline = example.render_clip(None)
    after, before = (
        [compute_clip_profile(example.render_clip(m), baseline), compute_tone_profile(m, 16000)]
        for m in (model, load_model())
    )
    return ConstraintLimits().list_violations(compute_deltas(after, before))


def test_initial_model_violates_no_constraint(example):
    assert not list_violations(load_model(), example)


@pytest.mark.parametrize(
    ("control_slice", "change_db", "expected_violation"),
    [
        (slice(0, 10), 5, "hiss_db"),
        (slice(0, 10), -9, "level_db"),
        (slice(4, 10, 2), -5, "ripple_db"),
        (slice(10, 18), 18, "loudness_db"),
        (slice(10, 18), 18, "leak_db"),
        (slice(0, 18), 80, "tone_db"),
    ],
)
def test_gain_change_violates_its_constraint(example, control_slice, change_db, expected_violation):
    default = load_model()
    bias = default.tensors["output.bias"].astype("f4")
    bias[control_slice] += change_db / 20
    model = Model(default.config, default.tensors | {"output.bias": bias})
    assert expected_violation in list_violations(model, example)


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_constraint_penalty_outweighs_metric_gain_at_any_scale(metric_scale, metric_offset):
    excesses_db = np.linspace(-2, 2, 9)
    scores = metric_scale * (excesses_db + metric_offset)
    objective_values = compute_penalised_objective(scores, [{"hiss_db": x} for x in excesses_db])
    assert excesses_db[objective_values.argmin()] == 0


def test_gain_interval_has_nominal_coverage_with_four_speakers(rng):
    speakers = np.repeat(list("abcd"), 5)
    miss_count = 0
    for _ in range(1000):
        gains = np.repeat(rng.normal(size=4), 5) + rng.normal(size=20)
        interval = compute_t_interval(gains, speakers)
        miss_count += not interval["low"] < 0 < interval["high"]
    assert 30 < miss_count < 70


@pytest.mark.slow
def test_cluster_and_single_worker_give_same_model(tmp_path, call_corpus, recipe_path):
    import distributed

    def train_and_fingerprint(name, executor_config):
        options = {"judge": metrics.score_brightness, "generations": 3, "compute": executor_config}
        summary = evolve(call_corpus, tmp_path / name, recipe_path, **options)
        assert get_fine_tuning_result(summary).is_accepted
        return load_model(tmp_path / name).fingerprint

    cluster_options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, protocol="tcp://", scheduler_port=0, **cluster_options
    ) as cluster:
        actual = train_and_fingerprint(
            "cluster", ExecutorConfig(scheduler=cluster.scheduler_address)
        )
    assert actual == train_and_fingerprint("local", ONE_WORKER)
