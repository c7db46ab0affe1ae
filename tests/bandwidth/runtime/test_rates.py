"""Expansion from any input rate to each output rate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import Expander, InputError, expand
from evovox.audio.pcm import quantise
from evovox.bandwidth.channel import OUTPUT_RATES
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_band_power
from tests.bandwidth.support import flush_and_align
from tests.support import compute_band_energy, compute_snr_db, to_decibels

STREAMING_RATES = [8000, 11025, 12000, 16000, 22050, 44100, 48000]


def generate_tone(frequency_hz, rate):
    return 0.3 * np.sin(2 * np.pi * frequency_hz * np.arange(rate) / rate)


@given(
    packet_sizes=st.lists(st.integers(0, 900), max_size=25),
    rate=st.sampled_from(STREAMING_RATES),
    output_rate=st.sampled_from(OUTPUT_RATES),
    is_pcm=st.booleans(),
)
def test_stream_equals_expand_without_drift_at_any_rates(
    telephone_speech, packet_sizes, rate, output_rate, is_pcm
):
    samples = resample(telephone_speech[:9001], 8000, rate)
    samples = quantise(samples, 16) if is_pcm else samples
    expander = Expander(rate, output_rate=output_rate)
    packets = np.split(samples, np.cumsum(packet_sizes, dtype=int))
    outputs = [expander.process(packet) for packet in packets]
    expected_counts = np.cumsum([len(packet) for packet in packets]) / rate * output_rate
    assert np.abs(np.cumsum([len(output) for output in outputs]) - expected_counts).max() < 1
    assert expander.delay == 0.02 * output_rate or (rate, expander.delay) == (22050, 440)
    expected = expand(samples, rate, output_rate=output_rate)
    assert np.array_equal(flush_and_align(expander, outputs), expected)


@pytest.mark.parametrize("rate", [*STREAMING_RATES, 6000, 11127, 37800, 44056])
@pytest.mark.parametrize("output_rate", OUTPUT_RATES)
def test_zero_strength_only_resamples(rate, output_rate):
    tone = generate_tone(1234, rate)
    expected = generate_tone(1234, output_rate)
    for model in ("default", "thesis"):
        actual = expand(tone, rate, output_rate=output_rate, strength=0, model=model)
        assert len(actual) == output_rate
        assert compute_snr_db(expected[999:-999], actual[999:-999]) > 60


@pytest.fixture(scope="module")
def output_48khz(telephone_speech):
    return expand(telephone_speech, output_rate=48000)


@pytest.mark.parametrize("output_rate", OUTPUT_RATES[1:])
def test_output_matches_downsampled_48_khz_output(telephone_speech, output_48khz, output_rate):
    actual = expand(telephone_speech, output_rate=output_rate)
    expected = resample(output_48khz, 48000, output_rate)[: len(actual)]
    error_energy = compute_band_energy(actual[: len(expected)] - expected, output_rate, 50, 10000)
    assert to_decibels(compute_band_energy(actual, output_rate, 4000, 10000) / error_energy) > 30


@pytest.mark.parametrize("output_rate", OUTPUT_RATES[1:])
def test_spectrum_above_7_khz_is_smooth(telephone_speech, output_rate):
    output = expand(telephone_speech, output_rate=output_rate)
    band_stops_hz = np.arange(7000, min(output_rate / 2, 16000) - 300, 500)
    spectrum = np.abs(np.fft.rfft(output * np.hanning(len(output)) ** 0.25)) ** 2
    energies = [compute_band_power(spectrum, output_rate, hz - 500, hz) for hz in band_stops_hz]
    assert np.abs(np.diff(to_decibels(np.array(energies)))).max() < 6


def test_spectrum_rolls_off_above_16_khz(output_48khz):
    def compute_energy(low_hz, high_hz):
        return compute_band_energy(output_48khz, 48000, low_hz, high_hz)

    assert compute_energy(16000, 24000) < compute_energy(12700, 16000)
    assert compute_energy(20500, 24000) < 1e-4 * compute_energy(8000, 16000)


def test_downsampling_does_not_alias():
    output = expand(generate_tone(13000, 48000), 48000, output_rate=22050)
    assert np.abs(output[999:-999]).max() < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_rate": 8000}, "output rate must be one of"),
        ({"output_rate": "48000"}, "output rate must be one of"),
        ({"cutoff": 7.5}, "between 3400 and 12000"),
        ({"cutoff": np.nan}, "between 3400 and 12000"),
        ({"cutoff": 7000, "model": "telephone"}, "only expands telephone speech"),
    ],
)
def test_invalid_output_rate_or_cutoff_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Expander(16000, **options)
    with pytest.raises(InputError, match=message):
        expand(np.zeros(9), 16000, **options)
