"""State that a checkpoint can store."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from evovox.arrays import Tensors
from evovox.storage import select_by_prefix


class Resumable:
    """An object whose complete state is the attributes that `checkpoint_keys` lists.

    Attributes:
        checkpoint_keys: The stored key of each attribute, which is an array, a number, a list of
            numbers or another `Resumable`. An attribute can be renamed, but runs depend on the key.
    """

    checkpoint_keys: ClassVar[Mapping[str, str]] = {}

    def state(self) -> Tensors:
        """Return a copy of the state as arrays. A nested object's keys have the prefix "key."."""
        state: Tensors = {}
        for attribute, key in self.checkpoint_keys.items():
            value = getattr(self, attribute)
            if isinstance(value, Resumable):
                state |= {f"{key}.{name}": tensor for name, tensor in value.state().items()}
            else:
                state[key] = np.array(value)
        return state

    def restore(self, state: Tensors) -> None:
        """Load the result of `state()` of an object with the same settings."""
        for attribute, key in self.checkpoint_keys.items():
            if isinstance(value := getattr(self, attribute), Resumable):
                value.restore(select_by_prefix(state, f"{key}."))
            elif isinstance(value, list) or not state[key].ndim:
                setattr(self, attribute, state[key].tolist())  # a number for a 0-D array
            else:
                setattr(self, attribute, state[key].copy())
