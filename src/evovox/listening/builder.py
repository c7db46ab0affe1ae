"""Builds a listening test from wideband or fullband speech."""

import secrets
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import jinja2
import numpy as np
import pyloudnorm

from evovox.arrays import Floats, Rng
from evovox.audio.corpus import get_corpus_permissions
from evovox.audio.writing import write_blocks
from evovox.augmentation.channels import get_channel_model, resolve_channel_name
from evovox.bandwidth.model_file import Model, ModelSource, load_model
from evovox.bandwidth.training.dataset import SpeechSegment, load_speech, shuffle_by_speaker
from evovox.bandwidth.training.validation import SimulatedCall, simulate_call
from evovox.dsp.rates import FULLBAND_RATE
from evovox.errors import InputError
from evovox.listening.records import (
    FORMAT_VERSION,
    KEY_FILE,
    PAGE_DIRECTORY,
    Condition,
    ListeningKey,
    ListeningTask,
    Trial,
)
from evovox.listening.segmentation import split_into_sentences
from evovox.progress import NO_PROGRESS, Progress
from evovox.storage import (
    escape_filename,
    remove_stale_scratch_files,
    reserve_scratch_path,
    write_bytes,
    write_json,
)

_CORPUS_SEGMENT_S = 20
_PRACTICE_SENTENCE_COUNT = 2
_MIN_BANDWIDTH_RATIO = 1.15  # of a recording to the channel, for the channel to be audible
_LOUDNESS_LUFS = -26
_MAX_PEAK = 0.9
_FADE_S = 0.02
# For the estimate of a test's duration.
_PLAYS_PER_TRIAL = 2.5  # listeners replay some samples
_RESPONSE_TIME_S = 4
_INSTRUCTION_TIME_S = 60

_CONDITION_PAIRS: dict[ListeningTask, list[tuple[Condition, Condition]]] = {
    "preference": [("telephone", "expanded")],
    "rating": [("original", "telephone"), ("original", "expanded")],
}


def build_test(
    corpus: str | PathLike[str],
    output_directory: str | PathLike[str],
    *,
    model: ModelSource = "default",
    channel_model_name: str = "g711",
    sentence_count: int = 8,
    seed: int = 0,
    progress: Progress = NO_PROGRESS,
) -> Path:
    """Write a listening test: `key.json`, and the page and audio in `listeners/`.

    Args:
        corpus: A directory of speech that is wider in bandwidth than the channel.
        output_directory: A new or empty directory.
        model: The expander to test.
        channel_model_name: The channel of the "telephone" condition.
        sentence_count: The number of sentences in each of the two tasks.
        seed: Selects the sentences and the channels. Trial identifiers are always random.
        progress: Receives the loading progress, and a message if the corpus is too small.

    Returns:
        The path of the page that listeners open.

    Raises:
        InputError: `output_directory` is not empty, or the corpus has fewer than two usable
            sentences.
    """
    output_directory = Path(output_directory)
    expander_model = load_model(model)
    channel_name = resolve_channel_name(channel_model_name)
    rng = np.random.default_rng(seed)
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise InputError(
            f"{output_directory}: already exists. A key is never replaced, so choose a new "
            "directory."
        )
    required_count = len(_CONDITION_PAIRS) * sentence_count + _PRACTICE_SENTENCE_COUNT
    sentences = _select_sentences(Path(corpus), channel_name, required_count, rng, progress)
    calls = {
        f"{number}: {sentence.file}": simulate_call(sentence, channel_name, rng)
        for number, sentence in enumerate(sentences, 1)
    }
    signals = {label: _render_conditions(call, expander_model) for label, call in calls.items()}
    # Unseeded identifiers and separate files per trial keep file names from revealing conditions.
    trials = {secrets.token_hex(6): trial for trial in _generate_trials([*calls], sentence_count)}
    if len(sentences) < required_count:
        full_trial_count = len(list(_generate_trials([""] * required_count, sentence_count)))
        progress.show_message(
            f"The corpus has {len(sentences)} sentences, but separate sentences for each part need "
            f"{required_count}. The test has {len(trials)} pairs of {full_trial_count}, and its "
            "parts share sentences."
        )
    mean_duration_s = np.mean([sentence.duration_s for sentence in sentences])
    trial_duration_s = _PLAYS_PER_TRIAL * mean_duration_s + _RESPONSE_TIME_S
    minutes = round((_INSTRUCTION_TIME_S + len(trials) * trial_duration_s) / 60)
    model_name = "a model" if isinstance(model, Model) else escape_filename(str(model))
    key = ListeningKey(FORMAT_VERSION, secrets.token_hex(8), channel_name, model_name, trials)

    permissions = get_corpus_permissions(Path(corpus), output_directory)
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    remove_stale_scratch_files(output_directory.parent)
    with reserve_scratch_path(output_directory.absolute()) as scratch_directory:
        page_directory = scratch_directory / PAGE_DIRECTORY
        permissions.create_directory(scratch_directory)
        permissions.create_directory(page_directory)
        for trial_id, trial in sorted(trials.items()):
            for side, condition in (("a", trial.a), ("b", trial.b)):
                write_blocks(
                    page_directory / "audio" / f"{trial_id}-{side}.wav",
                    [signals[trial.sentence][condition][:, None]],
                    calls[trial.sentence].reference_rate,
                    permissions=permissions,
                )
        write_bytes(page_directory / "index.html", _render_page(key, minutes).encode(), permissions)
        write_json(scratch_directory / KEY_FILE, key, permissions)
        permissions.create_directory(output_directory)
        for name in (KEY_FILE, PAGE_DIRECTORY):
            (scratch_directory / name).rename(output_directory / name)
    return output_directory / PAGE_DIRECTORY / "index.html"


