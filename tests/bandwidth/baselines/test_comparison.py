import json

import pytest

from evovox.bandwidth.baselines.classical import CLASSICAL_METHODS
from evovox.bandwidth.baselines.comparison import compare
from evovox.bandwidth.baselines.reference_comparison import _make_folds
from evovox.runs.executor_config import ExecutorConfig
from tests.support import SPEECH_DIRECTORY, run_cli

QUICK_OPTIONS = {"lines": ["plain"], "perceptual": False, "compute": ExecutorConfig(1)}


@pytest.fixture(scope="module")
def classical_table(speech_corpus):
    options = ["--line", "plain", "--model", "default", "--no-perceptual", "--workers", 1]
    result = run_cli("compare", speech_corpus, *options, "--json")
    return json.loads(result.stdout)["lines"]["plain"]


@pytest.fixture(scope="module")
def envelope_errors_db(classical_table):
    return {system: scores["envelope_db"]["mean"] for system, scores in classical_table.items()}


@pytest.mark.slow
def test_table_has_row_per_system_in_order(classical_table):
    assert list(classical_table) == ["plain resampling", "default", *CLASSICAL_METHODS]


@pytest.mark.slow
def test_every_interval_contains_its_mean(classical_table):
    intervals = [interval for scores in classical_table.values() for interval in scores.values()]
    assert all(interval["low"] <= interval["mean"] <= interval["high"] for interval in intervals)


@pytest.mark.slow
def test_classical_methods_beat_resampling(envelope_errors_db):
    max_error_db = max(envelope_errors_db[name] for name in CLASSICAL_METHODS)
    assert max_error_db < 0.7 * envelope_errors_db["plain resampling"]


@pytest.mark.slow
def test_adaptive_methods_beat_fixed_filter(envelope_errors_db):
    max_error_db = max(envelope_errors_db[name] for name in list(CLASSICAL_METHODS)[3:])
    assert max_error_db < envelope_errors_db["folding, fixed filter"]


def test_classical_methods_are_fitted_on_two_speakers():
    table = compare(SPEECH_DIRECTORY, [], minutes=0.08, **QUICK_OPTIONS)["lines"]["plain"]
    assert list(table) == ["plain resampling", *CLASSICAL_METHODS]


SPEAKERS = list("abcdefcabb")


def test_folds_score_each_segment_once():
    scored_indices = [index for _, indices in _make_folds(SPEAKERS, 0) for index in indices]
    assert sorted(scored_indices) == list(range(len(SPEAKERS)))


def test_no_fold_fits_on_speaker_that_it_scores():
    for fitting_indices, scored_indices in _make_folds(SPEAKERS, 0):
        fitting_speakers = {SPEAKERS[index] for index in fitting_indices}
        assert fitting_speakers.isdisjoint(SPEAKERS[index] for index in scored_indices)


@pytest.mark.slow
def test_printed_table_has_every_measure():
    options = ["--line", "g711", "--no-classical", "--minutes", 0.08, "--workers", 1]
    stdout = run_cli("compare", SPEECH_DIRECTORY, *options).stdout
    spectral_measures = "envelope_db", "sibilant_db", "hiss_pct", "lsd", "cepstral", "shape_db"
    for name in ("pesq", "visqol", "stoi", *spectral_measures, "thesis"):
        assert name in stdout


@pytest.fixture(scope="module")
def fullband_tables(fullband_corpus):
    options = QUICK_OPTIONS | {"lines": ["g711", "g722", "opus-wb", "lowpass-5000"]}
    return compare(fullband_corpus, ["default"], classical=False, minutes=0.1, **options)["lines"]


@pytest.mark.parametrize("channel_name", ["g711", "g722", "opus-wb", "lowpass-5000"])
def test_fullband_speech_is_scored_up_to_16_khz(fullband_tables, channel_name):
    resampling_error_db, model_error_db = (
        scores["missing_db"]["mean"] for scores in fullband_tables[channel_name].values()
    )
    assert model_error_db < 0.5 * resampling_error_db


def test_wideband_measures_are_omitted_for_wideband_channel(fullband_tables):
    assert "envelope_db" in fullband_tables["g711"]["default"]
    assert "envelope_db" not in fullband_tables["g722"]["default"]
