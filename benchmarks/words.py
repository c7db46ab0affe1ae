"""The word recognisers: accuracy beside PocketSphinx, adaptation, and speed."""

import json
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks import sphinx
from benchmarks.harness import (
    BenchmarkContext,
    measure_min_time_s,
    read_mono,
    run_benchmarks,
    run_command,
)
from evovox.audio.corpus import list_audio_files
from evovox.augmentation.environments import Environment
from evovox.augmentation.reverberation import estimate_rt60, load_impulse_responses
from evovox.dsp.stft import compute_rms
from evovox.metrics.intervals import format_interval
from evovox.progress import NO_PROGRESS
from evovox.words import Recogniser, Spotter, load_recogniser
from evovox.words.adaptation.simulation import AdaptationContext, compute_confusion_matrix
from evovox.words.adaptation.summary import compute_accuracy_pct
from evovox.words.network import Mlp
from evovox.words.training.background import build_background_splits
from evovox.words.training.backprop import BackpropConfig, LabelledData, train_networks
from evovox.words.training.corpus import CorpusSplit, Utterance, WordCorpus, load_word_corpus
from evovox.words.training.isolated import IsolatedSettings, trim_split
from evovox.words.training.spotter import train_spotter
from evovox.words.training.train import compute_scores, count_utterance_errors, count_word_errors

_STRING_CORPORA = ("an4", "ocean")  # their other recordings contain digits too


def _count_errors(recogniser: Recogniser, utterances: list[Utterance]) -> list[int]:
    return [count_utterance_errors(recogniser, utterance) for utterance in utterances]


def _train_recogniser(words: tuple[str, ...], split: CorpusSplit) -> Recogniser:
    rng = np.random.default_rng(0)
    return train_spotter(
        words, split, build_background_splits([]), IsolatedSettings(), rng, NO_PROGRESS
    ).recogniser


def _print_scores(name: str, utterances: list[Utterance], errors: list[int]) -> None:
    result = compute_scores(utterances, errors)
    print(
        f"{name}: word errors {format_interval(result['word_errors_pct'], 1)}%, "
        f"strings right {format_interval(result['strings_right_pct'], 1)}%",
    )


def _print_speed(recogniser: Recogniser, utterances: list[Utterance]) -> None:
    time_s = measure_min_time_s(
        lambda: [recogniser.recognize(u.samples, 8000) for u in utterances], 3
    )
    print(f"recognition: {sum(len(u.samples) for u in utterances) / 8000 / time_s:.0f} x real time")


def measure_isolated(context: BenchmarkContext) -> None:
    corpus_directory = context.data_directory / "digits/isolated"
    model = context.scratch_directory / "model"
    corpus = load_word_corpus(corpus_directory, NO_PROGRESS)
    test = corpus.split_by_recording().test
    time_s, _ = run_command("words", "train", corpus_directory, "-o", model, one_core=True)
    print(f"training: {time_s:.0f} s")
    recogniser = load_recogniser(model)
    _print_scores("unseen recordings", test, _count_errors(recogniser, test))
    _print_speed(recogniser, test)
    duration_s = sum(len(u.samples) for u in corpus.utterances) / 8000
    time_s, _ = run_command("words", "recognize", corpus_directory, "--model", model)
    print(f"the command on 2,700 files: {duration_s / time_s:.0f} x real time")
    transcripts = sphinx.transcribe_signals(
        [np.pad(read_mono(corpus_directory / u.name, 16000), 4000) for u in test],
        " | ".join(sphinx.DIGITS),
    )
    _print_scores(
        "PocketSphinx",
        test,
        [int(text != sphinx.DIGITS[u.words[0]]) for u, text in zip(test, transcripts, strict=True)],
    )


def measure_speaker_left_out(context: BenchmarkContext) -> None:
    corpus = load_word_corpus(context.data_directory / "digits/isolated", NO_PROGRESS)
    all_test_utterances = []
    errors = []
    for speaker in sorted({u.speaker for u in corpus.utterances}):
        training_split = WordCorpus(
            corpus.words, [u for u in corpus.utterances if u.speaker != speaker]
        ).split_by_recording()
        test_utterances = [u for u in corpus.utterances if u.speaker == speaker]
        errors += _count_errors(_train_recogniser(corpus.words, training_split), test_utterances)
        print(f"{speaker}: {100 * np.mean(errors[len(all_test_utterances) :]):.1f}%")
        all_test_utterances += test_utterances
    _print_scores("each speaker left out", all_test_utterances, errors)


def measure_one_room(context: BenchmarkContext) -> None:
    """Adapt to simulated rooms, and test in the measured ones, in unseen babble."""
    corpus_directory = context.data_directory / "digits/isolated"
    babble = context.data_directory / "noise/babble"
    run_directory = context.scratch_directory / "run"
    room = ("--noise", babble, "--rt60", 0.5, "--snr", 3)
    time_s, _ = run_command("words", "adapt", corpus_directory, "-o", run_directory, *room)
    print(f"with training first: {time_s:.0f} s")
    print(
        "simulated rooms:", json.loads((run_directory / "summary.json").read_text())["accuracy_pct"]
    )
    scene = Environment(str(babble), 0, 3).build_scenes(8000, np.random.default_rng(0)).test
    rooms = load_impulse_responses(context.data_directory / "rooms", 8000)
    similar_rooms = [room for room in rooms if abs(estimate_rt60(room, 8000) - 0.5) < 0.1]
    initial_recogniser = load_recogniser(run_directory / "start.safetensors")
    adaptation_context = AdaptationContext(
        initial_recogniser,
        {
            "test": trim_split(
                load_word_corpus(corpus_directory, NO_PROGRESS).split_by_recording()
            ).test
        },
        0,
    )
    for name, responses in (("of 0.4 to 0.6 s", similar_rooms), ("of any length", rooms)):
        before, after = (
            compute_accuracy_pct(
                compute_confusion_matrix(
                    adaptation_context, model, replace(scene, responses=responses)
                )
            )
            for model in (initial_recogniser, load_recogniser(run_directory))
        )
        print(f"{len(responses)} measured rooms {name}: {before:.1f}% right, then {after:.1f}%")


