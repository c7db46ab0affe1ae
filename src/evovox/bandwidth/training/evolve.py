"""The implementation of `evovox evolve`: train a model from a corpus and a recipe, resumably."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np

from evovox.arrays import Array, Rng
from evovox.audio.corpus import get_corpus_permissions
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import is_telephone_channel, resolve_channel_name
from evovox.bandwidth.metric_options import MetricSource, to_metric_options
from evovox.bandwidth.model_file import Model, ModelSource, load_model
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import (
    SpeechCorpus,
    SpeechSegment,
    SpeechSplit,
    load_speech,
    shuffle_by_speaker,
    split_held_out,
    sum_duration_s,
    summarise_segments,
)
from evovox.bandwidth.training.evaluation_examples import (
    NO_CHANNEL_MODEL,
    has_reference,
    load_speech_for_metric,
)
from evovox.bandwidth.training.fine_tuning.evolution import EvaluationSetup, FineTuningResult
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningRecipe
from evovox.bandwidth.training.fine_tuning.training import train_by_fine_tuning
from evovox.bandwidth.training.gradients.recipe import HybridRecipe
from evovox.bandwidth.training.neuroevolution.recipe import ThesisRecipe
from evovox.bandwidth.training.neuroevolution.training import train_by_neuroevolution
from evovox.bandwidth.training.validation import simulate_call
from evovox.config import find_recipe, format_validation_error, read_recipe
from evovox.dsp.rates import FULLBAND_RATE, WIDEBAND_RATE
from evovox.errors import InputError
from evovox.metrics.base import Metric
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.executor_config import LOCAL_EXECUTOR, ExecutorConfig
from evovox.runs.fingerprints.files import Fingerprint
from evovox.runs.run import Run, make_rng
from evovox.storage import hash_arrays

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
RUN_KIND = "bandwidth"
Recipe: TypeAlias = ThesisRecipe | HybridRecipe | FineTuningRecipe

_HYBRID_TRAINER_VERSION = 2  # checkpoints of version 1 hold telephone models, and cannot resume
_MAX_HELD_OUT_SEGMENT_COUNT = 200
_MIN_FINE_TUNING_SEGMENT_COUNT = 6
_TARGET_FINE_TUNING_SEGMENT_COUNT = 24
_MIN_FINE_TUNING_SEGMENT_S = 2
_MIN_FINE_TUNING_GROUP_COUNT = 14  # so that four groups are held out
_EXAMPLE_CANDIDATE_COUNT = 12
_ROW_LABELS = {
    "resampled": "plain resampling",
    "before": "before",
    "gradients": "gradients alone",
    "evolved": "with evolution",
    "after": "after",
}


def load_recipe(source: str | Path) -> Recipe:
    """Load a built-in recipe by name, or a TOML file by path.

    Raises:
        InputError: The recipe does not exist or is invalid.
    """
    return read_recipe(find_recipe(source, RECIPE_DIRECTORY), Recipe)  # type: ignore[arg-type]


def evolve(
    corpus: str | PathLike[str],
    folder: str | PathLike[str],
    recipe: Recipe | str | Path | None = None,
    *,
    judge: MetricSource = None,
    line: str | None = None,
    start: ModelSource | None = None,
    generations: int | None = None,
    output_rate: int | None = None,
    sounds: str | PathLike[str] | None = None,
    seed: int = 0,
    compute: ExecutorConfig = LOCAL_EXECUTOR,
    progress: Progress = NO_PROGRESS,
) -> dict[str, Any]:
    """Train a model, or resume an interrupted run with the same arguments.

    Args:
        corpus: The directory of recordings.
        folder: The run directory, which receives model.safetensors and summary.json.
        recipe: A recipe, a built-in name or a TOML path. The default is "judged" if there is a
            `judge`, and otherwise "adapt".
        judge: The metric to maximise: a built-in name, "MODULE:FUNCTION", a function or
            `MetricOptions`.
        line: The name of a channel model. Overrides the recipe, as do the next three arguments.
        start: The initial model.
        generations: The number of generations of evolution.
        output_rate: The rate in Hz of the audio that the metric scores, for a "judged" recipe.
        sounds: A directory with the subdirectories `noise` and `music`, whose recordings a hybrid
            recipe uses in addition to synthetic ones.
        seed: The seed of every random choice.
        compute: Where the workers run. It does not affect the result.
        progress: Receives the progress and messages.

    Returns:
        The content of summary.json.

    Raises:
        InputError: An argument or the corpus does not suit the recipe, or `folder` holds a
            different run.
        MetricError: The metric failed or timed out.
    """
    corpus_directory = Path(corpus)
    run_directory = Path(folder)
    metric_options = to_metric_options(judge)
    user_metric = metric_options.create_metric()
    recipe = recipe or ("judged" if user_metric else "adapt")
    recipe = load_recipe(recipe) if isinstance(recipe, str | Path) else recipe
    recipe = _apply_overrides(recipe, line, generations, output_rate)
    metric = _select_metric(recipe, user_metric)
    initial_model = _load_initial_model(recipe, start)
    if sounds and not isinstance(recipe, HybridRecipe):
        raise InputError("--sounds is for hybrid recipes, such as adapt.")
    backgrounds = BackgroundSampler(Path(sounds) if sounds else None)
    settings = {
        "seed": seed,
        "recipe": recipe,
        "starting model": initial_model and initial_model.fingerprint,
        "sounds": sounds and hash_arrays(chain(*backgrounds.recordings.values())),
        "judge": user_metric and user_metric.identity,
        "trainer": _HYBRID_TRAINER_VERSION if isinstance(recipe, HybridRecipe) else None,
    }
    rng = make_rng(seed, "corpus")
    recogniser_fingerprint = metric_options.fingerprint_recogniser()

    def fingerprint_metric() -> Fingerprint:
        return user_metric.compute_fingerprint() | recogniser_fingerprint if user_metric else {}

    with Run.start_with_corpus(
        partial(get_corpus_permissions, corpus_directory, run_directory),
        run_directory,
        RUN_KIND,
        settings,
        partial(_load_corpus, corpus_directory, recipe, metric, rng, progress),
        _list_corpus_arrays,
        list_inputs=partial(_list_inputs, initial_model, backgrounds),
        fingerprint_objective=fingerprint_metric,
    ) as (run, speech):
        if run.final_summary and run.fingerprint.is_verified:
            return run.final_summary
        split = _split_corpus(speech.segments, recipe, rng)
        if not run.final_summary:
            _write_example_audio(run_directory, split.held_out, recipe.line, seed)
        setup = EvaluationSetup(metric, metric_options.timeout_s, compute) if metric else None
        if isinstance(recipe, ThesisRecipe):
            model, results = train_by_neuroevolution(recipe, split, run, compute, progress)
        elif isinstance(recipe, FineTuningRecipe):
            assert initial_model
            assert setup
            model, results = train_by_fine_tuning(
                recipe, initial_model, split, setup, run, progress
            )
        else:
            # Deferred, because it imports JAX.
            from evovox.bandwidth.training.gradients.training import train_by_gradients

            model, results = train_by_gradients(
                recipe, initial_model, split, backgrounds, setup, run, compute, progress
            )
        results["skipped_files"] = speech.skipped_counts
        # A finished run gets here only to have its metric verified, and keeps its stored summary.
        return run.final_summary or _finish_run(run, recipe, model, split, results)


def format_score_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the held-out scores in `summary["validation"]`."""
    scores = summary["validation"]
    columns = list(scores["after"])
    rows = [
        [label, *(f"{scores[key][name]:.2f}" if name in scores[key] else "" for name in columns)]
        for key, label in _ROW_LABELS.items()
        if key in scores
    ]
    return ["", *columns], rows


