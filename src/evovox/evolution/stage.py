"""The loop of ask, evaluate and tell, as a stage of a run."""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.evolution.search import Candidates, Search, argsort_best_first, replace_non_finite
from evovox.runs.run import Stage

# These bound the size of a run's history.
_MAX_SNAPSHOT_COUNT = 250
_SNAPSHOT_INDIVIDUAL_COUNT = 80
_MAX_SNAPSHOT_GENE_COUNT = 200
_MAX_SNAPSHOT_VALUE = 6e4  # fits in a float16


class EvolutionStage(Stage, Generic[Candidates]):
    """A stage with one generation per step.

    A subclass sets `search` and `step_count`, and implements `evaluate_candidates`.
    """

    name = "evolution"
    progress_column = "best"
    checkpoint_keys: ClassVar[Mapping[str, str]] = {"search": "search"}
    search: Search[Candidates]

    def evaluate_candidates(self, candidates: Candidates, index: int, rng: Rng) -> Floats | None:
        """Return the objective values of generation `index`, or None to end the stage."""
        raise NotImplementedError

    def make_history_row(
        self, candidates: Candidates, objective_values: Floats, index: int
    ) -> dict[str, Any]:
        """Return the history row of generation `index`. Its statistics skip non-finite values."""
        best_index = argsort_best_first(objective_values)[0]
        finite_values = objective_values[np.isfinite(objective_values)]
        row = {
            "best": objective_values[best_index] if len(finite_values) else np.nan,
            "mean": replace_non_finite(finite_values).mean() if len(finite_values) else np.nan,
            "evaluations": len(objective_values),
        }
        if self.is_snapshot_generation(index):
            row |= {"snapshot": [index], **_take_snapshot(self.search, best_index)}
        return row

    def is_snapshot_generation(self, index: int) -> bool:
        """Return whether the history stores a sample of the population of generation `index`."""
        return index % -(-self.step_count // _MAX_SNAPSHOT_COUNT) == 0

    def run_step(self, index: int, rng: Rng) -> dict[str, Any] | None:
        """Run generation `index`."""
        candidates = self.search.ask(rng)
        objective_values = self.evaluate_candidates(candidates, index, rng)
        if objective_values is None:
            return None
        row = self.make_history_row(candidates, objective_values, index)
        self.search.tell(candidates, objective_values, rng)
        return row


def _take_snapshot(search: Search[Any], best_index: int) -> dict[str, Any]:
    positions = search.get_positions()
    stride = -(-positions.shape[1] // _MAX_SNAPSHOT_GENE_COUNT)
    positions = np.clip(positions[:, ::stride], -_MAX_SNAPSHOT_VALUE, _MAX_SNAPSHOT_VALUE)
    islands = positions.reshape(search.island_count, -1, positions.shape[1])
    indices = np.linspace(0, len(positions) - 1, _SNAPSHOT_INDIVIDUAL_COUNT).round().astype(int)
    return {
        "population": positions[indices].astype(np.float16),
        "leader": positions[best_index].astype(np.float16),
        "island_spread": np.sqrt(islands.var(axis=1).sum(axis=1)),
        "between_islands": [np.sqrt(islands.mean(axis=1).var(axis=0).sum())],
    }
