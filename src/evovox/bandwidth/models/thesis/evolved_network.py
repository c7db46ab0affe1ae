"""The thesis' gain network (4.3.2): a small recurrent network, trained by neuroevolution."""

from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.models.stages import FrequencyGrid, GainNetworkStage
from evovox.jit.buffers import count_floats, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32
from evovox.nn.graph import step_networks
from evovox.nn.layers import TensorShapes

_HEADER = np.dtype(
    [(name, np.int32) for name in ("link_count", "node_count", "input_count", "output_count")]
)
_HEADER_SIZE = count_floats(_HEADER)
_MAX_IO_COUNT = 256  # inputs and outputs together


class GraphNetwork(GainNetworkStage, frozen=True, tag="graph"):
    """A network of any topology, stored as a list of weighted links.

    Attributes:
        hidden_count: The number of hidden nodes, up to 4096.
        link_count: The number of links, from 1 to 1,000,000.
    """

    hidden_count: Annotated[int, msgspec.Meta(ge=0, le=4096)] = msgspec.field(name="hidden")
    link_count: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = msgspec.field(name="links")

    def get_tensor_shapes(self, input_count: int, output_count: int) -> TensorShapes:
        """Return the shapes. Each row of `links` is a source node and a target node."""
        return {"links": (self.link_count, 2), "weights": (self.link_count,)}

    def pack_tensors(self, tensors: Tensors, input_count: int, output_count: int) -> Floats:
        """Concatenate a header, the links and the weights."""
        links = tensors["links"].astype(np.int32)
        node_count = 1 + input_count + self.hidden_count + output_count
        is_unsorted = np.any(np.diff(links[:, 1], prepend=input_count + 1) < 0)
        if links.min() < 0 or links.max() >= node_count or is_unsorted:
            raise ValueError(
                f"its links do not fit its nodes: indices must be from 0 to {node_count - 1}, "
                f"with the targets sorted and above {input_count}"
            )
        header = pack_record(
            _HEADER,
            link_count=self.link_count,
            node_count=node_count,
            input_count=input_count,
            output_count=output_count,
        )
        return np.concatenate([header, links.ravel().view(f32), tensors["weights"].astype(f32)])

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return an upper bound on the number of node activations."""
        return self.hidden_count + _MAX_IO_COUNT


@jit_inline
def run_graph_network(packed: Floats, state: Floats, inputs: Floats, controls: Floats) -> None:
    """Advance the network by one frame.

    Args:
        packed: The result of `GraphNetwork.pack_tensors`.
        state: The node activations, updated in place.
        inputs: The normalised features.
        controls: Receives the outputs.
    """
    header = packed[:_HEADER_SIZE].view(_HEADER)[0]
    body = packed[_HEADER_SIZE:]
    links = body[: 2 * header.link_count].view(np.int32)
    weights = body[2 * header.link_count :]
    activations = state[: header.node_count + 1]
    step_networks(
        links, weights, activations, inputs[: header.input_count], controls[: header.output_count]
    )
