import numpy as np

from evovox.reports.plots import build_player


def test_spectrogram_of_silence_is_dark():
    (track,) = build_player("", {"silence": np.zeros(8000, np.float32)}, 8000).tracks
    (image,) = track.spectrogram.axes[0].images
    assert image.to_rgba(image.get_array())[..., :3].max() < 0.1
