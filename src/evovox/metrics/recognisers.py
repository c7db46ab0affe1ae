"""The metric `words`: a speech recogniser's word accuracy against a transcript."""

import math
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from evovox.arrays import Floats
from evovox.audio.pcm import quantise
from evovox.errors import InputError, check_installed, require_extra
from evovox.metrics.base import Clip, Metric, MetricError
from evovox.metrics.predictors import select_torch_dtype
from evovox.metrics.whisper import WhisperTranscriber

POCKETSPHINX = "pocketsphinx"
# A tenth of PocketSphinx's default saves 40% of the time with no loss of accuracy, unlike its other
# pruning options.
_MAX_ACTIVE_HMM_COUNT = 3000

Transcriber = Callable[[Floats], str]  # takes 16 kHz mono samples


class WordAccuracy(Metric):
    """Word accuracy in per cent: 100 minus the word error rate.

    Both texts are normalised first. A digit, or a character of an unspaced script, is one word.

    Args:
        recogniser: "pocketsphinx", or the name or directory of a Hugging Face model.
        language: A language tag, or None for the recogniser to detect the language.
        load_transcriber: A loader for a `recogniser` of any other type. It must be picklable and
            cache its result: it is called here, to report a bad file early, and for each clip.

    Raises:
        InputError: The language is unknown, or the recogniser does not support it.
        MissingExtraError: A package that the recogniser needs is not installed.
    """

    name = "word_accuracy"
    needs_transcript = True
    prefers_whole_files = True

    def __init__(
        self,
        recogniser: str,
        language: str | None = None,
        load_transcriber: Callable[[str], Transcriber] | None = None,
    ) -> None:
        with require_extra("measure"):
            from evovox.metrics.normalisation import resolve_language

        self._recogniser = recogniser
        self._language = resolve_language(language) if language else None
        self._load_transcriber = load_transcriber
        if load_transcriber:
            load_transcriber(recogniser)
        elif recogniser == POCKETSPHINX:
            if self._language not in (None, "en"):
                raise InputError(
                    f"--language is '{language}', but {POCKETSPHINX} recognises only English. "
                    "Give a Whisper model as --recogniser."
                )
            check_installed("pocketsphinx", extra="sphinx")
        else:
            check_installed("transformers", extra="whisper")
        self._text_language = "en" if recogniser == POCKETSPHINX else self._language

    @property
    def identity(self) -> str:
        """The word "words", the recogniser and any language."""
        return " ".join(filter(None, ["words", self._recogniser, self._language]))

    def compute_weight(self, transcript: str | None) -> float:
        """Count the words of `transcript`."""
        from evovox.metrics.normalisation import count_tokens

        return count_tokens(transcript or "", self._text_language)

    def score_clip(self, clip: Clip) -> float:
        """Return the word accuracy, or NaN if the transcript has no words."""
        from evovox.metrics.normalisation import count_errors

        token_count = self.compute_weight(clip.transcript)
        if not token_count:
            return math.nan
        hypothesis = self._get_transcriber()(clip.to_wideband())
        error_count = count_errors(clip.transcript or "", hypothesis, self._text_language)
        return 100 * (1 - error_count / token_count)

    def _get_transcriber(self) -> Transcriber:
        if self._load_transcriber:
            return self._load_transcriber(self._recogniser)
        if self._recogniser == POCKETSPHINX:
            return _load_pocketsphinx()
        return _load_hugging_face_model(self._recogniser, self._language)


def split_dictionary_words(text: str) -> list[str]:
    """Split `text` into a pronunciation dictionary's words: lower case, with inner apostrophes."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = "".join(" " if unicodedata.category(c)[0] == "P" and c != "'" else c for c in text)
    return [word for token in text.split() if (word := token.strip("'"))]


@cache
def _load_pocketsphinx() -> Transcriber:
    from pocketsphinx import Decoder

    decoder = Decoder(loglevel="FATAL", maxhmmpf=_MAX_ACTIVE_HMM_COUNT)

    def transcribe_samples(samples: Floats) -> str:
        decoder.reinit_feat()  # discards the noise estimate of the previous clip
        decoder.start_utt()
        decoder.process_raw(quantise(samples, 16).tobytes(), full_utt=True)
        decoder.end_utt()
        hypothesis = decoder.hyp()
        return hypothesis.hypstr if hypothesis else ""

    return transcribe_samples


@cache
def _load_hugging_face_model(model_name: str, language: str | None) -> Transcriber:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        pipeline: Any = transformers.pipeline(
            "automatic-speech-recognition", model_name, dtype=select_torch_dtype()
        )
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise MetricError(f"Cannot load the recogniser '{model_name}': {reason}") from None

    if pipeline.model.config.model_type == "whisper":
        return WhisperTranscriber(pipeline, model_name, language)
    return lambda samples: pipeline(samples)["text"]
