"""Create the background speech and sounds that spotters learn to reject.

    python tools/make_word_background.py TALK SOUNDS src/evovox/words/data

TALK has one subdirectory per speaker. `src/evovox/words/data/CREDITS.md` lists the sources.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import av
import numpy as np

from evovox.arrays import Floats, Rng
from evovox.audio.corpus import list_audio_files, list_recordings
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, compute_frame_powers, normalise_level
from evovox.words.recogniser import read_speech
from evovox.words.training.background import BACKGROUND_SPEECH_BIT_RATE

_SPEECH_MINUTES = 35
_SOUND_EXCERPT_S = 1.5
_SOUNDS_BIT_RATE = 6000
_MIN_SENTENCE_S = 1.5  # a single word could be in a user's vocabulary
_SPEECH_RANGE_DB = 30  # below the loudest frame
_MAX_PAUSE_FRAMES = 21
_OUTPUT_GAIN = 0.12


def _shorten_pauses(samples: Floats) -> Floats:
    powers = compute_frame_powers(samples)[:-1]
    is_loud = powers > powers.max() * 10 ** (-_SPEECH_RANGE_DB / 10)
    is_near_speech = np.convolve(is_loud, np.ones(_MAX_PAUSE_FRAMES), "same")[: len(powers)] > 0
    return samples[: len(powers) * HOP_SAMPLES][is_near_speech.repeat(HOP_SAMPLES)]


def _build_speech(directory: Path, rng: Rng) -> Floats:
    """Concatenate speaker by speaker, so that the held-out end has other speakers than the rest."""
    sentences_by_speaker = defaultdict(list)
    for recording in list_recordings(directory):
        sentence = _shorten_pauses(normalise_level(read_speech(recording.path)))
        if len(sentence) > _MIN_SENTENCE_S * SAMPLE_RATE:
            sentences_by_speaker[recording.speaker].append(sentence)
    weights = {
        speaker: np.sqrt(sum(map(len, sentences)))
        for speaker, sentences in sentences_by_speaker.items()
    }
    total_samples = _SPEECH_MINUTES * 60 * SAMPLE_RATE
    segments = []
    for speaker in rng.permutation(sorted(sentences_by_speaker)):
        sentences = sentences_by_speaker[speaker]
        speech = np.concatenate([sentences[index] for index in rng.permutation(len(sentences))])
        segments.append(speech[: int(total_samples * weights[speaker] / sum(weights.values()))])
    return np.concatenate(segments)


def _build_sounds(directory: Path, rng: Rng) -> Floats:
    """Concatenate an excerpt around the loudest frame of each recording."""
    sample_count = int(_SOUND_EXCERPT_S * SAMPLE_RATE)
    paths = list_audio_files(directory)
    excerpts = []
    for index in rng.permutation(len(paths)):
        samples = normalise_level(read_speech(paths[index]))
        start = max(compute_frame_powers(samples).argmax() * HOP_SAMPLES - sample_count // 3, 0)
        excerpts.append(samples[start : start + sample_count])
    return np.concatenate(excerpts)


def _write_opus(path: Path, samples: Floats, bit_rate: int) -> None:
    options = {"b": str(bit_rate), "frame_duration": "120", "application": "voip"}
    frame = av.AudioFrame.from_ndarray(_OUTPUT_GAIN * samples[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    with av.open(path, "w", options={"page_duration": "20000000"}) as container:
        stream = container.add_stream("libopus", SAMPLE_RATE, layout="mono", options=options)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def main() -> None:
    """Write `talk.opus` and `sounds.opus`."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("talk", "sounds", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    speech = _build_speech(arguments.talk, rng)
    _write_opus(arguments.output / "talk.opus", speech, BACKGROUND_SPEECH_BIT_RATE)
    sounds = _build_sounds(arguments.sounds, rng)
    _write_opus(arguments.output / "sounds.opus", sounds, _SOUNDS_BIT_RATE)


if __name__ == "__main__":
    main()
