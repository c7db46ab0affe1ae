"""Generate training examples: send a clip through a channel, and trace the runtime on it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import signal

from evovox.arrays import Array, Floats, Rng
from evovox.augmentation.channels import ChannelModel, get_channel_model
from evovox.bandwidth.detector.hysteresis import MAX_TELEPHONE_CUTOFF_HZ
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.models.telephone.low_band import LOW_BAND_BIN_COUNT
from evovox.bandwidth.training.gradients.augmentation import (
    FRAMES_PER_S,
    AugmentedClip,
    ClipSampler,
)
from evovox.bandwidth.training.losses.band_analysis import (
    DECIMATION_FACTOR,
    BandAnalysis,
    compute_top_band_powers,
    find_active_hops,
    get_long_analysis,
    get_short_analysis,
)
from evovox.bandwidth.training.speech_sampler import AugmentationConfig
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.bandwidth.training.trainer_config import concatenate_examples
from evovox.dsp.rates import FULLBAND_RATE, WIDEBAND_RATE
from evovox.dsp.resampling import resample

_FRAMES_PER_CLIP = 400
CLIPS_PER_CALL = 2  # the second clip starts with the state of the feature extractor warmed up
CALL_DURATION_S = CLIPS_PER_CALL * _FRAMES_PER_CLIP // FRAMES_PER_S
STORAGE_GAIN = 256  # keeps quiet passages within the range of float16
_PASSTHROUGH_CEILING_DB = -40  # below this ceiling, the target is the input itself
_PACKETS_PER_S = 50
_CUTOFF_LOG_STD = 0.02  # the relative error of the bandwidth detector
_MIN_BANDWIDTH_HZ = 7000


class TrainingExamples(NamedTuple):
    """A batch of 4 s clips. Runtime frame t is centred on sample 160 t at 16 kHz.

    "Short", "long" and "top" are band powers of shape (clips, analysis frames, bands), as defined
    in `band_analysis`.

    Attributes:
        features: (clips, frames, features), not normalised.
        initial_controls: (clips, frames, gain controls) of the initial model.
        excitation_level: (clips, frames, 1) of the high band, times `STORAGE_GAIN`.
        low_excitation: (clips, frames, 2 * bins) of real and imaginary parts, times `STORAGE_GAIN`.
        input_low: (clips, samples) of the input at 2 kHz, times `STORAGE_GAIN`.
        input_short: The input, without the bins that `input_low` represents.
        input_long: The same, in the long analysis.
        input_top: The input above 8 kHz.
        target_short: The target, in the short analysis.
        target_long: The target, in the long analysis.
        target_top: The target above 8 kHz.
        is_active: (clips, hops of the long analysis): the voice activity according to ViSQOL.
        ceiling_db: (clips, short frames): the maximum added power, relative to the input.
        cutoff_hz: (clips,): the cutoff that the runtime was given.
        bandwidth_hz: (clips,): the bandwidth of the target.
        speaker_index: (clips,).
        severity: (clips,) in [0, 1]: the strength of the noise and the reverberation.
    """

    features: Array
    initial_controls: Array
    excitation_level: Array
    low_excitation: Array
    input_low: Array
    input_short: Array
    input_long: Array
    input_top: Array
    target_short: Array
    target_long: Array
    target_top: Array
    is_active: Array
    ceiling_db: Array
    cutoff_hz: Array
    bandwidth_hz: Array
    speaker_index: Array
    severity: Array


@dataclass(frozen=True)
class TrainingExampleSampler:
    """A deterministic generator of training examples.

    Attributes:
        clip_sampler: Supplies the channel inputs.
        model: The model whose features, excitation and controls are traced.
        channel_name: The name of the channel model.
    """

    clip_sampler: ClipSampler
    model: Model
    channel_name: str

    def sample_examples(
        self, seed: tuple[int, ...], call_count: int, augmentation: AugmentationConfig
    ) -> TrainingExamples:
        """Return `call_count * CLIPS_PER_CALL` clips, which depend only on the arguments."""
        rng = np.random.default_rng(seed)
        return concatenate_examples(
            [self._sample_call(augmentation, rng) for _ in range(call_count)]
        )

    def _sample_call(self, augmentation: AugmentationConfig, rng: Rng) -> TrainingExamples:
        max_bandwidth_hz = self.clip_sampler.speech_sampler.max_bandwidth_hz
        channel_model = get_channel_model(self.channel_name, rng, max_bandwidth_hz)
        min_bandwidth_hz = max(1.3 * channel_model.high_hz, _MIN_BANDWIDTH_HZ)
        clip = self.clip_sampler.sample_clip(CALL_DURATION_S, augmentation, rng, min_bandwidth_hz)
        samples, gain = channel_model.transmit(clip.waveform, clip.rate)
        samples = samples / gain
        rate = channel_model.rate
        if rng.random() < augmentation.packet_loss:
            samples, clip = _drop_packets(samples, clip, rng)
        if rng.random() < augmentation.bed:
            background = self.clip_sampler.sample_background(len(clip.waveform), clip.rate, rng)
            samples = resample(samples, rate, clip.rate) + background
            rate = clip.rate
            clip = replace(clip, waveform=clip.waveform + background)
        cutoff_hz = _sample_detected_cutoff_hz(channel_model, rng)
        return extract_examples(self.model, clip, samples, rate, cutoff_hz)


def extract_examples(
    model: Model, clip: AugmentedClip, samples: Floats, rate: int, cutoff_hz: float
) -> TrainingExamples:
    """Analyse one call, and split it into `CLIPS_PER_CALL` examples.

    Args:
        model: The model whose features, excitation and controls are traced.
        clip: The target, `CALL_DURATION_S` long.
        samples: The band-limited version of `clip`, at the same level.
        rate: The rate of `samples` in Hz.
        cutoff_hz: The cutoff to give to the runtime.
    """
    region_names = "features", "controls", "excitation_level", "excitation"
    traces = trace_runtime(
        model, samples, *region_names, rate=rate, cutoff_hz=cutoff_hz, strength=0
    )
    features, controls, excitation_level, excitation = (
        traces[name][: CLIPS_PER_CALL * _FRAMES_PER_CLIP] for name in region_names
    )
    wideband_input = traces["output"]
    low_input = signal.resample_poly(wideband_input * STORAGE_GAIN, 1, DECIMATION_FACTOR)
    frame_samples = WIDEBAND_RATE // FRAMES_PER_S
    is_passthrough = np.repeat(clip.ceiling_db < _PASSTHROUGH_CEILING_DB, frame_samples)
    target = resample(clip.waveform, clip.rate, WIDEBAND_RATE)
    target = np.where(is_passthrough, wideband_input, target)
    short = get_short_analysis()
    long = get_long_analysis()
    frame_centres = np.arange(short.hop_size, _FRAMES_PER_CLIP * frame_samples, short.hop_size)
    top_rate = FULLBAND_RATE if rate % 125 else rate  # a hop must be an integer number of samples
    return TrainingExamples(
        features=_split_clips(features, "f2"),
        initial_controls=_split_clips(controls[:, : model.config.shaping.size], "f2"),
        excitation_level=_split_clips(excitation_level * STORAGE_GAIN, "f2"),
        low_excitation=_split_clips(excitation[:, -2 * LOW_BAND_BIN_COUNT :] * STORAGE_GAIN, "f2"),
        input_low=_split_clips(low_input, "f2"),
        input_short=_analyse_clips(short, wideband_input, short.split_bin),
        input_long=_analyse_clips(long, wideband_input, long.split_bin),
        input_top=compute_top_band_powers(
            _split_clips(resample(samples, rate, top_rate)), top_rate
        ),
        target_short=_analyse_clips(short, target),
        target_long=_analyse_clips(long, target),
        target_top=compute_top_band_powers(_split_clips(clip.waveform), clip.rate),
        is_active=np.stack(list(map(find_active_hops, _split_clips(target)))),
        ceiling_db=_split_clips(clip.ceiling_db)[:, frame_centres // frame_samples],
        cutoff_hz=np.full(CLIPS_PER_CALL, cutoff_hz, np.float32),
        bandwidth_hz=np.full(CLIPS_PER_CALL, clip.bandwidth_hz, np.float32),
        speaker_index=np.full(CLIPS_PER_CALL, clip.speaker_index, np.int32),
        severity=np.full(CLIPS_PER_CALL, clip.severity, np.float32),
    )


def _sample_detected_cutoff_hz(channel_model: ChannelModel, rng: Rng) -> float:
    if channel_model.high_hz <= MAX_TELEPHONE_CUTOFF_HZ:
        return NARROWBAND_LIMIT_HZ
    cutoff_hz = channel_model.high_hz * rng.lognormal(0, _CUTOFF_LOG_STD)
    return min(cutoff_hz, 0.4875 * channel_model.rate)


def _drop_packets(samples: Floats, clip: AugmentedClip, rng: Rng) -> tuple[Floats, AugmentedClip]:
    """Mute the same random packets in the input and in the target."""
    packet_count = CALL_DURATION_S * _PACKETS_PER_S
    is_received = rng.random(packet_count + 1) > rng.uniform(0.01, 0.06)
    phase = rng.random()

    def make_mask(length: int) -> Array:
        return is_received[(np.arange(length) * (packet_count / length) + phase).astype(int)]

    # The target fades, so that the model does not learn to expand the clicks at a gap's edges.
    window = np.hanning(clip.rate // 250 + 1)
    smooth_mask = signal.oaconvolve(make_mask(len(clip.waveform)), window / window.sum(), "same")
    target = (clip.waveform * smooth_mask).astype(np.float32)
    return samples * make_mask(len(samples)), replace(clip, waveform=target)


def _analyse_clips(analysis: BandAnalysis, samples: Floats, first_bin: int = 0) -> Floats:
    return np.stack([analysis.compute_band_powers(x, first_bin) for x in _split_clips(samples)])


def _split_clips(array: Array, dtype: str = "f4") -> Array:
    return np.stack(np.split(array, CLIPS_PER_CALL)).astype(dtype)
