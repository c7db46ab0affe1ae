"""Fitting of the two neural networks of thesis chapter 2."""

import numpy as np
from scipy import optimize
from sklearn.neural_network import MLPRegressor

from evovox.arrays import Floats, Ints, Tensors
from evovox.bandwidth.baselines.training_frames import TrainingFrames
from evovox.bandwidth.models.shaping import DB_PER_CONTROL, NEPERS_PER_DB, SplineShaping
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ, WIDEBAND_LIMIT_HZ
from evovox.bandwidth.models.thesis.evolved_network import GraphNetwork
from evovox.bandwidth.models.thesis.spectral_features import (
    BIN_HZ,
    CEPSTRUM_COUNT,
    MAX_BIN,
    MIN_BIN,
    SPECTRAL_FEATURES,
    SpectralFeatures,
)
from evovox.bandwidth.models.thesis.spline_network import (
    KNOT_COUNT,
    KNOT_SPACING,
    SplineNetwork,
    compute_catmull_rom_weights,
)
from evovox.dsp.lpc import fit_all_pole_model, lpc_to_cepstra
from evovox.jit.buffers import get_field_slice
from evovox.nn.graph import NetworkBatch

_MAX_FRAME_COUNT = 8000
_WIDEBAND_LPC_ORDER = 20
_WIDEBAND_CEPSTRUM_COUNT = 30
_CEPSTRAL_HIDDEN_COUNT = 36
_CEPSTRAL_EPOCH_COUNT = 30
_SPLINE_HIDDEN_COUNT = 12
_SPLINE_ITERATION_COUNT = 60
_WEIGHT_DECAY = 1e-4


def _get_feature_columns(*names: str) -> Ints:
    columns = np.arange(SpectralFeatures.size)
    return np.concatenate([columns[get_field_slice(name, SPECTRAL_FEATURES)] for name in names])


