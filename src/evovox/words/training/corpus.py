"""Loads recordings with their transcripts, and splits them for training, validation and test."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evovox.arrays import Array, Floats
from evovox.audio.corpus import find_transcript_path, list_recordings
from evovox.config import read_text
from evovox.errors import InputError
from evovox.progress import Progress
from evovox.storage import escape_filename
from evovox.words.front_ends import FRAME_SAMPLES, SAMPLE_RATE, normalise_level
from evovox.words.recogniser import read_speech

_MAX_VOCABULARY_SIZE = 200
_MAX_CORPUS_HOURS = 10
_PUNCTUATION = '.,;:!?"“”„«»()¿¡…。、\u060c\u061b\u061f\u06d4\u0964\uff01\uff0c\uff1f'
_FORMAT_CHARACTERS = "\u200b\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069\ufeff"
_HELD_OUT_FRACTION = 0.12  # for validation, and again for the test
_MIN_GROUPS_FOR_TEST = 5


@dataclass(frozen=True)
class Utterance:
    """One transcribed recording.

    Attributes:
        name: Its path within the corpus.
        speaker: Its speaker's name.
        words: The vocabulary indices of its transcript.
        samples: (n,) Level-normalised 8 kHz samples.
    """

    name: str
    speaker: str
    words: tuple[int, ...]
    samples: Floats


class CorpusSplit(NamedTuple):
    """Disjoint sets of utterances. `test` is empty if the corpus is too small for one."""

    training: list[Utterance]
    validation: list[Utterance]
    test: list[Utterance]


@dataclass(frozen=True)
class WordCorpus:
    """A vocabulary and its utterances.

    Splits depend only on names and transcripts, so every command holds out the same utterances.
    """

    words: tuple[str, ...]
    utterances: list[Utterance]

    @property
    def is_connected(self) -> bool:
        """Whether any transcript has several words."""
        return any(len(utterance.words) > 1 for utterance in self.utterances)

    def list_arrays(self) -> list[Array]:
        """List the samples and transcripts, for a run's fingerprint."""
        return [array for u in self.utterances for array in (u.samples, np.array(u.words))]

    def list_inputs(self) -> dict[str, Any]:
        """Return the vocabulary and the names that decide the splits, for a run's fingerprint."""
        return {
            "the corpus's vocabulary": self.words,
            "the corpus's file names or speakers": [(u.name, u.speaker) for u in self.utterances],
        }

    def split_by_recording(self) -> CorpusSplit:
        """Split the recordings of each distinct transcript separately."""
        groups_by_transcript = defaultdict(list)
        for utterance in sorted(self.utterances, key=lambda u: _hash_name(u.name)):
            groups_by_transcript[utterance.words].append([utterance])
        splits = map(_split_groups, groups_by_transcript.values())
        return CorpusSplit(*(list(chain(*subsets)) for subsets in zip(*splits, strict=True)))

    def split_by_speaker(self, held_out_fraction: float = _HELD_OUT_FRACTION) -> CorpusSplit:
        """Split the speakers, or the recordings if there are fewer than five speakers.

        Args:
            held_out_fraction: The fraction for validation, and again for the test.

        Raises:
            InputError: A word occurs only in held-out utterances.
        """
        has_enough_speakers = len({u.speaker for u in self.utterances}) >= _MIN_GROUPS_FOR_TEST
        groups = defaultdict(list)
        for utterance in self.utterances:
            groups[utterance.speaker if has_enough_speakers else utterance.name].append(utterance)
        names = sorted(groups, key=_hash_name)
        split = _split_groups([groups[name] for name in names], held_out_fraction)
        if (word := self.find_missing_word(split.training)) is not None:
            raise InputError(
                f"Too few examples of '{word}': all of them belong to held-out speakers. "
                "Add recordings of it."
            )
        return split

    def find_missing_word(self, utterances: list[Utterance]) -> str | None:
        """Return the first word of the vocabulary that `utterances` lack, if there is one."""
        indices = {index for utterance in utterances for index in utterance.words}
        return next((word for index, word in enumerate(self.words) if index not in indices), None)


def _split_groups(
    groups: list[list[Utterance]], held_out_fraction: float = _HELD_OUT_FRACTION
) -> CorpusSplit:
    validation_end = max(round(held_out_fraction * len(groups)), 1)
    test_end = 2 * validation_end if len(groups) >= _MIN_GROUPS_FOR_TEST else validation_end
    subsets = groups[test_end:], groups[:validation_end], groups[validation_end:test_end]
    return CorpusSplit(*(list(chain(*subset)) for subset in subsets))


