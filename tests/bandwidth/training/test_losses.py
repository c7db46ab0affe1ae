import jax
import numpy as np
import pytest

from evovox import expand, load_model
from evovox.augmentation.channels import CHANNEL_MODELS, get_channel_model
from evovox.bandwidth.training.dataset import NOMINAL_RMS
from evovox.bandwidth.training.gradients.augmentation import FRAMES_PER_S, AugmentedClip
from evovox.bandwidth.training.gradients.examples import CALL_DURATION_S, extract_examples
from evovox.bandwidth.training.losses.band_analysis import (
    compute_top_band_powers,
    find_active_hops,
    get_long_analysis,
    get_short_analysis,
    make_band_sum_matrix,
)
from evovox.bandwidth.training.losses.rendering import render_bands
from evovox.bandwidth.training.losses.surrogates import compute_envelope_errors, estimate_pesq
from evovox.bandwidth.training.losses.total import compute_loss_terms
from evovox.bandwidth.training.losses.visqol import compute_neurogram_statistics, estimate_visqol
from evovox.bandwidth.training.tracing import trace_runtime
from evovox.metrics.perceptual import compute_pesq, compute_visqol
from evovox.metrics.spectral import compute_envelope_scores
from tests.conftest import synthesise_fullband
from tests.support import SPEECH_DIRECTORY, read_mono, to_decibels


def load_looped_speech(name):
    speech = np.resize(read_mono(SPEECH_DIRECTORY / f"{name}.flac"), CALL_DURATION_S * 16000)
    return speech * (NOMINAL_RMS / speech.std())


@pytest.fixture(scope="module")
def reference():
    return synthesise_fullband(load_looped_speech("john/2"))


def make_batch(reference, channel_name, cutoff_hz, bandwidth_hz=20000):
    """Return a batch that holds the first clip of a call, the call's samples, and their rate."""
    channel_model = get_channel_model(channel_name)
    clip = AugmentedClip(reference, 48000, bandwidth_hz, np.zeros(FRAMES_PER_S * CALL_DURATION_S))
    samples = channel_model(reference, 48000)
    examples = extract_examples(load_model(), clip, samples, channel_model.rate, cutoff_hz)
    batch = jax.tree.map(lambda column: column[:1].astype(np.float32), examples)
    return batch, samples, channel_model.rate


@pytest.mark.parametrize(
    ("frequency_hz", "edges_hz"), [(190, (140, 240)), (1000, (440, 3170)), (4580, (4470, 4700))]
)
def test_band_power_of_sinusoid_equals_its_mean_square(frequency_hz, edges_hz):
    sinusoid = np.sin(2 * np.pi * frequency_hz * np.arange(4000) / 16000)
    band_powers = get_short_analysis().compute_band_powers(sinusoid)
    assert band_powers @ make_band_sum_matrix(*edges_hz) == pytest.approx(0.5, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channel_name", "cutoff_hz"), [("plain", 4000), ("g711", 4000), ("g722", 7000)]
)
def test_rendered_bands_match_runtime_output(reference, channel_name, cutoff_hz):
    batch, samples, rate = make_batch(reference, channel_name, cutoff_hz)
    short, long, _, top = render_bands(load_model().config, batch.initial_controls, batch)
    output = expand(samples, rate, output_rate=48000, cutoff=cutoff_hz)[: CALL_DURATION_S * 24000]
    expected = compute_top_band_powers(output[None], 48000)
    error_db = to_decibels((top.output + 1e-13) / (expected + 1e-13))
    assert np.abs(error_db.mean(axis=1)).max() < 1

    if rate == 8000:  # training disables frame skipping
        output = trace_runtime(load_model(), samples)["output"]
    else:
        output = expand(samples, rate, cutoff=cutoff_hz)
    for analysis, actual in ((get_short_analysis(), short), (get_long_analysis(), long)):
        expected = analysis.compute_band_powers(output[: CALL_DURATION_S * 8000])
        error_db = to_decibels((actual.output[0] + 1e-11) / (expected + 1e-11))
        if rate == 8000:  # the crossover of wideband input is not rendered
            # The rendering has the expected power of the noise, and each real frame fluctuates.
            assert np.abs(error_db.mean(axis=0)).max() < 1.2
            assert np.abs(error_db).mean(axis=0).max() < 2.2
        assert np.abs(error_db[:-1, :8]).mean() < 0.15  # the low band is synthesised exactly


@pytest.mark.slow
def test_gradient_is_zero_above_target_bandwidth(reference):
    batch, _, _ = make_batch(reference, "g722", 7000, bandwidth_hz=11400)
    config = load_model().config
    compute_gradient = jax.grad(lambda x: compute_loss_terms(config, x, batch)["missing_db"])
    magnitudes = np.abs(jax.jit(compute_gradient)(batch.initial_controls)).sum(axis=(0, 1))
    points_hz = np.concatenate(config.shaping.points_hz)
    assert (magnitudes[(points_hz > 7000) & (points_hz < 10500)] > 0).all()
    assert not magnitudes[points_hz > 13000].any()


@pytest.mark.slow
def test_surrogates_correlate_with_pesq_visqol_and_envelope_error():
    targets, outputs = [], []
    for name in ("john/2", "ljspeech/1"):
        speech = load_looped_speech(name)[:48000]
        for channel_name in ("plain", "g711", "gsm"):
            samples = CHANNEL_MODELS[channel_name](speech)
            for model, strength in (("default", 0), ("default", 1), ("default", 3), ("thesis", 1)):
                targets.append(speech)
                outputs.append(expand(samples, model=model, strength=strength))

    @jax.jit
    def estimate_scores(short, long, is_active, gain):
        target, output = short
        statistics = compute_neurogram_statistics(long[0], long[1], is_active, gain)
        frame_mask = np.ones(target.shape[:2])
        return {
            "pesq": estimate_pesq(target, output),
            "visqol": estimate_visqol(statistics),
            "envelope_db": compute_envelope_errors(target, output, frame_mask)["envelope_db"],
        }

    def analyse_signals(analysis):
        return [np.array(list(map(analysis.compute_band_powers, x))) for x in (targets, outputs)]

    actual = estimate_scores(
        analyse_signals(get_short_analysis()),
        analyse_signals(get_long_analysis()),
        np.array(list(map(find_active_hops, targets))),
        np.var(targets, axis=1) / np.var(outputs, axis=1),
    )
    expected = [
        compute_pesq(*pair) | compute_visqol(*pair) | compute_envelope_scores(*pair)
        for pair in zip(targets, outputs, strict=True)
    ]
    for name, values in actual.items():
        assert np.corrcoef(values, [scores[name] for scores in expected])[0, 1] > 0.93, name
