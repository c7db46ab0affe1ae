"""Constraints that stop evolution from exploiting a metric through loudness, noise or ringing.

They compare a candidate with the initial model, so all but three work without a reference signal.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from evovox.arrays import Floats
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.augmentation.non_speech import generate_modem_signal, generate_signalling_tones
from evovox.bandwidth.arrays import expand
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.training.dataset import NOMINAL_RMS
from evovox.config import NonNegativeFloat, Settings
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_band_power, compute_power_spectra
from evovox.metrics.base import Clip
from evovox.metrics.spectral import SPEECH_RANGE_DB, Scores, compute_envelope_scores

_FRAME_S = 0.02
_RECEIVED_BAND_HZ = (450, 3150)
_HIGH_BAND_START_HZ = 4100
_HIGH_BAND_STOP_HZ = 16000
_SUBBAND_WIDTH_HZ = 350
_PAUSE_QUANTILE = 0.15  # of the frame power
_FLOOR_DB = -80  # relative to the mean power of the received band
# Each threshold is 3 dB below the documented guarantee. Increases below it are not counted.
_LEAK_THRESHOLD_DB = -43
_TONE_THRESHOLDS_DB = {generate_signalling_tones: -53, generate_modem_signal: -43}
_TONES_PER_TYPE = 3
_TONE_DURATION_S = 1

Profile = dict[str, Any]  # scalars by name, and under "spectrum" the long-term high band in dB


class ConstraintLimits(Settings, frozen=True):
    """The maximum increase of each quantity, relative to the initial model.

    Attributes:
        loudness_db: The power of the complete output.
        level_db: The long-term level of any high subband. Decreases count too.
        hiss_db: The mean level in dB of the high band during speech.
        burst_db: The mean power of the high band, which the loudest frames dominate.
        pause_hiss_db: The mean level in dB of the high band during pauses.
        ripple_db: The second difference of the long-term spectrum of the high band.
        leak_db: The power added to the received band.
        tone_db: The power added to signalling tones and modem signals.
        envelope_db: The envelope error. This and the next two need a reference.
        sibilant_db: The envelope error on sibilants.
        hiss_pct: The percentage of speech frames whose high band is audibly overestimated.
    """

    loudness_db: NonNegativeFloat = 2.0
    level_db: NonNegativeFloat = 6.0
    hiss_db: NonNegativeFloat = 3.0
    burst_db: NonNegativeFloat = 4.0
    pause_hiss_db: NonNegativeFloat = 1.5
    ripple_db: NonNegativeFloat = 0.5
    leak_db: NonNegativeFloat = 0.3
    tone_db: NonNegativeFloat = 0.5
    envelope_db: NonNegativeFloat = 0.1
    sibilant_db: NonNegativeFloat = 0.2
    hiss_pct: NonNegativeFloat = 0.2

    def compute_excesses(self, deltas: Scores) -> Scores:
        """Return each of the `deltas` minus its limit, which is positive for a violation."""
        limits = msgspec.structs.asdict(self)
        return {name: deltas[name] - limit for name, limit in limits.items() if name in deltas}

    def list_violations(self, deltas: Scores) -> list[str]:
        """Return the names of the `deltas` that exceed their limits."""
        return [name for name, excess in self.compute_excesses(deltas).items() if excess > 0]


def compute_clip_profile(expanded: Clip, baseline: Clip) -> Profile:
    """Measure the constrained quantities of `expanded`. `baseline` is its input, only resampled."""
    rate = expanded.rate
    frame_size = round(_FRAME_S * rate)
    baseline_spectra = compute_power_spectra(baseline.samples, frame_size, frame_size)
    added_spectra = compute_power_spectra(
        expanded.samples - baseline.samples, frame_size, frame_size
    )
    received_power = compute_band_power(baseline_spectra, rate, *_RECEIVED_BAND_HZ)
    floor = received_power.mean() * 10 ** (_FLOOR_DB / 10) + 1e-20
    stop_hz = min(0.95 * rate / 2, _HIGH_BAND_STOP_HZ)
    bands_hz = pairwise(np.arange(_HIGH_BAND_START_HZ, stop_hz, _SUBBAND_WIDTH_HZ))
    subbands = [compute_band_power(added_spectra, rate, *band_hz) for band_hz in bands_hz]
    high_powers = np.stack(subbands, axis=1) + floor
    is_speech = received_power >= received_power.max() * 10 ** (-SPEECH_RANGE_DB / 10)
    is_pause = received_power <= np.quantile(received_power, _PAUSE_QUANTILE)
    leak_power = compute_band_power(added_spectra, rate, *_RECEIVED_BAND_HZ).mean()
    leak_db = _to_decibels(leak_power / (received_power.mean() + floor))
    profile = {
        "loudness_db": _to_decibels(np.var(expanded.samples)),
        "spectrum": _to_decibels(high_powers[is_speech]).mean(axis=0),
        "hiss_db": _to_decibels(high_powers[is_speech].sum(axis=1)).mean(),
        "burst_db": _to_decibels(high_powers.sum(axis=1).mean()),
        "pause_hiss_db": _to_decibels(high_powers[is_pause].sum(axis=1)).mean(),
        "leak_db": max(leak_db, _LEAK_THRESHOLD_DB),
    }
    if expanded.original is None:
        return profile
    reference = resample(expanded.original, rate, WIDEBAND_RATE)
    return profile | compute_envelope_scores(reference, expanded.to_wideband())


def compute_tone_profile(model: Model, output_rate: int) -> Profile:
    """Measure how much `model` adds to signalling tones and modem signals at `output_rate` Hz."""
    excesses_db = []
    for tone, threshold_db in _generate_test_tones():
        expanded = expand(tone, model=model, output_rate=output_rate)
        baseline = expand(tone, model=model, output_rate=output_rate, strength=0)
        added_db = _to_decibels(np.var(expanded - baseline) / np.var(baseline))
        excesses_db.append(max(added_db - threshold_db, 0))
    return {"tone_db": np.mean(excesses_db)}


@cache
def _generate_test_tones() -> list[tuple[Floats, float]]:
    """Return pairs of a G.711 signal and its threshold in dB."""
    rng = np.random.default_rng(0)
    rate = NARROWBAND_RATE
    g711 = CHANNEL_MODELS["g711"]
    return [
        (g711(NOMINAL_RMS * generate_tone(rng, _TONE_DURATION_S * rate, rate), rate), threshold_db)
        for generate_tone, threshold_db in _TONE_THRESHOLDS_DB.items()
        for _ in range(_TONES_PER_TYPE)
    ]


def compute_deltas(after: list[Profile], before: list[Profile]) -> Scores:
    """Return the mean increase of each quantity between two models' profiles of the same inputs."""

    def compute_means(name: str) -> list[Any]:
        return [np.mean([p[name] for p in ps if name in p], axis=0) for ps in (after, before)]

    names = {name for profile in before for name in profile} - {"spectrum"}
    deltas = {name: np.subtract(*compute_means(name)) for name in sorted(names)}
    new_db, old_db = compute_means("spectrum")
    deltas["level_db"] = np.abs(new_db - old_db).max()
    deltas["ripple_db"] = np.abs(np.diff(new_db, 2)).mean() - np.abs(np.diff(old_db, 2)).mean()
    return {name: float(delta) for name, delta in deltas.items()}


def _to_decibels(power: Any) -> Any:
    return 10 * np.log10(power + 1e-20)
