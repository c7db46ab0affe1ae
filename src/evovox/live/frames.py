"""Expansion of interleaved 16-bit PCM frames, which both pipecat and LiveKit deliver."""

import logging

import numpy as np

from evovox.audio.formats import check_format_limits
from evovox.bandwidth.channel import (
    process_channels,
    validate_cutoff,
    validate_output_rate,
    validate_strength,
)
from evovox.bandwidth.expander import PACKET_STEP_MS, Expander, load_kernels
from evovox.bandwidth.model_file import ModelSource, load_model
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.errors import InputError

SAMPLE_BYTES = 2
_PCM_DTYPE = np.dtype(np.int16)
logger = logging.getLogger("evovox")


class FrameExpander:
    """One stream's expander, which accepts frames of any length and format.

    For `model`, `strength`, `force` and `cutoff`, see `Expander`.

    Args:
        rate_hint: The remedy to log for input below 16 kHz, which names the framework's setting.
        output_rate: The output's sample rate in Hz, or None to keep the input's.

    Raises:
        InputError: An option is invalid.
    """

    def __init__(
        self,
        rate_hint: str,
        model: ModelSource,
        strength: float,
        force: bool,
        output_rate: int | None,
        cutoff: float | None,
    ) -> None:
        self._rate_hint = rate_hint
        self._model = load_model(model)
        self._strength = validate_strength(strength)
        self._force = force
        self._requested_rate = None if output_rate is None else validate_output_rate(output_rate)
        self._cutoff = validate_cutoff(cutoff, self._model)
        self.reset()
        load_kernels(self._model)  # so that the first frame is not delayed

    def reset(self) -> None:
        """Discard the input format and all buffered audio."""
        self._format: tuple[int, int] | None = None
        self._expanders: list[Expander] = []  # one per channel; empty if frames pass through
        self._partial_packet = b""
        self._packet_bytes = 0  # determined by the first frame

    def set_strength(self, strength: float) -> None:
        """Set the `Expander.strength` of all current and future channels."""
        self._strength = validate_strength(strength)
        for expander in self._expanders:
            expander.strength = strength

    def set_format(self, rate: int, channel_count: int) -> int:
        """Declare the format of the following frames, and reset the state if it has changed.

        An unsupported format is logged and passed through: dropping the call would be worse.

        Args:
            rate: The input's sample rate in Hz.
            channel_count: The number of interleaved channels.

        Returns:
            The output's sample rate in Hz.
        """
        if self._format != (rate, channel_count):
            self.reset()
            self._format = rate, channel_count
            try:
                if rate < WIDEBAND_RATE and not self._requested_rate:
                    raise InputError(self._rate_hint)
                check_format_limits(rate, channel_count)
                self._expanders = [self._create_expander(rate) for _ in range(channel_count)]
            except InputError as error:
                logger.error(
                    "evovox cannot add a high band to %d Hz audio, and passes it on unchanged. %s",
                    rate,
                    error,
                )
        return self._expanders[0].output_rate if self._expanders else rate

    def _create_expander(self, rate: int, packet_ms: int | None = None) -> Expander:
        return Expander(
            rate,
            model=self._model,
            strength=self._strength,
            force=self._force,
            output_rate=self._requested_rate,
            cutoff=self._cutoff,
            packet_ms=packet_ms,
        )

    def process(self, audio: bytes) -> bytes:
        """Expand one frame of `audio`. A trailing partial packet is buffered for the next frame."""
        if not self._expanders or not audio:
            return audio
        if not self._packet_bytes:
            self._select_packet_size(len(audio))
        if self._partial_packet or len(audio) % self._packet_bytes:
            audio = self._partial_packet + audio
            end = len(audio) - len(audio) % self._packet_bytes
            self._partial_packet = audio[end:]
            audio = audio[:end]
        samples = np.frombuffer(audio, _PCM_DTYPE)
        if len(self._expanders) == 1:
            return self._expanders[0].process(samples).tobytes()
        block = samples.reshape(-1, len(self._expanders))
        return process_channels([expander.process for expander in self._expanders], block).tobytes()

    def _select_packet_size(self, first_frame_bytes: int) -> None:
        """Use 10 ms packets, which halve the delay, if they divide the frame; else one sample."""
        rate = self._expanders[0].rate
        packet_samples, remainder = divmod(rate * PACKET_STEP_MS, 1000)
        stride_bytes = SAMPLE_BYTES * len(self._expanders)
        if not remainder and first_frame_bytes % (packet_samples * stride_bytes) == 0:
            self._expanders = [self._create_expander(rate, PACKET_STEP_MS) for _ in self._expanders]
        self._packet_bytes = self._expanders[0].packet_samples * stride_bytes
