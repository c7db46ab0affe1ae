"""Base classes of a model's four stages: features, gain network, excitation and shaping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from evovox.arrays import Floats, Ints, Tensors
from evovox.jit.vector_math import f32
from evovox.nn.layers import TensorShapes

NARROWBAND_LIMIT_HZ = 4000  # the highest cutoff of a telephone channel
WIDEBAND_LIMIT_HZ = 8000
FULLBAND_LIMIT_HZ = 24000

Hertz = Annotated[int, msgspec.Meta(ge=0, le=FULLBAND_LIMIT_HZ)]
FrequencyBand = tuple[Hertz, Hertz]


@dataclass(frozen=True)
class FrequencyGrid:
    """The FFT bins on which the stages work.

    Attributes:
        bin_hz: The bin spacing, which is the same at every sample rate.
        nyquist_hz: The Nyquist frequency of the output.
    """

    bin_hz: float
    nyquist_hz: float

    def to_bins(self, frequencies_hz: float | Sequence[float]) -> Ints:
        """Return the int32 index of the nearest bin to each of `frequencies_hz`."""
        return np.rint(np.divide(frequencies_hz, self.bin_hz)).astype(np.int32)

    @property
    def narrowband_limit_bin(self) -> int:
        """The index of the bin at 4 kHz."""
        return int(self.to_bins(NARROWBAND_LIMIT_HZ))


def check_frequencies(
    name: str, frequencies_hz: Sequence[float], min_hz: float, max_hz: float, min_step_hz: float
) -> None:
    """Check frequencies from a model file, because the kernels do no bounds checking.

    Args:
        name: The parameter's name, for the error message.
        frequencies_hz: One or more frequencies.
        min_hz: The lowest valid frequency.
        max_hz: The highest valid frequency.
        min_step_hz: The smallest valid increase from one frequency to the next.

    Raises:
        ValueError: If a frequency is out of range, or an increase is too small.
    """
    is_in_range = frequencies_hz[0] >= min_hz and frequencies_hz[-1] <= max_hz
    if not is_in_range or np.any(np.diff(frequencies_hz) < min_step_hz):
        raise ValueError(
            f"{name} must rise in steps of at least {min_step_hz:g} Hz and lie between "
            f"{min_hz:g} and {max_hz:g} Hz, but is {list(frequencies_hz)}"
        )


class RuntimeStage(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    """The stored configuration of one stage, and the buffers that its compiled code needs.

    Attributes:
        variant: Selects the compiled function if a family has several types of this stage.
    """

    variant: ClassVar[int] = 0

    def get_state_size(self, grid: FrequencyGrid) -> int:
        """Return the number of float32 values that a stream keeps between frames."""
        return 0

    def get_scratch_size(self, grid: FrequencyGrid) -> int:
        """Return the number of temporary float32 values that one frame needs."""
        return 0

    def build_constants(self, grid: FrequencyGrid) -> Floats:
        """Build the stage's read-only tables, as one 1-D float32 array."""
        return np.zeros(0, f32)


class FeatureStage(RuntimeStage, frozen=True):
    """A feature extractor, which computes `size` features per frame."""

    size: ClassVar[int]


class GainNetworkStage(RuntimeStage, frozen=True):
    """A map from normalised features to the controls of the shaping and the excitation."""

    def get_tensor_shapes(self, input_count: int, output_count: int) -> TensorShapes:
        """Return each tensor's shape, for `input_count` features and `output_count` controls."""
        raise NotImplementedError

    def pack_tensors(self, tensors: Tensors, input_count: int, output_count: int) -> Floats:
        """Pack the weights in the layout that the compiled network reads.

        Args:
            tensors: The weights, with the shapes from `get_tensor_shapes`.
            input_count: The number of features.
            output_count: The number of controls.

        Returns:
            A 1-D float32 array.

        Raises:
            ValueError: If a tensor has values that the compiled network cannot use.
        """
        raise NotImplementedError


class ExcitationStage(RuntimeStage, frozen=True):
    """A generator of the missing bands' fine structure: one complex value per excitation bin.

    Attributes:
        control_count: The number of network outputs that it reads, after those of the shaping.
    """

    control_count: ClassVar[int] = 0

    def compute_fixed_gains(self, frequencies_hz: Floats, grid: FrequencyGrid) -> Floats:
        """Compute the gain in nepers that is added to the shaping's at each of `frequencies_hz`."""
        return np.zeros(len(frequencies_hz))

    def get_bins(self, grid: FrequencyGrid) -> tuple[Ints, Ints]:
        """Return the destination and the source of each excitation bin.

        Returns:
            The bin indices in the output spectrum and the source indices, both of shape
            (bin_count,). Source 0 is the high band. Several sources may share an output bin.
        """
        bins = np.arange(grid.narrowband_limit_bin + 1, 2 * grid.narrowband_limit_bin)
        return bins, np.zeros_like(bins)


class ShapingStage(RuntimeStage, frozen=True):
    """An interpolation from the gains at control points to a gain per excitation bin."""

    @property
    def size(self) -> int:
        """The number of control points."""
        raise NotImplementedError

    def compute_gain_curves(self, frequencies_hz: Floats, sources: Ints) -> tuple[Floats, Floats]:
        """Compute the affine map from controls to gains in nepers, `controls @ matrix + offset`.

        Args:
            frequencies_hz: The frequency of each excitation bin, shape (bin_count,).
            sources: The source index of each excitation bin, shape (bin_count,).

        Returns:
            The matrix, shape (size, bin_count), and the offset, shape (bin_count,).

        Raises:
            ValueError: If a source has no control points.
        """
        raise NotImplementedError
