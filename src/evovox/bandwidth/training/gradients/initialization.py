"""Create the fullband model that gradient training starts from."""

import numpy as np
from msgspec.structs import replace

from evovox.arrays import Floats, Rng, Tensors
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.config import ModelConfig
from evovox.bandwidth.models.fullband.excitation import MixedExcitation
from evovox.bandwidth.models.fullband.features import FullbandFeatures
from evovox.bandwidth.models.shaping import DB_PER_CONTROL, PiecewiseLinearShaping
from evovox.bandwidth.models.telephone.features import BandFeatures
from evovox.bandwidth.models.telephone.gain_network import GruNetwork
from evovox.bandwidth.models.telephone.low_band import LOW_BAND_POINTS_HZ
from evovox.bandwidth.models.telephone.pitch import FRAME_MS, HOP_MS
from evovox.dsp.rates import FULLBAND_RATE
from evovox.nn.layers import initialise_weights

# The losses are insensitive above the last point, so training would turn a higher one into a notch.
_WIDEBAND_POINTS_HZ = (3350, 3500, 3700, 3950, 4300, 4700, 5100, 5600, 6200, 7000)
_FULLBAND_POINTS_HZ = (
    *(3350, 3500, 3700, 3950, 4400, 5000, 5600, 6300, 7100, 8000),
    *(8900, 9900, 11000, 12200, 13500, 15000, 16500, 18000, 20000),
)
# 16 kHz recordings roll off above this frequency, and so does a model that was trained on them.
_ROLL_OFF_START_HZ = 7000
_ROLL_OFF_DB_PER_OCTAVE = 14
_INITIAL_GAIN_BIAS = -0.7


def create_random_model(gain_network: GruNetwork, rng: Rng) -> Model:
    """Return a fullband model with random weights from `rng`, and no feature normalisation."""
    config = _make_fullband_config(gain_network, FullbandFeatures(), LOW_BAND_POINTS_HZ)
    feature_count = config.features.size
    weights = initialise_weights(gain_network.build_layers(feature_count, config.output_count), rng)
    is_gain = np.arange(config.output_count) < config.shaping.size
    weights["output.weight"] *= is_gain  # the excitation controls start at their defaults
    weights["output.bias"] += _INITIAL_GAIN_BIAS * is_gain + _compute_roll_off_bias(config)
    weights["features.mean"] = np.zeros(feature_count, np.float32)
    weights["features.scale"] = np.ones(feature_count, np.float32)
    return Model(config, weights)


def convert_to_fullband(model: Model) -> Model:
    """Convert a telephone `model`. The result ignores new features, and rolls off from 7 kHz."""
    old_config = model.config
    assert isinstance(old_config.gain_network, GruNetwork)
    assert isinstance(old_config.shaping, PiecewiseLinearShaping)
    assert isinstance(old_config.features, BandFeatures)
    config = _make_fullband_config(
        replace(old_config.gain_network, weight_bits=8),
        FullbandFeatures(old_config.features),
        old_config.shaping.points_hz[1:],
    )
    old_points_hz = old_config.shaping.points_hz[0]
    old_gain_count = old_config.shaping.size
    high_basis, low_basis = np.split(np.eye(old_gain_count), [len(old_points_hz)], axis=1)

    def interpolate_high_band(points_hz: tuple[int, ...]) -> Floats:
        clamped_hz = np.minimum(points_hz, _ROLL_OFF_START_HZ)
        return np.array([np.interp(clamped_hz, old_points_hz, row) for row in high_basis])

    output_mapping = np.hstack(
        [
            interpolate_high_band(_WIDEBAND_POINTS_HZ),
            low_basis,
            interpolate_high_band(_FULLBAND_POINTS_HZ),
            np.zeros((old_gain_count, config.excitation.control_count)),
        ]
    )
    padding = 0, config.features.size - old_config.features.size
    tensors = to_float32(model.tensors)
    updates = {
        "features.mean": np.pad(tensors["features.mean"], padding),
        "features.scale": np.pad(tensors["features.scale"], padding, constant_values=1),
        "input.weight": np.pad(tensors["input.weight"], (padding, (0, 0))),
        "output.weight": tensors["output.weight"] @ output_mapping,
        "output.bias": tensors["output.bias"] @ output_mapping + _compute_roll_off_bias(config),
    }
    return Model(config, tensors | to_float32(updates))


def fit_feature_normalisation(model: Model, features: Floats) -> Model:
    """Fit the mean and scale of each unnormalised feature to `features` (frames, features)."""
    mean = model.tensors["features.mean"]
    scale = model.tensors["features.scale"]
    is_unnormalised = (mean == 0) & (scale == 1)
    updates = {
        "features.mean": np.where(is_unnormalised, features.mean(axis=0), mean),
        # The offset bounds the scale of a feature that is constant in the sample.
        "features.scale": np.where(is_unnormalised, 1 / (features.std(axis=0) + 0.05), scale),
    }
    return Model(model.config, model.tensors | to_float32(updates))


def to_float32(tensors: Tensors) -> Tensors:
    """Return float32 copies of `tensors`."""
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def _make_fullband_config(
    gain_network: GruNetwork,
    features: FullbandFeatures,
    low_band_points_hz: tuple[tuple[float, ...], ...],
) -> ModelConfig:
    points_hz = _WIDEBAND_POINTS_HZ, *low_band_points_hz, _FULLBAND_POINTS_HZ
    return ModelConfig(
        rate=FULLBAND_RATE,
        frame_samples=FULLBAND_RATE * FRAME_MS // 1000,
        hop_samples=FULLBAND_RATE * HOP_MS // 1000,
        features=features,
        gain_network=gain_network,
        excitation=MixedExcitation(),
        shaping=PiecewiseLinearShaping(points_hz),
    )


def _compute_roll_off_bias(config: ModelConfig) -> Floats:
    """Return the (outputs,) bias that attenuates the fullband curve at high frequencies."""
    octaves = np.log2(np.maximum(_FULLBAND_POINTS_HZ, _ROLL_OFF_START_HZ) / _ROLL_OFF_START_HZ)
    bias = -_ROLL_OFF_DB_PER_OCTAVE * octaves / DB_PER_CONTROL
    padding = config.shaping.size - len(bias), config.excitation.control_count
    return np.pad(bias, padding).astype(np.float32)
