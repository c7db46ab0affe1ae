"""Run a recipe of kind "judged": fine-tune a model on speech that may consist of real calls."""

from itertools import cycle
from typing import Any

from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.dataset import SpeechSegment, SpeechSplit
from evovox.bandwidth.training.evaluation_examples import (
    EvaluationExample,
    make_evaluation_example,
)
from evovox.bandwidth.training.fine_tuning.evolution import EvaluationSetup, fine_tune_model
from evovox.bandwidth.training.fine_tuning.recipe import FineTuningRecipe
from evovox.progress import Progress
from evovox.runs.run import Run, make_rng


def train_by_fine_tuning(
    recipe: FineTuningRecipe,
    initial_model: Model,
    split: SpeechSplit,
    setup: EvaluationSetup,
    run: Run,
    progress: Progress,
) -> tuple[Model, dict[str, Any]]:
    """Fine-tune `initial_model` on the speech in `split`, as `fine_tune_model` does.

    Returns:
        The evolved model if it is accepted, or else `initial_model`, and entries for the summary.
    """
    rng = make_rng(run.settings["seed"], "trials")
    channel_names = recipe.evolution.lines or (recipe.line,)

    def make_examples(segments: list[SpeechSegment]) -> list[EvaluationExample]:
        return [
            make_evaluation_example(segments[index], channel_name, recipe.output_rate, rng)
            for index, channel_name in zip(rng.permutation(len(segments)), cycle(channel_names))
        ]

    training, held_out = map(make_examples, split)
    evolved_model, result = fine_tune_model(
        initial_model, recipe.evolution, training, held_out, setup, run, progress
    )
    return evolved_model if result.is_accepted else initial_model, {"evolution": result}
