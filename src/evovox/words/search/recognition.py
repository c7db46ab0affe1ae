"""The recognition objective (the paper's 4.2): the errors of a recogniser trained on a tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evovox.arrays import Floats
from evovox.evolution import EvaluationOutput
from evovox.progress import Progress
from evovox.runs.run import make_rng
from evovox.words.front_ends import FrontEnd, MfccFrontEnd, WaveletFrontEnd
from evovox.words.recogniser import Recogniser
from evovox.words.training.backprop import LabelledData
from evovox.words.training.connected import (
    DECODER,
    build_aligned_recordings,
    extract_aligned_frames,
    train_connected,
)
from evovox.words.training.corpus import CorpusSplit
from evovox.words.training.train import count_word_errors
from evovox.words.wavelet_trees import encode_tree, list_leaves

MFCC_BASELINE = "mfcc"  # accepted wherever a tree is
_MAX_TRAININGS_PER_TREE = 4
_RETRAINING_RANK = 4  # a tree is trained again while its mean is below the elite's at this rank
_CROSS_ENTROPY_WEIGHT = 1.0  # word errors are few and often tie; the cross-entropy breaks ties


@dataclass(frozen=True)
class _CorpusFeatures:
    training: LabelledData
    validation: LabelledData
    utterances: dict[str, list[Floats]]  # by split name


@dataclass(frozen=True)
class FeatureCache:
    """One alignment and the energies of all 127 nodes, of which a tree selects columns.

    Attributes:
        words: The vocabulary.
        transcripts: The word indices of each "validation" and "test" utterance.
        low_pass: The wavelet's decomposition filter.
        node_features: The corpus's wavelet-packet features.
        mfcc_features: The corpus's MFCCs.
        seed: The run's seed.
    """

    words: tuple[str, ...]
    transcripts: dict[str, list[tuple[int, ...]]]
    low_pass: tuple[float, ...]
    node_features: _CorpusFeatures
    mfcc_features: _CorpusFeatures
    seed: int

    @staticmethod
    def from_split(
        words: tuple[str, ...],
        split: CorpusSplit,
        low_pass: tuple[float, ...],
        seed: int,
        progress: Progress,
    ) -> "FeatureCache":
        """Align and augment `split`, and extract its features."""
        progress.start_task("Aligning and extracting features", None)
        rng = make_rng(seed, "copies")
        training, validation = build_aligned_recordings(split, len(words), rng)
        held_out = {"validation": split.validation, "test": split.test}
        compute_all_nodes = WaveletFrontEnd(encode_tree([0]), low_pass).compute_all_nodes
        node_features, mfcc_features = (
            _CorpusFeatures(
                extract_aligned_frames(training, front_end),
                extract_aligned_frames(validation, front_end),
                {
                    name: [
                        DECODER.prepare_features(front_end(u.samples), u.samples) for u in subset
                    ]
                    for name, subset in held_out.items()
                },
            )
            for front_end in (compute_all_nodes, MfccFrontEnd())
        )
        transcripts = {name: [u.words for u in subset] for name, subset in held_out.items()}
        return FeatureCache(words, transcripts, low_pass, node_features, mfcc_features, seed)

    def train_and_score(
        self, tree: str, split_name: str, repeat_index: int
    ) -> tuple[Recogniser, float, list[int]]:
        """Train one recogniser, and decode held-out utterances with it.

        Args:
            tree: A tree's bits, or `MFCC_BASELINE`.
            split_name: The utterances to decode: "validation" or "test".
            repeat_index: Selects the training's random stream, together with `split_name`.

        Returns:
            The recogniser, its validation cross-entropy, and each utterance's word errors.
        """
        front_end: FrontEnd
        if tree == MFCC_BASELINE:
            front_end = MfccFrontEnd()
            features = self.mfcc_features
            columns = list(range(front_end.size))
        else:
            front_end = WaveletFrontEnd(tree, self.low_pass)
            features = self.node_features
            columns = list_leaves(tree)
        recogniser, cross_entropy = train_connected(
            self.words,
            front_end,
            features.training.select_features(columns),
            features.validation.select_features(columns),
            make_rng(self.seed, f"{split_name} training", repeat_index),
        )
        error_counts = []
        for reference, frames in zip(
            self.transcripts[split_name], features.utterances[split_name], strict=True
        ):
            detections = DECODER.decode_features(frames[:, columns], recogniser.classify_windows)
            error_counts.append(count_word_errors(reference, [x.word_index for x in detections]))
        return recogniser, cross_entropy, error_counts


def validate_tree(
    cache: FeatureCache, tree: str, elite_values: Sequence[float] = ()
) -> EvaluationOutput:
    """Compute a tree's objective: its validation word error rate in percent, plus cross-entropy.

    Args:
        cache: The worker's data.
        tree: A tree's bits.
        elite_values: The best objective values so far, in ascending order. A tree that is not among
            the best four is trained once, and otherwise up to four times.

    Returns:
        The mean objective value, and each training's error rate under "word_errors_pct".
    """
    limit = elite_values[_RETRAINING_RANK - 1] if len(elite_values) >= _RETRAINING_RANK else np.inf
    word_count = sum(map(len, cache.transcripts["validation"]))
    error_rates_pct = []
    values = []
    for repeat_index in range(_MAX_TRAININGS_PER_TREE):
        _, cross_entropy, error_counts = cache.train_and_score(tree, "validation", repeat_index)
        error_rates_pct.append(100 * sum(error_counts) / word_count)
        values.append(error_rates_pct[-1] + _CROSS_ENTROPY_WEIGHT * cross_entropy)
        if not np.mean(values) < limit:
            break
    return float(np.mean(values)), {"word_errors_pct": error_rates_pct}


def count_test_errors(cache: FeatureCache, tree: str, training_count: int) -> EvaluationOutput:
    """Train `training_count` times, and return the total and the per-utterance test word errors."""
    results = [cache.train_and_score(tree, "test", index)[2] for index in range(training_count)]
    counts = np.array(results, float)
    return float(counts.sum()), {f"training {i + 1}": row.tolist() for i, row in enumerate(counts)}


def train_final_recogniser(cache: FeatureCache, tree: str) -> Recogniser:
    """Return the first of the recognisers that `count_test_errors` trains."""
    return cache.train_and_score(tree, "test", 0)[0]
