"""Runs a front end on a stream, independently of the signal's level and of the block sizes.

A step is 40 ms: four consecutive 10 ms frames, stacked in one vector. A stream has no known peak to
normalise by, so a level tracker follows each peak instantly and then decays. Each frame is measured
relative to that level, and has the level's increase as one more feature.
"""

import math
from collections.abc import Callable

import numpy as np

from evovox.arrays import Floats
from evovox.jit.decorators import jit_kernel
from evovox.jit.vector_math import f32
from evovox.words.front_ends import HOP_SAMPLES, SAMPLE_RATE, FrontEnd
from evovox.words.wavelet_trees import MAX_DEPTH

FRAMES_PER_STEP = 4
STEP_SAMPLES = FRAMES_PER_STEP * HOP_SAMPLES
STEP_S = STEP_SAMPLES / SAMPLE_RATE
LEVEL_FRAME_SAMPLES = 3 * HOP_SAMPLES  # covers a frame of the front end
_MIN_LEVEL = 1e-9  # a power of about one 16-bit quantisation step, which is not worth amplifying
_MIN_LOG_LEVEL = math.log(_MIN_LEVEL)
_LOG_LEVEL_DECAY = math.log(10) * HOP_SAMPLES / SAMPLE_RATE  # per frame: 10 dB per second
_MAX_LOG_LEVEL_INCREASE = 4.0  # per frame
_DC_BLOCKER_POLE = 0.98  # a high-pass at 25 Hz
# Wavelet packets depend on the offset at which their input starts.
_ALIGNMENT_SAMPLES = math.lcm(STEP_SAMPLES, 2**MAX_DEPTH)


def get_step_size(front_end: FrontEnd) -> int:
    """Return the length of a step's vector."""
    return FRAMES_PER_STEP * (front_end.size + 1)


def track_level(
    powers: Floats,
    previous_log_level: float = _MIN_LOG_LEVEL,
    cumulative_max: Callable[[Floats], Floats] = np.maximum.accumulate,
) -> tuple[Floats, Floats]:
    """Follow the peaks of frame powers, with an exponential decay.

    Args:
        powers: (frames,) Mean squares over `LEVEL_FRAME_SAMPLES`, as a NumPy or JAX array.
        previous_log_level: The log level at the preceding frame. The default is that of silence.
        cumulative_max: The running maximum for the array type of `powers`.

    Returns:
        The (frames,) natural log of the level, and its (frames,) increase since the preceding
        frame, limited to 4.
    """
    xp = powers.__array_namespace__()
    log_powers = xp.append(previous_log_level, xp.log(powers + _MIN_LEVEL))
    decay = _LOG_LEVEL_DECAY * np.arange(len(log_powers))
    log_levels = cumulative_max(log_powers + decay) - decay
    return log_levels[1:], xp.minimum(xp.diff(log_levels), _MAX_LOG_LEVEL_INCREASE)


class StepStream:
    """A streaming front end. The first frame of step s is centred on sample 320 s."""

    def __init__(self, front_end: FrontEnd) -> None:
        self._front_end = front_end
        self._radius = max(front_end.radius_samples, LEVEL_FRAME_SAMPLES // 2)
        # The index in `_buffer` of the next frame's centre.
        self._next_centre = -(-self._radius // _ALIGNMENT_SAMPLES) * _ALIGNMENT_SAMPLES
        self._buffer = np.zeros(self._next_centre, f32)
        self._log_level = _MIN_LOG_LEVEL
        self._dc_blocker_state: Floats | None = None

    def push(self, samples: Floats) -> Floats:
        """Return the (steps, `get_step_size`) vectors that (n,) 8 kHz `samples` complete."""
        buffer = np.concatenate([self._buffer, self._remove_dc(samples)])
        available_samples = len(buffer) - self._radius - self._next_centre + HOP_SAMPLES
        step_count = max(available_samples // STEP_SAMPLES, 0)
        if not step_count:
            self._buffer = buffer
            return np.zeros((0, get_step_size(self._front_end)), f32)
        frame_count = step_count * FRAMES_PER_STEP
        first_frame = self._next_centre // HOP_SAMPLES
        new_frames = slice(first_frame, first_frame + frame_count)
        powers = self._compute_level_powers(buffer, frame_count)
        log_levels, increases = track_level(powers, self._log_level)
        self._log_level = log_levels[-1]
        levels = np.ones((len(buffer) // HOP_SAMPLES + 1, 1), f32)
        levels[new_frames, 0] = np.exp(log_levels)
        features = self._front_end(buffer, levels)[new_frames]

        self._next_centre += step_count * STEP_SAMPLES
        consumed = (self._next_centre - self._radius) // _ALIGNMENT_SAMPLES * _ALIGNMENT_SAMPLES
        self._buffer = buffer[consumed:]
        self._next_centre -= consumed
        return np.column_stack([features, increases.astype(f32)]).reshape(step_count, -1)

    def push_silence(self, step_count: int) -> Floats:
        """Return `step_count` more vectors, holding the last sample so that no click occurs."""
        last_sample = 0 if self._dc_blocker_state is None else self._dc_blocker_state[0]
        return self.push(np.full(step_count * STEP_SAMPLES, last_sample, f32))

    def _compute_level_powers(self, buffer: Floats, frame_count: int) -> Floats:
        start = self._next_centre - LEVEL_FRAME_SAMPLES // 2
        end = start + (frame_count - 1) * HOP_SAMPLES + LEVEL_FRAME_SAMPLES
        hops = buffer[start:end].reshape(-1, HOP_SAMPLES)
        window = np.ones(LEVEL_FRAME_SAMPLES // HOP_SAMPLES)
        return np.convolve(np.vecdot(hops, hops), window, "valid") / LEVEL_FRAME_SAMPLES

    def _remove_dc(self, samples: Floats) -> Floats:
        output = np.array(samples, f32)
        if len(output):
            if self._dc_blocker_state is None:
                self._dc_blocker_state = np.array([output[0], 0], f32)
            _apply_dc_blocker(output, self._dc_blocker_state)
        return output


@jit_kernel
def _apply_dc_blocker(samples: Floats, state: Floats) -> None:
    last_input = state[0]
    last_output = state[1]
    for i in range(len(samples)):
        last_output = samples[i] - last_input + f32(_DC_BLOCKER_POLE) * last_output
        if abs(last_output) < f32(1e-12):  # in digital silence it would become a slow denormal
            last_output = f32(0)
        last_input = samples[i]
        samples[i] = last_output
    state[0] = last_input
    state[1] = last_output
