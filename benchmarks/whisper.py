"""A smooth objective for evolving a model for Whisper."""

from functools import cache

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from evovox.arrays import Floats

MODEL_NAME = "openai/whisper-base"


@cache
def _load_model() -> tuple[WhisperProcessor, WhisperForConditionalGeneration]:
    processor = WhisperProcessor.from_pretrained(MODEL_NAME)
    processor.tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
    return processor, WhisperForConditionalGeneration.from_pretrained(MODEL_NAME).eval()


@torch.no_grad()
def score_likelihood(samples: Floats, rate: int, transcript: str) -> float:
    """Return the mean log probability of the transcript's tokens, with teacher forcing."""
    processor, model = _load_model()
    spectra = processor(samples, sampling_rate=rate, return_tensors="pt").input_features
    tokens = torch.tensor(processor.tokenizer(f" {transcript.strip()}").input_ids)
    logits = model(spectra, decoder_input_ids=tokens[None, :-1]).logits[0]
    token_losses = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")
    is_text = tokens[1:] < processor.tokenizer.eos_token_id
    return -float(token_losses[is_text].mean())
