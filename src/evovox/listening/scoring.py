"""Computes the statistics of thesis 5.3.2 from answer files."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evovox.errors import InputError, format_error
from evovox.listening.records import (
    ANSWER_SCALES,
    KEY_FILE,
    PAGE_DIRECTORY,
    Condition,
    ListenerAnswers,
    ListeningKey,
    Trial,
    read_record,
)
from evovox.metrics.intervals import Interval, compute_t_interval

_PREFERENCE_NAMES = {1: "expanded", 0: "same", -1: "telephone"}


@dataclass(frozen=True)
class _Vote:
    listener: str
    trial: Trial
    answer: int

    @property
    def test_condition(self) -> Condition:
        """The condition under test. The trial's other condition is the reference."""
        return "expanded" if "expanded" in (self.trial.a, self.trial.b) else "telephone"

    @property
    def score(self) -> int:
        """The answer, with a positive sign if the condition under test is the better one."""
        return self.answer if self.trial.b == self.test_condition else -self.answer


def score_test(
    test_directory: str | PathLike[str], answer_paths: Iterable[str | PathLike[str]]
) -> dict[str, Any]:
    """Compute the statistics of a listening test.

    Args:
        test_directory: The directory that `build_test` wrote, or its `listeners` subdirectory.
        answer_paths: Answer files, or directories, which are searched recursively for `.json`
            files in any letter case.

    Returns:
        The statistics. "left_out" names every skipped file, with the reason.

    Raises:
        InputError: The key is missing or invalid, or no answer file is usable.
    """
    directory = Path(test_directory)
    if directory.name == PAGE_DIRECTORY and (directory.parent / KEY_FILE).is_file():
        directory = directory.parent
    if not (directory / KEY_FILE).is_file():
        raise InputError(
            f"{directory}: has no {KEY_FILE}. Give the directory that `listen make` wrote."
        )
    key = read_record(directory / KEY_FILE, ListeningKey)
    records, skip_reasons = _read_answers(key, map(Path, answer_paths))
    if not records:
        raise InputError(
            " ".join(["No usable answer file.", *(f"{reason}." for reason in skip_reasons)])
        )
    votes = [
        _Vote(listener, trial, record.answers[trial_id])
        for listener, record in records.items()
        for trial_id, trial in key.trials.items()
        if not trial.is_practice
    ]
    null_votes = [vote for vote in votes if vote.trial.a == vote.trial.b]
    null_failures = [vote.listener for vote in null_votes if vote.answer]
    votes = [vote for vote in votes if vote.trial.a != vote.trial.b]
    return {
        "line": key.channel_name,
        "model": key.model,
        "listeners": len(records),
        **_compute_statistics(votes),
        "null_pairs": {"asked": len(null_votes), "failed": len(null_failures)},
        "sentences": {
            sentence: _compute_statistics(group)
            for sentence, group in _group_votes(votes, lambda vote: vote.trial.sentence).items()
        },
        "by_listener": {
            listener: _compute_statistics(group) | {"null_failures": null_failures.count(listener)}
            for listener, group in _group_votes(votes, lambda vote: vote.listener).items()
        },
        "left_out": skip_reasons,
    }


def _find_answer_files(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the JSON files in a directory tree, and a message for every other entry."""
    file_paths = []
    skip_reasons: list[str] = []
    visited_paths = set()
    for parent, subdirectories, names in os.walk(
        directory, onerror=lambda error: skip_reasons.append(format_error(error)), followlinks=True
    ):
        if (real_path := Path(parent).resolve()) in visited_paths:  # through a symbolic link
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        subdirectories.sort()
        for path in (Path(parent, name) for name in sorted(names)):
            if path.suffix.lower() != ".json":
                skip_reasons.append(f"{path}: not a .json file")
            elif not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises PermissionError)
                skip_reasons.append(f"{path}: not a readable regular file")
            else:
                file_paths.append(path)
    return file_paths, skip_reasons


def _read_answers(
    key: ListeningKey, paths: Iterable[Path]
) -> tuple[dict[str, ListenerAnswers], list[str]]:
    """Return the valid records by listener label, and a message for every skipped file."""
    file_paths = []
    skip_reasons = []
    for path in paths:
        matches, reasons = _find_answer_files(path) if path.is_dir() else ([path], [])
        file_paths += matches
        skip_reasons += reasons
    records = {}
    paths_by_listener: dict[str, Path] = {}
    for path in file_paths:
        try:
            record = read_record(path, ListenerAnswers)
            _check_answers(path, record, key)
        except InputError as error:
            skip_reasons.append(str(error))
            continue
        listener_id = record.listener_id
        if first_path := paths_by_listener.get(listener_id):
            skip_reasons.append(f"{path}: a duplicate, from the same listener as {first_path}")
            continue
        paths_by_listener[listener_id] = path
        records[f"{record.name} ({listener_id})" if record.name else listener_id] = record
    return records, skip_reasons


def _check_answers(path: Path, record: ListenerAnswers, key: ListeningKey) -> None:
    if record.test_id != key.test_id:
        raise InputError(f"{path}: belongs to another test")
    for trial_id, trial in key.trials.items():
        if not trial.is_practice and record.answers.get(trial_id) not in ANSWER_SCALES[trial.task]:
            raise InputError(
                f"{path}: damaged (the answer to trial {trial_id} is missing or out of range)"
            )


def _compute_statistics(votes: list[_Vote]) -> dict[str, Any]:
    statistics: dict[str, Any] = {}
    votes_by_task = _group_votes(votes, lambda vote: vote.trial.task)
    if preferences := votes_by_task["preference"]:
        # Each listener answers for each sentence twice, once in each order.
        pairs = _group_votes(preferences, lambda vote: (vote.listener, vote.trial.sentence))
        consistent_scores = [
            0 if first.score * second.score < 0 else vote.score
            for first, second in pairs.values()
            for vote in (first, second)
        ]
        statistics["preference"] = _compute_fractions([vote.score for vote in preferences])
        statistics["preference_contradictions_as_same"] = _compute_fractions(consistent_scores)
    if ratings := votes_by_task["rating"]:
        groups = _group_votes(ratings, lambda vote: vote.test_condition)
        statistics["cmos"] = {name: _compute_cmos(groups[name]) for name in sorted(groups)}
    return statistics


def _compute_fractions(scores: Sequence[int]) -> dict[str, float]:
    return {name: scores.count(score) / len(scores) for score, name in _PREFERENCE_NAMES.items()}


def _compute_cmos(votes: list[_Vote]) -> Interval:
    """Return the mean rating with a t interval over listeners, whose own votes are correlated."""
    groups = _group_votes(votes, lambda vote: vote.listener)
    means = [np.mean([vote.score for vote in group]) for group in groups.values()]
    scale = ANSWER_SCALES["rating"]
    return compute_t_interval(np.array(means), list(groups), bounds=(min(scale), max(scale)))


def _group_votes(votes: list[_Vote], get_key: Callable[[_Vote], Any]) -> dict[Any, list[_Vote]]:
    groups = defaultdict(list)
    for vote in votes:
        groups[get_key(vote)].append(vote)
    return groups
