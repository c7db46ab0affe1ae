"""Classifies a file by its first bytes: an audio container, text or another file type."""

import codecs
import io
import re
from itertools import islice

import av

SNIFF_SIZE = 8192
SIGNATURE_SIZE = 12
# Only self-contained formats. Playlists and scripts, which refer to other files, are excluded.
_DEMUXERS = (
    "wav,w64,aiff,au,caf,nistsphere,voc,ircam,sox,flac,wv,ape,tta,amr,qcp,dss,ilbc,"
    "mp3,aac,ac3,eac3,ogg,matroska,mov,asf,avi,flv,mpegts"
)
_SIGNATURE = re.compile(
    rb"RIF[FX]|RF64|BW64|riff\x2e\x91|FORM|\.snd|dns\.|NIST_1A|fLaC|OggS|#!AM|#!iLBC|caff|wvpk"
    rb"|MAC |TTA1|\.SoX|Creative Voi|ID3[\x02-\x04]\x00|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|FLV\x01"
    rb"|\x64\xa3[\x01-\x04]\x00|[\x02\x03]dss|....(ftyp|moov|mdat|wide|free)",
    re.DOTALL,
)
_SYNC_WORD = re.compile(rb"\xff[\xe2-\xe5\xf0-\xf5\xf8-\xfd]|\x0b\x77|\x47\x40")
_SYNC_WORD_DEMUXERS = "mp3,aac,ac3,eac3,mpegts"
_PROBE_FRAME_COUNT = 3
_NON_AUDIO_SIGNATURES = (
    *(b"TAG", b"APETAGEX", b"PK\x03\x04", b"\x1f\x8b\x08", b"\x89PNG", b"\xff\xd8\xff"),
    *(codecs.BOM_UTF16_LE + b"<", codecs.BOM_UTF16_LE + b"{", "<?x".encode("utf-16-le")),
)
_MIN_DISTINCT_CHARACTERS = 4
_MAX_UNPRINTABLE_FRACTION = 0.04


def get_whitelist_options(demuxers: str | None = None) -> dict[str, str]:
    """Return FFmpeg options under which a file's content cannot open another file or a URL.

    Args:
        demuxers: The comma-separated formats to allow. None allows all self-contained ones.
    """
    return {"protocol_whitelist": "none", "format_whitelist": demuxers or _DEMUXERS}


def has_signature(head: bytes) -> bool:
    """Return whether `head` starts with the magic bytes of an audio or video container."""
    return bool(_SIGNATURE.match(head))


def has_sync_word(head: bytes) -> bool:
    """Return whether `head` starts like MPEG audio, ADTS, AC-3 or MPEG-TS. Samples can, too."""
    return bool(_SYNC_WORD.match(head))


def has_non_audio_signature(head: bytes) -> bool:
    """Return whether `head` starts a tag, an archive, an image, or UTF-16 XML or JSON."""
    return head.startswith(_NON_AUDIO_SIGNATURES)


def is_container(head: bytes) -> bool:
    """Return whether a file's first `SNIFF_SIZE` bytes have a signature or decodable frames."""
    if has_signature(head) or not has_sync_word(head.lstrip(b"\0")):
        return has_signature(head)
    options = get_whitelist_options(_SYNC_WORD_DEMUXERS)
    try:
        with av.open(io.BytesIO(head), "r", options=options) as container:
            if container.format.name == "mpegts":
                return True
            return len(list(islice(container.decode(audio=0), _PROBE_FRAME_COUNT))) > 1
    except (av.FFmpegError, OSError, IndexError):
        return False


def is_text(head: bytes) -> bool:
    """Return whether `head` is UTF-8 text.

    Encoded silence can be printable too, but has few distinct characters and no separators.
    """
    text = head.strip(b"\0").decode(errors="replace")
    unprintable_count = sum(
        char == "\N{REPLACEMENT CHARACTER}" or not (char.isprintable() or char.isspace())
        for char in text
    )
    return (
        any(separator in text for separator in ' \n<"=,')
        and len(set(text)) >= _MIN_DISTINCT_CHARACTERS
        and unprintable_count <= _MAX_UNPRINTABLE_FRACTION * len(text)
    )
