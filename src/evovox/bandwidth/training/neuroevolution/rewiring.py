"""Feature selection and output noise (thesis 6.1), as graph edits that suit any search method."""

from dataclasses import replace

import numpy as np

from evovox.arrays import Array
from evovox.nn.graph import NetworkBatch


def apply_input_switches(networks: NetworkBatch) -> tuple[NetworkBatch, Array]:
    """Disconnect the inputs that each network has disabled, and remove the switch outputs.

    Args:
        networks: Networks whose last `input_count` outputs are switches, one per input. A negative
            bias of a switch disables its input.

    Returns:
        The networks without switches, and the (inputs, networks) mask of the enabled inputs.
    """
    first_switch_node = networks.node_count - networks.input_count
    sources, targets = networks.links.T
    is_switch_bias = (sources == 0) & (targets >= first_switch_node)
    input_nodes = 1 + targets[is_switch_bias] - first_switch_node
    is_node_enabled = np.ones((networks.node_count, len(networks)), bool)
    is_node_enabled[input_nodes] = networks.weights[is_switch_bias] >= 0
    link_mask = networks.links.max(axis=1) < first_switch_node
    pruned_networks = replace(
        networks,
        output_count=networks.output_count - networks.input_count,
        links=networks.links[link_mask],
        weights=np.ascontiguousarray((networks.weights * is_node_enabled[sources])[link_mask]),
    )
    return pruned_networks, is_node_enabled[1 : 1 + networks.input_count]


def add_noise_inputs(networks: NetworkBatch, noise_count: int) -> NetworkBatch:
    """Append `noise_count` inputs, each with a unit link to one of the last `noise_count` nodes."""
    shifted_links = networks.links + noise_count * (networks.links > networks.input_count)
    offsets = np.arange(noise_count)
    noise_links = np.column_stack(
        [1 + networks.input_count + offsets, networks.node_count + offsets]
    )
    links = np.vstack([shifted_links, noise_links])
    weights = np.vstack([networks.weights, np.ones((noise_count, len(networks)), np.float32)])
    node_counts = networks.input_count + noise_count, networks.hidden_count, networks.output_count
    return NetworkBatch.from_genomes(*node_counts, links, weights.T)
