"""Passband tracking for one channel: causal for live calls, and with look-ahead for files."""

from typing import NamedTuple

import numpy as np

from evovox.arrays import Array, Floats
from evovox.bandwidth.detector.features import FRAMES_PER_S
from evovox.bandwidth.detector.hysteresis import DECISION, HYSTERESIS_STATE
from evovox.bandwidth.detector.kernels import PackedDetector, load_live_kernel, load_offline_kernel
from evovox.bandwidth.detector.network import OFFLINE_INPUT_COUNT, OUTPUT_COUNT

_BYTE_DTYPE = np.dtype(np.uint8)
_PCM_DTYPE = np.dtype(np.int16)
_BLOCK_FRAMES = 12 * FRAMES_PER_S  # decided by one offline pass
_LOOK_AHEAD_FRAMES = 4 * FRAMES_PER_S


class Passband(NamedTuple):
    """The frequency range that band-limited speech occupies.

    Attributes:
        lower_hz: The lower cutoff: 0 if the low band is complete, and None if it is unknown.
        upper_hz: The upper cutoff.
        is_mirrored: Whether the content above `upper_hz` is a resampler's mirror image.
    """

    lower_hz: float | None
    upper_hz: float
    is_mirrored: bool = False


class PassbandChange(NamedTuple):
    """A new decision of a detector.

    Attributes:
        sample_index: The first sample that it applies to, counted from the start of the stream.
        passband: The new passband, or None if the speech is not band-limited.
    """

    sample_index: int
    passband: Passband | None


def _to_passband(decision: np.void) -> Passband | None:
    upper_hz, lower_hz, is_mirrored = decision.item()
    return Passband(lower_hz, upper_hz, bool(is_mirrored)) if upper_hz else None


class LiveDetector:
    """A causal detector for one channel.

    Args:
        packed_detector: The model, packed for the channel's sample rate.
        buffered_frame_count: The number of recent frames that `get_buffered_frames` can return.

    Attributes:
        state: The kernel's state buffer.
        processed_samples: The number of input samples so far.
    """

    __slots__ = ("_hysteresis", "_kernel", "_packed", "_ring_buffer", "processed_samples", "state")

    def __init__(self, packed_detector: PackedDetector, buffered_frame_count: int = 1) -> None:
        self._packed = packed_detector
        self._kernel = load_live_kernel()
        self._ring_buffer = np.zeros(buffered_frame_count * OFFLINE_INPUT_COUNT, np.float32)
        self.state = packed_detector.create_state()
        hysteresis_slice = packed_detector.get_slice("state", "hysteresis")
        self._hysteresis = self.state[hysteresis_slice].view(HYSTERESIS_STATE)
        self.processed_samples = 0

    def reset(self) -> None:
        """Return to the initial state, for a new stream."""
        self.state[:] = 0
        self.processed_samples = 0

    @property
    def decided_samples(self) -> int:
        """The number of samples whose decision is final."""
        return self.processed_samples

    @property
    def telephone_fraction(self) -> float | None:
        """The fraction of speech frames with a telephone cutoff, or None before any speech."""
        counts = self._hysteresis[["speech_frame_count", "telephone_frame_count"]]
        speech_count, telephone_count = counts.item()
        return telephone_count / speech_count if speech_count else None

    def flush(self) -> list[PassbandChange]:
        """Return no changes, as a causal detector has none pending."""
        return []

    def process(self, samples: Array) -> list[PassbandChange]:
        """Analyse the next samples, and return the changes of passband within them.

        Args:
            samples: Contiguous int16, or float32 that has passed the range check. Shape (samples,).
        """
        packed = self._packed
        changes = []
        while len(samples):
            index = self._kernel(
                packed.offsets,
                packed.constants,
                self.state,
                packed.get_scratch(),
                self._ring_buffer,
                samples.view(_BYTE_DTYPE),
                samples.dtype == _PCM_DTYPE,
                self.processed_samples,
            )
            if index < 0:
                self.processed_samples += len(samples)
                break
            passband = _to_passband(self._hysteresis["decision"][0])
            changes.append(PassbandChange(self.processed_samples + index, passband))
            self.processed_samples += index + 1
            samples = samples[index + 1 :]
        return changes

    def get_buffered_frames(self, start: int, stop: int) -> Floats:
        """Return the offline network's inputs, of shape (stop - start, OFFLINE_INPUT_COUNT).

        Args:
            start: The first frame's index. It must be among the last `buffered_frame_count`.
            stop: The index after the last frame.
        """
        rows = self._ring_buffer.reshape(-1, OFFLINE_INPUT_COUNT)
        return rows.take(np.arange(start, stop), axis=0, mode="wrap")


class OfflineDetector:
    """A non-causal detector for one channel. Its decisions lag the input by up to 16 s.

    Args:
        packed_detector: The model, packed for the channel's sample rate.

    Attributes:
        decided_samples: The number of samples whose decision is final.
    """

    def __init__(self, packed_detector: PackedDetector) -> None:
        self._packed = packed_detector
        self._kernel = load_offline_kernel()
        self._live = LiveDetector(packed_detector, _BLOCK_FRAMES + _LOOK_AHEAD_FRAMES)
        self._hysteresis = np.zeros(1, HYSTERESIS_STATE)
        self._last_decision = np.zeros(1, DECISION)
        self.decided_samples = 0

    def process(self, samples: Array) -> list[PassbandChange]:
        """Take samples as `LiveDetector.process` does, and return the changes that became final."""
        window_samples = (_BLOCK_FRAMES + _LOOK_AHEAD_FRAMES) * self._packed.frame_samples
        changes = []
        while len(samples):
            window_end = self.decided_samples + window_samples
            chunk, samples = np.split(samples, [window_end - self._live.processed_samples])
            self._live.process(chunk)
            if self._live.processed_samples == window_end:
                changes += self._decide_frames(_BLOCK_FRAMES)
        return changes

    def flush(self) -> list[PassbandChange]:
        """End the stream, and return the remaining changes."""
        pending_samples = self._live.processed_samples - self.decided_samples
        changes = self._decide_frames(pending_samples // self._packed.frame_samples)
        self.decided_samples = self._live.processed_samples
        return changes

    def _decide_frames(self, frame_count: int) -> list[PassbandChange]:
        packed = self._packed
        frame_samples = packed.frame_samples
        start = self.decided_samples
        inputs = self._live.get_buffered_frames(
            start // frame_samples, self._live.processed_samples // frame_samples
        )
        decisions = np.zeros(frame_count, DECISION)
        self._kernel(
            packed.offsets,
            packed.constants,
            packed.get_scratch(),
            inputs.ravel(),
            np.empty(len(inputs) * OUTPUT_COUNT, np.float32),
            self._hysteresis.view(np.float32),
            decisions.view(np.float32),
        )
        history = np.concatenate([self._last_decision, decisions])
        self._last_decision = history[-1:]
        self.decided_samples += frame_count * frame_samples
        return [
            PassbandChange(start + int(i) * frame_samples, _to_passband(decisions[i]))
            for i in np.flatnonzero(history[1:] != history[:-1])
        ]
