"""Keyword spotting: wake phrases beside PocketSphinx, false alarms, latency and speed."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import sphinx
from benchmarks.harness import (
    BenchmarkContext,
    load_real_calls,
    measure_min_time_s,
    read_mono,
    run_benchmarks,
    run_command,
)
from evovox import InputError
from evovox.arrays import Floats, Rng
from evovox.audio.corpus import list_audio_files
from evovox.audio.writing import write_audio
from evovox.augmentation.mixing import mix_at_snr, sample_excerpt
from evovox.dsp.resampling import resample
from evovox.evolution import minimize
from evovox.progress import NO_PROGRESS
from evovox.words import Recogniser, Spotter, load_recogniser
from evovox.words.training.background import build_background_splits
from evovox.words.training.corpus import load_word_corpus
from evovox.words.training.endpoints import locate_isolated_words
from evovox.words.training.isolated import IsolatedSettings
from evovox.words.training.spotter import train_spotter
from evovox.words.training.thresholds import SpotterEvaluation, WordConfidences

_RATE = 16000
_TRAINING_RECORDING_COUNT = 100
_BACKGROUND_HOURS = 5
_NOISES = ("babble", "street", "household", "train", "rain", "wind")
_SNR_DB = 10
_PEAK_FRAME_SAMPLES = 512
_CLIPS_PER_STREAM = 10
_FALSE_ALARMS_PER_HOUR = (1, 2, 4, 8)  # of all phrases together

KeywordDetector = Callable[[Floats], list[tuple[str, float]]]  # each phrase and its score


class PhraseScores(NamedTuple):
    """The detection scores of one phrase."""

    positives: Floats  # the maximum in each recording, or -inf without a detection
    false_alarms: Floats


def _compute_peak_power(samples: Floats) -> float:
    frames = samples[: len(samples) // _PEAK_FRAME_SAMPLES * _PEAK_FRAME_SAMPLES].reshape(
        -1, _PEAK_FRAME_SAMPLES
    )
    return float(frames.var(axis=1).max())


def _add_noise(speech: Floats, noises: list[Floats], rng: Rng) -> Floats:
    """Mix at 10 dB between the loudest frames, as in Picovoice's benchmark."""
    noise = sample_excerpt(noises[rng.integers(len(noises))], len(speech), rng)
    peak_ratio = (_compute_peak_power(speech) / _compute_peak_power(noise)) ** 0.5
    mixed = mix_at_snr(speech, noise, _SNR_DB, speech_rms=peak_ratio)
    return 0.5 * mixed / np.abs(mixed).max()


def _load_noises(context: BenchmarkContext) -> list[Floats]:
    return [
        read_mono(f, _RATE)
        for name in _NOISES
        for f in list_audio_files(context.data_directory / "noise" / name)
    ]


def _read_valid_files(paths: list[Path]) -> Iterator[tuple[Path, Floats]]:
    for path in paths:
        try:
            yield path, read_mono(path, _RATE)
        except InputError as error:
            print(f"skipped: {error}")


