"""The detector's two recurrent networks, and their file format.

The live network runs forwards in time. For files, the offline network then runs backwards over the
same features and the live outputs, which locates the start of each speaker's segment.
"""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Final, Literal

import msgspec

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.detector.features import DETECTOR_FEATURES
from evovox.bandwidth.detector.hysteresis import DETECTOR_OUTPUTS, HysteresisConfig
from evovox.jit.buffers import count_floats
from evovox.nn.layers import LayerStack, build_recurrent_layers
from evovox.nn.packed import pack_network
from evovox.storage import TensorFormat, select_by_prefix

DEFAULT_DETECTOR_PATH = Path(__file__).with_name("detector.safetensors")

FEATURE_COUNT = count_floats(DETECTOR_FEATURES)
OUTPUT_COUNT = count_floats(DETECTOR_OUTPUTS)
OFFLINE_INPUT_COUNT = FEATURE_COUNT + OUTPUT_COUNT  # normalised features, then scaled live outputs
LIVE_OUTPUT_SCALE = 0.25  # brings the live outputs to about the range of the features

# The prefixes of the stored tensor names.
NetworkName = Literal["live", "hindsight"]
LIVE_NETWORK: Final = "live"
OFFLINE_NETWORK: Final = "hindsight"


class DetectorConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The GRU size and the hysteresis thresholds of each network."""

    live_units: int = 96
    offline_units: int = msgspec.field(default=64, name="hindsight_units")
    live_hysteresis: HysteresisConfig = msgspec.field(
        default=HysteresisConfig(0.95, 0.6, hold_off_frames=2, smoothing_factor=0.1), name="live"
    )
    offline_hysteresis: HysteresisConfig = msgspec.field(
        default=HysteresisConfig(0.93, 0.25, hold_off_frames=10, smoothing_factor=0.1),
        name="hindsight",
    )

    def build_layers(self, name: NetworkName) -> LayerStack:
        """Return the layers of the network `name`."""
        if name == LIVE_NETWORK:
            return build_recurrent_layers(FEATURE_COUNT, self.live_units, 1, OUTPUT_COUNT)
        return build_recurrent_layers(OFFLINE_INPUT_COUNT, self.offline_units, 1, OUTPUT_COUNT)


_FORMAT = TensorFormat("edge finder", 1, DetectorConfig)


@dataclass(frozen=True, eq=False)
class DetectorModel:
    """A trained bandwidth detector.

    Attributes:
        config: The architecture and thresholds.
        tensors: The features' "mean" and "scale", and each network's weights under "NAME/".
    """

    config: DetectorConfig
    tensors: Tensors = field(repr=False)

    def pack_weights(self, name: NetworkName) -> Floats:
        """Return the network `name` in the layout that `run_network` reads."""
        weights = select_by_prefix(self.tensors, f"{name}/")
        return pack_network(self.config.build_layers(name), weights)

    def save(self, path: Path) -> None:
        """Write the detector to the safetensors file `path`."""
        _FORMAT.save(path, self.config, self.tensors)


@cache
def load_default_detector() -> DetectorModel:
    """Load the detector that ships with the package."""
    return DetectorModel(*_FORMAT.load(DEFAULT_DETECTOR_PATH))
