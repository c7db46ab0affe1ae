"""Spectral distances between expanded speech and its original. docs/quality.md defines them.

`original` and `expanded` are aligned mono signals of equal length, at 16 kHz unless a function
takes a rate. Each function returns its scores by name, and omits those that are undefined.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from evovox.arrays import Array, Floats
from evovox.dsp.lpc import fit_all_pole_model
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.dsp.stft import compute_band_power, compute_power_spectra

BAND_EDGES_HZ = (4000, 4700, 5500, 6400, 7500)
SPEECH_RANGE_DB = 35  # a frame within this range of the loudest frame counts as speech
FLOOR_DB = 70  # power further below the loudest frame counts as inaudible
AUDIBLE_ERROR_DB = 10
_THIRD_OCTAVE_EDGES_HZ = 16000 / 2 ** (np.arange(7, -1, -1) / 3)

Scores = dict[str, float]


def compute_envelope_scores(original: Floats, expanded: Floats) -> Scores:
    """Measure the level errors between 4 and 7.5 kHz in speech frames.

    Returns:
        "envelope_db", the mean absolute error of the band levels, and "hiss_pct", the percentage
        of frames that are audibly too loud. If there are sibilant frames, also "sibilant_db", their
        error, and "lisp_pct", the percentage of them that are audibly too quiet. No score for
        a silent `original`.
    """
    # The 7 ms hop avoids synchrony with the expander's 10 ms hop.
    reference, estimate = (compute_power_spectra(x, 400, 112) for x in (original, expanded))
    if not reference.any():
        return {}
    bands_hz = list(pairwise(BAND_EDGES_HZ))
    errors_db, excess_db = _compute_band_errors(reference, estimate, WIDEBAND_RATE, bands_hz)
    speech = reference[_compute_speech_mask(reference)]
    high_power = compute_band_power(speech, WIDEBAND_RATE, BAND_EDGES_HZ[0], BAND_EDGES_HZ[-1])
    is_sibilant = high_power > compute_band_power(speech, WIDEBAND_RATE, 0, BAND_EDGES_HZ[0])
    scores = {
        "envelope_db": errors_db.mean(),
        "hiss_pct": 100 * np.mean(excess_db > AUDIBLE_ERROR_DB),
    }
    if is_sibilant.any():
        scores["sibilant_db"] = errors_db[is_sibilant].mean()
        scores["lisp_pct"] = 100 * np.mean(excess_db[is_sibilant] < -AUDIBLE_ERROR_DB)
    return {name: float(value) for name, value in scores.items()}


def compute_missing_band_scores(
    original: Floats, expanded: Floats, rate: int, cutoff_hz: float, bandwidth_hz: float
) -> Scores:
    """Measure the errors of the third-octave levels from a channel's cutoff to 16 kHz.

    Args:
        original: The reference signal.
        expanded: The output to score.
        rate: The sample rate of both, in Hz.
        cutoff_hz: The channel's upper cutoff. Lower bands are ignored.
        bandwidth_hz: The bandwidth of `original`. Higher bands are ignored.

    Returns:
        "missing_db" and "missing_hiss_pct", defined as "envelope_db" and "hiss_pct" are. No score
        if no band remains, or `original` is silent.
    """
    bands_hz = [
        (low_hz, high_hz)
        for low_hz, high_hz in pairwise(_THIRD_OCTAVE_EDGES_HZ)
        if low_hz >= cutoff_hz and high_hz <= 1.05 * bandwidth_hz
    ]
    reference, estimate = (
        compute_power_spectra(x, rate // 40, rate * 7 // 1000) for x in (original, expanded)
    )
    if not bands_hz or not reference.any():
        return {}
    errors_db, excess_db = _compute_band_errors(reference, estimate, rate, bands_hz)
    return {
        "missing_db": float(errors_db.mean()),
        "missing_hiss_pct": float(100 * np.mean(excess_db > AUDIBLE_ERROR_DB)),
    }


def _compute_speech_mask(spectra: Floats) -> Array:
    powers = spectra.sum(axis=1)
    return powers > powers.max() * 10 ** (-SPEECH_RANGE_DB / 10)


def _compute_band_errors(
    reference: Floats, estimate: Floats, rate: int, bands_hz: Sequence[tuple[float, float]]
) -> tuple[Floats, Floats]:
    """Return, per speech frame in dB, the bands' mean absolute error and their sum's error."""
    floor = reference.sum(axis=1).max() * 10 ** (-FLOOR_DB / 10)
    is_speech = _compute_speech_mask(reference)
    reference_powers, estimate_powers = (
        np.array([compute_band_power(spectra, rate, *band_hz) for band_hz in bands_hz])
        for spectra in (reference[is_speech], estimate[is_speech])
    )
    band_ratios = (estimate_powers + floor) / (reference_powers + floor)
    total_ratios = (estimate_powers.sum(axis=0) + floor) / (reference_powers.sum(axis=0) + floor)
    return np.abs(10 * np.log10(band_ratios)).mean(axis=0), 10 * np.log10(total_ratios)


def compute_log_spectral_distance(original: Floats, expanded: Floats) -> Scores:
    """Measure "lsd" as the super-resolution literature does: log10 power, 2048/512, 0 to 8 kHz."""
    reference, estimate = (
        np.log10(compute_power_spectra(x, 2048, 512) + 1e-8) for x in (original, expanded)
    )
    return {"lsd": float(np.sqrt(np.mean((reference - estimate) ** 2, axis=1)).mean())}


def compute_shape_distortion(original: Floats, expanded: Floats) -> Scores:
    """Measure "shape_db", the all-pole envelope's shape error above 4 kHz (thesis eq. 4.1)."""
    reference, estimate = (compute_power_spectra(x, 400, 160, 512) for x in (original, expanded))
    powers = reference.sum(axis=1)
    is_speech = powers >= powers.max() * 10 ** (-SPEECH_RANGE_DB / 10)
    polynomials = [fit_all_pole_model(x[is_speech], 16)[0] for x in (reference, estimate)]
    is_high_band = np.fft.rfftfreq(512, 1 / WIDEBAND_RATE) >= BAND_EDGES_HZ[0]
    reference_db, estimate_db = (
        20 * np.log10(abs(np.fft.rfft(p, 512)[:, is_high_band])) for p in polynomials
    )
    return {"shape_db": float(np.sqrt((reference_db - estimate_db).var(axis=1).mean()))}


def average_scores(rows: Iterable[Mapping[str, float]]) -> Scores:
    """Return each score's mean over the rows that contain it."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}