def get_fine_tuning_result(summary: dict[str, Any]) -> FineTuningResult | None:
    """Return the fine-tuning result in `summary`, or None if the run had no such stage."""
    if "evolution" not in summary:
        return None
    return msgspec.convert(summary["evolution"], FineTuningResult)


def _apply_overrides(
    recipe: Recipe, channel_name: str | None, generation_count: int | None, output_rate: int | None
) -> Recipe:
    channel_name = channel_name or recipe.line
    is_fine_tuning = isinstance(recipe, FineTuningRecipe)
    if not (is_fine_tuning and channel_name == NO_CHANNEL_MODEL):
        channel_name = resolve_channel_name(channel_name)
    table = msgspec.to_builtins(recipe) | {"line": channel_name}
    if generation_count is not None:
        section = "schedule" if isinstance(recipe, ThesisRecipe) else "evolution"
        table[section]["generations"] = generation_count
    if output_rate is not None:
        if not is_fine_tuning:
            raise InputError('--output-rate is for --judge, with a recipe of kind "judged".')
        table["output_rate"] = output_rate
    try:
        return msgspec.convert(table, type(recipe))
    except msgspec.ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def _select_metric(recipe: Recipe, user_metric: Metric | None) -> Metric | None:
    """Return the metric of the fine-tuning stage, or None if the recipe has no such stage."""
    if isinstance(recipe, ThesisRecipe) or not recipe.evolution.generations:
        if user_metric:
            raise InputError("This recipe has no evolution that takes a judge. Omit --recipe.")
        return None
    if user_metric and user_metric.needs_transcript and isinstance(recipe, HybridRecipe):
        raise InputError(
            f"The judge {user_metric.identity} needs transcripts, which a hybrid recipe loses by "
            "splitting recordings. Run the recipe without this judge first, and then pass its run "
            "directory to --model, with this judge and no --recipe."
        )
    return user_metric or recipe.evolution.create_metric()


def _load_initial_model(recipe: Recipe, source: ModelSource | None) -> Model | None:
    """Validate the channel names, and return None if training starts from random weights."""
    if isinstance(recipe, ThesisRecipe):
        if source is not None:
            raise InputError("A neuroevolution recipe starts from random weights. Omit --model.")
        if not is_telephone_channel(recipe.line):
            raise InputError(f"A neuroevolution recipe needs a telephone line, not {recipe.line}.")
        return None
    for channel_name in recipe.evolution.lines:
        resolve_channel_name(channel_name)
    source = source or recipe.start
    model = load_model(source) if source else None
    if model and model.config.family == "thesis":
        raise InputError(
            "The initial model is of the thesis family. Only a model made by a hybrid recipe, such "
            "as the default, can be adapted."
        )
    return model


