"""Converts tags, chapters and cover art to the conventions of WAV, AIFF, FLAC and Ogg."""

import base64
import os
import re
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from evovox.audio.binary import parse_id3_size, read_at
from evovox.audio.parts import FilePart
from evovox.audio.riff import CHUNK_HEADER

Tags = dict[str, str]

# These tags describe one file's encoding, and would be wrong in another file.
_TECHNICAL_TAG = re.compile(
    r"encoder|encoder_options|major_brand|minor_version|compatible_brands|duration|handler_name"
    r"|vendor_id|itunsmpb|tlen|(_statistics_.*|bps|number_of_.*)(-...)?|waveformatextensible_.*",
    re.IGNORECASE,
)
# FFmpeg reads the fields of a Broadcast WAV as the keys, and writes them from the values.
_BROADCAST_TAG_NAMES = {
    "comment": "description",
    "encoded_by": "originator",
    "date": "origination_date",
    "creation_time": "origination_time",
}
_INFO_TAG_NAMES = {"title", "artist", "album", "genre", "date", "comment", "copyright", "track"}
# These chunks are regenerated, or describe only the source's samples and layout.
_UNCOPIED_CHUNKS = {b"fmt ", b"data", b"fact", b"ds64", b"JUNK", b"junk", b"FLLR", b"PAD ", b"PEAK"}
_UNCOPIED_CHUNKS |= {b"bext", b"cue ", b"LIST", b"levl", b"minf", b"elm1"}
_RATE_INDEPENDENT_CHUNKS = (b"id3 ", b"ID3 ", b"DISP")
_MAX_CHUNK_SIZE = 1 << 26
_RF64_SIZE_OFFSET = len(b"RF64....WAVEds64....")
_FRONT_COVER_TYPE = 3


@dataclass(frozen=True)
class Chapter:
    """A chapter's time range in the output, and its tags."""

    start_s: float
    end_s: float
    tags: Tags

    @property
    def title(self) -> str:
        """The title, or an empty string."""
        return self.tags.get("title", "")


@dataclass(frozen=True)
class CoverArt:
    """An image file's bytes, and its MIME type."""

    content: bytes
    mime_type: str


def select_portable_tags(tags: Mapping[str, str]) -> Tags:
    """Return `tags` without the empty ones and those that describe the source's encoding."""
    return {
        name: value
        for name, value in tags.items()
        if value and not _TECHNICAL_TAG.fullmatch(name) and (name, value) != ("language", "und")
    }


def rescale_time_reference(tags: Tags, rate: int, new_rate: int) -> Tags:
    """Convert `time_reference`, a sample count since midnight, from `rate` to `new_rate` Hz."""
    return {
        name: str(round(int(value) * new_rate / rate))
        if name.lower() == "time_reference" and value.isdecimal()
        else value
        for name, value in tags.items()
    }


def get_broadcast_tags(tags: Tags) -> Tags:
    """Return the tags from which FFmpeg writes a `bext` chunk, or none without a time reference."""
    tags = {name.lower(): value for name, value in tags.items()}
    if "time_reference" not in tags:
        return {}
    return tags | {key: tags[name] for name, key in _BROADCAST_TAG_NAMES.items() if name in tags}


def is_storable_in_wav(tags: Tags) -> bool:
    """Return whether a WAV's `INFO` or `bext` chunk holds `tags`, so that it needs no ID3 tag."""
    return bool(get_broadcast_tags(tags)) or {name.lower() for name in tags} <= _INFO_TAG_NAMES


def create_chapter_comments(chapters: Iterable[Chapter]) -> Tags:
    """Encode `chapters` as Vorbis comments, for FLAC and Ogg."""
    comments = {}
    for index, chapter in enumerate(chapters):
        minutes, milliseconds = divmod(round(1000 * chapter.start_s), 60_000)
        timestamp = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        comments[f"CHAPTER{index:03}"] = timestamp
        comments[f"CHAPTER{index:03}NAME"] = chapter.title
    return comments


def create_cover_comment(cover: CoverArt) -> Tags:
    """Encode `cover` for Ogg: a FLAC picture block without a description or dimensions."""
    mime_type = cover.mime_type.encode()
    header = struct.pack(
        f">II{len(mime_type)}s20xI",
        _FRONT_COVER_TYPE,
        len(mime_type),
        mime_type,
        len(cover.content),
    )
    return {"METADATA_BLOCK_PICTURE": base64.b64encode(header + cover.content).decode()}


def create_marker_chunks(chapters: list[Chapter], rate: int) -> bytes:
    """Encode `chapters` as the cue points and labels of a WAV at `rate` Hz."""
    if not chapters:
        return b""
    cue_points = b""
    labels = b""
    for number, chapter in enumerate(chapters, 1):
        frame_index = round(chapter.start_s * rate) % 2**32
        cue_points += struct.pack("<II4s8xI", number, frame_index, b"data", frame_index)
        title = chapter.title.encode(errors="surrogateescape")
        labels += _pack_chunk(b"labl", struct.pack("<I", number) + title + b"\0")
    cue_chunk = _pack_chunk(b"cue ", struct.pack("<I", len(chapters)) + cue_points)
    return cue_chunk + _pack_chunk(b"LIST", b"adtl" + labels)


def read_extra_chunks(
    part: FilePart, is_output_wav: bool, is_same_rate: bool
) -> tuple[bytes, list[str]]:
    """Read the chunks of a WAV that FFmpeg does not write.

    Args:
        part: The source. One that is not a WAV has no such chunks.
        is_output_wav: Whether the output can hold chunks.
        is_same_rate: Whether the output has the source's sample rate. Unknown chunks are dropped
            otherwise, because they may contain sample positions.

    Returns:
        The chunks to append to the output, and descriptions of the dropped ones.
    """
    chunks = b""
    dropped_items = []
    for chunk in part.wav.chunks if part.wav else ():
        is_rate_independent = chunk.name in _RATE_INDEPENDENT_CHUNKS
        if chunk.name in _UNCOPIED_CHUNKS or (is_rate_independent and not is_output_wav):
            continue
        if is_output_wav and (is_same_rate or is_rate_independent) and chunk.size < _MAX_CHUNK_SIZE:
            chunks += _pack_chunk(chunk.name, read_at(part.file, chunk.start, chunk.size))
        else:
            dropped_items.append(f"the {chunk.name.decode('latin-1').strip()} chunk")
    return chunks, dropped_items


def extract_id3_chunk(mp3: bytes, is_aiff: bool) -> bytes:
    """Return the ID3v2 tag at the start of the file `mp3`, as a WAV or AIFF chunk."""
    tag = mp3[: parse_id3_size(mp3)]
    tag += bytes(len(tag) % 2)
    return b"ID3 " + struct.pack(">I", len(tag)) + tag if is_aiff else _pack_chunk(b"id3 ", tag)


def append_chunks(file: BinaryIO, chunks: bytes) -> None:
    """Append `chunks` to an open WAV, RF64 or AIFF file, and update the size in its header."""
    size = file.seek(0, os.SEEK_END) + len(chunks) - CHUNK_HEADER.size
    file.write(chunks)
    if size_format := {b"RIFF": "<I", b"FORM": ">I"}.get(read_at(file, 0, 4)):
        file.write(struct.pack(size_format, size))
    else:
        file.seek(_RF64_SIZE_OFFSET)
        file.write(struct.pack("<Q", size))


def _pack_chunk(name: bytes, content: bytes) -> bytes:
    return CHUNK_HEADER.pack(name, len(content)) + content + bytes(len(content) % 2)
