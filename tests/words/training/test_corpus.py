import shutil

import pytest

from evovox import InputError
from evovox.progress import NO_PROGRESS
from evovox.words.training.corpus import load_word_corpus, read_transcripts
from evovox.words.training.train import train
from tests.words.support import WORD_PATHS, WORDS_DIRECTORY


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_transcript_may_use_any_script(tmp_path, encoding):
    words = [
        "\u0645\u06cc\u200c\u0631\u0648\u0645",
        "\u0dc1\u0dca\u200d\u0dbb\u0dd3",
        "\U0001e4d0",
        "はい",
    ]
    (tmp_path / "a.txt").write_text(f"\u200f{' '.join(words)}\u061f\r\n", encoding)
    assert read_transcripts([tmp_path / "a.wav"]) == [words]


def test_transcripts_ignore_case_punctuation_whitespace_and_unicode_form(tmp_path):
    texts = ["Zwölf, links.\r\n", "\ufeffzwo\u0308lf\tLINKS", "  zwölf\nlinks links\n\n"]
    for index, text in enumerate(texts):
        shutil.copy(WORD_PATHS[0], tmp_path / f"{index}.flac")
        (tmp_path / f"{index}.txt").write_text(text, "utf-8")
    corpus = load_word_corpus(tmp_path, NO_PROGRESS)
    assert corpus.words == ("links", "zwölf")
    assert [utterance.words for utterance in corpus.utterances] == [(1, 0), (1, 0), (1, 0, 0)]


@pytest.mark.parametrize(
    ("file_name", "transcript", "message"),
    [
        ("recording.flac", None, "no transcript"),
        ("maybe_1.flac", None, "'maybe' has one example"),
        ("a.flac", b" \n", "empty"),
        ("a.flac", "yes".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_train_rejects_invalid_corpus(tmp_path, file_name, transcript, message):
    shutil.copytree(WORDS_DIRECTORY / "john", tmp_path, dirs_exist_ok=True)
    shutil.copy(WORD_PATHS[0], tmp_path / file_name)
    if transcript:
        (tmp_path / "a.txt").write_bytes(transcript)
    with pytest.raises(InputError, match=message):
        train(tmp_path)


def test_missing_transcript_does_not_add_file_name_to_vocabulary(tmp_path, string_corpus):
    shutil.copytree(string_corpus, tmp_path, dirs_exist_ok=True)
    for file_name in ("recording_1.flac", "recording_2.flac"):
        shutil.copy(WORD_PATHS[0], tmp_path / file_name)
    with pytest.raises(InputError, match=r"recording_1\.flac: no transcript"):
        train(tmp_path)
