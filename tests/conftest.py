import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from scipy import signal

from evovox.audio.writing import write_audio
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.dsp.resampling import resample
from tests.support import DATA_DIRECTORY, SPEECH_DIRECTORY, read_mono

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"real_data_directory", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        if missing := [program for program in mark.args if not shutil.which(program)]:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


@pytest.fixture(scope="session", autouse=True)
def _compile_kernels_in_parallel(tmp_path_factory, worker_id):
    """Let each pytest-xdist worker compile different kernels, and share them through the cache."""
    if worker_id == "master":
        return
    from evovox.bandwidth.detector.kernels import load_live_kernel, load_offline_kernel
    from evovox.bandwidth.runtime.stream import load_stream_kernel

    families = ("fullband", "telephone", "thesis")
    loaders = [partial(load_stream_kernel, family) for family in families]
    for index, load in enumerate([*loaders, load_live_kernel, load_offline_kernel]):
        with suppress(FileExistsError):  # another worker has claimed this kernel
            (tmp_path_factory.getbasetemp().parent / f"kernel-{index}").mkdir()
            load()


@pytest.fixture(scope="session")
def real_data_directory():
    return Path(
        os.environ.get("EVOVOX_DATA") or pytest.skip("needs EVOVOX_DATA; see CONTRIBUTING.md")
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def wideband_speech():
    """Two synthetic voices at 16 kHz."""
    paths = SPEECH_DIRECTORY / "john/1.flac", SPEECH_DIRECTORY / "ljspeech/2.flac"
    speech = np.concatenate([read_mono(path) for path in paths])
    return speech[: len(speech) // 160 * 160]


@pytest.fixture(scope="session")
def telephone_speech(wideband_speech):
    """The same voices through G.711, at 8 kHz."""
    return CHANNEL_MODELS["g711"](wideband_speech)


def synthesise_fullband(speech):
    """Convert 16 kHz speech to 48 kHz, and continue its spectrum up to 20 kHz without a model.

    The synthetic voices end at 8 kHz. Above 7.4 kHz, noise follows each frame's level from 6 to
    7.4 kHz, and falls by 1.8 dB per kHz.
    """
    samples = resample(speech, 16000, 48000)
    transform = signal.ShortTimeFFT(signal.get_window("hann", 480), hop=120, fs=48000)
    spectra = transform.stft(samples)
    noise = transform.stft(np.random.default_rng(0).standard_normal(len(samples)))
    frequencies_hz = transform.f[:, None]
    is_reference = (transform.f >= 6000) & (transform.f < 7400)
    level = np.sqrt(np.mean(np.abs(spectra[is_reference]) ** 2, axis=0)) / np.std(noise)
    slope = 10 ** (-1.8 * (frequencies_hz - 6700) / 1000 / 20) * (frequencies_hz < 20000)
    spectra = np.where(frequencies_hz < 7400, spectra, noise * level * slope)
    return transform.istft(spectra, k1=len(samples)).astype(np.float32)


@pytest.fixture(scope="session")
def fullband_speech(wideband_speech):
    """The same voices at 48 kHz."""
    return synthesise_fullband(wideband_speech)


@pytest.fixture(scope="session")
def fullband_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fullband")
    for path in SPEECH_DIRECTORY.rglob("*.flac"):
        speech = synthesise_fullband(read_mono(path))
        write_audio(directory / path.parent.name / f"{path.stem}.wav", speech, 48000)
    return directory


@pytest.fixture(scope="session")
def speech_corpus(tmp_path_factory):
    """Six speakers: each voice at three speeds."""
    directory = tmp_path_factory.mktemp("speech")
    for path in SPEECH_DIRECTORY.rglob("*.flac"):
        for speed in (1.0, 1.06, 1.12):
            speech = resample(read_mono(path), 16000 * speed, 16000)
            speaker = f"{path.parent.name}-{speed}"
            write_audio(directory / speaker / f"{path.stem}.wav", speech, 16000)
    return directory


def generate_word_utterances():
    """Yield the speaker, name and 8 kHz samples of each word recording at five speeds."""
    for path in sorted((DATA_DIRECTORY / "words").rglob("*.flac")):
        for speed in (0.92, 0.96, 1.0, 1.04, 1.08):
            samples = resample(read_mono(path), 8000 * speed, 8000)
            yield f"{path.parent.name}-{speed}", path.stem, samples


@pytest.fixture(scope="session")
def word_corpus(tmp_path_factory):
    """Four words, with twenty utterances of each."""
    directory = tmp_path_factory.mktemp("words")
    for speaker, name, samples in generate_word_utterances():
        write_audio(directory / speaker / f"{name}.wav", samples, 8000)
    return directory


@pytest.fixture(scope="session")
def string_corpus(tmp_path_factory):
    """The same words in strings of two to four, with transcripts."""
    directory = tmp_path_factory.mktemp("strings")
    rng = np.random.default_rng(0)
    utterances_by_speaker = {}
    for speaker, name, samples in generate_word_utterances():
        utterances_by_speaker.setdefault(speaker, []).append((name.split("_")[0], samples))
    for speaker, utterances in sorted(utterances_by_speaker.items()):
        for string_index in range(5):
            indices = rng.integers(len(utterances), size=rng.integers(2, 5))
            words, waveforms = zip(*(utterances[index] for index in indices), strict=True)
            samples = np.pad(np.concatenate(waveforms), 1200)
            path = directory / speaker / f"{string_index}.wav"
            write_audio(path, samples + rng.normal(0, 3e-4, len(samples)), 8000)
            path.with_suffix(".txt").write_text(" ".join(words))
    return directory


@pytest.fixture
def short_word_training(monkeypatch):
    """Make `train` simulate a fifth of its recordings."""
    from evovox.words.training import train

    monkeypatch.setattr(train, "IsolatedSettings", partial(train.IsolatedSettings, recordings=2500))


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(download_directory):
    """Scoped to a module: while Playwright runs, no other test can start an event loop."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--mute-audio"]
    with sync_playwright() as playwright:
        if firefox_path := os.environ.get("EVOVOX_FIREFOX"):
            yield playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=firefox_path,
                downloads_path=download_directory,
                firefox_user_prefs={"media.cubeb.force_mock_context": True},  # needs no sound card
            )
        else:
            yield playwright.chromium.launch(
                executable_path=shutil.which("chromium"),
                downloads_path=download_directory,
                args=flags,
            )


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script error, or on any network request."""
    context = browser.new_context(offline=True)
    violations = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            violations.append(request.url)

    tab = context.new_page()
    tab.on("pageerror", lambda error: violations.append(error))
    tab.on("request", record_network_request)
    yield tab
    context.close()
    assert not violations