def _prepare_wake_corpus(context: BenchmarkContext) -> tuple[Path, dict[str, list[Floats]]]:
    """Return a directory of training recordings, and each phrase's test recordings in noise."""
    rng = np.random.default_rng(0)
    noises = _load_noises(context)
    corpus_directory = context.scratch_directory / "wake"
    corpus_directory.mkdir(exist_ok=True)
    tests: dict[str, list[Floats]] = {}
    for phrase_directory in sorted((context.data_directory / "wake").iterdir()):
        phrase = phrase_directory.name.replace(" ", "-")
        recordings = list(
            _read_valid_files(list(rng.permutation(list_audio_files(phrase_directory))))
        )
        for index, (path, _) in enumerate(recordings[:_TRAINING_RECORDING_COUNT]):
            shutil.copy(path, corpus_directory / f"{phrase}_{index}{path.suffix}")
        padded = (
            np.pad(samples, _RATE // 2) for _, samples in recordings[_TRAINING_RECORDING_COUNT:]
        )
        tests[phrase] = [_add_noise(samples, noises, rng) for samples in padded]
    return corpus_directory, tests


def _generate_background_streams(context: BenchmarkContext) -> Iterator[Floats]:
    """Yield streams of several sentences, every second one in noise."""
    rng = np.random.default_rng(1)
    noises = _load_noises(context)
    paths = rng.permutation(list_audio_files(context.data_directory / "talk"))
    remaining_samples = _BACKGROUND_HOURS * 3600 * _RATE
    for index, group in enumerate(np.array_split(paths, len(paths) // _CLIPS_PER_STREAM)):
        clips = [x for _, x in _read_valid_files(list(group))]
        clips = [_add_noise(x, noises, rng) if index % 2 else x for x in clips]
        stream = np.concatenate(clips)[:remaining_samples]
        yield stream
        remaining_samples -= len(stream)
        if not remaining_samples:
            return
    raise InputError(f"The directory `talk` must contain {_BACKGROUND_HOURS} hours.")


def _score_detector(
    detect_keywords: KeywordDetector,
    tests: dict[str, list[Floats]],
    background_speech: Iterator[Floats],
) -> dict[str, PhraseScores]:
    def select_scores(phrase: str, detections: list[tuple[str, float]]) -> list[float]:
        return [score for word, score in detections if word == phrase]

    false_alarms = [
        detections for stream in background_speech for detections in detect_keywords(stream)
    ]
    return {
        phrase: PhraseScores(
            np.array(
                [
                    max(select_scores(phrase, detect_keywords(recording)), default=-np.inf)
                    for recording in recordings
                ]
            ),
            np.sort(select_scores(phrase, false_alarms))[::-1],
        )
        for phrase, recordings in tests.items()
    }


def _compute_recall_pct(scores: PhraseScores, max_false_alarms: int) -> float:
    threshold = np.append(scores.false_alarms, np.full(max_false_alarms + 1, -np.inf))[
        max_false_alarms
    ]
    return 100 * float(np.mean(scores.positives > threshold))


def _print_recall(name: str, by_phrase: dict[str, PhraseScores]) -> None:
    for label, max_false_alarms in (
        ("one false alarm per hour", _BACKGROUND_HOURS),
        ("none at all", 0),
    ):
        recall = {
            phrase: round(_compute_recall_pct(s, max_false_alarms), 1)
            for phrase, s in by_phrase.items()
        }
        print(f"{name}, at {label}: {np.mean(list(recall.values())):.1f}% found; {recall}")


def _create_evovox_detector(recogniser: Recogniser) -> KeywordDetector:
    spotter = Spotter(recogniser, _RATE, threshold=0.05)
    return lambda x: [(w.word, w.confidence) for w in spotter.process(x) + spotter.flush()]


def _apply_offsets(evaluation: SpotterEvaluation, offsets: Floats) -> SpotterEvaluation:
    """Multiply each word's odds by the exponential of its offset."""

    def shift_odds(group: WordConfidences) -> WordConfidences:
        scaled_values = group.values * np.exp(offsets[group.word_indices])
        return WordConfidences(
            group.word_indices, scaled_values / (scaled_values + 1 - group.values)
        )

    return SpotterEvaluation(
        shift_odds(evaluation.positives),
        shift_odds(evaluation.false_alarms),
        evaluation.background_hours,
    )


def _compute_mean_miss_pct(evaluation: SpotterEvaluation) -> float:
    """Average over several false-alarm rates, since one would depend on a single alarm."""
    return float(
        np.mean(
            [
                evaluation.compute_miss_pct(evaluation.find_threshold(rate))
                for rate in _FALSE_ALARMS_PER_HOUR
            ]
        )
    )


def _print_offset_gain(held_out: SpotterEvaluation, by_word: list[PhraseScores]) -> None:
    """Tune each word's odds by CMA-ES for the lowest miss rate, which has no gradient."""
    word_count = len(by_word)
    offsets = minimize(
        lambda x: _compute_mean_miss_pct(_apply_offsets(held_out, x)) + np.mean(x**2),
        [(-2, 2)] * word_count,
        evaluations=1500,
        x0=np.zeros(word_count),
    ).x
    positives, false_alarms = (
        WordConfidences(
            np.arange(word_count).repeat(list(map(len, group))), np.concatenate(group).clip(0)
        )
        for group in zip(*by_word, strict=True)
    )
    for name, evaluation in (
        ("held out", held_out),
        ("test", SpotterEvaluation(positives, false_alarms, _BACKGROUND_HOURS)),
    ):
        before = _compute_mean_miss_pct(evaluation)
        after = _compute_mean_miss_pct(_apply_offsets(evaluation, offsets))
        print(f"{name}: {before:.1f}% missed, and {after:.1f}% after evolution")


def measure_wake_phrases(context: BenchmarkContext) -> None:
    """Train as `words train` does, and print the recall at several thresholds."""
    corpus_directory, tests = _prepare_wake_corpus(context)
    corpus = load_word_corpus(corpus_directory, NO_PROGRESS)
    rng = np.random.default_rng(0)
    recogniser, evaluation = train_spotter(
        corpus.words,
        corpus.split_by_recording(),
        build_background_splits([]),
        IsolatedSettings(),
        rng,
        NO_PROGRESS,
    )
    by_phrase = _score_detector(
        _create_evovox_detector(recogniser), tests, _generate_background_streams(context)
    )
    _print_recall(f"evovox, {sum(map(len, tests.values()))} recordings", by_phrase)
    _print_offset_gain(evaluation, [by_phrase[word] for word in corpus.words])
    threshold = Spotter(recogniser).threshold
    recall = np.mean([np.mean(s.positives >= threshold) for s in by_phrase.values()])
    false_alarms = {
        phrase: int(np.sum(s.false_alarms >= threshold)) for phrase, s in by_phrase.items()
    }
    print(
        f"trained threshold {threshold}: recall {100 * recall:.1f}%; false alarms: {false_alarms}"
    )


def measure_wake_phrases_by_sphinx(context: BenchmarkContext) -> None:
    _, tests = _prepare_wake_corpus(context)
    detect_keywords = sphinx.create_keyword_detector(list(tests), context.scratch_directory)
    start_time = time.process_time()
    _print_recall(
        "PocketSphinx",
        _score_detector(detect_keywords, tests, _generate_background_streams(context)),
    )
    print(f"{time.process_time() - start_time:.0f} s")


def _train_digit_model(context: BenchmarkContext) -> Path:
    model = context.scratch_directory / "digits.safetensors"
    if not model.exists():
        run_command("words", "train", context.data_directory / "digits/isolated", "-o", model)
    return model


def measure_clips_without_words(context: BenchmarkContext) -> None:
    """Count the clips without a digit for which `recognize` returns one."""
    recogniser = load_recogniser(_train_digit_model(context))
    rng = np.random.default_rng(0)
    paths = rng.permutation(list_audio_files(context.data_directory / "talk"))[:400]
    background_speech = [x for _, x in _read_valid_files(list(paths))]
    noises = [read_mono(path, _RATE) for path in list_audio_files(context.data_directory / "noise")]
    clips = {
        "sentences": background_speech,
        "one second cut from each": [x[len(x) // 3 :][:_RATE] for x in background_speech],
        "noises": [part for x in noises for part in np.array_split(x, len(x) // (2 * _RATE) + 1)],
    }
    for name, group in clips.items():
        detection_count = sum(bool(recogniser.recognize(clip, _RATE)) for clip in group)
        print(f"{name}: {detection_count} of {len(group)}")


def measure_digit_stream(context: BenchmarkContext) -> None:
    """Spot unseen digits in 20 ms blocks, and count false alarms in two hours of sentences."""
    model = _train_digit_model(context)
    rng = np.random.default_rng(0)
    corpus = load_word_corpus(context.data_directory / "digits/isolated", NO_PROGRESS)
    spotter = Spotter(model)
    consumed_samples = 0
    delays_s = []
    start_errors_s = []
    recordings = locate_isolated_words(corpus.split_by_recording().test)
    for recording in recordings:
        ((word, start, end),) = recording.spans
        samples = np.pad(recording.samples, (0, 8000 + -len(recording.samples) % 160))
        blocks = (0.05 * (samples + rng.normal(0, 0.01, len(samples)))).reshape(-1, 160)
        for index, block in enumerate(blocks):
            for detection in spotter.process(block):
                if detection.word == corpus.words[word]:
                    delays_s.append(((index + 1) * 160 - end) / 8000)
                    start_errors_s.append(
                        abs(detection.start_s - (consumed_samples + start) / 8000)
                    )
        consumed_samples += blocks.size
    print(f"{len(delays_s)} of {len(recordings)} found at {spotter.threshold}")
    for name, seconds in (("latency", delays_s), ("start time error", start_errors_s)):
        print(f"{name}: median, 95% and maximum {np.percentile(seconds, [50, 95, 100]).round(2)} s")
    spotter = Spotter(model, _RATE)
    false_alarms = 0
    hours = 0.0
    for stream in _generate_background_streams(context):
        false_alarms += len(spotter.process(stream) + spotter.flush())
        hours += len(stream) / _RATE / 3600
        if hours >= 2:
            break
    print(f"{false_alarms} false alarms in {hours:.1f} hours of sentences")


def measure_speed(context: BenchmarkContext) -> None:
    """Time the spotter on one core, beside soxr from 8 to 16 kHz."""
    model = _train_digit_model(context)
    call = load_real_calls(context.data_directory, 60)
    soxr_time_s = measure_min_time_s(lambda: resample(call, 8000, 16000))
    print(f"soxr: {60 / soxr_time_s:.0f} x")
    for rate, block_s in ((8000, 60), (48000, 60), (8000, 0.2), (16000, 0.02)):
        spotter = Spotter(model, rate)
        blocks = resample(call, 8000, rate).reshape(-1, int(rate * block_s))
        with threadpool_limits(1):
            time_s = measure_min_time_s(lambda: list(map(spotter.process, blocks)), 3)  # noqa: B023
        print(
            f"{rate} Hz, blocks of {block_s} s: {60 / time_s:.0f} x real time, "
            f"{time_s / soxr_time_s:.0f} x soxr's cost"
        )
    for minutes in (0.05, 60, 600):
        path = context.scratch_directory / "long.wav"
        write_audio(path, load_real_calls(context.data_directory, 60 * minutes), 8000)
        seconds, memory_mb = run_command("words", "spot", path, "--model", model, one_core=True)
        print(f"the command on {minutes} minutes: {seconds:.1f} s, {memory_mb:.0f} MB")


if __name__ == "__main__":
    run_benchmarks(
        measure_wake_phrases,
        measure_wake_phrases_by_sphinx,
        measure_clips_without_words,
        measure_digit_stream,
        measure_speed,
    )
