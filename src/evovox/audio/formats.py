"""Format limits, file extensions, and the encodings of headerless audio."""

from dataclasses import dataclass
from pathlib import Path

from evovox.errors import InputError, make_unknown_name_error

MAX_CHANNEL_COUNT = 32
MIN_RATE = 4000
MAX_RATE = 192_000


@dataclass(frozen=True)
class RawEncoding:
    """The parameters with which FFmpeg reads one headerless encoding.

    Attributes:
        demuxer: FFmpeg's name for the headerless stream.
        codec: FFmpeg's codec name.
        fixed_rate: The sample rate in Hz, if the codec supports only one.
        code_bits: G.726's bits per sample, which set its bit rate.
    """

    demuxer: str
    codec: str
    fixed_rate: int | None = None
    code_bits: int | None = None


_G726_ENCODINGS = {
    f"{name}-{8 * bits}": RawEncoding(name, name, 8000, bits)
    for name in ("g726", "g726le")
    for bits in (2, 3, 4, 5)
}
ENCODINGS = {
    "s16le": RawEncoding("s16le", "pcm_s16le"),
    "s16be": RawEncoding("s16be", "pcm_s16be"),
    "f32le": RawEncoding("f32le", "pcm_f32le"),
    "u8": RawEncoding("u8", "pcm_u8"),
    "mulaw": RawEncoding("mulaw", "pcm_mulaw"),
    "alaw": RawEncoding("alaw", "pcm_alaw"),
    "vox": RawEncoding("u8", "adpcm_ima_oki"),
    "gsm": RawEncoding("gsm", "gsm", 8000),
    "g722": RawEncoding("g722", "g722", 16000),
    "g723": RawEncoding("g723_1", "g723_1", 8000),
    "g729": RawEncoding("g729", "g729", 8000),
    **_G726_ENCODINGS,
}
_ENCODING_ALIASES = {
    **dict.fromkeys(["ulaw", "u-law", "mu-law", "pcmu"], "mulaw"),
    **dict.fromkeys(["a-law", "pcma"], "alaw"),
    **{"s16": "s16le", "g726": "g726-32", "g726le": "g726le-32"},
}

_SIGNED_LINEAR_RATES = {"": 8000, "12": 12000, "16": 16000, "24": 24000, "32": 32000}
_SIGNED_LINEAR_RATES |= {"44": 44100, "48": 48000, "96": 96000, "192": 192000}
# The encoding and the sample rate that sox, Asterisk and FreeSWITCH mean by each extension.
HEADERLESS_EXTENSIONS = {
    **dict.fromkeys([".ul", ".ulaw", ".mulaw", ".mu", ".ulw", ".pcmu"], ("mulaw", 8000)),
    **dict.fromkeys([".al", ".alaw", ".alw", ".pcma"], ("alaw", 8000)),
    **{f".sln{name}": ("s16le", rate) for name, rate in _SIGNED_LINEAR_RATES.items()},
    **{f".r{khz}": ("s16le", 1000 * khz) for khz in (8, 16, 24, 32)},
    ".slin": ("s16le", 8000),
    ".gsm": ("gsm", 8000),
    ".g722": ("g722", 16000),
    ".g723": ("g723", 8000),
    ".g729": ("g729", 8000),
}
# For these extensions, tools disagree on the encoding, the bit order or the sample rate.
_AMBIGUOUS_EXTENSIONS = (".raw", ".pcm", ".vox", ".g726", ".g726le", ".s16", ".sw", ".l16")
_CANDIDATE_ENCODINGS = {suffix: ["s16le", "s16be"] for suffix in (".s16", ".sw", ".l16")}
_CANDIDATE_ENCODINGS[".vox"] = ["vox"]
_CONTAINER_EXTENSIONS = {
    *(".wav", ".wav49", ".wave", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".au", ".snd"),
    *(".caf", ".sph", ".nist", ".voc", ".sox", ".flac", ".wv", ".ape", ".tta"),
    *(".amr", ".awb", ".3gp", ".3ga", ".qcp", ".dss", ".lbc", ".mp2", ".mp3", ".aac", ".ac3"),
    *(".m4a", ".m4b", ".ogg", ".oga", ".opus", ".spx", ".mka", ".wma"),
    *(".mp4", ".mov", ".mkv", ".webm", ".wmv", ".m4v", ".avi", ".flv", ".mts"),
}


