"""The criterion for restarting a search that has stalled."""

import math
from typing import ClassVar

from evovox.runs.resumable import Resumable

# A search has stalled when it varies by less than this fraction of its gap to the overall best.
_GAP_TOLERANCE = 1e-3
_ROUNDING_TOLERANCE = 1e-14  # relative to the objective value
_MAX_STALLED_WINDOWS = 6  # for values that fluctuate but never improve


class StallDetector(Resumable):
    """The progress of a search since its last restart."""

    checkpoint_keys: ClassVar = {
        "_best_value": "best",
        "_stalled_generations": "stagnant",
        "_recent_values": "recent",
    }

    def __init__(self) -> None:
        self._best_value = math.inf
        self._stalled_generations = 0
        self._recent_values: list[float] = []

    def record_generation(self, best_value: float, window: int) -> None:
        """Record a generation's `best_value`, and keep the last `window` of them."""
        is_improvement = best_value < self._best_value
        self._stalled_generations = 0 if is_improvement else self._stalled_generations + 1
        self._best_value = min(self._best_value, best_value)
        self._recent_values.append(best_value)
        del self._recent_values[:-window]

    def has_stalled(self, overall_best_value: float, window: int) -> bool:
        """Return whether to restart, given the `overall_best_value` of all restarts."""
        if len(self._recent_values) < window:
            return False
        best_value = self._best_value
        if self._stalled_generations > _MAX_STALLED_WINDOWS * window or best_value == math.inf:
            return True
        gap = best_value - overall_best_value
        tolerance = _GAP_TOLERANCE * gap + _ROUNDING_TOLERANCE * abs(best_value)
        return max(self._recent_values) - min(self._recent_values) <= tolerance
