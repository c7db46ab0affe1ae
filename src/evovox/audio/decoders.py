"""Selects a stream's decoder, correcting FFmpeg's wrong choices, and decodes its packets."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

import av

from evovox.arrays import Array
from evovox.audio.binary import read_at
from evovox.audio.g72x import G721_WAV_TAG
from evovox.audio.parts import FilePart
from evovox.audio.timestamps import Gap, TimedItem
from evovox.errors import InputError

DAMAGE_WARNING = "damaged or cut short"
NO_DECODER_WARNING = "track {track_number} has a codec with no decoder, and was left out"
MAX_PADDING_S = 0.3  # that a block codec can add to its last block
_NMS_ADPCM_WAV_TAG = 0x38  # FFmpeg misidentifies it as AMR
_NMS_ADPCM_BIT_DEPTHS = range(2, 5)
_AMR_FRAME_S = 0.02
_MAX_AMR_SILENCE_FRAME_SIZE = 6
_FRAME_HEADER_SIZE = 7
# The bits of a frame header that encode the sample rate and the channel layout.
_FORMAT_MASKS = {
    **dict.fromkeys(["mp2", "mp3"], 0x00_18_0C_C0_00_00_00),
    "aac": 0x00_00_3D_C0_00_00_00,
    "ac3": 0x00_00_00_00_C0_00_E0,
    "eac3": 0x00_00_00_00_CF_00_00,
}
_MIN_RUN_LENGTH = 8  # a shorter run of packets with the same format counts as damage


class PacketDecoder:
    """A decoder that replaces each undecodable packet by a gap of the same duration.

    Args:
        stream: The PyAV stream that the packets belong to.
        decoder: Its codec context, as from `select_decoder`.
    """

    def __init__(self, stream: Any, decoder: Any) -> None:
        self._decoder = decoder
        self._time_base_s = float(stream.time_base)
        self._last_duration_s = 0.0

    def decode_packet(self, packet: Any) -> Iterator[TimedItem]:
        """Yield the frames of `packet`, or one `Gap`. A `packet` of None flushes the decoder."""
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            gap = self._conceal_packet(packet)
            yield TimedItem(gap, gap.duration_s, None)
            return
        for frame in frames:
            self._last_duration_s = frame.samples / frame.sample_rate
            timestamp_s = None if frame.pts is None else frame.pts * self._time_base_s
            yield TimedItem(frame, self._last_duration_s, timestamp_s)

    def _conceal_packet(self, packet: Any) -> Gap:
        if packet and packet.size <= _MAX_AMR_SILENCE_FRAME_SIZE and "amr" in self._decoder.name:
            return Gap(_AMR_FRAME_S)  # FFmpeg's AMR decoders reject valid silence frames
        if packet and packet.duration:
            return Gap(packet.duration * self._time_base_s, is_damage=True)
        return Gap(self._last_duration_s, is_damage=True)


def get_min_packet_size(codec: str) -> int:
    """Return the size in bytes below which a packet of `codec` contains no audio."""
    return 2 if codec == "gsm_ms" else 1  # its odd block size can leave a padding byte


def trim_padding(blocks: Iterator[Array], frame_count: int, rate: int) -> Iterator[Array]:
    """Remove a codec's padding after the stated length.

    Args:
        blocks: (frames, channels) samples.
        frame_count: The stated length. It is ignored if more than `MAX_PADDING_S` follows.
        rate: The sample rate in Hz.
    """
    position = 0
    excess_blocks = []
    for block in blocks:
        size = max(frame_count - position, 0)
        position += len(block)
        yield block[:size]
        if len(block) > size:
            excess_blocks.append(block[size:])
        if position - frame_count > MAX_PADDING_S * rate:
            yield from excess_blocks
            yield from blocks


def select_decoder(part: FilePart, stream: Any) -> Any:
    """Return the PyAV codec context that decodes `stream` of `part`, or None if there is none.

    Raises:
        InputError: FFmpeg would decode the stream to noise.
    """
    context = stream.codec_context
    demuxer = stream.container.format.name
    if context is not None and not context.sample_rate and demuxer == "mpegts":
        return _probe_late_stream(part, stream.index)
    if context is None or not context.sample_rate or not context.layout.nb_channels:
        return None
    if wav_format := part.wav and part.wav.format:
        if wav_format.tag == _NMS_ADPCM_WAV_TAG and wav_format.bit_depth in _NMS_ADPCM_BIT_DEPTHS:
            raise InputError(
                "its codec is NMS ADPCM, which FFmpeg cannot decode. Convert it with "
                "sndfile-convert."
            )
        if wav_format.tag == G721_WAV_TAG:  # FFmpeg assumes the opposite bit order
            return _open_decoder("g726le", context, bits_per_coded_sample=str(wav_format.bit_depth))
    if part.codec:
        return _open_decoder(part.codec, context)
    if read_at(part.file, part.start, 4) == b"RIFX":
        if not context.name.startswith("pcm_"):
            raise InputError(
                f"it is a big-endian WAV in {context.name}, which FFmpeg cannot decode"
            )
        if context.name.endswith("le"):
            return _open_decoder(f"{context.name.removesuffix('le')}be", context)
    if context.name == "alac" and demuxer == "caf" and not context.is_open:
        # The last packet encodes its length, and libsndfile's CAF also declares it as padded.
        context.options = {"flags2": "+skip_manual"}
    return context


def scan_formats(stream: Any) -> Iterator[Any]:
    """Yield a decoder for each rate and layout that the frames of an open `stream` declare.

    MPEG audio, ADTS and AC-3 can change both in any frame: files are concatenated, and broadcasts
    switch between stereo and 5.1. For other codecs, nothing is yielded or read.
    """
    context = stream.codec_context
    codec = context.codec.canonical_name
    is_adts = stream.container.format.name in ("aac", "mpegts")
    if codec not in _FORMAT_MASKS or (codec == "aac" and not is_adts):
        return

    def get_format_bits(packet: Any) -> int:
        return int.from_bytes(bytes(packet)[:_FRAME_HEADER_SIZE]) & _FORMAT_MASKS[codec]

    known_formats = set()
    with suppress(av.FFmpegError):  # the track reports damage when it is decoded
        for format_bits, run in groupby(stream.container.demux(stream), get_format_bits):
            packets = [] if format_bits in known_formats else list(islice(run, _MIN_RUN_LENGTH))
            if len(packets) < _MIN_RUN_LENGTH:
                continue
            decoder: Any = av.CodecContext.create(context.name, "r")
            with suppress(av.FFmpegError):
                if [frame for packet in packets for frame in decoder.decode(packet)]:
                    known_formats.add(format_bits)
                    yield decoder


def _probe_late_stream(part: FilePart, index: int) -> Any:
    """A transport stream's header has no audio parameters, and FFmpeg probes only its start."""
    with part.open() as container:
        template = next(scan_formats(container.streams[index]), None)
        return _open_decoder(template.name, template) if template else None


def _open_decoder(codec: str, template: Any, **options: str) -> Any:
    decoder: Any = av.CodecContext.create(codec, "r")
    decoder.sample_rate = template.sample_rate
    decoder.layout = template.layout
    decoder.options = options
    decoder.open()
    return decoder