def _hash_name(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()


def read_transcripts(paths: list[Path]) -> list[list[str]]:
    """Read each audio file's words from its `.txt`, or from its name up to the first underscore.

    If most files have a `.txt`, a file name counts only if its word occurs in one of those.

    Raises:
        InputError: A transcript is missing, empty or not Unicode text.
    """
    text_paths = list(map(find_transcript_path, paths))
    transcripts = list(map(_read_words, paths, text_paths))
    text_words = {
        word.casefold()
        for words, text_path in zip(transcripts, text_paths, strict=True)
        if text_path
        for word in words
    }
    has_transcripts = 2 * text_paths.count(None) < len(paths)
    for path, words, text_path in zip(paths, transcripts, text_paths, strict=True):
        is_unknown_word = has_transcripts and words[0].casefold() not in text_words
        if not text_path and ("_" not in path.stem or is_unknown_word):
            raise InputError(
                f"{path}: no transcript. Put its words in {path.stem}.txt, or start its name "
                "with the word and an underscore."
            )
    return transcripts


def _read_words(path: Path, text_path: Path | None) -> list[str]:
    text = read_text(text_path) if text_path else escape_filename(path.stem).split("_")[0]
    tokens = unicodedata.normalize("NFC", text).split()
    words = [word for token in tokens if (word := token.strip(_PUNCTUATION + _FORMAT_CHARACTERS))]
    if not words:
        raise InputError(f"{text_path or path}: the transcript is empty")
    return words


def load_word_corpus(
    directory: Path, progress: Progress, vocabulary: tuple[str, ...] | None = None
) -> WordCorpus:
    """Load a corpus into memory.

    Args:
        directory: Contains one subdirectory per speaker, and at most ten hours of audio.
        progress: Receives progress updates.
        vocabulary: A trained model's words, which must cover the transcripts. By default, it is
            built from the transcripts, and must have 2 to 200 words with two recordings each.

    Raises:
        InputError: A limit is exceeded, a transcript is invalid, or a recording is unreadable or
            silent.
    """
    recordings = list_recordings(directory)
    paths = [recording.path for recording in recordings]
    transcripts = read_transcripts(paths)
    vocabulary = vocabulary or _build_vocabulary(transcripts, paths)
    indices = {word.casefold(): index for index, word in enumerate(vocabulary)}
    for path, transcript in zip(paths, transcripts, strict=True):
        if unknown_words := [word for word in transcript if word.casefold() not in indices]:
            raise InputError(f"{path}: the model does not know the word '{unknown_words[0]}'")
    utterances = []
    sample_count = 0
    progress.start_task("Reading words", len(recordings))
    for recording, transcript in zip(recordings, transcripts, strict=True):
        samples = read_speech(recording.path)
        if len(samples) < FRAME_SAMPLES or not np.ptp(samples):
            raise InputError(f"{recording.path}: silent, or too short to contain a word")
        sample_count += len(samples)
        if sample_count > _MAX_CORPUS_HOURS * 3600 * SAMPLE_RATE:
            raise InputError(
                f"{directory}: a word corpus can hold {_MAX_CORPUS_HOURS} hours at most"
            )
        words = tuple(indices[word.casefold()] for word in transcript)
        utterance = Utterance(recording.name, recording.speaker, words, normalise_level(samples))
        utterances.append(utterance)
        progress.advance()
    return WordCorpus(vocabulary, utterances)


def _build_vocabulary(transcripts: list[list[str]], paths: list[Path]) -> tuple[str, ...]:
    """Return the distinct words, ignoring case, each in its most frequent spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    paths_by_word = defaultdict(set)
    for transcript, path in zip(transcripts, paths, strict=True):
        for word in transcript:
            spellings[word.casefold()][word] += 1
            paths_by_word[word.casefold()].add(path)
    for word, word_paths in paths_by_word.items():
        if len(word_paths) < 2:
            raise InputError(
                f"'{word}' has one example, {min(word_paths)}. Every word needs at least two. "
                "Words come from a .txt beside each file, or else from the file's name."
            )
    if not 2 <= len(spellings) <= _MAX_VOCABULARY_SIZE:
        raise InputError(
            f"A recogniser needs 2 to {_MAX_VOCABULARY_SIZE} words, but the corpus has "
            f"{len(spellings)}."
        )
    return tuple(spellings[word].most_common(1)[0][0] for word in sorted(spellings))
