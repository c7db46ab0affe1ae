"""Run directories, and the checkpointing loop. A run that is killed at any time resumes exactly."""

import csv
import io
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from evovox.arrays import Array, Rng, Tensors
from evovox.errors import InputError
from evovox.permissions import PUBLIC, ReadPermissions
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.fingerprints.files import Fingerprint
from evovox.runs.fingerprints.objects import digest_object
from evovox.runs.fingerprints.record import FingerprintRecord
from evovox.runs.resumable import Resumable
from evovox.storage import (
    RUN_SETTINGS_FILE,
    TensorFormat,
    check_version,
    escape_filename,
    hash_arrays,
    lock_file,
    remove_stale_scratch_files,
    select_by_prefix,
    write_bytes,
    write_json,
)

_RUN_VERSION = 1
_CHECKPOINT_FORMAT = TensorFormat("run checkpoint", 1, dict[str, int])  # completed steps, by stage
_CHECKPOINT_FILE = "checkpoint.safetensors"
_SUMMARY_FILE = "summary.json"
_MODEL_FILE = "model.safetensors"
_RESULT_FILES = (_CHECKPOINT_FILE, "history.jsonl", _SUMMARY_FILE, _MODEL_FILE)
# Written before the first checkpoint, and valid only for the settings of that attempt.
_PRELIMINARY_FILES = ("start.safetensors", "example-original.flac", "example-call.flac")
_CHECKPOINT_INTERVAL_S = 1.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.03  # lengthens the interval as the history grows
_MAX_LISTED_CHANGES = 4

_Corpus = TypeVar("_Corpus")
# Numbers and arrays, by column. A column keeps its shape, but need not be in every row.
HistoryRow = Mapping[str, Any]


class Stage(Resumable):
    """A sequence of steps that depend only on the checkpointed state and their random generator.

    Attributes:
        name: The stage's key in the checkpoint and the history. It also seeds the generators.
        step_count: The maximum number of steps.
        progress_column: The history column that the progress bar shows.
    """

    name: str
    step_count: int
    progress_column: str

    def run_step(self, index: int, rng: Rng) -> HistoryRow | None:
        """Run step `index` and return its history row, or return None to end the stage early."""
        raise NotImplementedError


class _RunDescription(msgspec.Struct):
    version: int
    kind: str
    settings: dict[str, Any]


def make_rng(seed: int, purpose: str, *indices: int) -> Rng:
    """Create an independent random stream, which needs no checkpoint because it can be recreated.

    Args:
        seed: The run's non-negative seed.
        purpose: The stream's name. Changing it changes the results of resumed runs.
        indices: Further non-negative keys, such as a step's index.
    """
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *indices])


