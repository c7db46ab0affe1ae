"""The pipecat audio filter and frame processor."""

import asyncio
import base64
import gc
import json
import socket
from contextlib import asynccontextmanager

import numpy as np
import pytest
from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.frames.frames import (
    ClientConnectedFrame,
    FilterEnableFrame,
    FilterUpdateSettingsFrame,
    InputAudioRawFrame,
    StartFrame,
    UserAudioRawFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.serializers.twilio import TwilioFrameSerializer
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.websocket import server
from pipecat.workers.runner import WorkerRunner
from websockets.asyncio.client import connect

from evovox import Expander
from evovox.audio.pcm import quantise
from evovox.audio.writing import write_audio
from evovox.dsp.resampling import resample
from evovox.live.pipecat import ExpanderFilter, ExpanderProcessor
from tests.support import compute_high_band_ratio_db


class AudioRecorder(FrameProcessor):
    def __init__(self):
        super().__init__()
        self.audio = b""
        self.duration_s = 0

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            self.audio += frame.audio
            self.duration_s += frame.num_frames / frame.sample_rate
        await self.push_frame(frame, direction)


async def stream_through_pipeline(mulaw, audio_filter, rate, *processors):
    """Send `mulaw` from a mock of Twilio to pipecat's WebSocket transport, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serializer = TwilioFrameSerializer(
        "MZ0", params=TwilioFrameSerializer.InputParams(auto_hang_up=False)
    )
    params = server.SingleClientWebsocketServerParams(
        audio_in_enabled=True, audio_in_filter=audio_filter, serializer=serializer
    )
    transport = server.SingleClientWebsocketServerTransport(params, "127.0.0.1", port)
    recorder = AudioRecorder()
    pipeline = Pipeline([transport.input(), *processors, recorder])
    worker = PipelineWorker(
        pipeline, params=PipelineParams(audio_in_sample_rate=rate), enable_rtvi=False
    )
    ready_event = asyncio.Event()
    transport.add_event_handler("on_websocket_ready", lambda _: ready_event.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    runner_task = asyncio.create_task(runner.run())
    async with asyncio.timeout(60):
        await ready_event.wait()
        async with connect(f"ws://127.0.0.1:{port}", proxy=None) as twilio:
            for start in range(0, len(mulaw), 160):
                payload = base64.b64encode(mulaw[start : start + 160]).decode()
                await twilio.send(json.dumps({"event": "media", "media": {"payload": payload}}))
            while recorder.duration_s < len(mulaw) / 8000 - 0.3:
                await asyncio.sleep(0.01)
        await worker.cancel()
        await runner_task
    return np.frombuffer(recorder.audio, np.int16)


@pytest.mark.parametrize("rate", [16000, 24000])
def test_filter_adds_high_band_behind_twilio_serializer(tmp_path, telephone_speech, rate):
    write_audio(tmp_path / "speech.ul", telephone_speech, 8000)
    mulaw = (tmp_path / "speech.ul").read_bytes()
    unfiltered_output = asyncio.run(stream_through_pipeline(mulaw, None, rate))
    filtered_output = asyncio.run(stream_through_pipeline(mulaw, ExpanderFilter(), rate))
    assert compute_high_band_ratio_db(unfiltered_output, rate) < -60
    assert compute_high_band_ratio_db(filtered_output, rate) > -25


def test_processor_upsamples_8_khz_pipeline(tmp_path, telephone_speech):
    write_audio(tmp_path / "speech.ul", telephone_speech, 8000)
    mulaw, processor = (tmp_path / "speech.ul").read_bytes(), ExpanderProcessor(output_rate=48000)
    output = asyncio.run(stream_through_pipeline(mulaw, None, 8000, processor))
    assert len(output) / 48000 == pytest.approx(len(telephone_speech) / 8000, abs=0.31)
    assert compute_high_band_ratio_db(output, 48000) > -25


def apply_filter(samples, rate, *control_frames, **options):
    async def collect_output():
        audio_filter = ExpanderFilter(**options)
        await audio_filter.start(rate)
        for control_frame in control_frames:
            await audio_filter.process_frame(control_frame)
        return np.frombuffer(await audio_filter.filter(samples.tobytes()), np.int16)

    return asyncio.run(collect_output())


@pytest.fixture(scope="module")
def pcm(telephone_speech):
    return quantise(resample(telephone_speech, 8000, 16000), 16)


def test_disabled_filter_only_delays(pcm):
    assert np.array_equal(apply_filter(pcm, 16000, FilterEnableFrame(False))[160:], pcm[:-160])


def test_strength_update_applies_after_reenabling(pcm):
    expected = Expander(16000, strength=0.5, packet_ms=10).process(pcm)
    control_frames = (
        FilterEnableFrame(False),
        FilterUpdateSettingsFrame({"strength": 0.5}),
        FilterEnableFrame(True),
    )
    assert np.array_equal(apply_filter(pcm, 16000, *control_frames), expected)


def test_filter_expands_each_channel(pcm):
    expected = Expander(16000, strength=0.5, packet_ms=10).process(pcm)
    actual = apply_filter(pcm.repeat(2), 16000, strength=0.5, channels=2)
    assert np.array_equal(actual, expected.repeat(2))


def test_8_khz_input_passes_through_and_logs_remedy(telephone_speech, caplog):
    expected = quantise(telephone_speech, 16)
    assert np.array_equal(apply_filter(expected, 8000), expected)
    assert "audio_in_sample_rate=16000" in caplog.text


class InputTransport(BaseInputTransport):
    """pipecat's input transport, for frames that are queued on the pipeline."""

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)


