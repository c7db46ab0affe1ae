"""The streaming API."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from evovox import Expander, InputError, expand
from evovox.audio.pcm import quantise
from evovox.dsp.resampling import resample
from tests.bandwidth.support import MODEL_NAMES, flush_and_align
from tests.support import compute_high_band_ratio_db


@given(
    packet_sizes=st.lists(st.integers(0, 900), max_size=25),
    rate=st.sampled_from([8000, 16000, 22050, 48000]),
    model=st.sampled_from(MODEL_NAMES),
    is_pcm=st.booleans(),
)
def test_any_packet_sizes_give_output_of_expand(
    telephone_speech, packet_sizes, rate, model, is_pcm
):
    samples = resample(telephone_speech[:9000], 8000, rate)
    samples = quantise(samples, 16) if is_pcm else samples
    expander = Expander(rate, model=model)
    packets = np.split(samples, np.cumsum(packet_sizes, dtype=int))
    outputs = [expander.process(packet) for packet in packets]
    for packet, output in zip(packets, outputs, strict=True):
        assert len(output) * rate == len(packet) * expander.output_rate
    tail = expander.flush()
    assert len(tail) == expander.delay <= 0.02 * expander.output_rate
    actual = np.concatenate([*outputs, tail])[expander.delay :]
    assert actual.dtype == samples.dtype
    assert np.array_equal(actual, expand(samples, rate, model=model))


@given(
    rate_and_packet_ms=st.sampled_from(
        [(8000, 10), (8000, 30), (11025, 40), (16000, 20), (22050, 20), (44100, 10)]
    ),
    output_rate=st.sampled_from([16000, 22050, 44100, 48000]),
    model=st.sampled_from(MODEL_NAMES),
    is_pcm=st.booleans(),
)
def test_packet_ms_gives_output_of_expand_one_hop_earlier(
    telephone_speech, rate_and_packet_ms, output_rate, model, is_pcm
):
    rate, packet_ms = rate_and_packet_ms
    assume(model != "thesis" or rate % 8000 == output_rate % 8000 == 0)  # or it cannot stream
    samples = resample(telephone_speech[:9600], 8000, rate)
    samples = quantise(samples, 16) if is_pcm else samples
    options = {"model": model, "output_rate": output_rate}
    expander = Expander(rate, packet_ms=packet_ms, **options)
    outputs = [expander.process(packet) for packet in samples.reshape(-1, expander.packet_samples)]
    assert all(abs(len(output) - output_rate * packet_ms / 1000) < 1 for output in outputs)
    if not rate == output_rate == 22050:  # that hop of 220 samples does not divide a packet
        assert expander.delay <= np.ceil(0.01 * output_rate)
    assert np.array_equal(flush_and_align(expander, outputs), expand(samples, rate, **options))


@given(
    square_waves=st.lists(
        st.tuples(st.floats(-30, 5.9), st.sampled_from([0, 1, 2, 5, 4000]), st.integers(1, 900)),
        max_size=8,
    ),
    rate=st.sampled_from([8000, 16000]),
    model=st.sampled_from(MODEL_NAMES),
)
def test_output_stays_finite_after_extreme_level_changes(
    telephone_speech, square_waves, rate, model
):
    expander = Expander(rate, model=model, force=True)
    for log_amplitude, half_period, sample_count in square_waves:  # a half period of 0 is silence
        signs = np.where(np.arange(sample_count) // max(half_period, 1) % 2, -1, 1)
        packet = 10.0**log_amplitude * signs * (half_period > 0)
        assert np.isfinite(expander.process(packet.astype(np.float32))).all()
    assert np.isfinite(expander.process(telephone_speech[:4000])).all()


def test_strength_can_change_during_call(telephone_speech):
    expander = Expander()
    expander.process(telephone_speech[:8000])
    expander.strength = 0
    output = expander.process(telephone_speech[8000:])
    assert compute_high_band_ratio_db(output[640:], 16000) < -60


@pytest.mark.parametrize(
    ("packet", "message"),
    [
        (np.array([0, np.nan], np.float32), "finite"),
        (np.array([np.inf]), "finite"),
        (np.array([1e30], np.float32), "within"),
        (np.zeros((160, 2), np.float32), "shape"),
        (np.float32(1), "NumPy array"),
        (np.zeros(160, np.int32), "int32"),
        (bytes(320), "frombuffer"),
    ],
)
def test_invalid_packet_is_rejected_without_changing_state(telephone_speech, packet, message):
    expander, reference = Expander(), Expander()
    first_packet, second_packet = np.split(telephone_speech, [4001])
    assert np.array_equal(expander.process(first_packet), reference.process(first_packet))
    with pytest.raises(InputError, match=message):
        expander.process(packet)
    assert np.array_equal(expander.process(second_packet), reference.process(second_packet))


def test_invalid_packet_length_is_rejected_without_changing_state(telephone_speech):
    expander = Expander(packet_ms=20)
    with pytest.raises(InputError, match="160 samples"):
        expander.process(telephone_speech[:80])
    for count in (100, -160, 160.0, 10**9):
        with pytest.raises(InputError, match=str(count)):
            expander.conceal(count)
    expected = Expander(packet_ms=20).process(telephone_speech[:1600])
    assert np.array_equal(expander.process(telephone_speech[:1600]), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 11127},
        {"rate": 0},
        {"rate": "8000"},
        {"rate": 10**6},
        {"strength": -1},
        {"strength": np.nan},
        {"packet_ms": 15},
        {"packet_ms": 0},
        {"packet_ms": "20"},
        {"packet_ms": 10, "rate": 11025},
    ],
)
def test_invalid_option_is_rejected_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Expander(**options)


def test_output_is_independent_of_memory_layout(telephone_speech):
    pcm = quantise(telephone_speech, 16)
    expected = Expander().process(pcm)
    unaligned = np.frombuffer(b"x" + pcm.tobytes(), np.int16, offset=1)
    for packet in (unaligned, pcm.astype(">i2"), pcm.repeat(2)[::2]):
        assert np.array_equal(Expander().process(packet), expected)


def test_flush_resets_state(telephone_speech):
    expander = Expander()
    expected = expander.process(telephone_speech)
    expander.flush()
    assert np.array_equal(expander.process(telephone_speech), expected)


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_state_is_smaller_than_64_kb(rate):
    expander = Expander(rate, output_rate=48000)
    detector_bytes = expander._detector.state.nbytes if expander._detector else 0
    assert expander._channel.stream.state.nbytes + detector_bytes < 64_000
