"""The writable formats, and the codec settings that best preserve a track in each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import av

from evovox.audio.formats import ENCODINGS, HEADERLESS_EXTENSIONS
from evovox.audio.layouts import MAX_CODEC_CHANNELS, get_channel_options, select_layout
from evovox.audio.pcm import SampleFormat
from evovox.audio.tracks import TrackInfo
from evovox.errors import InputError


@dataclass(frozen=True)
class OutputFormat:
    """A writable container and its codecs. `pcm_le` and `pcm_be` denote PCM of any bit depth.

    Attributes:
        muxer: FFmpeg's name for the container.
        lossless_source_codec: The default codec for a lossless source.
        lossy_source_codec: The default codec for a lossy source.
        retained_codecs: Source codecs that are used for re-encoding instead of the default.
        supports_tracks: Whether it holds several audio tracks.
        supports_video: Whether it holds video and subtitles.
        supports_cover_stream: Whether it holds cover art as a video stream.
        options: Muxer options.
        copied_codecs: Lossy codecs whose packets are copied if the track is unchanged.
        fallback_codecs: Codecs for a channel layout that the default codec cannot preserve.
    """

    muxer: str
    lossless_source_codec: str
    lossy_source_codec: str
    retained_codecs: tuple[str, ...] = ()
    supports_tracks: bool = False
    supports_video: bool = False
    supports_cover_stream: bool = True
    options: dict[str, str] = field(default_factory=dict)
    copied_codecs: tuple[str, ...] = ()
    fallback_codecs: tuple[str, ...] = ()


_MP4_RETAINED_CODECS = ("alac", "ac3", "eac3", "flac", "opus", "mp3")
_MP4_COPIED_CODECS = ("aac", "ac3", "eac3", "opus", "mp3", "mp2", "dts")
_MP4_OPTIONS = {"movflags": "+faststart"}
_MP4 = OutputFormat(
    "mp4",
    "aac",
    "aac",
    _MP4_RETAINED_CODECS,
    supports_tracks=True,
    supports_video=True,
    options=_MP4_OPTIONS,
    copied_codecs=_MP4_COPIED_CODECS,
    fallback_codecs=("alac", "flac"),
)
_M4A = OutputFormat(
    "mp4",
    "aac",
    "aac",
    ("alac",),
    supports_tracks=True,
    options=_MP4_OPTIONS | {"brand": "M4A "},
    copied_codecs=("aac", "ac3", "eac3"),
    fallback_codecs=("alac", "flac"),
)
_MOV = OutputFormat(
    "mov",
    "pcm_le",
    "aac",
    ("alac", "ac3"),
    supports_tracks=True,
    supports_video=True,
    supports_cover_stream=False,
    options=_MP4_OPTIONS,
    copied_codecs=("aac", "ac3", "eac3", "mp3", "mp2"),
    fallback_codecs=("pcm_le",),
)
_MKV = OutputFormat(
    "matroska",
    "flac",
    "opus",
    (*_MP4_RETAINED_CODECS, "aac", "pcm_le"),
    supports_tracks=True,
    supports_video=True,
    copied_codecs=(*_MP4_COPIED_CODECS, "vorbis"),
    fallback_codecs=("flac", "pcm_le"),
)
_WEBM = OutputFormat(
    "webm",
    "opus",
    "opus",
    supports_tracks=True,
    supports_video=True,
    supports_cover_stream=False,
    copied_codecs=("opus", "vorbis"),
)
_WAV = OutputFormat(
    "wav", "pcm_le", "pcm_le", supports_cover_stream=False, options={"rf64": "auto"}
)
_AIFF = OutputFormat("aiff", "pcm_be", "pcm_be", supports_cover_stream=False)
_CONTAINER_FORMATS = {
    ".wav": _WAV,
    ".flac": OutputFormat("flac", "flac", "flac"),
    ".mp3": OutputFormat("mp3", "mp3", "mp3", copied_codecs=("mp3",)),
    ".m4a": _M4A,
    ".m4b": _M4A,
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": _MOV,
    ".mkv": _MKV,
    ".mka": _MKV,
    ".webm": _WEBM,
    ".aiff": _AIFF,
    ".aif": _AIFF,
    ".opus": OutputFormat("opus", "opus", "opus", copied_codecs=("opus",)),
    ".ogg": OutputFormat("ogg", "opus", "opus", copied_codecs=("opus", "vorbis", "speex")),
}
_HEADERLESS_ENCODINGS = {".raw": "s16le", ".pcm": "s16le"} | {
    suffix: name
    for suffix, (name, _) in HEADERLESS_EXTENSIONS.items()
    if name in ("s16le", "mulaw", "alaw")
}
_ENCODER_NAMES = {"mp3": "libmp3lame", "opus": "libopus"}

_SUPPORTED_RATES = {
    "mp3": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000),
    "aac": (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000),
    "opus": (8000, 12000, 16000, 24000, 48000),
    "ac3": (32000, 44100, 48000),
    "eac3": (32000, 44100, 48000),
}
_SUPPORTED_BIT_RATES_KBPS = {
    "mp3": (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    "ac3": (96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 576, 640),
}
_MIN_MPEG_1_RATE = 32000
_MAX_MPEG_2_BIT_RATE_KBPS = 160
_BIT_RATE_TOLERANCE = 0.995  # a supported bit rate may be slightly below the requested one
# The minimum for a lossy source, the value for a lossless source, and the useful maximum.
_BITS_PER_SAMPLE = {"mp3": (1.3, 2.9, 10), "aac": (1.45, 2.7, 6), "opus": (1, 2, 5.3)}
_BITS_PER_SAMPLE |= dict.fromkeys(["ac3", "eac3"], (2, 3, 10))
_MIN_NOMINAL_RATE = 32000  # below it, a codec needs more bits per sample
_OPUS_NOMINAL_RATE = 48000
_LOSSY_CODECS = (
    *_BITS_PER_SAMPLE,
    *("vorbis", "mp2", "wmav1", "wmav2", "wmapro", "speex", "amr_nb", "amr_wb", "dts"),
)
_TRANSCODING_MARGIN = 1.15


@dataclass(frozen=True)
class CodecSettings:
    """The settings of one track's encoder.

    Attributes:
        encoder: FFmpeg's encoder name.
        rate: The encoded sample rate in Hz.
        layout: FFmpeg's name for the channel layout.
        sample_format: The format of the encoder's input.
        bit_rate: In bits per second, or None for PCM, G.711 and lossless codecs.
        options: Encoder options.
    """

    encoder: str
    rate: int
    layout: str
    sample_format: SampleFormat
    bit_rate: int | None = None
    options: dict[str, str] = field(default_factory=dict)

    @property
    def codec(self) -> str:
        """FFmpeg's canonical codec name."""
        return av.Codec(self.encoder, "w").canonical_name

    @property
    def is_lossless(self) -> bool:
        """Whether the encoder preserves samples in `sample_format` exactly."""
        return self.bit_rate is None and not self.encoder.endswith("law")


