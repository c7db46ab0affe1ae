"""At rates above 8 kHz, each speaker is expanded from its cutoff, and other audio is unchanged."""

import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evovox import Expander, expand, expand_file
from evovox.audio.corpus import list_audio_files
from evovox.audio.pcm import quantise
from evovox.audio.writing import write_audio
from evovox.augmentation.channels import CHANNEL_MODELS, get_channel_model
from evovox.augmentation.codecs import apply_codec
from evovox.augmentation.non_speech import generate_coloured_noise, generate_hum, generate_music
from evovox.bandwidth.arrays import BlockExpander
from evovox.dsp.resampling import resample
from evovox.dsp.stft import compute_band_power, compute_power_spectra
from tests.support import (
    compute_band_energy,
    compute_high_band_ratio_db,
    compute_snr_db,
    read_mono,
    to_decibels,
)


def mark_slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def expand_offline(samples, rate, block_sizes=(), **options):
    """Expand with the offline detector, as for a file. Return the output and its segments."""
    expander = BlockExpander(rate, 1, look_ahead=True, **options)
    blocks = np.split(samples.astype("f4")[:, None], np.cumsum(block_sizes, dtype=int))
    return np.concatenate(list(expander.expand_aligned(blocks)))[:, 0], expander.get_segments()


def transmit_at_48_khz(channel_name, samples):
    model = get_channel_model(channel_name)
    return resample(model(samples, 48000), model.rate, 48000)[: len(samples)]


def sum_durations_s(segments):
    return sum(segment.end_s - segment.start_s for segment in segments)


def get_longest_segment(segments):
    return max(segments, key=lambda segment: segment.end_s - segment.start_s)


def compute_band_gain_db(reference, output, rate, low_hz, high_hz):
    reference_energy = compute_band_energy(reference, rate, low_hz, high_hz)
    return to_decibels(compute_band_energy(output, rate, low_hz, high_hz) / reference_energy)


@pytest.mark.parametrize("rate", [11025, 16000, 22050, 24000, 44100, 48000, 96000])
@pytest.mark.parametrize("model", ["default", "telephone", "thesis"])
def test_upsampled_call_is_expanded_like_8_khz_call(telephone_speech, rate, model):
    actual = expand(quantise(resample(telephone_speech, 8000, rate), 16), rate, model=model)
    reference_rate = 48000 if rate > 16000 else 16000  # fullband output has a higher gain curve
    reference = expand(telephone_speech, model=model, output_rate=reference_rate)
    expected_db = compute_high_band_ratio_db(reference, reference_rate)
    actual_db = compute_high_band_ratio_db(actual, max(rate, 16000))
    assert actual_db == pytest.approx(expected_db, abs=3)


@pytest.mark.parametrize("cutoff_hz", [3400, 7800, *mark_slow(4500, 5000, 6300, 9000, 11500)])
def test_only_band_above_detected_cutoff_is_filled(fullband_speech, cutoff_hz):
    samples = transmit_at_48_khz(f"lowpass-{cutoff_hz}", fullband_speech)
    offline_output, segments = expand_offline(samples, 48000)
    assert get_longest_segment(segments).upper_hz == pytest.approx(cutoff_hz, rel=0.05)
    assert sum_durations_s(segments) > 0.9 * len(samples) / 48000
    for output in (offline_output, expand(samples, 48000)):
        assert compute_band_gain_db(samples, output - samples, 48000, 450, 0.9 * cutoff_hz) < -40
        assert (
            -12 < compute_band_gain_db(fullband_speech, output, 48000, 1.15 * cutoff_hz, 16e3) < 6
        )


@pytest.mark.parametrize(
    "channel_name", ["g722", *mark_slow("lowpass-5000", "opus-wb", "lowpass-10000")]
)
def test_upsampling_leaves_no_spectral_gap_at_cutoff(fullband_speech, channel_name):
    model = get_channel_model(channel_name)
    output, segments = expand_offline(model(fullband_speech, 48000), model.rate, output_rate=48000)
    assert sum_durations_s(segments) == pytest.approx(len(fullband_speech) / 48000, abs=0.01)
    for low_hz in np.arange(model.high_hz - 600, model.high_hz + 1200, 200):
        assert compute_band_gain_db(fullband_speech, output, 48000, low_hz, low_hz + 200) > -15


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("channel_name", ["g711", "plain"])
@pytest.mark.parametrize("suffix", [".opus", *mark_slow(".webm")])
def test_narrowband_opus_file_is_expanded_despite_decoder_images(
    tmp_path, wideband_speech, channel_name, suffix
):
    call = CHANNEL_MODELS[channel_name](wideband_speech)
    write_audio(tmp_path / "call.wav", call, 8000)
    command = f"ffmpeg -v error -i call.wav -c:a libopus -b:a 12k -application voip call{suffix}"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    result = expand_file(tmp_path / f"call{suffix}", tmp_path / "output.wav")
    assert sum_durations_s(result.stretches) > 0.85 * result.seconds
    assert all(segment.upper_hz < 4200 for segment in result.stretches)
    expected_db = compute_high_band_ratio_db(expand(call, output_rate=48000), 48000)
    actual_db = compute_high_band_ratio_db(read_mono(tmp_path / "output.wav"), 48000)
    assert actual_db == pytest.approx(expected_db, abs=6)