class Run:
    """A run directory, finished or not. The constructor opens it for reading, `start` for writing.

    Attributes:
        directory: The run directory.
        kind: The type of run, such as "minimize".
        settings: The stored settings, as JSON values.
        fingerprint: The record of its inputs and objective. Only `start` sets it.

    Raises:
        InputError: The directory holds no run, a damaged one or one of a newer version.
    """

    fingerprint: FingerprintRecord

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        path = directory / RUN_SETTINGS_FILE
        if not path.is_file():
            raise InputError(f"{directory}: not a run directory (it has no {RUN_SETTINGS_FILE})")
        try:
            check_version(path, "run", path.read_bytes(), _RUN_VERSION)
            description = msgspec.json.decode(path.read_bytes(), type=_RunDescription)
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: damaged, or not a run's settings ({error})") from None
        self.kind = description.kind
        self.settings = description.settings
        self._step_counts: dict[str, int] = {}
        self._tensors: Tensors = {}
        if (directory / _CHECKPOINT_FILE).exists():
            self._step_counts, self._tensors = _CHECKPOINT_FORMAT.load(directory / _CHECKPOINT_FILE)

    @staticmethod
    @contextmanager
    def start(
        directory: Path,
        kind: str,
        settings: Mapping[str, Any],
        permissions: ReadPermissions = PUBLIC,
        *,
        inputs: Mapping[str, Any] = {},
        fingerprint_objective: Callable[[], Fingerprint] = dict,
    ) -> Iterator["Run"]:
        """Create a run or resume an identical one, and lock it for the duration of the block.

        Args:
            directory: The run directory.
            kind: The type of run.
            settings: Values that msgspec can encode, including "seed".
            permissions: Who may read the run's files.
            inputs: Further data that must be unchanged to resume, by name.
            fingerprint_objective: Returns the fingerprint of the user's function or metric.

        Raises:
            InputError: `directory` holds other files or a different run, or is locked.
        """
        _check_directory(directory, kind, settings)
        permissions.create_directory(directory)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_file(directory / ".lock"))
            except TimeoutError:
                raise InputError(
                    f"{directory}: another process is working on this run. Let it finish, or end "
                    "it."
                ) from None
            _check_directory(directory, kind, settings)
            digests = {name: digest_object(value) for name, value in inputs.items()}
            record = FingerprintRecord(directory, permissions, digests, fingerprint_objective)
            if _has_results(directory):
                record.compare_with_stored()
            elif (directory / RUN_SETTINGS_FILE).exists() and (
                _list_changed_settings(Run(directory), kind, settings) or record.has_other_inputs()
            ):
                for name in _PRELIMINARY_FILES:
                    (directory / name).unlink(missing_ok=True)
            description = _RunDescription(_RUN_VERSION, kind, _to_json_value(settings))
            write_json(directory / RUN_SETTINGS_FILE, description, permissions)
            if not _has_results(directory):
                record.save()
            remove_stale_scratch_files(directory)
            run = Run(directory)
            run.fingerprint = record
            stack.callback(record.exclude_mutated_state)
            yield run

    @staticmethod
    @contextmanager
    def start_with_corpus(
        get_permissions: Callable[[], ReadPermissions],
        directory: Path,
        kind: str,
        settings: Mapping[str, Any],
        load_corpus: Callable[[], _Corpus],
        list_arrays: Callable[[_Corpus], Iterable[Array]],
        *,
        list_inputs: Callable[[_Corpus], Mapping[str, Any]],
        fingerprint_objective: Callable[[], Fingerprint] = dict,
    ) -> Iterator[tuple["Run", _Corpus]]:
        """Yield the run of `start` and a corpus, which must be unchanged to resume.

        The arguments that are not listed, and the exceptions, are those of `start`.

        Args:
            get_permissions: Returns the corpus's permissions, once it is loaded.
            load_corpus: Loads it. This is slow, so `directory` is checked first.
            list_arrays: Returns its arrays, whose hash becomes the setting "corpus".
            list_inputs: Returns the `inputs` of `start`.
        """
        _check_directory(directory, kind, settings)
        corpus = load_corpus()
        with Run.start(
            directory,
            kind,
            {**settings, "corpus": hash_arrays(list_arrays(corpus))},
            get_permissions(),
            inputs=list_inputs(corpus),
            fingerprint_objective=fingerprint_objective,
        ) as run:
            yield run, corpus

    @property
    def stage_names(self) -> list[str]:
        """The names of the stages that have a checkpoint, in order."""
        return list(self._step_counts)

    @property
    def summary(self) -> dict[str, Any] | None:
        """The content of summary.json, or None until the run has finished."""
        path = self.directory / _SUMMARY_FILE
        try:
            return msgspec.json.decode(path.read_bytes(), type=dict) if path.exists() else None
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: damaged ({error}). Delete it and run again.") from None

    @property
    def final_summary(self) -> dict[str, Any] | None:
        """The summary if the model has been written too, so that no work remains; else None."""
        return self.summary if (self.directory / _MODEL_FILE).exists() else None

    def reopen(self) -> None:
        """Mark a finished run as unfinished, so that it can be extended."""
        (self.directory / _SUMMARY_FILE).unlink(missing_ok=True)

    def finish(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        """Write `summary` with the format version, and return it as it is stored."""
        write_json(self.directory / _SUMMARY_FILE, {"version": _RUN_VERSION, **summary})
        return self.summary or {}

    def get_history(self, stage: str) -> Tensors:
        """Return the checkpointed history of `stage` by column, with rows along the first axis."""
        return select_by_prefix(self._tensors, f"{stage}/history/")

    def get_state(self, stage: str) -> Tensors:
        """Return the checkpointed state of `stage`, which is empty if it has none."""
        return select_by_prefix(self._tensors, f"{stage}/state/")

    def run_stage(self, stage: Stage, progress: Progress = NO_PROGRESS) -> Tensors:
        """Restore `stage`, run its remaining steps with checkpoints, and return its history."""
        first_index = step_count = self._step_counts.get(stage.name, 0)
        next_save_time = time.monotonic() + _CHECKPOINT_INTERVAL_S
        if step_count:
            stage.restore(self.get_state(stage.name))
        columns = {name: list(column) for name, column in self.get_history(stage.name).items()}
        progress.start_task(stage.name.capitalize(), stage.step_count, step_count)
        while step_count < stage.step_count:
            row = stage.run_step(
                step_count, make_rng(self.settings["seed"], stage.name, step_count)
            )
            if row is None:
                break
            for name, value in row.items():
                columns.setdefault(name, []).append(np.array(value))
            if step_count == first_index:  # before any checkpoint: a kill skips the exit handler
                self.fingerprint.exclude_mutated_state()
            step_count += 1
            progress.advance(1, f"{stage.progress_column} {row[stage.progress_column]:.4g}")
            if (now := time.monotonic()) > next_save_time:
                self._save(stage, step_count, columns)
                min_interval_s = (time.monotonic() - now) / _MAX_CHECKPOINT_TIME_FRACTION
                next_save_time = now + max(_CHECKPOINT_INTERVAL_S, min_interval_s)
        if step_count > self._step_counts.get(stage.name, 0):
            self._save(stage, step_count, columns)
        return self.get_history(stage.name)

    def _save(self, stage: Stage, step_count: int, columns: dict[str, list[Any]]) -> None:
        self._step_counts[stage.name] = step_count
        self._tensors = {
            k: x for k, x in self._tensors.items() if not k.startswith(f"{stage.name}/")
        }
        self._tensors |= {f"{stage.name}/state/{k}": x for k, x in stage.state().items()}
        self._tensors |= {f"{stage.name}/history/{k}": np.array(x) for k, x in columns.items()}
        write_bytes(self.directory / "history.csv", self._format_history_csv())
        _CHECKPOINT_FORMAT.save(self.directory / _CHECKPOINT_FILE, self._step_counts, self._tensors)

    def _format_history_csv(self) -> bytes:
        rows = []
        for stage, step_count in self._step_counts.items():
            history = sorted(self.get_history(stage).items())
            scalars = {k: x for k, x in history if x.shape == (step_count,)}
            for step in range(step_count):
                cells = {k: f"{x[step]:.6g}" for k, x in scalars.items() if not np.isnan(x[step])}
                rows.append({"stage": stage, "step": step + 1, **cells})
        text = io.StringIO()
        writer = csv.DictWriter(text, dict.fromkeys(name for row in rows for name in row))
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()


def _check_directory(directory: Path, kind: str, settings: Mapping[str, Any]) -> None:
    """Reject a directory that holds anything other than a run of `kind` with `settings`."""
    if not (directory / RUN_SETTINGS_FILE).exists():
        if directory.exists() and (not directory.is_dir() or any(directory.glob("[!.]*"))):
            raise InputError(
                f"{directory}: already exists, and is not a run. Choose a new directory."
            )
        return
    run = Run(directory)
    if not _has_results(directory):
        return  # it failed in its first step, so the user may be correcting the settings
    if run.kind == kind and _has_obsolete_trainer(run.settings, settings):
        raise InputError(
            f"{directory}: an earlier release began this run, with a trainer that has been "
            "removed. Its model and its report still open. To train, choose a new directory."
        )
    if changes := _list_changed_settings(run, kind, settings):
        raise InputError(
            f"{directory} holds a run with other settings: "
            f"{'; '.join(changes[:_MAX_LISTED_CHANGES])}. "
            "Use those again to resume it, or choose a new directory."
        )


def _has_results(directory: Path) -> bool:
    return any((directory / name).exists() for name in _RESULT_FILES)


def _has_obsolete_trainer(stored: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    """Compare the setting "trainer", which changes when older checkpoints become incompatible."""
    if current.get("trainer") is None or stored.get("trainer") == current["trainer"]:
        return False
    current_kind = _to_json_value(current["recipe"]).get("kind")
    return bool(stored.get("recipe", {}).get("kind") == current_kind)


def _list_changed_settings(run: Run, kind: str, settings: Mapping[str, Any]) -> list[str]:
    stored = {name: _add_new_keys(run.settings.get(name), x) for name, x in settings.items()}
    stored_json = _to_json_value({"kind": run.kind} | stored)
    return list(_describe_differences(stored_json, _to_json_value({"kind": kind, **settings}), ""))


def _add_new_keys(stored: Any, current: Any) -> Any:
    """Give `stored` the default of each key that a later release has added to `current`'s class."""
    if isinstance(current, msgspec.Struct):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(stored, type(current))
    return stored


def _to_json_value(value: Any) -> Any:
    """Return `value` as a round trip through JSON would."""
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {name: _to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return escape_filename(value) if isinstance(value, str) else value


def _describe_differences(stored: Any, current: Any, key: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(current, dict):
        for name in stored | current:
            child_key = f"{key}.{name}".lstrip(".")
            yield from _describe_differences(stored.get(name), current.get(name), child_key)
    elif stored != current:
        yield f"{key} was {stored!r} and is now {current!r}"
