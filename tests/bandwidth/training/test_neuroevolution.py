import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from evovox import Model, expand, load_model
from evovox.augmentation.channels import CHANNEL_MODELS
from evovox.bandwidth.training.evolve import evolve, load_recipe
from evovox.bandwidth.training.neuroevolution.fitness import FitnessFunction
from evovox.bandwidth.training.neuroevolution.objective import ThesisObjective, get_valid_band_hz
from evovox.bandwidth.training.neuroevolution.recipe import EvaluationSchedule, ThesisRecipe
from evovox.bandwidth.training.neuroevolution.rewiring import add_noise_inputs, apply_input_switches
from evovox.evolution import Layers, search_networks
from evovox.nn.graph import NetworkBatch
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from tests.bandwidth.models import thesis_reference
from tests.support import compute_high_band_ratio_db, compute_snr_db

SHORT_SCHEDULE = EvaluationSchedule(30, 4, 2, finalists=2)
BAND_HZ = get_valid_band_hz("plain", "folding")
EXTENDED_RECIPE = replace(
    load_recipe("thesis"),
    schedule=SHORT_SCHEDULE,
    features="evolved",
    snr_steps_db=(60, 10),
    output_noise_db=2,
)


@pytest.fixture(scope="module")
def narrowband_speech(wideband_speech):
    return CHANNEL_MODELS["plain"](wideband_speech)


@pytest.fixture(scope="module")
def normalisation(narrowband_speech):
    """The mean and the scale of the thesis' features."""
    features = thesis_reference.analyse_frames(narrowband_speech)[2]
    return features.mean(axis=0), 1 / features.std(axis=0)


def build_model(network, normalisation, transform):
    mean, scale = normalisation
    tensors = {
        "links": network.links,
        "weights": network.weights[:, 0],
        "features.mean": mean,
        "features.scale": scale,
    }
    recipe = ThesisRecipe(transform=transform)
    return Model(recipe.to_model_config(network.hidden_count, len(network.links)), tensors)


@pytest.mark.parametrize(
    ("layers", "transform"), [(Layers(5, 2), "folding"), (Layers(10, 0), "translation")]
)
def test_runtime_matches_thesis_reference(narrowband_speech, normalisation, rng, layers, transform):
    samples = narrowband_speech / 50  # random gains must not trigger the limiter
    genomes = 0.5 * layers.sample_genomes(7, 5, 1, rng)
    hidden_count = layers.hidden + layers.feedback
    network = NetworkBatch.from_genomes(7, hidden_count, 5, layers.make_links(7, 5), genomes)
    mean, scale = normalisation
    expected = thesis_reference.expand_signal(
        samples, genomes[0], mean, scale, layers.hidden, layers.feedback, transform
    )
    actual = expand(samples, model=build_model(network, normalisation, transform))
    assert compute_snr_db(expected, actual) > 55


def test_quadratic_excitation_is_harmonic_and_folding_is_not(normalisation):
    network = NetworkBatch.from_genomes(7, 0, 5, np.array([[0, 8]]), np.zeros((1, 1)))
    vowel = sum(0.02 * np.sin(2 * np.pi * 350 * k * np.arange(8000) / 8000) for k in range(1, 11))
    harmonic_fractions = {}
    for transform in ("quadratic", "folding"):
        output = expand(vowel, model=build_model(network, normalisation, transform))
        spectrum = np.abs(np.fft.rfft(output)) ** 2
        harmonic_fractions[transform] = spectrum[4200::350].sum() / spectrum[4100:].sum()
    assert harmonic_fractions["quadratic"] > 0.8
    assert harmonic_fractions["folding"] < 0.1


@pytest.mark.parametrize("objective_type", ["cepstral", "spectral"])
def test_objective_matches_equations_4_5_and_4_6(
    wideband_speech, narrowband_speech, objective_type
):
    output = expand(narrowband_speech, model="thesis")
    actual = ThesisObjective(objective_type).evaluate_signals(wideband_speech, output, BAND_HZ)
    expected = thesis_reference.compute_objective(wideband_speech, output, objective_type)
    assert actual == pytest.approx(expected, rel=1e-4)


def test_outlier_penalty_applies_only_above_threshold():
    objective = ThesisObjective(outlier_penalty=2)
    assert objective.pool_frame_errors(np.ones(10)) == 1
    assert objective.pool_frame_errors(np.array([10.0] + [0] * 9)) == pytest.approx(1 + 2 * 0.7)


def test_valid_band_excludes_images_of_channel_stopbands():
    assert get_valid_band_hz("g711", "folding") == (4600, 7700)
    assert get_valid_band_hz("g711", "translation") == (4300, 7400)


