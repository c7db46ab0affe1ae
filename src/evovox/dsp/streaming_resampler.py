"""Low-latency sample rate conversion."""

import av
import numpy as np

from evovox.arrays import Floats


class StreamingResampler:
    """A converter from `rate` to `new_rate` Hz with a delay of 2 ms. soxr's is up to 170 ms."""

    def __init__(self, rate: int, new_rate: int, channel_count: int) -> None:
        self._rate = rate
        self._resamplers = [
            av.AudioResampler("flt", "mono", new_rate) for _ in range(channel_count)
        ]

    def process(self, block: Floats) -> Floats:
        """Consume a (frames, channels) float32 `block`, and return the output that is available."""
        if not len(block):
            return block
        channels = []
        for resampler, samples in zip(self._resamplers, block.T, strict=True):
            row = np.ascontiguousarray(samples[None])
            frame = av.AudioFrame.from_ndarray(row, format="flt", layout="mono")
            frame.sample_rate = self._rate
            chunks = [output.to_ndarray()[0] for output in resampler.resample(frame)]
            channels.append(np.concatenate([samples[:0], *chunks]))
        return np.column_stack(channels)
