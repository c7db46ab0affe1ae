"""Spalanzani's experiment: which seven features reach the paper's 78%, and its full schedule."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.harness import BenchmarkContext, run_benchmarks
from evovox.arrays import Floats, Ints, Rng
from evovox.progress import NO_PROGRESS
from evovox.runs.executor_config import ExecutorConfig
from evovox.words.adaptation.adapt import adapt, load_recipe
from evovox.words.decoders.isolated import IsolatedDecoder
from evovox.words.front_ends import SAMPLE_RATE
from evovox.words.network import Mlp
from evovox.words.recogniser import RecogniserConfig
from evovox.words.training import examples
from evovox.words.training.backprop import LabelledData, evaluate_networks, train_networks
from evovox.words.training.corpus import WordCorpus, load_word_corpus
from evovox.words.training.isolated import trim_split

_INPUT_COUNT = 7
_SLICE_COUNT = 7
_WINDOW_FRAMES = 63
_RECORDING_COUNTS = (1200, 200, 200)  # training, validation and test
_NETWORK = Mlp((_INPUT_COUNT, 6, 10), "sigmoid")
_GENERATION_COUNT = 100

# Fits a map to seven features, on (examples, slices, 7) PLP vectors and their labels.
FeatureFitter = Callable[[Floats, Ints], Callable[[Floats], Floats]]


def _create_projection_fitter(
    projection_type: type[PCA | LinearDiscriminantAnalysis],
) -> FeatureFitter:
    def fit_projection(slices: Floats, labels: Ints) -> Callable[[Floats], Floats]:
        projection = projection_type(n_components=_INPUT_COUNT).fit(
            slices.reshape(len(slices), -1), labels
        )
        return lambda x: projection.transform(x.reshape(len(x), -1))

    return fit_projection


def _compute_weighted_mean(slices: Floats) -> Floats:
    weights = np.exp(1.5 * slices[..., :1])  # coefficient 0 is the log of power ** (1 / 3)
    return (slices * weights).sum(axis=1) / weights.sum(axis=1)


_FEATURE_FITTERS: dict[str, FeatureFitter] = {
    "the word's mean vector": lambda *_: _compute_weighted_mean,
    "the vector at its centre": lambda *_: lambda x: x[:, _SLICE_COUNT // 2],
    "its spectral tilt at seven times": lambda *_: lambda x: x[..., 1],
    "seven principal components of seven vectors": _create_projection_fitter(PCA),
    "seven discriminants of seven vectors": _create_projection_fitter(LinearDiscriminantAnalysis),
}


def _compute_accuracy_pct(
    fit_features: FeatureFitter, splits: list[tuple[Floats, Ints]], rng: Rng
) -> float:
    extract_features = fit_features(*splits[0])
    training_features = extract_features(splits[0][0])
    training, validation, test = (
        LabelledData.from_inputs(
            ((extract_features(x) - training_features.mean(0)) / training_features.std(0)).astype(
                "f4"
            ),
            labels,
        )
        for x, labels in splits
    )
    learning = replace(load_recipe("spalanzani").learning, patience=20)
    result = train_networks(
        _NETWORK, _NETWORK.sample_genome(rng)[None], training, validation, learning, rng
    )
    return 100 * float(evaluate_networks(_NETWORK, result.genomes, test)[1][0])


def measure_features(context: BenchmarkContext) -> None:
    """Train the 7-6-10 network to convergence on each feature set, in each of the ten rooms."""
    rng = np.random.default_rng(0)
    recipe = load_recipe("spalanzani")
    corpus = load_word_corpus(context.data_directory / "digits/isolated", NO_PROGRESS)
    decoder = IsolatedDecoder(_WINDOW_FRAMES, _SLICE_COUNT, rejects=False)
    config = RecogniserConfig(corpus.words, recipe.recogniser.front_end, decoder, _NETWORK)
    speakers = sorted({u.speaker for u in corpus.utterances})
    results = defaultdict(list)
    for environment_index, environment in enumerate(recipe.environments):
        scenes = environment.build_scenes(SAMPLE_RATE, rng)
        speaker = speakers[environment_index % len(speakers)]
        speaker_corpus = WordCorpus(
            corpus.words, [u for u in corpus.utterances if u.speaker == speaker]
        )
        for subset_name, subset in (("six speakers", corpus), ("one speaker", speaker_corpus)):
            splits = [
                examples.simulate_isolated_examples(config, utterances, scene, recording_count, rng)
                for utterances, scene, recording_count in zip(
                    trim_split(subset.split_by_recording()), scenes, _RECORDING_COUNTS, strict=True
                )
            ]
            splits = [(x.reshape(-1, _SLICE_COUNT, _INPUT_COUNT), labels) for x, labels in splits]
            for name, fit_features in _FEATURE_FITTERS.items():
                results[f"{name}, {subset_name}"].append(
                    _compute_accuracy_pct(fit_features, splits, rng)
                )
    for name, accuracies_pct in sorted(results.items()):
        print(f"{name}: {np.mean(accuracies_pct):.1f}%; by room", np.round(accuracies_pct))


def measure_full_schedule(context: BenchmarkContext) -> None:
    """Run 100 generations in each of 50 episodes."""
    recipe = replace(load_recipe("spalanzani"), generations=_GENERATION_COUNT)
    corpus = context.data_directory / "digits/isolated"
    summary = adapt(corpus, context.scratch_directory / "run", recipe, compute=ExecutorConfig(1))
    for key in ("population", "accuracy_pct", "by_pass"):
        print(key, summary[key])


if __name__ == "__main__":
    run_benchmarks(measure_features, measure_full_schedule)
