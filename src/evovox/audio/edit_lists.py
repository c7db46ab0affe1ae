"""Copies MP4 and QuickTime edit lists that cut inside a track, which FFmpeg's muxer cannot write.

The boxes are those of ISO/IEC 14496-12: moov, mvhd, trak, tkhd, edts, elst, mdia and mdhd.
"""

import struct
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import BinaryIO, NamedTuple

from evovox.audio.binary import MP4_BOX_HEADER, read_at

_LARGE_SIZE = struct.Struct(">Q")
_LIST_HEADER = struct.Struct(">B3xI")  # version, entry count
_ENTRIES = (struct.Struct(">Iii"), struct.Struct(">Qqi"))  # by version: duration, media time, rate
_EMPTY_MEDIA_TIME = -1
# By the box's version, the offset of the timescale in mvhd and mdhd, and of the ID in tkhd.
_TIMESCALE_OFFSETS = (12, 20)
_DURATION_OFFSETS = {b"mvhd": (16, 24), b"tkhd": (20, 28)}
_DURATION_FORMATS = (">I", ">Q")


class Edit(NamedTuple):
    """One segment of a track's presentation."""

    duration_s: Fraction
    media_start_s: Fraction | None  # None for an empty segment
    rate: int  # 16.16 fixed point


class _Mp4Box(NamedTuple):
    name: bytes
    start: int
    content_start: int
    stop: int


def read_edit_lists(file: BinaryIO) -> dict[int, list[Edit]]:
    """Read each track's edit list, by track ID. A track without one is omitted."""
    edit_lists = {}
    try:
        movie = _find_box(file, None, b"moov")
        movie_timescale = _read_timescale_field(file, _find_box(file, movie, b"mvhd"))
        tracks = [box for box in _iterate_boxes(file, movie) if box.name == b"trak"]
    except KeyError:  # a compressed or damaged index
        return {}
    for track in tracks:
        try:
            track_id = _read_timescale_field(file, _find_box(file, track, b"tkhd"))
            timescale = _read_timescale_field(file, _find_box(file, track, b"mdia", b"mdhd"))
            box = _find_box(file, track, b"edts", b"elst")
            content = _read_range(file, box.content_start, box.stop)
            version, count = _LIST_HEADER.unpack_from(content)
            entry = _ENTRIES[bool(version)]
            edit_lists[track_id] = [
                Edit(
                    Fraction(duration, movie_timescale),
                    None if start == _EMPTY_MEDIA_TIME else Fraction(start, timescale),
                    rate,
                )
                for duration, start, rate in entry.iter_unpack(
                    content[_LIST_HEADER.size :][: count * entry.size]
                )
            ]
        except (KeyError, struct.error, ZeroDivisionError):  # it has no usable list
            continue
    return edit_lists


def has_inner_cuts(edits: list[Edit]) -> bool:
    """Return whether `edits` present more than one range of the media."""
    return sum(edit.media_start_s is not None for edit in edits) > 1


def write_edit_lists(file: BinaryIO, edit_lists: Mapping[int, list[Edit]]) -> None:
    """Replace edit lists in place, and update the durations that follow from them.

    Args:
        file: An MP4 or QuickTime file that ends with its moov box, so no media data moves.
        edit_lists: The new lists, by the index of the track in the file.
    """
    movie = _find_box(file, None, b"moov")
    movie_header = _find_box(file, movie, b"mvhd")
    movie_timescale = _read_timescale_field(file, movie_header)
    tracks: list[bytes] = []
    durations = []
    other_boxes = []
    for box in _iterate_boxes(file, movie):
        if box.name == b"trak" and (edits := edit_lists.get(len(tracks))):
            durations.append(round(sum(edit.duration_s for edit in edits) * movie_timescale))
            tracks.append(_rebuild_track(file, box, edits, durations[-1], movie_timescale))
        elif box.name == b"trak":
            durations.append(_read_duration(file, _find_box(file, box, b"tkhd")))
            tracks.append(_read_range(file, box.start, box.stop))
        elif box.name != b"mvhd":
            other_boxes.append(_read_range(file, box.start, box.stop))
    header = _replace_duration(file, movie_header, max(durations))
    file.seek(movie.start)
    file.write(_pack_box(b"moov", b"".join([header, *tracks, *other_boxes])))
    file.truncate()


