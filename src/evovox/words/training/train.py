"""The implementation of `evovox words train`, and the scoring of a recogniser."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
from numpy.typing import ArrayLike

from evovox.metrics.intervals import estimate_rate
from evovox.progress import NO_PROGRESS, Progress
from evovox.words.front_ends import SAMPLE_RATE, FrontEnd, MelFrontEnd
from evovox.words.recogniser import Recogniser
from evovox.words.training.background import build_background_splits, load_user_background
from evovox.words.training.corpus import Utterance, load_word_corpus
from evovox.words.training.isolated import IsolatedSettings
from evovox.words.training.spotter import train_spotter
from evovox.words.training.thresholds import SpotterEvaluation

_REPORTED_THRESHOLDS = (0.3, 0.5, 0.7, 0.9, 0.97)


def train(
    corpus: str | PathLike[str],
    *,
    front_end: FrontEnd | None = None,
    background: str | PathLike[str] | None = None,
    seed: int = 0,
    progress: Progress = NO_PROGRESS,
) -> tuple[Recogniser, dict[str, Any]]:
    """Train a spotter, of connected words if any transcript has several.

    Args:
        corpus: A directory of transcribed recordings, with one subdirectory per speaker.
        front_end: Features to use instead of the pretrained encoder.
        background: A file or directory of audio without the words. The recogniser learns to reject
            it, in addition to the packaged background.
        seed: Seeds all randomness.
        progress: Receives progress updates.

    Returns:
        The recogniser, and its held-out scores: the keys of `compute_scores`; `on`, which is "test"
        or "validation"; and `listening`, with the miss and false-alarm rates by threshold.

    Raises:
        InputError: The corpus or the background is invalid.
    """
    data = load_word_corpus(Path(corpus), progress)
    split = data.split_by_speaker() if data.is_connected else data.split_by_recording()
    progress.start_task("Reading the background", None)
    user_audio = load_user_background(Path(background)) if background else []
    backgrounds = build_background_splits(user_audio)
    settings = IsolatedSettings(front_end or MelFrontEnd(), encoder=front_end is None)
    rng = np.random.default_rng(seed)
    recogniser, evaluation = train_spotter(data.words, split, backgrounds, settings, rng, progress)
    held_out = split.test or split.validation
    error_counts = [count_utterance_errors(recogniser, utterance) for utterance in held_out]
    return recogniser, compute_scores(held_out, error_counts) | {
        "on": "test" if split.test else "validation",
        "listening": _summarise_evaluation(evaluation, recogniser.streaming_decoder.threshold),
    }


def _summarise_evaluation(
    evaluation: SpotterEvaluation, selected_threshold: float
) -> dict[str, Any]:
    return {
        "threshold": selected_threshold,
        "words": len(evaluation.positives.values),
        "hours": evaluation.background_hours,
        "by_threshold": [
            {
                "threshold": threshold,
                "misses_pct": evaluation.compute_miss_pct(threshold),
                "false_alarms_an_hour": evaluation.compute_false_alarms_per_hour(threshold),
            }
            for threshold in sorted({*_REPORTED_THRESHOLDS, selected_threshold})
        ],
    }


def count_utterance_errors(recogniser: Recogniser, utterance: Utterance) -> int:
    """Recognise `utterance`, and count the word errors against its transcript."""
    reference = [recogniser.words[index] for index in utterance.words]
    return count_word_errors(reference, recogniser.recognize(utterance.samples, SAMPLE_RATE))


def count_word_errors(reference: Sequence[object], hypothesis: Sequence[object]) -> int:
    """Count the substitutions, deletions and insertions between two word sequences."""
    counts = jiwer.process_words(" ".join(map(str, reference)), " ".join(map(str, hypothesis)))
    return counts.substitutions + counts.deletions + counts.insertions


def compute_scores(utterances: list[Utterance], error_counts: ArrayLike) -> dict[str, Any]:
    """Compute error rates with binomial 95% intervals, over speakers or one speaker's recordings.

    Args:
        utterances: The evaluated utterances.
        error_counts: (utterances,) or (trainings, utterances) Word errors.

    Returns:
        The number of `recordings`, and the intervals `word_errors_pct` and `strings_right_pct`.
    """
    errors = np.atleast_2d(error_counts)
    speakers = [utterance.speaker for utterance in utterances]
    lengths = [len(utterance.words) for utterance in utterances]
    return {
        "recordings": len(utterances),
        "word_errors_pct": estimate_rate(100 * errors.mean(axis=0) / lengths, speakers, lengths),
        "strings_right_pct": estimate_rate(100 * (errors == 0).mean(axis=0), speakers),
    }
