import pytest

from evovox.dsp.resampling import resample
from evovox.metrics.base import Clip


@pytest.fixture(scope="session")
def clips(wideband_speech, telephone_speech):
    """A wideband and a telephone clip, with file names that a shell would misread."""
    narrowband_speech = resample(telephone_speech, 8000, 16000)
    return [
        Clip(wideband_speech, 16000, "a/one; two.flac", wideband_speech),
        Clip(narrowband_speech, 16000, "-b.wav", wideband_speech),
    ]
