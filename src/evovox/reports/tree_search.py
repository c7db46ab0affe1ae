"""The report of a `words search` run."""

from typing import Any

import numpy as np

from evovox.dsp.mel import compute_mel_edges_hz
from evovox.evolution import compute_worker_utilisation
from evovox.reports.page import Page, Plot, Section, Table
from evovox.reports.plots import COLOURS, GREY, add_legend, create_figure
from evovox.runs.journal import Journal, JournalEntry
from evovox.runs.run import Run
from evovox.words.search.mel_fit import compute_mel_distance, count_trees, find_mel_like_tree
from evovox.words.search.search import build_comparison_table
from evovox.words.wavelet_trees import (
    MAX_DEPTH,
    NYQUIST_HZ,
    get_band_hz,
    list_leaves,
    list_upper_edges_hz,
)


def build_page(run: Run, title: str) -> Page:
    """Build the report of a `words search` run, with `title` as its heading."""
    journal = Journal(run.directory)
    summary = run.summary or {}
    is_mel = run.settings["fitness"] == "mel"
    objective_name = "distance from the mel scale" if is_mel else "validation error"
    entries = journal.get_entries("search")
    successes = _select_successes(entries)
    metadata = {
        "Fitness": run.settings["fitness"],
        "Evaluations": f"{len(entries):,}",
        "Failed": str(len(entries) - len(successes)),
    }
    conclusion = ""
    tree_plots = []
    search_plots = []
    if sweep_entries := _select_successes(journal.get_entries("sweep")):
        search_plots.append(_plot_sweep(sweep_entries))
    if successes:
        best_entry = min(successes, key=lambda entry: entry.objective_value or 0)
        best_tree = summary.get("tree") or best_entry.genome
        best_value = next(entry.objective_value for entry in successes if entry.genome == best_tree)
        leaf_count = best_tree.count("1")
        mel_tree = find_mel_like_tree(leaf_count)
        edges = ", ".join(f"{edge_hz:g}" for edge_hz in list_upper_edges_hz(best_tree))
        conclusion = (
            f"The best of {len(entries):,} trees has {leaf_count} bands, with upper edges at "
            f"{edges} Hz. Its {objective_name} is {best_value:.3g}. {summary.get('verdict', '')}"
        )
        metadata |= {"Leaves": str(leaf_count), "Possible trees": f"{count_trees(leaf_count):,}"}
        tree_plots = [
            _plot_tree(best_tree, "The best tree"),
            _plot_tree(mel_tree, "The tree nearest the mel scale"),
            _plot_band_edges(best_tree, mel_tree),
        ]
        optimum = compute_mel_distance(mel_tree) if is_mel else None
        search_plots += [
            _plot_progress(entries, optimum, objective_name),
            _plot_worker_utilisation(entries),
        ]
    tables = []
    if "test" in summary:
        tables.append(Table("With 95% intervals over speakers", *build_comparison_table(summary)))
    sections = [
        Section("On the test speakers", tables),
        Section("The trees", tree_plots),
        Section("The search", search_plots),
    ]
    return Page(title, metadata, sections, conclusion=conclusion)


def _select_successes(entries: list[JournalEntry]) -> list[JournalEntry]:
    return [entry for entry in entries if entry.objective_value is not None]


def _locate_node(node: int) -> tuple[float, int]:
    """Return the centre frequency in Hz and the depth of the node with this heap index."""
    return sum(get_band_hz(node)) / 2, (node + 1).bit_length() - 1


def _plot_tree(tree: str, title: str) -> Plot:
    figure, axes = create_figure("frequency (Hz)", "depth")
    bar_style: dict[str, Any] = {
        "color": COLOURS[0],
        "edgecolor": "white",
        "linewidth": 0.6,
        "zorder": 3,
    }
    for node in list_leaves(tree):
        low_hz, high_hz = get_band_hz(node)
        _, depth = _locate_node(node)
        axes.barh(depth, high_hz - low_hz, 0.35, low_hz, **bar_style)
        while node:
            parent = (node - 1) // 2
            centres_hz, depths = zip(_locate_node(node), _locate_node(parent), strict=True)
            axes.plot(centres_hz, depths, color=GREY, linewidth=0.8)
            node = parent
    axes.set(xlim=(0, NYQUIST_HZ), ylim=(MAX_DEPTH + 0.5, -0.3))
    return Plot(title, figure, "Each bar is a leaf, which is one frequency band.")


def _plot_band_edges(best_tree: str, mel_tree: str) -> Plot:
    figure, axes = create_figure("band", "upper edge (Hz)", integer_x=True)
    bands = np.arange(1, best_tree.count("1") + 1)
    mel_edges_hz = compute_mel_edges_hz(len(bands), NYQUIST_HZ)
    axes.plot(bands, mel_edges_hz, color=GREY, label="equal mel steps")
    for tree, marker, label in (
        (best_tree, "o", "the best tree"),
        (mel_tree, "x", "nearest the mel scale"),
    ):
        axes.plot(bands, list_upper_edges_hz(tree), marker, markersize=4.5, label=label)
    add_legend(axes)
    return Plot("Against the mel scale", figure)


def _plot_progress(entries: list[JournalEntry], optimum: float | None, objective_name: str) -> Plot:
    figure, axes = create_figure("evaluation", objective_name, integer_x=True)
    values = np.array([entry.objective_value for entry in entries], float)
    evaluations = np.arange(1, len(entries) + 1)
    axes.plot(evaluations, values, ".", color=GREY, markersize=2.5, label="each tree")
    axes.step(evaluations, np.fmin.accumulate(values), where="post", label="best so far")
    if optimum is not None:
        axes.axhline(optimum, color=COLOURS[1], linewidth=1, linestyle="--", label="exact optimum")
        axes.set_yscale("log")
    add_legend(axes)
    return Plot("Progress", figure, "Lower is better.")


def _plot_sweep(entries: list[JournalEntry]) -> Plot:
    figure, axes = create_figure("leaves", "validation word errors (%)", integer_x=True)
    errors_by_leaf_count = dict(
        sorted((entry.genome.count("1"), entry.details["word_errors_pct"]) for entry in entries)
    )
    for leaf_count, errors_pct in errors_by_leaf_count.items():
        axes.plot([leaf_count] * len(errors_pct), errors_pct, ".", color=GREY, markersize=4)
    means_pct = [np.mean(errors_pct) for errors_pct in errors_by_leaf_count.values()]
    axes.plot(list(errors_by_leaf_count), means_pct, "o-", markersize=4)
    caption = "The tree nearest the mel scale at each size. Grey dots are single training runs."
    return Plot("The sweep over sizes", figure, caption)


def _plot_worker_utilisation(entries: list[JournalEntry]) -> Plot:
    figure, axes = create_figure("worker", "utilisation (%)", integer_x=True)
    workers = dict.fromkeys(entry.worker for entry in entries if entry.worker)
    utilisations_pct = [
        100 * compute_worker_utilisation([entry for entry in entries if entry.worker == worker])
        for worker in workers
    ]
    axes.bar(np.arange(1, len(workers) + 1), utilisations_pct, color=COLOURS[0])
    axes.set(xlim=(0.3, len(workers) + 0.7), ylim=(0, 100))
    caption = f"Workers evaluated trees for {compute_worker_utilisation(entries):.0%} of the time."
    return Plot("Worker utilisation", figure, caption)
