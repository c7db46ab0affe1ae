"""Packet loss concealment."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from evovox import Expander, InputError, expand
from evovox.audio.corpus import list_audio_files
from evovox.audio.pcm import quantise, to_float
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.bandwidth.channel import OUTPUT_RATES
from evovox.metrics.perceptual import compute_pesq
from tests.bandwidth.support import MODEL_NAMES, flush_and_align
from tests.support import compute_snr_db, read_mono


def expand_with_losses(expander, packets, loss_mask):
    outputs = [
        expander.conceal(len(packet)) if is_lost else expander.process(packet)
        for packet, is_lost in zip(packets, loss_mask, strict=True)
    ]
    return flush_and_align(expander, outputs)


def measure_pesq_gain(original, samples, rng):
    """Return the PESQ of concealment minus that of zero insertion, at 5% packet loss."""
    packets = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    loss_mask = rng.random(len(packets)) < 0.05
    output = expand_with_losses(Expander(packet_ms=20), packets, loss_mask)
    baseline = expand((packets * ~loss_mask[:, None]).ravel())
    original = original[: len(output)]
    return compute_pesq(original, output)["pesq"] - compute_pesq(original, baseline)["pesq"]


def generate_vowel(rate, f0_hz):
    time_s = np.arange(rate // 2) / rate
    return sum(0.2 / k * np.sin(2 * np.pi * k * f0_hz * time_s) for k in range(1, 5)).astype("f4")


def test_conceal_scores_above_zero_insertion(wideband_speech, telephone_speech, rng):
    gains = [measure_pesq_gain(wideband_speech, telephone_speech, rng) for _ in range(4)]
    assert np.mean(gains) > 0.08


def test_conceal_gains_0_3_pesq_on_real_speech(real_data_directory, rng):
    paths = list_audio_files(real_data_directory / "speech/dev")[::4]
    originals = [read_mono(path, 16000) for path in paths]
    gains = [measure_pesq_gain(x, CHANNEL_MODELS["plain"](x), rng) for x in originals]
    assert np.mean(gains) > 0.3


@pytest.mark.parametrize("rate", [8000, 22050, 48000])
@pytest.mark.parametrize("start_s", [0.2, 0.2037])
def test_conceal_continues_a_vowel_through_a_short_loss(rate, start_s):
    samples = generate_vowel(rate, 125)
    start, lost_count = round(start_s * rate), rate // 100
    expander = Expander(rate, strength=0, output_rate=48000)
    outputs = [
        expander.process(samples[:start]),
        expander.conceal(lost_count),
        expander.process(samples[start + lost_count :]),
    ]
    actual = flush_and_align(expander, outputs)
    expected = expand(samples, rate, strength=0, output_rate=48000)
    lost_range = slice(round(start_s * 48000), round((start_s + 0.015) * 48000))
    assert compute_snr_db(expected[lost_range], actual[lost_range]) > 20


@given(f0_hz=st.floats(70, 380), lost_packet_count=st.integers(1, 6))
def test_conceal_adds_no_discontinuity_at_either_end(f0_hz, lost_packet_count):
    vowel = generate_vowel(16000, f0_hz)
    packets = np.split(vowel * np.linspace(0.3, 1, 8000, dtype="f4"), 25)
    packets = packets[:12] + [-packet for packet in packets[12:]]  # the worst phase to crossfade
    loss_mask = [12 <= i < 12 + lost_packet_count for i in range(25)]
    output = expand_with_losses(Expander(16000, strength=0, packet_ms=20), packets, loss_mask)
    assert np.abs(np.diff(output)).max() < 1.5 * np.abs(np.diff(vowel)).max()


def test_conceal_fades_a_long_loss_to_silence(telephone_speech):
    expander = Expander()
    expander.process(quantise(telephone_speech[:6000], 16))
    output = expander.conceal(1600)
    assert output.dtype == np.int16
    assert output[320:640].any()
    assert not output[1600:].any()


def test_conceal_and_crossfade_are_independent_of_packet_sizes(telephone_speech):
    pcm = quantise(telephone_speech, 16)
    expander, reference = Expander(), Expander()
    expander.process(pcm[:6000])
    reference.process(pcm[:6000])
    outputs = [expander.conceal(count) for count in (3, 0, 157, 1440)]
    assert np.array_equal(np.concatenate(outputs), reference.conceal(1600))
    outputs = [expander.process(packet) for packet in np.split(pcm[7600:9000], [0, 7, 12])]
    assert np.array_equal(np.concatenate(outputs), reference.process(pcm[7600:9000]))


def test_conceal_returns_silence_before_the_first_packet():
    assert Expander().conceal(160, np.int16).tobytes() == bytes(640)


COMMON_RATES = [8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 96000, 192000]
RATE_OPTIONS = st.one_of(
    st.tuples(st.sampled_from(COMMON_RATES), st.sampled_from([None, *OUTPUT_RATES])),
    st.tuples(st.integers(320, 7680).map(lambda n: 25 * n), st.sampled_from(OUTPUT_RATES)),
    st.tuples(st.integers(16000, 192000), st.none()),
)


@pytest.mark.slow
@settings(max_examples=200)
@given(
    rates=RATE_OPTIONS,
    model=st.sampled_from(MODEL_NAMES),
    packet_ms=st.sampled_from([None, None, 10, 40]),
    dtype=st.sampled_from([np.int16, np.float32, np.float64]),
    amplitude=st.sampled_from([0, 1e-30, 0.2, 1]),
    events=st.lists(
        st.tuples(st.booleans(), st.sampled_from([0, 1, 10, 20, 60]) | st.floats(0, 60)),
        min_size=1,
        max_size=8,
    ),
)
def test_conceal_replaces_process_at_any_rate_and_position(
    rates, model, packet_ms, dtype, amplitude, events
):
    rate, output_rate = rates
    options = {"model": model, "output_rate": output_rate, "packet_ms": packet_ms, "strength": 0}
    try:
        expander = Expander(rate, **options)
    except InputError:
        reject()
    reference = Expander(rate, **options)
    rng = np.random.default_rng(0)
    for is_lost, duration_ms in events:
        packet_count = int(duration_ms * rate / 1000) // expander.packet_samples
        samples = rng.uniform(-amplitude, amplitude, packet_count * expander.packet_samples)
        packet = quantise(samples, 16) if dtype == np.int16 else samples.astype(dtype)
        output = expander.conceal(len(packet), dtype) if is_lost else expander.process(packet)
        assert output.shape == reference.process(packet).shape
        assert output.dtype == dtype
        assert np.abs(to_float(output)).max(initial=0) <= 8 * amplitude


@pytest.mark.parametrize("rate", [11025, 16001, 22050, 22099, 44100])
def test_conceal_continues_a_vowel_at_every_offset_in_a_hop(rate):
    samples, lost_count = generate_vowel(rate, 125), rate // 200
    expander = Expander(rate, strength=0)
    for start in range(rate // 20, rate // 20 + rate // 100 + 1):
        expander.process(samples[: start + lost_count])
        expected = expander.flush()
        expander.process(samples[:start])
        expander.conceal(lost_count)
        lost_range = slice(-expander.output_rate // 200, None)
        assert compute_snr_db(expected[lost_range], expander.flush()[lost_range]) > 20, start


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.float32, np.float64])
def test_conceal_and_flush_return_the_dtype_of_the_last_packet(dtype):
    expander = Expander()
    expander.process(np.zeros(160, dtype))
    assert expander.conceal(160).dtype == expander.flush().dtype == dtype


@pytest.mark.parametrize("integer_type", [np.uint8, np.int16])
def test_conceal_accepts_a_numpy_integer_count(telephone_speech, integer_type):
    expander, reference = Expander(), Expander()
    expander.process(telephone_speech[:6000])
    reference.process(telephone_speech[:6000])
    actual = np.concatenate([expander.conceal(integer_type(200)) for _ in range(200)])
    assert np.array_equal(actual, reference.conceal(200 * 200))


def test_conceal_rejects_an_unknown_dtype():
    with pytest.raises(InputError, match=r"dtype.*'pcm'"):
        Expander().conceal(160, "pcm")


def test_conceal_allocates_little_more_than_its_input_and_output():
    expander = Expander(48000)
    tracemalloc.start()
    output = expander.conceal(5 * 48000)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4 * output.nbytes
