"""Synthetic non-speech signals: coloured noise, reverberation, signalling tones, hum and music.

Signals are mono. `rate` is the sample rate in Hz, and `sample_count` the length of the result.
"""

import numpy as np
from scipy import fft

from evovox.arrays import Floats, Rng
from evovox.dsp.stft import compute_rms

_DTMF_ROWS_HZ = (697, 770, 852, 941)
_DTMF_COLUMNS_HZ = (1209, 1336, 1477, 1633)
# Dial, ringback and busy tones of several countries (ITU-T E.180), and fax and modem tones.
_CALL_TONES_HZ = [(350, 440), (440, 480), (480, 620), (400, 450), (425,), (400,), (450,)]
_CALL_TONES_HZ += [(1100,), (2100,), (1000,), (1400,), (950,), (1800,)]
# Baud rate and tones in Hz: V.21 and V.23.
_FSK_MODEMS = [(300, 1650, 1850), (300, 980, 1180), (1200, 1300, 2100)]
# Baud rate and carrier in Hz: V.22, V.27ter, V.29, V.17 and V.34.
_QAM_MODEMS = [(600, 1200), (600, 2400), (1600, 1800), (2400, 1700), (2400, 1800), (2743, 1829)]
_QAM_MODEMS += [(3000, 1800), (3200, 1920)]
_MAJOR_SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11, 12])
_WAVETABLE_SIZE = 1024


def sample_smooth_curve(rng: Rng, sample_count: int, point_count: int) -> Floats:
    """Interpolate linearly between `point_count` evenly spaced, standard normal values."""
    positions = np.linspace(0, point_count - 1, sample_count)
    return np.interp(positions, np.arange(point_count), rng.normal(size=point_count))


