"""evovox as a LiveKit frame processor (extra `livekit`)."""

import asyncio
import sys
from functools import cached_property, partial

from evovox.bandwidth.model_file import ModelSource, load_model
from evovox.errors import InputError, require_extra
from evovox.live.frames import SAMPLE_BYTES, FrameExpander, logger

with require_extra("livekit"):
    from livekit.rtc import AudioFrame, FrameProcessor

_RATE_HINT = (
    "Set sample_rate=16000 or more on the AudioStream, or in the agent's AudioInputOptions."
)
# LiveKit's AudioProcessingModule aborts the process unless a frame consists of 10 ms blocks.
_BLOCKS_PER_S = 100


class ExpanderProcessor(FrameProcessor[AudioFrame]):
    """Expand the frames of a LiveKit `AudioStream`, as its `noise_cancellation` processor.

    Each stream that uses the processor has separate expansion state. For `model`, `strength`,
    `force` and `cutoff`, see `Expander`.

    Args:
        denoiser: A processor that runs first and receives every event. LiveKit itself accepts
            only one processor per stream.
        output_rate: The sample rate of the returned frames in Hz: 16000, 24000, 32000, 44100 or
            48000. The default is the stream's `sample_rate`. It is ignored, with an error in the
            log, in a program that imports livekit-agents and for a `sample_rate` that is not a
            multiple of 100 Hz.

    Raises:
        InputError: An option is invalid.
    """

    def __init__(
        self,
        denoiser: FrameProcessor[AudioFrame] | None = None,
        *,
        model: ModelSource = "default",
        strength: float = 1.0,
        force: bool = False,
        output_rate: int | None = None,
        cutoff: float | None = None,
    ) -> None:
        if denoiser is not None and not isinstance(denoiser, FrameProcessor):
            raise InputError(
                f"The denoiser must be a FrameProcessor, not {type(denoiser).__name__}. "
                "NoiseCancellationOptions run in LiveKit's native library and cannot be wrapped."
            )
        self._create_expander = partial(
            FrameExpander, _RATE_HINT, load_model(model), strength, force, cutoff=cutoff
        )
        self._create_expander(output_rate)  # validates the options and loads the kernels
        if output_rate is not None and output_rate % _BLOCKS_PER_S:
            raise InputError(
                f"output_rate={output_rate} is not a multiple of {_BLOCKS_PER_S} Hz, which "
                "LiveKit's audio processing requires. Omit output_rate and set "
                f"sample_rate={output_rate} on the AudioStream, or use output_rate=24000."
            )
        self._requested_rate = output_rate
        self._strength = strength
        # Frames do not identify their stream, but each AudioStream processes them in its own task.
        # Events are not enough: a closing stream still delivers frames after the next one starts.
        self._expanders: dict[asyncio.Task[object] | None, FrameExpander] = {}
        self._denoisers = [denoiser] if denoiser else []
        self._is_enabled = True

    @cached_property
    def _output_rate(self) -> int | None:
        """The `output_rate` in effect. It is fixed at first use, so it cannot change midstream."""
        # livekit-agents adds pre-connect audio and trailing silence at the stream's sample_rate,
        # after the processor. It does not identify itself to the processor.
        return None if "livekit.agents" in sys.modules else self._requested_rate

    @property
    def enabled(self) -> bool:
        """Whether LiveKit passes frames to the processor, and so to its denoiser.

        With an `output_rate` in effect this is always True, because a bypassed frame would have
        another sample rate. Setting it to False then skips the denoiser and sets strength 0.
        """
        return self._is_enabled or self._output_rate is not None

    @enabled.setter
    def enabled(self, value: bool) -> None:
        if not self.enabled:
            for expander in self._expanders.values():
                expander.reset()  # its delayed samples precede the frames that were bypassed
        self._is_enabled = value
        for expander in self._expanders.values():
            expander.set_strength(self._strength if value else 0)

    def _process(self, frame: AudioFrame) -> AudioFrame:
        if not self._is_enabled:
            if self._output_rate is None:
                return frame  # livekit-agents does not check `enabled` for pre-connect audio
        elif self._denoisers:
            frame = self._denoise_frame(frame)
        task = _get_current_task()
        expander = self._expanders.get(task) or self._add_stream(task, frame.sample_rate)
        channel_count = frame.num_channels
        if not channel_count:
            return frame
        output_rate = expander.set_format(frame.sample_rate, channel_count)
        byte_count = SAMPLE_BYTES * channel_count * frame.samples_per_channel
        data = bytearray(expander.process(frame.data.tobytes()[:byte_count]))
        sample_count = len(data) // (SAMPLE_BYTES * channel_count)
        return AudioFrame(data, output_rate, channel_count, sample_count, userdata=frame.userdata)

    def _add_stream(self, task: asyncio.Task[object] | None, sample_rate: int) -> FrameExpander:
        output_rate = None if sample_rate % _BLOCKS_PER_S else self._output_rate
        if output_rate is None and self._requested_rate not in (None, sample_rate):
            logger.error(
                "evovox ignores output_rate=%d and keeps sample_rate=%d: a rate conversion needs "
                "a multiple of %d Hz, and is not possible with livekit-agents. Set sample_rate=%d "
                "on the AudioStream, or in the agent's AudioInputOptions.",
                self._requested_rate,
                sample_rate,
                _BLOCKS_PER_S,
                self._requested_rate,
            )
        expander = self._expanders[task] = self._create_expander(output_rate)
        expander.set_strength(self._strength if self._is_enabled else 0)
        if task is not None:
            task.add_done_callback(self._remove_stream)
        return expander

    def _remove_stream(self, task: asyncio.Task[object] | None) -> None:
        self._expanders.pop(task, None)

    def _reset_calling_stream(self) -> None:
        """Discard the state of a caller that delivers both the frames and the events itself."""
        self._remove_stream(_get_current_task())
        self._remove_stream(None)

    def _denoise_frame(self, frame: AudioFrame) -> AudioFrame:
        for denoiser in self._denoisers:
            try:
                frame = denoiser._process(frame) if denoiser.enabled else frame
            except Exception:  # LiveKit would skip this frame's expansion too
                logger.exception(
                    "The denoiser failed on a frame, which is expanded without denoising."
                )
        return frame

    def _on_stream_info_updated(
        self, *, room_name: str, participant_identity: str, publication_sid: str
    ) -> None:
        self._reset_calling_stream()
        for denoiser in self._denoisers:
            denoiser._on_stream_info_updated(
                room_name=room_name,
                participant_identity=participant_identity,
                publication_sid=publication_sid,
            )

    def _on_stream_info_cleared(self) -> None:
        self._reset_calling_stream()
        for denoiser in self._denoisers:
            denoiser._on_stream_info_cleared()

    def _on_credentials_updated(self, *, token: str, url: str) -> None:
        for denoiser in self._denoisers:
            denoiser._on_credentials_updated(token=token, url=url)

    def _on_credentials_cleared(self) -> None:
        for denoiser in self._denoisers:
            denoiser._on_credentials_cleared()

    def _close(self) -> None:
        self._reset_calling_stream()
        for denoiser in self._denoisers:
            denoiser._close()


def _get_current_task() -> asyncio.Task[object] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # no event loop is running
        return None