@pytest.mark.parametrize(("channel_name", "expected_hz"), [("g711", 300), ("plain", 0)])
def test_lower_cutoff_is_detected(fullband_speech, channel_name, expected_hz):
    _, segments = expand_offline(transmit_at_48_khz(channel_name, fullband_speech), 48000)
    assert get_longest_segment(segments).lower_hz == pytest.approx(expected_hz, abs=80)


@pytest.mark.parametrize("noise_rms", [0, 1e-3])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_speech_that_fills_its_rate_is_unchanged(
    wideband_speech, fullband_speech, rng, noise_rms, dtype
):
    for speech, rate in ((wideband_speech, 16000), (fullband_speech, 48000)):
        samples = speech + rng.normal(0, noise_rms + 1e-12, len(speech))
        samples = quantise(samples, 16) if dtype == "i2" else samples.astype(dtype)
        assert np.array_equal(expand(samples, rate), samples)


def test_music_and_noise_are_unchanged(rng):
    for generate_signal in (generate_music, generate_coloured_noise, generate_hum):
        samples = (0.05 * generate_signal(rng, 8 * 48000, 48000)).astype("f4")
        output, segments = expand_offline(samples, 48000)
        assert np.array_equal(output, samples)
        assert not segments


def test_only_default_model_expands_wideband_speech_at_48_khz(wideband_speech):
    samples = resample(wideband_speech, 16000, 48000)
    assert np.array_equal(expand(samples, 48000, model="telephone"), samples)
    assert not np.array_equal(expand(samples, 48000), samples)


BACKGROUND_GENERATORS = {
    "none": lambda rng, sample_count: np.zeros(sample_count),
    "white noise": lambda rng, sample_count: 0.015 * rng.normal(size=sample_count),
    "hum": lambda rng, sample_count: 0.1 * generate_hum(rng, sample_count, 48000),
    "music": lambda rng, sample_count: 0.07 * generate_music(rng, sample_count, 48000),
}


@pytest.mark.parametrize(
    ("background_name", "codec"),
    [*((name, None) for name in BACKGROUND_GENERATORS), ("music", "mp3"), ("none", "aac")],
)
def test_only_telephone_segment_of_mixed_recording_changes(
    fullband_speech, rng, background_name, codec
):
    call = transmit_at_48_khz("g711", fullband_speech)
    samples = np.concatenate([fullband_speech, call, fullband_speech])
    background = BACKGROUND_GENERATORS[background_name](rng, len(samples))
    samples = (samples + fullband_speech.std() * background).astype("f4")
    samples = apply_codec(codec, samples, 48000) if codec else samples
    output, segments = expand_offline(samples, 48000)
    call_s = len(call) / 48000
    assert segments[0].start_s == pytest.approx(call_s, abs=0.3)
    assert segments[-1].end_s == pytest.approx(2 * call_s, abs=0.4)
    assert sum_durations_s(segments) > 0.85 * call_s
    is_in_segment = np.zeros(len(samples), bool)
    for segment in segments:
        is_in_segment[round(segment.start_s * 48000) : round(segment.end_s * 48000)] = True
    assert np.array_equal(output[~is_in_segment], samples[~is_in_segment])
    assert np.mean(output[is_in_segment] != samples[is_in_segment]) > 0.8


def test_live_detector_follows_changes_of_speaker(wideband_speech, telephone_speech):
    call = resample(telephone_speech, 8000, 16000)
    samples = np.concatenate([wideband_speech, call, wideband_speech])
    expander = Expander(16000)
    difference = expander.process(samples)[expander.delay :] - samples[: -expander.delay]
    before_call, during_call, after_call = np.split(difference, [len(call), 2 * len(call)])
    assert not before_call.any()
    expected_db = compute_high_band_ratio_db(expand(telephone_speech), 16000)
    actual_db = compute_high_band_ratio_db(call + during_call, 16000)
    assert actual_db == pytest.approx(expected_db, abs=3)
    assert not after_call[8000:].any()
    assert expander.telephone_share == pytest.approx(1 / 3, abs=0.06)


