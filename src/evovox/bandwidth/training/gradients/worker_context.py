"""The data and the tasks of the workers in a hybrid run. This module must not import JAX."""

from collections.abc import Sequence
from dataclasses import dataclass

from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.gradients.examples import TrainingExamples, TrainingExampleSampler
from evovox.bandwidth.training.speech_sampler import AugmentationConfig
from evovox.bandwidth.training.validation import SimulatedCall, score_call
from evovox.metrics.perceptual import compute_pesq, compute_visqol
from evovox.metrics.spectral import Scores, compute_envelope_scores

_SCORE_FUNCTIONS = (compute_envelope_scores, compute_pesq, compute_visqol)


@dataclass(frozen=True)
class GradientWorkerContext:
    """The data that each worker receives once. The methods are the tasks."""

    example_sampler: TrainingExampleSampler
    validation_calls: list[SimulatedCall]

    def sample_examples(
        self, seed: tuple[int, ...], call_count: int, augmentation: AugmentationConfig
    ) -> TrainingExamples:
        """Call `TrainingExampleSampler.sample_examples`."""
        return self.example_sampler.sample_examples(seed, call_count, augmentation)

    def score_calls(self, call_indices: Sequence[int], model: Model | None) -> list[Scores]:
        """Score `model`, or plain resampling if it is None, on each of these validation calls."""
        return [score_call(self.validation_calls[i], model, _SCORE_FUNCTIONS) for i in call_indices]
