"""Aggregation of per-clip scores into means and paired gains, with 95% confidence intervals."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from evovox.arrays import Floats
from evovox.metrics.intervals import (
    PERCENT_BOUNDS,
    Interval,
    compute_bootstrap_interval,
    compute_t_interval,
    estimate_rate,
)
from evovox.metrics.spectral import Scores

RESAMPLING_SYSTEM = "plain resampling"

ScoreTable = dict[str, dict[str, Any]]  # by system, then by measure
_Estimator = Callable[[Floats, list[str], Floats], Interval]  # takes scores, groups and weights


def estimate_accuracy(scores: Floats, groups: list[str], word_counts: Floats) -> Interval:
    """Estimate word accuracy in per cent, as the complement of `estimate_rate` for the errors."""
    error_rate = estimate_rate(100 - scores, groups, word_counts)
    mean, high, low = (
        None if (value := error_rate[key]) is None else 100 - value
        for key in ("mean", "low", "high")
    )
    return {"mean": mean, "low": low, "high": high}


def summarise_measure(
    scores_by_system: Mapping[str, Floats],
    groups: list[str],
    baseline_system: str,
    weights: Floats,
    estimator: _Estimator,
) -> dict[str, Any]:
    """Summarise one measure for each system that has a score.

    Args:
        scores_by_system: Each system's scores, of shape (clips,). NaN marks a missing score.
        groups: Each clip's group, such as its speaker.
        baseline_system: The system that gains are relative to.
        weights: Each clip's weight.
        estimator: Computes a mean's interval from scores, groups and weights.

    Returns:
        An `Interval` by system. Except for the baseline, it holds another under "gain".
    """
    labels = np.array(groups)
    cells: dict[str, Any] = {}
    for system, scores in scores_by_system.items():
        is_scored = np.isfinite(scores)
        if not is_scored.any():
            continue
        cells[system] = estimator(scores[is_scored], labels[is_scored].tolist(), weights[is_scored])
        gains = scores - scores_by_system[baseline_system]
        is_paired = np.isfinite(gains)
        if system != baseline_system and is_paired.any():
            cells[system]["gain"] = compute_t_interval(
                gains[is_paired], labels[is_paired].tolist(), weights[is_paired]
            )
    return cells


def build_score_table(
    rows: list[dict[str, Scores]], speakers: list[str], baseline_system: str
) -> ScoreTable:
    """Apply `summarise_measure`, with equal weights, to every measure that occurs.

    Args:
        rows: Each clip's scores, by system.
        speakers: Each clip's speaker.
        baseline_system: The system that gains are relative to.
    """
    table: ScoreTable = {}
    weights = np.ones(len(rows))
    measures = dict.fromkeys(name for row in rows for scores in row.values() for name in scores)
    for measure in measures:
        scores_by_system = {
            system: np.array([row[system].get(measure, np.nan) for row in rows])
            for system in rows[0]
        }
        bounds = PERCENT_BOUNDS if measure.endswith("_pct") else None
        estimator = partial(compute_bootstrap_interval, bounds=bounds)
        cells = summarise_measure(scores_by_system, speakers, baseline_system, weights, estimator)
        for system, cell in cells.items():
            table.setdefault(system, {})[measure] = cell
    return table