def test_offline_result_is_independent_of_block_sizes(wideband_speech, telephone_speech):
    samples = np.concatenate([wideband_speech, resample(telephone_speech, 8000, 16000)] * 3)
    expected_output, expected_segments = expand_offline(samples, 16000)
    assert len(expected_segments) >= 3

    @settings(max_examples=8)
    @given(st.lists(st.integers(0, 300_000), max_size=6))
    def check_block_sizes(block_sizes):
        actual_output, actual_segments = expand_offline(samples, 16000, block_sizes)
        assert np.array_equal(actual_output, expected_output)
        assert actual_segments == expected_segments

    check_block_sizes()


def test_switching_expansion_on_and_off_does_not_click(wideband_speech, telephone_speech):
    """A click would spread into the input's band, where nothing is ever added."""
    call = resample(telephone_speech[:12000], 8000, 16000)
    samples = np.concatenate([call, wideband_speech[8000:32000]] * 3)
    spectra = compute_power_spectra(expand(samples, 16000) - samples, 256, 64)
    assert compute_band_power(spectra, 16000, 800, 2800).max() < 1e-4 * spectra.sum(axis=1).max()


@pytest.mark.parametrize("codec", ["mulaw", "alaw", "ima-adpcm", "ms-adpcm"])
def test_call_is_detected_despite_codec_noise_at_16_khz(telephone_speech, codec):
    samples = apply_codec(codec, resample(telephone_speech, 8000, 16000), 16000)
    _, segments = expand_offline(samples, 16000)
    assert sum_durations_s(segments) > 0.85 * len(telephone_speech) / 8000
    assert all(segment.upper_hz < 4000 for segment in segments)


def upsample_with_images(call, rate, method):
    positions = np.arange(len(call) * rate // 8000) * 8000 / rate
    positions = np.floor(positions) if method == "zero-order hold" else positions
    return np.interp(positions, np.arange(len(call)), call).astype("f4")


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("method", ["linear", "zero-order hold"])
def test_mirror_images_are_replaced(telephone_speech, rate, method):
    samples = upsample_with_images(telephone_speech, rate, method)
    output, segments = expand_offline(samples, rate)
    image = samples - resample(resample(samples, rate, 8000), 8000, rate)
    assert abs(np.dot(output, image) / np.dot(image, image)) < 0.15
    assert all(segment.replaced_top for segment in segments)
    # The upsampler's passband droop must not lower the generated band.
    reference = expand(telephone_speech, output_rate=rate)
    assert compute_band_gain_db(reference, output, rate, 4500, 7500) == pytest.approx(0, abs=1.5)


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("method", ["linear", "zero-order hold"])
def test_zero_strength_keeps_mirror_images(telephone_speech, rate, method):
    samples = upsample_with_images(telephone_speech, rate, method)
    assert np.array_equal(expand_offline(samples, rate, strength=0)[0], samples)


def test_force_replaces_content_above_cutoff(telephone_speech):
    expected = expand(resample(telephone_speech, 8000, 16000), 16000, force=True)
    zero_stuffed_call = np.stack([2 * telephone_speech, 0 * telephone_speech], axis=1).ravel()
    assert compute_snr_db(expected, expand(zero_stuffed_call, 16000, force=True)) > 15


def test_explicit_cutoff_overrides_detector(fullband_speech):
    difference = expand(fullband_speech, 48000, cutoff=6000) - fullband_speech
    low_band_energy = compute_band_energy(difference, 48000, 450, 5500)
    assert to_decibels(low_band_energy / compute_band_energy(difference, 48000, 6600, 16000)) < -35
    _, (segment,) = expand_offline(fullband_speech, 48000, cutoff=6000)
    assert (segment.start_s, segment.upper_hz, segment.replaced_top) == (0, 6000, False)


def test_force_at_zero_strength_removes_band_above_explicit_cutoff(fullband_speech):
    output = expand(fullband_speech, 48000, cutoff=6000, force=True, strength=0)
    assert compute_band_gain_db(fullband_speech, output, 48000, 6300, 24000) < -35


def test_real_wideband_speech_is_unchanged(real_data_directory):
    for path in list_audio_files(real_data_directory / "speech/dev"):
        speech = read_mono(path)
        assert np.array_equal(expand_offline(speech, 16000)[0], speech), path
        assert np.array_equal(expand(speech, 16000), speech), path


def test_real_speech_through_g711_is_detected(real_data_directory):
    telephone_fractions = []
    for path in list_audio_files(real_data_directory / "speech/dev"):
        call = CHANNEL_MODELS["g711"](read_mono(path))
        expander = Expander(16000)
        expander.process(quantise(resample(call, 8000, 16000), 16))
        telephone_fractions.append(expander.telephone_share)
    assert min(telephone_fractions) > 0.85
    assert np.mean(telephone_fractions) > 0.95


def test_real_fullband_speech_and_music_are_unchanged(real_data_directory):
    for directory_name in ("speech/dev48", "beds"):
        for path in list_audio_files(real_data_directory / directory_name):
            samples = read_mono(path, 48000)
            assert np.array_equal(expand_offline(samples, 48000)[0], samples), path
