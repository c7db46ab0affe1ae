"""Plots of an expander's output for one utterance (thesis 5.2)."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from evovox.arrays import Floats
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.shaping import DB_PER_CONTROL, SplineShaping
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.dsp.bandwidth_estimation import estimate_bandwidth_hz
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE
from evovox.dsp.stft import compute_band_power, compute_power_spectra
from evovox.reports.page import Plot
from evovox.reports.plots import COLOURS, GREY, TEXT_COLOUR, add_legend, create_figure, style_axes

_FRAME_SIZE = 320
_HOP_SIZE = 80
_FFT_SIZE = 512
_ONSET_FRAMES = 4
_CLOSURE_FRAMES = 40
_RELEASE_FRAMES = 20
_MIN_VOWEL_POWER_RATIO = 0.02  # to the loudest vowel
_MAX_PLOTTED_POINTS = 5
_MODEL_FRAMES_PER_S = 100


def plot_phone_spectra(original: Floats, telephone: Floats, expanded: Floats) -> list[Plot]:
    """Plot the spectra of a vowel, a stop and a sibilant, located by their band powers.

    Args:
        original: The reference signal at 16 kHz.
        telephone: The band-limited signal, at the same rate and length.
        expanded: The expander's output, at the same rate and length.

    Returns:
        One plot per phone. The stop is omitted if none is found.
    """
    spectra = [
        compute_power_spectra(signal, _FRAME_SIZE, _HOP_SIZE, _FFT_SIZE)
        for signal in (original, telephone, expanded)
    ]
    original_spectra = spectra[0]
    low_power, high_power, total_power = (
        compute_band_power(original_spectra, WIDEBAND_RATE, *band_hz) + 1e-9
        for band_hz in ((200, 1500), (4000, 8000), (0, 8000))
    )
    phone_frames = {
        "A vowel": low_power.argmax(),
        "A stop": _find_stop_frame(low_power, high_power, total_power),
        "A sibilant": (high_power**2 / total_power).argmax(),
    }
    bins_khz = np.linspace(0, WIDEBAND_RATE / 2000, original_spectra.shape[1])
    plots = []
    for title, frame in phone_frames.items():
        if frame is None:
            continue
        figure, axes = create_figure("frequency (kHz)", "level (dB)")
        original_db, telephone_db, expanded_db = (
            10 * np.log10(powers[frame] / original_spectra[frame].max() + 1e-12)
            for powers in spectra
        )
        axes.plot(bins_khz, original_db, color=GREY, linewidth=1.6, label="original")
        axes.plot(bins_khz, expanded_db, color=COLOURS[0], linewidth=1.1, label="expanded")
        axes.plot(bins_khz, telephone_db, color=COLOURS[1], linewidth=0.9, label="telephone")
        axes.set(xlim=(0, 8), ylim=(-80, 14))
        add_legend(
            axes, ncols=3, loc="upper center", borderaxespad=0, columnspacing=1, handlelength=1.2
        )
        time_s = frame * _HOP_SIZE / WIDEBAND_RATE
        plots.append(Plot(title, figure, f"At {time_s:.2f} s, selected by its energy pattern."))
    return plots


def _find_stop_frame(low_power: Floats, high_power: Floats, total_power: Floats) -> int | None:
    """Return the frame of the strongest burst after a closure between two vowels, if any."""
    onset_strength = sum(
        np.log(power / np.roll(power, _ONSET_FRAMES)) for power in (high_power, total_power)
    )
    burst_scores = onset_strength - 3 * low_power / low_power.max()  # penalises vowel onsets
    is_vowel = low_power > _MIN_VOWEL_POWER_RATIO * low_power.max()
    candidates = [
        frame
        for frame in range(_CLOSURE_FRAMES, len(low_power))
        if is_vowel[frame - _CLOSURE_FRAMES : frame - _ONSET_FRAMES].any()
        and is_vowel[frame : frame + _RELEASE_FRAMES].any()
    ]
    return max(candidates, key=lambda frame: burst_scores[frame], default=None)


def plot_control_points(models: Mapping[str, Model], samples: Floats, rate: int) -> Plot:
    """Plot the predicted gain over time at up to five control points.

    Args:
        models: One to three models with the same configuration, by label, oldest first.
        samples: The band-limited mono input.
        rate: Its sample rate in Hz.
    """
    shaping = next(iter(models.values())).config.shaping
    points_hz = shaping.points_hz if isinstance(shaping, SplineShaping) else shaping.points_hz[0]
    indices = np.unique(np.linspace(0, len(points_hz) - 1, _MAX_PLOTTED_POINTS).round().astype(int))
    figure = Figure(figsize=(10, 1.0 + 0.9 * len(indices)), layout="constrained")
    rows = figure.subplots(len(indices), sharex=True, squeeze=False)[:, 0]
    is_narrowband = rate <= NARROWBAND_RATE
    cutoff_hz = NARROWBAND_LIMIT_HZ if is_narrowband else estimate_bandwidth_hz(samples, rate)
    colours = (GREY, COLOURS[1], COLOURS[0])[-len(models) :]
    for (label, model), colour in zip(models.items(), colours, strict=True):
        trace = trace_runtime(model, samples, "controls", rate=rate, cutoff_hz=cutoff_hz)
        gains_db = DB_PER_CONTROL * trace["controls"]
        times_s = np.arange(len(gains_db)) / _MODEL_FRAMES_PER_S
        for axes, index in zip(rows, indices, strict=True):
            axes.plot(times_s, gains_db[:, index], color=colour, linewidth=1, label=label)
    for axes, index in zip(rows, indices, strict=True):
        style_axes(axes, "", f"{points_hz[index] / 1000:g} kHz").margins(x=0)
    rows[-1].set_xlabel("time (s)", fontsize=9, color=TEXT_COLOUR)
    figure.supylabel("gain (dB)", fontsize=9, color=TEXT_COLOUR)
    add_legend(rows[0], ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    caption = "The gain that the network predicts at each point, per frame."
    return Plot("Control points", figure, caption, is_wide=True)
