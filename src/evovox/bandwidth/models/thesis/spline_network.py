"""A gain network with a trainable spline activation for each hidden neuron (thesis 2.1.4)."""

from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.models.stages import FrequencyGrid, GainNetworkStage
from evovox.bandwidth.models.thesis.classical import apply_affine_row
from evovox.jit.buffers import count_floats, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import clip, f32
from evovox.nn.layers import TensorShapes

SPLINE_NETWORK_VARIANT = 2
KNOT_COUNT = 13
KNOT_SPACING = 0.5  # the knots are centred on zero

_HEADER = np.dtype([(name, np.int32) for name in ("input_count", "hidden_count", "output_count")])
_HEADER_SIZE = count_floats(_HEADER)


class SplineNetwork(GainNetworkStage, frozen=True, tag="spline network"):
    """A network with one hidden layer, whose activations are Catmull-Rom splines.

    Attributes:
        hidden_count: The number of hidden neurons, from 1 to 1024.
    """

    hidden_count: Annotated[int, msgspec.Meta(ge=1, le=1024)] = msgspec.field(name="hidden")

    variant: ClassVar[int] = SPLINE_NETWORK_VARIANT

    def get_tensor_shapes(self, input_count: int, output_count: int) -> TensorShapes:
        """Return the shapes. The last column of `first` and of `second` is the bias."""
        return {
            "first": (self.hidden_count, input_count + 1),
            "knots": (self.hidden_count, KNOT_COUNT),
            "second": (output_count, self.hidden_count + 1),
        }

    def pack_tensors(self, tensors: Tensors, input_count: int, output_count: int) -> Floats:
        """Concatenate a header and the flattened tensors."""
        header = pack_record(
            _HEADER,
            input_count=input_count,
            hidden_count=self.hidden_count,
            output_count=output_count,
        )
        names = self.get_tensor_shapes(input_count, output_count)
        return np.concatenate([header, *(tensors[name].astype(f32).ravel() for name in names)])

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the number of hidden activations."""
        return self.hidden_count


@jit_inline
def compute_catmull_rom_weights(u: Any) -> tuple[Any, Any, Any, Any]:
    """Compute the interpolation weights of four consecutive knots.

    Args:
        u: The position between the middle two knots, from 0 to 1: a scalar or an array.

    Returns:
        Four weights with the type and shape of `u`.
    """
    return (
        u * (u * (2 - u) - 1) / 2,
        (u * u * (3 * u - 5) + 2) / 2,
        u * (u * (4 - 3 * u) + 1) / 2,
        u * u * (u - 1) / 2,
    )


@jit_inline
def run_spline_network(packed: Floats, scratch: Floats, inputs: Floats, controls: Floats) -> None:
    """Run the network on one frame.

    Args:
        packed: The result of `SplineNetwork.pack_tensors`.
        scratch: A buffer for the hidden activations.
        inputs: The normalised features.
        controls: Receives the outputs.
    """
    header = packed[:_HEADER_SIZE].view(_HEADER)[0]
    input_count = header.input_count
    input_weights = packed[_HEADER_SIZE:]
    knots = input_weights[header.hidden_count * (input_count + 1) :]
    output_weights = knots[header.hidden_count * KNOT_COUNT :]
    hidden = scratch[: header.hidden_count]
    for neuron in range(len(hidden)):
        total = apply_affine_row(input_weights[neuron * (input_count + 1) :], inputs[:input_count])
        position = clip(total / KNOT_SPACING + KNOT_COUNT // 2, 1, KNOT_COUNT - 2)
        interval = min(max(int(position), 1), KNOT_COUNT - 3)
        values = knots[neuron * KNOT_COUNT + interval - 1 :]
        a, b, c, d = compute_catmull_rom_weights(position - interval)
        hidden[neuron] = a * values[0] + b * values[1] + c * values[2] + d * values[3]
    for row in range(header.output_count):
        controls[row] = apply_affine_row(output_weights[row * (len(hidden) + 1) :], hidden)
