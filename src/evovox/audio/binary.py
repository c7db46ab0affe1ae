"""Random access to bytes, and the binary headers that the file and pipe parsers share."""

import struct
from typing import BinaryIO

# Magic, data offset, data size, encoding, rate and channel count.
AU_HEADER = struct.Struct(">4s5I")
MP4_BOX_HEADER = struct.Struct(">I4s")  # total size and type
OGG_SIGNATURE = b"OggS"
OGG_PAGE_HEADER = struct.Struct("<4sxB20xB")  # signature, flags and segment count
OGG_FIRST_PAGE_FLAG = 2
ID3_HEADER_SIZE = 10


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Seek to `offset` and read at most `size` bytes."""
    file.seek(offset)
    return file.read(size)


def parse_id3_size(head: bytes) -> int:
    """Return the total size in bytes of the ID3v2 tag at the start of `head`, or 0."""
    if not head.startswith(b"ID3"):
        return 0
    digits = reversed(head[:ID3_HEADER_SIZE][-4:])  # a synchsafe integer: 7 bits per byte
    return ID3_HEADER_SIZE + sum((digit & 0x7F) << 7 * index for index, digit in enumerate(digits))