class ChainedFilter(BaseAudioFilter):
    """A user's filter that delegates to another."""

    def __init__(self, inner_filter):
        self.inner_filter = inner_filter

    async def start(self, sample_rate):
        await self.inner_filter.start(sample_rate)

    async def stop(self):
        await self.inner_filter.stop()

    async def process_frame(self, frame):
        await self.inner_filter.process_frame(frame)

    async def filter(self, audio):
        return await self.inner_filter.filter(bytes(bytearray(audio)))


def create_transport(audio_filter):
    return InputTransport(TransportParams(audio_in_enabled=True, audio_in_filter=audio_filter))


ADAPTER_FACTORIES = {
    "processor": ExpanderProcessor,
    "filter": lambda: create_transport(ExpanderFilter()),
    "chained filter": lambda: create_transport(ChainedFilter(ExpanderFilter())),
}


@pytest.fixture(params=ADAPTER_FACTORIES)
def adapter(request):
    return ADAPTER_FACTORIES[request.param]()


@pytest.fixture
def speech_packets(telephone_speech):
    """0.4 s of speech at 16 kHz, shape (20, 320)."""
    return quantise(resample(telephone_speech[4000:7200], 8000, 16000), 16).reshape(-1, 320)


@asynccontextmanager
async def run_pipeline(adapter):
    """Yield a function that sends a frame through `adapter` and returns the output's samples."""
    outputs, sink = asyncio.Queue(), AudioRecorder()

    @sink.event_handler("on_after_process_frame")
    def collect_frame(_, frame):
        if isinstance(frame, InputAudioRawFrame | ClientConnectedFrame | StartFrame):
            outputs.put_nowait(frame)

    async def send_frame(frame):
        await worker.queue_frame(frame)
        return np.frombuffer(getattr(await outputs.get(), "audio", b""), np.int16)

    params = PipelineParams(audio_in_sample_rate=16000)
    worker = PipelineWorker(Pipeline([adapter, sink]), params=params, enable_rtvi=False)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    runner_task = asyncio.create_task(runner.run())
    try:
        async with asyncio.timeout(60):
            await outputs.get()
            yield send_frame
    finally:
        await worker.cancel()
        await runner_task


def send_frames(adapter, frames):
    async def collect_output():
        async with run_pipeline(adapter) as send_frame:
            return [await send_frame(frame) for frame in frames]

    return asyncio.run(collect_output())


