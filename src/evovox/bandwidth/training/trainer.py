"""Gradient descent as a resumable stage: each round samples new examples and takes Muon steps."""

from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
import optax

from evovox.arrays import Ints, Rng, Tensors
from evovox.bandwidth.training.trainer_config import TrainerConfig, concatenate_examples
from evovox.runs.run import Stage

_WARM_UP_FRACTION = 0.04  # of the updates


class Trainer(Stage):
    """A training loop whose subclass supplies the examples, the loss and the validation scores.

    Examples are a NamedTuple of arrays whose first axis is the clip.

    Attributes:
        parameters: The current float32 weights, by name.
    """

    progress_column = "loss"

    def __init__(self, config: TrainerConfig, examples_per_round: int, weights: Tensors) -> None:
        """Set up the optimiser.

        Args:
            config: The schedule and the hyperparameters.
            examples_per_round: The number of clips that `submit_round` produces.
            weights: The initial float32 weights, by name.
        """
        self.step_count = config.rounds
        self._pass_count = config.passes
        self._batch_size = config.batch
        self._batch_count = examples_per_round // config.batch
        update_count = max(config.rounds * config.passes * self._batch_count, 2)
        peak_rate = config.learning_rate
        schedule = optax.warmup_cosine_decay_schedule(
            0, peak_rate, int(_WARM_UP_FRACTION * update_count), update_count, peak_rate / 50
        )
        # Muon reaches the final loss of Adam in about half the updates.
        muon = optax.contrib.muon(schedule, weight_decay=config.weight_decay, consistent_rms=0.2)
        self._optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), muon)
        self.parameters: dict[str, Any] = weights
        self._optimiser_state = self._optimiser.init(weights)
        self._jit_update = jax.jit(self._compute_update)
        self._pending_rounds: dict[int, list[Future[Any]]] = {}

    def submit_round(self, round_index: int) -> list[Future[Any]]:
        """Submit the tasks that generate the examples of a round, and return their futures."""
        raise NotImplementedError

    def compute_loss(
        self, weights: dict[str, Any], batch: Any, key: Any
    ) -> tuple[Any, dict[str, Any]]:
        """Return the scalar loss of `batch`, and named scalars for the history.

        Args:
            weights: The parameters to differentiate with respect to.
            batch: Examples, converted to float32.
            key: A JAX random key.
        """
        raise NotImplementedError

    def compute_validation_scores(self) -> dict[str, float]:
        """Return the held-out scores of the current weights, by history column."""
        raise NotImplementedError

    @property
    def weights(self) -> Tensors:
        """Return the parameters as float16, the precision of a model file."""
        return {name: np.asarray(x, np.float16) for name, x in self.parameters.items()}

    def run_step(self, index: int, rng: Rng) -> dict[str, Any]:
        """Train on the examples of round `index`, while the workers prefetch the next round."""
        for round_index in range(index, min(index + 2, self.step_count)):
            if round_index not in self._pending_rounds:
                self._pending_rounds[round_index] = self.submit_round(round_index)
        futures = self._pending_rounds.pop(index)
        examples = jax.device_put(concatenate_examples([future.result() for future in futures]))
        rows = []
        for _ in range(self._pass_count):
            permutation = rng.permutation(len(examples[0]))[: self._batch_count * self._batch_size]
            for clip_indices in np.split(permutation, self._batch_count):
                seed = np.uint32(rng.integers(2**32))
                self.parameters, self._optimiser_state, row = self._jit_update(
                    self.parameters, self._optimiser_state, examples, clip_indices, seed
                )
                rows.append(row)
        rows = jax.device_get(rows)
        means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
        return means | self.compute_validation_scores()

    def state(self) -> Tensors:
        """Return the parameters and the optimiser state, keyed by leaf index."""
        leaves = jax.tree.leaves((self.parameters, self._optimiser_state))
        return {str(index): np.asarray(leaf) for index, leaf in enumerate(leaves)}

    def restore(self, state: Tensors) -> None:
        """Load the result of `state`."""
        structure = jax.tree.structure((self.parameters, self._optimiser_state))
        leaves = [state[str(index)] for index in range(len(state))]
        self.parameters, self._optimiser_state = jax.tree.unflatten(structure, leaves)

    def _compute_update(
        self, weights: Any, optimiser_state: Any, examples: Any, clip_indices: Ints, seed: np.uint32
    ) -> tuple[Any, Any, dict[str, Any]]:
        batch = jax.tree.map(lambda column: column[clip_indices].astype(np.float32), examples)
        compute_gradients = jax.value_and_grad(self.compute_loss, has_aux=True)
        (loss, terms), gradients = compute_gradients(weights, batch, jax.random.key(seed))
        updates, optimiser_state = self._optimiser.update(gradients, optimiser_state, weights)
        return optax.apply_updates(weights, updates), optimiser_state, terms | {"loss": loss}
