"""The implementation of `evovox words search`: a sweep over tree sizes, a search, and a test."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evovox.audio.corpus import get_corpus_permissions
from evovox.errors import EvovoxError, InputError
from evovox.evolution import (
    EvaluationOutput,
    Steady,
    SteadyStrings,
    compute_worker_utilisation,
    dispatch_jobs,
    run_steady_state_search,
)
from evovox.metrics.intervals import Interval, compute_bootstrap_interval, format_interval
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.executor_config import LOCAL_EXECUTOR, ExecutorConfig
from evovox.runs.journal import Journal, JournalEntry
from evovox.runs.run import Run
from evovox.runs.workers import WorkerPool, start_workers
from evovox.words.front_ends import WaveletFrontEnd
from evovox.words.search.mel_fit import compute_mel_distance, count_trees, find_mel_like_tree
from evovox.words.wavelet_packets import get_daubechies_filter
from evovox.words.wavelet_trees import TreeSpace, list_upper_edges_hz

if TYPE_CHECKING:
    from evovox.words.training.corpus import Utterance, WordCorpus

RUN_KIND = "words search"
_DAUBECHIES_ORDER = 8
_SWEEP_LEAF_COUNTS = (8, 12, 16, 20, 24, 28, 32)
_HELD_OUT_FRACTION = 0.2  # of the speakers for validation, and again for the test
_TEST_TRAINING_COUNT = 5


def _evaluate_mel_distance(_context: None, tree: str, _elite: list[float]) -> EvaluationOutput:
    return compute_mel_distance(tree), {}


def search_mel(
    run_directory: str | PathLike[str],
    *,
    leaf_count: int = 20,
    evaluation_count: int = 1500,
    seed: int = 0,
    compute: ExecutorConfig = LOCAL_EXECUTOR,
    progress: Progress = NO_PROGRESS,
) -> dict[str, Any]:
    """Run or resume a search for the tree nearest the mel scale, whose optimum is known.

    Args:
        run_directory: Receives the settings, the journal and the summary.
        leaf_count: The number of bands, from 2 to 64.
        evaluation_count: The maximum number of trees to evaluate.
        seed: Seeds the search.
        compute: Where the workers run. The default is one worker, which is reproducible.
        progress: Receives progress updates.

    Returns:
        The run's summary, with the best `tree` and whether it `is_optimum`.

    Raises:
        InputError: `leaf_count` is out of range, or `run_directory` holds a different run.
    """
    search = SteadyStrings(Steady(), TreeSpace(leaf_count))
    settings = {
        "fitness": "mel",
        "leaves": leaf_count,
        "evaluations": evaluation_count,
        "seed": seed,
        "search": search.settings,
    }
    if compute == LOCAL_EXECUTOR:  # an evaluation takes microseconds
        compute = ExecutorConfig(1)
    with Run.start(Path(run_directory), RUN_KIND, settings) as run:
        journal = Journal(run.directory)
        with start_workers(compute, None, releases_gil=True) as workers:
            entries = run_steady_state_search(
                search, _evaluate_mel_distance, evaluation_count, workers, journal, seed, progress
            )
        summary = _summarise_search(entries, entries)
        optimum = compute_mel_distance(find_mel_like_tree(leaf_count))
        is_optimum = summary["error"] <= optimum * (1 + 1e-12)
        verb = "is" if is_optimum else "is not"
        conclusion = f"That {verb} the best of all {summary['possible_trees']:,} trees."
        return run.finish(
            summary | {"optimum_error": optimum, "is_optimum": is_optimum, "verdict": conclusion}
        )


def search_recognition(
    corpus: str | PathLike[str],
    run_directory: str | PathLike[str],
    *,
    leaf_count: int | None = None,
    evaluation_count: int = 500,
    seed: int = 0,
    compute: ExecutorConfig = LOCAL_EXECUTOR,
    progress: Progress = NO_PROGRESS,
) -> dict[str, Any]:
    """Run or resume a search for the tree with the fewest word errors.

    Args:
        corpus: A directory of at least five transcribed recordings.
        run_directory: Receives the settings, the journal, the summary and `model.safetensors`.
        leaf_count: The number of bands, from 2 to 64. The default is the best size in the sweep.
        evaluation_count: The maximum number of trees to evaluate.
        seed: Seeds the search and the trainings.
        compute: Where the workers run.
        progress: Receives progress updates.

    Returns:
        The run's summary, with the best `tree`, and its and the baselines' scores under `test`.

    Raises:
        InputError: The corpus or `leaf_count` is invalid, or `run_directory` holds a different run.
        EvovoxError: A training of the sweep or of the test failed.
    """
    from evovox.words.training.corpus import WordCorpus, load_word_corpus

    if leaf_count is not None:
        TreeSpace(leaf_count)  # validates it before the corpus is loaded
    settings = {
        "fitness": "recognition",
        "leaves": leaf_count,
        "evaluations": evaluation_count,
        "seed": seed,
        "search": Steady(),
    }

    def load_corpus() -> WordCorpus:
        data = load_word_corpus(Path(corpus), progress)
        if not data.split_by_speaker(_HELD_OUT_FRACTION).test:
            raise InputError(
                f"{corpus}: the search needs at least five recordings, to hold some out for its "
                f"test, but the corpus has {len(data.utterances)}."
            )
        return data

    with Run.start_with_corpus(
        partial(get_corpus_permissions, Path(corpus), Path(run_directory)),
        Path(run_directory),
        RUN_KIND,
        settings,
        load_corpus,
        WordCorpus.list_arrays,
        list_inputs=WordCorpus.list_inputs,
    ) as (run, data):
        return run.final_summary or _run_recognition_search(
            run, data, leaf_count, evaluation_count, compute, progress
        )


def _run_recognition_search(
    run: Run,
    corpus: "WordCorpus",
    leaf_count: int | None,
    evaluation_count: int,
    executor_config: ExecutorConfig,
    progress: Progress,
) -> dict[str, Any]:
    from evovox.words.search import recognition

    seed = run.settings["seed"]
    split = corpus.split_by_speaker(_HELD_OUT_FRACTION)
    low_pass = get_daubechies_filter(_DAUBECHIES_ORDER)
    cache = recognition.FeatureCache.from_split(corpus.words, split, low_pass, seed, progress)
    journal = Journal(run.directory)

    with start_workers(executor_config, cache, may_crash=True) as workers:
        evaluate_trees = partial(_evaluate_trees, workers, journal, progress)
        sweep_sizes = sorted({*_SWEEP_LEAF_COUNTS, *([leaf_count] if leaf_count else [])})
        sweep_trees = list(map(find_mel_like_tree, sweep_sizes))
        sweep = evaluate_trees("sweep", recognition.validate_tree, sweep_trees)
        leaf_count = leaf_count or _find_best_entry(sweep).genome.count("1")
        search = SteadyStrings(Steady(), TreeSpace(leaf_count))
        entries = run_steady_state_search(
            search, recognition.validate_tree, evaluation_count, workers, journal, seed, progress
        )
        max_trainings = max(map(_count_trainings, entries))
        finalists = [entry for entry in entries if _count_trainings(entry) == max_trainings]
        summary = _summarise_search(entries, finalists)
        trees = {
            "winner": summary["tree"],
            "mel-like tree": find_mel_like_tree(leaf_count),
            "MFCC": recognition.MFCC_BASELINE,
        }
        test_entries = evaluate_trees(
            "test", recognition.count_test_errors, list(trees.values()), _TEST_TRAINING_COUNT
        )
        recogniser = workers.submit(recognition.train_final_recogniser, summary["tree"]).result()
        recogniser.save(run.directory / "model.safetensors")

    summary["sweep_word_errors_pct"] = {
        str(entry.genome.count("1")): np.mean(entry.details["word_errors_pct"]).item()
        for entry in sweep
    }
    comparison = _compare_front_ends(split.test, dict(zip(trees, test_entries, strict=True)))
    return run.finish(summary | comparison)


def _evaluate_trees(
    workers: WorkerPool[Any],
    journal: Journal,
    progress: Progress,
    stage_name: str,
    evaluate: Callable[..., EvaluationOutput],
    trees: list[str],
    *extra_arguments: int,
) -> list[JournalEntry]:
    """Return an entry for each tree, evaluating only those that the journal lacks."""
    entries = {
        entry.genome: entry
        for entry in journal.get_entries(stage_name)
        if entry.objective_value is not None
    }
    jobs = iter([(tree, *extra_arguments) for tree in dict.fromkeys(trees) if tree not in entries])
    progress.start_task(stage_name.capitalize(), len(set(trees)), len(entries))
    for entry in dispatch_jobs(stage_name, lambda: next(jobs, None), evaluate, workers, journal):
        if entry.objective_value is None:
            raise EvovoxError(f"Training failed in the {stage_name}: {entry.failure}")
        entries[entry.genome] = entry
        progress.advance()
    return [entries[tree] for tree in trees]


def _count_trainings(entry: JournalEntry) -> int:
    return len(entry.details.get("word_errors_pct", []))


def _find_best_entry(entries: list[JournalEntry]) -> JournalEntry:
    successful_entries = (entry for entry in entries if entry.objective_value is not None)
    return min(successful_entries, key=lambda entry: entry.objective_value or 0)


def _summarise_search(entries: list[JournalEntry], finalists: list[JournalEntry]) -> dict[str, Any]:
    best = _find_best_entry(finalists)
    leaf_count = best.genome.count("1")
    return {
        "tree": best.genome,
        "leaves": leaf_count,
        "upper_edges_hz": list_upper_edges_hz(best.genome),
        "error": best.objective_value,
        "best_at_evaluation": entries.index(best) + 1,
        "evaluations": len(entries),
        "failed_evaluations": sum(entry.objective_value is None for entry in entries),
        "possible_trees": count_trees(leaf_count),
        "workers_busy_pct": round(100 * compute_worker_utilisation(entries), 1),
    }


def _compare_front_ends(
    utterances: list["Utterance"], entries: dict[str, JournalEntry]
) -> dict[str, Any]:
    """Return the summary's test scores, with the winner's paired difference from each baseline."""
    from evovox.words.training.train import compute_scores

    errors = {name: np.array(list(entry.details.values())) for name, entry in entries.items()}
    scores = {name: compute_scores(utterances, counts) for name, counts in errors.items()}
    speakers = [utterance.speaker for utterance in utterances]
    lengths = [len(utterance.words) for utterance in utterances]
    conclusions = []
    for name, label in (("mel-like tree", "the mel-like tree"), ("MFCC", "MFCCs")):
        differences_pct = 100 * (errors[name] - errors["winner"]).mean(axis=0) / lengths
        interval = compute_bootstrap_interval(differences_pct, speakers, lengths)
        scores[name]["winner_ahead_by_pct"] = interval
        conclusions.append(_format_conclusion(label, interval))
    return {"test": scores, "verdict": " ".join(conclusions)}


def _format_conclusion(baseline: str, advantage: Interval) -> str:
    if advantage["low"] is not None and advantage["low"] > 0:
        return f"The winner is better than {baseline}."
    if advantage["high"] is not None and advantage["high"] < 0:
        return f"The winner is worse than {baseline}."
    return f"The winner is no better than {baseline}, within the test's uncertainty."


def build_comparison_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the test scores of a `search_recognition` summary."""
    rows = [
        [
            name,
            *(format_interval(scores[key], 1) for key in ("word_errors_pct", "strings_right_pct")),
        ]
        for name, scores in summary["test"].items()
    ]
    return ["", "word errors (%)", "strings right (%)"], rows


def load_tree_front_end(source: str) -> WaveletFrontEnd:
    """Create the front end of a tree.

    Args:
        source: The directory of a finished search, or a tree's 127 bits.

    Raises:
        InputError: `source` is neither.
    """
    if not set(source) <= {"0", "1"} or Path(source).exists():
        run = Run(Path(source))
        if run.kind != RUN_KIND or not run.summary:
            raise InputError(f"{source}: not a finished `words search` run")
        source = run.summary["tree"]
    return WaveletFrontEnd(source, get_daubechies_filter(_DAUBECHIES_ORDER))
