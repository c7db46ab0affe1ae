"""A low-dimensional parameterisation of changes to the output layer of a model.

Bias genes shift the level of a high subband, the level of a low-band source or an excitation
control. Coupling genes make such shifts proportional to a principal component of the network's
outputs, such as the contrast between vowels and sibilants. The cost of inference does not change.
"""

import numpy as np

from evovox.arrays import Floats, Ints
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.fullband.excitation import EXCITATION_CONTROLS
from evovox.bandwidth.models.shaping import PiecewiseLinearShaping
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.training.dataset import interleave_groups
from evovox.bandwidth.training.evaluation_examples import EvaluationExample
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.dsp.rates import NARROWBAND_RATE
from evovox.jit.buffers import get_field_slice

_BIAS_SUBBAND_COUNT = 6
_COUPLED_SUBBAND_COUNT = 2
_EXCITATION_SCALE = 2.5  # relative to a level gene: the excitation controls have a wider range
_COUPLING_SCALE = 0.6
_MAX_PCA_EXAMPLE_COUNT = 24
_SPEECH_QUANTILE = 0.35  # of the frame energy


class OutputLayerGenome:
    """A mapping from a gene vector to a model. The zero vector gives the initial model.

    Attributes:
        gene_count: The length of a gene vector.
    """

    def __init__(self, model: Model, rank: int, examples: list[EvaluationExample]) -> None:
        """Compute the directions in which genes change the outputs.

        Args:
            model: The initial telephone or fullband model.
            rank: The number of principal components that have coupling genes.
            examples: The data for the principal components. Only the gain curve for their output
                rate is changed.
        """
        self._model = model
        config = model.config
        assert isinstance(config.shaping, PiecewiseLinearShaping)
        point_counts = list(map(len, config.shaping.points_hz))
        control_sources = np.repeat(np.arange(len(point_counts)), point_counts)
        _, bin_sources = config.excitation.get_bins(config.get_grid(examples[0].output_rate))
        high_controls, *low_controls = (
            np.flatnonzero(control_sources == source) for source in dict.fromkeys(bin_sources)
        )
        sinusoid_controls = np.concatenate(low_controls[1:])
        excitation_controls = config.shaping.size + np.arange(config.excitation.control_count)
        excitation_fields = EXCITATION_CONTROLS.names if len(excitation_controls) else ()
        excitation_groups = [
            excitation_controls[get_field_slice(name, EXCITATION_CONTROLS)]
            for name in excitation_fields or ()
        ]
        self._bias_directions = np.array(
            [
                *self._make_subband_directions(high_controls, _BIAS_SUBBAND_COUNT),
                *map(self._make_direction, low_controls),
                *(self._make_direction(c, _EXCITATION_SCALE) for c in excitation_controls[:, None]),
            ]
        )
        self._coupled_directions = _COUPLING_SCALE * np.array(
            [
                *self._make_subband_directions(high_controls, _COUPLED_SUBBAND_COUNT),
                self._make_direction(sinusoid_controls),
                *(self._make_direction(group, _EXCITATION_SCALE) for group in excitation_groups),
            ]
        )
        outputs = _collect_speech_outputs(model, examples[:_MAX_PCA_EXAMPLE_COUNT])
        self._mean_output = outputs.mean(axis=0)
        self._components = _compute_principal_components(
            outputs - self._mean_output, [high_controls, sinusoid_controls]
        )[:, :rank]
        coupling_count = self._components.shape[1] * len(self._coupled_directions)
        self.gene_count = len(self._bias_directions) + coupling_count

    def to_model(self, genes: Floats) -> Model:
        """Return the model for `genes` of shape (gene_count,), with the bias genes first."""
        bias_genes, coupling_genes = np.split(genes, [len(self._bias_directions)])
        coupling_genes = coupling_genes.reshape(-1, len(self._coupled_directions))
        coupling = self._components @ coupling_genes @ self._coupled_directions
        weight = self._model.tensors["output.weight"]
        bias = self._model.tensors["output.bias"]
        new_bias = bias + (bias - self._mean_output) @ coupling + bias_genes @ self._bias_directions
        output_layer = {
            "output.weight": (weight + weight @ coupling).astype(weight.dtype),
            "output.bias": new_bias.astype(bias.dtype),
        }
        return Model(self._model.config, self._model.tensors | output_layer)

    def _make_direction(self, control_indices: Ints, weights: Floats | float = 1.0) -> Floats:
        direction = np.zeros(self._model.config.output_count)
        direction[control_indices] = weights
        return direction

    def _make_subband_directions(self, control_indices: Ints, subband_count: int) -> list[Floats]:
        """Return overlapping triangular windows that sum to one."""
        positions = np.linspace(0, subband_count - 1, len(control_indices))
        return [
            self._make_direction(control_indices, np.clip(1 - abs(positions - index), 0, 1))
            for index in range(subband_count)
        ]


def _collect_speech_outputs(model: Model, examples: list[EvaluationExample]) -> Floats:
    """Return the (frames, controls) outputs of the gain network during speech."""
    outputs = []
    for example in examples:
        rate = example.rate
        cutoff_hz = NARROWBAND_LIMIT_HZ if rate == NARROWBAND_RATE else 0.45 * rate
        traces = trace_runtime(model, example.samples, "controls", rate=rate, cutoff_hz=cutoff_hz)
        hops = np.array_split(example.samples, len(traces["controls"]))
        energies = np.array([hop @ hop for hop in hops])
        is_speech = energies >= np.quantile(energies, _SPEECH_QUANTILE)
        outputs.append(traces["controls"][is_speech, : model.config.output_count])
    return np.concatenate(outputs, dtype=float)


def _compute_principal_components(centred_outputs: Floats, control_groups: list[Ints]) -> Floats:
    """Return (controls, components), alternating between groups and scaled to unit variance."""
    frame_count, control_count = centred_outputs.shape
    group_components = []
    for indices in control_groups:
        _, singular_values, axes = np.linalg.svd(centred_outputs[:, indices], full_matrices=False)
        axes *= np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
        components = np.zeros((len(singular_values), control_count))
        components[:, indices] = axes / (singular_values[:, None] / np.sqrt(frame_count) + 0.01)
        group_components.append(components)
    return np.transpose(interleave_groups(group_components))
