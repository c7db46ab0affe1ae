"""The report of a `words adapt` run: Spalanzani's figures 11 to 13 and tables 1 and 2."""

from typing import Any

import msgspec
import numpy as np

from evovox.arrays import Array, Tensors
from evovox.reports.page import Block, Page, Plot, Section, Table
from evovox.reports.plots import GREY, TEXT_COLOUR, add_legend, create_figure, draw_event_lines
from evovox.runs.run import Run
from evovox.words.adaptation.adapt import STAGE_NAME
from evovox.words.adaptation.recipe import AdaptRecipe
from evovox.words.adaptation.summary import (
    build_accuracy_table,
    compute_accuracy_pct,
    describe_test_data,
)
from evovox.words.recogniser import load_recogniser

# History columns are named "{method}{suffix} {statistic}".
_ACCURACY_SUFFIX = ""
_ITERATIONS_SUFFIX = " iterations"
_STATISTICS = ("worst", "best", "mean")
_MAX_LABELLED_WORDS = 30


def build_page(run: Run, title: str) -> Page:
    """Build the report of a `words adapt` run, with `title` as its heading."""
    recipe = msgspec.convert(run.settings["recipe"], AdaptRecipe)
    history = run.get_history(STAGE_NAME)
    metadata = {
        "Methods": ", ".join(recipe.methods),
        "Rooms": str(len(recipe.environments)),
        "Passes": str(recipe.passes),
    }
    results: list[Block] = []
    if run.summary:
        results.append(
            Table("Word accuracy in the last pass (%)", *build_accuracy_table(run.summary))
        )
    population: list[Block] = []
    if history:
        population = [
            _plot_first_pass(
                recipe,
                history,
                _ACCURACY_SUFFIX,
                "recognition rate (%)",
                "Recognition rate (figure 11)",
            ),
            _plot_first_pass(
                recipe, history, _ITERATIONS_SUFFIX, "iterations", "Learning time (figure 12)"
            ),
            _tabulate_means(recipe, history, _ACCURACY_SUFFIX, "Recognition rate, % (table 1)"),
            _tabulate_means(recipe, history, _ITERATIONS_SUFFIX, "Iterations to learn (table 2)"),
        ]
    if "confusions" in history:
        recogniser = load_recogniser(run.directory / "start.safetensors")
        metadata["Network"] = "-".join(map(str, recogniser.config.network.sizes))
        counts = history["confusions"][-len(recipe.environments) :, 1].sum(axis=0)
        results += [
            _plot_confusion_matrix(counts, recogniser.words, recipe.methods[0]),
            _plot_accuracy_by_episode(recipe, history),
        ]
    sections = [
        Section("Result", results),
        Section(
            "The population",
            population,
            "Measured on the selection examples. Titles name the paper's figures and tables.",
        ),
    ]
    conclusion = _format_conclusion(run.summary, history) if run.summary else ""
    return Page(title, metadata, sections, conclusion=conclusion)


def _format_conclusion(summary: dict[str, Any], history: Tensors) -> str:
    method = summary["model"]
    before_pct, after_pct = (summary["accuracy_pct"][name] for name in ("unadapted", method))
    comparison = "beats" if after_pct > before_pct else "does not beat"
    recording_count = history["confusions"][-1, 0].sum()
    return (
        f"Adapting by '{method}' {comparison} the unadapted recogniser: the word accuracy is "
        f"{after_pct:.1f}%, against {before_pct:.1f}%. It is measured on {recording_count} "
        f"recordings per room, simulated from {describe_test_data(summary)}."
    )


def _plot_first_pass(
    recipe: AdaptRecipe, history: Tensors, column_suffix: str, y_label: str, title: str
) -> Plot:
    figure, axes = create_figure("generation", y_label, (10, 3), integer_x=True)
    episode_count = len(recipe.environments) if len(recipe.environments) > 1 else recipe.passes
    generation_count = recipe.generations * episode_count
    for method in recipe.methods:
        means = history[f"{method}{column_suffix} mean"][:generation_count]
        generations = np.arange(1, len(means) + 1)
        axes.plot(generations, means, ".-", markersize=4, linewidth=1.2, label=method)
    boundaries = np.arange(recipe.generations, generation_count, recipe.generations) + 0.5
    draw_event_lines(axes, boundaries)
    add_legend(axes)
    caption = "The population's mean over the first pass."
    if len(boundaries):
        caption += " The recordings change at each dotted line."
    return Plot(title, figure, caption, is_wide=True)


def _tabulate_means(recipe: AdaptRecipe, history: Tensors, column_suffix: str, title: str) -> Table:
    rows = [
        [method]
        + [f"{history[f'{method}{column_suffix} {name}'].mean():.1f}" for name in _STATISTICS]
        for method in recipe.methods
    ]
    caption = "Statistics of each generation, averaged over the run."
    return Table(title, ["", *_STATISTICS], rows, caption)


def _plot_accuracy_by_episode(recipe: AdaptRecipe, history: Tensors) -> Plot:
    figure, axes = create_figure("episode", "word accuracy (%)", (10, 3), integer_x=True)
    unadapted_pct, *adapted_pct = compute_accuracy_pct(history["confusions"]).T
    room_count = len(recipe.environments)
    episodes = np.arange(1, len(unadapted_pct) + 1)
    for method, accuracy_pct in zip(recipe.methods, adapted_pct, strict=True):
        axes.plot(episodes, accuracy_pct, ".-", markersize=4, linewidth=1.2, label=method)
    axes.plot(episodes, unadapted_pct, color=GREY, linewidth=1, label="unadapted")
    draw_event_lines(axes, episodes[room_count::room_count] - 0.5)
    add_legend(axes, ncols=3, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    caption = "Each method's best network after each episode, which is one room in one pass."
    if len(episodes) > room_count:
        caption += " Dotted lines separate the passes."
    return Plot("Accuracy over all passes (figure 13)", figure, caption, is_wide=True)


def _plot_confusion_matrix(counts: Array, words: tuple[str, ...], method: str) -> Plot:
    """Plot `counts`, of shape (word_count, word_count + 1), whose last column is rejections."""
    figure, axes = create_figure("recognised", "spoken", (4.3, 3.8))
    rates_pct = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(np.sqrt(rates_pct), "Blues", vmin=0, vmax=10, aspect="auto")
    axes.grid(False)
    if len(words) <= _MAX_LABELLED_WORDS:
        labels = [word[:14] for word in words]
        angle = 90 if max(map(len, labels)) > 2 else 0
        axes.set_xticks(range(len(words) + 1), [*labels, "none"], rotation=angle, parse_math=False)
        axes.set_yticks(range(len(words)), labels, parse_math=False)
        for row, column in np.argwhere(rates_pct >= 0.5):
            axes.text(
                column,
                row,
                f"{rates_pct[row, column]:.0f}",
                color="white" if rates_pct[row, column] > 35 else TEXT_COLOUR,
                ha="center",
                va="center",
                fontsize=min(7.5, 90 / len(words)),
            )
    caption = f"Percentages of each spoken word, for {method} in the last pass."
    return Plot("Confusions", figure, caption)
