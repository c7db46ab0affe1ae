"""The objective functions of the thesis (4.2.3), evaluated exactly on a synthesised signal."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from evovox.arrays import Floats
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.config import NonNegativeFloat, PositiveFloat, Settings
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.stft import compute_power_spectra

FRAME_SIZE = 256  # 16 ms
HOP_SIZE = 112  # 7 ms, which is not synchronous with the runtime's frames, as 4.2.3 requires
BIN_FREQUENCIES_HZ = np.fft.rfftfreq(FRAME_SIZE, 1 / WIDEBAND_RATE)
_TRANSITION_WIDTH_HZ = 500
_MAX_FREQUENCY_HZ = 7700  # above this, the spline approaches its fixed end point


def get_valid_band_hz(channel_name: str, transform: str) -> tuple[float, float]:
    """Return the band that the excitation fills, without the images of the channel's stopbands.

    Args:
        channel_name: A telephone channel. A random one is treated as G.711, its most typical case.
        transform: "folding", "translation" or "quadratic".
    """
    channel = CHANNEL_MODELS.get(channel_name, CHANNEL_MODELS["g711"])
    if transform == "folding":
        return 8000 - channel.high_hz, min(8000 - channel.low_hz, _MAX_FREQUENCY_HZ)
    if transform == "translation":
        return 4000 + channel.low_hz, min(4000 + channel.high_hz, _MAX_FREQUENCY_HZ)
    return 4000, _MAX_FREQUENCY_HZ


class ThesisObjective(Settings, frozen=True):
    """The `[objective]` table: a distance between log spectra, where lower is better.

    Attributes:
        kind: "cepstral" is eq. 4.6, and "spectral" is eq. 4.5.
        cepstra: The number of cepstral coefficients.
        scale: The factor on magnitudes in log(1 + x), which sets the error floor. The thesis does
            not specify it. The default puts the floor 54 dB below nominal speech.
        outlier_penalty: The additional weight of the part of a frame's error above the threshold.
        outlier_threshold: That threshold, as a multiple of the mean error of the segment.
    """

    kind: Literal["cepstral", "spectral"] = "cepstral"
    cepstra: Annotated[int, msgspec.Meta(ge=1, le=FRAME_SIZE // 2)] = 35
    scale: PositiveFloat = 1000.0
    outlier_penalty: NonNegativeFloat = 0.0
    outlier_threshold: PositiveFloat = 3.0

    def compute_band_weights(self, band_hz: tuple[float, float]) -> Floats:
        """Return (bins,) weights in [0, 1] that select `band_hz`, tapered for the cepstral kind."""
        margin_hz = np.minimum(BIN_FREQUENCIES_HZ - band_hz[0], band_hz[1] - BIN_FREQUENCIES_HZ)
        if self.kind == "spectral":
            return (margin_hz >= 0).astype(float)
        return 0.5 - 0.5 * np.cos(np.pi * np.clip(margin_hz / _TRANSITION_WIDTH_HZ, 0, 1))

    def compute_magnitudes(self, samples: Floats, band_hz: tuple[float, float]) -> Floats:
        """Return the scaled (frames, bins) magnitudes of 16 kHz `samples` within `band_hz`."""
        weights = (self.compute_band_weights(band_hz) * self.scale).astype(np.float32)
        return np.sqrt(compute_power_spectra(samples, FRAME_SIZE, HOP_SIZE)) * weights

    def pool_frame_errors(self, frame_errors: Floats) -> Floats:
        """Return the mean of `frame_errors` over axis 0 (eq. 4.7), plus the outlier penalty."""
        mean = frame_errors.mean(axis=0)
        if not self.outlier_penalty:
            return mean
        excess = np.maximum(frame_errors - self.outlier_threshold * mean, 0)
        return mean + self.outlier_penalty * excess.mean(axis=0)

    def evaluate_signals(
        self, reference: Floats, estimate: Floats, band_hz: tuple[float, float]
    ) -> float:
        """Return the objective value within `band_hz`, for 16 kHz signals of equal length."""
        difference = np.log1p(self.compute_magnitudes(reference, band_hz))
        difference = difference - np.log1p(self.compute_magnitudes(estimate, band_hz))
        if self.kind == "spectral":
            frame_errors = (difference**2).mean(axis=1) / np.log(10) ** 2
        else:
            frame_errors = (np.fft.irfft(difference)[:, : self.cepstra] ** 2).sum(axis=1)
        return float(self.pool_frame_errors(frame_errors))