def _rebuild_track(
    file: BinaryIO, track: _Mp4Box, edits: list[Edit], duration: int, movie_timescale: int
) -> bytes:
    timescale = _read_timescale_field(file, _find_box(file, track, b"mdia", b"mdhd"))
    entries = b"".join(
        _ENTRIES[1].pack(
            round(duration_s * movie_timescale),
            _EMPTY_MEDIA_TIME if start_s is None else round(start_s * timescale),
            rate,
        )
        for duration_s, start_s, rate in edits
    )
    boxes = [
        _replace_duration(file, _find_box(file, track, b"tkhd"), duration),
        _pack_box(b"edts", _pack_box(b"elst", _LIST_HEADER.pack(1, len(edits)) + entries)),
    ]
    boxes += [
        _read_range(file, box.start, box.stop)
        for box in _iterate_boxes(file, track)
        if box.name not in (b"tkhd", b"edts")
    ]
    return _pack_box(b"trak", b"".join(boxes))


def _iterate_boxes(file: BinaryIO, parent: _Mp4Box | None) -> Iterator[_Mp4Box]:
    position, stop = (parent.content_start, parent.stop) if parent else (0, file.seek(0, 2))
    while position + MP4_BOX_HEADER.size <= stop:
        size, name = MP4_BOX_HEADER.unpack(read_at(file, position, MP4_BOX_HEADER.size))
        content_start = position + MP4_BOX_HEADER.size
        if size == 1:
            size = int.from_bytes(read_at(file, content_start, _LARGE_SIZE.size))
            content_start += _LARGE_SIZE.size
        box_stop = min(position + size, stop) if size else stop
        if box_stop < content_start:
            return
        yield _Mp4Box(name, position, content_start, box_stop)
        position = box_stop


def _find_box(file: BinaryIO, parent: _Mp4Box | None, name: bytes, *inner_names: bytes) -> _Mp4Box:
    for box in _iterate_boxes(file, parent):
        if box.name == name:
            return _find_box(file, box, *inner_names) if inner_names else box
    raise KeyError(name)


def _read_version(file: BinaryIO, box: _Mp4Box) -> int:
    return int(read_at(file, box.content_start, 1) == b"\1")


def _read_timescale_field(file: BinaryIO, box: _Mp4Box) -> int:
    offset = _TIMESCALE_OFFSETS[_read_version(file, box)]
    return int.from_bytes(read_at(file, box.content_start + offset, 4))


def _locate_duration(file: BinaryIO, box: _Mp4Box) -> tuple[str, int]:
    """Return the field's struct format, and its offset from the box's start."""
    version = _read_version(file, box)
    offset = box.content_start - box.start + _DURATION_OFFSETS[box.name][version]
    return _DURATION_FORMATS[version], offset


def _read_duration(file: BinaryIO, box: _Mp4Box) -> int:
    field_format, offset = _locate_duration(file, box)
    return struct.unpack_from(field_format, _read_range(file, box.start, box.stop), offset)[0]


def _replace_duration(file: BinaryIO, box: _Mp4Box, duration: int) -> bytes:
    field_format, offset = _locate_duration(file, box)
    content = bytearray(_read_range(file, box.start, box.stop))
    struct.pack_into(field_format, content, offset, duration)
    return bytes(content)


def _read_range(file: BinaryIO, start: int, stop: int) -> bytes:
    return read_at(file, start, stop - start)


def _pack_box(name: bytes, content: bytes) -> bytes:
    return MP4_BOX_HEADER.pack(MP4_BOX_HEADER.size + len(content), name) + content
