"""The effect of each control of the mixed excitation."""

import numpy as np
import pytest
from scipy import signal

from evovox import Model, expand, load_model
from evovox.bandwidth.models.fullband.excitation import EXCITATION_CONTROLS
from evovox.dsp.stft import compute_band_power, compute_power_spectra
from evovox.jit.buffers import pack_record
from tests.bandwidth.support import compute_band_ratio_db
from tests.support import to_decibels

OFF, ON = -2, 2  # control values that saturate the sigmoid


def build_constant_model(**controls):
    """Build a model with a flat high band, no low band, and all other controls OFF."""
    model = load_model()
    shaping = model.config.shaping
    gains = np.where(np.arange(shaping.size) < len(shaping.points_hz[0]), 0, -9)
    controls = dict.fromkeys(EXCITATION_CONTROLS.names, OFF) | controls
    output_layer = {
        "output.weight": 0 * model.tensors["output.weight"],
        "output.bias": np.concatenate(
            [gains, pack_record(EXCITATION_CONTROLS, **controls)], dtype="f4"
        ),
    }
    return Model(model.config, model.tensors | output_layer)


def generate_high_band(f0_hz, **controls):
    harmonics = np.arange(1, 3400 // f0_hz)[:, None]
    pulses = 0.004 * np.cos(2 * np.pi * f0_hz * harmonics * np.arange(24000) / 8000).sum(axis=0)
    output = expand(pulses.astype("f4"), model=build_constant_model(**controls))
    return signal.sosfiltfilt(signal.butter(8, 4200, "high", fs=16000, output="sos"), output)[4000:]


def measure_harmonic_fraction(samples, f0_hz):
    powers = np.abs(np.fft.rfft(samples * np.hanning(len(samples)))) ** 2
    frequencies_hz = np.linspace(0, 8000, len(powers))
    is_harmonic = np.abs((frequencies_hz + f0_hz / 2) % f0_hz - f0_hz / 2) < 5
    return powers[is_harmonic].sum() / powers.sum()


def measure_modulation_depth(samples, f0_hz):
    envelope = np.abs(signal.hilbert(samples)) ** 2
    phasor = np.exp(2j * np.pi * f0_hz * np.arange(len(samples)) / 16000)
    return abs(envelope @ phasor) / envelope.sum()


@pytest.mark.parametrize("f0_hz", [113, 171, 237])
def test_harmonics_continue_at_multiples_of_f0(f0_hz):
    assert measure_harmonic_fraction(generate_high_band(f0_hz), f0_hz) > 0.75


@pytest.mark.parametrize("f0_hz", [113, 171, 237])
def test_steady_noise_has_no_harmonics(f0_hz):
    assert measure_harmonic_fraction(generate_high_band(f0_hz, steady_noise=ON), f0_hz) < 0.15


def test_only_pulsed_noise_is_modulated_at_f0():
    assert measure_modulation_depth(generate_high_band(113, pulsed_noise=ON), 113) > 0.5
    assert measure_modulation_depth(generate_high_band(113, steady_noise=ON), 113) < 0.1


def test_pulsed_noise_has_no_harmonics():
    assert measure_harmonic_fraction(generate_high_band(113, pulsed_noise=ON), 113) < 0.15


def test_steady_noise_is_controlled_per_band():
    samples = generate_high_band(171, steady_noise=[OFF, OFF, ON])

    def measure_in_band(band_hz):
        band_pass = signal.butter(6, band_hz, "band", fs=16000, output="sos")
        return measure_harmonic_fraction(signal.sosfiltfilt(band_pass, samples), 171)

    assert measure_in_band((4400, 5600)) > 0.7
    assert measure_in_band((7100, 7800)) < 0.2


def test_spectral_modulation_varies_band_level_over_time():
    def measure_level_std_db(samples):
        powers = compute_band_power(compute_power_spectra(samples, 1600, 800), 16000, 5000, 5300)
        return np.std(to_decibels(powers[2:-2]))

    assert measure_level_std_db(generate_high_band(171, modulation=ON)) > 3
    assert measure_level_std_db(generate_high_band(171)) < 1


@pytest.mark.parametrize("control_name", EXCITATION_CONTROLS.names)
def test_control_preserves_high_band_level(telephone_speech, control_name):
    expected = expand(telephone_speech, model=build_constant_model())
    actual = expand(telephone_speech, model=build_constant_model(**{control_name: 0.3}))
    assert abs(compute_band_ratio_db(actual, expected, (4200, 7500))) < 1.5
