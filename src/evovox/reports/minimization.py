"""The report of a run of `minimize` or `evolve_network`."""

from typing import Any

import numpy as np

from evovox.arrays import Tensors
from evovox.reports.page import Page, Plot, Section, Table
from evovox.reports.plots import GREY, add_legend, create_figure, draw_event_lines
from evovox.reports.population_plots import plot_diversity, plot_trajectories
from evovox.runs.run import Run

_MAX_LISTED_ELEMENTS = 50
_STOP_REASONS = {
    "target": "The search reached its target.",
    "evaluations": "The search reached its evaluation limit.",
    "callback": "The callback stopped the search.",
    "convergence": "The search converged.",
}


def build_page(run: Run, title: str) -> Page:
    """Build the report of a `minimize` or `evolve_network` run, with `title` as its heading."""
    settings = run.settings
    metadata = {
        "Function": settings["function"],
        "Method": settings["method"]["method"].upper(),
        "Seed": str(settings["seed"]),
    }
    history = run.get_history("evolution")
    state = run.get_state("evolution")
    if not history or not len(state["improvements"]):
        return Page(title, metadata)
    metadata |= {
        "Evaluations": f"{history['evaluations'].sum():,}",
        "Generations": f"{len(history['best']):,}",
        "Restarts": str(history["restarts"][-1]),
    }
    best_evaluation, best_value = state["improvements"][-1]
    conclusion = (
        f"The lowest objective value is {best_value:.6g}, "
        f"found at evaluation {int(best_evaluation):,}. "
        f"In the first generation it was {history['best_so_far'][0]:.6g}. "
        + _STOP_REASONS.get((run.summary or {}).get("stopped_by", ""), "")
    )
    search_plots = [plot_diversity(history, np.zeros(0))]
    if history["population"].shape[-1] > 1:
        search_plots += plot_trajectories(history)
    sections = [
        Section("Result", [_plot_progress(history), _tabulate_solution(state, settings)]),
        Section("The search", search_plots),
    ]
    return Page(title, metadata, sections, conclusion=conclusion)


def _plot_progress(history: Tensors) -> Plot:
    figure, axes = create_figure("evaluations", "error", integer_x=True)
    evaluations = history["evaluations"].cumsum()
    axes.plot(evaluations, history["best"], color=GREY, linewidth=0.8, label="generation's best")
    axes.plot(evaluations, history["best_so_far"], label="best so far")
    restarts = evaluations[:-1][np.diff(history["restarts"]) > 0]
    if len(restarts):
        draw_event_lines(axes, restarts, "restart")
    if history["best_so_far"][-1] > 0:
        axes.set_yscale("log")
    add_legend(axes)
    return Plot("Progress", figure, "Lower is better.")


def _tabulate_solution(state: Tensors, settings: dict[str, Any]) -> Table:
    values = state["best.x"]
    if "best.sizes" in state:
        counts = [*state["best.sizes"], len(values)]
        names = ("Inputs", "Hidden nodes", "Outputs", "Links")
        rows = [[name, str(count)] for name, count in zip(names, counts, strict=True)]
        return Table("The best network", ["", "Count"], rows)
    rows = [
        [f"x[{index}]", f"{value:.6g}", f"{low:g} to {high:g}"]
        for index, (value, (low, high)) in enumerate(zip(values, settings["bounds"], strict=True))
    ]
    caption = "summary.json has every element." if len(rows) > _MAX_LISTED_ELEMENTS else ""
    return Table("The best vector", ["", "Value", "Bounds"], rows[:_MAX_LISTED_ELEMENTS], caption)
