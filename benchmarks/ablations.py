"""Ablations: evolution against a grid search, and training without each surrogate loss."""

from itertools import product

import numpy as np
from msgspec.structs import replace

from benchmarks.harness import BenchmarkContext, format_gain, run_benchmarks
from evovox import load_model
from evovox.arrays import Floats
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.shaping import DB_PER_CONTROL
from evovox.bandwidth.training.dataset import CorpusConfig, shuffle_by_speaker
from evovox.bandwidth.training.evaluation import MetricEvaluator, start_evaluator
from evovox.bandwidth.training.evaluation_examples import (
    EvaluationExample,
    load_speech_for_metric,
    make_evaluation_example,
)
from evovox.bandwidth.training.evolve import evolve, get_fine_tuning_result, load_recipe
from evovox.bandwidth.training.fine_tuning.constraints import compute_deltas
from evovox.bandwidth.training.fine_tuning.genome import OutputLayerGenome
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningConfig
from evovox.metrics.base import Clip
from evovox.metrics.intervals import compute_t_interval, format_interval
from evovox.metrics.predictors import QualityPredictor
from evovox.metrics.recognisers import WordAccuracy
from evovox.progress import NO_PROGRESS
from evovox.runs.executor_config import LOCAL_EXECUTOR

_OPINION = QualityPredictor({"opinion": 1})
_HIGH_BAND_GENES = slice(0, 6)
_LOW_BAND_GENES = slice(6, 11)
_STEADY_NOISE_GENES = slice(11, 14)


def _load_examples(
    context: BenchmarkContext, corpus_name: str, max_count: int
) -> list[EvaluationExample]:
    rng = np.random.default_rng(0)
    corpus = context.data_directory / corpus_name
    segments, _ = load_speech_for_metric(
        corpus, _OPINION, "g711", rng, minutes=20, progress=NO_PROGRESS
    )
    segments = shuffle_by_speaker(segments, rng)[:max_count]
    return [make_evaluation_example(segment, "g711", 16000, rng) for segment in segments]


def _search_grid(evaluator: MetricEvaluator) -> Model:
    """Return the best model on a grid of high-band level, low-band level and noise fraction."""
    genome = OutputLayerGenome(load_model("default"), 0, evaluator.examples)
    grid = [(0, 0, 0), *product((-2, 0, 2), (-3, 0, 3), (-0.2, 0.2))]
    models = []
    for high_db, low_db, noise in grid:
        genes = np.zeros(genome.gene_count)
        genes[_HIGH_BAND_GENES] = high_db / DB_PER_CONTROL
        genes[_LOW_BAND_GENES] = low_db / DB_PER_CONTROL
        genes[_STEADY_NOISE_GENES] = noise
        models.append(genome.to_model(genes))
    evaluation = evaluator.evaluate_models(
        models, range(len(evaluator.examples)), with_profiles=True
    )
    limits = load_recipe("judged").evolution.limits
    is_allowed = [
        not limits.list_violations(compute_deltas(profile, evaluation.profiles[0]))
        for profile in evaluation.profiles
    ]
    best = np.where(is_allowed, evaluation.scores.mean(axis=1), -np.inf).argmax()
    print(f"{sum(is_allowed)} of {len(grid)} satisfy the constraints, and the best is {grid[best]}")
    return models[best]


def _format_gain(after: Floats, before: Floats, examples: list[EvaluationExample]) -> str:
    return format_gain(after, before, [example.speaker for example in examples], 3)


def measure_grid_search(context: BenchmarkContext) -> None:
    """Compare evolution with a grid search, both from the default model on G.711 calls."""
    with start_evaluator(
        _load_examples(context, "speech/train", 30), _OPINION, 600, LOCAL_EXECUTOR
    ) as evaluator:
        grid_model = _search_grid(evaluator)
    run_directory = context.scratch_directory / "run"
    summary = evolve(
        context.data_directory / "speech/train",
        run_directory,
        judge="opinion",
        line="g711",
        generations=30,
    )
    print(get_fine_tuning_result(summary).format_table()[1])
    test_examples = _load_examples(context, "speech/dev", 100)
    with start_evaluator(test_examples, _OPINION, 600, LOCAL_EXECUTOR) as evaluator:
        models = [load_model("default"), grid_model, load_model(run_directory)]
        default, grid, evolved = evaluator.evaluate_models(models, range(len(test_examples))).scores
    print(
        f"default {default.mean():.3f}",
        f"grid search {_format_gain(grid, default, test_examples)}",
        f"evolved {_format_gain(evolved, default, test_examples)}",
        f"evolved minus grid search {_format_gain(evolved, grid, test_examples)}",
        sep="; ",
    )


def measure_low_band_for_pocketsphinx(context: BenchmarkContext) -> None:
    """Score three times the low band, and the wideband original as an upper bound."""
    rng = np.random.default_rng(0)
    metric = WordAccuracy("pocketsphinx")
    corpus = context.data_directory / "transcribed/test"
    segments, _ = load_speech_for_metric(
        corpus, metric, "g711", rng, minutes=12, progress=NO_PROGRESS
    )
    examples = [make_evaluation_example(segment, "g711", 16000, rng) for segment in segments]
    genome = OutputLayerGenome(load_model("default"), 0, examples)
    genes = np.zeros(genome.gene_count)
    genes[_LOW_BAND_GENES] = 20 * np.log10(3) / DB_PER_CONTROL
    louder_model = genome.to_model(genes)
    scores = []
    for example in examples:
        clip = example.render_clip(load_model("default"))
        clips = (
            clip,
            example.render_clip(louder_model),
            Clip(clip.original, 16000, "", None, clip.transcript),
        )
        scores.append(list(map(metric.score_clip, clips)))
    default, *others = np.transpose(scores)
    word_counts = np.array([metric.compute_weight(example.transcript) for example in examples])
    error_pct = 100 - np.average(default, weights=word_counts)
    print(f"{word_counts.sum()} words; default: {error_pct:.1f}% errors")
    for name, accuracies in zip(("louder low band", "original"), others, strict=True):
        gain = compute_t_interval(
            accuracies - default, [example.speaker for example in examples], word_counts
        )
        print(f"{name}: accuracy {format_interval(gain, 1, signed=True)}")


def measure_surrogate_losses(context: BenchmarkContext) -> None:
    """Train a short form of the default recipe's second phase, without each surrogate loss."""
    recipe = load_recipe("default")
    phase = replace(recipe.gradients[1], rounds=4, calls=96, passes=4)
    for name in ("neither", "pesq", "visqol"):
        loss = phase.loss if name == "neither" else replace(phase.loss, **{name: 0})
        short_recipe = replace(
            recipe,
            line="g711",
            emphasis={},
            corpus=CorpusConfig(25, 8, 0.2),
            gradients=(replace(phase, loss=loss),),
            evolution=FineTuningConfig(),
        )
        summary = evolve(
            context.data_directory / "speech/train", context.scratch_directory / name, short_recipe
        )
        scores = summary["validation"]
        print(f"without {name}:", scores.get("gradients", scores["after"]))


if __name__ == "__main__":
    run_benchmarks(measure_grid_search, measure_low_band_for_pocketsphinx, measure_surrogate_losses)
