"""Reads the headers that state where a stream's audio ends and its codec's padding begins."""

import re

from evovox.audio.binary import ID3_HEADER_SIZE, MP4_BOX_HEADER, parse_id3_size
from evovox.audio.pipes import PipeReader

_MAX_PEEK_SIZE = 1 << 24
# The first MP3 frame, with a Xing header that has all four of its fields and a LAME extension.
_LAME_HEADER = re.compile(
    rb"\xff(?P<version>[\xe2\xe3\xf2\xf3\xfa\xfb]).{11,36}?(?:Xing|Info)\0\0\0\x0f"
    rb"(?P<frame_count>.{4}).{108}(?:LAME|Lavf|Lavc).{17}(?P<padding>.{3})",
    re.DOTALL,
)
_MAX_LAME_HEADER_SIZE = 182
_MPEG_1_FLAG = 0x08
_MPEG_1_FRAME_SAMPLES = 1152  # half as many in MPEG 2 and 2.5
_PADDING_FIELD_RANGE = 1 << 12


def peek_id3_size(pipe: PipeReader) -> int:
    """Return the size in bytes of the ID3v2 tag at the start of `pipe`, or 0."""
    return min(parse_id3_size(pipe.peek(ID3_HEADER_SIZE)), _MAX_PEEK_SIZE)


def peek_mp3_sample_count(pipe: PipeReader) -> int | None:
    """Return the samples per channel that a LAME header states. FFmpeg ignores them on a pipe."""
    match = _LAME_HEADER.match(pipe.peek(_MAX_LAME_HEADER_SIZE, peek_id3_size(pipe)))
    if not match:
        return None
    frame_samples = _MPEG_1_FRAME_SAMPLES // (1 if match["version"][0] & _MPEG_1_FLAG else 2)
    delay, padding = divmod(int.from_bytes(match["padding"], "big"), _PADDING_FIELD_RANGE)
    return max(int.from_bytes(match["frame_count"], "big") * frame_samples - delay - padding, 0)


def peek_mp4_index(pipe: PipeReader) -> bytes | None:
    """Return the `moov` box, if it precedes the samples."""
    position = 0
    while len(header := pipe.peek(MP4_BOX_HEADER.size, position)) == MP4_BOX_HEADER.size:
        size, box_type = MP4_BOX_HEADER.unpack(header)
        if box_type == b"mdat" or not MP4_BOX_HEADER.size <= size < _MAX_PEEK_SIZE - position:
            break
        if box_type == b"moov":
            return pipe.peek(size, position)
        position += size
    return None
