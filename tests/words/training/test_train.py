import numpy as np
import pytest

from evovox.progress import NO_PROGRESS
from evovox.words import Spotter
from evovox.words.front_ends import WaveletFrontEnd
from evovox.words.search.mel_fit import find_mel_like_tree
from evovox.words.training.background import BackgroundAudio, build_background_splits
from evovox.words.training.backprop import BackpropConfig
from evovox.words.training.corpus import load_word_corpus
from evovox.words.training.isolated import IsolatedSettings
from evovox.words.training.spotter import train_spotter
from evovox.words.training.train import count_word_errors, train
from evovox.words.wavelet_packets import get_daubechies_filter
from tests.support import SAMPLE_CALL_PATH, read_mono
from tests.words.support import WORD_PATHS, read_word

WORD_STRING = ["stop", "stop", "yes", "seven", "no"]


def train_small_spotter(words, split, user_audio=(), **options):
    settings = IsolatedSettings(hidden_sizes=(96,), recordings=2500, **options)
    backgrounds = build_background_splits(list(user_audio))
    rng = np.random.default_rng(0)
    return train_spotter(words, split, backgrounds, settings, rng, NO_PROGRESS).recogniser


def test_minimal_training_recognises_its_words(word_corpus, rng):
    corpus = load_word_corpus(word_corpus, NO_PROGRESS)
    speech = read_mono(SAMPLE_CALL_PATH)
    backgrounds = (BackgroundAudio(speech, speech, speech[:0]),) * 2
    settings = IsolatedSettings(hidden_sizes=(), recordings=150, learning=BackpropConfig())
    split = corpus.split_by_recording()
    recogniser, _ = train_spotter(corpus.words, split, backgrounds, settings, rng, NO_PROGRESS)
    for word in corpus.words:
        assert recogniser.recognize(read_word(word), 8000) == [word]


@pytest.fixture(scope="module")
def connected_recogniser(string_corpus):
    corpus = load_word_corpus(string_corpus, NO_PROGRESS)
    return train_small_spotter(corpus.words, corpus.split_by_speaker())


@pytest.mark.slow
def test_connected_recogniser_recognises_word_string(connected_recogniser):
    samples = np.concatenate(list(map(read_word, WORD_STRING)))
    assert connected_recogniser.recognize(samples, 8000) == WORD_STRING


@pytest.mark.slow
def test_connected_recogniser_spots_word_string(connected_recogniser):
    samples = np.concatenate(list(map(read_word, WORD_STRING)))
    spotter = Spotter(connected_recogniser, threshold=0.5)
    assert [word for _, word, _ in spotter.process(samples) + spotter.flush()] == WORD_STRING


@pytest.mark.slow
def test_connected_recogniser_rejects_noise_and_other_speech(connected_recogniser, rng):
    for samples in (rng.normal(0, 0.01, 16000), read_mono(SAMPLE_CALL_PATH)):
        assert connected_recogniser.recognize(samples, 8000) == []


@pytest.mark.slow
def test_word_in_user_background_lowers_confidence_of_wavelet_spotter(tmp_path, word_corpus):
    corpus = load_word_corpus(word_corpus, NO_PROGRESS)
    split = corpus.split_by_recording()
    front_end = WaveletFrontEnd(find_mel_like_tree(16), get_daubechies_filter(8))

    def train_and_spot(user_audio):
        path = tmp_path / "model.safetensors"
        train_small_spotter(corpus.words, split, user_audio, front_end=front_end).save(path)
        detections = Spotter(path, threshold=0.01).process(np.pad(read_mono(WORD_PATHS[0]), 4000))
        return max(detections, key=lambda detection: detection.confidence)

    first_word = [np.pad(u.samples, 2400) for u in corpus.utterances if u.words == (0,)]
    baseline = train_and_spot([])
    with_background = train_and_spot([np.concatenate(first_word * 8)])
    assert baseline.word == "no"
    assert baseline.confidence > 0.9 > with_background.confidence


@pytest.mark.parametrize(
    ("hypothesis", "expected"), [("abcd", 0), ("axcd", 1), ("acd", 1), ("abxcd", 1), ("", 4)]
)
def test_word_errors_count_substitutions_deletions_and_insertions(hypothesis, expected):
    assert count_word_errors("abcd", hypothesis) == expected


@pytest.mark.slow
def test_real_digits_are_recognised(real_data_directory, short_word_training):
    # One recording is 0.3 points, and the weights vary with the processor and the core count.
    _, scores = train(real_data_directory / "digits/isolated")
    assert scores["strings_right_pct"]["mean"] >= 97
