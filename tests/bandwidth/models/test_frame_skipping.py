"""Skipping the gain network in stationary noise."""

import numpy as np
import pytest

from evovox import Expander
from evovox.augmentation.mixing import mix_at_snr
from evovox.bandwidth.models.fullband.frame_skipping import FRAME_SKIPPING_STATE
from tests.bandwidth.support import compute_band_ratio_db

HOP_SAMPLES = 80


def expand_by_hop(samples, disables_frame_skipping=False):
    """Return the output, and for each frame whether skipping was active."""
    expander = Expander(packet_ms=10)
    stream = expander._channel.stream
    stream.parameters["disables_frame_skipping"] = disables_frame_skipping
    region = stream.packed_model.get_slice("state", "frame_skipping")
    state = stream.state[region].view(FRAME_SKIPPING_STATE)
    outputs, is_skipping = [], []
    for packet in samples.astype("f4").reshape(-1, HOP_SAMPLES):
        outputs.append(expander.process(packet))
        is_skipping.append(state["skip_phase"][0] > 0)
    return np.concatenate(outputs), np.array(is_skipping)


@pytest.fixture(params=[50, 15], ids=lambda snr_db: f"{snr_db} dB SNR")
def speech_with_pause(request, telephone_speech, rng):
    speech = np.concatenate([telephone_speech, np.zeros(40_000), telephone_speech])
    return mix_at_snr(speech, rng.normal(size=len(speech)), request.param, telephone_speech.std())


def test_frames_are_skipped_only_in_pause(speech_with_pause, telephone_speech):
    _, is_skipping = expand_by_hop(speech_with_pause)
    speech_frame_count = len(telephone_speech) // HOP_SAMPLES
    assert is_skipping[speech_frame_count:-speech_frame_count].mean() > 0.7
    frame_levels = speech_with_pause.reshape(-1, HOP_SAMPLES).std(axis=1)
    assert not is_skipping[frame_levels > 0.5 * telephone_speech.std()].any()


def test_skipping_preserves_high_band_level(speech_with_pause, telephone_speech):
    actual, _ = expand_by_hop(speech_with_pause)
    expected, _ = expand_by_hop(speech_with_pause, disables_frame_skipping=True)
    speech_length = 2 * len(telephone_speech)
    pause = slice(speech_length + 8000, -speech_length)
    later_speech = slice(-speech_length, None)
    for segment, tolerance_db in ((pause, 4), (later_speech, 1.5)):
        error_db = compute_band_ratio_db(actual[segment], expected[segment], (4200, 8000))
        assert abs(error_db) < tolerance_db


def test_sustained_note_is_not_skipped():
    time_s = np.arange(24000) / 8000
    note = sum(0.05 * np.sin(2 * np.pi * 130 * k * time_s) for k in range(3, 26))
    _, is_skipping = expand_by_hop(note)
    assert not is_skipping.any()
