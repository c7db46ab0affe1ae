import subprocess
import sys

import numpy as np
import pytest

from evovox.audio.pcm import quantise
from evovox.bandwidth.detector.kernels import get_packed_detector
from evovox.bandwidth.detector.network import (
    FEATURE_COUNT,
    LIVE_NETWORK,
    LIVE_OUTPUT_SCALE,
    load_default_detector,
)
from evovox.bandwidth.detector.tracking import LiveDetector
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import NOMINAL_RMS, SpeechSegment
from evovox.bandwidth.training.speech_sampler import SpeechSampler
from evovox.bandwidth.training.trainer_config import TrainerConfig
from evovox.nn.differentiable import run_sequences
from evovox.progress import NO_PROGRESS
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from evovox.storage import select_by_prefix
from tests.support import ROOT_DIRECTORY, read_mono
from tools.detector import training
from tools.detector.mixtures import MixtureSimulator, split_simulators


def create_segment(speaker, samples):
    pcm = quantise(samples * NOMINAL_RMS / samples.std(), 16)
    return SpeechSegment(speaker, "file", pcm, 48000, 20000)


def create_simulator(speaker_directory):
    speech = np.concatenate([read_mono(path) for path in sorted(speaker_directory.iterdir())])
    speech_sampler = SpeechSampler([create_segment(speaker_directory.name, speech)])
    return MixtureSimulator(speech_sampler, BackgroundSampler())


@pytest.mark.slow
def test_jax_network_matches_live_kernel(wideband_speech):
    model = load_default_detector()
    detector = LiveDetector(get_packed_detector(model, 16000, 6400), 200)
    detector.process(wideband_speech[: 200 * 320])
    features, actual = np.split(detector.get_buffered_frames(0, 200), [FEATURE_COUNT], axis=1)
    tensors = select_by_prefix(model.tensors, f"{LIVE_NETWORK}/")
    weights = {name: tensor.astype("f4") for name, tensor in tensors.items()}
    expected = run_sequences(model.config.build_layers(LIVE_NETWORK), weights, features[None])[0]
    assert np.abs(expected * LIVE_OUTPUT_SCALE - actual).max() < 0.02


@pytest.mark.slow
@pytest.mark.needs("sox")
def test_detector_generalises_to_held_out_speaker(tmp_path, monkeypatch, fullband_corpus):
    monkeypatch.setattr(training, "_MIXTURES_PER_TASK", 8)
    monkeypatch.setattr(training, "_HELD_OUT_MIXTURE_COUNT", 16)
    config = TrainerConfig(rounds=2, calls=24, passes=8, batch=4, learning_rate=0.02)
    simulators = (create_simulator(fullband_corpus / speaker) for speaker in ("john", "ljspeech"))
    training.train_detector(*simulators, tmp_path, config, 0, ExecutorConfig(1), NO_PROGRESS)
    history = Run(tmp_path).get_history("edges")
    assert history["held-out found_pct"][-1] > history["held-out mistaken_pct"][-1] + 60


@pytest.mark.slow
def test_held_out_mixtures_share_no_random_stream_with_training(tmp_path, monkeypatch):
    first_values = {"training": set(), "held out": set()}

    def record_first_value(context, seed):
        first_values[context.simulator].add(np.random.default_rng(seed).random())
        features = np.zeros((1, 2, FEATURE_COUNT))
        return training._DetectorExamples(features, np.ones(1), *np.ones((5, 1, 2)))

    def sample_all_rounds(run, trainer, progress):
        for round_index in range(trainer.step_count):
            for future in trainer.submit_round(round_index):
                future.result()

    monkeypatch.setattr(training, "_sample_examples", record_first_value)
    monkeypatch.setattr(Run, "run_stage", sample_all_rounds)
    training.train_detector(
        "training", "held out", tmp_path, TrainerConfig(), 0, ExecutorConfig(1), NO_PROGRESS
    )
    assert len(first_values["held out"]) == 8
    assert first_values["held out"].isdisjoint(first_values["training"])


def test_split_simulators_share_no_background_recording(rng):
    segments = [create_segment(speaker, rng.normal(size=480)) for speaker in "abc"]
    backgrounds = BackgroundSampler()
    backgrounds.recordings = {"noise": list(np.arange(4.0)[:, None]), "music": [np.ones(1)]}
    training_recordings, held_out_recordings = (
        simulator.backgrounds.recordings
        for simulator in split_simulators(segments, backgrounds, 0.05, rng)
    )
    assert list(held_out_recordings) == ["noise"]
    assert len(held_out_recordings["noise"]) == 1
    noises = np.concatenate(training_recordings["noise"] + held_out_recordings["noise"])
    assert sorted(noises) == [0, 1, 2, 3]
    assert len(training_recordings["music"]) == 1


@pytest.mark.slow
def test_package_runs_as_module():
    command = [sys.executable, "-m", "tools.detector", "--help"]
    result = subprocess.run(command, cwd=ROOT_DIRECTORY, capture_output=True, text=True, check=True)
    assert "--go-on" in result.stdout
