from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import correlate

from evovox import InputError
from evovox.augmentation.channels import (
    CHANNEL_MODELS,
    ChannelModel,
    get_channel_model,
    sample_telephone_channel,
)
from evovox.augmentation.codecs import apply_codec
from evovox.dsp.resampling import resample
from tests.support import compute_band_energy, compute_snr_db, to_decibels


def generate_tone(frequency_hz, rate, amplitude=0.3):
    return amplitude * np.sin(2 * np.pi * frequency_hz * np.arange(rate) / rate)


# A codec that was not applied would exceed its SNR range, and a misaligned one would be below it.
@pytest.mark.parametrize(
    ("name", "rate", "min_snr_db", "max_snr_db"),
    [
        ("g711", 8000, 34, 40),
        ("g711-alaw", 8000, 34, 40),
        ("g726", 8000, 20, 33),
        ("gsm", 8000, 8, 20),
        pytest.param("amr", 8000, 3, 16, marks=pytest.mark.needs("sox")),
        ("opus", 8000, 3, 18),
        ("g722", 16000, 20, 45),
        ("opus-wb", 16000, 5, 22),
    ],
)
def test_speech_codec_is_applied_without_delay(wideband_speech, name, rate, min_snr_db, max_snr_db):
    actual = CHANNEL_MODELS[name](wideband_speech)
    reference = replace(CHANNEL_MODELS[name], codec="pcm")(wideband_speech)
    assert len(actual) == len(wideband_speech) * rate // 16000
    assert correlate(np.diff(actual), np.diff(reference)).argmax() == len(actual) - 2
    assert min_snr_db < compute_snr_db(reference, actual) < max_snr_db


@pytest.mark.parametrize("codec", ["mp3", "aac", "ima-adpcm"])
def test_file_codec_is_applied_without_delay(wideband_speech, codec):
    samples = resample(wideband_speech, 16000, 48000)
    assert 12 < compute_snr_db(samples, apply_codec(codec, samples, 48000)) < 60


@pytest.mark.parametrize(("cutoff_hz", "rate"), [(3400, 8000), (5000, 11025), (11700, 24000)])
def test_lowpass_uses_lowest_sufficient_rate(cutoff_hz, rate):
    assert get_channel_model(f"lowpass-{cutoff_hz}").rate == rate


@pytest.mark.parametrize("cutoff_hz", [3400, 5000, 11700])
def test_lowpass_has_half_amplitude_at_cutoff(cutoff_hz):
    model = get_channel_model(f"lowpass-{cutoff_hz}")
    for offset_hz, expected_gain in ((-300, 1), (0, 0.5), (200, 0)):
        output = model(generate_tone(cutoff_hz + offset_hz, 48000), 48000)
        assert output[500:-500].std() * 2**0.5 / 0.3 == pytest.approx(expected_gain, abs=0.04)


@pytest.mark.parametrize("name", ["lowpass-5", "lowpass-5k", "lowpass-HZ", "lowpass-20000"])
def test_lowpass_rejects_invalid_cutoff(name):
    with pytest.raises(InputError, match="as in lowpass-5000"):
        get_channel_model(name)


@pytest.mark.parametrize(
    ("model", "frequency_hz", "gain_db"),
    [
        (ChannelModel(), 1000, 0),
        (ChannelModel(), 300, -6),
        (ChannelModel(), 3400, -6),
        (CHANNEL_MODELS["plain"], 100, 0),
        (CHANNEL_MODELS["plain"], 3700, 0),
        (ChannelModel(low_order=2, low_hz=300), 150, -10 * np.log10(1 + 3 * 16)),
        (ChannelModel(tilt_db_per_octave=2), 2000, 2),
    ],
)
def test_filter_has_specified_gain_and_zero_phase(model, frequency_hz, gain_db):
    tone = generate_tone(frequency_hz, 16000)
    expected = tone[::2] * 10 ** (gain_db / 20)
    assert compute_snr_db(expected[500:-500], model(tone)[500:-500]) > 25


def test_content_above_4_khz_does_not_alias():
    output = CHANNEL_MODELS["plain"](generate_tone(4100, 16000, amplitude=0.5))
    assert np.abs(output[500:-500]).max() < 1e-3


def test_output_has_specified_level(wideband_speech):
    output = ChannelModel(level_dbfs=-30, snr_db=20)(wideband_speech)
    assert to_decibels(np.mean(output**2)) == pytest.approx(-30, abs=0.1)


def test_noise_is_added_after_filter_at_specified_snr(wideband_speech):
    clean = ChannelModel(level_dbfs=-30)(wideband_speech)
    noisy = ChannelModel(level_dbfs=-30, snr_db=20)(wideband_speech)
    assert compute_snr_db(clean, noisy) == pytest.approx(20, abs=0.3)
    clean_energy, noisy_energy = (compute_band_energy(x, 8000, 3600, 4000) for x in (clean, noisy))
    assert noisy_energy > 100 * clean_energy


def test_random_channels_vary_in_every_parameter(rng):
    models = [sample_telephone_channel(rng) for _ in range(300)]
    for field in ("codec", "low_hz", "high_hz", "tilt_db_per_octave", "level_dbfs", "snr_db"):
        assert len({getattr(model, field) for model in models}) > 6


def test_random_channel_is_determined_by_seed():
    expected = sample_telephone_channel(np.random.default_rng(0))
    assert get_channel_model("random", np.random.default_rng(0)) == expected


def test_alias_is_resolved_in_any_case():
    assert get_channel_model("PSTN") == CHANNEL_MODELS["g711"]


def test_unknown_name_suggests_closest_match():
    with pytest.raises(InputError, match="Did you mean 'g711'"):
        get_channel_model("g771")