def create_frame(samples, user_id=None, source=None, sample_rate=16000, channel_count=1):
    arguments = samples.tobytes(), sample_rate, channel_count
    if user_id is None:
        frame = InputAudioRawFrame(*arguments)
    else:
        frame = UserAudioRawFrame(*arguments, user_id=user_id)
    frame.transport_source = source
    return frame


def expand_packets(packets):
    return Expander(16000, packet_ms=10).process(packets.ravel())


def test_interleaved_streams_have_separate_state(adapter, speech_packets):
    silent_streams = [
        {"user_id": "b"},
        {"user_id": "a", "source": "screenAudio"},
        {"user_id": "a", "sample_rate": 32000},
        {"user_id": "a", "channel_count": 2},
        {},
    ]
    frames = []
    for packet in speech_packets:
        frames.append(create_frame(packet, "a"))
        frames += [create_frame(0 * packet, **stream) for stream in silent_streams]
    outputs = send_frames(adapter, frames)
    speech_slice = slice(None, None, 1 + len(silent_streams))
    assert np.array_equal(np.concatenate(outputs[speech_slice]), expand_packets(speech_packets))
    del outputs[speech_slice]
    assert not np.concatenate(outputs).any()


def test_filter_uses_the_format_that_each_frame_declares(speech_packets):
    frames = [create_frame(packet.repeat(2), "a", None, 32000, 2) for packet in speech_packets]
    outputs = send_frames(create_transport(ExpanderFilter()), frames)
    expected = Expander(32000, packet_ms=10).process(speech_packets.ravel())
    assert np.array_equal(np.concatenate(outputs), expected.repeat(2))


def test_client_connection_resets_only_streams_without_a_user_id(adapter, speech_packets):
    packet = speech_packets.ravel()
    frames = [create_frame(packet), create_frame(packet, "a"), ClientConnectedFrame()]
    frames += [create_frame(0 * packet), create_frame(packet, "a")]
    *_, new_client_output, user_output = send_frames(adapter, frames)
    assert not new_client_output.any()
    assert np.array_equal(user_output, expand_packets(np.tile(packet, 2))[len(packet) :])


def test_inactive_streams_are_evicted_and_active_streams_are_kept(
    monkeypatch, adapter, speech_packets
):
    def count_expanders():
        gc.collect()
        return sum(type(instance) is Expander for instance in gc.get_objects())

    async def collect_output():
        async with run_pipeline(adapter) as send_frame:
            initial_count, outputs = count_expanders(), []
            for index, packet in enumerate(speech_packets):
                outputs.append(await send_frame(create_frame(packet, "active")))
                await send_frame(create_frame(packet, f"user {index}"))
            assert count_expanders() - initial_count <= 4
            return np.concatenate(outputs)

    monkeypatch.setattr("evovox.live.pipecat._MAX_STREAM_COUNT", 4)
    assert np.array_equal(asyncio.run(collect_output()), expand_packets(speech_packets))


def test_transports_that_share_a_filter_have_separate_state(speech_packets):
    async def collect_output():
        audio_filter, outputs = ExpanderFilter(), []
        async with run_pipeline(create_transport(audio_filter)) as send_speech:
            async with run_pipeline(create_transport(audio_filter)) as send_silence:
                for packet in speech_packets[:10]:
                    outputs.append(await send_speech(create_frame(packet)))
                    assert not (await send_silence(create_frame(0 * packet))).any()
            outputs += [await send_speech(create_frame(packet)) for packet in speech_packets[10:]]
        return np.concatenate(outputs)

    assert np.array_equal(asyncio.run(collect_output()), expand_packets(speech_packets))


def test_disabling_the_filter_applies_to_existing_and_new_streams(speech_packets):
    async def collect_output():
        audio_filter = ExpanderFilter(cutoff=3400)
        async with run_pipeline(create_transport(audio_filter)) as send_frame:
            await send_frame(create_frame(0 * packet, "existing"))
            await audio_filter.process_frame(FilterEnableFrame(False))
            return [await send_frame(create_frame(packet, user)) for user in ("existing", "new")]

    packet = speech_packets.ravel()
    for output in asyncio.run(collect_output()):
        assert np.array_equal(output[160:], packet[:-160])
