"""Recognition and spotting, with a stored spotter and with one from the default `words train`."""

import json
import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from evovox import InputError
from evovox.audio.pcm import quantise
from evovox.audio.writing import write_audio
from evovox.augmentation.environments import Environment
from evovox.augmentation.noise import NOISE_GENERATORS
from evovox.dsp.resampling import resample
from evovox.runs.executor_config import ExecutorConfig
from evovox.words import Spotter, load_recogniser
from evovox.words.adaptation.adapt import adapt
from evovox.words.adaptation.recipe import AdaptRecipe
from evovox.words.adaptation.summary import describe_test_data
from evovox.words.training.examples import trim_silence
from tests.support import (
    EVOVOX_COMMAND,
    SPEECH_DIRECTORY,
    get_command_without_modules,
    read_mono,
    run_cli,
)
from tests.words.support import STORED_ADAPTATION_DIRECTORY, STORED_SPOTTER_PATH, WORD_PATHS

PATHS_ENDING_IN_SEVEN = {SPEECH_DIRECTORY / "john/3.flac", SPEECH_DIRECTORY / "ljspeech/4.flac"}
SENTENCE_PATHS = sorted(set(SPEECH_DIRECTORY.rglob("*.flac")) - PATHS_ENDING_IN_SEVEN)
BASE_INSTALL_COMMAND = get_command_without_modules("scipy", "jax", "pywt", "jiwer", "soundfile")


def get_word(path):
    return path.stem.split("_")[0]


@pytest.fixture(scope="module")
def default_training(tmp_path_factory, word_corpus):
    """The model path and the standard output of `words train` with its defaults."""
    path = tmp_path_factory.mktemp("model") / "words.safetensors"
    return path, run_cli("words", "train", word_corpus, "-o", path).stdout


@pytest.fixture(scope="module")
def stored_recogniser():
    return load_recogniser(STORED_SPOTTER_PATH)


@pytest.fixture(params=["stored", pytest.param("trained", marks=pytest.mark.slow)])
def recogniser(request, stored_recogniser):
    if request.param == "stored":
        return stored_recogniser
    return load_recogniser(request.getfixturevalue("default_training")[0])


@pytest.fixture(scope="module")
def stream():
    """Keywords between sentences of the same speakers, and each one's word, start and end in s."""
    segments = []
    labels = []
    for word_path, sentence_path in zip(WORD_PATHS[::2], SENTENCE_PATHS * 8, strict=False):
        word = trim_silence(read_mono(word_path))
        segments += [read_mono(sentence_path, 8000), np.zeros(4321)]
        start_s = sum(map(len, segments)) / 8000
        labels.append((get_word(word_path), start_s, start_s + len(word) / 8000))
        segments += [word, np.zeros(6000)]
    samples = np.concatenate(segments)
    return (samples + np.random.default_rng(0).normal(0, 1e-3, len(samples))).astype("f4"), labels


@pytest.mark.slow
def test_train_prints_scores_and_selected_threshold(default_training):
    path, stdout = default_training
    assert "word errors      0.0" in stdout
    assert "false alarms per hour" in stdout
    assert f"{Spotter(path).threshold:.3f} (selected)" in stdout


@pytest.mark.parametrize(
    ("rate", "gain", "lead_s", "noise_rms"),
    [(8000, 1, 0, 0), (44100, 0.02, 1.5, 0), (16000, 2, 4, 1e-3)],
)
def test_recognize_is_independent_of_rate_gain_and_padding(
    recogniser, rng, rate, gain, lead_s, noise_rms
):
    padding = int(lead_s * rate), int(lead_s * rate / 3)
    for path in WORD_PATHS:
        samples = np.pad(resample(read_mono(path), 8000, rate), padding)
        samples = quantise(gain * samples + rng.normal(0, noise_rms, len(samples)), 16)
        assert recogniser.recognize(samples, rate) == [get_word(path)]


def test_recognize_rejects_silence_noise_and_other_speech(recogniser, rng):
    hum = 0.01 * np.sin(np.arange(16000) * 2 * np.pi * 50 / 8000)
    signals = [np.zeros(0), np.zeros(9000), np.full(9000, 0.2), rng.normal(0, 1e-3, 9000), hum]
    signals += [0.1 * generate(rng, 24000, 8000) for generate in NOISE_GENERATORS.values()]
    signals += [read_mono(path, 8000) for path in SENTENCE_PATHS]
    assert not any(recogniser.recognize(samples, 8000) for samples in signals)


def test_recognize_raises_for_nan(stored_recogniser):
    with pytest.raises(InputError, match="finite"):
        stored_recogniser.recognize(np.full(999, np.nan), 8000)


@pytest.mark.parametrize("name", ["genome", "mean", "scale", "log_priors", "timing"])
def test_recogniser_names_tensor_with_wrong_shape(stored_recogniser, name):
    with pytest.raises(InputError, match=rf"'{name}' has shape \(3,\)"):
        replace(stored_recogniser, **{name: np.zeros(3)})


@pytest.mark.parametrize("rate", [8000, pytest.param(48000, marks=pytest.mark.slow)])
def test_spotter_emits_each_word_once_and_promptly_at_any_block_size(recogniser, stream, rate):
    samples, labels = stream
    samples = resample(samples, 8000, rate)
    spotter = Spotter(recogniser, rate)
    block_size = rate // 50
    emissions = [
        ((start + block_size) / rate, detection)
        for start in range(0, len(samples), block_size)
        for detection in spotter.process(samples[start : start + block_size])
    ]
    assert [detection.word for _, detection in emissions] == [word for word, _, _ in labels]
    for (emission_s, detection), (_, start_s, end_s) in zip(emissions, labels, strict=True):
        assert emission_s - end_s < 0.4
        assert detection.start_s == pytest.approx(start_s, abs=0.15)
        assert spotter.threshold <= detection.confidence <= 1

    assert spotter.flush() == []
    expected = [detection[:2] for _, detection in emissions]
    assert [detection[:2] for detection in spotter.process(samples)] == expected


