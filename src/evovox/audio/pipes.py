"""A buffered reader for pipes, which returns bytes as they arrive and supports look-ahead."""

import io
import tempfile
from collections.abc import Callable, Iterator
from typing import BinaryIO

from evovox.arrays import Array
from evovox.audio import sniffing
from evovox.audio.formats import RawFormat
from evovox.audio.sample_codecs import create_sample_decoder
from evovox.errors import InputError

_MAX_PACKET_SIZE = 1 << 16
_SNIFF_INCREMENT = 2048


class PipeReader:
    """A reader for a pipe that carries headerless samples or a file with its header.

    The constructor blocks until enough bytes have arrived to distinguish the two.

    Args:
        stream: The pipe.
        expects_samples: Whether the user specified an encoding. Only a container's signature then
            counts as a header, and an MPEG, ADTS or AC-3 sync word does not.
        on_read: Receives every byte of `stream` once, in order.

    Attributes:
        has_header: Whether the pipe starts with a container.

    Raises:
        InputError: The pipe is empty.
    """

    def __init__(
        self,
        stream: io.BufferedIOBase,
        expects_samples: bool,
        on_read: Callable[[bytes], object] = lambda data: None,
    ) -> None:
        self._stream = stream
        self._on_read = on_read
        self._buffer = bytearray()
        head = self.peek(sniffing.SIGNATURE_SIZE)
        if not head:
            raise InputError("No audio came through the pipe.")
        self.has_header = sniffing.is_container(bytes(self._buffer))
        # Quiet mu-law often resembles an MP3 sync word, and sniffing would delay a live call.
        if sniffing.has_sync_word(head) and not expects_samples and not self.has_header:
            sizes = range(_SNIFF_INCREMENT, sniffing.SNIFF_SIZE + 1, _SNIFF_INCREMENT)
            self.has_header = any(sniffing.is_container(self.peek(size)) for size in sizes)

    def peek(self, size: int, offset: int = 0) -> bytes:
        """Wait for `size` bytes at `offset`, and return them unconsumed, or fewer at the end."""
        while len(self._buffer) < offset + size and (data := self._receive_packet()):
            self._buffer += data
        return bytes(self._buffer[offset : offset + size])

    def read(self, max_size: int = _MAX_PACKET_SIZE) -> bytes:
        """Consume 1 to `max_size` bytes, waiting only if none is buffered, or none at the end."""
        self.peek(1)
        data = bytes(self._buffer[: min(max_size, _MAX_PACKET_SIZE)])
        del self._buffer[: len(data)]
        return data

    def unread(self, data: bytes) -> None:
        """Prepend `data` to the unconsumed bytes."""
        self._buffer[:0] = data

    def skip(self, size: int) -> None:
        """Consume `size` bytes, or fewer at the end."""
        while size > 0 and (data := self.read(size)):
            size -= len(data)

    def skip_to_end(self) -> int:
        """Consume the remaining bytes, and return their number."""
        return sum(map(len, iter(self.read, b"")))

    def read_raw_blocks(self, raw: RawFormat) -> Iterator[Array]:
        """Decode headerless samples as they arrive.

        Args:
            raw: The channel count and the encoding, which defaults to s16le.

        Yields:
            (frames, channels) samples: float32 for f32le, else int16.

        Raises:
            InputError: The encoding is not linear PCM or G.711.
        """
        decode, sample_size = create_sample_decoder(raw.encoding or "s16le")
        frame_size = sample_size * raw.channels
        while len(self.peek(frame_size)) == frame_size:
            size = min(len(self._buffer), _MAX_PACKET_SIZE)
            yield decode(self.read(size - size % frame_size)).reshape(-1, raw.channels)

    def spool_to_file(self) -> BinaryIO:
        """Consume the remaining bytes into an unnamed temporary file, which supports seeking."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.writelines(iter(self.read, b""))
        return file

    def _receive_packet(self) -> bytes:
        data = self._stream.read1(_MAX_PACKET_SIZE)
        self._on_read(data)
        return data
