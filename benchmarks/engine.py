"""The evolution engine beside cma, pymoo and neat-python, on standard benchmarks."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cma
import ioh
import neat
import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import Problem
from pymoo.optimize import minimize as pymoo_minimize

from benchmarks import poles
from benchmarks.harness import BenchmarkContext, measure_min_time_s, run_benchmarks
from evovox.arrays import Floats
from evovox.evolution import Esp, Layers, Neat, Network, evolve_network, minimize
from tests.evolution import xor

_DIMENSION_COUNT = 10
_BOUNDS = [(-5, 5)] * _DIMENSION_COUNT
_TARGETS = 10 ** np.linspace(2, -8, 51)  # above the optimum, as in BBOB
_INSTANCES = (1, 2)
_MAX_POLE_EVALUATIONS = 30_000

VectorisedFunction = Callable[[Floats], Floats]  # takes one candidate per row


def _run_evovox(method: str, function: VectorisedFunction, evaluations: int, seed: int) -> None:
    options = {"evaluations": evaluations, "target": _TARGETS[-1], "seed": seed}
    minimize(function, _BOUNDS, method, vectorized=True, **options)


def _run_ipop(function: VectorisedFunction, evaluations: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    options = {"bounds": [-5, 5], "maxfevals": evaluations, "ftarget": _TARGETS[-1], "seed": seed}
    cma.fmin2(
        None,
        lambda: rng.uniform(-4, 4, _DIMENSION_COUNT),
        2,
        options | {"verbose": -9},
        restarts=9,
        parallel_objective=lambda rows: function(np.array(rows)).tolist(),
    )


def _run_pymoo(function: VectorisedFunction, evaluations: int, seed: int) -> None:
    class FunctionProblem(Problem):
        def _evaluate(self, x: Floats, out: dict[str, Any], *_: Any, **__: Any) -> None:
            out["F"] = function(x)

    problem = FunctionProblem(n_var=_DIMENSION_COUNT, n_obj=1, xl=-5, xu=5)
    pymoo_minimize(problem, GA(), ("n_eval", evaluations), seed=seed)


_OPTIMISERS = {
    "evovox cma": partial(_run_evovox, "cma"),
    "cma's IPOP": _run_ipop,
    "evovox ga": partial(_run_evovox, "ga"),
    "pymoo's GA": _run_pymoo,
}


def _count_solved_targets(optimise: Callable[..., None], function_id: int, instance: int) -> int:
    problem = ioh.get_problem(function_id, instance, _DIMENSION_COUNT)
    errors: list[float] = []

    def function(rows: Floats) -> Floats:
        values = np.array(problem(rows)).reshape(len(rows)) - problem.optimum.y
        errors.extend(values)
        return values

    optimise(function, 100_000, 100 * instance + function_id)
    return int(np.sum(min(errors[:100_000]) <= _TARGETS))


def measure_bbob(_: BenchmarkContext) -> None:
    for name, optimise in _OPTIMISERS.items():
        start_time = time.process_time()
        solved_counts = np.array(
            [[_count_solved_targets(optimise, n, i) for i in _INSTANCES] for n in range(1, 25)]
        )
        print(
            f"{name}: {solved_counts.sum()} of {solved_counts.size * len(_TARGETS)} targets, in "
            f"{time.process_time() - start_time:.0f} s; by function {solved_counts.sum(axis=1)}",
        )


def measure_overhead(_: BenchmarkContext) -> None:
    """Time each optimiser on a sphere with an offset, so that no target ends the search."""

    def evaluate_sphere(rows: Floats) -> Floats:
        batch_sizes.append(len(rows))
        return 1 + (rows * rows).sum(axis=1)

    for name, optimise in _OPTIMISERS.items():
        for evaluations in (1500, 20_000):
            batch_sizes: list[int] = []
            time_s = measure_min_time_s(partial(optimise, evaluate_sphere, evaluations, 1), 3)
            print(f"{name}, {evaluations}: {3e6 * time_s / sum(batch_sizes):.1f} us per evaluation")


def _create_neat_python_config(**genome_settings: Any) -> neat.Config:
    config = neat.Config(
        neat.DefaultGenome,
        neat.DefaultReproduction,
        neat.DefaultSpeciesSet,
        neat.DefaultStagnation,
        str(Path(__file__).with_name("neat_python.ini")),
    )
    vars(config.genome_config).update(genome_settings)
    return config


def _solve_xor_with_neat_python(seed: int) -> int | None:
    def evaluate(genomes: list[tuple[int, neat.DefaultGenome]], config: neat.Config) -> None:
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            genome.fitness = 4 - sum((network.activate(x)[0] - y) ** 2 for x, y in cases)

    random.seed(seed)
    cases = list(zip(xor.PATTERNS.tolist(), xor.TARGETS.tolist(), strict=True))
    population = neat.Population(_create_neat_python_config())
    return population.generation + 1 if population.run(evaluate, 300).fitness > 3.9 else None


def measure_xor(_: BenchmarkContext) -> None:
    xor.count_generations_to_solve(0)  # loads the kernel
    for name, solve in (
        ("evovox", xor.count_generations_to_solve),
        ("neat-python", _solve_xor_with_neat_python),
    ):
        start_time = time.perf_counter()
        generation_counts = [count for seed in range(100, 120) if (count := solve(seed))]
        print(
            f"{name}: {len(generation_counts)} of 20, "
            f"median {np.median(generation_counts):.0f} generations, "
            f"{(time.perf_counter() - start_time) / 20:.3f} s per run"
        )


class _SearchEndedError(Exception):
    pass


class _PoleTask:
    """Counts evaluated networks, and ends the search at the first success."""

    def __init__(self, input_count: int) -> None:
        self.input_count = input_count
        self.evaluations = 0
        self.is_solved = False

    def count_balanced_steps(self, controller: Callable[[Any], Any]) -> int:
        return self.record_evaluation(poles.count_balanced_steps(controller, self.input_count))

    def record_evaluation(self, step_count: int) -> int:
        self.evaluations += 1
        self.is_solved = step_count == poles.SUCCESS_STEP_COUNT
        if self.is_solved or self.evaluations == _MAX_POLE_EVALUATIONS:
            raise _SearchEndedError
        return step_count


def _solve_poles_with_evovox(method: str, task: _PoleTask, seed: int) -> None:
    recurrent = task.input_count < poles.STATE_SIZE
    settings = {"neat": Neat(recurrent=recurrent), "esp": Esp(recurrent=recurrent)}

    def compute_objective(network: Network) -> float:
        if method == "neat":  # through the same Python loop as neat-python
            return -float(task.count_balanced_steps(network.step))
        return -float(task.record_evaluation(poles.count_balanced_steps_compiled(network)))

    evolve_network(
        compute_objective,
        task.input_count,
        1,
        settings.get(method, method),
        layers=Layers(hidden=5, feedback=2 if recurrent else 0),
        evaluations=2 * _MAX_POLE_EVALUATIONS,
        seed=seed,
    )


def _solve_poles_with_neat_python(task: _PoleTask, seed: int) -> None:
    recurrent = task.input_count < poles.STATE_SIZE
    network_type = neat.nn.RecurrentNetwork if recurrent else neat.nn.FeedForwardNetwork

    def evaluate(genomes: list[tuple[int, neat.DefaultGenome]], config: neat.Config) -> None:
        for _, genome in genomes:
            activate = network_type.create(genome, config).activate
            genome.fitness = task.count_balanced_steps(lambda x, run=activate: run(x.tolist()))

    random.seed(seed)
    config = _create_neat_python_config(
        num_inputs=task.input_count,
        input_keys=[-i - 1 for i in range(task.input_count)],
        feed_forward=not recurrent,
        activation_default="tanh",
        activation_options=["tanh"],
    )
    config.no_fitness_termination = True
    config.reset_on_extinction = True
    neat.Population(config).run(evaluate, _MAX_POLE_EVALUATIONS)


def _summarise_pole_runs(
    solve: Callable[[_PoleTask, int], None], input_count: int, seeds: range
) -> str:
    tasks = [_PoleTask(input_count) for _ in seeds]
    start_time = time.process_time()
    for task, seed in zip(tasks, seeds, strict=True):
        with suppress(_SearchEndedError):
            solve(task, seed)
    evaluations = [task.evaluations for task in tasks]
    return (
        f"{sum(task.is_solved for task in tasks)} of {len(tasks)} solved; evaluations: median "
        f"{np.median(evaluations):.0f}, mean {np.mean(evaluations):.0f}; "
        f"{(time.process_time() - start_time) / len(tasks):.2f} s per run"
    )


def measure_two_poles(_: BenchmarkContext) -> None:
    solvers = {
        name: partial(_solve_poles_with_evovox, name) for name in ("sane", "esp", "neat", "cma")
    }
    for name in ("cma", "neat"):
        _summarise_pole_runs(solvers[name], poles.STATE_SIZE, range(1))  # loads the kernels
    for title, input_count in (("with velocities", 6), ("without", 3)):
        for name, solve in (solvers | {"neat-python": _solve_poles_with_neat_python}).items():
            print(f"{title}, {name}: {_summarise_pole_runs(solve, input_count, range(100, 120))}")


if __name__ == "__main__":
    run_benchmarks(measure_bbob, measure_overhead, measure_xor, measure_two_poles)
