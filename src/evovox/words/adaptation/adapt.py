"""The implementation of `evovox words adapt`: the loop of the paper's figure 10."""

from concurrent.futures import Future
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from evovox.arrays import Floats, Rng, Tensors
from evovox.audio.corpus import get_corpus_permissions
from evovox.augmentation.mixing import Scene
from evovox.config import find_recipe, read_recipe
from evovox.errors import InputError
from evovox.progress import NO_PROGRESS, Progress
from evovox.runs.executor_config import LOCAL_EXECUTOR, ExecutorConfig
from evovox.runs.run import Run, Stage, make_rng
from evovox.runs.workers import WorkerPool, start_workers
from evovox.storage import hash_arrays, select_by_prefix
from evovox.words.adaptation.learners import LEARNERS, AdaptationSplits
from evovox.words.adaptation.recipe import AdaptRecipe
from evovox.words.adaptation.simulation import (
    AdaptationContext,
    build_adapted_recogniser,
    build_scene_splits,
    evaluate_genome,
    simulate_examples,
)
from evovox.words.adaptation.summary import summarise_history
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.front_ends import SAMPLE_RATE
from evovox.words.recogniser import Recogniser, load_recogniser
from evovox.words.training.background import build_background_splits, load_user_background
from evovox.words.training.backprop import LabelledData
from evovox.words.training.corpus import Utterance, WordCorpus, load_word_corpus
from evovox.words.training.isolated import IsolatedSettings, train_isolated, trim_split
from evovox.words.training.spotter import train_spotter

RUN_KIND = "words adapt"
STAGE_NAME = "adaptation"
_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_INITIAL_MODEL_FILE = "start.safetensors"
_RECORDINGS_PER_TASK = 500
_STOPPING_STRIDE = 10  # every tenth training utterance is for early stopping
_HELD_OUT_RECORDING_RATIO = 0.1  # per training recording, for stopping and again for selection


def load_recipe(source: str | Path) -> AdaptRecipe:
    """Load a recipe, resolving its noise and response paths relative to its own directory.

    Args:
        source: "rooms", "spalanzani", or the path of a TOML file.

    Raises:
        InputError: The recipe does not exist or is invalid.
    """
    path = find_recipe(source, _RECIPE_DIRECTORY)
    recipe = read_recipe(path, AdaptRecipe)

    def resolve_path(name: str | None) -> str | None:
        return str(path.parent / name) if name and (path.parent / name).exists() else name

    environments = tuple(
        msgspec.structs.replace(e, noise=resolve_path(e.noise), responses=resolve_path(e.responses))
        for e in recipe.environments
    )
    return msgspec.structs.replace(recipe, environments=environments)


