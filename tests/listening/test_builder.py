import json
from collections import Counter

import numpy as np
import pyloudnorm
import pytest

from evovox import InputError
from evovox.audio.reading import read_audio
from evovox.audio.writing import write_audio
from evovox.listening.builder import build_test
from tests.support import SPEECH_DIRECTORY, compute_band_energy, read_mono, run_cli


def count_scored_trials(key):
    return Counter(
        (trial["part"], trial["sentence"], trial["a"], trial["b"])
        for trial in key["trials"].values()
        if not trial["practice"]
    )


def test_every_pair_occurs_once_in_each_order(key):
    counts = count_scored_trials(key)
    for (task, sentence, a, b), count in counts.items():
        assert counts[task, sentence, b, a] == count == 1


def test_each_task_has_one_null_pair_per_condition(key):
    assert Counter((task, a == b) for task, _, a, b in count_scored_trials(key)) == {
        ("preference", False): 4,
        ("preference", True): 2,
        ("rating", False): 8,
        ("rating", True): 3,
    }


def test_practice_sentences_are_not_scored(key):
    practice_sentences = {
        trial["sentence"] for trial in key["trials"].values() if trial["practice"]
    }
    assert not practice_sentences & {sentence for _, sentence, _, _ in count_scored_trials(key)}


def test_page_directory_reveals_no_condition(listening_directory):
    page_directory = listening_directory / "listeners"
    file_names = " ".join(path.name for path in page_directory.rglob("*"))
    public_text = (file_names + (page_directory / "index.html").read_text()).lower()
    for word in ("telephone", "expanded", "original", "key.json", "john", "g711"):
        assert word not in public_text


def test_samples_of_a_pair_have_equal_length_and_loudness(listening_directory, key):
    meter = pyloudnorm.Meter(16000)
    audio_directory = listening_directory / "listeners/audio"
    for trial_id in key["trials"]:
        a, b = (read_mono(audio_directory / f"{trial_id}-{side}.wav") for side in "ab")
        assert len(a) == len(b)
        assert meter.integrated_loudness(a) == pytest.approx(meter.integrated_loudness(b), abs=0.1)


def test_existing_key_is_not_overwritten(listening_directory):
    with pytest.raises(InputError, match="already exists"):
        build_test(SPEECH_DIRECTORY, listening_directory)


@pytest.mark.slow
def test_fullband_speech_is_played_at_48_khz(tmp_path, fullband_corpus):
    run_cli("listen", "make", fullband_corpus, "-o", tmp_path, "--line", "g722", "--sentences", 1)
    recordings = [read_audio(path) for path in tmp_path.rglob("*.wav")]
    assert {rate for _, rate in recordings} == {48000}
    high_band_ratios = [
        compute_band_energy(samples[:, 0], 48000, 9000, 16000)
        / compute_band_energy(samples[:, 0], 48000, 0, 9000)
        for samples, _ in recordings
    ]
    assert min(high_band_ratios) < 1e-6 < 1e-4 < max(high_band_ratios)


@pytest.mark.slow
def test_channel_as_wide_as_the_speech_is_rejected(tmp_path, speech_corpus):
    result = run_cli("listen", "make", speech_corpus, "-o", tmp_path, "--line", "opus-wb", status=1)
    assert "Use fullband speech" in result.stderr


def test_short_corpus_is_reported_and_split_at_pauses(tmp_path, rng):
    paths = sorted(SPEECH_DIRECTORY.rglob("*.flac"))
    speech = np.concatenate([np.append(read_mono(path), np.zeros(8000)) for path in paths])
    write_audio(tmp_path / "in/long.wav", speech + rng.normal(0, 3e-4, len(speech)), 16000)
    stderr = run_cli("listen", "make", tmp_path / "in", "-o", tmp_path / "test").stderr
    trials = json.loads((tmp_path / "test/key.json").read_text())["trials"]
    assert f"{len(trials)} pairs of 59" in stderr
    for trial_id in trials:
        samples = read_mono(tmp_path / f"test/listeners/audio/{trial_id}-a.wav")
        assert 2 < len(samples) / 16000 < 7.5
        assert samples[-1600:].std() < 0.1 * samples.std()
