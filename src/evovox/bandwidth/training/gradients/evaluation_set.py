"""Sample the evaluation examples for the fine-tuning stage of a hybrid recipe."""

from collections import Counter
from dataclasses import replace
from itertools import cycle

import numpy as np

from evovox.arrays import Rng
from evovox.audio.pcm import quantise
from evovox.augmentation.channels import is_telephone_channel
from evovox.augmentation.mixing import mix_at_snr
from evovox.bandwidth.training.dataset import SpeechSegment
from evovox.bandwidth.training.evaluation_examples import (
    EVALUATION_SEGMENT_S,
    EvaluationExample,
    make_evaluation_example,
)
from evovox.bandwidth.training.gradients.augmentation import ClipSampler
from evovox.bandwidth.training.gradients.recipe import HybridRecipe
from evovox.bandwidth.training.speech_sampler import get_speaker_weight
from evovox.dsp.rates import WIDEBAND_RATE

_SNR_RANGE_DB = (5, 20)


def sample_evaluation_examples(
    segments: list[SpeechSegment],
    max_count: int,
    recipe: HybridRecipe,
    clip_sampler: ClipSampler,
    rng: Rng,
) -> list[EvaluationExample]:
    """Sample segments without replacement, and send them through the recipe's telephone channels.

    Wider channels are skipped, because the metrics end at 8 kHz, where those lack little.

    Args:
        segments: The speech to sample from.
        max_count: The maximum number of examples.
        recipe: Supplies the speaker weights, the channel names and the probability of noise.
        clip_sampler: Supplies the noise.
        rng: The source of randomness.
    """
    segment_counts = Counter(segment.speaker for segment in segments)
    weights = np.array(
        [
            s.duration_s
            * get_speaker_weight(s.speaker, recipe.emphasis)
            / segment_counts[s.speaker]
            for s in segments
        ]
    )
    example_count = min(max_count, len(segments))
    indices = rng.choice(len(segments), example_count, replace=False, p=weights / weights.sum())
    channel_names = recipe.evolution.lines or (recipe.line,)
    channel_names = tuple("random" if name == "any" else name for name in channel_names)
    examples = []
    for index, channel_name in zip(indices, cycle(channel_names)):
        segment = segments[index]
        segment = replace(segment, pcm=segment.pcm[: round(EVALUATION_SEGMENT_S * segment.rate)])
        if rng.random() < recipe.evolution.noise:
            segment = _add_noise(segment, clip_sampler, rng)
        if is_telephone_channel(channel_name):
            examples.append(make_evaluation_example(segment, channel_name, WIDEBAND_RATE, rng))
    return examples


def _add_noise(segment: SpeechSegment, clip_sampler: ClipSampler, rng: Rng) -> SpeechSegment:
    speech = segment.to_waveform()
    noise = clip_sampler.sample_noise(int(np.ceil(segment.duration_s)), segment.rate, rng)
    mixture = mix_at_snr(speech, noise[: len(speech)], rng.uniform(*_SNR_RANGE_DB))
    return replace(segment, pcm=quantise(mixture, 16))