def apply_frequency_response(
    samples: Floats, rate: int, frequencies_hz: Floats, gains_db: Floats
) -> Floats:
    """Filter a signal with zero phase, and return float32 samples of the same length.

    Args:
        samples: The signal.
        rate: Its sample rate in Hz.
        frequencies_hz: Increasing frequencies, between which the amplitude gain is interpolated.
        gains_db: The gain at each. The first and last extend to 0 Hz and the Nyquist frequency.
    """
    fft_size = fft.next_fast_len(len(samples) + rate // 20, real=True)
    gains = np.interp(fft.rfftfreq(fft_size, 1 / rate), frequencies_hz, 10 ** (gains_db / 20))
    spectrum = fft.rfft(samples.astype(np.float32), fft_size) * gains.astype(np.float32)
    return fft.irfft(spectrum, fft_size)[: len(samples)]


def generate_coloured_noise(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Generate white to brown noise of unit power, with random spectral peaks and level changes."""
    frequencies_hz = np.geomspace(40, rate / 2, 12)
    gains_db = rng.uniform(-6, 0.5) * np.log2(frequencies_hz) + rng.normal(0, 3, 12)
    white_noise = rng.standard_normal(sample_count, np.float32)
    noise = apply_frequency_response(white_noise, rate, frequencies_hz, gains_db)
    point_count = 2 + 3 * sample_count // rate
    log_envelope = rng.uniform(0, 0.5) * sample_smooth_curve(rng, sample_count, point_count)
    noise = noise * np.exp(log_envelope)
    return noise / compute_rms(noise)


def generate_diffuse_response(
    rng: Rng, rate: int, rt60_s: float, direct_to_reverberant_db: float
) -> Floats:
    """Generate Polack's statistical room response: a unit impulse, then decaying noise.

    Args:
        rng: The source of the noise.
        rate: The sample rate in Hz.
        rt60_s: The length, and the reverberation time below 1 kHz. Higher bands decay faster.
        direct_to_reverberant_db: The energy ratio of the impulse to the noise.
    """
    time_s = np.arange(int(rt60_s * rate)) / rate
    noise = rng.standard_normal(len(time_s), np.float32)
    low_band = apply_frequency_response(noise, rate, np.array([1e3, 6e3]), np.array([0.0, -20.0]))
    decay = 10 ** (-3 * time_s / rt60_s)
    response = (low_band * decay + (noise - low_band) * decay**1.5) * (time_s > 0.003)
    response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response


def generate_signalling_tones(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Generate abrupt bursts of DTMF or of a call-progress tone, each of unit power."""
    output = np.zeros(sample_count)
    start = int(rng.uniform(0.04, 0.4) * rate)
    is_dtmf = rng.random() < 0.4
    tones_hz: tuple[float, ...] = _CALL_TONES_HZ[rng.integers(len(_CALL_TONES_HZ))]
    if rng.random() < 0.2:
        tones_hz = (float(np.exp(rng.uniform(np.log(300), np.log(3400)))),)
    while start < sample_count:
        on_s, off_s = rng.uniform(0.04, 0.25, 2) if is_dtmf else rng.uniform([0.2, 0], [2.5, 0.6])
        if is_dtmf:
            tones_hz = (rng.choice(_DTMF_ROWS_HZ), rng.choice(_DTMF_COLUMNS_HZ))
        burst = output[start : start + int(on_s * rate)]
        for tone_hz in tones_hz:
            initial_phase = rng.choice([0, rng.uniform(0, 7)])
            phase = 2 * np.pi * tone_hz * np.arange(len(burst)) / rate + initial_phase
            burst += np.sin(phase) * np.sqrt(2 / len(tones_hz))
        start += len(burst) + int(off_s * rate)
    return output


def generate_modem_signal(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Generate a fax or modem signal of unit power, with FSK or QAM modulation."""
    time_s = np.arange(sample_count) / rate
    if rng.random() < 0.25:
        baud, *tones_hz = _FSK_MODEMS[rng.integers(len(_FSK_MODEMS))]
        symbols_hz = rng.choice(tones_hz, int(time_s[-1] * baud) + 1)
        frequency_hz = symbols_hz[(time_s * baud).astype(int)]
        return np.sqrt(2) * np.sin(2 * np.pi * np.cumsum(frequency_hz) / rate)
    baud, carrier_hz = _QAM_MODEMS[rng.integers(len(_QAM_MODEMS))]
    symbol_count = int(time_s[-1] * baud) + 1
    level_count = rng.choice([2, 4, 4, 8])  # per axis of the constellation
    levels = rng.integers(level_count, size=(symbol_count, 2)) - (level_count - 1) / 2
    spectrum = fft.fft((levels @ [1, 1j])[(time_s * baud).astype(int)])
    roll_off = rng.uniform(0.1, 0.5)
    transition = (np.abs(fft.fftfreq(sample_count, 1 / rate)) / (baud / 2) - 1) / roll_off
    spectrum *= np.cos(np.pi / 4 * (np.clip(transition, -1, 1) + 1)) ** rng.uniform(1, 2)
    output = (fft.ifft(spectrum) * np.exp(2j * np.pi * carrier_hz * time_s)).real
    return output / compute_rms(output)


def generate_hum(rng: Rng, sample_count: int, rate: int) -> Floats:
    """Generate mains hum of unit power, at 50 or 60 Hz with random harmonics."""
    harmonics = np.arange(1, rng.choice([2, 4, 12, 40]))
    period_samples = rate // int(rng.choice([50, 60]))
    cycles = harmonics[:, None] * np.arange(period_samples) / period_samples
    phases = 2 * np.pi * (cycles + rng.random((len(harmonics), 1)))
    period = (rng.lognormal(0, 1, len(harmonics)) / harmonics) @ np.sin(phases)
    return np.resize(period / compute_rms(period), sample_count)


def generate_music(rng: Rng, sample_count: int, rate: int, rest_probability: float = 0.0) -> Floats:
    """Generate music of unit power: a few wavetable voices in one key and tempo, and drums.

    Args:
        rng: The source of the composition.
        sample_count: The length.
        rate: The sample rate in Hz.
        rest_probability: The probability that all voices rest on a beat. Any value above 0 also
            selects fewer voices and shorter notes.
    """
    output = np.zeros(sample_count, np.float32)
    beat_samples = int(rate * rng.uniform(0.12, 0.4))
    scale_semitones = rng.uniform(0, 12) + _MAJOR_SCALE_SEMITONES
    table_phases = 2 * np.pi * np.arange(_WAVETABLE_SIZE) / _WAVETABLE_SIZE
    beat_count = sample_count // beat_samples
    is_rest = np.zeros(beat_count + 1, bool)
    if rest_probability:
        is_rest = np.append(False, rng.random(beat_count) < rest_probability)
        is_rest = np.repeat(is_rest, rng.integers(1, 4))
    for voice_index in range(rng.integers(1, 4) if rest_probability else rng.integers(2, 6)):
        base_hz = 55 * 2.0 ** rng.integers(0, 4)
        interval_samples = beat_samples * int(rng.choice([1, 2, 2, 4]))
        harmonics = np.arange(1, min(24, int(rate / 8 / base_hz)))
        amplitudes = harmonics ** -rng.uniform(0.5, 2) * rng.lognormal(0, 0.6, len(harmonics))
        phases = harmonics[:, None] * table_phases + rng.uniform(0, 7, (len(harmonics), 1))
        wavetable = amplitudes @ np.sin(phases)
        duty_cycle = rng.uniform(0.25, 1.1) if rest_probability else rng.uniform(1, 2.5)
        time_s = np.arange(int(interval_samples * duty_cycle)) / rate
        decay = np.exp(-time_s * rng.uniform(0, 9))
        attack = np.minimum(time_s * rng.uniform(20, 500), 1)
        release = np.minimum((time_s[-1] - time_s) * 30, 1)
        envelope = decay * attack * release
        is_drum = voice_index == 2 and rng.random() < 0.7
        for start in range(0, sample_count, interval_samples):
            if is_rest[start // beat_samples]:
                continue
            cycles = time_s * base_hz * 2 ** (rng.choice(scale_semitones) / 12)
            note = wavetable[(cycles * _WAVETABLE_SIZE).astype(int) % _WAVETABLE_SIZE]
            if is_drum:
                note = rng.standard_normal(len(time_s)) * np.exp(-30 * time_s)
            note = note * envelope * rng.uniform(0.4, 1)
            output[start : start + len(note)] += note[: sample_count - start]
    return output / compute_rms(output)
