"""Train the word encoder to predict the units of clean speech from degraded speech.

python -m tools.word_encoder.train LABELLED.npz NOISE encoder.safetensors
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from evovox.arrays import Floats, Ints, Rng, Tensors
from evovox.nn.differentiable import run_sequences
from evovox.nn.layers import initialise_weights
from evovox.words.encoder import ENCODER_FORMAT, WordEncoder, WordEncoderConfig
from tools.word_encoder import scenes

_CONFIG = WordEncoderConfig()
_UNIT_COUNT = 512  # the clusters of `label`, and a pause
_HELD_OUT_FRACTION = 0.02
_VARIANT_COUNT = 2000  # of noises, of rooms and of microphones
_INPUT_MEAN = -4.0
_INPUT_SCALE = 0.3
_PEAK_LEARNING_RATE = 4e-3
_WARM_UP_FRACTION = 0.02  # of the training time
_DECAY_FRACTION = 0.6
_ZERO_LAG_WEIGHT = 0.3
_MIN_VALIDATION_EXAMPLES = 100
_REPORT_INTERVAL_S = 120


def _load_shuffled_segments(path: Path, rng: Rng) -> tuple[Floats, Ints]:
    """Return speech and units in random segment order, so that speakers change within examples."""
    arrays = np.load(path)
    lengths = arrays["lengths"]
    segments = np.split(np.arange(lengths.sum()), np.cumsum(lengths)[:-1])
    rows = np.concatenate([segments[index] for index in rng.permutation(len(segments))])
    return arrays["samples"].reshape(len(rows), -1)[rows], arrays["units"][rows].astype(np.int32)


def _initialise_weights(layer_count: int, rng: Rng) -> Tensors:
    """Initialise the encoder, and a linear classifier for each set of units."""
    weights = initialise_weights(_CONFIG.layers, rng)
    logit_count = _UNIT_COUNT * (2 * layer_count + 1)
    shape = _CONFIG.output_size, logit_count
    weights["units.weight"] = rng.normal(0, 0.1, shape).astype(np.float32)
    weights["units.bias"] = np.zeros(logit_count, np.float32)
    return weights


def _run_encoder(weights: Any, inputs: Any) -> Any:
    return run_sequences(_CONFIG.layers, weights, (inputs - _INPUT_MEAN) * _INPUT_SCALE)


@jax.custom_jvp
def _compute_cross_entropies(logits: Any, units: Any) -> Any:
    return jax.nn.logsumexp(logits, axis=1) - logits[np.arange(len(units)), units]


@_compute_cross_entropies.defjvp
def _differentiate_cross_entropies(primals: Any, tangents: Any) -> Any:
    """Use one pass over the logits. JAX's own derivative makes a training step a sixth slower."""
    logits, units = primals
    log_sums = jax.nn.logsumexp(logits, axis=1)
    gradients = jnp.exp(logits - log_sums[:, None]) - (units[:, None] == np.arange(_UNIT_COUNT))
    return log_sums - logits[np.arange(len(units)), units], (gradients * tangents[0]).sum(axis=1)


def _compute_loss(weights: Any, inputs: Any, units: Any) -> tuple[Any, Any]:
    """Return the loss, and the cross-entropy of each set of units. The last set has no lag."""
    lag_steps = _CONFIG.lag_steps
    outputs = _run_encoder(weights, inputs)[:, lag_steps:].reshape(-1, _CONFIG.output_size)
    targets = jnp.concatenate([units[:, :-lag_steps], units[:, lag_steps:, -1:]], axis=-1)
    logits = outputs @ weights["units.weight"] + weights["units.bias"]
    losses = _compute_cross_entropies(logits.reshape(-1, _UNIT_COUNT), targets.ravel())
    losses = losses.reshape(-1, targets.shape[-1]).mean(axis=0)
    return losses[:-1].mean() + _ZERO_LAG_WEIGHT * losses[-1], losses


