"""Refit the student network: a differentiable approximation of ViSQOL's lattice model.

python -m tools.fit_visqol_student CORPUS
"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import visqol
from ai_edge_litert.interpreter import Interpreter

import evovox
from evovox.arrays import Floats, Rng
from evovox.augmentation.channels import sample_telephone_channel
from evovox.bandwidth.training.dataset import load_speech
from evovox.bandwidth.training.losses.band_analysis import (
    GAMMATONE_COUNT,
    find_active_hops,
    get_long_analysis,
)
from evovox.bandwidth.training.losses.visqol import (
    STUDENT_FORMAT,
    STUDENT_PATH,
    apply_student,
    compute_neurogram_statistics,
)
from evovox.dsp.rates import WIDEBAND_RATE

_CLIP_SAMPLES = 64_000
_EXAMPLE_COUNT = 80_000
_HELD_OUT_COUNT = _EXAMPLE_COUNT // 20
_STEP_COUNT = 12_000
_BATCH_SIZE = 256
_HIDDEN_SIZE = 96
_LATTICE_INPUT_NAMES = ("fvnsim", "fvnsim10_", "fstdnsim", "fvdegenergy")


def _collect_statistics(corpus_directory: Path, rng: Rng) -> Floats:
    """Return the (clips, 4, bands) statistics of random calls, expanded at random strengths."""
    segments, _ = load_speech(corpus_directory, rng, minutes=100, segment_s=4)
    compute_statistics = jax.jit(compute_neurogram_statistics)
    rows = []
    for segment in segments:
        original = segment.to_waveform(WIDEBAND_RATE)[:_CLIP_SAMPLES]
        if len(original) == _CLIP_SAMPLES:
            call, gain = sample_telephone_channel(rng).transmit(original)
            expanded = evovox.expand(call / gain, strength=rng.choice([0, 0.2, 0.5, 1, 1, 1.5]))
            arguments = (
                *map(get_long_analysis().compute_band_powers, (original, expanded)),
                find_active_hops(original),
                original.var() / expanded.var(),
            )
            rows.append(compute_statistics(*(argument[None] for argument in arguments))[0])
    return np.array(rows)


def _augment_statistics(statistics: Floats, rng: Rng) -> Floats:
    """Recombine and jitter the rows, so that the student learns each input's partial derivative."""
    first, second = statistics[rng.integers(len(statistics), size=(2, _EXAMPLE_COUNT))]
    is_swapped = rng.random(first.shape) < rng.uniform(0, 0.4, (_EXAMPLE_COUNT, 1, 1))
    jitter = rng.normal(size=first.shape) * rng.uniform(0, 1, (_EXAMPLE_COUNT, 1, 1))
    rows = np.where(is_swapped, second, first) + jitter * np.array([0.08, 0.1, 0.05, 2.0])[:, None]
    lower_bounds, upper_bounds = np.array([[-1, -1, 0, 0], [1, 1, 1, 50]])[..., None]
    return np.clip(rows, lower_bounds, upper_bounds).astype(np.float32)


def _compute_lattice_scores(statistics: Floats) -> Floats:
    (model_path,) = Path(visqol.__file__).parent.glob("model/*.tflite")
    predict = Interpreter(str(model_path)).get_signature_runner("predict")
    scores = []
    for batch in np.split(statistics, _EXAMPLE_COUNT // 100):
        inputs = {
            f"{name}{band}": batch[:, index, band].copy()
            for index, name in enumerate(_LATTICE_INPUT_NAMES)
            for band in range(GAMMATONE_COUNT)
        }
        scores.append(predict(tau=np.full(len(batch), 0.5, np.float32), **inputs)["predictions"])
    return np.concatenate(scores).ravel()


def main(corpus_directory: Path) -> None:
    """Fit the student on the wideband speech in `corpus_directory`, and replace the shipped one."""
    rng = np.random.default_rng(0)
    statistics = _augment_statistics(_collect_statistics(corpus_directory, rng), rng)
    scores = _compute_lattice_scores(statistics)
    inputs = statistics.reshape(_EXAMPLE_COUNT, -1)
    normalisation = {"mean": inputs.mean(axis=0), "scale": 1 / inputs.std(axis=0)}
    weights = {
        "weight1": rng.normal(0, 0.05, (inputs.shape[1], _HIDDEN_SIZE)),
        "weight2": rng.normal(0, 0.05, (_HIDDEN_SIZE, _HIDDEN_SIZE)),
        "weight3": rng.normal(0, 0.05, _HIDDEN_SIZE),
        "bias1": np.zeros(_HIDDEN_SIZE),
        "bias2": np.zeros(_HIDDEN_SIZE),
        "bias3": np.array(3.0),
    }
    optimiser = optax.adamw(optax.cosine_decay_schedule(4e-3, _STEP_COUNT), weight_decay=0.05)

    def compute_loss(weights: Any, x: Any, y: Any) -> Any:
        return ((apply_student(weights | normalisation, x) - y) ** 2).mean()

    @jax.jit
    def update_weights(weights: Any, state: Any, x: Any, y: Any) -> Any:
        updates, state = optimiser.update(jax.grad(compute_loss)(weights, x, y), state, weights)
        return optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for indices in rng.integers(_HELD_OUT_COUNT, _EXAMPLE_COUNT, (_STEP_COUNT, _BATCH_SIZE)):
        weights, state = update_weights(weights, state, statistics[indices], scores[indices])
    held_out_loss = compute_loss(weights, statistics[:_HELD_OUT_COUNT], scores[:_HELD_OUT_COUNT])
    description = f"held-out RMS error {np.sqrt(held_out_loss):.3f}"
    tensors = {name: np.asarray(x, np.float32) for name, x in (weights | normalisation).items()}
    STUDENT_FORMAT.save(STUDENT_PATH, description, tensors)
    print(description)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
