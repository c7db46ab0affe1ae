"""The default model in noise and reverberation, where its estimates are least reliable."""

import numpy as np
import pytest
from scipy import signal

from evovox import expand
from evovox.audio.corpus import list_audio_files
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.augmentation.mixing import mix_at_snr
from evovox.augmentation.noise import NOISE_GENERATORS, load_noise_recordings
from evovox.augmentation.reverberation import load_impulse_responses, simulate_room_response
from evovox.dsp.resampling import resample
from evovox.metrics.perceptual import compute_pesq
from tests.bandwidth.support import compute_band_ratio_db
from tests.support import compute_band_energy, read_mono, to_decibels

SNR_DB = 10


def add_reverberation(speech, rng):
    return signal.fftconvolve(speech, simulate_room_response(0.7, 16000, rng))[: len(speech)]


def add_noise(speech, rng):
    noise = signal.lfilter([1], [1, -0.95], NOISE_GENERATORS["fire"](rng, len(speech), 16000))
    return mix_at_snr(speech, noise / noise.std(), SNR_DB)


def measure_high_band_error_db(original):
    return compute_band_ratio_db(expand(CHANNEL_MODELS["g711"](original)), original, (4000, 7500))


@pytest.mark.parametrize("degrade", [add_reverberation, add_noise])
def test_degraded_speech_is_expanded_without_overestimation(wideband_speech, rng, degrade):
    clean_error_db = measure_high_band_error_db(wideband_speech)
    assert clean_error_db - 10 < measure_high_band_error_db(degrade(wideband_speech, rng)) < 0


@pytest.mark.parametrize("channel_name", ["plain", "g711"])
@pytest.mark.parametrize("condition", ["rooms", "babble", "street"])
def test_pesq_in_real_rooms_and_noise_is_within_0_2_of_resampling(
    real_data_directory, condition, channel_name
):
    paths = list_audio_files(real_data_directory / "speech/dev")[::3]
    responses = load_impulse_responses(real_data_directory / "rooms", 16000)[::3]
    pesq_gains = []
    for path, response in zip(paths, responses, strict=False):
        speech = read_mono(path)[:96000]
        speech = speech[: len(speech) // 2 * 2]
        if condition == "rooms":
            original = signal.fftconvolve(speech, response)[: len(speech)]
        else:
            noise = load_noise_recordings(real_data_directory / "noise" / condition, 16000)[0]
            original = mix_at_snr(speech, np.resize(noise, len(speech)), SNR_DB)
        samples = CHANNEL_MODELS[channel_name](original * 0.05 / original.std())
        actual, baseline = (
            compute_pesq(original, output)["pesq"]
            for output in (expand(samples), resample(samples, 8000, 16000))
        )
        pesq_gains.append(actual - baseline)
    assert np.mean(pesq_gains) > -0.2


def test_high_band_of_noise_in_a_pause_is_not_overestimated(wideband_speech, rng):
    original = add_noise(np.pad(wideband_speech, (0, 32000)), rng)
    pause = expand(CHANNEL_MODELS["g711"](original))[-24000:]
    added_energy = compute_band_energy(pause, 16000, 4000, 8000)
    assert to_decibels(added_energy / compute_band_energy(pause, 16000, 300, 3400)) < -15
    assert added_energy < compute_band_energy(original[-24000:], 16000, 4000, 8000)
