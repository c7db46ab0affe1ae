"""Simulates recordings of words, hard negatives and background, as a spotter's examples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.augmentation.mixing import Scene, scale_to_rms
from evovox.dsp.stft import compute_rms
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.front_ends import SAMPLE_RATE, normalise_level
from evovox.words.recogniser import Recogniser
from evovox.words.step_stream import STEP_S, STEP_SAMPLES
from evovox.words.training.background import BackgroundAudio
from evovox.words.training.examples import MAX_MARGIN_SAMPLES, perturb_speed
from evovox.words.training.labelled_audio import (
    LabelledAudio,
    WordSpan,
    apply_fades,
    insert_pauses,
    sample_hard_negative,
)

_SPEED_RANGE = (0.86, 1.16)
_MAX_TIME_SCALE = 1.25  # of a window, and its inverse: the same speaker, slower or faster
_NO_MARGIN_PROBABILITY = 0.25
_SPEECH_BEFORE_PROBABILITY = 0.2
_SPEECH_AFTER_PROBABILITY = 0.2
_MIN_EMBEDDED_WORD_S = 0.6  # a shorter word is too common in speech to count without a pause
_BACKGROUND_SAMPLES = 6 * SAMPLE_RATE  # per recording, before pauses are inserted
_NOISE_ONLY_PROBABILITY = 0.1
_POSITIVES_PER_WORD = 3
_POSITIVES_PER_CONNECTED_WORD = 9
_NEGATIVES_PER_SECOND = 2
_JITTER_STEPS = 2
_PARTIAL_WORD_STEPS = 9
_PARTIAL_WORD_EXTRA_WEIGHT = 2
_AMBIGUOUS_STEPS = 4  # on each side of a word's target step: reverberation and noise mask its end


class SimulatedRecording(NamedTuple):
    """The features of one simulated recording.

    Attributes:
        vectors: (steps, features) Starts with enough silence for the longest window.
        first_step: The row of `vectors` at which the recording starts.
        spans: The words.
        other_sound: The samples that contain a hard negative or background.
    """

    vectors: Floats
    first_step: int
    spans: Sequence[WordSpan]
    other_sound: range


class SpotterExamples(NamedTuple):
    """Training examples for a spotter's network.

    Attributes:
        inputs: (examples, inputs) Windows, not normalised.
        labels: (examples,) Output indices.
        word_ages: (examples,) Steps since the word started; NaN for negatives and scaled windows.
    """

    inputs: Floats
    labels: Ints
    word_ages: Floats


def concatenate_examples(batches: Iterable[SpotterExamples]) -> SpotterExamples:
    """Concatenate batches of examples, in order."""
    return SpotterExamples(*map(np.concatenate, zip(*batches, strict=True)))


class _StepTargets(NamedTuple):
    positive_steps: Ints
    labels: Ints
    word_ages: Floats
    negative_candidates: Ints  # steps without a word; repeated ones are sampled more often


def _sample_word_end_targets(
    decoder: StreamingDecoder, word_indices: Ints, starts: Ints, ends: Ints, steps: Ints, rng: Rng
) -> _StepTargets:
    targets = ends // STEP_SAMPLES + decoder.after_steps
    spans = np.arange(len(word_indices)).repeat(_POSITIVES_PER_WORD)
    positives = targets[spans] + rng.integers(-_JITTER_STEPS, _JITTER_STEPS + 1, len(spans))
    negatives = steps[(np.abs(steps[:, None] - targets) > _AMBIGUOUS_STEPS).all(axis=1)]
    # The first half of one word can equal another word, so those steps are sampled more often.
    leads = targets - negatives[:, None]
    partial_words = negatives[((leads > 0) & (leads < _PARTIAL_WORD_STEPS)).any(axis=1)]
    negatives = np.append(negatives, partial_words.repeat(_PARTIAL_WORD_EXTRA_WEIGHT))
    word_ages = positives - starts[spans] / STEP_SAMPLES
    return _StepTargets(positives, word_indices[spans], word_ages, negatives)


def _sample_word_state_targets(
    decoder: StreamingDecoder, word_indices: Ints, starts: Ints, ends: Ints, steps: Ints, rng: Rng
) -> _StepTargets:
    """Label steps with word states, which divide each word's duration equally."""
    positions = (steps[:, None] - decoder.after_steps + 0.5) * STEP_SAMPLES
    fractions = (positions - starts) / (ends - starts)
    is_in_word = (fractions >= 0) & (fractions < 1)
    positive_count = _POSITIVES_PER_CONNECTED_WORD * len(word_indices)
    positives, spans = rng.permutation(np.argwhere(is_in_word))[:positive_count].T
    states = (fractions[positives, spans] * decoder.states_per_word).astype(int)
    labels = word_indices[spans] * decoder.states_per_word + states
    word_ages = positives - starts[spans] / STEP_SAMPLES
    return _StepTargets(positives, labels, word_ages, steps[~is_in_word.any(axis=1)])


