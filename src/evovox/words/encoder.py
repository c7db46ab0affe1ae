"""The pretrained encoder, which maps mel steps to features independent of speaker and room."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.config import Settings
from evovox.errors import InputError
from evovox.jit.decorators import jit_kernel
from evovox.jit.vector_math import f32
from evovox.nn.dense import pad_to_lanes
from evovox.nn.layers import Dense, LayerStack, ResidualGru, get_tensor_shapes, list_dense_layers
from evovox.nn.packed import get_scratch_size, get_state_size, pack_network, run_network
from evovox.nn.quantised import BLOCK_SIZE
from evovox.storage import TensorFormat
from evovox.words.front_ends import MelFrontEnd
from evovox.words.step_stream import get_step_size

ENCODER_FRONT_END = MelFrontEnd(40)
_DEFAULT_ENCODER_PATH = Path(__file__).with_name("data") / "encoder.safetensors"
_MAX_QUANTISED_WEIGHT = 127


class WordEncoderConfig(Settings, frozen=True):
    """The encoder's architecture.

    Attributes:
        hidden_size: The width of every hidden layer.
        gru_count: The number of residual GRU layers.
        output_size: The length of an output vector.
        lag_steps: The delay, in 40 ms steps, of the audio that an output vector describes.
    """

    hidden_size: Annotated[int, msgspec.Meta(ge=BLOCK_SIZE, le=1024, multiple_of=BLOCK_SIZE)] = (
        msgspec.field(default=192, name="units")
    )
    gru_count: Annotated[int, msgspec.Meta(ge=1, le=8)] = msgspec.field(default=3, name="depth")
    output_size: Annotated[int, msgspec.Meta(ge=1, le=256)] = msgspec.field(
        default=48, name="outputs"
    )
    lag_steps: Annotated[int, msgspec.Meta(ge=0, le=10)] = 2

    @property
    def layers(self) -> LayerStack:
        """The layers, from input to output."""
        return (
            Dense("input", get_step_size(ENCODER_FRONT_END), self.hidden_size, "relu"),
            Dense("mix", self.hidden_size, self.hidden_size, "tanh"),
            *(ResidualGru(f"gru{index}", self.hidden_size) for index in range(self.gru_count)),
            Dense("head", self.hidden_size, self.hidden_size, "relu"),
            Dense("output", self.hidden_size, self.output_size),
        )


ENCODER_FORMAT = TensorFormat("word encoder", 1, WordEncoderConfig)


@dataclass(frozen=True, eq=False)
class WordEncoder:
    """A causal recurrent encoder with 8-bit weights.

    Attributes:
        config: The architecture.
        tensors: Each dense layer's int8 `weight`, per-column `scale` and `bias`.

    Raises:
        InputError: A tensor is missing, unexpected, or of the wrong shape.
    """

    config: WordEncoderConfig
    tensors: Tensors = field(repr=False)

    def __post_init__(self) -> None:
        layers = self.config.layers
        expected_shapes = get_tensor_shapes(layers) | {
            f"{layer.name}.scale": (layer.output_size,) for layer in list_dense_layers(layers)
        }
        shapes = {name: tensor.shape for name, tensor in self.tensors.items()}
        for name in expected_shapes | shapes:
            if shapes.get(name) != expected_shapes.get(name):
                raise InputError(
                    f"encoder tensor {name!r} has shape {shapes.get(name)}, but the encoder "
                    f"configuration requires {expected_shapes.get(name)}"
                )

    @staticmethod
    def from_weights(config: WordEncoderConfig, weights: Tensors) -> "WordEncoder":
        """Quantise the floating-point `weights` of `config.layers` to 8 bits."""
        tensors = {}
        for layer in list_dense_layers(config.layers):
            weight = weights[f"{layer.name}.weight"]
            scale = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _MAX_QUANTISED_WEIGHT
            tensors[f"{layer.name}.weight"] = np.rint(weight / scale).astype(np.int8)
            tensors[f"{layer.name}.scale"] = scale.astype(f32)
            tensors[f"{layer.name}.bias"] = weights[f"{layer.name}.bias"].astype(f32)
        return WordEncoder(config, tensors)

    @property
    def weights(self) -> Tensors:
        """The dequantised weights, and the biases."""
        weights = {name: self.tensors[name] for name in get_tensor_shapes(self.config.layers)}
        for layer in list_dense_layers(self.config.layers):
            name = f"{layer.name}.weight"
            weights[name] = weights[name] * self.tensors[f"{layer.name}.scale"]
        return weights

    def create_state(self) -> Floats:
        """Create the zero recurrent state of a new stream."""
        return np.zeros(get_state_size(self.config.layers), f32)

    def encode_steps(self, steps: Floats, state: Floats) -> Floats:
        """Encode the next steps of a stream.

        Args:
            steps: (steps, inputs) The output of a `StepStream` with `ENCODER_FRONT_END`.
            state: The stream's recurrent state, which is updated in place.

        Returns:
            (steps, output_size) float32 features.
        """
        packed_network, scratch_size = self._packed_network
        inputs = np.zeros((len(steps), pad_to_lanes(steps.shape[1])), f32)
        inputs[:, : steps.shape[1]] = steps
        outputs = np.empty((len(steps), self.config.output_size), f32)
        _run_encoder(packed_network, state, np.empty(scratch_size, f32), inputs, outputs)
        return outputs

    @cached_property
    def _packed_network(self) -> tuple[Floats, int]:
        layers = self.config.layers
        return pack_network(layers, self.weights, quantised=True), get_scratch_size(layers)


@cache
def load_default_encoder() -> WordEncoder:
    """Load the encoder that ships with the package."""
    return WordEncoder(*ENCODER_FORMAT.load(_DEFAULT_ENCODER_PATH))


@jit_kernel
def _run_encoder(
    packed_network: Floats, state: Floats, scratch: Floats, inputs: Floats, outputs: Floats
) -> None:
    for step in range(len(inputs)):
        run_network(packed_network, state, scratch, inputs[step], outputs[step])
