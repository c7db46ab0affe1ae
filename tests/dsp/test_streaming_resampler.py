import numpy as np
import pytest

from evovox.dsp.resampling import resample
from evovox.dsp.streaming_resampler import StreamingResampler
from tests.support import SAMPLE_CALL_PATH, compute_snr_db, read_mono


@pytest.mark.parametrize("rate", [11025, 16000, 48000])
def test_output_is_time_aligned_with_less_than_4_ms_of_buffering(rate):
    speech = read_mono(SAMPLE_CALL_PATH)[:16000]
    stereo = resample(speech, 8000, rate)[:, None] * np.float32([1, -0.5])
    resampler = StreamingResampler(rate, 8000, 2)
    actual = np.concatenate([resampler.process(block) for block in np.array_split(stereo, 37)])
    assert len(speech) - len(actual) < 32
    assert compute_snr_db(speech[: len(actual), None] * [1, -0.5], actual) > 30