@dataclass(frozen=True)
class RecordingSimulator:
    """The augmentation pipeline of a spotter.

    Attributes:
        recogniser: Defines the features and the windows. It need not be trained.
        recordings: The corpus's words.
        background: Speech and sounds without the words.
        scenes: Acoustic conditions, sampled uniformly.
    """

    recogniser: Recogniser
    recordings: Sequence[LabelledAudio]
    background: BackgroundAudio
    scenes: Sequence[Scene]

    def simulate_words(self, word_count: int, rng: Rng) -> Iterator[SimulatedRecording]:
        """Yield recordings, in shuffled epochs, until they contain at least `word_count` words."""
        indices: list[int] = []
        while word_count > 0:
            indices = indices or rng.permutation(len(self.recordings)).tolist()
            audio = self.recordings[indices.pop()]
            word_count -= len(audio.spans)
            yield self._simulate_recording(audio, rng)

    def simulate_hard_negatives(self, count: int, rng: Rng) -> Iterator[SimulatedRecording]:
        """Yield `count` recordings of a short non-word between pauses, as a keyword would be."""
        window_s = self._decoder.window_steps * STEP_SAMPLES / SAMPLE_RATE
        for _ in range(count):
            if rng.random() < 0.4:
                syllable = self._sample_snippet(0.2, 0.4, rng)
                audio = sample_hard_negative(self.recordings, syllable, rng)
            else:
                audio = LabelledAudio(self._sample_snippet(0.2, window_s, rng))
            yield self._simulate_recording(audio, rng)

    def simulate_background(self, duration_s: float, rng: Rng) -> Iterator[SimulatedRecording]:
        """Yield at least `duration_s` of continuous speech, sounds and the scenes' noise."""
        while duration_s > 0:
            scene = self._sample_scene(rng)
            if rng.random() < _NOISE_ONLY_PROBABILITY:
                samples = scene.sample_noise(_BACKGROUND_SAMPLES, rng)
                other_sound = range(0)
            else:
                samples = insert_pauses(self.background.sample_audio(_BACKGROUND_SAMPLES, rng), rng)
                samples = perturb_speed(samples, rng.uniform(*_SPEED_RANGE))
                samples = scene.simulate_recording(samples, rng)
                other_sound = range(len(samples))
            yield self._extract_features(samples, [], other_sound)
            duration_s -= len(samples) / SAMPLE_RATE

    def sample_examples(self, recording: SimulatedRecording, rng: Rng) -> SpotterExamples:
        """Sample positive and negative windows from `recording`."""
        decoder = self._decoder
        word_indices, starts, ends = np.array(recording.spans, int).reshape(-1, 3).T
        steps = np.arange(len(recording.vectors) - recording.first_step)
        sample = _sample_word_state_targets if decoder.is_connected else _sample_word_end_targets
        positives, labels, ages, candidates = sample(
            decoder, word_indices, starts, ends, steps, rng
        )
        negative_count = round(_NEGATIVES_PER_SECOND * len(candidates) * STEP_S) + len(word_indices)
        negatives = rng.choice(candidates, negative_count if len(candidates) else 0)
        last_steps = recording.first_step + np.minimum(np.append(positives, negatives), steps[-1])
        time_scales = _MAX_TIME_SCALE ** rng.uniform(-1, 1, (len(last_steps), 1))
        time_scales[::_POSITIVES_PER_WORD] = 1
        positions = (negatives - decoder.after_steps) * STEP_SAMPLES
        other_sound = recording.other_sound
        is_pause = (positions < other_sound.start) | (positions >= other_sound.stop)
        negative_labels = len(self.recogniser.log_priors) - np.where(
            is_pause, decoder.filler_count, 1
        )
        ages = np.append(ages, np.full(len(negatives), np.nan))
        return SpotterExamples(
            decoder.extract_windows(recording.vectors, last_steps, time_scales),
            np.append(labels, negative_labels),
            np.where(time_scales[:, 0] == 1, ages, np.nan),
        )

    @property
    def _decoder(self) -> StreamingDecoder:
        return self.recogniser.streaming_decoder

    def _sample_scene(self, rng: Rng) -> Scene:
        return self.scenes[int(rng.integers(len(self.scenes)))]

    def _sample_snippet(self, min_s: float, max_s: float, rng: Rng) -> Floats:
        sample_count = int(rng.uniform(min_s, max_s) * SAMPLE_RATE)
        return apply_fades(self.background.sample_audio(sample_count, rng))

    def _simulate_recording(self, audio: LabelledAudio, rng: Rng) -> SimulatedRecording:
        if not self._decoder.is_connected:
            audio = self._embed_in_speech(audio, rng)
        audio = audio.perturb_speed(rng.uniform(*_SPEED_RANGE))
        lead_samples = tail_samples = 0
        if rng.random() > _NO_MARGIN_PROBABILITY:
            lead_samples, tail_samples = rng.integers(MAX_MARGIN_SAMPLES, size=2)
        scene = self._sample_scene(rng)
        samples = scene.simulate_recording(audio.samples, rng, lead_samples, tail_samples)
        spans = [span.shift_by(lead_samples) for span in audio.spans]
        other_sound = range(0) if spans else range(lead_samples, lead_samples + len(audio.samples))
        return self._extract_features(samples, spans, other_sound)

    def _embed_in_speech(self, audio: LabelledAudio, rng: Rng) -> LabelledAudio:
        def sample_speech(min_s: float, max_s: float) -> Floats:
            target_rms = compute_rms(audio.samples) * 10 ** (rng.uniform(-10, 5) / 20)
            return scale_to_rms(self._sample_snippet(min_s, max_s, rng), target_rms)

        def sample_pause(min_s: float, max_s: float) -> Floats:
            return np.zeros(int(rng.uniform(min_s, max_s) * SAMPLE_RATE), np.float32)

        _, start, end = audio.spans[0] if audio.spans else (0, 0, len(audio.samples))
        is_long = end - start > _MIN_EMBEDDED_WORD_S * SAMPLE_RATE
        prefix = suffix = sample_pause(0, 0)  # empty, but seeded runs depend on its random draw
        if is_long and rng.random() < _SPEECH_AFTER_PROBABILITY:
            audio = audio.cut_segment(0, end)
            suffix = np.append(sample_pause(0, 0.2), sample_speech(0.3, 0.5))
        if rng.random() < _SPEECH_BEFORE_PROBABILITY:
            pause = sample_pause(0, 0.4) if is_long else sample_pause(0.35, 0.6)
            prefix = np.append(sample_speech(0.3, 0.6), pause[start:])
        samples = np.concatenate([prefix, audio.samples, suffix])
        return LabelledAudio(samples, [span.shift_by(len(prefix)) for span in audio.spans])

    def _extract_features(
        self, samples: Floats, spans: list[WordSpan], other_sound: range
    ) -> SimulatedRecording:
        stream = self.recogniser.create_feature_stream()
        last_word_end = max((span.end for span in spans), default=len(samples))
        min_length = last_word_end + (self._decoder.flush_steps + 1) * STEP_SAMPLES
        samples = normalise_level(samples)
        tail = np.full(max(min_length - len(samples), 0), samples[-1])  # as in a flush
        vectors = stream.push(np.append(samples, tail))
        lead_steps = int(_MAX_TIME_SCALE * self._decoder.window_steps) + 1
        lead = np.broadcast_to(stream.silence_vector, (lead_steps, len(stream.silence_vector)))
        return SimulatedRecording(np.vstack([lead, vectors]), lead_steps, spans, other_sound)