def _load_corpus(
    directory: Path, recipe: Recipe, metric: Metric | None, rng: Rng, progress: Progress
) -> SpeechCorpus:
    minutes = recipe.corpus.minutes
    segment_s = recipe.corpus.phrase_s
    if not isinstance(recipe, FineTuningRecipe):
        rate = WIDEBAND_RATE if isinstance(recipe, ThesisRecipe) else FULLBAND_RATE
        return load_speech(
            directory, rng, minutes=minutes, segment_s=segment_s, rate=rate, progress=progress
        )
    assert metric
    rate = recipe.output_rate
    load_segments = partial(
        load_speech_for_metric, directory, metric, recipe.line, rng, minutes=minutes, rate=rate
    )
    segments, skipped_counts = load_segments(segment_s=segment_s, progress=progress)
    if len(segments) < _TARGET_FINE_TUNING_SEGMENT_COUNT:
        # More and shorter segments give a narrower confidence interval.
        segment_s = sum_duration_s(segments) / _TARGET_FINE_TUNING_SEGMENT_COUNT
        segment_s = max(segment_s, _MIN_FINE_TUNING_SEGMENT_S)
        segments = load_segments(segment_s=segment_s, progress=NO_PROGRESS).segments
    if len(segments) < _MIN_FINE_TUNING_SEGMENT_COUNT:
        raise InputError(
            f"{directory}: too little speech for a significance test. It gives {len(segments)} "
            f"clips, and a judge needs at least {_MIN_FINE_TUNING_SEGMENT_COUNT}. Use about five "
            "minutes of speech or more."
        )
    return SpeechCorpus(segments, skipped_counts)


def _list_corpus_arrays(speech: SpeechCorpus) -> Iterator[Array]:
    for segment in speech.segments:
        yield segment.pcm
        yield np.frombuffer((segment.transcript or "").encode(), np.uint8)


def _list_inputs(
    initial_model: Model | None, backgrounds: BackgroundSampler, speech: SpeechCorpus
) -> dict[str, Any]:
    """List what affects the result but is not in the settings or in the corpus's samples."""
    # The keys are stored in fingerprint.json.
    return {
        "the corpus's file names, speakers or sample rates": [
            (s.file, s.speaker, s.rate, len(s.pcm)) for s in speech.segments
        ],
        "the starting model's design": initial_model and msgspec.json.encode(initial_model.config),
        "the division of sounds into noise and music": {
            category: list(map(len, recordings))
            for category, recordings in backgrounds.recordings.items()
        },
    }


def _split_corpus(segments: list[SpeechSegment], recipe: Recipe, rng: Rng) -> SpeechSplit:
    min_group_count = _MIN_FINE_TUNING_GROUP_COUNT if isinstance(recipe, FineTuningRecipe) else 3
    training, held_out = split_held_out(segments, recipe.corpus.held_out, rng, min_group_count)
    return SpeechSplit(training, shuffle_by_speaker(held_out, rng)[:_MAX_HELD_OUT_SEGMENT_COUNT])


def _write_example_audio(
    run_directory: Path, held_out: list[SpeechSegment], channel_name: str, seed: int
) -> None:
    """Save a held-out segment with a strong high band, so that the report needs no corpus."""
    segment = max(
        held_out[:_EXAMPLE_CANDIDATE_COUNT],
        key=lambda candidate: np.sum(np.diff(candidate.to_waveform(WIDEBAND_RATE), 4) ** 2),
    )
    if not has_reference(segment, channel_name):
        write_audio(run_directory / "example-call.flac", segment.to_waveform(), segment.rate)
        return
    call = simulate_call(segment, channel_name, make_rng(seed, "example"))
    rate = call.reference_rate
    write_audio(run_directory / "example-original.flac", call.get_reference(rate), rate)
    write_audio(run_directory / "example-call.flac", call.samples, call.channel_model.rate)


def _finish_run(
    run: Run, recipe: Recipe, model: Model, split: SpeechSplit, results: dict[str, Any]
) -> dict[str, Any]:
    """Write the model and the summary, and return the summary."""
    training_statistics = summarise_segments(split.training)
    purpose = "a judge" if isinstance(recipe, FineTuningRecipe) else f"the {recipe.line} line"
    description = f"Made for {purpose}, on {training_statistics['minutes']} minutes of speech."
    replace(model, description=description).save(run.directory / "model.safetensors")
    weight_count = sum(
        tensor.size
        for name, tensor in model.tensors.items()
        if name.split(".")[-1] in ("weight", "weights", "bias")
    )
    summary = {
        "line": recipe.line,
        "weights": weight_count,
        "training": training_statistics,
        "held_out": summarise_segments(split.held_out),
        "held_out_speakers": sorted({segment.speaker for segment in split.held_out}),
    }
    return run.finish(summary | results)
