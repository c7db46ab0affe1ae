import base64
import io
import re

import msgspec
import numpy as np
import pytest
import soundfile

from evovox.audio.writing import write_audio
from evovox.bandwidth.training.evolve import evolve, load_recipe
from evovox.bandwidth.training.neuroevolution.recipe import EvaluationSchedule
from evovox.dsp.resampling import resample
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from tests.support import run_cli

pytestmark = pytest.mark.needs("chromium")

MARKUP_NAME = "<img src=x onerror=alert(1)> & $x_$"
# JavaScript that evaluates to the index, position and paused flag of the unmuted track.
AUDIBLE_TRACK = """[...document.querySelectorAll("audio")]
    .flatMap((audio, index) => (audio.muted ? [] : [index, audio.currentTime, audio.paused]))"""


def open_report(page, path):
    """Open a report, assert that it renders on a phone screen, and return its block titles."""
    page.goto(path.as_uri())
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every((x) => x.scrollWidth <= x.clientWidth)"
    )
    return page.locator("h3").all_inner_texts()


def open_recording_report(page, input_path, samples, rate):
    """Write and expand a recording, open its report, and return the block titles."""
    report_path = input_path.with_name("page.html")
    write_audio(input_path, samples, rate)
    run_cli("expand", input_path, "--report", report_path)
    return open_report(page, report_path)


@pytest.mark.parametrize("recipe_name", ["thesis", "thesis-neat"])
def test_run_report_has_thesis_plots_whether_finished_or_not(
    tmp_path, speech_corpus, page, recipe_name, monkeypatch
):
    # Save a checkpoint after every generation.
    monkeypatch.setattr("evovox.runs.run._CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr("evovox.runs.run._MAX_CHECKPOINT_TIME_FRACTION", 1)
    run_directory = tmp_path / MARKUP_NAME
    schedule = EvaluationSchedule(25, 3, 1, finalists=1)
    recipe = msgspec.structs.replace(load_recipe(recipe_name), schedule=schedule)
    evolve(speech_corpus, run_directory, recipe, compute=ExecutorConfig(1))
    titles = open_report(page, write_report(run_directory))
    expected_titles = {
        "Learning curve",
        "The population's path",
        "The best individual's path",
        "Control points",
        "A vowel",
        "A stop",
        "A sibilant",
    }
    assert expected_titles | {"On held-out speech"} <= set(titles)
    assert page.inner_text("h1") == MARKUP_NAME
    assert page.locator("audio").count() == 3
    baseline_db = Run(run_directory).summary["validation"]["resampled"]["envelope_db"]
    conclusion = page.inner_text(".conclusion")
    assert "beats plain resampling" in conclusion
    assert f"against {baseline_db:.1f} dB" in conclusion
    text = page.inner_text("main").replace(MARKUP_NAME, "")
    assert not re.search("_db|_pct|PESQ", text, re.IGNORECASE)

    for name in ("summary.json", "model.safetensors"):
        (run_directory / name).unlink()
    assert expected_titles <= set(open_report(page, write_report(run_directory)))
    assert "not finished" in page.inner_text(".notice")
    (run_directory / "checkpoint.safetensors").unlink()
    assert open_report(page, write_report(run_directory)) == []


def test_switching_tracks_keeps_playback_position(tmp_path, telephone_speech, page):
    open_recording_report(page, tmp_path / f"{MARKUP_NAME}.wav", telephone_speech, 8000)
    assert page.inner_text("h1") == f"{MARKUP_NAME}.wav"
    page.click(".play")
    page.wait_for_function(f"{AUDIBLE_TRACK}[1] > 0.5")
    first_index, first_position_s, _ = page.evaluate(AUDIBLE_TRACK)
    page.click("button:text('A: before')")
    second_index, second_position_s, is_paused = page.evaluate(AUDIBLE_TRACK)
    assert (first_index, second_index, is_paused) == (1, 0, False)
    assert second_position_s > first_position_s - 0.1
    page.keyboard.press("b")
    assert page.evaluate(AUDIBLE_TRACK)[0] == 1
    play_box, switch_box = (page.locator(name).last.bounding_box() for name in (".play", ".choose"))
    assert play_box["y"] == switch_box["y"]
    assert re.search(r"'default' added .* \d\.\d kHz.* guess", page.inner_text(".conclusion"))


def test_long_recording_shows_excerpts_of_its_speech(tmp_path, telephone_speech, page):
    expected_starts_s = (100, 300, 500)
    samples = np.zeros(8000 * 600, np.float32)
    for start_s in expected_starts_s:
        samples[8000 * start_s :][: len(telephone_speech)] = telephone_speech
    *player_titles, table_title = open_recording_report(page, tmp_path / "long.wav", samples, 8000)
    timestamps = [title.split()[0] for title in player_titles]
    assert timestamps == page.locator(".clock").all_inner_texts()
    for timestamp, expected_s in zip(timestamps, expected_starts_s, strict=True):
        minutes, seconds = map(float, timestamp.split(":"))
        assert 60 * minutes + seconds == pytest.approx(expected_s, abs=0.5)
    assert table_title == "What was expanded"
    assert (tmp_path / "page.html").stat().st_size < 3_000_000


def test_mixed_recording_is_played_at_output_rate(
    tmp_path, fullband_speech, telephone_speech, page
):
    parts = [*[fullband_speech] * 3, resample(telephone_speech, 8000, 48000), fullband_speech]
    open_recording_report(page, tmp_path / "mixed.wav", np.concatenate(parts), 48000)
    assert re.search(r"Hz to 3\.\d kHz", page.text_content("table"))
    flac_bytes = base64.b64decode(page.locator("audio").last.get_attribute("src").split(",")[1])
    assert soundfile.info(io.BytesIO(flac_bytes)).samplerate == 48000
