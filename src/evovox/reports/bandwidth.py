"""The report of an `evovox evolve` run."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from evovox.arrays import Tensors
from evovox.audio.reading import read_audio
from evovox.bandwidth.arrays import expand
from evovox.bandwidth.model_file import Model, load_model
from evovox.bandwidth.training.evolve import Recipe, get_fine_tuning_result
from evovox.bandwidth.training.fine_tuning.evolution import FineTuningResult
from evovox.bandwidth.training.neuroevolution.recipe import ThesisRecipe
from evovox.bandwidth.training.neuroevolution.training import load_snapshot_models
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.resampling import resample
from evovox.evolution import Ga
from evovox.reports.expansion_plots import plot_control_points, plot_phone_spectra
from evovox.reports.page import Page, Player, Plot, Section, Table
from evovox.reports.plots import GREY, TEXT_COLOUR, add_legend, build_player, create_figure
from evovox.reports.population_plots import plot_diversity, plot_learning_curve, plot_trajectories
from evovox.reports.scores import (
    CONSTRAINT_LABELS,
    SCORE_DESCRIPTIONS,
    format_conclusion,
    tabulate_held_out_scores,
)
from evovox.runs.run import Run

# History column -> score name. The training batches mix conditions, so their errors have another
# scale and are not plotted with these.
_VALIDATION_COLUMNS = {"validation": "envelope_db", "validation_missing_db": "missing_db"}


def build_page(run: Run, title: str) -> Page:
    """Build the report of an `evovox evolve` run, with `title` as its heading."""
    stored_recipe = run.settings["recipe"]
    recipe: Any = msgspec.convert(stored_recipe, Recipe)
    summary = run.summary or {}
    history = run.get_history("evolution")
    is_thesis = isinstance(recipe, ThesisRecipe)
    metadata = {
        "Line": recipe.line,
        "Seed": str(run.settings["seed"]),
        "Method": stored_recipe["search"]["method"].upper() if is_thesis else stored_recipe["kind"],
    }
    if history:
        metadata |= {
            "Generations": str(len(history["best"])),
            "Evaluations": f"{history['evaluations'].sum():,}",
        }
    if summary:
        speech = summary["training"]
        metadata |= {
            "Weights": f"{summary['weights']:,}",
            "Speech": f"{speech['minutes']} min, {speech['speakers']} speakers",
        }
    baseline_scores = summary.get("validation", {}).get("resampled", {})
    phases = [run.get_history(name) for name in run.stage_names if name != "evolution"]
    learning_plots = list(_plot_gradient_training(phases, baseline_scores))
    if "gain" in history:
        learning_plots.append(_plot_metric_gain(history, get_fine_tuning_result(summary)))
    elif history:
        has_islands = is_thesis and isinstance(recipe.search, Ga)
        interval = recipe.search.migration.interval if has_islands else 1
        migrations = np.arange(interval, len(history["best"]), interval) + 0.5
        learning_plots += [
            plot_learning_curve(history, baseline_scores.get("objective")),
            plot_diversity(history, migrations),
        ]
    models = _load_models(run, recipe)
    players, example_plots = _build_example_blocks(run, models) if models else ([], [])
    sections = [
        *_build_result_sections(summary, recipe),
        Section(
            "A held-out example",
            players,
            "Press Play, then switch between the versions as it plays.",
        ),
        Section("Learning", learning_plots),
        Section("The search", plot_trajectories(history) if history else []),
        Section("The expander's output", example_plots),
    ]
    return Page(title, metadata, sections, conclusion=format_conclusion(summary))


def _build_result_sections(summary: dict[str, Any], recipe: Any) -> Iterator[Section]:
    if "validation" in summary:
        yield Section("Result", [tabulate_held_out_scores(summary)])
    if result := get_fine_tuning_result(summary):
        metric_table = Table(
            f"On {result.example_count} held-out calls ({result.minutes} minutes)",
            *result.format_table(),
            f"Judged by {result.metric_identity}. Higher is better.",
        )
        rows = [
            [CONSTRAINT_LABELS[name], f"{result.deltas[name]:+.2f}", f"{limit:g}"]
            for name, limit in msgspec.structs.asdict(recipe.evolution.limits).items()
            if name in result.deltas
        ]
        caption = "These constraints keep the model from raising the score with audible artefacts."
        constraint_table = Table("Limits", ["", "increase", "limit"], rows, caption)
        yield Section("Evolution against the judge", [metric_table, constraint_table])


def _plot_metric_gain(history: Tensors, result: FineTuningResult | None) -> Plot:
    generations = np.arange(1, len(history["gain"]) + 1)
    figure, axes = create_figure("generation", "gain in the judge's score", integer_x=True)
    axes.axhline(0, color=GREY, label="the starting model")
    if result:
        baseline_gain = result.resampled - result.before
        axes.axhline(
            baseline_gain, color=TEXT_COLOUR, linestyle="--", linewidth=1, label="plain resampling"
        )
    axes.plot(generations, history["gain"], ".-", label="population mean")
    axes.plot(generations, history["best_gain"], ".", label="best, after constraint penalties")
    add_legend(axes)
    return Plot("Evolution", figure, "Each generation is scored on different training calls.")


def _load_models(run: Run, recipe: Recipe) -> dict[str, Model]:
    """Return the run's models by label, oldest first. The last is the best so far."""
    models = {}
    if isinstance(recipe, ThesisRecipe) and run.stage_names:
        snapshots = load_snapshot_models(recipe, run.get_state("evolution"), "generation")
        models = {f"generation {generation}": model for generation, model in snapshots.items()}
    if (run.directory / "model.safetensors").exists():
        models = dict(list(models.items())[:-1]) | {"final model": load_model(run.directory)}
    return models


