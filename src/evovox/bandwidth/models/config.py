"""A model's architecture: its framing and the configuration of each stage."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from evovox.arrays import Floats
from evovox.bandwidth.models.fullband.excitation import MixedExcitation
from evovox.bandwidth.models.fullband.features import FullbandFeatures
from evovox.bandwidth.models.shaping import PiecewiseLinearShaping, SplineShaping
from evovox.bandwidth.models.stages import FrequencyGrid
from evovox.bandwidth.models.telephone.excitation import HarmonicExcitation
from evovox.bandwidth.models.telephone.features import BandFeatures
from evovox.bandwidth.models.telephone.gain_network import GruNetwork
from evovox.bandwidth.models.telephone.pitch import FRAME_MS, HOP_MS
from evovox.bandwidth.models.thesis.classical import ClassicalFeatures, GaussianMixtureNetwork
from evovox.bandwidth.models.thesis.evolved_network import GraphNetwork
from evovox.bandwidth.models.thesis.features import ThesisFeatures
from evovox.bandwidth.models.thesis.spectral_features import SpectralFeatures
from evovox.bandwidth.models.thesis.spline_network import SplineNetwork
from evovox.bandwidth.models.thesis.transforms import Folding, Quadratic, Rectification, Translation
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE, WIDEBAND_RATE
from evovox.nn.layers import TensorShapes

ClassicalExcitation = Folding | Translation | Quadratic | Rectification
ModelFamily = Literal["fullband", "telephone", "thesis"]
FrameSamples = Annotated[int, msgspec.Meta(ge=40, le=960, multiple_of=2)]
_ThesisNetwork = GraphNetwork | GaussianMixtureNetwork | SplineNetwork

# The types of features, gain network and excitation that each family's kernel runs.
_FAMILY_STAGE_TYPES: dict[ModelFamily, tuple[object, object, object]] = {
    "fullband": (FullbandFeatures, GruNetwork, MixedExcitation),
    "telephone": (BandFeatures, GruNetwork, HarmonicExcitation),
    "thesis": (ThesisFeatures, _ThesisNetwork, ClassicalExcitation),
}
_MAX_FRAME_MS = 20  # the algorithmic delay is one frame
_MIN_OVERLAP_MS = 1


class ModelConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The architecture of a bandwidth expansion model, as its file stores it.

    Attributes:
        frame_samples: The frame length at `rate`.
        features: The feature extractor.
        gain_network: The network that computes the controls from the features.
        excitation: The generator of the missing bands' fine structure.
        shaping: The interpolation from controls to gains.
        rate: The rate in Hz at which `frame_samples` and `hop_samples` are counted.
        hop_samples: The hop length at `rate`.

    Raises:
        ValueError: If the stages belong to no one family, or the framing does not suit them.
    """

    frame_samples: FrameSamples
    features: (
        FullbandFeatures | BandFeatures | ThesisFeatures | ClassicalFeatures | SpectralFeatures
    )
    gain_network: GruNetwork | _ThesisNetwork = msgspec.field(name="controller")
    excitation: MixedExcitation | HarmonicExcitation | ClassicalExcitation
    shaping: PiecewiseLinearShaping | SplineShaping
    rate: Literal[8000, 48000] = 8000
    hop_samples: FrameSamples = 80

    def __post_init__(self) -> None:
        frame_ms = 1000 * self.frame_samples / self.rate
        hop_ms = 1000 * self.hop_samples / self.rate
        if self.family == "thesis":
            min_ms = hop_ms + _MIN_OVERLAP_MS
            max_ms = min(2 * hop_ms, _MAX_FRAME_MS)
            if self.rate != NARROWBAND_RATE or not min_ms <= frame_ms <= max_ms:
                raise ValueError(
                    f"frame_samples must give {min_ms:g} to {max_ms:g} ms at {NARROWBAND_RATE} Hz, "
                    f"but {self.frame_samples} gives {frame_ms:g} ms at {self.rate} Hz"
                )
        elif (frame_ms, hop_ms) != (FRAME_MS, HOP_MS):
            raise ValueError(
                f"the pitch tracker needs {FRAME_MS} ms frames every {HOP_MS} ms, but "
                f"frame_samples and hop_samples give {frame_ms:g} ms every {hop_ms:g} ms"
            )
        self.compute_gain_curves(self.get_grid(FULLBAND_RATE))  # validates the shaping

    @property
    def family(self) -> ModelFamily:
        """The family whose kernel runs this combination of stages."""
        stages = self.features, self.gain_network, self.excitation
        for family, stage_types in _FAMILY_STAGE_TYPES.items():
            if all(map(isinstance, stages, stage_types)):  # type: ignore[arg-type]
                return family
        names = ", ".join(type(stage).__name__ for stage in stages)
        raise ValueError(f"no model family combines the stages {names}")

    @property
    def output_count(self) -> int:
        """The number of network outputs: the shaping's controls, then the excitation's."""
        return self.shaping.size + self.excitation.control_count

    def get_grid(self, output_rate: int = WIDEBAND_RATE) -> FrequencyGrid:
        """Return the frequency grid for output at `output_rate` Hz."""
        return FrequencyGrid(self.rate / self.frame_samples, output_rate / 2)

    def get_tensor_shapes(self) -> TensorShapes:
        """Return the shape of each tensor that a model with this configuration holds."""
        input_count = self.features.size
        normalisation = {"features.mean": (input_count,), "features.scale": (input_count,)}
        return self.gain_network.get_tensor_shapes(input_count, self.output_count) | normalisation

    def compute_gain_curves(self, grid: FrequencyGrid) -> tuple[Floats, Floats]:
        """Compute the map from network outputs to gains in nepers, `controls @ matrix + offset`.

        Args:
            grid: The frequency grid, which determines the excitation bins.

        Returns:
            The matrix, shape (output_count, bin_count), and the offset, shape (bin_count,).
        """
        bins, sources = self.excitation.get_bins(grid)
        frequencies_hz = np.multiply(bins, grid.bin_hz)
        matrix, offset = self.shaping.compute_gain_curves(frequencies_hz, sources)
        matrix = np.pad(matrix, ((0, self.excitation.control_count), (0, 0)))
        return matrix, offset + self.excitation.compute_fixed_gains(frequencies_hz, grid)
