import numpy as np
import pytest
from scipy import signal

from evovox.augmentation.mixing import Scene, mix_at_snr
from evovox.augmentation.reverberation import simulate_room_response
from tests.support import compute_snr_db


@pytest.mark.parametrize("snr_db", [-6, 20])
def test_mixture_has_specified_snr(rng, telephone_speech, snr_db):
    noise = rng.standard_normal(len(telephone_speech), np.float32)
    mixture = mix_at_snr(telephone_speech, noise, snr_db)
    assert mixture.dtype == np.float32
    assert compute_snr_db(telephone_speech, mixture) == pytest.approx(snr_db, abs=0.1)


def test_speech_rms_overrides_measured_level():
    assert mix_at_snr(np.zeros(4), np.ones(4), 20, speech_rms=3) == pytest.approx(0.3)


@pytest.mark.parametrize("snr_db", [-6, 20])
def test_recording_is_convolution_plus_noise_at_snr(rng, telephone_speech, snr_db):
    response = simulate_room_response(0.4, 8000, rng)
    scene = Scene([response], [rng.normal(size=99999)], (snr_db, snr_db))
    actual = scene.simulate_recording(telephone_speech, rng)
    expected = signal.fftconvolve(telephone_speech, response)[: len(telephone_speech)]
    assert compute_snr_db(expected, actual) == pytest.approx(snr_db, abs=0.2)