def has_container_format(path: Path) -> bool:
    """Return whether the extension of `path` is a writable format that stores its sample rate."""
    return path.suffix.lower() in _CONTAINER_FORMATS


def get_output_format(path: Path) -> OutputFormat:
    """Return the format that the extension of `path` selects.

    Raises:
        InputError: No writable format has that extension.
    """
    suffix = path.suffix.lower()
    if suffix in _CONTAINER_FORMATS:
        return _CONTAINER_FORMATS[suffix]
    if name := _HEADERLESS_ENCODINGS.get(suffix):
        codec = ENCODINGS[name].codec
        return OutputFormat(name, codec, codec, supports_cover_stream=False)
    raise InputError(
        f"{path}: the extension selects the output format, and {suffix!r} is not supported. Use "
        ".wav, .flac, .mp3, .m4a, .mp4, .mov, .mkv, .webm, .aiff, .opus or .raw."
    )


def select_codec_settings(path: Path, track: TrackInfo, rate: int) -> CodecSettings:
    """Select the encoder settings that best preserve a track.

    Args:
        path: The output file, whose extension selects the format.
        track: The source track.
        rate: The sample rate in Hz of the samples to encode, which can differ from the source's.

    Raises:
        InputError: The format does not support the rate, the channel count or the layout.
    """
    suffix = path.suffix.lower()
    _, implied_rate = HEADERLESS_EXTENSIONS.get(suffix, (None, None))
    if implied_rate and (rate, track.channel_count) != (implied_rate, 1):
        raise InputError(
            f"{path}: {suffix} means one channel at {implied_rate} Hz, and the output has "
            f"{track.channel_count} at {rate} Hz. Use .wav, or .raw for samples without a header."
        )
    codec, layout = _select_codec(path, track)
    if codec in ("pcm_le", "pcm_be"):
        encoder = f"pcm_{track.sample_format}{codec.removeprefix('pcm_')}"
        return CodecSettings(encoder, rate, layout, track.sample_format)
    if codec in ("flac", "alac"):
        return CodecSettings(codec, rate, layout, "s16" if track.sample_format == "s16" else "s24")
    if codec not in _BITS_PER_SAMPLE:
        return CodecSettings(codec, rate, layout, "s16")
    encoded_rate = _round_up_to_choice(rate, _SUPPORTED_RATES[codec])
    bit_rate = _select_bit_rate(codec, track, encoded_rate)
    encoder = _ENCODER_NAMES.get(codec, codec)
    options = get_channel_options(codec, layout)
    return CodecSettings(encoder, encoded_rate, layout, "f32", bit_rate, options)


