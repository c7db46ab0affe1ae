"""Backpropagation for a population of networks, in one compiled JAX call."""

from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax

from evovox.arrays import Floats, Ints, Rng
from evovox.config import NonNegativeFloat, PositiveFloat, PositiveInt, Settings
from evovox.words.network import Mlp, stack_context

# Per batch. A mask per example would cost more in random numbers than the layer costs in sums.
_DROPOUT_MASK_COUNT = 8


class BackpropConfig(Settings, frozen=True):
    """The settings of AdamW and of early stopping.

    Attributes:
        learning_rate: The initial learning rate.
        decay: The factor on the learning rate per iteration.
        batch_size: The examples per batch.
        max_batches: An iteration samples as many examples as exist, up to this many batches.
        max_iterations: The iteration limit.
        patience: The iterations without improvement after which a network stops.
        tolerance: The decrease in validation cross-entropy that an improvement must exceed.
        dropout: The dropout probability of every layer's inputs.
        weight_decay: AdamW's weight decay.
    """

    learning_rate: PositiveFloat = 0.002
    decay: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    batch_size: PositiveInt = msgspec.field(default=128, name="batch")
    max_batches: PositiveInt = msgspec.field(default=1000, name="batches")
    max_iterations: PositiveInt = msgspec.field(default=40, name="most_iterations")
    patience: PositiveInt = 4
    tolerance: NonNegativeFloat = 0.0
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.0


class LabelledData(NamedTuple):
    """Examples as rows of a feature matrix, so that adjacent frames share their context.

    Attributes:
        features: (frames, features) The features, which must be normalised before training.
        rows: (examples,) The centre row of each example. The network's input size sets its context.
        labels: (examples,) Output indices.
    """

    features: Floats
    rows: Ints
    labels: Ints

    @staticmethod
    def from_inputs(inputs: Floats, labels: Ints) -> "LabelledData":
        """Create one example, without context, from each row of `inputs`."""
        return LabelledData(inputs, np.arange(len(inputs)), labels)

    def select_features(self, columns: list[int]) -> "LabelledData":
        """Return the examples with only these feature columns."""
        return self._replace(features=self.features[:, columns])

    def subsample_examples(self, stride: int) -> "LabelledData":
        """Return every `stride`-th example."""
        return LabelledData(self.features, self.rows[::stride], self.labels[::stride])


class BackpropResult(NamedTuple):
    """Each network at its best iteration: JAX arrays in the compiled loop, and otherwise NumPy's.

    Attributes:
        genomes: (networks, parameter_count) The weights.
        iterations: (networks,) The number of iterations up to the best.
        losses: (networks,) The validation cross-entropy, in nats.
    """

    genomes: Any
    iterations: Any
    losses: Any


def compute_input_scale(std: Floats) -> Floats:
    """Compute the factors that standardise inputs with these standard deviations."""
    return 1 / (std + np.float32(1e-3))


def train_networks(
    network: Mlp,
    genomes: Floats,
    training: LabelledData,
    validation: LabelledData,
    config: BackpropConfig,
    rng: Rng,
) -> BackpropResult:
    """Train networks on the same batches, each until its own validation loss stops decreasing.

    Args:
        network: Their architecture.
        genomes: (networks, parameter_count) Their initial weights.
        training: The examples for gradients.
        validation: The examples for early stopping.
        config: The optimiser's settings. New settings or array shapes cause a compilation.
        rng: Seeds the batches and the dropout.
    """
    seed = np.uint32(rng.integers(2**32))
    result = _run_training(network, config, genomes.astype(np.float32), training, validation, seed)
    return BackpropResult(*map(np.asarray, result))