def _select_sentences(
    corpus: Path, channel_name: str, max_count: int, rng: Rng, progress: Progress
) -> list[SpeechSegment]:
    segments, _ = load_speech(
        corpus,
        rng,
        minutes=max_count,
        segment_s=_CORPUS_SEGMENT_S,
        rate=FULLBAND_RATE,
        progress=progress,
    )
    sentences = split_into_sentences(segments)
    cutoff_hz = 0 if channel_name in ("random", "any") else get_channel_model(channel_name).high_hz
    # In a corpus of mixed bandwidths, use only the recordings that the channel audibly narrows.
    sentences = [
        sentence
        for sentence in sentences
        if sentence.bandwidth_hz >= _MIN_BANDWIDTH_RATIO * cutoff_hz
    ] or sentences
    if len(sentences) < 2:
        raise InputError(
            f"{corpus}: has {len(sentences)} sentences, but a test needs at least two. A sentence "
            "is a short file, or 2 to 7 s of speech between pauses."
        )
    return shuffle_by_speaker(sentences, rng)[:max_count]


def _render_conditions(call: SimulatedCall, model: Model) -> dict[Condition, Floats]:
    """Render the conditions at equal loudness (ITU-R BS.1770): listeners prefer the louder one."""
    sentence = call.segment
    rate = call.reference_rate
    if sentence.bandwidth_hz < _MIN_BANDWIDTH_RATIO * call.channel_model.high_hz:
        raise InputError(
            f"{sentence.file}: its bandwidth is {sentence.bandwidth_hz / 1000:.1f} kHz, so this "
            "channel removes nothing audible. Use fullband speech, or a narrower --line."
        )
    signals = np.array(
        [call.get_reference(rate), call.resample_to(rate), call.expand_to(model, rate)]
    )
    fade_in = np.minimum(np.arange(signals.shape[1]) / (_FADE_S * rate), 1)
    signals = signals * fade_in * fade_in[::-1]
    meter = pyloudnorm.Meter(rate)
    loudness_lufs = np.array([meter.integrated_loudness(signal) for signal in signals])
    if not np.isfinite(loudness_lufs).all():
        raise InputError(f"{sentence.file}: is inaudible after the channel")
    signals *= 10 ** ((_LOUDNESS_LUFS - loudness_lufs[:, None]) / 20)
    signals *= min(1, _MAX_PEAK / np.abs(signals).max())
    original, telephone, expanded = signals
    return {"original": original, "telephone": telephone, "expanded": expanded}


def _generate_trials(labels: list[str], sentence_count: int) -> Iterator[Trial]:
    """Yield each task's practice pairs, its pairs in both orders, and a null pair per condition."""
    practice_count = _PRACTICE_SENTENCE_COUNT if len(labels) > 3 else 1
    practice_labels = labels[:practice_count]
    scored_labels = labels[practice_count:]
    labels_by_task = (scored_labels[:sentence_count], scored_labels[-sentence_count:])
    for (task, pairs), task_labels in zip(_CONDITION_PAIRS.items(), labels_by_task, strict=True):
        for a, b in pairs:
            yield Trial(task, practice_labels[0], a, b, is_practice=True)
            yield Trial(task, practice_labels[-1], b, a, is_practice=True)
            for label in task_labels:
                yield Trial(task, label, a, b)
                yield Trial(task, label, b, a)
        conditions = sorted({condition for pair in pairs for condition in pair})
        for index, condition in enumerate(conditions):
            yield Trial(task, task_labels[index % len(task_labels)], condition, condition)


def _render_page(key: ListeningKey, minutes: int) -> str:
    trial_ids: dict[str, dict[str, list[str]]] = {
        task: {"practice": [], "scored": []} for task in _CONDITION_PAIRS
    }
    for trial_id, trial in sorted(key.trials.items()):  # the key's order would reveal conditions
        trial_ids[trial.task]["practice" if trial.is_practice else "scored"].append(trial_id)
    loader = jinja2.ChoiceLoader(
        [jinja2.PackageLoader("evovox.listening"), jinja2.PackageLoader("evovox.reports")]
    )
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("test.html")
    return template.render(
        test={"id": key.test_id, "version": FORMAT_VERSION, "trialIds": trial_ids},
        trial_count=len(key.trials),
        minutes=minutes,
    )