@pytest.mark.parametrize("channel_gains", [(1, -1), (0, 1)])
def test_flush_emits_last_word_from_any_channel(recogniser, channel_gains):
    samples = trim_silence(read_mono(WORD_PATHS[0]))[:, None] * channel_gains
    spotter = Spotter(recogniser, channels=2)
    detections = spotter.process(samples) + spotter.flush()
    assert [detection.word for detection in detections] == [get_word(WORD_PATHS[0])]


def test_spotter_memory_does_not_grow_with_stream_length(recogniser, stream):
    samples, labels = stream
    spotter = Spotter(recogniser)
    allocated_bytes = []
    tracemalloc.start()
    try:
        for _ in range(6):
            assert len(spotter.process(samples)) == len(labels)
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[1] < 100_000


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (STORED_ADAPTATION_DIRECTORY, {}, "words train"),
        (STORED_SPOTTER_PATH, {"threshold": 90}, "threshold"),
        (STORED_SPOTTER_PATH, {"threshold": np.nan}, "threshold"),
        (STORED_SPOTTER_PATH, {"rate": 100}, "rate"),
    ],
)
def test_spotter_rejects_invalid_arguments(model, options, message):
    with pytest.raises(InputError, match=message):
        Spotter(model, **options)


def test_spotter_rejects_wrong_channel_count(stored_recogniser):
    with pytest.raises(InputError, match="1 channel"):
        Spotter(stored_recogniser).process(np.zeros((80, 2)))


def test_spot_emits_json_while_the_pipe_is_open():
    samples = resample(np.pad(read_mono(WORD_PATHS[0]), (0, 3200)), 8000, 16000)
    options = ["--model", STORED_SPOTTER_PATH, "--rate", "16000", "--json"]
    command = [*EVOVOX_COMMAND, "words", "spot", "-", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(quantise(samples, 16).tobytes())
        process.stdin.flush()
        detection = json.loads(process.stdout.readline())
        process.stdin.close()
    assert list(detection) == ["start_s", "word", "confidence"]
    assert (detection["word"], process.returncode) == (get_word(WORD_PATHS[0]), 0)


@pytest.mark.slow
def test_spot_needs_only_the_base_install(tmp_path, stored_recogniser, stream):
    path = tmp_path / "stream.wav"
    write_audio(path, stream[0], 8000)
    command = [*BASE_INSTALL_COMMAND, "words", "spot", path, "--model", STORED_SPOTTER_PATH]
    rows = [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]
    expected = Spotter(stored_recogniser).process(read_mono(path))
    assert [(float(start_s), word) for start_s, word, _ in rows] == [x[:2] for x in expected]
    confidences = [float(confidence) for _, _, confidence in rows]
    assert confidences == pytest.approx([x.confidence for x in expected], abs=1e-3)


@pytest.mark.slow
def test_recognize_reads_pipe_and_files_and_continues_after_a_missing_file(tmp_path):
    write_audio(tmp_path / "silence.wav", np.zeros(8000), 8000)
    inputs = ["-", WORD_PATHS[0], "missing.wav", tmp_path]
    options = ["--model", STORED_SPOTTER_PATH, "--confidences"]
    result = subprocess.run(
        [*BASE_INSTALL_COMMAND, "words", "recognize", *inputs, *options],
        input=WORD_PATHS[-1].read_bytes(),
        capture_output=True,
    )
    pipe_row, file_row, silence_row = (x.split("\t") for x in result.stdout.decode().splitlines())
    assert (pipe_row[:2], file_row[:2]) == (["-", "yes"], [str(WORD_PATHS[0]), "no"])
    assert 0.5 < float(file_row[2]) <= 1
    assert silence_row == [str(tmp_path / "silence.wav"), "", ""]
    assert (result.returncode, b"missing.wav" in result.stderr) == (1, True)


@pytest.fixture(scope="module")
def adaptation(tmp_path_factory, default_training, word_corpus):
    """The trained spotter adapted to a short noise: the recogniser, summary and noise path."""
    directory = tmp_path_factory.mktemp("adaptation")
    noise_path = directory / "slam.wav"
    noise = NOISE_GENERATORS["door"](np.random.default_rng(0), 8000, 8000)
    write_audio(noise_path, 0.1 * noise, 8000)
    recipe = AdaptRecipe((Environment(str(noise_path), 0.3, 0),), passes=1, recordings=1500)
    summary = adapt(
        word_corpus, directory / "run", recipe, model=default_training[0], compute=ExecutorConfig(1)
    )
    return load_recogniser(directory / "run"), summary, noise_path


@pytest.mark.slow
def test_adapt_reports_noise_shared_by_training_and_test(adaptation):
    _, summary, _ = adaptation
    assert "the noise slam.wav that training had too" in describe_test_data(summary)


@pytest.mark.slow
def test_adapted_spotter_recognises_clean_words(adaptation):
    recogniser, _, _ = adaptation
    expected = [[get_word(path)] for path in WORD_PATHS]
    assert [recogniser.recognize_file(path) for path in WORD_PATHS] == expected


@pytest.mark.slow
def test_adapted_spotter_rejects_other_speech_and_the_noise(adaptation):
    recogniser, _, noise_path = adaptation
    assert not any(map(recogniser.recognize_file, SENTENCE_PATHS))
    assert recogniser.recognize_file(noise_path) == []
