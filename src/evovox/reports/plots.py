"""The style that all plots share, and spectrograms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from evovox.arrays import Floats
from evovox.bandwidth.segments import ExpandedSegment, format_timestamp
from evovox.dsp.stft import compute_power_spectra
from evovox.reports.page import Player, PlayerTrack

COLOURS = ("#1f63c6", "#e07b00", "#2a9d6a", "#b0399a", "#c93c3c", "#6b5bd2")
GREY = "#8a94a5"
TEXT_COLOUR = "#1b2330"
_CUTOFF_COLOUR = "#7dffb0"
_FRAME_S = 0.024
_DYNAMIC_RANGE_DB = 80
_MIN_TOP_DB = -30  # without this floor, silence would be drawn in the brightest colour
_TIME_AXIS_BOUNDS = (0.11, 0.83)  # as fractions of the figure's width


def style_axes(axes: Axes, x_label: str, y_label: str) -> Axes:
    """Apply the reports' colours, fonts and grid to `axes`, label them, and return them."""
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=8.5, color=GREY, labelcolor=TEXT_COLOUR)
    axes.set_xlabel(x_label, fontsize=9, color=TEXT_COLOUR)
    axes.set_ylabel(y_label, fontsize=9, color=TEXT_COLOUR)
    axes.grid(color="#e9ecf1", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def create_figure(
    x_label: str,
    y_label: str,
    size_inches: tuple[float, float] = (4.3, 3.0),
    *,
    integer_x: bool = False,
) -> tuple[Figure, Axes]:
    """Return a new figure and its styled axes.

    Args:
        x_label: The label of the horizontal axis.
        y_label: The label of the vertical axis.
        size_inches: The width and the height.
        integer_x: Whether the horizontal axis has ticks only at integers.
    """
    figure = Figure(figsize=size_inches, layout="constrained")
    axes = style_axes(figure.add_subplot(), x_label, y_label)
    if integer_x:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return figure, axes


def add_legend(axes: Axes, **options: Any) -> None:
    """Add a frameless legend to `axes`, passing `options` to `Axes.legend`."""
    axes.legend(frameon=False, fontsize=8.5, **options)


def draw_event_lines(axes: Axes, x_values: Floats, label: str = "") -> None:
    """Replace the vertical grid of `axes` with dotted lines at `x_values`, in data coordinates."""
    transform = axes.get_xaxis_transform()
    axes.vlines(x_values, 0, 1, GREY, ":", label=label, transform=transform, linewidths=0.6)
    axes.grid(False, axis="x")


def add_colour_bar(figure: Figure, mappable: ScalarMappable, label: str) -> None:
    """Add a colour bar with integer ticks for `mappable`, such as a scatter plot, to `figure`."""
    bar = figure.colorbar(mappable, aspect=30, pad=0.02)
    bar.locator = MaxNLocator(6, integer=True)
    bar.set_label(label, fontsize=9)
    bar.ax.tick_params(labelsize=8.5, color=GREY)
    bar.ax.spines[:].set_visible(False)


def compute_spectrogram_db(samples: Floats, rate: int) -> Floats:
    """Compute a power spectrogram for display.

    Args:
        samples: Mono samples.
        rate: Their sample rate in Hz.

    Returns:
        Levels in dB, of shape (frame_count, bin_count), with at most about 900 frames.
    """
    frame_size = round(_FRAME_S * rate)
    hop_size = max(frame_size // 8, len(samples) // 900)
    return 10 * np.log10(compute_power_spectra(samples, frame_size, hop_size) + 1e-12)


def draw_spectrogram(
    axes: Axes, levels_db: Floats, top_db: float, start_s: float, duration_s: float, rate: int
) -> AxesImage:
    """Draw a spectrogram, and return its image.

    Args:
        axes: Where to draw.
        levels_db: The result of `compute_spectrogram_db`.
        top_db: The level of the brightest colour. The scale covers 80 dB below it.
        start_s: The time at the left end.
        duration_s: The length of the time axis.
        rate: The signal's sample rate in Hz.
    """
    image = axes.imshow(
        levels_db.T - top_db,
        "magma",
        origin="lower",
        aspect="auto",
        extent=(start_s, start_s + duration_s, 0, rate / 2000),
        vmin=-_DYNAMIC_RANGE_DB,
        vmax=0,
    )
    style_axes(axes, "time (min:s)", "frequency (kHz)").grid(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(lambda time_s, _: format_timestamp(time_s).removesuffix(".0"))
    return image


def build_player(
    title: str,
    versions: Mapping[str, Floats],
    rate: int,
    start_s: float = 0,
    segments: Sequence[ExpandedSegment] = (),
) -> Player:
    """Build a player whose spectrograms share one colour scale.

    Args:
        title: The heading.
        versions: Mono signals of equal length, by label.
        rate: Their sample rate in Hz.
        start_s: Their offset in the complete recording.
        segments: Segments whose cutoffs are drawn as dashed lines.
    """
    levels_db = {label: compute_spectrogram_db(signal, rate) for label, signal in versions.items()}
    top_db = max(_MIN_TOP_DB, *(levels.max() for levels in levels_db.values()))
    left, right = _TIME_AXIS_BOUNDS
    tracks = []
    for label, signal in versions.items():
        figure = Figure(figsize=(4.6, 2.7))
        axes = figure.add_axes((left, 0.16, right - left, 0.81))
        image = draw_spectrogram(axes, levels_db[label], top_db, start_s, len(signal) / rate, rate)
        axes.autoscale(False)
        for segment in segments:
            cutoff_khz = segment.upper_hz / 1000
            axes.hlines(
                cutoff_khz, segment.start_s, segment.end_s, _CUTOFF_COLOUR, "--", linewidth=0.8
            )
        colour_bar = figure.colorbar(image, figure.add_axes((right + 0.02, 0.16, 0.02, 0.81)))
        colour_bar.set_label("level (dB)", fontsize=9)
        colour_bar.ax.tick_params(labelsize=8.5)
        tracks.append(PlayerTrack(label, signal, figure))
    return Player(title, tracks, rate, _TIME_AXIS_BOUNDS, start_s)
