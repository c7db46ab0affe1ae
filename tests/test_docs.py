"""The Python examples in the docs run unchanged, and their links and benchmark names are valid."""

import asyncio
import re
import shutil

import pytest

from evovox.audio.writing import write_audio
from evovox.bandwidth.metric_options import MetricOptions
from evovox.metrics.base import Clip
from tests.support import DATA_DIRECTORY, ROOT_DIRECTORY, read_mono

PAGE_PATHS = [*sorted(ROOT_DIRECTORY.glob("*.md")), *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]


def run_examples(page_name):
    """Run a page's Python blocks in one namespace, and return it."""
    namespace = {}
    text = (ROOT_DIRECTORY / page_name).read_text()
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, namespace)
    return namespace


@pytest.fixture(autouse=True)
def _working_directory_with_samples(tmp_path, monkeypatch):
    shutil.copytree(ROOT_DIRECTORY / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page_name", ["README.md", "docs/api.md"])
def test_expansion_examples_double_the_sample_count(page_name):
    namespace = run_examples(page_name)
    assert len(namespace["wideband"]) == 2 * len(namespace["samples"])


def test_engine_examples_reach_their_optima():
    namespace = run_examples("docs/engine.md")
    assert namespace["result"].x == pytest.approx(1, abs=1e-4)
    assert namespace["ga_result"].error < 1e-8
    assert namespace["xor"].stopped_by == "target"
    assert min(namespace["errors"]) < 1e-8


def test_judge_example_scores_a_call(telephone_speech):
    metric = MetricOptions(run_examples("docs/judges.md")["score"]).create_metric()
    assert metric.score_clips([Clip(telephone_speech, 8000, "call.wav")])[0] < 0


@pytest.mark.slow
@pytest.mark.usefixtures("short_word_training")
def test_word_example_recognises_and_spots_a_word(tmp_path, word_corpus):
    (tmp_path / "commands").symlink_to(word_corpus)
    samples = read_mono(DATA_DIRECTORY / "words/john/yes_1.flac")
    write_audio(tmp_path / "recording.wav", samples, 8000)
    namespace = run_examples("docs/words.md")
    assert namespace["words"] == [spotted.word for spotted in namespace["spotted"]] == ["yes"]


def test_live_examples_produce_audio():
    from livekit import rtc

    from evovox.live.pipecat import ExpanderFilter

    namespace = run_examples("docs/live.md")
    assert [len(namespace[name]) for name in ("output", "concealed", "tail")] == [320, 320, 160]

    async def read_first_frame():
        source = rtc.AudioSource(48000, 1)
        track = rtc.LocalAudioTrack.create_audio_track("caller", source)
        stream = namespace["create_wideband_stream"](track)
        await source.capture_frame(rtc.AudioFrame.create(48000, 1, 4800))
        event = await anext(stream)
        await stream.aclose()
        await source.aclose()
        return event.frame

    assert asyncio.run(read_first_frame()).sample_rate == 24000
    assert isinstance(namespace["transport_params"].audio_in_filter, ExpanderFilter)


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text()):
        target_path = page_path.parent / path if path else page_path
        assert target_path.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_cited_benchmarks_exist():
    text = "\n".join(path.read_text() for path in PAGE_PATHS)
    citations = re.findall(r"`benchmarks\.(\w+) ([\w ]+)`", text)
    assert citations
    for module_name, names in citations:
        source = (ROOT_DIRECTORY / "benchmarks" / f"{module_name}.py").read_text()
        for name in names.split():
            assert f"def measure_{name}(" in source, (module_name, name)
