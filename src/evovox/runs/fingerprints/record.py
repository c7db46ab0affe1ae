"""The fingerprint that a run directory stores, and the decision whether the run may resume."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from evovox.errors import InputError
from evovox.permissions import ReadPermissions
from evovox.runs.fingerprints.files import FILE_PREFIX, Fingerprint
from evovox.runs.fingerprints.objects import list_changes
from evovox.storage import check_version, write_json

_FINGERPRINT_FILE = "fingerprint.json"
_VERSION = 1
_MAX_LISTED_CHANGES = 4
_log = logging.getLogger("evovox")


class _StoredFingerprint(msgspec.Struct):
    version: int
    inputs: Fingerprint
    objective: Fingerprint


class FingerprintRecord:
    """The fingerprint of a run's inputs and objective, for comparison with the stored one.

    Attributes:
        is_verified: Whether the stored results are known to come from the current objective.
    """

    def __init__(
        self,
        run_directory: Path,
        permissions: ReadPermissions,
        inputs: Fingerprint,
        fingerprint_objective: Callable[[], Fingerprint],
    ) -> None:
        """Compute the current fingerprint. Nothing is read or written yet.

        Args:
            run_directory: Where the record is stored.
            permissions: Who may read it.
            inputs: The fingerprint of the run's data.
            fingerprint_objective: Returns that of the user's function or metric, or an empty one.
        """
        self._path = run_directory / _FINGERPRINT_FILE
        self._permissions = permissions
        self._fingerprint_objective = fingerprint_objective
        self._record = _StoredFingerprint(_VERSION, inputs, fingerprint_objective())
        self.is_verified = False

    def compare_with_stored(self) -> None:
        """Compare the current fingerprint with the stored one, for a run that has results.

        Results of an objective that has no stored fingerprint leave `is_verified` false.

        Raises:
            InputError: A component has changed, or the stored record is damaged.
        """
        if self._path.exists():
            stored = self._load_record()
            self._reject_changes(stored)
            self._record = stored
            self.is_verified = True
        elif not self._record.objective:
            self.save()

    def has_other_inputs(self) -> bool:
        """Return whether a fingerprint is stored, and its inputs differ from the current ones."""
        return self._path.exists() and self._load_record().inputs != self._record.inputs

    def verify_by_replay(
        self, stored_scores: ArrayLike, replay: Callable[[], ArrayLike], tolerance: float
    ) -> None:
        """Accept the current objective for stored results only if it reproduces their scores.

        Args:
            stored_scores: Scores that the run has recorded, of shape (n,).
            replay: Computes the same scores with the current objective.
            tolerance: The largest relative difference that counts as equal.

        Raises:
            InputError: The objective is deterministic, and gives other scores.
        """
        scores = replay()
        # A score near zero is mostly rounding error, so it gets an absolute tolerance too.
        scale = np.abs(np.nan_to_num(stored_scores, posinf=0, neginf=0)).max()
        is_close = partial(np.allclose, rtol=tolerance, atol=tolerance**2 * scale, equal_nan=True)
        if not is_close(scores, stored_scores):
            if is_close(scores, replay()):
                raise InputError(
                    f"{self._path.parent} holds a run with another objective: it recorded the "
                    f"scores {_format_scores(stored_scores)}, which are now "
                    f"{_format_scores(scores)}. Use the original function or judge to resume it, "
                    "or choose a new run directory."
                )
            _log.warning(
                "%s has no %s, and its objective is not deterministic, so its stored results "
                "cannot be verified. Resuming on the assumption that the objective is unchanged.",
                self._path.parent,
                _FINGERPRINT_FILE,
            )
        self.save()

    def exclude_mutated_state(self) -> None:
        """Stop comparing the values that have changed during the run, such as a call counter."""
        if not self.is_verified or not self._record.objective:
            return
        current = self._fingerprint_objective()
        unchanged = {
            name: digest
            for name, digest in self._record.objective.items()
            if current.get(name) == digest or name.startswith(FILE_PREFIX)
        }
        if unchanged != self._record.objective:
            self._record.objective = unchanged
            self.save()

    def _reject_changes(self, stored: _StoredFingerprint) -> None:
        directory = self._path.parent
        if changes := list_changes(stored.inputs, self._record.inputs):
            raise InputError(
                f"{directory} holds a run with other inputs: {_format_names(changes)} changed. "
                "Use the original inputs to resume it, or choose a new run directory."
            )
        if changes := list_changes(stored.objective, self._record.objective):
            raise InputError(
                f"{directory} holds a run with another objective: {_format_names(changes)} "
                "changed. Choose a new run directory or, if the change affects no score, delete "
                f"{self._path} to resume."
            )

    def _load_record(self) -> _StoredFingerprint:
        try:
            check_version(self._path, "fingerprint", self._path.read_bytes(), _VERSION)
            return msgspec.json.decode(self._path.read_bytes(), type=_StoredFingerprint)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path}: damaged ({error}). Delete it and run again.") from None

    def save(self) -> None:
        """Store the fingerprint as that of the run's results."""
        write_json(self._path, self._record, self._permissions)
        self.is_verified = True


def _format_names(names: list[str]) -> str:
    remainder = len(names) - _MAX_LISTED_CHANGES
    listed = ", ".join(names[:_MAX_LISTED_CHANGES])
    return f"{listed} and {remainder} more" if remainder > 0 else listed


def _format_scores(scores: ArrayLike) -> str:
    return ", ".join(f"{score:.10g}" for score in np.ravel(scores))
