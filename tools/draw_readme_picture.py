"""Redraw docs/before-after.png from the sample call and the default model.

python -m tools.draw_readme_picture
"""

from pathlib import Path

from matplotlib.figure import Figure

import evovox
from evovox.dsp.rates import FULLBAND_RATE, NARROWBAND_RATE
from evovox.dsp.resampling import resample
from evovox.reports.plots import compute_spectrogram_db, draw_spectrogram

_ROOT_DIRECTORY = Path(__file__).parent.parent
_MAX_LEVEL_DB = 38  # the top of the colour scale


def main() -> None:
    """Draw the spectrograms of the call before and after expansion."""
    call = evovox.read_audio(_ROOT_DIRECTORY / "samples/call.wav")[0][:, 0]
    signals = {
        "The call": resample(call, NARROWBAND_RATE, FULLBAND_RATE),
        "After evovox expand": evovox.expand(call, output_rate=FULLBAND_RATE),
    }
    figure = Figure(figsize=(10, 2.5), layout="constrained")
    for axes, (title, samples) in zip(figure.subplots(1, 2), signals.items(), strict=True):
        levels_db = compute_spectrogram_db(samples, FULLBAND_RATE)
        duration_s = len(samples) / FULLBAND_RATE
        draw_spectrogram(axes, levels_db, _MAX_LEVEL_DB, 0, duration_s, FULLBAND_RATE)
        axes.set_title(title, fontsize=11)
    figure.savefig(_ROOT_DIRECTORY / "docs/before-after.png", dpi=130)


if __name__ == "__main__":
    main()
