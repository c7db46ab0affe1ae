"""Perceptual measures from other libraries: PESQ, ViSQOL and STOI. Higher is better.

`original` and `expanded` are aligned mono signals of equal length, at 16 kHz.
"""

import os
import threading
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from evovox.arrays import Floats
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.metrics.spectral import Scores

# The library overruns a buffer beyond 50 utterances, which take 0.4 s each with their pauses.
_MAX_PESQ_SAMPLES = 19 * WIDEBAND_RATE
_STDERR_DESCRIPTOR = 2


def compute_stoi(original: Floats, expanded: Floats) -> Scores:
    """Measure "stoi", short-time objective intelligibility. No score below 0.4 s of speech."""
    from pystoi import stoi

    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            return {"stoi": float(stoi(original, expanded, WIDEBAND_RATE))}
    except RuntimeWarning:
        return {}


def compute_pesq(original: Floats, expanded: Floats) -> Scores:
    """Measure "pesq", wideband PESQ (ITU-T P.862.2). No score if it detects no utterance."""
    import pesq

    chunk_count = -(-len(original) // _MAX_PESQ_SAMPLES) or 1
    scores = []
    for pair in zip(*(np.array_split(x, chunk_count) for x in (original, expanded)), strict=True):
        if all(chunk.any() for chunk in pair):
            with suppress(pesq.NoUtterancesError, pesq.BufferTooShortError):
                scores.append(pesq.pesq(WIDEBAND_RATE, *pair, "wb"))
    return {"pesq": float(np.mean(scores))} if scores else {}


def compute_visqol(original: Floats, expanded: Floats) -> Scores:
    """Measure "visqol", in speech mode with the lattice model. No score for a very short signal."""
    try:
        result = _load_visqol(threading.get_ident()).measure_from_arrays(
            original.astype(float), expanded.astype(float), WIDEBAND_RATE
        )
    except (ValueError, IndexError):
        return {}
    return {"visqol": float(result.moslqo)}


@cache
def _load_visqol(thread_id: int) -> Any:
    """Cached per thread, because its TensorFlow Lite interpreter is stateful."""
    from visqol import VisqolApi

    api = VisqolApi()
    with Path(os.devnull).open("w") as null_file:  # TensorFlow Lite prints a banner from C++
        saved_stderr = os.dup(_STDERR_DESCRIPTOR)
        os.dup2(null_file.fileno(), _STDERR_DESCRIPTOR)
        try:
            api.create(mode="speech", use_lattice_model=True)
        finally:
            os.dup2(saved_stderr, _STDERR_DESCRIPTOR)
            os.close(saved_stderr)
    return api
