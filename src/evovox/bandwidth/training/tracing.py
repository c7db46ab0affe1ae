"""Record the internal buffers of the runtime, so that training and inference use equal values."""

import numpy as np

from evovox.arrays import Floats, Tensors
from evovox.bandwidth.model_file import Model
from evovox.bandwidth.models.stages import NARROWBAND_LIMIT_HZ
from evovox.bandwidth.runtime.packed_model import ScratchSizes
from evovox.bandwidth.runtime.stream import KernelStream
from evovox.dsp.rates import NARROWBAND_RATE, WIDEBAND_RATE


def trace_runtime(
    model: Model,
    samples: Floats,
    *region_names: str,
    rate: int = NARROWBAND_RATE,
    cutoff_hz: float = NARROWBAND_LIMIT_HZ,
    strength: float = 1.0,
) -> Tensors:
    """Expand a signal one hop at a time, and record buffer regions after each hop.

    Frame skipping is disabled. Frame t ends with hop t, and frames continue until the output is
    complete.

    Args:
        model: The model to run.
        samples: (samples,) of band-limited input.
        *region_names: Regions of the scratch buffer or, if it has no such name, of the state.
        rate: The input rate in Hz.
        cutoff_hz: The upper cutoff of the input. The detector is not run.
        strength: The gain of the added signal.

    Returns:
        A (frames, region size) array per region name, and under "output" the expanded signal at
        16 kHz, aligned with the input.
    """
    packed_model = model.get_packed_model(rate, WIDEBAND_RATE)
    stream = KernelStream(packed_model)
    stream.parameters["strength"] = strength
    stream.parameters["cutoff_hz"] = cutoff_hz
    stream.parameters["fills_low_band"] = True
    stream.parameters["disables_frame_skipping"] = True
    config = model.config
    model_samples = len(samples) * config.rate // rate + config.frame_samples
    frame_count = -(-model_samples // config.hop_samples)
    hop_ends = -(-np.arange(1, frame_count + 1) * config.hop_samples * rate // config.rate)
    padded = np.pad(samples.astype(np.float32), (0, hop_ends[-1] - len(samples)))
    views = {
        name: packed_model.get_scratch()[packed_model.get_slice("scratch", name)]
        if name in ScratchSizes._fields
        else stream.state[packed_model.get_slice("state", name)]
        for name in region_names
    }
    traces = {name: np.empty((frame_count, len(view)), np.float32) for name, view in views.items()}
    trace_views = [(traces[name], view) for name, view in views.items()]
    output_hops = []
    start = 0
    for frame_index, end in enumerate(hop_ends.tolist()):
        output_hops.append(stream.process(padded[start:end]))
        start = end
        for trace, view in trace_views:
            trace[frame_index] = view
    output = np.concatenate(output_hops)[packed_model.delay_samples :]
    return traces | {"output": output[: len(samples) * WIDEBAND_RATE // rate]}
