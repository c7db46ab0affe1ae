"""evovox in pipecat, as an audio filter or as a processor (extra `pipecat`)."""

import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from evovox.bandwidth.channel import validate_strength
from evovox.bandwidth.model_file import ModelSource, load_model
from evovox.dsp.rates import WIDEBAND_RATE
from evovox.errors import InputError, require_extra
from evovox.live.frames import SAMPLE_BYTES, FrameExpander, logger

with require_extra("pipecat"):
    from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
    from pipecat.frames.frames import (
        ClientConnectedFrame,
        FilterControlFrame,
        FilterEnableFrame,
        FilterUpdateSettingsFrame,
        Frame,
        InputAudioRawFrame,
    )
    from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
    from pipecat.transports import base_input

_RATE_HINT = (
    "Set audio_in_sample_rate=16000 in PipelineParams and wherever the transport sets a rate, or "
    "replace the filter with ExpanderProcessor(output_rate=16000)."
)
# pipecat sends no frame when a user leaves, so the least recently used stream is evicted.
_MAX_STREAM_COUNT = 256
_INPUT_TRANSPORT_GLOBALS = vars(base_input)
# user_id, transport_source, sample_rate, num_channels. A NamedTuple is slower to construct.
_StreamKey: TypeAlias = tuple[str | None, str | None, int, int]


class _StreamExpanders:
    """One `FrameExpander` for each of the audio streams that a transport interleaves."""

    def __init__(self, create_expander: Callable[[], FrameExpander]) -> None:
        self._create_expander = create_expander
        self._expanders: OrderedDict[_StreamKey, FrameExpander] = OrderedDict()

    def get_expander(self, frame: InputAudioRawFrame) -> FrameExpander:
        """Return the expander of the frame's stream, prepared for the frame's format."""
        user_id = getattr(frame, "user_id", None)
        key = user_id, frame.transport_source, frame.sample_rate, frame.num_channels
        if expander := self._expanders.get(key):
            self._expanders.move_to_end(key)
            return expander
        if len(self._expanders) == _MAX_STREAM_COUNT:
            self._expanders.popitem(last=False)
        expander = self._expanders[key] = self._create_expander()
        expander.set_format(frame.sample_rate, frame.num_channels)
        return expander

    def set_strength(self, strength: float) -> None:
        """Set the strength of all existing streams."""
        for expander in self._expanders.values():
            expander.set_strength(strength)

    def handle_connection(self, _source: FrameProcessor, frame: Frame) -> None:
        """Discard the streams without a `user_id` when a client connects.

        A WebSocket server passes successive clients through one pipeline, without identifiers.
        """
        if isinstance(frame, ClientConnectedFrame):
            for key in list(self._expanders):
                user_id, *_ = key
                if not user_id:
                    del self._expanders[key]


def _get_transport_locals() -> dict[str, Any]:
    """Return the local variables of the `BaseInputTransport` method that awaits the caller.

    pipecat passes a filter only the bytes of each frame, although it interleaves the frames of all
    users. The transport (`self`) and the `frame` are available only on the call stack.

    Returns:
        The variables by name, or an empty dictionary if no input transport is in the await chain.
    """
    caller = sys._getframe(1).f_back  # the frame that awaits the filter's method
    while caller and caller.f_code.co_flags & inspect.CO_COROUTINE:
        if caller.f_globals is _INPUT_TRANSPORT_GLOBALS:
            return caller.f_locals
        caller = caller.f_back
    return {}