@partial(jax.jit, static_argnums=0)
def evaluate_networks(network: Mlp, genomes: Any, data: LabelledData) -> tuple[Any, Any]:
    """Return the cross-entropy and accuracy, from 0 to 1, of each row of `genomes` on `data`."""
    inputs = _gather_inputs(network, data, slice(None))

    def evaluate_genome(genome: Any) -> tuple[Any, Any]:
        log_posteriors = network.compute_log_posteriors(network.split_genome(genome), inputs)
        is_correct = log_posteriors.argmax(-1) == data.labels
        return _compute_cross_entropy(log_posteriors, data.labels), is_correct.mean()

    return jax.vmap(evaluate_genome)(genomes)


def _gather_inputs(network: Mlp, data: LabelledData, indices: Any) -> Any:
    context_radius = network.sizes[0] // data.features.shape[1] // 2
    return stack_context(data.features, data.rows[indices], context_radius)


def _compute_cross_entropy(log_posteriors: Any, labels: Any) -> Any:
    return -(log_posteriors * jax.nn.one_hot(labels, log_posteriors.shape[-1])).sum(-1).mean()


@partial(jax.jit, static_argnums=(0, 1))
def _run_training(
    network: Mlp,
    config: BackpropConfig,
    genomes: Any,
    training: LabelledData,
    validation: LabelledData,
    seed: Any,
) -> Any:
    batch_size = min(config.batch_size, len(training.rows))
    batch_count = min(len(training.rows) // batch_size, config.max_batches)
    schedule = optax.exponential_decay(config.learning_rate, batch_count, config.decay)
    optimiser = optax.adamw(schedule, weight_decay=config.weight_decay)

    def compute_loss(matrices: Any, inputs: Any, labels: Any, key: Any) -> Any:
        def apply_dropout(x: Any, layer_index: int) -> Any:
            if not config.dropout:
                return x
            layer_key = jax.random.fold_in(key, layer_index)
            shape = _DROPOUT_MASK_COUNT, x.shape[1]
            masks = jax.random.bernoulli(layer_key, 1 - config.dropout, shape)
            return x * masks[np.arange(len(x)) % _DROPOUT_MASK_COUNT] / (1 - config.dropout)

        log_posteriors = network.compute_log_posteriors(matrices, inputs, apply_dropout)
        return _compute_cross_entropy(log_posteriors, labels)

    def train_batch(carry: Any, batch: Any) -> tuple[Any, None]:
        matrices, optimiser_state = carry
        indices, key = batch
        examples = _gather_inputs(network, training, indices), training.labels[indices]
        gradients = jax.vmap(jax.grad(compute_loss), (0, None, None, None))(
            matrices, *examples, key
        )
        updates, optimiser_state = optimiser.update(gradients, optimiser_state, matrices)
        return (optax.apply_updates(matrices, updates), optimiser_state), None

    def is_active(iteration: Any, best: BackpropResult) -> Any:
        return iteration - best.iterations < config.patience

    def run_iteration(state: Any) -> Any:
        iteration, carry, best = state
        key = jax.random.fold_in(jax.random.key(seed), iteration)
        indices = jax.random.randint(key, (batch_count, batch_size), 0, len(training.rows))
        carry, _ = jax.lax.scan(train_batch, carry, (indices, jax.random.split(key, batch_count)))
        new_genomes = jnp.hstack([matrix.reshape(len(matrix), -1) for matrix in carry[0]])
        losses, _ = evaluate_networks(network, new_genomes, validation)
        is_better = (losses < best.losses - config.tolerance) & is_active(iteration, best)
        best = BackpropResult(
            jnp.where(is_better[:, None], new_genomes, best.genomes),
            jnp.where(is_better, iteration + 1, best.iterations),
            jnp.where(is_better, losses, best.losses),
        )
        return iteration + 1, carry, best

    def should_continue(state: Any) -> Any:
        iteration, _, best = state
        return (iteration < config.max_iterations) & is_active(iteration, best).any()

    matrices = jax.vmap(network.split_genome)(genomes)
    initial = BackpropResult(
        genomes, jnp.zeros(len(genomes), int), evaluate_networks(network, genomes, validation)[0]
    )
    state = 0, (matrices, optimiser.init(matrices)), initial
    *_, best = jax.lax.while_loop(should_continue, run_iteration, state)
    return best