class _AdaptationStage(Stage):
    """A stage whose step is one generation of every method, on the same examples."""

    name = STAGE_NAME

    def __init__(
        self,
        recipe: AdaptRecipe,
        context: AdaptationContext,
        workers: WorkerPool[AdaptationContext],
    ) -> None:
        self._recipe = recipe
        self._workers = workers
        self.step_count = recipe.passes * len(recipe.environments) * recipe.generations
        self.progress_column = f"{recipe.methods[0]} best"
        recogniser = context.initial_recogniser
        self._learners = {
            method: LEARNERS[method](
                recipe,
                recogniser.config.network,
                recogniser.genome,
                make_rng(context.seed, "population"),
            )
            for method in recipe.methods
        }
        self._scenes = workers.map(build_scene_splits, enumerate(recipe.environments))
        self._cached_splits: tuple[int, AdaptationSplits] | None = None

    def run_step(self, index: int, rng: Rng) -> dict[str, Any]:
        episode, generation = divmod(index, self._recipe.generations)
        if self._cached_splits is None or self._cached_splits[0] != episode:
            self._cached_splits = episode, self._simulate_splits(episode)
        row: dict[str, Any] = {"visit": episode + 1}
        for method, learner in self._learners.items():
            accuracies, iterations = learner.run_generation(self._cached_splits[1], rng)
            row |= {
                f"{method} best": 100 * accuracies.max(),
                f"{method} mean": 100 * accuracies.mean(),
                f"{method} worst": 100 * accuracies.min(),
                f"{method} iterations best": iterations.min(),
                f"{method} iterations mean": iterations.mean(),
                f"{method} iterations worst": iterations.max(),
            }
        if generation == self._recipe.generations - 1:
            scenes = self._scenes[episode % len(self._scenes)]
            genomes = [None, *(learner.best_genome for learner in self._learners.values())]
            recording_count = self._recipe.recordings
            row["confusions"] = self._workers.map(evaluate_genome, genomes, scenes, recording_count)
        return row

    def build_recogniser(self) -> Recogniser:
        """Build the first method's recogniser, as it was last tested."""
        genome = self._learners[self._recipe.methods[0]].best_genome
        return self._workers.submit(
            build_adapted_recogniser, genome, self._scenes[-1].validation, self._recipe.recordings
        ).result()

    def state(self) -> Tensors:
        return {
            f"{method}.{key}": tensor
            for method, learner in self._learners.items()
            for key, tensor in learner.state().items()
        }

    def restore(self, state: Tensors) -> None:
        for method, learner in self._learners.items():
            learner.restore(select_by_prefix(state, f"{method}."))

    def _simulate_splits(self, episode: int) -> AdaptationSplits:
        def submit_tasks(split_name: str, scene: Scene, count: int) -> list[Future[Any]]:
            return [
                self._workers.submit(
                    simulate_examples,
                    split_name,
                    scene,
                    min(_RECORDINGS_PER_TASK, count - offset),
                    episode,
                    offset,
                )
                for offset in range(0, count, _RECORDINGS_PER_TASK)
            ]

        def collect_results(futures: list[Future[Any]]) -> LabelledData:
            results = (future.result() for future in futures)
            return LabelledData.from_inputs(*map(np.concatenate, zip(*results, strict=True)))

        scenes = self._scenes[episode % len(self._scenes)]
        count = self._recipe.recordings
        held_out_count = max(int(_HELD_OUT_RECORDING_RATIO * count), min(count, 300))
        futures_by_split = (
            submit_tasks("training", scenes.training, count),
            submit_tasks("stopping", scenes.validation, held_out_count),
            submit_tasks("selection", scenes.validation, held_out_count),
        )
        return AdaptationSplits(*map(collect_results, futures_by_split))


def adapt(
    corpus: str | PathLike[str],
    run_directory: str | PathLike[str],
    recipe: AdaptRecipe | str | Path = "rooms",
    *,
    model: Recogniser | str | PathLike[str] | None = None,
    background: str | PathLike[str] | None = None,
    seed: int = 0,
    compute: ExecutorConfig = LOCAL_EXECUTOR,
    progress: Progress = NO_PROGRESS,
) -> dict[str, Any]:
    """Run or resume an adaptation.

    Args:
        corpus: A directory of one-word recordings, with one subdirectory per speaker.
        run_directory: Receives the checkpoints, the history and `model.safetensors`.
        recipe: The settings, or an argument for `load_recipe`.
        model: The recogniser to adapt, or its path. By default, one is trained first.
        background: A file or directory of audio without the words, for a spotter to reject.
        seed: Seeds all randomness.
        compute: Where the workers run.
        progress: Receives progress updates.

    Returns:
        The run's summary, with the test accuracy of each method in `accuracy_pct`.

    Raises:
        InputError: An input is invalid, the corpus or the model has connected words, or
            `run_directory` holds a run with other settings or inputs.
    """
    directory = Path(run_directory)
    recipe = load_recipe(recipe) if isinstance(recipe, str | Path) else recipe
    recipe = _restore_legacy_recogniser_settings(recipe, directory)
    recogniser = load_recogniser(model) if isinstance(model, str | PathLike) else model
    environment_audio = [
        samples
        for environment in recipe.environments
        for recordings in environment.load_recordings(SAMPLE_RATE)
        for samples in recordings
    ]
    user_audio = load_user_background(Path(background)) if background else []
    settings = {
        "seed": seed,
        "recipe": recipe,
        "starting model": recogniser and hash_arrays([recogniser.genome]),
        "noise and rooms": hash_arrays(environment_audio),
        "background": hash_arrays(user_audio) if user_audio else None,
    }

    def load_corpus() -> WordCorpus:
        data = load_word_corpus(Path(corpus), progress, recogniser.words if recogniser else None)
        if data.is_connected or (recogniser and recogniser.is_connected):
            raise InputError(
                "Adaptation is for recognisers of isolated words, and needs one word in each "
                "recording."
            )
        _split_utterances(data)  # rejects a corpus that is too small before the run is created
        return data

    def list_inputs(data: WordCorpus) -> dict[str, Any]:
        return data.list_inputs() | {
            "the starting model": recogniser and _list_model_parts(recogniser),
            "the division of noise and rooms into files": list(map(len, environment_audio)),
            "the division of the background into files": list(map(len, user_audio)),
        }

    with Run.start_with_corpus(
        partial(get_corpus_permissions, Path(corpus), directory),
        directory,
        RUN_KIND,
        settings,
        load_corpus,
        WordCorpus.list_arrays,
        list_inputs=list_inputs,
    ) as (run, data):
        return run.final_summary or _run_adaptation(
            run, data, recipe, recogniser, user_audio, compute, progress
        )


