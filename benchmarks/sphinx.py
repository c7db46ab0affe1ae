"""PocketSphinx with its own US English model, as a baseline recogniser."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pocketsphinx import Decoder

from evovox.arrays import Floats
from evovox.audio.pcm import quantise
from evovox.metrics.recognisers import split_dictionary_words

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_UNALIGNED_SCORE = -8  # below every observed score


def transcribe_signals(signals: list[Floats], grammar: str = "") -> list[str]:
    """Transcribe 16 kHz signals with the JSGF rule `grammar`, or else the language model."""
    decoder = Decoder(loglevel="FATAL", **({"lm": None} if grammar else {}))
    if grammar:
        decoder.add_jsgf_string("words", f"#JSGF V1.0; grammar words; public <words> = {grammar};")
        decoder.activate_search("words")
    texts = []
    for signal in signals:
        decoder.start_utt()
        decoder.process_raw(quantise(signal, 16).tobytes(), full_utt=True)
        decoder.end_utt()
        texts.append(decoder.hyp().hypstr if decoder.hyp() else "")
    return texts


@cache
def _get_aligner() -> Decoder:
    beams = {"beam": 1e-120, "pbeam": 1e-120, "wbeam": 1e-100}
    return Decoder(loglevel="FATAL", lm=None, bestpath=False, compallsen=True, **beams)


def score_alignment(samples: Floats, rate: int, transcript: str) -> float:
    """Return the transcript's forced-alignment score per frame, relative to the best senone's.

    As an objective, it is smoother than word errors, and costs a fifth as much.
    """
    decoder = _get_aligner()
    decoder.set_align_text(
        " ".join(filter(decoder.lookup_word, split_dictionary_words(transcript)))
    )
    decoder.reinit_feat()
    decoder.start_utt()
    decoder.process_raw(quantise(samples, 16).tobytes(), full_utt=True)
    decoder.end_utt()
    hypothesis = decoder.hyp()
    return (
        1000 * math.log(hypothesis.score) / decoder.n_frames() if hypothesis else _UNALIGNED_SCORE
    )


def create_keyword_detector(
    phrases: list[str], scratch_directory: Path
) -> Callable[[Floats], list[tuple[str, float]]]:
    """Create a keyword spotter whose threshold is so low that any other can be applied later."""
    phrases_by_spelling = {
        phrase.replace("-", " ").replace("snowboy", "snow boy"): phrase for phrase in phrases
    }
    keywords_path = scratch_directory / "keywords.txt"
    keywords_path.write_text("".join(f"{words} /1e-40/\n" for words in phrases_by_spelling))
    decoder = Decoder(loglevel="FATAL", lm=None, kws=str(keywords_path))

    def detect_keywords(samples: Floats) -> list[tuple[str, float]]:
        decoder.start_utt()
        decoder.process_raw(quantise(samples, 16).tobytes(), full_utt=True)
        decoder.end_utt()
        return [(phrases_by_spelling[hit.word.strip()], hit.prob) for hit in decoder.seg() or ()]

    return detect_keywords