def measure_ten_rooms(context: BenchmarkContext) -> None:
    run_directory = context.scratch_directory / "run"
    time_s, _ = run_command(
        "words", "adapt", context.data_directory / "digits/isolated", "-o", run_directory
    )
    print(f"{time_s:.0f} s")
    summary = json.loads((run_directory / "summary.json").read_text())
    print(summary["accuracy_pct"], summary["by_pass"], *summary["by_environment"], sep="\n")


def measure_generation(_: BenchmarkContext) -> None:
    """Time the training of twenty networks, with a validation pass after each iteration."""
    rng = np.random.default_rng(0)
    for network, iteration_count in (
        (Mlp((7, 6, 10), "sigmoid"), 60),
        (Mlp((336, 256, 128, 11)), 3),
    ):
        x = rng.standard_normal((2304, network.sizes[0]), np.float32)
        labels = rng.integers(network.sizes[-1], size=2304)
        datasets = (
            LabelledData.from_inputs(x[:2048], labels[:2048]),
            LabelledData.from_inputs(x[2048:], labels[2048:]),
        )
        genomes = np.array([network.sample_genome(rng) for _ in range(20)])
        learning = BackpropConfig(batch_size=256, max_iterations=iteration_count, patience=999)
        activation = {"sigmoid": "logistic"}.get(network.activation, network.activation)
        peer = MLPClassifier(
            network.sizes[1:-1],
            activation,
            batch_size=256,
            max_iter=iteration_count,
            n_iter_no_change=999,
            early_stopping=True,
            validation_fraction=256 / 2304,
        )
        evovox_time_s = measure_min_time_s(
            partial(train_networks, network, genomes, *datasets, learning, rng), 3
        )
        with warnings.catch_warnings(action="ignore"):
            peer_time_s = measure_min_time_s(lambda: [peer.fit(x, labels) for _ in range(20)], 1)  # noqa: B023
        print(
            f"{network.sizes}: {evovox_time_s:.3f} s, and {peer_time_s:.2f} s with scikit-learn: "
            f"{peer_time_s / evovox_time_s:.1f} x"
        )


def measure_connected(context: BenchmarkContext) -> None:
    """Cross-validate in four folds, so that every speaker is tested once."""
    corpus_directory = context.data_directory / "digits/strings"
    corpus = load_word_corpus(corpus_directory, NO_PROGRESS)
    errors = {}
    speakers = sorted({u.speaker for u in corpus.utterances})
    for fold in range(4):
        test_utterances = [u for u in corpus.utterances if u.speaker in speakers[fold::4]]
        start_time = time.perf_counter()
        remaining_split = WordCorpus(
            corpus.words, [u for u in corpus.utterances if u.speaker not in speakers[fold::4]]
        ).split_by_speaker()
        split = CorpusSplit(
            remaining_split.training + remaining_split.test, remaining_split.validation, []
        )
        recogniser = _train_recogniser(corpus.words, split)
        print(f"training: {time.perf_counter() - start_time:.0f} s")
        errors |= dict(
            zip(
                (u.name for u in test_utterances),
                _count_errors(recogniser, test_utterances),
                strict=True,
            )
        )
    _print_speed(recogniser, test_utterances)
    paths = np.random.default_rng(0).permutation(list_audio_files(context.data_directory / "talk"))
    sentence_paths = [path for path in paths if not path.parent.name.startswith(_STRING_CORPORA)][
        :400
    ]
    detection_count = sum(bool(recogniser.recognize_file(path)) for path in sentence_paths)
    print(f"{detection_count} of 400 sentences give a word")
    spotter = Spotter(recogniser)
    spotted_count = sum(len(spotter.process(u.samples) + spotter.flush()) for u in test_utterances)
    print(f"spot gives {spotted_count} words for {sum(len(u.words) for u in test_utterances)}")
    for prefix in _STRING_CORPORA:
        test_utterances = [u for u in corpus.utterances if u.speaker.startswith(prefix)]
        _print_scores(prefix, test_utterances, [errors[u.name] for u in test_utterances])
        signals = [
            x * 0.05 / compute_rms(x)
            for x in (read_mono(corpus_directory / u.name, 16000) for u in test_utterances)
        ]
        transcripts = sphinx.transcribe_signals(signals, f"({' | '.join(corpus.words).lower()})+")
        _print_scores(
            f"{prefix}, PocketSphinx",
            test_utterances,
            [
                count_word_errors([corpus.words[w].lower() for w in u.words], text.split())
                for u, text in zip(test_utterances, transcripts, strict=True)
            ],
        )


if __name__ == "__main__":
    run_benchmarks(
        measure_isolated,
        measure_speaker_left_out,
        measure_one_room,
        measure_ten_rooms,
        measure_generation,
        measure_connected,
    )
