"""The fixed topology of a network whose weights are a vector."""

from typing import Annotated

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints, Rng
from evovox.config import ValidatedSettings
from evovox.nn.graph import connect_all


class Layers(ValidatedSettings, frozen=True):
    """A network with one hidden layer and feedback channels (thesis 4.3.2).

    Attributes:
        hidden: The number of hidden neurons, from 1 to 256. ESP starts with it; NEAT ignores it.
        feedback: The number of extra outputs that become inputs at the next step, from 0 to 64.
    """

    hidden: Annotated[int, msgspec.Meta(ge=1, le=256)] = 5
    feedback: Annotated[int, msgspec.Meta(ge=0, le=64)] = 2

    def make_links(self, input_count: int, output_count: int) -> Ints:
        """Return the (genes, 2) links in genome order: by target, each starting with its bias."""
        hidden_nodes = 1 + input_count + np.arange(self.hidden)
        output_nodes = hidden_nodes[-1] + 1 + np.arange(self.feedback + output_count)
        input_nodes = np.append(np.arange(1 + input_count), output_nodes[: self.feedback])
        hidden_links = connect_all(input_nodes, hidden_nodes)
        links = np.vstack([hidden_links, connect_all(np.append(0, hidden_nodes), output_nodes)])
        return links[np.lexsort(links.T)]

    def sample_genomes(self, input_count: int, output_count: int, count: int, rng: Rng) -> Floats:
        """Sample (count, genes) weights by Nguyen and Widrow's method, for normalised inputs."""
        fan_in = input_count + self.feedback
        norm = 0.7 * self.hidden ** (1 / fan_in)
        hidden_weights = rng.uniform(-1, 1, (count, self.hidden, 1 + fan_in))
        hidden_weights[..., 1:] /= np.linalg.norm(hidden_weights[..., 1:], axis=-1, keepdims=True)
        output_gene_count = (self.feedback + output_count) * (1 + self.hidden)
        output_weights = rng.uniform(-0.5, 0.5, (count, output_gene_count))
        return np.hstack([norm * hidden_weights.reshape(count, -1), output_weights])
