"""Builds and formats the summary of a `words adapt` run."""

from typing import Any

import numpy as np

from evovox.arrays import Array, Floats, Tensors
from evovox.words.adaptation.recipe import AdaptRecipe


def compute_accuracy_pct(confusions: Array) -> Floats:
    """Compute the percentage of correct words in (..., words, words + 1) confusion matrices."""
    return 100 * np.trace(confusions, axis1=-2, axis2=-1) / confusions.sum(axis=(-2, -1))


def summarise_history(recipe: AdaptRecipe, history: Tensors) -> dict[str, Any]:
    """Return the test accuracies and population means of a finished run's `history`."""
    names = ("unadapted", *recipe.methods)
    shape = recipe.passes, len(recipe.environments), -1
    accuracies = compute_accuracy_pct(history["confusions"]).reshape(shape).round(2)
    return {
        "model": recipe.methods[0],
        "accuracy_pct": dict(
            zip(names, accuracies[-1].mean(axis=0).round(2).tolist(), strict=True)
        ),
        "by_pass": dict(zip(names, accuracies.mean(axis=1).T.round(2).tolist(), strict=True)),
        "by_environment": [
            {"environment": str(environment), **dict(zip(names, row.tolist(), strict=True))}
            for environment, row in zip(recipe.environments, accuracies[-1], strict=True)
        ],
        "population": {
            method: {
                column.removeprefix(f"{method} "): round(float(values.mean()), 2)
                for column, values in sorted(history.items())
                if column.startswith(f"{method} ")
            }
            for method in recipe.methods
        },
    }


def describe_test_data(summary: dict[str, Any]) -> str:
    """Name the recordings of a run's test, and any noise or rooms that it shared with training."""
    shared_sources = summary.get("shared_with_training")
    recordings = summary.get("tested_on", "takes")
    if shared_sources is None:  # runs without this key may have shared short noises and rooms
        return recordings
    if shared_sources:
        return f"{recordings}, with {' and '.join(shared_sources)} that training had too"
    return f"{recordings}, in noise and rooms that training never had"


def build_accuracy_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of the last pass's accuracy, by environment and method."""
    names = list(summary["accuracy_pct"])
    results = summary["by_environment"]
    if len(results) > 1:
        results = [*results, {"environment": "mean", **summary["accuracy_pct"]}]
    rows = [
        [result["environment"], *(f"{result[name]:.1f}" for name in names)] for result in results
    ]
    return ["", *names], rows
