"""Transcription with a Whisper pipeline, without truncation at the decoder's context length."""

from typing import Any

import numpy as np

from evovox.arrays import Floats
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.metrics.base import MetricError

_WINDOW_S = 30
_PROMPT_TOKEN_COUNT = 4  # start of transcript, language, task, no timestamps
# Fast speech has about 20. The limit is in characters, as one takes from 0.2 to 3 tokens.
_MAX_CHARACTERS_PER_S = 30
_MIN_SPLIT_S = 2
_SPLIT_FRAME_SAMPLES = WIDEBAND_RATE // 10


class _RepetitionLimit:
    """A stopping criterion for a model that repeats itself: more text than the audio can hold."""

    def __init__(self, tokenizer: Any, duration_s: float) -> None:
        self._tokenizer = tokenizer
        self._max_characters = _MAX_CHARACTERS_PER_S * min(duration_s + 1, _WINDOW_S)
        self.max_token_count = 0  # over all windows, with the prompt

    def __call__(self, input_ids: Any, scores: Any, **options: Any) -> bool:
        text = self._tokenizer.decode(input_ids[0], skip_special_tokens=True)
        if len(text) > self._max_characters:
            return True
        self.max_token_count = max(self.max_token_count, len(input_ids[0]))
        return False


class WhisperTranscriber:
    """A callable that transcribes 16 kHz mono samples by greedy decoding.

    Args:
        pipeline: The `transformers` speech recognition pipeline of a Whisper model.
        model_name: Its name, for error messages.
        language: Whisper's language code, or None for the model to detect it.

    Raises:
        MetricError: The model does not have `language`.
    """

    def __init__(self, pipeline: Any, model_name: str, language: str | None) -> None:
        self._pipeline = pipeline
        self._max_new_tokens = pipeline.model.config.max_target_positions - _PROMPT_TOKEN_COUNT
        self._options: dict[str, Any] = {"num_beams": 1, "max_new_tokens": self._max_new_tokens}
        generation_config = pipeline.model.generation_config
        language_tokens = getattr(generation_config, "lang_to_id", None)
        if not getattr(generation_config, "is_multilingual", True):
            language_tokens = None  # an English-only model rejects `language` and `task`
        if language and f"<|{language}|>" not in (language_tokens or ["<|en|>"]):
            raise MetricError(
                f"The recogniser '{model_name}' does not have the language '{language}'. "
                "Choose another --recogniser or --language."
            )
        if language_tokens:
            self._options |= {"language": language, "task": "transcribe"}

    def __call__(self, samples: Floats) -> str:
        duration_s = len(samples) / WIDEBAND_RATE
        limit = _RepetitionLimit(self._pipeline.tokenizer, duration_s)
        text = self._pipeline(
            samples,
            return_timestamps=duration_s > _WINDOW_S,
            generate_kwargs=self._options | {"stopping_criteria": [limit]},
        )["text"]
        if limit.max_token_count < self._max_new_tokens or duration_s < _MIN_SPLIT_S:
            return text
        return " ".join(map(self, np.split(samples, [_find_split_index(samples)])))


def _find_split_index(samples: Floats) -> int:
    """Find the centre of the quietest frame in the middle third."""
    start = len(samples) // 3
    frame_count = start // _SPLIT_FRAME_SAMPLES
    frames = samples[start:][: frame_count * _SPLIT_FRAME_SAMPLES].reshape(frame_count, -1)
    return start + int((np.square(frames).sum(axis=1).argmin() + 0.5) * _SPLIT_FRAME_SAMPLES)