class ExpanderFilter(BaseAudioFilter):
    """Expand a transport's audio without changing its sample rate, as its `audio_in_filter`.

    Each transport, user, audio source and format has separate state. `FilterEnableFrame` enables
    or disables the filter, and `FilterUpdateSettingsFrame` can set "strength". For `model`,
    `strength`, `force` and `cutoff`, see `Expander`.

    Args:
        channels: The channel count of audio that does not come from an input transport. An input
            transport's frames declare their own.

    Raises:
        InputError: An option is invalid.
    """

    def __init__(
        self,
        *,
        model: ModelSource = "default",
        strength: float = 1.0,
        force: bool = False,
        cutoff: float | None = None,
        channels: int = 1,
    ) -> None:
        self._expander_factory = partial(
            FrameExpander,
            _RATE_HINT,
            load_model(model),
            force=force,
            output_rate=None,
            cutoff=cutoff,
        )
        self._strength = strength
        self._channel_count = channels
        self._is_enabled = True
        self._default_expander = self._create_expander()  # for callers other than input transports
        self._transport_streams: WeakKeyDictionary[FrameProcessor, _StreamExpanders] = (
            WeakKeyDictionary()
        )

    def _get_effective_strength(self) -> float:
        # A disabled filter adds nothing but keeps its delay, so that toggling does not click.
        return self._strength if self._is_enabled else 0

    def _create_expander(self) -> FrameExpander:
        return self._expander_factory(strength=self._get_effective_strength())

    def _get_streams(self, transport: FrameProcessor) -> _StreamExpanders:
        streams = self._transport_streams.get(transport)
        if streams is None:
            streams = self._transport_streams[transport] = _StreamExpanders(self._create_expander)
            transport.add_event_handler("on_before_push_frame", streams.handle_connection)
        return streams

    async def start(self, sample_rate: int) -> None:
        """Prepare for audio at `sample_rate` Hz."""
        if transport := _get_transport_locals().get("self"):
            # Packs the model, and logs an unsupported sample_rate, before the first frame.
            empty_frame = InputAudioRawFrame(b"", sample_rate, self._channel_count)
            self._get_streams(transport).get_expander(empty_frame)
        else:
            self._default_expander.set_format(sample_rate, self._channel_count)

    async def stop(self) -> None:
        """Discard the state of the calling transport's streams."""
        transport = _get_transport_locals().get("self")
        if transport is None:
            self._default_expander.reset()
        elif streams := self._transport_streams.pop(transport, None):
            transport.remove_event_handler("on_before_push_frame", streams.handle_connection)

    async def process_frame(self, frame: FilterControlFrame) -> None:
        """Apply a control `frame` to all streams. An invalid strength is logged and ignored."""
        if isinstance(frame, FilterEnableFrame):
            self._is_enabled = frame.enable
        elif isinstance(frame, FilterUpdateSettingsFrame):
            try:
                self._strength = validate_strength(frame.settings.get("strength", self._strength))
            except InputError as error:
                logger.error("evovox keeps its strength. %s", error)
        self._default_expander.set_strength(self._get_effective_strength())
        for streams in self._transport_streams.values():
            streams.set_strength(self._get_effective_strength())

    async def filter(self, audio: bytes) -> bytes:
        """Return the expansion of `audio`, which is interleaved 16-bit PCM."""
        if variables := _get_transport_locals():
            streams = self._get_streams(variables["self"])
            return streams.get_expander(variables["frame"]).process(audio)
        return self._default_expander.process(audio)


class ExpanderProcessor(FrameProcessor):
    """Expand the input audio frames that travel downstream in a pipeline.

    Each user, audio source and format has separate state. For `model`, `strength`, `force` and
    `cutoff`, see `Expander`.

    Args:
        output_rate: The sample rate of the expanded frames in Hz.

    Raises:
        InputError: An option is invalid.
    """

    def __init__(
        self,
        *,
        output_rate: int = WIDEBAND_RATE,
        model: ModelSource = "default",
        strength: float = 1.0,
        force: bool = False,
        cutoff: float | None = None,
    ) -> None:
        super().__init__()
        create_expander = partial(
            FrameExpander, _RATE_HINT, load_model(model), strength, force, output_rate, cutoff
        )
        create_expander()  # validates the options and loads the kernels
        self._streams = _StreamExpanders(create_expander)

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        """Push `frame` on in `direction`, expanded in place if it is downstream input audio."""
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame) and direction == FrameDirection.DOWNSTREAM:
            expander = self._streams.get_expander(frame)
            frame.sample_rate = expander.set_format(frame.sample_rate, frame.num_channels)
            frame.audio = expander.process(frame.audio)
            frame.num_frames = len(frame.audio) // (SAMPLE_BYTES * max(frame.num_channels, 1))
        else:
            self._streams.handle_connection(self, frame)
        await self.push_frame(frame, direction)
