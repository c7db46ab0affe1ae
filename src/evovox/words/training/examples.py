"""Basic augmentation of word recordings, and the examples of an `IsolatedDecoder`."""

from collections.abc import Sequence

import numpy as np
import soxr

from evovox.arrays import Floats, Ints, Rng
from evovox.augmentation.mixing import Scene
from evovox.augmentation.non_speech import generate_coloured_noise, generate_diffuse_response
from evovox.words.decoders.isolated import IsolatedDecoder, find_word_centre
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, compute_frame_powers, normalise_level
from evovox.words.recogniser import RecogniserConfig
from evovox.words.training.corpus import Utterance

MAX_MARGIN_SAMPLES = int(0.6 * SAMPLE_RATE)  # of noise on each side of a simulated word
_SPEECH_RANGE_DB = 35  # below the loudest frame
_EXAMPLES_PER_RECORDING = 3
_JITTER_FRAMES = 6
_NOISE_ONLY_PROBABILITY = 0.08


def sample_quiet_scene(rng: Rng) -> Scene:
    """Sample the conditions of a clean recording: faint noise or hum, and at most a small room."""
    rooms = [
        generate_diffuse_response(rng, SAMPLE_RATE, rng.uniform(0.1, 0.4), rng.uniform(5, 20))
        for _ in range(8)
    ]
    noises = [generate_coloured_noise(rng, 2 * SAMPLE_RATE, SAMPLE_RATE) for _ in range(24)]
    noises += [rng.standard_normal(2 * SAMPLE_RATE) for _ in range(3)]
    noises += [
        np.sin(2 * np.pi * hum_hz * np.arange(SAMPLE_RATE) / SAMPLE_RATE) * 1.4
        for hum_hz in (50, 60, 120)
    ]
    responses = [room.astype(np.float32) for room in rooms] + [np.ones(1, np.float32)] * 24
    return Scene(responses, [noise.astype(np.float32) for noise in noises], (15, 65))


def trim_silence(samples: Floats) -> Floats:
    """Remove the leading and trailing silence of (n,) 8 kHz `samples`, except for about 30 ms."""
    powers = compute_frame_powers(samples)
    noise_threshold = min(3 * np.percentile(powers, 10), powers.max() / 100)
    threshold = max(powers.max() * 10 ** (-_SPEECH_RANGE_DB / 10), noise_threshold)
    loud_frames = np.flatnonzero(powers >= threshold)
    return samples[max(loud_frames[0] - 3, 0) * HOP_SAMPLES : (loud_frames[-1] + 4) * HOP_SAMPLES]


def perturb_speed(samples: Floats, speed: float) -> Floats:
    """Resample 8 kHz `samples` to play `speed` times as fast, which shifts pitch and formants."""
    return soxr.resample(samples, SAMPLE_RATE * speed, SAMPLE_RATE, "QQ")


def simulate_word_recording(word: Floats, scene: Scene, rng: Rng) -> tuple[Floats, int]:
    """Simulate a recording of (n,) 8 kHz `word` in `scene`, usually with random margins.

    Returns:
        The level-normalised samples, and the word's centre frame.
    """
    margins = (rng.uniform(0, MAX_MARGIN_SAMPLES, 2) * (rng.random() < 0.7)).astype(int)
    centre = find_word_centre(compute_frame_powers(word)) + margins[0] // HOP_SAMPLES
    return normalise_level(scene.simulate_recording(word, rng, *margins)), int(centre)


def simulate_isolated_examples(
    config: RecogniserConfig,
    utterances: Sequence[Utterance],
    scene: Scene,
    recording_count: int,
    rng: Rng,
) -> tuple[Floats, Ints]:
    """Simulate recordings, and extract three windows from each.

    Args:
        config: The configuration of a recogniser with an `IsolatedDecoder`.
        utterances: One-word utterances, after `trim_silence`.
        scene: The acoustic conditions.
        recording_count: The number of recordings to simulate.
        rng: The source of randomness.

    Returns:
        (3 * recording_count, inputs) Windows, not normalised, and their labels.
    """
    decoder = config.decoder
    assert isinstance(decoder, IsolatedDecoder)
    reject_label = len(config.words)
    input_batches = []
    label_batches = []
    for index in np.resize(rng.permutation(len(utterances)), recording_count).tolist():
        (word_index,) = utterances[index].words
        word = perturb_speed(utterances[index].samples, rng.uniform(0.9, 1.1))
        samples, centre = simulate_word_recording(word, scene, rng)
        centres = centre + rng.integers(
            -_JITTER_FRAMES, _JITTER_FRAMES + 1, _EXAMPLES_PER_RECORDING
        )
        labels = np.full(_EXAMPLES_PER_RECORDING, word_index)
        last_frame = len(samples) // HOP_SAMPLES
        if decoder.rejects and rng.random() < _NOISE_ONLY_PROBABILITY:
            samples = normalise_level(scene.sample_noise(len(samples), rng))
            labels[:] = reject_label
        elif decoder.rejects:
            distances = np.abs(np.arange(last_frame + 1) - centre)
            distant_frames = np.flatnonzero(distances > 0.3 * decoder.window_frames)
            if len(distant_frames) and rng.random() < 0.7:
                centres[0] = rng.choice(distant_frames)
                labels[0] = reject_label
        centres = np.clip(centres, 0, last_frame)
        input_batches.append(decoder.extract_windows(config.front_end, samples, centres))
        label_batches.append(labels)
    return np.concatenate(input_batches), np.concatenate(label_batches)
