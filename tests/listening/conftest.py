import json

import pytest

from tests.support import SPEECH_DIRECTORY, run_cli


@pytest.fixture(scope="package")
def listening_directory(tmp_path_factory):
    """A listening test with two sentences per task."""
    directory = tmp_path_factory.mktemp("listening") / "test"
    run_cli("listen", "make", SPEECH_DIRECTORY, "-o", directory, "--sentences", 2)
    return directory


@pytest.fixture(scope="package")
def key(listening_directory):
    """That test's key, as stored."""
    return json.loads((listening_directory / "key.json").read_text())
