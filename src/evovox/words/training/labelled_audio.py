"""Audio with the sample spans of its words, and the hard negatives that can be cut from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evovox.arrays import Floats, Rng
from evovox.augmentation.codecs import simulate_opus_file
from evovox.augmentation.mixing import scale_to_rms
from evovox.dsp.rates import FULLBAND_RATE
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_rms
from evovox.words.decoders.connected import ConnectedDecoder
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, compute_frame_powers
from evovox.words.training.alignment import align_utterances
from evovox.words.training.background import BACKGROUND_SPEECH_BIT_RATE
from evovox.words.training.corpus import Utterance
from evovox.words.training.examples import perturb_speed

_FADE_RAMP = np.linspace(0, 1, HOP_SAMPLES, dtype=np.float32)
_MAX_SEGMENT_WORDS = 12
_MIN_DIVISIBLE_WORD_S = 0.55  # half of a shorter word is often still recognisable as that word
_GAP_FRAMES = 5
_GAP_DB = 24  # below the peak
_PAUSE_PROBABILITY = 0.45  # per gap
_PAUSE_RANGE_S = (0.1, 0.6)
_MAX_CODED_S = 500


class WordSpan(NamedTuple):
    """A word's vocabulary index, first sample and exclusive end sample."""

    word_index: int
    start: int
    end: int

    def shift_by(self, offset_samples: int) -> "WordSpan":
        """Return the span `offset_samples` later."""
        return WordSpan(self.word_index, self.start + offset_samples, self.end + offset_samples)


class LabelledAudio(NamedTuple):
    """(n,) 8 kHz samples with the spans of their words. A negative example has no spans."""

    samples: Floats
    spans: Sequence[WordSpan] = ()

    def perturb_speed(self, speed: float) -> "LabelledAudio":
        """Return the audio resampled to play `speed` times as fast."""
        time_scale = 1 / speed
        spans = [
            WordSpan(word_index, int(start * time_scale), int(end * time_scale))
            for word_index, start, end in self.spans
        ]
        return LabelledAudio(perturb_speed(self.samples, speed), spans)

    def cut_segment(self, start: int, end: int) -> "LabelledAudio":
        """Return the samples from `start` to `end`, with the words that start among them."""
        spans = [span.shift_by(-start) for span in self.spans if start <= span.start < end]
        return LabelledAudio(self.samples[start:end], spans)


