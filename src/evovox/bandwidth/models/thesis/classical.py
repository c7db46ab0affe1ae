"""Features and a gain network for the methods of thesis chapter 2, which `compare` fits.

Every method is a sum of affine maps, weighted by the posteriors of Gaussian states. A fixed filter
has one state and a constant map, a codebook uses the nearest states, a Gaussian mixture uses all of
them, and a hidden Markov model also conditions on the previous frame's posteriors.
"""

from typing import Annotated, ClassVar

import msgspec
import numpy as np

from evovox.arrays import Complexes, Floats, Tensors
from evovox.bandwidth.models.stages import FrequencyGrid, GainNetworkStage
from evovox.bandwidth.models.thesis.features import THESIS_FEATURES, ThesisFeatures, to_floor_bins
from evovox.dsp.spectra import compute_mean_power
from evovox.jit.buffers import count_floats, fill_zeros, pack_record
from evovox.jit.decorators import jit_inline
from evovox.jit.vector_math import f32
from evovox.nn.layers import TensorShapes

CLASSICAL_FEATURES_VARIANT = 1
GAUSSIAN_MIXTURE_VARIANT = 1
_ENVELOPE_EDGES_HZ = tuple(range(400, 3401, 375))
_BAND_COUNT = len(_ENVELOPE_EDGES_HZ) - 1

CLASSICAL_FEATURES = np.dtype(
    [*THESIS_FEATURES.descr, ("zero_crossings", f32), ("envelope", f32, _BAND_COUNT)]
)
_FEATURE_COUNT = count_floats(CLASSICAL_FEATURES)
_BINS = np.dtype([("envelope_edges", np.int32, _BAND_COUNT + 1)])
_BINS_SIZE = count_floats(_BINS)
_HEADER = np.dtype(
    [(name, np.int32) for name in ("state_count", "blended_count", "input_count", "output_count")]
)
_HEADER_SIZE = count_floats(_HEADER)


class ClassicalFeatures(ThesisFeatures, frozen=True, tag="classical"):
    """The thesis' features, the zero-crossing rate, and the telephone band's envelope."""

    variant: ClassVar[int] = CLASSICAL_FEATURES_VARIANT
    size: ClassVar[int] = _FEATURE_COUNT

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Append the envelope's band edges to the constants of `ThesisFeatures`."""
        bins = pack_record(_BINS, envelope_edges=to_floor_bins(_ENVELOPE_EDGES_HZ, grid))
        return np.concatenate([ThesisFeatures.build_constants(self, grid), bins])


@jit_inline
def compute_envelope_features(
    constants: Floats, frame: Floats, spectrum: Complexes, output: Floats
) -> None:
    """Compute the features that `ClassicalFeatures` adds to those of the thesis.

    Args:
        constants: The result of `ClassicalFeatures.build_constants`.
        frame: The windowed frame at 8 kHz.
        spectrum: The input spectrum up to 4 kHz.
        output: The feature vector, which starts with a CLASSICAL_FEATURES record.
    """
    edges = constants[len(constants) - _BINS_SIZE :].view(_BINS)[0].envelope_edges
    features = output[:_FEATURE_COUNT].view(CLASSICAL_FEATURES)[0]
    crossing_count = 0
    for i in range(1, len(frame)):
        crossing_count += (frame[i] < 0) != (frame[i - 1] < 0)
    features.zero_crossings = crossing_count / len(frame)
    mean_power = compute_mean_power(spectrum[edges[0] : edges[_BAND_COUNT]])
    for band in range(_BAND_COUNT):
        band_power = compute_mean_power(spectrum[edges[band] : edges[band + 1]])
        features.envelope[band] = np.log(band_power / mean_power + f32(1e-8))


