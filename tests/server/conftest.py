import pytest

from evovox.audio.pcm import quantise
from tests.server.support import start_server


@pytest.fixture(scope="package")
def server():
    """One server with the default options, shared by all tests."""
    with start_server() as running_server:
        yield running_server


@pytest.fixture(scope="package")
def packets(telephone_speech):
    """One second of speech in 20 ms packets: shape (50, 160), int16 at 8 kHz."""
    return quantise(telephone_speech[4000:12000], 16).reshape(-1, 160)
