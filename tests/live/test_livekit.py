"""The LiveKit frame processor."""

import asyncio
import inspect
import sys
from types import ModuleType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from livekit import rtc

from evovox import Expander, InputError
from evovox.audio.pcm import quantise
from evovox.dsp.resampling import resample
from evovox.live.livekit import ExpanderProcessor
from tests.support import compute_high_band_ratio_db


class MockDenoiser(rtc.FrameProcessor[rtc.AudioFrame]):
    """A processor that halves the amplitude and records lifecycle events."""

    enabled = True

    def __init__(self):
        self.events = []

    def _process(self, frame):
        return create_frame(
            np.frombuffer(frame.data, np.int16) // 2, frame.sample_rate, userdata={"speech": 0.9}
        )

    def _on_credentials_updated(self, *, token, url):
        self.events.append(token)

    def _on_stream_info_updated(self, *, room_name, participant_identity, publication_sid):
        self.events.append(room_name)

    def _close(self):
        self.events.append("closed")


def create_frame(samples, rate, channel_count=1, **options):
    return rtc.AudioFrame(
        samples.tobytes(), rate, channel_count, len(samples) // channel_count, **options
    )


def test_audio_stream_output_has_high_band(telephone_speech):
    async def read_stream():
        source = rtc.AudioSource(48000, 1, queue_size_ms=0)
        track = rtc.LocalAudioTrack.create_audio_track("caller", source)
        stream = rtc.AudioStream(track, sample_rate=24000, noise_cancellation=ExpanderProcessor())
        outputs = []
        pcm = quantise(resample(telephone_speech[:24000], 8000, 48000), 16)
        for packet in pcm.reshape(-1, 480):
            await source.capture_frame(create_frame(packet, 48000))
            outputs.append(np.array((await asyncio.wait_for(anext(stream), 10)).frame.data))
        await stream.aclose()
        await source.aclose()
        return np.concatenate(outputs)

    assert compute_high_band_ratio_db(asyncio.run(read_stream()), 24000) > -25


