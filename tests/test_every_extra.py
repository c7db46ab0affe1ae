"""A smoke test of each dependency. CI also runs it against the oldest supported releases."""

import asyncio

import distributed
import numpy as np
import pytest
from livekit import rtc

from evovox import expand_file
from evovox.augmentation.reverberation import simulate_room_response
from evovox.bandwidth.baselines.comparison import compare
from evovox.bandwidth.training.evolve import evolve
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningConfig
from evovox.bandwidth.training.gradients.recipe import GradientPhaseConfig, HybridRecipe
from evovox.evolution.algorithms.cma import Cma
from evovox.listening.builder import build_test
from evovox.live.livekit import ExpanderProcessor
from evovox.live.pipecat import ExpanderFilter
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.workers import start_workers
from evovox.words.training.train import count_word_errors
from evovox.words.wavelet_packets import get_daubechies_filter
from tests.server.support import exchange_message, run_async, start_server
from tests.support import (
    SAMPLE_CALL_PATH,
    SPEECH_DIRECTORY,
    compute_high_band_ratio_db,
    read_mono,
    run_cli,
)


def test_help_lists_options():
    assert "--keep-format" in run_cli("expand", "--help").stdout


def test_mp3_is_written_and_read(tmp_path):
    run_cli("expand", SAMPLE_CALL_PATH, "-o", tmp_path / "a.mp3")
    assert compute_high_band_ratio_db(read_mono(tmp_path / "a.mp3"), 16000) > -25
    assert expand_file(tmp_path / "a.mp3", tmp_path / "b.wav").rate == 16000


def test_livekit_processor_expands_a_frame():
    frame = ExpanderProcessor(output_rate=16000)._process(rtc.AudioFrame.create(8000, 1, 160))
    assert frame.samples_per_channel == 320


def test_pipecat_filter_passes_silence():
    audio_filter = ExpanderFilter()
    asyncio.run(audio_filter.start(16000))
    assert asyncio.run(audio_filter.filter(bytes(640))) == bytes(640)


@pytest.mark.slow
@run_async
async def test_server_expands_a_call():
    with start_server() as server:
        async with server.open_call() as call:
            assert await exchange_message(call, bytes(320)) == bytes(640)
        assert (await server.get_metrics())["evovox_calls_started_total"] == 1


@pytest.mark.slow
def test_hybrid_recipe_trains_and_reports(tmp_path):
    evolution = FineTuningConfig(generations=1, calls=1, visqol=0, search=Cma(4, 0.03, True))
    phase = GradientPhaseConfig(rounds=1, calls=1, passes=1, batch=1)
    recipe = HybridRecipe("gsm", "default", gradients=(phase,), evolution=evolution)
    summary = evolve(SPEECH_DIRECTORY / "john", tmp_path / "run", recipe, compute=ExecutorConfig(1))
    scores = summary["validation"]
    assert scores["after"]["envelope_db"] < scores["resampled"]["envelope_db"]
    assert "<img" in write_report(tmp_path / "run").read_text()


def test_listening_test_is_built(tmp_path):
    assert build_test(SPEECH_DIRECTORY, tmp_path / "test", sentence_count=2).is_file()


@pytest.mark.slow
def test_comparison_computes_perceptual_scores():
    result = compare(
        SPEECH_DIRECTORY / "john",
        ["default"],
        lines=["g711"],
        classical=False,
        minutes=0.05,
        compute=ExecutorConfig(1),
    )
    assert result["lines"]["g711"]["default"]["stoi"]["mean"] > 0.8


def test_room_response_is_simulated(rng):
    assert np.abs(simulate_room_response(0.2, 8000, rng)).max() > 0


def test_wavelet_filter_is_loaded():
    assert len(get_daubechies_filter(2)) == 4


def test_word_errors_are_counted():
    assert count_word_errors("ab", "ac") == 1


@pytest.mark.slow
def test_dask_cluster_runs_a_job():
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(
            n_workers=1, protocol="tcp://", scheduler_port=0, **options
        ) as cluster,
        start_workers(ExecutorConfig(scheduler=cluster.scheduler_address), 2) as workers,
    ):
        assert workers.map(pow, [3]) == [8]
