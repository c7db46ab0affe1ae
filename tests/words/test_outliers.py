"""A corrupt sample does not disable a spotter."""

import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox.audio.writing import write_audio
from evovox.words import Spotter, load_recogniser
from evovox.words.outliers import OutlierFilter
from tests.support import EVOVOX_COMMAND
from tests.words.support import STORED_SPOTTER_PATH, read_word


@pytest.fixture(scope="module")
def recogniser():
    return load_recogniser(STORED_SPOTTER_PATH)


def read_padded_word(rate):
    return np.pad(read_word("stop", rate), rate).astype(np.float64)


def spot_words(recogniser, samples, rate):
    spotter = Spotter(recogniser, rate)
    return [(word.start_s, word.word) for word in spotter.process(samples) + spotter.flush()]


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, 1e30, 1e9, 3e4])
@pytest.mark.parametrize("time_s", [0, 0.8, 1.2])
def test_spotter_ignores_one_corrupt_sample(recogniser, rate, value, time_s):
    samples = read_padded_word(rate)
    (expected,) = spot_words(recogniser, samples, rate)
    samples[round(time_s * rate)] = value
    assert spot_words(recogniser, samples, rate) == [expected]


def test_spotter_accepts_floats_at_integer_scale(recogniser):
    detections = spot_words(recogniser, 32768 * read_padded_word(8000), 8000)
    assert [word for _, word in detections] == ["stop"]


@given(st.lists(st.integers(0, 500), max_size=6))
def test_outlier_filter_is_independent_of_block_sizes(cuts):
    samples = np.random.default_rng(0).standard_cauchy((500, 2)).astype(np.float32) ** 3
    outlier_filter = OutlierFilter(2)
    blocks = [outlier_filter.process(block) for block in np.split(samples, sorted(cuts))]
    assert np.array_equal(np.concatenate(blocks), OutlierFilter(2).process(samples))


@pytest.mark.slow
def test_spot_reports_a_word_after_nan_while_the_pipe_is_open(tmp_path):
    samples = read_padded_word(16000)
    samples[100] = np.nan
    write_audio(tmp_path / "stream.wav", samples, 16000, 32)
    command = [*EVOVOX_COMMAND, "words", "spot", "-", "--model", STORED_SPOTTER_PATH]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((tmp_path / "stream.wav").read_bytes())
        process.stdin.flush()
        line = process.stdout.readline()
        process.stdin.close()
    assert (line.split()[1], process.returncode) == (b"stop", 0)
