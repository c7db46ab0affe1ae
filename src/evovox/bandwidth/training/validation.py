"""Simulate calls, and score models on them through the runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.augmentation.channels import ChannelModel, get_channel_model
from evovox.bandwidth.arrays import expand
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.dataset import SpeechSegment, shuffle_by_speaker
from evovox.dsp.rates import FULLBAND_RATE, WIDEBAND_RATE
from evovox.dsp.resampling import resample
from evovox.metrics.spectral import Scores, average_scores, compute_missing_band_scores

ScoreFunction = Callable[[Floats, Floats], Scores]  # takes the reference and the output at 16 kHz
_MAX_WIDEBAND_CUTOFF_HZ = 6400  # above this, too little is missing to score at 16 kHz


@dataclass(frozen=True)
class SimulatedCall:
    """A speech segment after transmission through a channel model.

    Attributes:
        segment: The reference speech.
        samples: (samples,) at the rate of the channel and the level of the segment.
        channel_model: The channel, with its random parameters fixed.
    """

    segment: SpeechSegment
    samples: Floats
    channel_model: ChannelModel

    @property
    def reference_rate(self) -> int:
        """Return 16000 or 48000: the rate that covers everything that can be restored."""
        if self.segment.rate == WIDEBAND_RATE and self.channel_model.rate <= WIDEBAND_RATE:
            return WIDEBAND_RATE
        return FULLBAND_RATE

    def get_reference(self, rate: int) -> Floats:
        """Return the original speech at `rate` Hz."""
        return self.segment.to_waveform(rate)

    def resample_to(self, rate: int) -> Floats:
        """Return the baseline: the call resampled to `rate` Hz, as long as the reference."""
        return self._fit_length(resample(self.samples, self.channel_model.rate, rate), rate)

    def expand_to(self, model: Model, rate: int) -> Floats:
        """Return the call expanded by `model` to `rate` Hz, as long as the reference."""
        output = expand(self.samples, self.channel_model.rate, model=model, output_rate=rate)
        return self._fit_length(output, rate)

    def _fit_length(self, output: Floats, rate: int) -> Floats:
        length = int(len(self.segment.pcm) * rate / self.segment.rate + 0.5)
        return np.pad(output[:length], (0, max(length - len(output), 0)))


def simulate_call(segment: SpeechSegment, channel_name: str, rng: Rng) -> SimulatedCall:
    """Send `segment` through the named channel model, whose random parameters come from `rng`."""
    channel_model = get_channel_model(channel_name, rng, segment.bandwidth_hz)
    samples, gain = channel_model.transmit(segment.to_waveform(), segment.rate)
    return SimulatedCall(segment, samples / gain, channel_model)


def simulate_calls(
    segments: list[SpeechSegment], channel_names: Sequence[str], max_count: int, rng: Rng
) -> list[SimulatedCall]:
    """Simulate up to `max_count` calls, stratified by speaker, cycling through `channel_names`."""
    segments = shuffle_by_speaker(segments, rng)[:max_count]
    return [simulate_call(s, name, rng) for s, name in zip(segments, cycle(channel_names))]


def score_call(
    call: SimulatedCall, model: Model | None, score_functions: Sequence[ScoreFunction]
) -> Scores:
    """Score the expansion of one call against its reference.

    Args:
        call: The input and its reference.
        model: The model, or None for plain resampling.
        score_functions: Applied at 16 kHz, if the cutoff of the channel is below 6.4 kHz.

    Returns:
        Their scores and, if the reference rate is 48 kHz, the missing-band scores at that rate.
    """

    def render_signals(rate: int) -> tuple[Floats, Floats]:
        output = call.expand_to(model, rate) if model else call.resample_to(rate)
        return call.get_reference(rate), output

    scores: Scores = {}
    cutoff_hz = call.channel_model.high_hz
    if cutoff_hz < _MAX_WIDEBAND_CUTOFF_HZ:
        reference, output = render_signals(WIDEBAND_RATE)
        for compute_scores in score_functions:
            scores |= compute_scores(reference, output)
    if (rate := call.reference_rate) > WIDEBAND_RATE:
        bandwidth_hz = call.segment.bandwidth_hz
        scores |= compute_missing_band_scores(*render_signals(rate), rate, cutoff_hz, bandwidth_hz)
    return scores


def score_calls(
    calls: list[SimulatedCall], model: Model | None, score_functions: Sequence[ScoreFunction]
) -> Scores:
    """Return the mean of each score of `score_call` over `calls`."""
    return average_scores(score_call(call, model, score_functions) for call in calls)