def locate_connected_words(
    utterances: list[Utterance], vocabulary_size: int
) -> list[list[LabelledAudio]]:
    """Align each utterance with its transcript, and divide it into segments of up to 12 words.

    Raises:
        InputError: An utterance is too short for its transcript.
    """
    decoder = ConnectedDecoder()
    paths = align_utterances(utterances, decoder, vocabulary_size)
    segments = []
    for utterance, path in zip(utterances, paths, strict=True):
        spans = [
            WordSpan(word_index, start * HOP_SAMPLES, end * HOP_SAMPLES)
            for word_index, start, end in decoder.find_word_spans(path)
        ]
        first_words = range(_MAX_SEGMENT_WORDS, len(spans), _MAX_SEGMENT_WORDS)
        cuts = [(spans[index - 1].end + spans[index].start) // 2 for index in first_words]
        audio = LabelledAudio(utterance.samples, spans)
        segments.append(list(map(audio.cut_segment, [0, *cuts], [*cuts, len(audio.samples)])))
    return segments


def apply_fades(samples: Floats) -> Floats:
    """Return a copy of (n,) `samples` with a linear fade of up to 10 ms at each end."""
    ramp = _FADE_RAMP[: len(samples) // 2]
    samples = samples.copy()
    samples[: len(ramp)] *= ramp
    samples[len(samples) - len(ramp) :] *= ramp[::-1]
    return samples


def insert_pauses(speech: Floats, rng: Rng) -> Floats:
    """Insert silence at random gaps of (n,) `speech`: words beside a pause resemble keywords."""
    powers = np.convolve(compute_frame_powers(speech), np.ones(_GAP_FRAMES), "same")
    is_gap = powers < powers.max() * 10 ** (-_GAP_DB / 10)
    gaps = np.flatnonzero(np.diff(is_gap, prepend=False, append=False)).reshape(-1, 2)
    cuts = [
        (start + end) // 2 * HOP_SAMPLES for start, end in gaps if rng.random() < _PAUSE_PROBABILITY
    ]
    segments = []
    for segment in np.split(speech, cuts):
        segments += [segment, np.zeros(int(rng.uniform(*_PAUSE_RANGE_S) * SAMPLE_RATE), np.float32)]
    return np.concatenate(segments[:-1])


def create_coded_copies(recordings: list[LabelledAudio]) -> list[LabelledAudio]:
    """Return up to about 500 s of `recordings` after the codec of the packaged background speech.

    Without these copies, the network could separate the classes by their codec artefacts.
    """
    sample_count = sum(len(audio.samples) for audio in recordings)
    recordings = recordings[:: sample_count // (_MAX_CODED_S * SAMPLE_RATE) + 1]
    samples = np.concatenate([audio.samples for audio in recordings])
    gain = 0.5 / np.abs(samples).max()
    samples = simulate_opus_file(samples * gain, SAMPLE_RATE, BACKGROUND_SPEECH_BIT_RATE) / gain
    samples = resample(samples.astype(np.float32), FULLBAND_RATE, SAMPLE_RATE)
    cuts = np.cumsum([len(audio.samples) for audio in recordings[:-1]], dtype=int)
    return list(map(LabelledAudio, np.split(samples, cuts), (audio.spans for audio in recordings)))


def sample_hard_negative(
    recordings: Sequence[LabelledAudio], syllable: Floats, rng: Rng
) -> LabelledAudio:
    """Sample a non-word with the user's voice and microphone.

    Args:
        recordings: The words to reverse, truncate, splice or cut into fragments.
        syllable: (n,) Background speech, which may complete a truncated word.
        rng: The source of randomness.
    """

    def sample_word() -> tuple[int, Floats]:
        audio = recordings[int(rng.integers(len(recordings)))]
        word_index, start, end = audio.spans[int(rng.integers(len(audio.spans)))]
        return word_index, audio.samples[start : max(end, start + HOP_SAMPLES)]

    def cut_fraction(word: Floats, start: float, end: float) -> Floats:
        return apply_fades(word[int(start * len(word)) : int(end * len(word)) + 1])

    def sample_fragment() -> Floats:
        start = rng.uniform(0, 0.7)
        fragment = cut_fraction(sample_word()[1], start, start + rng.uniform(0.2, 0.35))
        return fragment / np.float32(np.sqrt(compute_rms(fragment) + 1e-3))

    word_index, word = sample_word()
    other_index, other_word = sample_word()
    is_divisible = len(word) > _MIN_DIVISIBLE_WORD_S * SAMPLE_RATE
    method = rng.choice(["reverse", "fragment", "splice", "truncate", "truncate"])
    if method == "truncate" and is_divisible:
        fraction = rng.uniform(0.3, 0.55)
        filler = scale_to_rms(syllable, compute_rms(word)) if rng.random() < 0.6 else syllable[:0]
        if rng.random() < 0.5:
            return LabelledAudio(np.append(cut_fraction(word, 0, fraction), filler))
        return LabelledAudio(np.append(filler, cut_fraction(word, 1 - fraction, 1)))
    if method == "splice" and is_divisible and word_index != other_index:
        prefix = cut_fraction(word, 0, rng.uniform(0.3, 0.5))
        return LabelledAudio(np.append(prefix, cut_fraction(other_word, 0.55, 1)))
    if method == "reverse":
        return LabelledAudio(word[::-1].copy())
    return LabelledAudio(np.concatenate([sample_fragment() for _ in range(rng.integers(4, 9))]))
