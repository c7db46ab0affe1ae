import json
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest

from evovox import InputError
from evovox.augmentation.environments import Environment
from evovox.evolution import BgaMutation, Ga
from evovox.reports.runs import write_report
from evovox.runs.executor_config import ExecutorConfig
from evovox.runs.run import Run
from evovox.words import load_recogniser
from evovox.words.adaptation.adapt import adapt, load_recipe
from evovox.words.adaptation.learners import LEARNERS
from evovox.words.adaptation.recipe import AdaptRecipe, InputTransformConfig
from evovox.words.training.backprop import BackpropConfig
from evovox.words.training.isolated import IsolatedSettings
from tests.support import interrupt_after_checkpoint, run_cli
from tests.words.support import STORED_ADAPTATION_DIRECTORY, WORDS_DIRECTORY

ONE_WORKER = ExecutorConfig(1)
ALL_METHODS_RECIPE = AdaptRecipe(
    (Environment("fire", 0.2, -3), Environment("alarm", 0.2, -8)),
    methods=tuple(LEARNERS),
    passes=2,
    recordings=300,
    recogniser=IsolatedSettings(
        slice_count=5,
        hidden_sizes=(24,),
        recordings=800,
        learning=BackpropConfig(0.01),
        encoder=False,
    ),
    learning=BackpropConfig(0.01, max_iterations=12),
    search=Ga(4, 1, mutation=BgaMutation(0.01, 0.1)),
    transform=InputTransformConfig(8, 15),
)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, word_corpus):
    """The directory and the summary of a run with every method."""
    directory = tmp_path_factory.mktemp("adaptation")
    return directory, adapt(word_corpus, directory, ALL_METHODS_RECIPE, compute=ONE_WORKER)


@pytest.fixture
def stored_recipe():
    return msgspec.convert(Run(STORED_ADAPTATION_DIRECTORY).settings["recipe"], AdaptRecipe)


@pytest.fixture
def adapt_briefly(tmp_path, word_corpus, stored_recipe):
    recipe = msgspec.structs.replace(stored_recipe, recordings=10)
    return partial(adapt, word_corpus, tmp_path, recipe, compute=ONE_WORKER)


@pytest.mark.slow
@pytest.mark.parametrize("method", LEARNERS)
def test_method_improves_accuracy_in_noise(finished_run, method):
    accuracies_pct = finished_run[1]["accuracy_pct"]
    assert accuracies_pct[method] > accuracies_pct["unadapted"] + 10


@pytest.mark.slow
def test_generated_noise_is_not_shared_by_training_and_test(finished_run):
    assert finished_run[1]["shared_with_training"] == []


@pytest.mark.slow
def test_report_contains_figures_and_tables_of_the_paper(finished_run):
    page = write_report(finished_run[0]).read_text()
    for title in ("figure 11", "figure 12", "figure 13", "table 1", "table 2", "Confusions"):
        assert title in page


@pytest.mark.slow
def test_interrupted_run_resumes_to_the_same_result(
    tmp_path, word_corpus, monkeypatch, finished_run
):
    directory, expected = finished_run
    with interrupt_after_checkpoint(monkeypatch):
        adapt(word_corpus, tmp_path, ALL_METHODS_RECIPE, compute=ONE_WORKER)
    assert len(Run(tmp_path).get_history("adaptation")["visit"]) < 4
    assert "not finished" in write_report(tmp_path).read_text()
    assert adapt(word_corpus, tmp_path, ALL_METHODS_RECIPE, compute=ExecutorConfig(2)) == expected
    assert np.array_equal(load_recogniser(tmp_path).genome, load_recogniser(directory).genome)


@pytest.mark.slow
def test_run_of_first_release_resumes_with_its_stored_recogniser_settings(
    tmp_path, word_corpus, stored_recipe
):
    run_adapt = partial(
        adapt, word_corpus, tmp_path, model=STORED_ADAPTATION_DIRECTORY, compute=ONE_WORKER
    )
    run_adapt(stored_recipe)
    settings = json.loads((tmp_path / "settings.json").read_text())
    del settings["settings"]["background"]
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    (tmp_path / "model.safetensors").unlink()
    run_adapt(msgspec.structs.replace(stored_recipe, recogniser=IsolatedSettings()))
    assert load_recogniser(tmp_path).recognize_file(WORDS_DIRECTORY / "john/yes_1.flac") == ["yes"]


def test_resume_rejects_model_that_differs_outside_its_genome(adapt_briefly):
    model = load_recogniser(STORED_ADAPTATION_DIRECTORY)
    expected = adapt_briefly(model=model)
    with pytest.raises(InputError, match="other inputs: the starting model changed"):
        adapt_briefly(model=replace(model, mean=model.mean + 1))
    assert adapt_briefly(model=STORED_ADAPTATION_DIRECTORY) == expected


@pytest.mark.slow
@pytest.mark.parametrize("field", ["genome", "mean"])
def test_adapt_discards_initial_model_of_attempt_without_checkpoint(
    tmp_path, monkeypatch, adapt_briefly, field
):
    model = load_recogniser(STORED_ADAPTATION_DIRECTORY)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "run_stage", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            adapt_briefly(model=replace(model, **{field: getattr(model, field) + 1}))
    adapt_briefly(model=model)
    initial_model = load_recogniser(tmp_path / "start.safetensors")
    assert np.array_equal(getattr(initial_model, field), getattr(model, field))


def test_spalanzani_recipe_has_the_settings_of_the_paper():
    recipe = load_recipe("spalanzani")
    assert (recipe.search.population, recipe.passes, len(recipe.environments)) == (20, 5, 10)
    assert recipe.environments[0] == Environment("radio", 0.4, 20)
    assert recipe.environments[-1] == Environment("fire", 0.7, -6)


@pytest.mark.slow
def test_spalanzani_recipe_trains_the_network_of_the_paper(tmp_path, word_corpus):
    recipe = load_recipe("spalanzani")
    recipe = msgspec.structs.replace(
        recipe, environments=recipe.environments[:1], passes=1, generations=2
    )
    assert adapt(word_corpus, tmp_path, recipe, compute=ONE_WORKER)["accuracy_pct"]["lamarck"] > 40
    assert load_recogniser(tmp_path).config.network.sizes == (7, 6, 4)
    assert json.loads((tmp_path / "settings.json").read_text())["version"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--noise", "fire", "--rt60", 99], "No room"),
        (["--noise", "no/such"], "no such file"),
        (["--snr", 3], "--noise"),
        (["--recipe", "spalanzini"], "spalanzani"),
    ],
)
def test_invalid_option_fails_before_creating_the_run(tmp_path, word_corpus, options, message):
    result = run_cli("words", "adapt", word_corpus, "-o", tmp_path / "run", *options, status=1)
    assert message in result.stderr
    assert not (tmp_path / "run").exists()
