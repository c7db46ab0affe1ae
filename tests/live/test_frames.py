"""`FrameExpander` returns audio for frames of any length and format."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import Expander
from evovox.audio.pcm import quantise
from evovox.live.frames import FrameExpander


def create_expander():
    return FrameExpander("", "default", strength=1.0, force=False, output_rate=16000, cutoff=None)


@given(st.lists(st.integers(0, 700), max_size=12), st.integers(1, 2), st.sampled_from([641, 640]))
def test_only_first_frame_size_affects_output(
    telephone_speech, frame_sizes, channel_count, first_frame_bytes
):
    pcm = quantise(telephone_speech[:8000], 16)
    audio = pcm.repeat(channel_count).tobytes()
    expander = create_expander()
    expander.set_format(8000, channel_count)
    offsets = [0, *np.cumsum([first_frame_bytes, *frame_sizes]), len(audio)]
    actual = b"".join(expander.process(audio[start:stop]) for start, stop in pairwise(offsets))
    expected = Expander(packet_ms=10 if first_frame_bytes == 640 else None).process(pcm)
    assert actual == expected.repeat(channel_count).tobytes()


@pytest.mark.parametrize(("rate", "channel_count"), [(8001, 1), (0, 1), (8000, 0), (8000, 99)])
def test_unsupported_format_is_logged_and_passed_through(caplog, rate, channel_count):
    expander = create_expander()
    assert expander.set_format(rate, channel_count) == rate
    assert len(expander.process(bytes(1980))) == 1980
    assert "passes it on unchanged" in caplog.text
