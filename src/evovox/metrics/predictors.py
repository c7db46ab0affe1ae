"""Metrics that predict listeners' opinion scores."""

import contextlib
import io
import math
import sys
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.resampling import resample
from evovox.errors import InputError, check_installed
from evovox.metrics.base import Clip, Metric
from evovox.metrics.perceptual import compute_pesq, compute_visqol

_INTRUSIVE_PREDICTORS = {"pesq": compute_pesq, "visqol": compute_visqol}  # need the original
PREDICTOR_NAMES = ("opinion", *_INTRUSIVE_PREDICTORS)


class QualityPredictor(Metric):
    """A weighted sum of Distill-MOS ("opinion"), PESQ and ViSQOL.

    Args:
        weights: The weight of each predictor, by its name in `PREDICTOR_NAMES`.

    Raises:
        InputError: All weights are zero.
        MissingExtraError: "opinion" has a weight, and its extra is not installed.
    """

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = {name: weight for name, weight in weights.items() if weight}
        if not self._weights:
            raise InputError(
                f"Evolution needs a judge, or a non-zero weight for {' or '.join(PREDICTOR_NAMES)}."
            )
        if "opinion" in self._weights:
            check_installed("distillmos", extra="opinion")
        self.needs_original = bool(self._weights.keys() & _INTRUSIVE_PREDICTORS)
        self.name = " + ".join(
            name if weight == 1 else f"{weight:g} {name}" for name, weight in self._weights.items()
        )

    def score_clip(self, clip: Clip) -> float:
        """Return the weighted sum, or NaN if a predictor cannot score `clip`."""
        return sum(weight * _predict_score(name, clip) for name, weight in self._weights.items())


def _predict_score(name: str, clip: Clip) -> float:
    if name == "opinion":
        return _predict_opinion(clip)
    assert clip.original is not None
    original = resample(clip.original, clip.rate, WIDEBAND_RATE)
    return _INTRUSIVE_PREDICTORS[name](original, clip.to_wideband()).get(name, math.nan)


def _predict_opinion(clip: Clip) -> float:
    import torch

    with torch.inference_mode():
        return float(_load_distill_mos()(torch.from_numpy(clip.to_wideband())[None]))


@cache
def _load_distill_mos() -> Any:
    # Only distillmos's command uses torchaudio, which fails to load with most builds of PyTorch.
    placeholder = ModuleType("torchaudio")
    sys.modules.setdefault("torchaudio", placeholder)
    from distillmos import ConvTransformerSQAModel

    if sys.modules["torchaudio"] is placeholder:
        del sys.modules["torchaudio"]

    with contextlib.redirect_stdout(io.StringIO()):  # it prints the path of its weights
        model = ConvTransformerSQAModel().eval()
    dtype = select_torch_dtype()
    convolutions = model.cnn.cnn.to(dtype)  # most of the inference time
    convolutions.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
    convolutions.register_forward_hook(lambda _, inputs, output: output.float())
    return model


def select_torch_dtype() -> Any:
    """Return bfloat16 if the CPU supports it, which halves inference time, and else float32."""
    import torch

    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