def _select_codec(path: Path, track: TrackInfo) -> tuple[str, str]:
    """Return the format's first codec that preserves every channel, and the layout for it."""
    output_format = get_output_format(path)
    source_codec = "pcm_le" if track.codec.startswith("pcm_") else track.codec
    codecs = [source_codec] if source_codec in output_format.retained_codecs else []
    if track.codec in _LOSSY_CODECS:
        codecs.append(output_format.lossy_source_codec)
    else:
        codecs.append(output_format.lossless_source_codec)
    codecs += output_format.fallback_codecs
    for codec in codecs:
        if layout := select_layout(track, codec, output_format.muxer):
            return codec, layout
    max_count = max(MAX_CODEC_CHANNELS.get(codec, track.channel_count) for codec in codecs)
    if track.channel_count > max_count:
        raise InputError(
            f"{path}: {path.suffix} holds {max_count} channels at most, and the output has "
            f"{track.channel_count}. Use .wav."
        )
    raise InputError(
        f"{path}: {path.suffix} cannot keep every channel of the layout {track.layout} in its "
        "position and at full bandwidth. Use .wav, or .mov for a video."
    )


def _select_bit_rate(codec: str, track: TrackInfo, rate: int) -> int:
    """Return at least the source's bit rate, and more if the sample rate has increased."""
    min_bits, lossless_source_bits, max_bits = _BITS_PER_SAMPLE[codec]
    is_lossy = track.codec in _LOSSY_CODECS
    coded_rate = _OPUS_NOMINAL_RATE if codec == "opus" else rate
    samples_per_s = max(coded_rate, _MIN_NOMINAL_RATE) * track.channel_count
    bit_rate = samples_per_s * (min_bits if is_lossy else lossless_source_bits)
    if is_lossy and track.bit_rate:
        bandwidth_factor = max(rate / track.rate, 1) ** 0.5
        margin = 1 if codec == track.codec != "aac" else _TRANSCODING_MARGIN
        bit_rate = max(bit_rate, track.bit_rate * bandwidth_factor * margin)
    bit_rate = min(bit_rate, max_bits * track.channel_count * coded_rate)
    if codec not in _SUPPORTED_BIT_RATES_KBPS:
        return round(bit_rate)
    choices = [1000 * kbps for kbps in _SUPPORTED_BIT_RATES_KBPS[codec]]
    if codec == "mp3" and rate < _MIN_MPEG_1_RATE:
        choices = [choice for choice in choices if choice <= 1000 * _MAX_MPEG_2_BIT_RATE_KBPS]
    return _round_up_to_choice(_BIT_RATE_TOLERANCE * bit_rate, choices)


def _round_up_to_choice(value: float, choices: Sequence[int]) -> int:
    """Return the first of the ascending `choices` that is at least `value`, or else the last."""
    return next((choice for choice in choices if choice >= value), choices[-1])
