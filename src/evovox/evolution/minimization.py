"""`minimize` and `evolve_network`: a search with restarts, a budget and optional checkpoints."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from evovox.arrays import Floats, Rng, Tensors
from evovox.config import parse_settings
from evovox.errors import EvovoxError, InputError
from evovox.evolution.algorithms.cma import Cma
from evovox.evolution.layers import Layers
from evovox.evolution.networks import NetworkMethod, parse_network_method, search_networks
from evovox.evolution.objectives import (
    UserFunction,
    extract_candidate,
    open_evaluator,
    parse_workers,
)
from evovox.evolution.restarts import StallDetector
from evovox.evolution.search import Search, argsort_best_first
from evovox.evolution.stage import EvolutionStage
from evovox.evolution.vectors import BoxBounds, VectorMethod, parse_vector_method, search_within
from evovox.nn.graph import NetworkBatch
from evovox.nn.inference import Network
from evovox.runs.run import Run, make_rng
from evovox.storage import select_by_prefix

_RUN_KIND = "minimize"
_MAX_RESTART_POPULATION = 10_000
_MAX_COVARIANCE_VALUES = 20_000_000  # in an update, `cmaes` holds one covariance per candidate
_SNAPSHOTS_PER_DOUBLING = 25  # of the generation count
_REPLAY_TOLERANCE = 1e-6  # relative; a batch of another size can round differently

_Solution = TypeVar("_Solution")
_Method = TypeVar("_Method")
_StopReason = Literal["target", "evaluations", "callback", "convergence"]
_SearchFactory: TypeAlias = Callable[[int, Rng], Search[Any]]  # takes the number of restarts


@dataclass(frozen=True)
class Result(Generic[_Solution]):
    """The best solution of a search so far.

    Attributes:
        x: The best vector or `Network`.
        error: Its objective value.
        evaluations: The number of candidates evaluated.
        generations: The number of generations, over all restarts.
        restarts: The number of restarts.
        stopped_by: Why the search ended, or None while it is running.
        improvements: The (evaluation number from 1, objective value) of each new best.
    """

    x: _Solution
    error: float
    evaluations: int
    generations: int
    restarts: int
    stopped_by: _StopReason | None
    improvements: list[tuple[int, float]] = field(repr=False)


@dataclass(frozen=True)
class _MinimizationOptions:
    max_evaluations: int
    target: float | None
    allows_restarts: bool
    callback: Callable[[Result[Any]], object] | None
    seed: int


def minimize(
    function: Callable[[Floats], Any],
    bounds: ArrayLike,
    method: VectorMethod | str | Mapping[str, Any] = "cma",
    *,
    evaluations: int = 10_000,
    target: float | None = None,
    x0: ArrayLike | None = None,
    vectorized: bool = False,
    restarts: bool = True,
    callback: Callable[[Result[Floats]], object] | None = None,
    workers: Any = None,
    run: str | PathLike[str] | None = None,
    seed: int = 0,
) -> Result[Floats]:
    """Find the vector within `bounds` that minimises `function`, without gradients.

    Args:
        function: Maps an (elements,) vector to a number. NaN and both infinities count as the
            worst. Its exceptions propagate to the caller.
        bounds: A finite (low, high) for each element.
        method: "cma", "ga" or "steady", its settings, or a dictionary of them.
        evaluations: The maximum number of candidates; at least one generation.
        target: Stops the search after the generation that reaches this value.
        x0: The initial mean of CMA-ES, or one member of the initial population.
        vectorized: Whether `function` maps (candidates, elements) to (candidates,) instead.
        restarts: Whether to restart a search that has converged or stalled.
        callback: Takes the result so far after each generation, and returns True to stop.
        workers: A number of processes (-1 for one per core), a Dask client or a scheduler's
            address. By default, `function` runs in the calling thread.
        run: A directory for checkpoints. Repeating the call resumes from it.
        seed: A non-negative integer. The result does not depend on `workers` or `run`.

    Raises:
        InputError: An argument is invalid, or `run` holds other settings or another function.
        EvovoxError: No objective value was finite, or the workers failed.
    """
    settings = parse_vector_method(method)
    box = BoxBounds(bounds)
    initial_x = None if x0 is None else box.validate_x0(x0)

    def create_search(restart_count: int, rng: Rng) -> Search[Floats]:
        restart_settings = _grow_population(settings, box.size, restart_count)
        return search_within(restart_settings, bounds, rng, None if restart_count else initial_x)

    problem = {
        "method": settings,
        "bounds": np.column_stack([box.low, box.high]).tolist(),
        "x0": None if initial_x is None else initial_x.tolist(),
    }
    options = _validate_options(evaluations, target, restarts, callback, seed)
    return _run_search(function, vectorized, create_search, problem, options, workers, run)


def evolve_network(
    function: Callable[[Any], Any],
    inputs: int,
    outputs: int,
    method: NetworkMethod | str | Mapping[str, Any] = "neat",
    *,
    layers: Layers | Mapping[str, Any] = Layers(),  # noqa: B008
    evaluations: int = 10_000,
    target: float | None = None,
    vectorized: bool = False,
    restarts: bool = True,
    callback: Callable[[Result[Network]], object] | None = None,
    workers: Any = None,
    run: str | PathLike[str] | None = None,
    seed: int = 0,
) -> Result[Network]:
    """Find the network that minimises `function`, without gradients.

    The arguments that are not listed, and the exceptions, are those of `minimize`.

    Args:
        function: Maps a `Network` to a number or, if `vectorized`, `Networks` to (networks,).
        inputs: The number of inputs, from 1 to 10,000.
        outputs: The number of outputs, from 1 to 10,000.
        method: "neat", "esp", "sane" or a method of `minimize`, its settings, or a dictionary.
        layers: The topology. NEAT ignores it, and ESP only starts from `layers.hidden`.
    """
    settings = parse_network_method(method)
    topology: Layers = parse_settings(layers, Layers, "layers")

    def create_search(restart_count: int, rng: Rng) -> Search[Any]:
        gene_count = len(topology.make_links(inputs, outputs)) if restart_count else 1
        restart_settings = _grow_population(settings, gene_count, restart_count)
        return search_networks(restart_settings, inputs, outputs, rng, topology)

    problem = {"method": settings, "inputs": inputs, "outputs": outputs, "layers": topology}
    options = _validate_options(evaluations, target, restarts, callback, seed)
    return _run_search(function, vectorized, create_search, problem, options, workers, run)


def _grow_population(method: _Method, gene_count: int, restart_count: int) -> _Method:
    """Double the population of CMA-ES for each restart (Auger and Hansen's IPOP)."""
    if not restart_count or not isinstance(method, Cma):
        return method
    initial_size = method.get_population_size(gene_count)
    covariance_size = gene_count if method.separable else gene_count**2
    max_size = min(_MAX_RESTART_POPULATION, _MAX_COVARIANCE_VALUES // covariance_size)
    size = max(min(initial_size << restart_count, max_size), initial_size)
    return msgspec.structs.replace(method, population=size)


def _validate_options(
    evaluations: Any, target: Any, restarts: bool, callback: Any, seed: Any
) -> _MinimizationOptions:
    for name, value, minimum in (("evaluations", evaluations, 1), ("seed", seed, 0)):
        if not isinstance(value, Real) or value % 1 or not minimum <= float(value) < 2**63:
            raise InputError(f"`{name}` must be an integer of at least {minimum}, not {value!r}.")
    if target is not None and (not isinstance(target, Real) or math.isnan(target)):
        raise InputError(f"`target` must be a number, not {target!r}.")
    if callback is not None and not callable(callback):
        raise InputError(f"`callback` must be a function, not {callback!r}.")
    target_value = None if target is None else float(target)
    return _MinimizationOptions(int(evaluations), target_value, bool(restarts), callback, int(seed))


def _run_search(
    function: Callable[[Any], Any],
    is_vectorised: bool,
    create_search: _SearchFactory,
    problem: dict[str, Any],
    options: _MinimizationOptions,
    workers: Any,
    run_directory: str | PathLike[str] | None,
) -> Result[Any]:
    if not callable(function):
        raise InputError(f"The first argument must be the function to minimise, not {function!r}.")
    executor_config = parse_workers(workers)
    has_run = run_directory is not None
    stage = _MinimizationStage(create_search, options, keeps_history=has_run)
    objective = UserFunction(function, is_vectorised)
    mutated_names: set[str] = set()
    with ExitStack() as stack:
        stage.compute_objective_values = stack.enter_context(
            open_evaluator(objective, executor_config, mutated_names if has_run else None)
        )
        if run_directory is None:
            for index in count():
                if stage.run_step(index, make_rng(options.seed, stage.name, index)) is None:
                    return stage.get_result()
        assert run_directory is not None
        settings = {
            "seed": options.seed,
            "function": getattr(function, "__qualname__", type(function).__qualname__),
            "restarts": options.allows_restarts,
            **problem,
        }
        fingerprint = partial(objective.compute_fingerprint, mutated_names)
        run = stack.enter_context(
            Run.start(Path(run_directory), _RUN_KIND, settings, fingerprint_objective=fingerprint)
        )
        if not run.fingerprint.is_verified:
            stage.verify_objective(run)
        run.reopen()
        run.run_stage(stage)
        result = stage.get_result()
        run.finish(_summarise_result(result))
        return result


def _summarise_result(result: Result[Any]) -> dict[str, Any]:
    summary = {name: value for name, value in vars(result).items() if name != "improvements"}
    return summary | {name: tensor.tolist() for name, tensor in _to_tensors(result.x).items()}


def _to_tensors(solution: Any) -> Tensors:
    if isinstance(solution, Network):
        return {"x": solution.weights, "links": solution.links, "sizes": np.array(solution.sizes)}
    return {"x": solution}


def _from_tensors(tensors: Tensors) -> Any:
    if "links" in tensors:
        inputs, hidden, outputs = tensors["sizes"].tolist()
        return Network.of(inputs, hidden, outputs, tensors["links"], tensors["x"])
    return tensors["x"]


class _MinimizationStage(EvolutionStage[Any]):
    checkpoint_keys: ClassVar = {
        "search": "search",
        "_stall_detector": "attempt",
        "_evaluation_count": "evaluations",
        "_generation_count": "generations",
        "_restart_count": "restarts",
    }
    compute_objective_values: Callable[[Any], Floats]

    def __init__(
        self, create_search: _SearchFactory, options: _MinimizationOptions, *, keeps_history: bool
    ) -> None:
        self.step_count = options.max_evaluations + 1  # the budget always ends the stage first
        self._evaluation_count = 0
        self._generation_count = 0
        self._create_search = create_search
        self._options = options
        self._keeps_history = keeps_history
        self._best_solution: Any = None
        self._best_value = math.inf
        self._improvements: list[tuple[int, float]] = []
        self._stop_reason: _StopReason | None = None
        self._start_search(0)

    def _start_search(self, restart_count: int) -> None:
        self._restart_count = restart_count
        rng = make_rng(self._options.seed, "start", restart_count)
        self.search = self._create_search(restart_count, rng)
        self._stall_detector = StallDetector()

    def run_step(self, index: int, rng: Rng) -> dict[str, Any] | None:
        options = self._options
        if options.target is not None and self._improvements and self._best_value <= options.target:
            self._stop_reason = "target"
        elif not options.allows_restarts and self.search.has_converged:
            self._stop_reason = "convergence"
        if self._stop_reason:
            return None
        has_stalled = self._stall_detector.has_stalled(self._best_value, self.search.restart_window)
        if options.allows_restarts and (has_stalled or self.search.has_converged):
            self._start_search(self._restart_count + 1)
        row = super().run_step(index, rng)
        if row is not None and options.callback and self._improvements:
            should_stop = options.callback(self.get_result())
            # Not any truthy value: a callback that logs may return the count that it wrote.
            if should_stop is True or should_stop is np.True_:
                self._stop_reason = "callback"
        return row

    def evaluate_candidates(self, candidates: Any, index: int, rng: Rng) -> Floats | None:
        if self._evaluation_count + len(candidates) > self._options.max_evaluations:
            if not self._evaluation_count:
                raise InputError(
                    f"`evaluations` must be at least {len(candidates)}, which is one generation, "
                    f"not {self._options.max_evaluations}."
                )
            self._stop_reason = "evaluations"
            return None
        values = self.compute_objective_values(candidates)
        best_index = int(argsort_best_first(values)[0])
        best_value = float(values[best_index]) if math.isfinite(values[best_index]) else math.inf
        if best_value < self._best_value:
            self._best_solution = extract_candidate(candidates, best_index)
            self._best_value = best_value
            self._improvements.append((self._evaluation_count + best_index + 1, best_value))
        self._stall_detector.record_generation(best_value, self.search.restart_window)
        self._evaluation_count += len(values)
        self._generation_count += 1
        return values

    def make_history_row(
        self, candidates: Any, objective_values: Floats, index: int
    ) -> dict[str, Any]:
        if not self._keeps_history:
            return {}
        row = super().make_history_row(candidates, objective_values, index)
        return row | {"best_so_far": self._best_value, "restarts": self._restart_count}

    def verify_objective(self, run: Run) -> None:
        """Evaluate the first generation and the best solution of `run` again, and compare."""
        state = run.get_state(self.name)
        if not len(state.get("improvements", ())):
            run.fingerprint.save()  # no result is stored
            return
        first_generation = self.search.ask(make_rng(self._options.seed, self.name, 0))
        best_batch: Any = state["best.x"][None]
        if "best.links" in state:
            inputs, hidden, outputs = state["best.sizes"].tolist()
            links = state["best.links"]
            best_batch = NetworkBatch.from_genomes(inputs, hidden, outputs, links, best_batch)

        def replay_scores() -> list[float]:
            values = self.compute_objective_values(first_generation)
            first_best = values[np.isfinite(values)].min(initial=math.inf)
            return [first_best, self.compute_objective_values(best_batch)[0]]

        stored_scores = [run.get_history(self.name)["best_so_far"][0], state["improvements"][-1, 1]]
        run.fingerprint.verify_by_replay(stored_scores, replay_scores, _REPLAY_TOLERANCE)

    def is_snapshot_generation(self, index: int) -> bool:
        doubling_count = (index // (2 * _SNAPSHOTS_PER_DOUBLING)).bit_length()
        return index % (1 << doubling_count) == 0

    def get_result(self) -> Result[Any]:
        if not self._improvements:
            raise EvovoxError(
                f"The function returned NaN or infinity for all {self._evaluation_count} "
                "candidates."
            )
        return Result(
            _from_tensors({name: x.copy() for name, x in _to_tensors(self._best_solution).items()}),
            self._best_value,
            self._evaluation_count,
            self._generation_count,
            self._restart_count,
            self._stop_reason,
            self._improvements.copy(),
        )

    def state(self) -> Tensors:
        best = _to_tensors(self._best_solution) if self._improvements else {}
        state = super().state() | {f"best.{name}": tensor for name, tensor in best.items()}
        return state | {"improvements": np.reshape(self._improvements, (-1, 2))}

    def restore(self, state: Tensors) -> None:
        self._start_search(int(state["restarts"].item()))
        super().restore(state)
        self._improvements = [(int(n), value) for n, value in state["improvements"].tolist()]
        if self._improvements:
            self._best_solution = _from_tensors(select_by_prefix(state, "best."))
            self._best_value = self._improvements[-1][1]
