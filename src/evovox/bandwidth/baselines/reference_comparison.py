"""Comparison of systems and classical methods by the built-in measures, against originals."""

from collections.abc import Sequence
from concurrent.futures import as_completed
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.augmentation.channels import is_telephone_channel
from evovox.bandwidth.baselines.config import ComparisonConfig, Systems
from evovox.bandwidth.baselines.summary import build_score_table
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.dataset import (
    NoSpeechError,
    SpeechSegment,
    load_speech,
    summarise_segments,
)
from evovox.bandwidth.training.neuroevolution.objective import ThesisObjective, get_valid_band_hz
from evovox.bandwidth.training.validation import score_call, simulate_call, simulate_calls
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE
from evovox.errors import InputError
from evovox.metrics.perceptual import compute_pesq, compute_stoi, compute_visqol
from evovox.metrics.spectral import (
    Scores,
    compute_envelope_scores,
    compute_log_spectral_distance,
    compute_shape_distortion,
)
from evovox.progress import Progress
from evovox.runs.run import make_rng
from evovox.runs.workers import WorkerPool, start_workers

_SPECTRAL_MEASURES = (
    compute_envelope_scores,
    compute_log_spectral_distance,
    compute_shape_distortion,
)
_PERCEPTUAL_MEASURES = (compute_pesq, compute_visqol, compute_stoi)
_SEGMENT_S = 20  # an utterance is scored whole, and a long recording in segments
_FITTING_MINUTES = 10
_MAX_FITTING_CALL_COUNT = 80

_Fold = tuple[Sequence[int], Sequence[int]]  # the indices of the segments to fit on, and to score


def compare_with_originals(
    config: ComparisonConfig, classical: bool, fit_on: str | PathLike[str] | None, perceptual: bool
) -> dict[str, Any]:
    """Score every system on each channel model. The arguments and result are those of `compare`.

    Raises:
        NoSpeechError: The corpus has no wideband speech.
        InputError: `fit_on` has no wideband speech by other speakers.
    """
    progress = config.progress
    rng = make_rng(config.seed, "corpus")
    segments, _ = load_speech(
        config.corpus_directory,
        rng,
        minutes=config.minutes,
        segment_s=_SEGMENT_S,
        rate=FULLBAND_RATE,
        progress=progress,
    )
    speakers = [segment.speaker for segment in segments]
    fitting_segments = []
    if classical and fit_on:
        fitting_segments = _load_fitting_segments(fit_on, set(speakers), rng, progress)
    folds = _make_folds(speakers, len(fitting_segments)) if classical else []
    if classical and not folds:
        progress.show_message(
            "The classical methods are left out: they need a second speaker, or --fit-on."
        )

    indices = range(len(segments))
    with start_workers(config.executor_config, segments + fitting_segments) as workers:
        classical_models = _fit_folds(workers, folds, config)
        futures = {}
        for channel_name in config.channel_names:
            for index in indices:
                systems = {**config.systems, **classical_models.get((channel_name, index), {})}
                futures[channel_name, index] = workers.submit(
                    _score_segment, index, channel_name, systems, perceptual, config.seed
                )
        progress.start_task("Scoring", len(futures))
        for future in as_completed(futures.values()):
            future.result()
            progress.advance()
    tables = {}
    for channel_name in config.channel_names:
        rows = [futures[channel_name, index].result() for index in indices]
        tables[channel_name] = build_score_table(rows, speakers, config.baseline_system)
        if not tables[channel_name]:
            progress.show_message(
                f"{channel_name}: this speech has nothing above that cutoff to score against."
            )
    return {**summarise_segments(segments), "lines": tables}


def _load_fitting_segments(
    directory: str | PathLike[str], scored_speakers: set[str], rng: Rng, progress: Progress
) -> list[SpeechSegment]:
    try:
        segments, _ = load_speech(
            Path(directory), rng, minutes=_FITTING_MINUTES, segment_s=5, progress=progress
        )
    except NoSpeechError as error:
        raise InputError(f"--fit-on {error}") from None
    segments = [segment for segment in segments if segment.speaker not in scored_speakers]
    if not segments:
        raise InputError(
            f"--fit-on {directory}: has no speakers but those that are scored. Give other speakers."
        )
    return segments


def _make_folds(speakers: list[str], fitting_segment_count: int) -> list[_Fold]:
    """Fit on the extra segments, which follow the scored ones, or cross-validate by speaker."""
    scored_count = len(speakers)
    if fitting_segment_count:
        return [(range(scored_count, scored_count + fitting_segment_count), range(scored_count))]
    speaker_indices = np.unique(speakers, return_inverse=True)[1]
    even, odd = (np.flatnonzero(speaker_indices % 2 == parity).tolist() for parity in (0, 1))
    return [(even, odd), (odd, even)] if odd else []


def _fit_folds(
    workers: WorkerPool[list[SpeechSegment]], folds: list[_Fold], config: ComparisonConfig
) -> dict[tuple[str, int], dict[str, Model]]:
    """Return the classical models to use for each telephone channel's name and segment index."""
    jobs = [
        (name, scored_indices, workers.submit(_fit_fold, fitting_indices, name, config.seed))
        for name in filter(is_telephone_channel, config.channel_names)
        for fitting_indices, scored_indices in folds
    ]
    config.progress.start_task("Fitting the classical methods", len(jobs))
    models: dict[tuple[str, int], dict[str, Model]] = {}
    for name, scored_indices, future in jobs:
        models |= {(name, index): future.result() for index in scored_indices}
        config.progress.advance()
    return models


def _fit_fold(
    segments: list[SpeechSegment], indices: Sequence[int], channel_name: str, seed: int
) -> dict[str, Model]:
    from evovox.bandwidth.baselines.classical import fit_classical_methods

    rng = make_rng(seed, "fit")
    fold_segments = [segments[index] for index in indices]
    calls = simulate_calls(fold_segments, [channel_name], _MAX_FITTING_CALL_COUNT, rng)
    return fit_classical_methods(calls, channel_name)


def _score_segment(
    segments: list[SpeechSegment],
    index: int,
    channel_name: str,
    systems: Systems,
    perceptual: bool,
    seed: int,
) -> dict[str, Scores]:
    def compute_cepstral_error(original: Floats, expanded: Floats) -> Scores:
        band_hz = get_valid_band_hz(channel_name, "folding")
        return {"cepstral": ThesisObjective().evaluate_signals(original, expanded, band_hz)}

    call = simulate_call(segments[index], channel_name, make_rng(seed, "line", index))
    measures = [*_SPECTRAL_MEASURES, *(_PERCEPTUAL_MEASURES if perceptual else ())]
    if call.channel_model.rate == NARROWBAND_RATE:
        measures.insert(0, compute_cepstral_error)
    return {name: score_call(call, model, measures) for name, model in systems.items()}
