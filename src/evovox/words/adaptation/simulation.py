"""The tasks of an adaptation's workers: building scenes, simulating examples, and testing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.augmentation.environments import Environment, SceneSplits
from evovox.augmentation.mixing import Scene
from evovox.runs.run import make_rng
from evovox.words.front_ends import SAMPLE_RATE
from evovox.words.recogniser import Recogniser
from evovox.words.training.augmentation import RecordingSimulator, concatenate_examples
from evovox.words.training.background import BackgroundAudio
from evovox.words.training.corpus import Utterance
from evovox.words.training.endpoints import locate_isolated_words
from evovox.words.training.examples import simulate_isolated_examples, simulate_word_recording
from evovox.words.training.labelled_audio import LabelledAudio
from evovox.words.training.thresholds import calibrate_thresholds, evaluate_spotter

_MAX_TEST_RECORDINGS = 600
# A spotter's amounts per requested recording:
_WORD_RATIO = 0.7
_HARD_NEGATIVE_RATIO = 0.15
_BACKGROUND_RATIO_S = 0.15
_CALIBRATION_WORD_RATIO = 0.04
_CALIBRATION_BACKGROUND_RATIO_S = 0.3
_EXAMPLES_PER_RECORDING = 5
# Recordings in the target scene per recording in a generic one, where the spotter must still work:
_WORD_SCENE_WEIGHT = 4
_NEGATIVE_SCENE_WEIGHT = 1


@dataclass(frozen=True)
class AdaptationContext:
    """The data that every worker holds.

    Attributes:
        initial_recogniser: The unadapted recogniser.
        utterances: Trimmed utterances by split name: "training", "stopping", "selection", "test".
        seed: The run's seed.
        backgrounds: A spotter's training and held-out background; None for other recognisers.
    """

    initial_recogniser: Recogniser
    utterances: dict[str, list[Utterance]]
    seed: int
    backgrounds: tuple[BackgroundAudio, BackgroundAudio] | None = None

    def create_simulator(
        self, split_name: str, scene: Scene, scene_weight: int
    ) -> RecordingSimulator:
        """Create a spotter's simulator that uses `scene` `scene_weight` times per generic scene."""
        assert self.backgrounds
        index = 0 if split_name == "training" else 1
        generic_scenes = self._generic_scenes[index]
        scenes = generic_scenes + [scene] * scene_weight * len(generic_scenes)
        recordings = self._labelled_audio[split_name]
        return RecordingSimulator(
            self.initial_recogniser, recordings, self.backgrounds[index], scenes
        )

    @cached_property
    def _labelled_audio(self) -> dict[str, list[LabelledAudio]]:
        return {name: locate_isolated_words(subset) for name, subset in self.utterances.items()}

    @cached_property
    def _generic_scenes(self) -> list[list[Scene]]:
        rng = make_rng(self.seed, "elsewhere")
        return [background.sample_scenes(rng) for background in self.backgrounds or ()]


def build_scene_splits(
    context: AdaptationContext, indexed_environment: tuple[int, Environment]
) -> SceneSplits:
    """Build the scenes of an environment, seeded by its index in the recipe."""
    index, environment = indexed_environment
    return environment.build_scenes(SAMPLE_RATE, make_rng(context.seed, "rooms", index))


def simulate_examples(
    context: AdaptationContext, split_name: str, scene: Scene, recording_count: int, *rng_keys: int
) -> tuple[Floats, Ints]:
    """Simulate recordings, and extract the network's examples.

    Args:
        context: The worker's data.
        split_name: The key of `context.utterances`.
        scene: The acoustic conditions.
        recording_count: The number of recordings.
        *rng_keys: Select the random stream, together with `split_name`.

    Returns:
        (examples, inputs) Normalised inputs, and their (examples,) labels.
    """
    recogniser = context.initial_recogniser
    rng = make_rng(context.seed, split_name, *rng_keys)
    if context.backgrounds:
        inputs, labels = _simulate_spotter_examples(
            context, split_name, scene, recording_count, rng
        )
    else:
        inputs, labels = simulate_isolated_examples(
            recogniser.config, context.utterances[split_name], scene, recording_count, rng
        )
    return recogniser.normalise_inputs(inputs), labels


def _simulate_spotter_examples(
    context: AdaptationContext, split_name: str, scene: Scene, recording_count: int, rng: Rng
) -> tuple[Floats, Ints]:
    positives = context.create_simulator(split_name, scene, _WORD_SCENE_WEIGHT)
    negatives = context.create_simulator(split_name, scene, _NEGATIVE_SCENE_WEIGHT)
    recordings = [
        *positives.simulate_words(int(_WORD_RATIO * recording_count), rng),
        *negatives.simulate_hard_negatives(int(_HARD_NEGATIVE_RATIO * recording_count), rng),
        *negatives.simulate_background(_BACKGROUND_RATIO_S * recording_count, rng),
    ]
    inputs, labels, _ = concatenate_examples(positives.sample_examples(x, rng) for x in recordings)
    # A constant number of examples avoids recompiling the training in every episode.
    rows = np.resize(rng.permutation(len(labels)), _EXAMPLES_PER_RECORDING * recording_count)
    return inputs[rows], labels[rows]


def build_adapted_recogniser(
    context: AdaptationContext, genome: Floats, scene: Scene, recording_count: int
) -> Recogniser:
    """Return the initial recogniser with the weights `genome`.

    A spotter's thresholds are recalibrated, in `scene` and in generic scenes, on an amount of audio
    proportional to `recording_count`.
    """
    recogniser = replace(context.initial_recogniser, genome=genome)
    if not context.backgrounds:
        return recogniser
    rng = make_rng(context.seed, "thresholds")
    simulator = context.create_simulator("selection", scene, _NEGATIVE_SCENE_WEIGHT)
    words = simulator.simulate_words(int(_CALIBRATION_WORD_RATIO * recording_count) + 1, rng)
    background = simulator.simulate_background(
        _CALIBRATION_BACKGROUND_RATIO_S * recording_count, rng
    )
    return calibrate_thresholds(recogniser, evaluate_spotter(recogniser, words, background))


def evaluate_genome(
    context: AdaptationContext, genome: Floats | None, scenes: SceneSplits, recording_count: int
) -> Ints:
    """Return the confusion matrix on `scenes.test` of `build_adapted_recogniser`'s result.

    If `genome` is None, evaluate the unadapted recogniser.
    """
    recogniser = context.initial_recogniser
    if genome is not None:
        recogniser = build_adapted_recogniser(context, genome, scenes.validation, recording_count)
    return compute_confusion_matrix(context, recogniser, scenes.test)


def compute_confusion_matrix(
    context: AdaptationContext, recogniser: Recogniser, scene: Scene
) -> Ints:
    """Recognise simulated recordings of the test utterances in `scene`.

    Every call simulates the same recordings, so passes and methods are comparable.

    Returns:
        (words, words + 1) Counts by spoken and recognised word. The last column counts rejections.
    """
    utterances = context.utterances["test"]
    rng = make_rng(context.seed, "test")
    counts = np.zeros((len(recogniser.words), len(recogniser.words) + 1), np.int32)
    recording_count = min(_MAX_TEST_RECORDINGS, 10 * len(utterances))
    for index in np.resize(rng.permutation(len(utterances)), recording_count):
        samples, _ = simulate_word_recording(utterances[index].samples, scene, rng)
        detections = recogniser.decode_samples(samples)
        counts[utterances[index].words[0], detections[0].word_index if detections else -1] += 1
    return counts
