"""Sample channel inputs: speech in noise, interrupted by tones, modem signals or music."""

from dataclasses import dataclass, replace

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.augmentation.mixing import scale_noise, scale_to_rms
from evovox.augmentation.non_speech import generate_modem_signal, generate_signalling_tones
from evovox.bandwidth.training.background_sampler import BackgroundSampler
from evovox.bandwidth.training.dataset import NOMINAL_RMS
from evovox.bandwidth.training.speech_sampler import (
    AugmentationConfig,
    SpeechSampler,
    apply_random_equaliser,
    apply_random_room,
)
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_rms

FRAMES_PER_S = 100
# The maximum power that a model may add, relative to the input at that time.
SPEECH_CEILING_DB = 0  # marks frames that have no ceiling
_PAUSE_CEILING_DB = -15
_MUSIC_CEILING_DB = -45
_MODEM_CEILING_DB = -52  # the documented guarantee is -40 dB
_TONE_CEILING_DB = -62  # the documented guarantee is -50 dB
_PAUSE_BLOCK_FRAMES = 10
# Each is multiplied by `AugmentationConfig.tones_and_music`.
_MUSIC_PROBABILITY = 0.4
_MODEM_PROBABILITY = 0.25
_TONE_PROBABILITY = 0.4


@dataclass(frozen=True)
class AugmentedClip:
    """The input of a channel model, which is also the training target.

    Attributes:
        waveform: (samples,).
        rate: The sample rate in Hz.
        bandwidth_hz: The bandwidth of the speech.
        ceiling_db: (frames,) of 10 ms: the maximum added power, or `SPEECH_CEILING_DB`.
        speaker_index: The index of the speaker in the `SpeechSampler`.
        severity: From 0 for clean speech to 1 where noise or reverberation dominates.
    """

    waveform: Floats
    rate: int
    bandwidth_hz: float
    ceiling_db: Floats
    speaker_index: int = 0
    severity: float = 0.0


@dataclass(frozen=True)
class ClipSampler:
    """A sampler that mixes augmented speech with non-speech audio."""

    speech_sampler: SpeechSampler
    backgrounds: BackgroundSampler

    def sample_clip(
        self,
        duration_s: int,
        augmentation: AugmentationConfig,
        rng: Rng,
        min_bandwidth_hz: float = 0,
    ) -> AugmentedClip:
        """Call `SpeechSampler.sample_speech`, and then apply `noise` and `tones_and_music`."""
        speech = self.speech_sampler.sample_speech(duration_s, augmentation, rng, min_bandwidth_hz)
        rate = speech.rate
        # Lower than for noise: many clean recordings have slight reverberation, and the model
        # would learn to attenuate those too.
        severity = float(np.interp(speech.direct_to_reverberant_db, [0, 8], [0.6, 0]))
        ceiling_db = np.full(duration_s * FRAMES_PER_S, SPEECH_CEILING_DB, np.float32)
        clip = AugmentedClip(
            speech.waveform, rate, speech.bandwidth_hz, ceiling_db, speech.speaker_index, severity
        )
        if rng.random() < augmentation.noise:
            clip = _add_noise(clip, self.sample_noise(duration_s, rate, rng), rng)
        for probability, generate_waveform, duration_range_s, max_added_db in (
            (_MUSIC_PROBABILITY, self.backgrounds.sample_music, (3, 24), _MUSIC_CEILING_DB),
            (_MODEM_PROBABILITY, generate_modem_signal, (1.5, 8), _MODEM_CEILING_DB),
            (_TONE_PROBABILITY, generate_signalling_tones, (1.5, 5), _TONE_CEILING_DB),
        ):
            if rng.random() < probability * augmentation.tones_and_music:
                frame_count = int(min(rng.uniform(*duration_range_s), duration_s) * FRAMES_PER_S)
                waveform = generate_waveform(rng, frame_count * rate // FRAMES_PER_S, rate)
                clip = _overwrite_segment(clip, waveform, max_added_db, rng)
        return clip

    def sample_background(self, sample_count: int, rate: int, rng: Rng) -> Floats:
        """Return (sample_count,) of music or noise at `rate` Hz, 16 to 45 dB below speech."""
        if rng.random() < 0.55:
            waveform = self.backgrounds.sample_music(rng, sample_count, rate)
        else:
            waveform = self.backgrounds.sample_synthetic_noise(rng, sample_count, rate)
        return scale_noise(waveform, rng.uniform(16, 45), NOMINAL_RMS)

    def sample_noise(self, duration_s: int, rate: int, rng: Rng) -> Floats:
        """Return `duration_s` seconds of noise or babble at `rate` Hz, with unit power."""
        if rng.random() < 0.7:
            return self.backgrounds.sample_noise(rng, duration_s * rate, rate)
        talkers = [
            self.speech_sampler.sample_speech(duration_s, AugmentationConfig(), rng)
            for _ in range(rng.integers(4, 9))
        ]
        babble = np.sum([resample(t.waveform, t.rate, rate) for t in talkers], axis=0)
        babble = apply_random_room(babble, rate, rng.uniform(-10, 10), rng)
        return scale_to_rms(apply_random_equaliser(babble, rate, 3, rng), 1)


def _add_noise(clip: AugmentedClip, noise: Floats, rng: Rng) -> AugmentedClip:
    snr_db = rng.uniform(4, 32)
    noise = scale_noise(noise, snr_db, compute_rms(clip.waveform))
    severity = float(np.interp(snr_db, [14, 22], [1, 0]))
    blocks = clip.waveform.reshape(len(clip.ceiling_db) // _PAUSE_BLOCK_FRAMES, -1)
    # Every recording has faint noise, so only pauses in loud noise must remain narrowband.
    is_pause = np.mean(blocks**2, axis=1) < severity * 0.1 * compute_rms(noise) ** 2
    is_pause = np.repeat(is_pause, _PAUSE_BLOCK_FRAMES)
    return replace(
        clip,
        waveform=clip.waveform + noise,
        ceiling_db=np.where(is_pause, _PAUSE_CEILING_DB, clip.ceiling_db),
        severity=max(clip.severity, severity),
    )


def _overwrite_segment(
    clip: AugmentedClip, non_speech: Floats, max_added_db: float, rng: Rng
) -> AugmentedClip:
    frame_samples = clip.rate // FRAMES_PER_S
    frame_count = len(non_speech) // frame_samples
    first_frame = max(int(rng.uniform(-0.4, 1) * (len(clip.ceiling_db) - frame_count)), 0)
    non_speech = non_speech * NOMINAL_RMS * 10 ** rng.uniform(-0.5, 0.5)
    waveform = clip.waveform.copy()
    waveform[first_frame * frame_samples :][: len(non_speech)] = non_speech
    ceiling_db = clip.ceiling_db.copy()
    ceiling_db[first_frame : first_frame + frame_count] = max_added_db
    return replace(clip, waveform=waveform, ceiling_db=ceiling_db)