class GaussianMixtureNetwork(GainNetworkStage, frozen=True, tag="mixture"):
    """A posterior-weighted sum of one affine map per Gaussian state.

    Attributes:
        state_count: The number of states, from 1 to 1024.
        blended_count: How many of the most probable states contribute, or 0 for all.
        input_count: How many of the first features it reads.
    """

    state_count: Annotated[int, msgspec.Meta(ge=1, le=1024)] = msgspec.field(name="states")
    blended_count: Annotated[int, msgspec.Meta(ge=0, le=1024)] = msgspec.field(
        default=0, name="blended"
    )
    input_count: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(
        default=_FEATURE_COUNT, name="inputs"
    )

    variant: ClassVar[int] = GAUSSIAN_MIXTURE_VARIANT

    def get_tensor_shapes(self, input_count: int, output_count: int) -> TensorShapes:
        """Return the shapes. The last column of `whitening` and of `maps` is the bias."""
        input_count = min(input_count, self.input_count)
        return {
            "transitions": (self.state_count, self.state_count),
            "log_scales": (self.state_count,),
            "whitening": (self.state_count, input_count, input_count + 1),
            "maps": (self.state_count, output_count, input_count + 1),
        }

    def pack_tensors(self, tensors: Tensors, input_count: int, output_count: int) -> Floats:
        """Concatenate a header and the flattened tensors."""
        if (minimum := tensors["transitions"].min()) <= 0:
            raise ValueError(f"tensor 'transitions' must be positive, but contains {minimum:g}")
        header = pack_record(
            _HEADER,
            state_count=self.state_count,
            blended_count=min(self.blended_count, self.state_count),
            input_count=min(input_count, self.input_count),
            output_count=output_count,
        )
        names = self.get_tensor_shapes(input_count, output_count)
        return np.concatenate([header, *(tensors[name].astype(f32).ravel() for name in names)])

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the number of posteriors."""
        return self.state_count

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the number of log-probabilities."""
        return self.state_count


@jit_inline
def run_gaussian_mixture(
    packed: Floats, posteriors: Floats, scores: Floats, inputs: Floats, controls: Floats
) -> None:
    """Run one step of the forward algorithm, and blend the states' affine maps.

    Args:
        packed: The result of `GaussianMixtureNetwork.pack_tensors`.
        posteriors: The state probabilities, shape (state_count,), updated in place.
        scores: A scratch buffer for the unnormalised log-probabilities, shape (state_count,).
        inputs: The normalised features.
        controls: Receives the outputs.
    """
    header = packed[:_HEADER_SIZE].view(_HEADER)[0]
    state_count = header.state_count
    input_count = header.input_count
    output_count = header.output_count
    transitions = packed[_HEADER_SIZE:]
    log_scales = transitions[state_count * state_count :]
    whitening = log_scales[state_count:]
    maps = whitening[state_count * input_count * (input_count + 1) :]
    x = inputs[:input_count]
    best_state = 0
    for state in range(state_count):
        prior = f32(1e-9) * transitions[state]  # the only term in the first frame
        for previous in range(state_count):
            prior += posteriors[previous] * transitions[previous * state_count + state]
        scores[state] = np.log(prior) + log_scales[state]
        for row in range(input_count):
            z = apply_affine_row(whitening[(state * input_count + row) * (input_count + 1) :], x)
            scores[state] -= f32(0.5) * z**2
        best_state = state if scores[state] > scores[best_state] else best_state
    total = f32(0)
    for state in range(state_count):
        posteriors[state] = np.exp(scores[state] - scores[best_state])
        if header.blended_count and _get_rank(scores[:state_count], state) >= header.blended_count:
            posteriors[state] = 0
        total += posteriors[state]
    fill_zeros(controls)
    for state in range(state_count):
        posteriors[state] /= total
        if posteriors[state] > 1e-6:
            for row in range(output_count):
                y = apply_affine_row(maps[(state * output_count + row) * (input_count + 1) :], x)
                controls[row] += posteriors[state] * y


@jit_inline
def _get_rank(scores: Floats, index: int) -> int:
    rank = 0
    for i in range(len(scores)):
        rank += scores[i] > scores[index]
    return rank


@jit_inline
def apply_affine_row(row: Floats, x: Floats) -> np.float32:
    """Return `row[:n] @ x + row[n]`, where n is the length of `x`."""
    total = row[len(x)]
    for i in range(len(x)):
        total += row[i] * x[i]
    return total
