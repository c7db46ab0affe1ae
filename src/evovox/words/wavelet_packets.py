"""The full wavelet-packet decomposition, as the power in each of its 127 nodes over time."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evovox.arrays import Floats
from evovox.words.wavelet_trees import MAX_DEPTH

_WINDOW_SAMPLES = 256  # four coefficients at the deepest level


def get_daubechies_filter(order: int) -> tuple[float, ...]:
    """Return the 2 * `order` low-pass decomposition taps of a Daubechies wavelet."""
    import pywt

    return tuple(pywt.Wavelet(f"db{order}").dec_lo)


def decompose_signal(samples: Floats, low_pass: tuple[float, ...]) -> Iterator[Floats]:
    """Yield the (2**depth, n) coefficients at each depth from 0 to 6, in order of frequency.

    Args:
        samples: (n,) The signal, which is extended with zeros.
        low_pass: The taps of the low-pass decomposition filter.
    """
    taps = np.array(low_pass, samples.dtype)
    filters = np.stack([taps[::-1], taps * (-1) ** np.arange(len(taps), dtype=taps.dtype)], axis=1)
    nodes = samples[None]
    yield nodes
    for _ in range(MAX_DEPTH):
        padded = np.pad(nodes, ((0, 0), (len(taps) - 2, len(taps) - 1)))
        children = (sliding_window_view(padded, len(taps), axis=1)[:, ::2] @ filters).swapaxes(1, 2)
        children[1::2] = children[1::2, ::-1].copy()  # decimating an upper half-band mirrors it
        nodes = children.reshape(2 * len(nodes), -1)
        yield nodes


@cache
def _compute_node_delays(low_pass: tuple[float, ...]) -> list[Floats]:
    """Compute delays in samples, by depth. They differ by node, as the filters are asymmetric."""
    totals = [np.zeros((2, 2**depth)) for depth in range(MAX_DEPTH + 1)]
    for position, impulse in enumerate(np.eye(2**MAX_DEPTH)):
        for depth, nodes in enumerate(decompose_signal(impulse, low_pass)):
            times = (np.arange(nodes.shape[1]) + 0.5) * 2**depth - position
            totals[depth] += [nodes**2 @ times, (nodes**2).sum(axis=1)]
    return [moment / energy for moment, energy in totals]


def compute_node_radius(low_pass: tuple[float, ...]) -> int:
    """Compute how many samples on each side of its centre a frame of node powers depends on."""
    support = (len(low_pass) - 1) * (2**MAX_DEPTH - 1)
    delays = _compute_node_delays(low_pass)[MAX_DEPTH]
    return int(max(delays.max(), support - delays.min())) + _WINDOW_SAMPLES // 2 + 2**MAX_DEPTH


def compute_node_powers(samples: Floats, low_pass: tuple[float, ...], hop_samples: int) -> Floats:
    """Compute the short-time power of every node, compensated for its delay.

    Args:
        samples: (n,) The signal.
        low_pass: The taps of the low-pass decomposition filter.
        hop_samples: The distance between frame centres.

    Returns:
        (n // hop_samples + 1, 127) float32 mean squares. White noise of unit power gives 1.
    """
    centres = np.arange(len(samples) // hop_samples + 1) * hop_samples
    window_bounds = np.array([-0.5, 0.5])[:, None, None] * _WINDOW_SAMPLES
    powers = []
    for depth, nodes in enumerate(decompose_signal(samples, low_pass)):
        cumulative = np.pad(np.cumsum(nodes**2, axis=1, dtype=float), ((0, 0), (1, 0)))
        bounds = centres + _compute_node_delays(low_pass)[depth][:, None] + window_bounds
        positions = np.clip(bounds / 2**depth, 0, nodes.shape[1] - 1e-6)
        indices = positions.astype(int)
        rows = np.arange(len(nodes))[:, None]
        start, end = cumulative[rows, indices] + (positions - indices) * nodes[rows, indices] ** 2
        powers.append(np.maximum(end - start, 0) * 2**depth / _WINDOW_SAMPLES)
    return np.concatenate(powers).T.astype(np.float32)
