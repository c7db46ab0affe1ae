"""The properties of `expand`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError, expand
from evovox.audio.corpus import list_audio_files
from evovox.audio.pcm import quantise
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.augmentation.non_speech import generate_modem_signal
from evovox.dsp.resampling import resample
from evovox.metrics.perceptual import compute_pesq
from evovox.metrics.spectral import compute_envelope_scores
from tests.bandwidth.support import MODEL_NAMES, compute_added_signal, compute_band_ratio_db
from tests.support import (
    compute_band_energy,
    compute_high_band_ratio_db,
    compute_snr_db,
    read_mono,
    to_decibels,
)

PASSBAND_HZ = (450, 3150)
LOW_BAND_HZ = (70, 230)


@pytest.mark.parametrize("model", MODEL_NAMES)
@pytest.mark.parametrize("channel_name", ["plain", "g711", "gsm"])
def test_passband_is_unchanged_and_aligned(wideband_speech, model, channel_name):
    samples = CHANNEL_MODELS[channel_name](wideband_speech)
    expected = resample(samples, 8000, 16000)
    actual = expand(samples, model=model)
    assert compute_band_ratio_db(expected, actual - expected, PASSBAND_HZ) > 40


@pytest.mark.parametrize("channel_name", ["plain", "g711", "gsm"])
def test_default_model_reduces_envelope_error_at_small_pesq_cost(wideband_speech, channel_name):
    samples = CHANNEL_MODELS[channel_name](wideband_speech)
    actual, baseline = (
        compute_envelope_scores(wideband_speech, output) | compute_pesq(wideband_speech, output)
        for output in (expand(samples), resample(samples, 8000, 16000))
    )
    assert actual["envelope_db"] < 0.4 * baseline["envelope_db"]
    # Fine-tuning trades a little PESQ for a louder low band.
    assert actual["pesq"] > baseline["pesq"] - 0.1


def test_missing_low_band_is_restored(wideband_speech, telephone_speech):
    added_signal = compute_added_signal(telephone_speech)
    assert -10 < compute_band_ratio_db(added_signal, wideband_speech, LOW_BAND_HZ) < 3


def test_intact_low_band_is_not_amplified(wideband_speech):
    added_signal = compute_added_signal(CHANNEL_MODELS["plain"](wideband_speech))
    assert compute_band_ratio_db(added_signal, wideband_speech, LOW_BAND_HZ) < -20


@pytest.mark.parametrize("channel_name", ["plain", "g711"])
def test_spectrum_is_smooth_across_and_above_cutoff(wideband_speech, channel_name):
    output = expand(CHANNEL_MODELS[channel_name](wideband_speech))
    energies = [compute_band_energy(output, 16000, hz, hz + 300) for hz in range(3100, 7200, 300)]
    assert np.abs(np.diff(to_decibels(np.array(energies)), 2)).max() < 5


@pytest.mark.parametrize("model", MODEL_NAMES)
@pytest.mark.parametrize("gain", [1e-4, 0.01, 30000])
def test_added_signal_scales_with_input_level(telephone_speech, model, gain):
    samples = telephone_speech * np.float32(0.25 if gain < 1 else 1)
    expected = compute_added_signal(samples, model=model)
    actual = compute_added_signal(samples * np.float32(gain), model=model) / gain
    assert compute_snr_db(expected, actual) > 30


def test_dc_offset_passes_through_without_changing_high_band(telephone_speech):
    reference = expand(telephone_speech)
    actual = expand(telephone_speech + np.float32(0.2))
    assert (actual - reference)[16000:-400].mean() == pytest.approx(0.2, abs=1e-3)
    assert compute_high_band_ratio_db(actual, 16000) == pytest.approx(
        compute_high_band_ratio_db(reference, 16000), abs=1
    )


def test_strength_scales_added_signal(telephone_speech):
    expected = 0.5 * compute_added_signal(telephone_speech)
    assert compute_snr_db(expected, compute_added_signal(telephone_speech, strength=0.5)) > 60


def normalise_peak(samples):
    return samples / np.abs(samples).max() * np.float32(0.998)


@given(
    start=st.integers(0, 30000),
    rate=st.sampled_from([8000, 11025, 16000, 48000]),
    output_rate=st.sampled_from([None, 22050, 48000]),
    strength=st.sampled_from([1, 4]),
)
def test_full_scale_input_does_not_clip(telephone_speech, start, rate, output_rate, strength):
    # Compressed, so that many peaks are near full scale.
    compressed = np.tanh(2 * telephone_speech[start:][:8000] / telephone_speech.std())
    narrowband = CHANNEL_MODELS["g711"](resample(0.3 * compressed, 8000, 16000))
    samples = normalise_peak(resample(narrowband, 8000, rate))
    output = expand(samples, rate, strength=strength, output_rate=output_rate, cutoff=4000)
    assert np.abs(output).max() < 0.9995
    assert compute_high_band_ratio_db(output, output_rate or max(rate, 16000)) > -50


def test_limiter_preserves_passband_of_real_full_scale_speech(real_data_directory):
    snrs_db = []
    for path in list_audio_files(real_data_directory / "speech/dev"):
        samples = normalise_peak(CHANNEL_MODELS["g711"](read_mono(path)))
        expected = resample(samples, 8000, 16000)
        actual = expand(samples)
        assert np.abs(actual).max() < 0.9995
        snrs_db.append(compute_band_ratio_db(expected, actual - expected, PASSBAND_HZ))
    assert np.median(snrs_db) > 45
    assert min(snrs_db) > 33  # where resampling alone would exceed full scale


def test_silence_stays_silent():
    assert not expand(np.zeros(8000, np.float32)).any()


def test_long_digital_silence_does_not_affect_later_speech(telephone_speech):
    silence = np.zeros(480_000, np.float32)
    output = expand(np.concatenate([telephone_speech, silence, telephone_speech]))
    speech_length = 2 * len(telephone_speech)
    assert not output[speech_length + 320 : -speech_length - 320].any()
    assert compute_high_band_ratio_db(output[-speech_length:], 16000) == pytest.approx(
        compute_high_band_ratio_db(expand(telephone_speech), 16000), abs=3
    )


@pytest.fixture(params=["alone", "after speech"])
def prefix(request, telephone_speech):
    speech = telephone_speech if request.param == "after speech" else []
    return np.concatenate([speech, np.zeros(2000)])


@pytest.mark.parametrize(
    "frequencies_hz", [(697, 1209), (941, 1477), (440, 480), (425,), (1100,), (2100,)]
)
def test_addition_to_signalling_tones_is_below_minus_50_db(prefix, frequencies_hz):
    time_s = np.arange(16000) / 8000
    is_on = time_s % 0.4 < 0.2
    tones = sum(0.15 * np.sin(2 * np.pi * hz * time_s) for hz in frequencies_hz) * is_on
    added_signal = compute_added_signal(np.concatenate([prefix, tones], dtype="f4"))[-32000:]
    assert to_decibels(np.mean(added_signal**2) / np.mean(tones**2)) < -50


@pytest.mark.parametrize("seed", range(8))
def test_addition_to_fax_and_modem_signals_is_below_minus_40_db(prefix, seed):
    modem_signal = 0.05 * generate_modem_signal(np.random.default_rng(seed), 48000, 8000)
    samples = np.concatenate([prefix, modem_signal], dtype="f4")
    added_signal = compute_added_signal(samples, output_rate=48000)[-6 * len(modem_signal) :]
    assert to_decibels(np.mean(added_signal**2) / np.mean(modem_signal**2)) < -40


def test_float64_input_gives_float64_output(telephone_speech):
    assert expand(telephone_speech.astype(float)).dtype == float


def test_int16_output_is_rounded_float_output(telephone_speech):
    pcm = quantise(telephone_speech, 16)
    assert np.abs(expand(pcm) - 32768 * expand(pcm / np.float32(32768))).max() <= 0.51


def test_channels_are_expanded_independently(telephone_speech):
    channels = [telephone_speech, telephone_speech[::-1]]
    actual = expand(np.stack(channels, axis=1))
    assert np.array_equal(actual.T, [expand(channel) for channel in channels])


def test_channels_first_layout_is_rejected(telephone_speech):
    with pytest.raises(InputError, match=r"\(n, channels\)"):
        expand(np.stack([telephone_speech, telephone_speech]))


@pytest.mark.parametrize(
    ("rate", "sample_count", "expected_count"),
    [(8000, 0, 0), (8000, 1, 2), (6000, 6000, 16000), (11025, 11025, 16000), (96000, 7, 7)],
)
def test_output_has_input_duration(rate, sample_count, expected_count):
    assert expand(np.zeros(sample_count, np.int16), rate).shape == (expected_count,)


def test_concurrent_results_equal_sequential_results(telephone_speech):
    inputs = [np.roll(telephone_speech, 1000 * i) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(expand, inputs)), list(map(expand, inputs)))
