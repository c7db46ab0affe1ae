"""Whisper's decoding limits, with a mock pipeline that emits one token for each UTF-8 byte."""

from types import SimpleNamespace

import numpy as np
import pytest

from evovox.metrics.base import MetricError
from evovox.metrics.whisper import WhisperTranscriber

PROMPT_TOKENS = [None] * 4


class MockPipeline:
    def __init__(self, get_text, is_multilingual=True):
        self.get_text = get_text
        self.tokenizer = self
        self.model = SimpleNamespace(
            config=SimpleNamespace(max_target_positions=448),
            generation_config=SimpleNamespace(
                is_multilingual=is_multilingual, lang_to_id={"<|en|>": 1, "<|my|>": 2}
            ),
        )

    def decode(self, tokens, skip_special_tokens):
        return bytes(tokens[len(PROMPT_TOKENS) :]).decode(errors="ignore")

    def __call__(self, samples, return_timestamps, generate_kwargs):
        self.options = generate_kwargs
        tokens = list(PROMPT_TOKENS)
        for token in self.get_text(samples).encode()[: generate_kwargs["max_new_tokens"]]:
            tokens.append(token)
            if any(
                should_stop([tokens], None) for should_stop in self.options["stopping_criteria"]
            ):
                break
        return {"text": self.decode(tokens, True)}


@pytest.mark.parametrize("duration_s", [3, 25, 70])
def test_language_with_many_tokens_is_not_truncated(duration_s):
    samples = np.zeros(duration_s * 16000, np.float32)
    samples[::1000] = 1  # 16 characters, or 48 tokens, per second
    pipeline = MockPipeline(lambda samples: "\N{MYANMAR LETTER KA}" * int(samples.sum()))
    text = WhisperTranscriber(pipeline, "mock", "my")(samples)
    assert len(text.replace(" ", "")) == 16 * duration_s


def test_repetition_is_stopped_at_30_characters_per_second():
    pipeline = MockPipeline(lambda samples: "no, " * 999)
    assert len(WhisperTranscriber(pipeline, "mock", "en")(np.zeros(3 * 16000))) == 121


def test_english_only_model_gets_no_language_option():
    pipeline = MockPipeline(lambda samples: "yes", is_multilingual=False)
    assert WhisperTranscriber(pipeline, "mock", "en")(np.zeros(16000)) == "yes"
    assert pipeline.options.keys().isdisjoint({"language", "task"})


@pytest.mark.parametrize(("language", "is_multilingual"), [("yue", True), ("my", False)])
def test_language_missing_from_model_is_rejected(language, is_multilingual):
    with pytest.raises(MetricError, match=f"does not have the language '{language}'"):
        WhisperTranscriber(MockPipeline(str, is_multilingual), "mock", language)
