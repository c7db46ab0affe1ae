"""Decodes the G.721 and G.723 ADPCM that libsndfile writes.

libsndfile's predictor rounds differently from the standard's, which FFmpeg follows. Each decoder
drifts from the other's encoder, so the header's layout selects the decoder.
"""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from evovox.arrays import Floats
from evovox.audio.binary import AU_HEADER, read_at
from evovox.audio.parts import FilePart
from evovox.errors import InputError, MissingExtraError, require_extra

G721_WAV_TAG = 0x40
_WAV_BLOCK_SIZE = 64  # as libsndfile states it
_AU_G721 = 23
_AU_ENCODINGS = (_AU_G721, 25, 26)  # 4, 3 and 5 bits per sample
_AU_UNKNOWN_SIZE = 0xFFFFFFFF
_BLOCK_FRAMES = 1 << 16


def find_libsndfile_encoding(part: FilePart) -> int | None:
    """Return the AU encoding number of a G.72x part that libsndfile wrote, else None."""
    if part.wav and (wav_format := part.wav.format):
        fields = wav_format.tag, wav_format.block_size, wav_format.channel_count
        is_match = fields == (G721_WAV_TAG, _WAV_BLOCK_SIZE, 1)
        return _AU_G721 if is_match else None
    header = read_at(part.file, part.start, AU_HEADER.size).ljust(AU_HEADER.size)
    magic, offset, _, encoding, _, channel_count = AU_HEADER.unpack(header)
    # Only libsndfile omits the annotation between the header and the data.
    is_match = (magic, offset, channel_count) == (b".snd", AU_HEADER.size, 1)
    return encoding if is_match and encoding in _AU_ENCODINGS else None


def decode_g72x(packets: Iterable[Any], encoding: int, rate: int) -> Iterator[Floats]:
    """Decode demuxed packets with libsndfile.

    Args:
        packets: The stream's packets.
        encoding: The result of `find_libsndfile_encoding`.
        rate: The sample rate in Hz.

    Yields:
        (frames, 1) float32 samples with full scale at 1.

    Raises:
        InputError: `soundfile` is not installed.
    """
    try:
        with require_extra("lines"):
            import soundfile
    except MissingExtraError as error:
        raise InputError(f"only libsndfile decodes its G.72x ADPCM correctly. {error}") from None
    # As an AU of unknown size, it does not depend on the length that the source's header states.
    with tempfile.TemporaryFile() as file:
        file.write(AU_HEADER.pack(b".snd", AU_HEADER.size, _AU_UNKNOWN_SIZE, encoding, rate, 1))
        file.writelines(map(bytes, packets))
        file.seek(0)
        with soundfile.SoundFile(file.fileno(), closefd=False) as decoder:
            while len(block := decoder.read(_BLOCK_FRAMES, "float32", always_2d=True)):
                yield block