def _list_model_parts(model: Recogniser) -> list[Any]:
    """List everything except the genome, in float32 as the model's file stores it."""
    arrays = [model.mean, model.scale, model.log_priors, model.timing]
    return [
        msgspec.json.encode(model.config),
        [np.asarray(array, np.float32) for array in arrays if array is not None],
        model.encoder and dict(model.encoder.tensors),
    ]


def _restore_legacy_recogniser_settings(recipe: AdaptRecipe, directory: Path) -> AdaptRecipe:
    """Keep the `[recogniser]` table of a 0.1.0 run, whose initial model used other defaults."""
    if not (directory / _INITIAL_MODEL_FILE).exists():
        return recipe
    run = Run(directory)
    if run.kind != RUN_KIND or "background" in run.settings:
        return recipe
    stored_recipe = msgspec.convert(run.settings["recipe"], AdaptRecipe)
    return msgspec.structs.replace(recipe, recogniser=stored_recipe.recogniser)


def _run_adaptation(
    run: Run,
    corpus: WordCorpus,
    recipe: AdaptRecipe,
    recogniser: Recogniser | None,
    user_audio: list[Floats],
    executor_config: ExecutorConfig,
    progress: Progress,
) -> dict[str, Any]:
    seed = run.settings["seed"]
    initial_model_path = run.directory / _INITIAL_MODEL_FILE
    if not initial_model_path.exists():
        recogniser = recogniser or _train_initial_recogniser(
            corpus, recipe.recogniser, user_audio, make_rng(seed, "start"), progress
        )
        recogniser.save(initial_model_path)
    recogniser = load_recogniser(initial_model_path)
    is_spotter = isinstance(recogniser.config.decoder, StreamingDecoder)
    backgrounds = build_background_splits(user_audio) if is_spotter else None
    context = AdaptationContext(recogniser, _split_utterances(corpus), seed, backgrounds)

    progress.start_task("Building rooms", None)
    with start_workers(executor_config, context) as workers:
        stage = _AdaptationStage(recipe, context, workers)
        history = run.run_stage(stage, progress)
        stage.build_recogniser().save(run.directory / "model.safetensors")
    shared_sources = {
        name
        for environment in recipe.environments
        for name in environment.list_shared_sources(SAMPLE_RATE)
    }
    return run.finish(
        summarise_history(recipe, history)
        | {"tested_on": "test takes" if corpus.split_by_recording().test else "selection takes"}
        | {"shared_with_training": sorted(shared_sources)}
    )


def _train_initial_recogniser(
    corpus: WordCorpus,
    settings: IsolatedSettings,
    user_audio: list[Floats],
    rng: Rng,
    progress: Progress,
) -> Recogniser:
    split = corpus.split_by_recording()
    if not settings.rejects:
        return train_isolated(corpus.words, split, settings, rng, progress)
    backgrounds = build_background_splits(user_audio)
    return train_spotter(corpus.words, split, backgrounds, settings, rng, progress).recogniser


def _split_utterances(corpus: WordCorpus) -> dict[str, list[Utterance]]:
    split = trim_split(corpus.split_by_recording())
    if (word := corpus.find_missing_word(split.training)) is not None:
        raise InputError(f"The corpus needs at least two examples of '{word}'.")
    training, stopping = split.training, split.validation
    if len(training) >= _STOPPING_STRIDE * len(corpus.words):
        stopping = training[::_STOPPING_STRIDE]
        training = [u for index, u in enumerate(training) if index % _STOPPING_STRIDE]
    return {
        "training": training,
        "stopping": stopping,
        "selection": split.validation,
        "test": split.test or split.validation,
    }
