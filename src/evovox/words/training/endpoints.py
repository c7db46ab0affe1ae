"""Endpoint detection for one-word recordings, robust to clicks, breaths and rumble."""

from collections import defaultdict

import numpy as np
from scipy import ndimage, signal

from evovox.arrays import Floats
from evovox.words.decoders.streaming import StreamingDecoder
from evovox.words.encoder import ENCODER_FRONT_END, load_default_encoder
from evovox.words.features import FeatureStream
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, compute_frame_powers
from evovox.words.step_stream import STEP_SAMPLES
from evovox.words.training.corpus import Utterance
from evovox.words.training.labelled_audio import LabelledAudio, WordSpan

_SPEECH_RANGE_DB = 32  # below the loudest frame
_RUMBLE_FILTER = signal.butter(2, 200, "highpass", fs=SAMPLE_RATE, output="sos")
_MEDIAN_FILTER_FRAMES = 7  # removes clicks of up to three frames
_MAX_GAP_FRAMES = 30  # a sound further from the word is a breath
_MARGIN_SAMPLES = 20 * HOP_SAMPLES  # around a word, to keep a soft onset or ending
_MIN_TEMPLATE_RECORDINGS = 5  # per word
_MAX_LENGTH_RATIO = 1.4  # to a word's median length; a longer span may contain another sound
_EMBEDDING_SLICE_COUNT = 6


def locate_isolated_words(utterances: list[Utterance]) -> list[LabelledAudio]:
    """Find the word in each one-word utterance, and cut it out with margins of 0.2 s."""
    recordings = [LabelledAudio(u.samples, [_find_loudest_span(u)]) for u in utterances]
    indices_by_word = defaultdict(list)
    for index, utterance in enumerate(utterances):
        indices_by_word[utterance.words].append(index)
    for indices in indices_by_word.values():
        if len(indices) >= _MIN_TEMPLATE_RECORDINGS:
            spans = _trim_long_spans([recordings[index] for index in indices])
            for index, span in zip(indices, spans, strict=True):
                recordings[index] = LabelledAudio(recordings[index].samples, [span])
    return [
        audio.cut_segment(max(span.start - _MARGIN_SAMPLES, 0), span.end + _MARGIN_SAMPLES)
        for audio in recordings
        for span in audio.spans
    ]


def _find_loudest_span(utterance: Utterance) -> WordSpan:
    powers = compute_frame_powers(signal.sosfilt(_RUMBLE_FILTER, utterance.samples))
    powers = ndimage.median_filter(powers, _MEDIAN_FILTER_FRAMES, mode="nearest")
    nonzero_powers = powers[powers >= powers.max() * 1e-7]  # some recorders pad with zeros
    noise_threshold = min(4 * np.percentile(nonzero_powers, 10), powers.max() / 20)
    threshold = max(powers.max() * 10 ** (-_SPEECH_RANGE_DB / 10), noise_threshold)
    loud_frames = np.flatnonzero(powers >= threshold)
    segments = np.split(loud_frames, np.flatnonzero(np.diff(loud_frames) > _MAX_GAP_FRAMES) + 1)
    weights = np.array([np.sqrt(powers[segment]).sum() for segment in segments])
    # A two-word phrase may contain a long pause, so every comparable segment counts.
    frames = np.concatenate([segments[i] for i in np.flatnonzero(weights >= weights.max() / 4)])
    (word_index,) = utterance.words
    return WordSpan(word_index, int(frames[0]) * HOP_SAMPLES, int(frames[-1] + 1) * HOP_SAMPLES)


def _trim_long_spans(recordings: list[LabelledAudio]) -> list[WordSpan]:
    """Trim each overlong span of one word to the part that best matches its typical recordings."""
    spans = [audio.spans[0] for audio in recordings]
    lengths = np.array([span.end - span.start for span in spans])
    median_length = int(np.median(lengths))
    long_indices = np.flatnonzero(lengths > _MAX_LENGTH_RATIO * median_length)
    if not len(long_indices):
        return spans
    typical_indices = np.argsort(np.abs(lengths - median_length))[: min(len(spans) // 2, 20)]
    template = np.mean(
        [_embed_windows(recordings[index], median_length)[-1] for index in typical_indices], axis=0
    )
    for index in long_indices:
        word_index, start, end = spans[index]
        embeddings = _embed_windows(recordings[index], median_length)
        end -= int((embeddings[::-1] @ template).argmax()) * STEP_SAMPLES
        start = max(start, end - int(_MAX_LENGTH_RATIO * median_length))
        spans[index] = WordSpan(word_index, start, end)
    return spans


def _embed_windows(audio: LabelledAudio, window_samples: int) -> Floats:
    """Return a unit-norm embedding of the window that ends at each step of the audio's span."""
    encoder = load_default_encoder()
    (span,) = audio.spans
    stream = FeatureStream(ENCODER_FRONT_END, encoder)
    lag_steps = encoder.config.lag_steps
    vectors = np.vstack([stream.push(audio.samples), stream.push_silence(lag_steps + 2)])
    window_steps = max(window_samples // STEP_SAMPLES, _EMBEDDING_SLICE_COUNT)
    vectors = np.pad(vectors[lag_steps:] - stream.silence_vector, ((window_steps, 1), (0, 0)))
    earliest_end = min(span.start + window_samples // 2, span.end)
    last_steps = np.arange(earliest_end // STEP_SAMPLES, span.end // STEP_SAMPLES + 1)
    decoder = StreamingDecoder(window_steps, _EMBEDDING_SLICE_COUNT, after_steps=0)
    embeddings = decoder.extract_windows(vectors, window_steps + last_steps)
    return embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-9)
