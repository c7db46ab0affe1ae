"""The recordings and stored recognisers that the word tests share."""

from tests.support import DATA_DIRECTORY, read_mono

WORDS_DIRECTORY = DATA_DIRECTORY / "words"
WORD_PATHS = sorted(WORDS_DIRECTORY.rglob("*.flac"))
STORED_SPOTTER_PATH = DATA_DIRECTORY / "formats/2/spotter.safetensors"
STORED_ADAPTATION_DIRECTORY = DATA_DIRECTORY / "formats/1/adaptation"  # its model cannot spot


def read_word(word, rate=None):
    return read_mono(WORDS_DIRECTORY / f"john/{word}_1.flac", rate)
