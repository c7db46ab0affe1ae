"""Searches for a network, by any method."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias

from evovox.arrays import Floats, Rng
from evovox.config import parse_settings
from evovox.errors import InputError
from evovox.evolution.algorithms.esp import Esp, EspSearch
from evovox.evolution.algorithms.neat import Neat, NeatSearch
from evovox.evolution.algorithms.sane import Sane, SaneSearch
from evovox.evolution.layers import Layers
from evovox.evolution.search import Search, SearchAdapter
from evovox.evolution.vectors import VectorMethod, count_initial_genomes, search_from
from evovox.nn.graph import NetworkBatch

NetworkMethod: TypeAlias = VectorMethod | Esp | Neat | Sane
_MAX_INPUTS_OR_OUTPUTS = 10_000


class _FixedTopologySearch(SearchAdapter[NetworkBatch]):
    def __init__(
        self, search: Search[Floats], layers: Layers, input_count: int, output_count: int
    ) -> None:
        super().__init__(search)
        self._links = layers.make_links(input_count, output_count)
        self._sizes = input_count, layers.hidden + layers.feedback, output_count
        self._candidates: NetworkBatch | None = None

    def ask(self, rng: Rng) -> NetworkBatch:
        self._genomes = self.search.ask(rng)
        self._candidates = NetworkBatch.from_genomes(*self._sizes, self._links, self._genomes)
        return self._candidates

    def update_population(
        self, candidates: NetworkBatch, objective_values: Floats, rng: Rng
    ) -> None:
        # A network's weights are its genome, rounded to float32.
        genomes = self._genomes if candidates is self._candidates else candidates.weights.T
        self.search.update_population(genomes, objective_values, rng)


def parse_network_method(method: NetworkMethod | str | Mapping[str, Any]) -> NetworkMethod:
    """Convert a method's name or dictionary to its settings, or raise `InputError`."""
    return parse_settings(method, NetworkMethod, "method")


def search_networks(
    method: NetworkMethod | str | Mapping[str, Any],
    inputs: int,
    outputs: int,
    rng: Rng,
    layers: Layers = Layers(),  # noqa: B008
) -> Search[NetworkBatch]:
    """Start an ask-and-tell search whose candidates `Networks(candidates)` can run.

    Args:
        method: "neat", "esp", "sane", "cma", "ga" or "steady", its settings, or a dictionary.
        inputs: The number of inputs, from 1 to 10,000.
        outputs: The number of outputs, from 1 to 10,000.
        rng: Samples the initial population.
        layers: The topology. NEAT ignores it, and ESP only starts from `layers.hidden`.

    Raises:
        InputError: An argument is invalid.
    """
    for name, count in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(count, Integral) or not 1 <= count <= _MAX_INPUTS_OR_OUTPUTS:
            raise InputError(
                f"`{name}` must be an integer from 1 to {_MAX_INPUTS_OR_OUTPUTS}, not {count!r}."
            )
    settings = parse_network_method(method)
    if isinstance(settings, Neat):
        return NeatSearch(settings, inputs, outputs, rng)
    if isinstance(settings, Esp):
        return EspSearch(settings, inputs, layers.hidden, outputs, rng)
    search: Search[Floats]
    if isinstance(settings, Sane):
        search = SaneSearch(settings, layers, inputs, outputs, rng)
    else:
        genomes = layers.sample_genomes(inputs, outputs, count_initial_genomes(settings), rng)
        search = search_from(settings, genomes)
    return _FixedTopologySearch(search, layers, inputs, outputs)
