"""Plots of a population over its generations (thesis 5.1), for any method and any task."""

import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.reports.page import Plot
from evovox.reports.plots import (
    COLOURS,
    GREY,
    TEXT_COLOUR,
    add_colour_bar,
    add_legend,
    create_figure,
    draw_event_lines,
)

_MAX_PLOTTED_COMPONENTS = 30


def plot_learning_curve(history: Tensors, baseline: float | None) -> Plot:
    """Plot the mean, the best and the validation objective of each generation.

    Args:
        history: The columns of an evolution stage.
        baseline: The objective value of plain resampling, if known.
    """
    figure, axes = create_figure("generation", "objective", integer_x=True)
    generations = np.arange(1, len(history["best"]) + 1)
    axes.plot(generations, history["mean"], color=GREY, linewidth=0.9, label="population mean")
    axes.plot(generations, history["best"], linewidth=1.1, label="best")
    if "validation" in history:
        is_validated = ~np.isnan(history["validation"])
        axes.plot(
            generations[is_validated],
            history["validation"][is_validated],
            "o-",
            markersize=3,
            label="best, on held-out speakers",
        )
    if baseline:
        axes.axhline(
            baseline, color=TEXT_COLOUR, linestyle="--", linewidth=1, label="plain resampling"
        )
    axes.set_ylim(bottom=0)
    add_legend(axes)
    caption = (
        "Lower is better. Each generation is scored on different speech, so its best can rise."
    )
    return Plot("Learning curve", figure, caption)


def plot_trajectories(history: Tensors) -> list[Plot]:
    """Plot the genomes in their first two principal components.

    Args:
        history: The columns of an evolution stage. Its "population" has the shape
            (snapshot_count, individual_count, gene_count), with at least two genes.

    Returns:
        Plots of all individuals, of the best individual, and of the explained variance.
    """
    population = history["population"].astype(float)
    generations = history["snapshot"][:, 0] + 1
    genomes = population.reshape(-1, population.shape[-1])
    mean_genome = genomes.mean(axis=0)
    variances, eigenvectors = np.linalg.eigh(np.cov(genomes.T))  # in ascending order
    variance_ratios = variances[::-1] / max(variances.sum(), 1e-30)
    projection = eigenvectors[:, ::-1][:, :2]
    x_label, y_label = (
        f"component {index + 1} ({variance_ratios[index]:.0%} of the variance)" for index in (0, 1)
    )

    population_figure, axes = create_figure(x_label, y_label)
    x, y = ((genomes - mean_genome) @ projection).T
    colours = generations.repeat(population.shape[1])
    add_colour_bar(population_figure, axes.scatter(x, y, 3, colours, linewidths=0), "generation")

    best_figure, axes = create_figure(x_label, y_label)
    x, y = ((history["leader"] - mean_genome) @ projection).T
    axes.plot(x, y, color=GREY, linewidth=0.5, zorder=1)
    add_colour_bar(best_figure, axes.scatter(x, y, 12, generations, linewidths=0), "generation")

    variance_figure, axes = create_figure("principal component", "variance (%)", integer_x=True)
    variances_pct = 100 * variance_ratios[:_MAX_PLOTTED_COMPONENTS]
    bar_colours = [COLOURS[0]] * 2 + [GREY] * (len(variances_pct) - 2)
    axes.bar(np.arange(1, len(variances_pct) + 1), variances_pct, color=bar_colours)
    return [
        Plot(
            "The population's path",
            population_figure,
            "Every genome, in the first two principal components.",
        ),
        Plot("The best individual's path", best_figure, "In the same two components."),
        Plot(
            "Explained variance",
            variance_figure,
            f"The two plotted components explain {variance_ratios[:2].sum():.0%} of the variance.",
        ),
    ]


def plot_diversity(history: Tensors, migrations: Floats) -> Plot:
    """Plot the dispersion of the genes within and between islands.

    Args:
        history: The columns of an evolution stage.
        migrations: The generations to mark as migrations, if there are several islands.
    """
    figure, axes = create_figure("generation", "dispersion of the genes", integer_x=True)
    generations = history["snapshot"][:, 0] + 1
    dispersions = history["island_spread"]
    has_islands = dispersions.shape[1] > 1
    label = "within islands" if has_islands else "population"
    axes.plot(generations, dispersions.mean(axis=1), linewidth=1.2, label=label)
    caption = "The distance of the individuals' genes from their mean."
    if has_islands:
        axes.plot(generations, history["between_islands"], linewidth=1.2, label="between islands")
        if len(migrations):
            draw_event_lines(axes, migrations, "migration")
            caption += " Islands diverge, and each migration mixes them."
    axes.set_ylim(bottom=0)
    add_legend(axes)
    return Plot("Islands and migration" if has_islands else "Diversity", figure, caption)