def check_format_limits(rate: int, channel_count: int) -> None:
    """Raise InputError unless `rate` is 4000 to 192000 Hz and `channel_count` is 1 to 32."""
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"a rate of {rate} Hz is outside the range {MIN_RATE} to {MAX_RATE} Hz")
    if not 1 <= channel_count <= MAX_CHANNEL_COUNT:
        raise InputError(f"{channel_count} channels are outside the range 1 to {MAX_CHANNEL_COUNT}")


def resolve_encoding_name(alias: str) -> str:
    """Return the key in `ENCODINGS` for a case-insensitive name or alias, such as `PCMU`.

    Raises:
        InputError: The encoding is unknown.
    """
    name = _ENCODING_ALIASES.get(alias.lower(), alias.lower())
    if name not in ENCODINGS:
        raise make_unknown_name_error("encoding", alias, ENCODINGS)
    return name


# The repr is hashed into the output manifest, so the class name and the field names are stored.
@dataclass(frozen=True)
class RawFormat:
    """The user's description of headerless audio. It does not apply to a file with a header.

    Attributes:
        encoding: A key of `ENCODINGS` or an alias. None infers it from the file's extension.
        rate: The sample rate, 4000 to 192000 Hz. None infers it from the codec or the extension.
        channels: The number of interleaved channels, 1 to 32.
    """

    encoding: str | None = None
    rate: int | None = None
    channels: int = 1

    def __post_init__(self) -> None:
        check_format_limits(MIN_RATE if self.rate is None else self.rate, self.channels)
        if self.encoding is not None:
            resolve_encoding_name(self.encoding)

    @property
    def specified_options(self) -> str:
        """The command-line options that differ from their defaults, joined for a message."""
        values = {"--encoding": self.encoding, "--rate": self.rate, "--channels": self.channels - 1}
        return " and ".join(option for option, value in values.items() if value)

    def resolve_encoding(self, path: Path) -> tuple[RawEncoding, int]:
        """Return the encoding and the sample rate in Hz of the headerless file at `path`.

        Raises:
            InputError: Neither this format nor the extension determines both.
        """
        default_name, default_rate = HEADERLESS_EXTENSIONS.get(path.suffix.lower(), (None, None))
        name = resolve_encoding_name(self.encoding) if self.encoding else default_name
        rate = name and (ENCODINGS[name].fixed_rate or self.rate or default_rate)
        if not name or not rate:
            raise InputError(
                "it has no header, and its extension does not determine its format. Specify "
                "--encoding (such as s16le, mulaw, alaw, vox, g726-32 or g726le-32) and --rate."
            )
        return ENCODINGS[name], rate


def list_candidate_encodings(path: Path) -> list[str]:
    """List the encodings that the extension of `path` can mean, the most likely first.

    The list is empty if the extension does not restrict the encoding.
    """
    suffix = path.suffix.lower()
    if suffix in HEADERLESS_EXTENSIONS:
        return [HEADERLESS_EXTENSIONS[suffix][0]]
    if suffix.startswith(".g726"):
        bit_rate_kbps = suffix.partition("-")[2]
        names = [name for name in ("g726le-32", *_G726_ENCODINGS) if name.endswith(bit_rate_kbps)]
        return names or list(_G726_ENCODINGS)
    return _CANDIDATE_ENCODINGS.get(suffix, [])


def has_headerless_extension(path: Path) -> bool:
    """Return whether the extension of `path` denotes audio without a header."""
    suffix = path.suffix.lower()
    return suffix in HEADERLESS_EXTENSIONS or suffix.split("-")[0] in _AMBIGUOUS_EXTENSIONS


def has_audio_extension(path: Path) -> bool:
    """Return whether the extension of `path` denotes audio, with or without a header."""
    return path.suffix.lower() in _CONTAINER_EXTENSIONS or has_headerless_extension(path)