def _subsample_rows(frames: TrainingFrames) -> slice:
    return slice(None, None, -(-len(frames.x) // _MAX_FRAME_COUNT))


def _build_envelope_matrix(
    frequencies_hz: Floats, nyquist_hz: float, cepstrum_count: int
) -> Floats:
    """Map cepstra to control values, relative to the envelope's mean in the telephone band."""
    basis, telephone_basis = (
        np.cos(np.pi / nyquist_hz * np.outer(np.arange(1, cepstrum_count + 1), hz))
        for hz in (frequencies_hz, np.arange(MIN_BIN, MAX_BIN) * BIN_HZ)
    )
    controls_per_neper = 1 / (NEPERS_PER_DB * DB_PER_CONTROL)
    return controls_per_neper * (basis - telephone_basis.mean(axis=1, keepdims=True))


def fit_cepstral_network(frames: TrainingFrames) -> tuple[GraphNetwork, Tensors]:
    """Fit Iser and Schmidt's network (thesis 2.2.6) to `frames`, and return it with its tensors.

    It maps two frames' narrowband cepstra to wideband cepstra, whose envelope replaces that of the
    folded band. The replacement is linear in both cepstra, so it is merged into the weights.
    """
    input_columns = _get_feature_columns("cepstra", "last_cepstra")
    rows = _subsample_rows(frames)
    polynomials, _ = fit_all_pole_model(frames.spectra[rows], _WIDEBAND_LPC_ORDER)
    regressor = MLPRegressor(
        hidden_layer_sizes=(_CEPSTRAL_HIDDEN_COUNT,),
        activation="tanh",
        learning_rate_init=0.005,
        max_iter=_CEPSTRAL_EPOCH_COUNT,
        random_state=0,
    ).fit(frames.x[rows][:, input_columns], lpc_to_cepstra(polynomials, _WIDEBAND_CEPSTRUM_COUNT))

    points_hz = np.array(SplineShaping().points_hz)
    target_envelope = _build_envelope_matrix(points_hz, WIDEBAND_LIMIT_HZ, _WIDEBAND_CEPSTRUM_COUNT)
    folded_envelope = _build_envelope_matrix(
        2 * NARROWBAND_LIMIT_HZ - points_hz, MAX_BIN * BIN_HZ, CEPSTRUM_COUNT
    )

    # Node 0 is the bias. The inputs, hidden nodes and outputs follow.
    input_count = frames.x.shape[1]
    cepstra = _get_feature_columns("cepstra")
    hidden = 1 + input_count + np.arange(_CEPSTRAL_HIDDEN_COUNT)
    outputs = hidden[-1] + 1 + np.arange(len(points_hz))
    weights = np.zeros((outputs[-1] + 1,) * 2)  # by source node and target node
    weights[np.ix_(1 + input_columns, hidden)] = regressor.coefs_[0]
    weights[0, hidden] = regressor.intercepts_[0]
    weights[np.ix_(hidden, outputs)] = regressor.coefs_[1] @ target_envelope
    weights[np.ix_(1 + cepstra, outputs)] = -folded_envelope / frames.scale[cepstra, None]
    weights[0, outputs] = (
        regressor.intercepts_[1] @ target_envelope - frames.mean[cepstra] @ folded_envelope
    )
    links = np.argwhere(weights)
    batch = NetworkBatch.from_genomes(
        input_count, len(hidden), len(outputs), links, weights[weights != 0][None]
    )
    tensors = {"links": batch.links, "weights": batch.weights[:, 0]}
    return GraphNetwork(len(hidden), len(links)), tensors


def fit_spline_network(frames: TrainingFrames) -> tuple[SplineNetwork, Tensors]:
    """Fit Uncini's network (thesis 2.1.4) to `frames`, and return it with its tensors.

    Its inputs are the levels of a coarse spectrum, and its activation splines are learnt too.
    """
    input_columns = _get_feature_columns("levels")
    rows = _subsample_rows(frames)
    x = _append_bias_column(frames.x[rows][:, input_columns])
    y = frames.y[rows]
    rng = np.random.default_rng(0)
    tanh_knots = np.tanh(KNOT_SPACING * (np.arange(KNOT_COUNT) - KNOT_COUNT // 2))
    initial_tensors = [
        rng.normal(0, x.shape[1] ** -0.5, (_SPLINE_HIDDEN_COUNT, x.shape[1])),
        np.tile(tanh_knots, (_SPLINE_HIDDEN_COUNT, 1)),
        rng.normal(0, 0.1, (y.shape[1], _SPLINE_HIDDEN_COUNT + 1)),
    ]

    def unflatten_vector(vector: Floats) -> list[Floats]:
        chunks = np.split(vector, np.cumsum([tensor.size for tensor in initial_tensors[:-1]]))
        return [c.reshape(t.shape) for c, t in zip(chunks, initial_tensors, strict=True)]

    def compute_objective(vector: Floats) -> tuple[float, Floats]:
        hidden_weights, knots, output_weights = unflatten_vector(vector)
        loss, gradients = compute_spline_loss(hidden_weights, knots, output_weights, x, y)
        gradient = np.concatenate(gradients, axis=None)
        return loss + _WEIGHT_DECAY * float(vector @ vector) / 2, gradient + _WEIGHT_DECAY * vector

    result = optimize.minimize(
        compute_objective,
        np.concatenate(initial_tensors, axis=None),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _SPLINE_ITERATION_COUNT},
    )
    hidden_weights, knots, output_weights = unflatten_vector(result.x)
    padded_weights = np.zeros((_SPLINE_HIDDEN_COUNT, frames.x.shape[1] + 1))
    padded_weights[:, [*input_columns, -1]] = hidden_weights
    tensors = {"first": padded_weights, "knots": knots, "second": output_weights}
    return SplineNetwork(_SPLINE_HIDDEN_COUNT), tensors


def compute_spline_loss(
    hidden_weights: Floats, knots: Floats, output_weights: Floats, x: Floats, y: Floats
) -> tuple[float, list[Floats]]:
    """Compute a spline network's loss: half the mean squared distance from the targets.

    Args:
        hidden_weights: Shape (hidden, inputs + 1).
        knots: Each hidden unit's spline values, of shape (hidden, KNOT_COUNT).
        output_weights: Shape (outputs, hidden + 1).
        x: The inputs, of shape (frames, inputs + 1), with a last column of ones.
        y: The targets, of shape (frames, outputs).

    Returns:
        The loss, and its gradients with respect to the first three arguments.
    """
    unclipped_positions = x @ hidden_weights.T / KNOT_SPACING + KNOT_COUNT // 2
    positions = np.clip(unclipped_positions, 1, KNOT_COUNT - 2)
    spans = np.minimum(positions.astype(int), KNOT_COUNT - 3)
    u = positions - spans
    knot_indices = np.arange(-1, 3)[:, None, None] + spans + KNOT_COUNT * np.arange(len(knots))
    knot_values = knots.ravel()[knot_indices]
    basis = np.array(compute_catmull_rom_weights(u))
    hidden = _append_bias_column((basis * knot_values).sum(axis=0))
    residuals = hidden @ output_weights.T - y

    hidden_gradient = residuals @ output_weights[:, :-1] / len(x)
    basis_slopes = [u * (4 - 3 * u) - 1, u * (9 * u - 10), u * (8 - 9 * u) + 1, u * (3 * u - 2)]
    preactivation_gradient = (
        hidden_gradient * (basis_slopes * knot_values).sum(axis=0) / (2 * KNOT_SPACING)
    )
    knot_gradient = np.bincount(knot_indices.ravel(), (basis * hidden_gradient).ravel(), knots.size)
    return np.sum(residuals**2) / (2 * len(x)), [
        (preactivation_gradient * (positions == unclipped_positions)).T @ x,
        knot_gradient.reshape(knots.shape).astype(float),
        residuals.T @ hidden / len(x),
    ]


def _append_bias_column(x: Floats) -> Floats:
    return np.column_stack([x, np.ones(len(x))])
