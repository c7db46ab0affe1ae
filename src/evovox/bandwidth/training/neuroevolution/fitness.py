"""Evaluate the thesis' objective for a whole population, without synthesis.

The features, the unshaped high band and the reference do not depend on the genome, so they are
computed once. A genome only scales the power of the high band: in each objective frame, by a
weighted mean of the gains of the runtime frames that overlap it. Bins are pooled in pairs.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.shaping import to_amplitude_gain
from evovox.bandwidth.models.thesis.evolved_network import GraphNetwork
from evovox.bandwidth.training.neuroevolution.objective import (
    BIN_FREQUENCIES_HZ,
    FRAME_SIZE,
    HOP_SIZE,
    ThesisObjective,
)
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.dsp.spectra import make_frame_window
from evovox.dsp.stft import make_hann_window
from evovox.jit.decorators import jit_inline, jit_kernel
from evovox.jit.vector_math import f32, log
from evovox.nn.graph import NetworkBatch, step_networks

_OVERLAP_COUNT = 4  # the maximum number of runtime frames that overlap one objective frame
_LANE_COUNT = 16  # padding the population to whole SIMD vectors avoids scalar remainder loops


@dataclass(frozen=True)
class CallAnalysis:
    """The genome-independent analysis of one call. "Frames" are those of the objective.

    Attributes:
        features: (runtime frames, features).
        last_runtime_frames: (frames,): the index of the last runtime frame that overlaps each.
        overlap_weights: (frames, 4): the fraction of the power that comes from that runtime frame,
            and from each of the three before it.
        unshaped_magnitudes: (frames, bands) of the high band when every control is zero.
        target_log_magnitudes: (frames, bands): log(1 + magnitude) of the reference.
    """

    features: Floats
    last_runtime_frames: Ints
    overlap_weights: Floats
    unshaped_magnitudes: Floats
    target_log_magnitudes: Floats


def _create_probe_model(config: ModelConfig) -> Model:
    """Return a model with the features and the excitation of `config`, whose controls are zero."""
    config = msgspec.structs.replace(config, gain_network=GraphNetwork(0, 1))
    tensors = {name: np.zeros(shape, f32) for name, shape in config.get_tensor_shapes().items()}
    first_output_node = 1 + config.features.size
    return Model(config, tensors | {"links": np.array([[0, first_output_node]])})


class FitnessFunction:
    """A fast approximation of a `ThesisObjective`, vectorised over networks."""

    def __init__(
        self, config: ModelConfig, objective: ThesisObjective, band_hz: tuple[float, float]
    ) -> None:
        """Precompute the gain curves and the cepstral projection.

        Args:
            config: Supplies the features, the excitation and the shaping of a thesis model.
            objective: The objective to approximate.
            band_hz: The lower and upper frequency that the objective covers.
        """
        self._probe_model = _create_probe_model(config)
        self._runtime_hop_size = 2 * config.hop_samples  # at 16 kHz
        self._objective = objective
        self.band_hz = band_hz
        bins = np.flatnonzero(objective.compute_band_weights(band_hz) > 0.005)
        self._bin_pairs = bins[: len(bins) // 2 * 2].reshape(-1, 2)
        centres_hz = BIN_FREQUENCIES_HZ[self._bin_pairs].mean(axis=1)
        curves, _ = config.shaping.compute_gain_curves(centres_hz, np.zeros(len(centres_hz), int))
        self._curves = np.ascontiguousarray(curves.T, f32)
        # A frame's error is the squared norm of this matrix times the differences of the bands.
        self._projection = np.zeros((0, len(centres_hz)), f32)
        if objective.kind == "cepstral":
            band_spectra = np.eye(len(BIN_FREQUENCIES_HZ))[self._bin_pairs].sum(axis=1)
            cepstra = np.fft.irfft(band_spectra)[:, : objective.cepstra]
            _, singular_values, axes = np.linalg.svd(cepstra.T, full_matrices=False)
            is_significant = singular_values > 0.1 * singular_values[0]
            self._projection = (singular_values[:, None] * axes)[is_significant].astype(f32)
        runtime_window = make_frame_window(2 * config.frame_samples, self._runtime_hop_size)
        self._overlap_by_lag = np.convolve(runtime_window**4, make_hann_window(FRAME_SIZE) ** 2)

    def analyse_call(self, reference: Floats, samples: Floats) -> CallAnalysis:
        """Analyse a call, given its 16 kHz `reference` and its 8 kHz `samples`."""
        traces = trace_runtime(self._probe_model, samples, "features", "excitation")
        added = traces["output"] - trace_runtime(self._probe_model, samples, strength=0)["output"]
        target, unshaped = (
            np.sqrt(
                self._objective.compute_magnitudes(x, self.band_hz)[:, self._bin_pairs].prod(-1)
            )
            for x in (reference, added)
        )
        # Runtime frame j ends at sample 160 (j + 1), and objective frame t starts at 112 t - 128.
        starts = np.arange(len(target))[:, None] * HOP_SIZE - FRAME_SIZE // 2
        lag_count = len(self._overlap_by_lag)
        last_frames = np.minimum(
            (starts + lag_count) // self._runtime_hop_size - 1, len(traces["features"]) - 1
        )
        frames = last_frames - np.arange(_OVERLAP_COUNT)
        lags = (frames + 1) * self._runtime_hop_size - starts
        overlaps = np.interp(lags, np.arange(lag_count), self._overlap_by_lag)
        excitation_powers = (traces["excitation"] ** 2).sum(axis=1, dtype=float)
        weights = overlaps * (frames >= 0) * (excitation_powers[frames] + 1e-30)
        return CallAnalysis(
            traces["features"],
            last_frames[:, 0].copy(),
            (weights / weights.sum(axis=1, keepdims=True)).astype(f32),
            np.ascontiguousarray(unshaped, f32),
            np.ascontiguousarray(np.log1p(target), f32),
        )

    def fit_controls(self, analysis: CallAnalysis) -> Floats:
        """Return the (runtime frames, controls) that match the reference, by ridge regression."""
        target = np.expm1(analysis.target_log_magnitudes)
        log_gains = np.log((target + 0.1) / (analysis.unshaped_magnitudes + 0.1))
        # The ridge determines the control points that lie outside the band.
        normal_matrix = self._curves.T @ self._curves + 0.2 * np.eye(self._curves.shape[1])
        frame_ends = (np.arange(len(analysis.features)) + 1) * self._runtime_hop_size
        frame_centres = frame_ends - self._probe_model.config.frame_samples
        nearest = np.clip(np.rint(frame_centres / HOP_SIZE).astype(int), 0, len(log_gains) - 1)
        return log_gains[nearest] @ np.linalg.solve(normal_matrix, self._curves.T).T

    def evaluate_networks(self, analysis: CallAnalysis, networks: NetworkBatch) -> Floats:
        """Return the (networks,) objective values. `analysis.features` must be normalised."""
        weights = np.pad(networks.weights, ((0, 0), (0, -len(networks) % _LANE_COUNT)))
        lane_count = weights.shape[1]
        band_count = len(self._curves)
        frame_errors = np.zeros((len(analysis.target_log_magnitudes), lane_count), f32)
        _compute_frame_errors(
            links=networks.links.ravel(),
            weights=weights.ravel(),
            node_values=np.zeros((networks.node_count + 1) * lane_count, f32),
            controls=np.zeros(networks.output_count * lane_count, f32),
            features=analysis.features,
            last_runtime_frames=analysis.last_runtime_frames,
            overlap_weights=analysis.overlap_weights,
            unshaped=analysis.unshaped_magnitudes,
            target=analysis.target_log_magnitudes,
            curves=self._curves,
            projection=self._projection,
            gains=np.zeros((_OVERLAP_COUNT, band_count, lane_count), f32),
            differences=np.zeros((band_count + 1, lane_count), f32),
            frame_errors=frame_errors,
        )
        scale = 1 if len(self._projection) else 2 / (len(BIN_FREQUENCIES_HZ) * np.log(10) ** 2)
        return scale * self._objective.pool_frame_errors(frame_errors)[: len(networks)].astype(
            float
        )


@jit_kernel
def _compute_frame_errors(
    links: Ints,
    weights: Floats,
    node_values: Floats,
    controls: Floats,
    features: Floats,
    last_runtime_frames: Ints,
    overlap_weights: Floats,
    unshaped: Floats,
    target: Floats,
    curves: Floats,
    projection: Floats,
    gains: Floats,
    differences: Floats,
    frame_errors: Floats,
) -> None:
    """Fill (frames, lanes) `frame_errors`. `gains` is a ring buffer of runtime frames."""
    step_count = 0
    for frame in range(len(target)):
        while step_count <= last_runtime_frames[frame]:
            step_networks(links, weights, node_values, features[step_count], controls)
            _compute_power_gains(curves, controls, gains[step_count % _OVERLAP_COUNT])
            step_count += 1
        _compute_differences(
            gains,
            step_count - 1,
            overlap_weights[frame],
            unshaped[frame],
            target[frame],
            differences,
        )
        _accumulate_squares(projection, differences, frame_errors[frame])


@jit_inline
def _compute_power_gains(curves: Floats, controls: Floats, gains: Floats) -> None:
    lane_count = gains.shape[1]
    for band in range(len(curves)):
        gain = gains[band]
        for lane in range(lane_count):
            gain[lane] = 0
        for point in range(curves.shape[1]):
            control = controls[point * lane_count :]
            weight = curves[band, point]
            for lane in range(lane_count):
                gain[lane] += weight * control[lane]
        for lane in range(lane_count):
            gain[lane] = to_amplitude_gain(gain[lane]) ** 2


@jit_inline
def _compute_differences(
    gains: Floats,
    last_frame: int,
    overlap_weights: Floats,
    unshaped: Floats,
    target: Floats,
    differences: Floats,
) -> None:
    for band in range(len(target)):
        gains0 = gains[last_frame % _OVERLAP_COUNT, band]
        gains1 = gains[(last_frame - 1) % _OVERLAP_COUNT, band]
        gains2 = gains[(last_frame - 2) % _OVERLAP_COUNT, band]
        gains3 = gains[(last_frame - 3) % _OVERLAP_COUNT, band]
        w0 = overlap_weights[0]
        w1 = overlap_weights[1]
        w2 = overlap_weights[2]
        w3 = overlap_weights[3]
        magnitude = unshaped[band]
        target_value = target[band]
        difference = differences[band]
        for lane in range(len(difference)):
            gain = w0 * gains0[lane] + w1 * gains1[lane] + w2 * gains2[lane] + w3 * gains3[lane]
            difference[lane] = log(f32(1) + magnitude * np.sqrt(gain)) - target_value


@jit_inline
def _accumulate_squares(projection: Floats, differences: Floats, errors: Floats) -> None:
    """Add the squared projected differences. An empty `projection` stands for the identity."""
    band_count = len(differences) - 1  # the last row is scratch space
    lane_count = len(errors)
    for row in range(len(projection) or band_count):
        term = differences[band_count if len(projection) else row]
        if len(projection):
            for lane in range(lane_count):
                term[lane] = 0
            for band in range(band_count):
                difference = differences[band]
                weight = projection[row, band]
                for lane in range(lane_count):
                    term[lane] += weight * difference[lane]
        for lane in range(lane_count):
            errors[lane] += term[lane] * term[lane]
