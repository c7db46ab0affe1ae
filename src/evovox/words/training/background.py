"""The audio that a spotter learns to reject: packaged speech and sounds, and the user's."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.augmentation import non_speech
from evovox.augmentation.mixing import Scene, sample_excerpt, scale_to_rms
from evovox.augmentation.noise import NOISE_GENERATORS, load_noise_recordings
from evovox.words.front_ends import SAMPLE_RATE
from evovox.words.training.examples import sample_quiet_scene

BACKGROUND_SPEECH_BIT_RATE = 6500  # of data/talk.opus, in bit/s
_DATA_DIRECTORY = Path(__file__).parents[1] / "data"
_HELD_OUT_FRACTION = 0.2  # the end of each recording; the packaged speech has other speakers there
_MAX_USER_AUDIO_S = 2 * 3600
_MAX_USER_AUDIO_PROBABILITY = 0.4
_AMPLE_USER_AUDIO_S = 120  # at which that probability is reached
_NON_SPEECH_PROBABILITY = 0.15
_NOISE_SAMPLES = 3 * SAMPLE_RATE
_MICROPHONE_TAPS = 48  # on each side


@dataclass(frozen=True)
class BackgroundAudio:
    """Concatenated 8 kHz recordings without the words, at about unit power.

    Attributes:
        speech: (n,) The packaged speech.
        sounds: (n,) The packaged non-speech sounds.
        user_audio: (n,) The user's recordings. It may be empty.
    """

    speech: Floats
    sounds: Floats
    user_audio: Floats

    def sample_audio(self, sample_count: int, rng: Rng) -> Floats:
        """Sample a (sample_count,) excerpt from one of the three sources."""
        user_weight = min(np.sqrt(len(self.user_audio) / SAMPLE_RATE / _AMPLE_USER_AUDIO_S), 1)
        if rng.random() < _MAX_USER_AUDIO_PROBABILITY * user_weight:
            source = self.user_audio
        else:
            source = self.sounds if rng.random() < _NON_SPEECH_PROBABILITY else self.speech
        return sample_excerpt(source, sample_count, rng)

    def sample_scenes(self, rng: Rng) -> list[Scene]:
        """Sample a quiet scene and a noisy one, each with random microphones."""

        def sample_noises(source: Floats, count: int) -> list[Floats]:
            return [sample_excerpt(source, _NOISE_SAMPLES, rng) for _ in range(count)]

        generators = [
            *[non_speech.generate_coloured_noise] * 8,
            non_speech.generate_music,
            non_speech.generate_hum,
            *NOISE_GENERATORS.values(),
        ]
        noises = [generate(rng, _NOISE_SAMPLES, SAMPLE_RATE) for generate in generators * 3]
        noises += sample_noises(self.sounds, 24)
        noises += [np.sum(sample_noises(self.speech, 8), axis=0) for _ in range(12)]  # babble
        noises += sample_noises(self.user_audio, 40 if len(self.user_audio) else 0)
        noises = [scale_to_rms(noise, 1).astype(np.float32) for noise in noises]
        responses: list[Floats] = [
            non_speech.generate_diffuse_response(
                rng, SAMPLE_RATE, rng.uniform(0.1, 0.8), rng.uniform(-6, 12)
            ).astype(np.float32)
            for _ in range(32)
        ]
        responses += [np.ones(1, np.float32)] * 32
        return [
            replace(
                scene, responses=[_apply_random_microphone(x, rng) for x in scene.responses * 4]
            )
            for scene in (sample_quiet_scene(rng), Scene(responses, noises, (3, 25)))
        ]


def _apply_random_microphone(response: Floats, rng: Rng) -> Floats:
    frequencies_hz = np.geomspace(80, SAMPLE_RATE / 2, 9)
    tilt_db = rng.normal(0, 2) * np.log2(frequencies_hz / 700)
    ripple_db = rng.normal(0, rng.uniform(0, 6), len(frequencies_hz))
    return non_speech.apply_frequency_response(
        np.pad(response, _MICROPHONE_TAPS), SAMPLE_RATE, frequencies_hz, tilt_db + ripple_db
    )


def load_user_background(source: Path) -> list[Floats]:
    """Load up to two hours of 8 kHz audio from a file or a directory, as one array per file."""
    return load_noise_recordings(source, SAMPLE_RATE, _MAX_USER_AUDIO_S)


def build_background_splits(user_audio: list[Floats]) -> tuple[BackgroundAudio, BackgroundAudio]:
    """Divide the packaged audio and `user_audio` into a training and a held-out background."""
    sources = (
        _load_packaged_audio("talk.opus"),
        _load_packaged_audio("sounds.opus"),
        user_audio or [np.zeros(0, np.float32)],
    )
    training, held_out = zip(*map(_split_recordings, sources), strict=True)
    return BackgroundAudio(*training), BackgroundAudio(*held_out)


def _split_recordings(recordings: list[Floats]) -> tuple[Floats, Floats]:
    pairs = [np.split(x, [int((1 - _HELD_OUT_FRACTION) * len(x))]) for x in recordings]
    training, held_out = map(np.concatenate, zip(*pairs, strict=True))
    return training, held_out


@cache
def _load_packaged_audio(file_name: str) -> list[Floats]:
    return load_noise_recordings(_DATA_DIRECTORY / file_name, SAMPLE_RATE, np.inf)
