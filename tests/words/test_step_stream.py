import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox.words.front_ends import MelFrontEnd, PlpFrontEnd, WaveletFrontEnd
from evovox.words.search.mel_fit import find_mel_like_tree
from evovox.words.step_stream import StepStream
from evovox.words.wavelet_packets import get_daubechies_filter
from tests.support import SAMPLE_CALL_PATH, read_mono

SPEECH = read_mono(SAMPLE_CALL_PATH)[:16000]
WAVELET_FRONT_END = WaveletFrontEnd(find_mel_like_tree(12), get_daubechies_filter(8))


@pytest.mark.parametrize("front_end", [MelFrontEnd(), PlpFrontEnd(), WAVELET_FRONT_END])
@given(cuts=st.lists(st.integers(0, len(SPEECH)), max_size=8))
def test_steps_are_independent_of_block_sizes(front_end, cuts):
    stream = StepStream(front_end)
    actual = np.concatenate([stream.push(block) for block in np.split(SPEECH, sorted(cuts))])
    assert np.allclose(actual, StepStream(front_end).push(SPEECH), atol=2e-3)


@pytest.mark.parametrize(("gain", "offset"), [(0.03, 0), (8, 0), (1, 0.3)])
def test_steps_are_independent_of_gain_and_dc_offset(rng, gain, offset):
    samples = SPEECH + rng.normal(0, 0.003, len(SPEECH))
    expected = StepStream(MelFrontEnd()).push(samples)
    actual = StepStream(MelFrontEnd()).push(gain * samples + offset)
    assert np.abs(actual - expected)[1:].mean() < 0.02
