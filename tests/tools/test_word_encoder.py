"""The encoder's JAX training code computes what the NumPy and Numba inference code does."""

import jax
import numpy as np
import pytest
from scipy import signal

from evovox.words.encoder import ENCODER_FRONT_END
from evovox.words.step_stream import StepStream
from tests.support import SAMPLE_CALL_PATH, compute_snr_db, read_mono
from tools.word_encoder import scenes, train


@pytest.fixture(scope="module")
def speech():
    """Three seconds with digital silence, an onset and a drop in level."""
    samples = read_mono(SAMPLE_CALL_PATH)[4000:14000]
    return np.concatenate([np.zeros(4000, np.float32), samples, np.float32(0.01) * samples])


def test_jax_mel_steps_match_step_stream(speech):
    expected = StepStream(ENCODER_FRONT_END).push(speech)
    dc_blocked_speech = signal.lfilter([1, -1], [1, -0.98], speech).astype(np.float32)
    actual = jax.jit(scenes.compute_mel_steps)(dc_blocked_speech, ENCODER_FRONT_END.filter_bank)
    # The stream withholds the last step until it has the samples that follow it.
    assert np.asarray(actual[:-1]) == pytest.approx(expected, abs=1e-3)


def test_middle_warp_factor_gives_the_inference_filter_bank():
    filter_banks = scenes._build_warped_filter_banks()
    actual = filter_banks[len(filter_banks) // 2]
    assert actual == pytest.approx(ENCODER_FRONT_END.filter_bank, abs=0.02)


@pytest.mark.slow
def test_exported_encoder_preserves_distances_between_logits(speech, rng):
    steps = StepStream(ENCODER_FRONT_END).push(speech)
    weights = train._initialise_weights(1, rng)
    (outputs,) = np.asarray(jax.jit(train._run_encoder)(weights, steps[None]))
    encoder = train._export_encoder(weights, outputs)
    features = encoder.encode_steps(steps, encoder.create_state())
    logits = (outputs - outputs.mean(axis=0)) @ weights["units.weight"]
    logits -= logits.mean(axis=1, keepdims=True)
    expected, actual = (x @ x.T / np.sum(x**2) for x in (logits, features))
    assert compute_snr_db(expected, actual) > 30


@pytest.mark.slow
def test_custom_cross_entropy_derivative_matches_autodiff(rng):
    logits = rng.normal(size=(5, 512)).astype(np.float32)
    units = rng.integers(512, size=5)
    expected = jax.grad(lambda x: -jax.nn.log_softmax(x)[np.arange(5), units].sum())(logits)
    actual = jax.grad(lambda x: train._compute_cross_entropies(x, units).sum())(logits)
    assert np.asarray(actual) == pytest.approx(np.asarray(expected), abs=1e-6)


@pytest.mark.slow
def test_simulated_example_has_the_units_of_both_halves_of_each_step(rng):
    speech = rng.normal(size=(500, 320)).astype(np.float16)
    data = scenes.EncoderTrainingData(
        speech,
        np.tile([1, 2, 3], (len(speech), 1)),
        scenes.sample_noises(SAMPLE_CALL_PATH, speech, rng, 22),
        scenes.sample_room_spectra(rng, 2),
        scenes.sample_microphone_gains(rng, 2),
    )
    inputs, units = map(np.asarray, jax.jit(scenes.simulate_example)(data, jax.random.key(0)))
    assert (inputs.shape, units.shape) == ((100, 164), (100, 6))
    assert np.isfinite(inputs).all()
    assert set(map(tuple, units.reshape(-1, 3).tolist())) - {(0, 0, 0)} == {(1, 2, 3)}
