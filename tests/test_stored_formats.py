"""Files written by every released version must load, and give the same results."""

import json
import shutil

import numpy as np
import pytest

from evovox import InputError, expand
from evovox.listening.scoring import score_test
from evovox.reports.runs import write_report
from evovox.runs.run import Run
from evovox.words import Spotter, load_recogniser
from evovox.words.search.search import search_mel
from tests.support import (
    DATA_DIRECTORY,
    SAMPLE_CALL_PATH,
    SPEECH_DIRECTORY,
    compute_band_energy,
    compute_snr_db,
    read_mono,
    to_decibels,
)

VERSION_1_DIRECTORY = DATA_DIRECTORY / "formats/1"
VERSION_2_DIRECTORY = DATA_DIRECTORY / "formats/2"
VERSION_3_DIRECTORY = DATA_DIRECTORY / "formats/3"
LISTENING_DIRECTORY = VERSION_1_DIRECTORY / "listening"
RUN_NAMES = ["hybrid", "neuroevolution", "adaptation", "search"]


def compute_added_signal(samples, rate=8000, **options):
    return expand(samples, rate, **options) - expand(samples, rate, strength=0, **options)


@pytest.mark.parametrize("name", ["hybrid", "neuroevolution"])
def test_version_1_model_matches_golden_output(name):
    model_path = VERSION_1_DIRECTORY / name / "model.safetensors"
    actual = compute_added_signal(read_mono(SAMPLE_CALL_PATH)[:12000], model=model_path)
    assert compute_snr_db(read_mono(VERSION_1_DIRECTORY / f"{name}-added.flac"), actual) > 35


def test_version_2_model_matches_golden_output():
    model_path = VERSION_2_DIRECTORY / "telephone.safetensors"
    actual = compute_added_signal(read_mono(SAMPLE_CALL_PATH), model=model_path)
    # Stored at eight times the amplitude, to reduce the quantisation noise.
    expected = read_mono(VERSION_2_DIRECTORY / "telephone-added.flac") / 8
    assert compute_snr_db(expected, actual) > 45
    # The low band holds most of the power, and would mask a change in the high band.
    assert compute_snr_db(np.diff(expected, 2), np.diff(actual, 2)) > 45


@pytest.mark.parametrize("output_rate", [16000, 48000])
@pytest.mark.parametrize("cutoff_hz", [None, 5000, 7000])
def test_version_3_model_matches_golden_output_in_every_band(cutoff_hz, output_rate):
    if cutoff_hz:
        samples, rate = read_mono(SPEECH_DIRECTORY / "ljspeech/1.flac")[:40000], 16000
    else:
        samples, rate = read_mono(SAMPLE_CALL_PATH)[:20000], 8000
    model_path = VERSION_3_DIRECTORY / "fullband.safetensors"
    actual = compute_added_signal(
        samples, rate, model=model_path, output_rate=output_rate, cutoff=cutoff_hz
    )
    # Stored at twice the amplitude, to reduce the quantisation noise.
    expected = (
        read_mono(VERSION_3_DIRECTORY / f"added-{cutoff_hz or 'call'}-{output_rate}.flac") / 2
    )

    bands_hz = [(cutoff_hz, 8000)] if cutoff_hz else [(50, 400), (4000, 8000)]
    if output_rate == 48000:
        bands_hz += [(8000, 12000), (12000, 20000)]
    for band_hz in bands_hz:
        signal_energy = compute_band_energy(expected, output_rate, *band_hz)
        error_energy = compute_band_energy(actual - expected, output_rate, *band_hz)
        assert to_decibels(signal_energy / error_energy) > 35, band_hz
    assert compute_snr_db(expected, actual) > 35


def test_version_1_recogniser_recognises_its_words():
    recogniser = load_recogniser(VERSION_1_DIRECTORY / "adaptation")
    for word in recogniser.words:
        assert recogniser.recognize_file(DATA_DIRECTORY / f"words/john/{word}_1.flac") == [word]


def test_version_2_recogniser_matches_golden_detections():
    spotter = Spotter(VERSION_2_DIRECTORY / "spotter.safetensors")
    expected = json.loads((VERSION_2_DIRECTORY / "spotted.json").read_text())
    paths = sorted((DATA_DIRECTORY / "words").rglob("*_1.flac"))
    actual = spotter.process(np.concatenate([np.pad(read_mono(path), 4000) for path in paths]))
    assert [word for _, word, _ in actual] == [path.stem.split("_")[0] for path in paths]
    for detection, (start_s, _, confidence) in zip(actual, expected, strict=True):
        assert detection.start_s == pytest.approx(start_s, abs=0.011)
        assert detection.confidence == pytest.approx(confidence, abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUN_NAMES)
def test_version_1_run_has_a_report(tmp_path, name):
    run_directory = shutil.copytree(VERSION_1_DIRECTORY / name, tmp_path / name)
    assert "<img" in write_report(run_directory).read_text()


@pytest.mark.parametrize("name", RUN_NAMES)
def test_version_1_run_opens(tmp_path, name):
    run = Run(shutil.copytree(VERSION_1_DIRECTORY / name, tmp_path / name))
    assert run.summary
    for stage_name in run.stage_names:
        assert run.get_history(stage_name)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_run_of_newer_version_requires_an_upgrade(tmp_path, name):
    run_directory = shutil.copytree(VERSION_1_DIRECTORY / name, tmp_path / name)
    (run_directory / "settings.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        Run(run_directory)


def test_version_1_search_resumes(tmp_path):
    run_directory = shutil.copytree(VERSION_1_DIRECTORY / "search", tmp_path / "search")
    expected = Run(run_directory).summary
    (run_directory / "summary.json").unlink()
    assert search_mel(run_directory, leaf_count=5) == expected


def test_version_1_listening_answers_are_scored():
    result = score_test(LISTENING_DIRECTORY, [LISTENING_DIRECTORY / "answers.json"])
    assert np.array_equal(list(result["preference"].values()), [0, 1, 0])


def test_version_1_listening_answers_keep_their_signs_and_magnitudes():
    result = score_test(LISTENING_DIRECTORY, [LISTENING_DIRECTORY / "varied-answers.json"])
    assert result["preference"] == {"expanded": 1, "same": 0, "telephone": 0}
    assert result["cmos"]["telephone"]["mean"] == -2.5
    assert result["cmos"]["expanded"]["mean"] == -0.5
    assert result["null_pairs"] == {"asked": 5, "failed": 2}
