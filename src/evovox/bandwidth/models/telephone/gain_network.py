"""The gain network of the telephone and fullband models."""

from typing import Annotated, Literal

import msgspec

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.models.stages import FrequencyGrid, GainNetworkStage
from evovox.nn import packed
from evovox.nn.layers import LayerStack, TensorShapes, build_recurrent_layers, get_tensor_shapes

_MAX_IO_COUNT = 1024  # an upper bound on the number of features, and on the number of controls


class GruNetwork(GainNetworkStage, frozen=True, tag="gru"):
    """A dense input layer, residual GRU layers and a dense output layer.

    Attributes:
        units: The width of each hidden layer, a multiple of 16 up to 1024.
        layers: The number of GRU layers, from 1 to 8.
        weight_bits: The precision of the hidden layers' weights during inference.
    """

    units: Annotated[int, msgspec.Meta(ge=16, le=1024, multiple_of=16)] = 128
    layers: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    weight_bits: Literal[8, 16] = 16

    def build_layers(self, input_count: int, output_count: int) -> LayerStack:
        """Describe the layers from `input_count` features to `output_count` controls."""
        return build_recurrent_layers(input_count, self.units, self.layers, output_count)

    def get_tensor_shapes(self, input_count: int, output_count: int) -> TensorShapes:
        """Return the shapes of the layers' weights and biases."""
        return get_tensor_shapes(self.build_layers(input_count, output_count))

    def pack_tensors(self, tensors: Tensors, input_count: int, output_count: int) -> Floats:
        """Pack the weights at the precision of `weight_bits`."""
        layers = self.build_layers(input_count, output_count)
        return packed.pack_network(layers, tensors, quantised=self.weight_bits == 8)

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the size of the recurrent state."""
        return packed.get_state_size(self.build_layers(_MAX_IO_COUNT, _MAX_IO_COUNT))

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the size of the activation buffers."""
        return packed.get_scratch_size(self.build_layers(_MAX_IO_COUNT, _MAX_IO_COUNT))
