"""Evaluation of the user's function: in this thread, in other processes or on a Dask cluster."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from evovox.arrays import Floats
from evovox.errors import InputError
from evovox.nn.graph import NetworkBatch
from evovox.nn.inference import Network, Networks
from evovox.runs.exceptions import PackedException, list_pickled_classes
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.fingerprints.files import Fingerprint
from evovox.runs.fingerprints.objects import fingerprint_object
from evovox.runs.workers import WorkerPool, start_workers

_Population: TypeAlias = Floats | NetworkBatch

_TASKS_PER_WORKER = 4  # balances the load of scalar functions, whose calls may differ in duration


@dataclass(frozen=True)
class UserFunction:
    """The function to minimise.

    Attributes:
        is_vectorised: Whether `function` takes all candidates at once.
        classes: The classes that are pickled with it, for the transfer of exceptions.
    """

    function: Callable[[Any], Any]
    is_vectorised: bool
    classes: tuple[type, ...] = ()

    def compute_fingerprint(self, excluded_names: Container[str] = ()) -> Fingerprint:
        """Return the function's fingerprint, without the components in `excluded_names`."""
        components = fingerprint_object(self.function, "function")
        return {name: digest for name, digest in components.items() if name not in excluded_names}

    def evaluate_candidates(self, candidates: _Population) -> Floats:
        """Return the (candidates,) objective values. The function's exceptions propagate.

        Raises:
            InputError: The function did not return one number per candidate.
        """
        if self.is_vectorised:
            argument = (
                Networks(candidates) if isinstance(candidates, NetworkBatch) else candidates.copy()
            )
            return _validate_output(self.function(argument), len(candidates))
        return np.array([self._evaluate_one(candidates, i) for i in range(len(candidates))])

    def _evaluate_one(self, candidates: _Population, index: int) -> float:
        try:
            output = self.function(extract_candidate(candidates, index))
        except Exception as error:
            error.add_note(f"evovox was evaluating {extract_candidate(candidates, index)!r}")
            raise
        return output if isinstance(output, float) else _validate_output(output, 1)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Use cloudpickle, so that a lambda or a notebook's function can reach a worker."""
        fields = self.function, self.is_vectorised, self.classes
        return _unpickle_function, (cloudpickle.dumps(fields),)


def _unpickle_function(payload: bytes) -> UserFunction:
    return UserFunction(*cloudpickle.loads(payload))


def extract_candidate(candidates: _Population, index: int) -> Any:
    """Return a copy of candidate `index`, as a vector or a `Network`."""
    if isinstance(candidates, NetworkBatch):
        return Network(candidates.extract_network(index))
    return candidates[index].copy()


def _validate_output(output: Any, count: int) -> Floats:
    if isinstance(output, np.ma.MaskedArray):  # `asarray` would expose the data under the mask
        output = np.ma.filled(output.astype(float), np.nan)
    values = np.asarray(output)
    if values.dtype.kind in "biuf" and values.size == count:
        return values.astype(float).ravel()
    expected = "one number" if count == 1 else f"one number for each of the {count} rows"
    actual = f"an array of shape {values.shape}" if values.ndim else repr(output)[:80]
    raise InputError(f"The function must return {expected}, but returned {actual}.")


def parse_workers(workers: Any) -> ExecutorConfig | None:
    """Convert the `workers` argument of `minimize`. None stands for the calling thread.

    Raises:
        InputError: It is not a valid count, a Dask client or a scheduler's address.
    """
    if workers is None or workers == 1:
        return None
    if isinstance(workers, Integral):
        return ExecutorConfig(None if workers == -1 else int(workers))
    if isinstance(workers, str):
        return ExecutorConfig(scheduler=workers)
    if hasattr(workers, "get_executor"):
        return ExecutorConfig(scheduler=workers.scheduler.address, client=workers)
    raise InputError(
        f"`workers` must be a number, a Dask client or a scheduler's address, not {workers!r}."
    )


@contextmanager
def open_evaluator(
    objective: UserFunction, config: ExecutorConfig | None, mutated_names: set[str] | None = None
) -> Iterator[Callable[[Any], Floats]]:
    """Yield a function from candidates to their objective values.

    Args:
        objective: The user's function.
        config: The workers, or None for the calling thread.
        mutated_names: Receives the fingerprint components that the first batch changes on a worker.

    Raises:
        InputError: The function cannot be pickled.
    """
    if config is None:
        yield objective.evaluate_candidates
        return
    try:
        objective = replace(objective, classes=list_pickled_classes(objective.function))
    except Exception as error:
        raise InputError(f"The function cannot be sent to workers: {error}.") from None
    with start_workers(config, objective) as workers:
        yield _RemoteEvaluator(objective, workers, mutated_names).evaluate_candidates


@dataclass
class _RemoteEvaluator:
    objective: UserFunction
    workers: WorkerPool[UserFunction]
    mutated_names: set[str] | None

    def evaluate_candidates(self, candidates: _Population) -> Floats:
        tasks_per_worker = 1 if self.objective.is_vectorised else _TASKS_PER_WORKER
        task_count = min(tasks_per_worker * max(self.workers.count_workers(), 1), len(candidates))
        futures = [
            self.workers.submit(
                _evaluate_batch,
                candidates.select_networks(indices)
                if isinstance(candidates, NetworkBatch)
                else candidates[indices],
                self.mutated_names is not None and indices[0] == 0,
            )
            for indices in np.array_split(np.arange(len(candidates)), task_count)
        ]
        batches = []
        for future in futures:
            result = future.result()
            if isinstance(result, PackedException):
                raise result.unpack(self.objective.classes)
            objective_values, mutated_names = result
            batches.append(objective_values)
            if self.mutated_names is not None:
                self.mutated_names.update(mutated_names)
        self.mutated_names = None
        return np.concatenate(batches)


def _evaluate_batch(
    objective: UserFunction, candidates: _Population, tracks_mutations: bool
) -> tuple[Floats, list[str]] | PackedException:
    before = objective.compute_fingerprint() if tracks_mutations else {}
    try:
        objective_values = objective.evaluate_candidates(candidates)
    except BaseException as error:  # SystemExit would terminate a Dask worker
        return PackedException.pack(error, objective.classes)
    after = objective.compute_fingerprint() if tracks_mutations else {}
    return objective_values, [name for name, digest in before.items() if after.get(name) != digest]