@pytest.mark.slow
@pytest.mark.parametrize("objective_type", ["cepstral", "spectral"])
def test_fitness_ranking_matches_exact_objective_throughout_search(
    wideband_speech, narrowband_speech, normalisation, rng, objective_type
):
    mean, scale = normalisation
    recipe = load_recipe("thesis")
    fitness = FitnessFunction(recipe.to_model_config(), ThesisObjective(objective_type), BAND_HZ)
    analysis = fitness.analyse_call(wideband_speech, narrowband_speech)
    analysis.features[:] = (analysis.features - mean) * scale

    def compute_exact_objective(genome):
        output = thesis_reference.expand_signal(narrowband_speech, genome, mean, scale)
        return thesis_reference.compute_objective(wideband_speech, output, objective_type)

    search = search_networks(recipe.search, 7, 5, rng, recipe.network)
    for generation in range(81):
        networks = search.ask(rng)
        actual = fitness.evaluate_networks(analysis, networks)
        if generation % 40 == 0:
            expected = list(map(compute_exact_objective, networks.weights.T))
            assert stats.spearmanr(actual, expected).statistic >= 0.95
        search.tell(networks, actual, rng)


@pytest.mark.parametrize(
    ("recipe_name", "channel_name"),
    [
        ("thesis", "gsm"),
        pytest.param("thesis-direct", "pstn", marks=pytest.mark.slow),
        pytest.param("thesis-sane", "plain", marks=pytest.mark.slow),
        pytest.param("thesis-esp", "plain", marks=pytest.mark.slow),
        pytest.param("thesis-neat", "plain", marks=pytest.mark.slow),
        pytest.param("thesis-cma", "plain", marks=pytest.mark.slow),
    ],
)
def test_builtin_recipe_trains_a_working_model(
    tmp_path, speech_corpus, telephone_speech, recipe_name, channel_name
):
    recipe = replace(load_recipe(recipe_name), schedule=SHORT_SCHEDULE)
    summary = evolve(speech_corpus, tmp_path, recipe, line=channel_name, compute=ExecutorConfig(1))
    scores = summary["validation"]
    assert scores["after"]["envelope_db"] < 0.6 * scores["resampled"]["envelope_db"]
    assert (summary["training"]["speakers"], summary["held_out"]["speakers"]) == (5, 1)
    assert compute_high_band_ratio_db(expand(telephone_speech, model=tmp_path), 16000) > -35


@pytest.mark.parametrize("method", ["ga", "sane", "esp", "neat"])
def test_disabled_input_does_not_affect_outputs(rng, method):
    candidates = search_networks(method, 4, 2 + 4, rng).ask(rng)
    networks, is_enabled = apply_input_switches(candidates)
    assert 0.2 < is_enabled.mean() < 0.8
    inputs = rng.normal(size=(6, 4))
    for index in range(10):
        expected = candidates.run_sequence(inputs * is_enabled[:, index])[:, :2, index]
        assert networks.run_sequence(inputs)[..., index] == pytest.approx(expected, abs=1e-4)


def test_noise_inputs_are_added_to_outputs(rng):
    networks = search_networks("ga", 4, 2, rng, Layers(3, 0)).ask(rng)
    inputs, noise = rng.normal(size=(6, 4)), rng.normal(size=(6, 2))
    actual = add_noise_inputs(networks, 2).run_sequence(np.hstack([inputs, noise]))
    assert actual == pytest.approx(networks.run_sequence(inputs) + noise[..., None], abs=1e-4)


@pytest.fixture(scope="module")
def extended_run(tmp_path_factory, speech_corpus):
    """A run with feature selection, a noise curriculum and output noise (thesis 6.1)."""
    run_directory = tmp_path_factory.mktemp("extended")
    evolve(speech_corpus, run_directory, EXTENDED_RECIPE, compute=ExecutorConfig(1))
    return Run(run_directory)


def test_extended_recipe_reduces_envelope_error(extended_run):
    scores = extended_run.summary["validation"]
    assert scores["after"]["envelope_db"] < 0.7 * scores["resampled"]["envelope_db"]


def test_summary_lists_the_selected_features(extended_run):
    source_nodes = load_model(extended_run.directory).tensors["links"][:, 0]
    connected_features = set(source_nodes) & set(range(1, 17))
    assert 0 < len(extended_run.summary["features"]) == len(connected_features) < 16


@pytest.mark.slow
def test_result_is_independent_of_worker_count(tmp_path, speech_corpus, extended_run):
    actual = evolve(speech_corpus, tmp_path, EXTENDED_RECIPE, compute=ExecutorConfig(2))
    assert actual == extended_run.summary


@pytest.mark.slow
def test_extended_run_report_has_plots(extended_run):
    assert "<img" in write_report(extended_run.directory).read_text()