def _export_encoder(weights: Tensors, outputs: Floats) -> WordEncoder:
    """Fold in the input normalisation, and centre and order the outputs by their variance."""
    weights = {name: np.array(x, float) for name, x in weights.items()}
    weights["input.weight"] *= _INPUT_SCALE
    weights["input.bias"] -= _INPUT_MEAN * weights["input.weight"].sum(axis=0)
    # In this basis, Euclidean distances are proportional to those between the units' logits.
    classifier = weights["units.weight"] - weights["units.weight"].mean(axis=1, keepdims=True)
    basis = np.linalg.cholesky(classifier @ classifier.T)
    variances, components = np.linalg.eigh(np.cov((outputs @ basis).T))
    projection = basis @ components[:, ::-1] / np.sqrt(variances.mean())
    weights["output.weight"] = weights["output.weight"] @ projection
    weights["output.bias"] = (weights["output.bias"] - outputs.mean(axis=0)) @ projection
    return WordEncoder.from_weights(_CONFIG, weights)


def main() -> None:
    """Train for a fixed time, saving the encoder every two minutes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path)
    parser.add_argument("noise", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--minutes", type=float, default=55)
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    speech, units = _load_shuffled_segments(arguments.labelled, rng)
    split_index = max(int(_HELD_OUT_FRACTION * len(units)), 2 * scenes.EXAMPLE_LABEL_COUNT)
    training = jax.device_put(
        scenes.EncoderTrainingData(
            speech[split_index:],
            units[split_index:],
            scenes.sample_noises(arguments.noise, speech[split_index:], rng, _VARIANT_COUNT),
            scenes.sample_room_spectra(rng, _VARIANT_COUNT),
            scenes.sample_microphone_gains(rng, _VARIANT_COUNT),
        )
    )
    held_out = training._replace(speech=speech[:split_index], units=units[:split_index])
    held_out = jax.device_put(held_out)

    weights = _initialise_weights(units.shape[1], rng)
    muon = optax.contrib.muon(1, weight_decay=0.03, adam_b2=0.98, consistent_rms=0.2)
    optimiser = optax.chain(optax.clip_by_global_norm(1), muon)

    @jax.jit
    def simulate_batch(data: scenes.EncoderTrainingData, batch_index: Any) -> Any:
        keys = jax.random.split(jax.random.key(batch_index), arguments.batch)
        return jax.vmap(scenes.simulate_example, (None, 0))(data, keys)

    @jax.jit
    def train_batch(weights: Any, state: Any, batch: Any, learning_rate: Any) -> Any:
        gradients, losses = jax.grad(_compute_loss, has_aux=True)(weights, *batch)
        updates, state = optimiser.update(gradients, state, weights)
        weights = jax.tree.map(lambda x, update: x + learning_rate * update, weights, updates)
        return weights, state, losses

    @jax.jit
    def validate_weights(weights: Any, inputs: Any, units: Any) -> Any:
        return _compute_loss(weights, inputs, units)[1], _run_encoder(weights, inputs)

    batch_count = _MIN_VALIDATION_EXAMPLES // arguments.batch + 1
    batches = [simulate_batch(held_out, index) for index in range(batch_count)]
    validation = list(map(jnp.concatenate, zip(*batches, strict=True)))
    # The first batch compiles the training step before the clock starts.
    state = optimiser.init(weights)
    weights, state, losses = train_batch(weights, state, simulate_batch(training, 0), 0.0)
    start_time = report_time = time.monotonic()
    batch_index = 0
    progress = 0.0
    while progress < 1:
        batch_index += 1
        progress = (time.monotonic() - start_time) / (60 * arguments.minutes)
        schedule = max(
            min(progress / _WARM_UP_FRACTION, 1.0, (1 - progress) / _DECAY_FRACTION), 0.0
        )
        previous_losses = losses
        batch = simulate_batch(training, batch_index)
        weights, state, losses = train_batch(weights, state, batch, _PEAK_LEARNING_RATE * schedule)
        previous_losses.block_until_ready()  # keeps at most one batch queued on the device
        if progress >= 1 or time.monotonic() > report_time + _REPORT_INTERVAL_S:
            report_time = time.monotonic()
            held_out_losses, outputs = map(np.asarray, validate_weights(weights, *validation))
            print(
                f"batch {batch_index}: {np.mean(losses):.3f}, held out {held_out_losses.round(2)}",
                flush=True,
            )
            encoder = _export_encoder(weights, outputs.reshape(-1, _CONFIG.output_size))
            ENCODER_FORMAT.save(arguments.output, encoder.config, encoder.tensors)


if __name__ == "__main__":
    main()
