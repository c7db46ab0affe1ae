"""Encodes the blocks of one track to packets."""

from fractions import Fraction
from typing import Any

import av
import lameenc
import numpy as np
import soxr

from evovox.arrays import Array
from evovox.audio.output_formats import CodecSettings
from evovox.audio.packets import SKIP_SAMPLES, set_side_data
from evovox.audio.pcm import to_sample_format
from evovox.audio.tracks import AudioTrack

_FFMPEG_SAMPLE_FORMATS = {"s16": "s16", "s24": "s32", "s32": "s32", "f32": "flt", "f64": "dbl"}
_MP3_DELAY_SAMPLES = 1105  # of the encoder and the decoder together
_LAME_QUALITY = 3  # LAME's default


class TrackEncoder:
    """An encoder for one track. Call `add_stream`, `set_start_time`, `encode_block` and `flush`.

    Args:
        settings: The codec and its parameters.
        rate: The sample rate of the blocks in Hz. They are resampled to `settings.rate`.
        channel_count: The number of channels of the blocks.
        source: The track that the blocks derive from. The silence that pads it to the length of
            the file's other tracks is not encoded.

    Attributes:
        stream: The PyAV output stream, after `add_stream`.
    """

    def __init__(
        self, settings: CodecSettings, rate: int, channel_count: int, source: AudioTrack | None
    ) -> None:
        self.channel_count = channel_count
        self._settings = settings
        self._rate = rate
        self._source = source
        self._input_frame_count = 0
        self._next_pts = 0  # in samples at `settings.rate`
        self._resampler = None
        if settings.rate != rate:
            self._resampler = soxr.ResampleStream(rate, settings.rate, channel_count, quality="VHQ")
        self._frame_format = _FFMPEG_SAMPLE_FORMATS[settings.sample_format]

    def add_stream(self, output: Any) -> Any:
        """Add the track's stream to the PyAV container `output`, and return it."""
        settings = self._settings
        supported_formats = av.Codec(settings.encoder, "w").audio_formats or ()
        is_packed = any(entry.name == self._frame_format for entry in supported_formats)
        self.stream = output.add_stream(
            settings.encoder,
            settings.rate,
            settings.options,
            layout=settings.layout,
            format=self._frame_format if is_packed else f"{self._frame_format}p",
        )
        if settings.bit_rate:
            self.stream.codec_context.bit_rate = settings.bit_rate
        return self.stream

    def set_start_time(self, start_s: float) -> None:
        """Set the timestamp of the first sample."""
        self._next_pts = round(start_s * self._settings.rate)

    def encode_block(self, block: Array) -> list[Any]:
        """Encode (frames, channel_count) int16 or float samples, and return the ready packets."""
        source = self._source
        if source and source.has_ended:
            frame_count = round(source.frame_count * self._rate / source.info.rate)
            block = block[: max(frame_count - self._input_frame_count, 0)]
        self._input_frame_count += len(block)
        if self._resampler:
            block = self._resampler.resample_chunk(to_sample_format(block, "f32"))
        return self._encode_samples(block)

    def flush(self) -> list[Any]:
        """Return the remaining packets."""
        tail = np.zeros((0, self.channel_count), np.float32)
        if self._resampler:
            tail = self._resampler.resample_chunk(tail, last=True)
        return self._encode_samples(tail) + self._flush_codec()

    def _flush_codec(self) -> list[Any]:
        return self.stream.encode(None)

    def _encode_samples(self, block: Array) -> list[Any]:
        if not len(block):
            return []
        samples = to_sample_format(block, self._settings.sample_format).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(samples, self._frame_format, self._settings.layout)
        frame.sample_rate = self._settings.rate
        frame.time_base = Fraction(1, self._settings.rate)
        frame.pts = self._next_pts
        self._next_pts += len(block)
        return self.stream.encode(frame)


class _Mp3Encoder(TrackEncoder):
    """Uses lameenc: PyAV's LAME takes twice as long, and fails to flush at high bit rates."""

    def add_stream(self, output: Any) -> Any:
        self._lame = lameenc.Encoder()
        self._lame.set_bit_rate((self._settings.bit_rate or 0) // 1000)
        self._lame.set_in_sample_rate(self._settings.rate)
        self._lame.set_out_sample_rate(self._settings.rate)
        self._lame.set_channels(self.channel_count)
        self._lame.set_quality(_LAME_QUALITY)
        self._lame.silence()
        self._parser: Any = av.CodecContext.create("mp3", "r")
        self._packet_count = 0
        return super().add_stream(output)

    def set_start_time(self, start_s: float) -> None:
        super().set_start_time(start_s)
        self._first_pts = self._next_pts - _MP3_DELAY_SAMPLES

    def _encode_samples(self, block: Array) -> list[Any]:
        self._next_pts += len(block)
        data = bytes(self._lame.encode(to_sample_format(block, "s16").tobytes()))
        return self._set_timestamps(self._parser.parse(data) if data else [])

    def _flush_codec(self) -> list[Any]:
        packets = self._parser.parse(bytes(self._lame.flush())) + self._parser.parse()
        packets = [
            packet for packet in self._set_timestamps(packets) if packet.pts < self._next_pts
        ]
        last_packet = packets[-1]
        self._set_skip_samples(last_packet, last_packet.pts + last_packet.duration - self._next_pts)
        return packets

    def _set_timestamps(self, packets: list[Any]) -> list[Any]:
        frame_size = self.stream.codec_context.frame_size
        for packet in packets:
            packet.stream = self.stream
            packet.time_base = Fraction(1, self._settings.rate)
            packet.pts = packet.dts = self._first_pts + self._packet_count * frame_size
            packet.duration = frame_size
            packet.is_keyframe = True
            if not self._packet_count:
                self._set_skip_samples(packet, 0)
            self._packet_count += 1
        return packets

    def _set_skip_samples(self, packet: Any, padding_samples: int) -> None:
        """The muxer derives the codec delay and the exact length from this side data."""
        delay_samples = _MP3_DELAY_SAMPLES if packet.pts == self._first_pts else 0
        set_side_data(packet, "skip_samples", SKIP_SAMPLES.pack(delay_samples, padding_samples))


def get_encoder_class(settings: CodecSettings) -> type[TrackEncoder]:
    """Return the class that encodes with `settings`."""
    return _Mp3Encoder if settings.encoder == "libmp3lame" else TrackEncoder
