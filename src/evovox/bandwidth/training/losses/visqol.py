"""A differentiable surrogate for ViSQOL: its neurogram statistics, and a distilled score model."""

from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.training.losses.band_analysis import GAMMATONE_COUNT
from evovox.bandwidth.training.losses.operations import JaxArray
from evovox.storage import TensorFormat

STUDENT_FORMAT = TensorFormat("ViSQOL student", 1, str)
# Written by tools/fit_visqol_student.py.
STUDENT_PATH = Path(__file__).with_name("visqol_student.safetensors")
_PATCH_FRAME_COUNT = 20
_FIRST_PATCH_FRAME = _PATCH_FRAME_COUNT // 2 - 1  # as in ViSQOL
_FLOOR_DB = -45.0


def compute_neurogram_statistics(
    target: JaxArray, output: JaxArray, is_active: JaxArray, gain: JaxArray
) -> JaxArray:
    """Compute the inputs of ViSQOL's score model.

    Args:
        target: (clips, frames, bands) of the long analysis.
        output: The expanded signal, with the same shape.
        is_active: (clips, hops) from `find_active_hops`. Patches with no active hop are ignored.
        gain: (clips,): the power gain that matches the level of `output` to that of `target`.

    Returns:
        (clips, 4, bands): the mean, the worst patch and the standard deviation of the similarity,
        and the mean level of the output.
    """
    floor = 10 ** (_FLOOR_DB / 5)
    x, y = (5 * jnp.log10(jnp.maximum(p, floor)) for p in (target, output * gain[:, None, None]))
    min_level = jax.lax.stop_gradient(jnp.minimum(x, y).min((1, 2), keepdims=True))
    x, y = (_split_patches(levels[:, _FIRST_PATCH_FRAME:] - min_level) for levels in (x, y))
    mean_x = _compute_local_mean(x)
    mean_y = _compute_local_mean(y)
    # Centring each patch avoids catastrophic cancellation in the float32 second moments.
    u, v = (patches - patches.mean((2, 3), keepdims=True) for patches in (x, y))
    mean_u = _compute_local_mean(u)
    mean_v = _compute_local_mean(v)
    variance_u = _compute_local_mean(u * u) - mean_u**2
    variance_product = variance_u * (_compute_local_mean(v * v) - mean_v**2)
    covariance = _compute_local_mean(u * v) - mean_u * mean_v
    intensity = (2 * mean_x * mean_y + 1e-4) / (mean_x**2 + mean_y**2 + 1e-4)
    similarity = (
        intensity * (covariance + 6e-4) / (jnp.sqrt(jax.nn.relu(variance_product) + 2e-8) + 4.6e-4)
    )

    is_active = jnp.pad(is_active[..., None] > 0, ((0, 0), (2, 0), (0, 0)), constant_values=True)
    patch_mask = _split_patches(is_active[:, 2:] | is_active[:, :-2]).any(2)[:, : x.shape[1]]

    def average_patches(values: JaxArray) -> JaxArray:
        return (values.mean(2) * patch_mask).sum(1) / jnp.maximum(patch_mask.sum(1), 1)

    minimum = jnp.where(patch_mask, similarity.mean(2), 1).min(1)
    variance = average_patches(similarity**2) - average_patches(similarity) ** 2
    std = jnp.sqrt(jax.nn.relu(variance) + 1e-5)
    return jnp.stack([average_patches(similarity), minimum, std, average_patches(y)], axis=1)


def apply_student(weights: dict[str, JaxArray], statistics: JaxArray) -> JaxArray:
    """Score (clips, 4, bands) `statistics` with an MLP that imitates ViSQOL's lattice model."""
    x = (statistics.reshape(len(statistics), -1) - weights["mean"]) * weights["scale"]
    x = jax.nn.silu(x @ weights["weight1"] + weights["bias1"])
    x = jax.nn.silu(x @ weights["weight2"] + weights["bias2"])
    return x @ weights["weight3"] + weights["bias3"]


def estimate_visqol(statistics: JaxArray) -> JaxArray:
    """Return the (clips,) scores for the result of `compute_neurogram_statistics`."""
    return apply_student(_load_student_weights(), statistics)


@cache
def _load_student_weights() -> Tensors:
    return STUDENT_FORMAT.load(STUDENT_PATH)[1]


def _split_patches(frames: JaxArray) -> JaxArray:
    patch_count = frames.shape[1] // _PATCH_FRAME_COUNT
    frames = frames[:, : patch_count * _PATCH_FRAME_COUNT]
    return frames.reshape(len(frames), patch_count, _PATCH_FRAME_COUNT, -1)


def _compute_local_mean(patches: JaxArray) -> JaxArray:
    def make_smoothing_matrix(size: int) -> Floats:
        matrix = 0.107 * (np.eye(size, k=1) + np.eye(size, k=-1))
        return matrix + np.diag(1 - matrix.sum(axis=1))

    time_smoothing = make_smoothing_matrix(_PATCH_FRAME_COUNT)
    return time_smoothing @ patches @ make_smoothing_matrix(GAMMATONE_COUNT)
