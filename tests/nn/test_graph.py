"""Batches of link-list networks, against a link-by-link reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox.nn.graph import NetworkBatch

INPUTS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def run_reference_network(links, weights):
    """Run a network of 3 inputs, 4 hidden nodes and 2 outputs on INPUTS."""
    values = np.zeros(10)
    outputs = []
    for inputs in INPUTS:
        values[:4] = [1, *inputs]
        for node in range(4, 10):
            total = sum(
                weight * values[source]
                for (source, target), weight in zip(links, weights, strict=True)
                if target == node
            )
            values[node] = np.tanh(total) if node < 8 else total
        outputs.append(values[8:].copy())
    return np.array(outputs)


@given(st.integers(0, 10**6))
def test_batch_and_extracted_network_match_reference(seed):
    rng = np.random.default_rng(seed)
    links = np.column_stack([rng.integers(0, 8, 25), rng.integers(4, 10, 25)])
    genomes = rng.normal(size=(19, 25)) * (rng.random((19, 25)) < 0.6)
    batch = NetworkBatch.from_genomes(3, 4, 2, links, genomes)
    index = seed % 19
    expected = pytest.approx(run_reference_network(batch.links, batch.weights[:, index]), abs=5e-3)
    assert batch.run_sequence(INPUTS)[..., index] == expected
    assert batch.extract_network(index).run_sequence(INPUTS)[..., 0] == expected