def _build_example_blocks(run: Run, models: dict[str, Model]) -> tuple[list[Player], list[Plot]]:
    """Return the player and the plots of the run's example call."""
    call, call_rate = read_audio(run.directory / "example-call.flac")
    call = call[:, 0]
    rate = run.settings["recipe"].get("output_rate", WIDEBAND_RATE)
    versions = {}
    if (original_path := run.directory / "example-original.flac").exists():  # not for a real call
        original, rate = read_audio(original_path)
        versions["Original"] = original[:, 0]
    versions["Telephone"] = resample(call, call_rate, rate)
    versions["Expanded"] = expand(call, call_rate, model=[*models.values()][-1], output_rate=rate)
    sample_count = min(map(len, versions.values()))
    versions = {label: samples[:sample_count] for label, samples in versions.items()}
    plots = [plot_control_points(models, call, call_rate)]
    if "Original" in versions:
        wideband_signals = (resample(samples, rate, WIDEBAND_RATE) for samples in versions.values())
        plots = plot_phone_spectra(*wideband_signals) + plots
    return [build_player(", ".join(versions).capitalize(), versions, rate)], plots


def _plot_gradient_training(
    phases: list[Tensors], baseline_scores: dict[str, float]
) -> Iterator[Plot]:
    if not phases:
        return
    columns = set.intersection(*map(set, phases))
    history = {column: np.concatenate([phase[column] for phase in phases]) for column in columns}
    rounds = np.arange(1, len(history["loss"]) + 1)
    figure, axes = create_figure("round", "loss", integer_x=True)
    axes.plot(rounds, history["loss"], ".-")
    yield Plot("Gradient training", figure, "The training loss. Lower is better.")
    for column, score_name in _VALIDATION_COLUMNS.items():
        if column not in columns:
            continue
        label, definition, _ = SCORE_DESCRIPTIONS[score_name]
        figure, axes = create_figure("round", label.lower().replace("db", "dB"), integer_x=True)
        axes.plot(rounds, history[column], ".-", label="the model")
        if (baseline := baseline_scores.get(score_name)) is not None:
            axes.axhline(baseline, color=TEXT_COLOUR, linestyle="--", label="plain resampling")
        add_legend(axes)
        yield Plot(f"{label} on held-out calls", figure, f"This is {definition}. Lower is better.")