def test_denoiser_runs_first_and_receives_lifecycle_events(telephone_speech):
    pcm, denoiser = quantise(resample(telephone_speech, 8000, 48000), 16), MockDenoiser()
    processor = ExpanderProcessor(denoiser)
    processor._on_credentials_updated(token="token", url="")
    processor._on_stream_info_updated(room_name="room", participant_identity="", publication_sid="")
    frames = [processor._process(create_frame(packet, 48000)) for packet in pcm.reshape(-1, 480)]
    processor._close()
    assert np.array_equal(
        np.concatenate([frame.data for frame in frames]),
        Expander(48000, packet_ms=10).process(pcm // 2),
    )
    assert frames[0].userdata == {"speech": 0.9}
    assert denoiser.events == ["token", "room", "closed"]


def test_native_noise_cancellation_options_are_rejected():
    with pytest.raises(InputError, match="NoiseCancellationOptions"):
        ExpanderProcessor(rtc.NoiseCancellationOptions("module", {}))


def test_cleared_stream_info_discards_the_previous_tracks_samples(telephone_speech):
    processor = ExpanderProcessor()
    processor._process(create_frame(quantise(telephone_speech[:8000], 16), 16000, 2))
    processor._on_stream_info_cleared()
    assert not any(processor._process(create_frame(np.zeros(960, np.int16), 16000, 2)).data)


def test_8_khz_input_passes_through_and_logs_remedy_once(telephone_speech, caplog):
    processor = ExpanderProcessor()
    frame = create_frame(quantise(telephone_speech[4000:4080], 16), 8000)
    assert [processor._process(frame).data for _ in range(3)] == [frame.data] * 3
    assert caplog.text.count("sample_rate=16000") == 1


def test_frames_have_requested_output_rate(telephone_speech):
    pcm, processor = quantise(telephone_speech, 16), ExpanderProcessor(output_rate=48000)
    frames = [processor._process(create_frame(packet, 8000)) for packet in pcm.reshape(-1, 80)]
    assert {(frame.sample_rate, frame.samples_per_channel) for frame in frames} == {(48000, 480)}
    assert np.array_equal(
        np.concatenate([frame.data for frame in frames]),
        Expander(output_rate=48000, packet_ms=10).process(pcm),
    )


def test_bytes_beyond_declared_sample_count_are_ignored():
    frame = rtc.AudioFrame(bytes(2000), 16000, 1, 320)
    assert ExpanderProcessor()._process(frame).samples_per_channel == 320


def process_frame(processor, frame):
    """Apply the processor as `rtc.AudioStream` does."""
    return processor._process(frame) if processor.enabled else frame


@pytest.fixture
def speech_packets(telephone_speech):
    """One second of speech at 16 kHz, shape (100, 160)."""
    return quantise(resample(telephone_speech[4000:12000], 8000, 16000), 16).reshape(-1, 160)


def test_new_stream_info_discards_the_previous_tracks_samples(speech_packets):
    processor = ExpanderProcessor()
    processor._process(create_frame(speech_packets.ravel(), 16000))
    processor._on_stream_info_updated(room_name="r", participant_identity="b", publication_sid="2")
    assert not any(processor._process(rtc.AudioFrame.create(16000, 1, 320)).data)


def test_audio_streams_that_share_a_processor_have_separate_state(speech_packets):
    async def read_streams(processor):
        sources = [rtc.AudioSource(16000, 1, queue_size_ms=0) for _ in range(2)]
        streams = [
            rtc.AudioStream.from_track(
                track=rtc.LocalAudioTrack.create_audio_track("caller", source),
                sample_rate=16000,
                noise_cancellation=processor,
            )
            for source in sources
        ]
        outputs = [], []
        for packet in speech_packets:
            for source, stream, gain, output in zip(sources, streams, (1, 0), outputs, strict=True):
                await source.capture_frame(create_frame(gain * packet, 16000))
                output.extend((await asyncio.wait_for(anext(stream), 10)).frame.data)
        for stream, source in zip(streams, sources, strict=True):
            await stream.aclose()
            await source.aclose()
        return outputs

    processor = ExpanderProcessor()
    speech_output, silent_output = asyncio.run(read_streams(processor))
    assert not any(silent_output)
    assert speech_output == list(Expander(16000, packet_ms=10).process(speech_packets.ravel()))
    assert not processor._expanders


def test_another_tracks_events_do_not_reset_a_stream(speech_packets):
    processor = ExpanderProcessor()

    async def send_events():
        processor._on_stream_info_cleared()
        processor._on_stream_info_updated(room_name="", participant_identity="", publication_sid="")

    async def process_packets():
        output = []
        for packet in speech_packets:
            output.extend(processor._process(create_frame(packet, 16000)).data)
            await asyncio.create_task(send_events())
        return output

    expected = Expander(16000, packet_ms=10).process(speech_packets.ravel())
    assert np.array_equal(asyncio.run(process_packets()), expected)


def test_output_rate_22050_is_rejected():
    with pytest.raises(InputError, match=r"output_rate=22050.*sample_rate=22050"):
        ExpanderProcessor(output_rate=22050)


@settings(max_examples=150)
@given(
    sample_rate=st.sampled_from([8000, 11025, 16000, 22050, 24000, 44100, 48000]),
    output_rate=st.sampled_from([None, 16000, 24000, 32000, 44100, 48000]),
    channel_count=st.integers(1, 2),
    events=st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=2, max_size=8),
)
def test_frames_keep_one_rate_and_their_count_of_10_ms_blocks(
    sample_rate, output_rate, channel_count, events
):
    processor = ExpanderProcessor(output_rate=output_rate)
    expected_rate = output_rate if output_rate and sample_rate % 100 == 0 else sample_rate
    for is_enabled, block_count in events:
        processor.enabled = is_enabled
        frame = rtc.AudioFrame.create(sample_rate, channel_count, sample_rate // 100 * block_count)
        output = process_frame(processor, frame)
        assert (output.sample_rate, output.num_channels) == (expected_rate, channel_count)
        assert output.samples_per_channel == expected_rate // 100 * block_count


@given(st.lists(st.integers(0, 500), max_size=10), st.integers(1, 2))
def test_frames_of_any_size_match_expander_output(telephone_speech, sizes, channel_count):
    pcm, processor = quantise(telephone_speech[:8000], 16), ExpanderProcessor(output_rate=44100)
    frames = [
        processor._process(create_frame(packet.repeat(channel_count), 8000, channel_count))
        for packet in np.split(pcm, np.cumsum([123, *sizes]))
    ]
    expected = Expander(output_rate=44100).process(pcm).repeat(channel_count)
    assert {frame.sample_rate for frame in frames} == {44100}
    assert b"".join(frame.data for frame in frames) == expected.tobytes()


def test_disabled_processor_with_an_output_rate_only_resamples(telephone_speech):
    pcm = quantise(telephone_speech[:8000], 16)
    processor = ExpanderProcessor(MockDenoiser(), output_rate=16000)
    reference = Expander(packet_ms=10)
    for is_enabled, packet in zip([False, True, False, True], np.split(pcm, 4), strict=True):
        processor.enabled = is_enabled
        reference.strength = float(is_enabled)
        expected = reference.process(packet // 2 if is_enabled else packet)
        assert np.array_equal(process_frame(processor, create_frame(packet, 8000)).data, expected)


def test_disabled_processor_bypasses_frames_and_discards_delayed_samples(speech_packets):
    processor, frame = ExpanderProcessor(), create_frame(speech_packets.ravel(), 16000)
    processor._process(frame)
    processor.enabled = False
    assert not processor.enabled
    assert processor._process(frame) is frame
    processor.enabled = True
    assert not any(processor._process(rtc.AudioFrame.create(16000, 1, 320)).data)


@pytest.mark.parametrize("sample_rate", [8000, 24000])
def test_livekit_agents_stream_keeps_its_sample_rate(monkeypatch, caplog, sample_rate):
    processor = ExpanderProcessor(output_rate=48000)
    monkeypatch.setitem(sys.modules, "livekit.agents", ModuleType("livekit.agents"))
    frames = [processor._process(rtc.AudioFrame.create(sample_rate, 1, 240)) for _ in range(3)]
    assert {frame.sample_rate for frame in frames} == {sample_rate}
    assert caplog.text.count("Set sample_rate=48000") == 1


def test_importing_livekit_agents_midstream_does_not_change_the_rate(monkeypatch):
    processor, frame = ExpanderProcessor(output_rate=48000), rtc.AudioFrame.create(8000, 1, 80)
    processor._process(frame)
    monkeypatch.setitem(sys.modules, "livekit.agents", ModuleType("livekit.agents"))
    processor._on_stream_info_cleared()
    assert processor._process(frame).sample_rate == 48000


def test_processor_overrides_every_hook_of_livekits_base_class():
    for name, hook in inspect.getmembers(rtc.FrameProcessor, inspect.isfunction):
        if not name.startswith("__"):
            actual = inspect.signature(vars(ExpanderProcessor)[name])
            assert list(actual.parameters) == list(inspect.signature(hook).parameters)
