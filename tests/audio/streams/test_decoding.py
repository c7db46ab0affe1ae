"""A file on a pipe is decoded as it arrives, to the same samples as from disk."""

import io
import shlex
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from evovox.audio.pcm import quantise, to_float
from evovox.audio.pipes import PipeReader
from evovox.audio.reading import read_audio
from evovox.audio.streams.decoding import open_stream
from evovox.errors import InputError
from tests.audio.support import create_wav, parametrize_slow
from tests.support import SAMPLE_CALL_PATH, compute_snr_db, read_mono

CALL_SAMPLES = quantise(read_mono(SAMPLE_CALL_PATH), 16)
FFMPEG = f"ffmpeg -v error -y -i {shlex.quote(str(SAMPLE_CALL_PATH))}"
SOX = f"sox -V1 --ignore-length {shlex.quote(str(SAMPLE_CALL_PATH))}"


class StillOpenError(BaseException):
    """Raised where a read from an open pipe would block."""


class PacketSource(io.BytesIO):
    def __init__(self, data, packet_size, stays_open=False):
        super().__init__(data)
        self.packet_size = packet_size
        self.stays_open = stays_open

    def read1(self, size):
        data = super().read1(min(size, self.packet_size))
        if self.stays_open and not data:
            raise StillOpenError
        return data


def decode_bytes(data, packet_size=333, can_reduce=False):
    warnings = []
    pipe = PipeReader(PacketSource(data, packet_size), False)
    stream = open_stream(pipe, "-", can_reduce, warnings.append)
    return to_float(np.concatenate(list(stream.blocks))), warnings


def decode_while_open(data):
    pipe = PipeReader(PacketSource(data, 333, stays_open=True), False)
    blocks = []
    with pytest.raises(StillOpenError):
        blocks.extend(open_stream(pipe, "-", False, pytest.fail).blocks)
    return to_float(np.concatenate(blocks))


def run_encoder(command):
    return subprocess.run(shlex.split(command), capture_output=True, check=True).stdout


@pytest.mark.needs("ffmpeg", "sox")
@parametrize_slow(
    "command",
    [
        *(f"{FFMPEG} -c:a pcm_{name} -f wav" for name in ("s24le", "s32le", "f32le", "f64le")),
        *(f"{FFMPEG} -c:a pcm_{name} -f au" for name in ("s16be", "s24be", "f32be")),
        *(f"{FFMPEG} -f {name}" for name in ("wav -rf64 always", "w64", "aiff", "flac")),
        *(f"{SOX} -t {name}" for name in ("wav -b 24", "wav -B", "aiff", "aifc", "au", "flac")),
        f"{FFMPEG} -c:a flac -f ogg",
        f"{FFMPEG} -c:a pcm_f32le -f matroska",
    ],
    ids=lambda command: command.partition(" ")[0] + command.partition(".wav")[2],
    quick=[
        f"{FFMPEG} -f w64",
        *(f"{SOX} -t {name}" for name in ("wav -b 24", "aiff", "au", "flac")),
    ],
)
def test_lossless_stream_yields_every_sample_before_the_pipe_closes(command):
    assert np.array_equal(
        decode_while_open(run_encoder(f"{command} -"))[:, 0], to_float(CALL_SAMPLES)
    )


@pytest.mark.needs("ffmpeg")
@parametrize_slow(
    "options",
    [
        "-c:a pcm_u8 -f wav",
        "-c:a pcm_mulaw -f au",
        "-c:a adpcm_ima_wav -f wav",
        "-f ogg",
        "-f opus",
        "-f webm",
        "-f adts",
        "-b:a 32k -f mp3",
        "-b:a 32k -id3v2_version 0 -f mp3",
        "-ar 16000 -f mpegts",
        "-movflags empty_moov -frag_duration 200000 -f mp4",
    ],
    quick=["-c:a adpcm_ima_wav -f wav", "-f ogg", "-b:a 32k -f mp3"],
)
def test_lossy_stream_matches_file_reader_before_the_pipe_closes(tmp_path, options):
    data = run_encoder(f"{FFMPEG} {options} -")
    (tmp_path / "file").write_bytes(data)
    expected, rate = read_audio(tmp_path / "file")
    actual = decode_while_open(data)[: len(expected)]
    assert len(expected) - len(actual) < 0.4 * rate
    assert compute_snr_db(expected[: len(actual)], actual) > 80


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("options", ["-f mp3", "-movflags faststart -f ipod"])
def test_codec_padding_is_trimmed(tmp_path, options):
    run_encoder(f"{FFMPEG} {options} {shlex.quote(str(tmp_path / 'file'))}")
    assert len(decode_bytes((tmp_path / "file").read_bytes())[0]) == len(CALL_SAMPLES)


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("options", ["-f ipod", "-c:a alac -f caf"])
def test_file_that_needs_seeking_is_left_unconsumed(tmp_path, options):
    run_encoder(f"{FFMPEG} {options} {shlex.quote(str(tmp_path / 'file'))}")
    data = (tmp_path / "file").read_bytes()
    pipe = PipeReader(PacketSource(data, 333), False)
    assert open_stream(pipe, "-", False, pytest.fail) is None
    with pipe.spool_to_file() as file:
        file.seek(0)
        assert file.read() == data


@pytest.mark.needs("ffmpeg")
def test_tracks_are_aligned_as_channels():
    second_input = f"-itsoffset 0.5 -i {shlex.quote(str(SAMPLE_CALL_PATH))} -map 0 -map 1"
    samples, _ = decode_bytes(run_encoder(f"{FFMPEG} {second_input} -c:a flac -f matroska -"))
    expected = np.column_stack([np.pad(CALL_SAMPLES, (0, 4000)), np.pad(CALL_SAMPLES, (4000, 0))])
    assert np.array_equal(samples, to_float(expected))


@pytest.mark.needs("ffmpeg")
def test_late_transport_stream_track_is_decoded():
    second_input = f"-itsoffset 4 -i {shlex.quote(str(SAMPLE_CALL_PATH))} -map 0 -map 1"
    samples, warnings = decode_bytes(
        run_encoder(f"{FFMPEG} {second_input} -ar 16000 -ac 2 -f mpegts -")
    )
    assert (samples.shape[1], warnings) == (4, [])
    assert compute_snr_db(samples[:100000, 0], samples[64000:164000, 3]) > 20


@pytest.mark.needs("sox")
def test_amr_silence_frames_preserve_timing_without_warning():
    samples, warnings = decode_bytes(run_encoder(f"{SOX} -t amr-nb -C 7 - pad 2@1"))
    assert len(samples) == pytest.approx(len(CALL_SAMPLES) + 16000, abs=160)
    assert not warnings


def test_g721_wav_is_left_to_the_file_reader():
    file = io.BytesIO()
    soundfile.write(file, CALL_SAMPLES, 8000, "G721_32", format="WAV")
    pipe = PipeReader(PacketSource(file.getvalue(), 333), False)
    assert open_stream(pipe, "-", False, pytest.fail) is None


@pytest.mark.needs("ffmpeg")
def test_timestamp_gap_becomes_silence():
    shift = "-af asetpts=PTS+floor(T/4)*2/TB"
    samples, _ = decode_bytes(run_encoder(f"{FFMPEG} {shift} -c:a pcm_s16le -f matroska -"))
    assert len(samples) == pytest.approx(len(CALL_SAMPLES) + 16000, abs=8)


@pytest.mark.needs("ffmpeg")
@parametrize_slow("container", ["wav", "flac", "ogg"], quick=["wav", "ogg"])
def test_concatenated_files_are_converted_to_the_first_format(container):
    data = run_encoder(f"{FFMPEG} -ar 16000 -ac 2 -f {container} -")
    samples, warnings = decode_bytes(data + run_encoder(f"{FFMPEG} -f {container} -"))
    assert (samples.shape, warnings) == ((4 * len(CALL_SAMPLES), 2), [])


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize(
    ("option", "quantity"), [("-ac 2", "channel count"), ("-ar 16000", "rate")]
)
def test_growing_format_is_rejected_unless_it_may_be_reduced(option, quantity):
    data = run_encoder(f"{FFMPEG} -f flac -") + run_encoder(f"{FFMPEG} {option} -f flac -")
    with pytest.raises(InputError, match=f"{quantity} grows"):
        decode_bytes(data)
    assert decode_bytes(data, can_reduce=True)[0].shape == (2 * len(CALL_SAMPLES), 1)


@pytest.mark.needs("ffmpeg")
@parametrize_slow("packet_size", [1, 7, 1 << 16], quick=[7, 1 << 16])
def test_flac_is_independent_of_packet_size_and_trailing_tag(packet_size):
    data = run_encoder(f"{FFMPEG} -t 1 -f flac -") + b"TAG" + bytes(125)
    samples, warnings = decode_bytes(data, packet_size)
    assert np.array_equal(samples[:, 0], to_float(CALL_SAMPLES[:8000]))
    assert not warnings


@pytest.mark.needs("ffmpeg")
def test_flac_preserves_timing_after_a_damaged_frame():
    data = bytearray(run_encoder(f"{FFMPEG} -f flac -"))
    data[len(data) // 2] ^= 0xFF
    samples, warnings = decode_bytes(bytes(data))
    assert np.array_equal(samples[40000:, 0], to_float(CALL_SAMPLES[40000:]))
    assert warnings == ["-: damaged or cut short"]


@pytest.mark.slow
@pytest.mark.parametrize("stated_size", [0x80000000, 0x7FFFF000], ids=["arecord", "sox"])
def test_stream_continues_beyond_a_placeholder_size(stated_size):
    packet = bytes(1 << 16)
    packet_count = stated_size // len(packet) + 10
    packets = iter([create_wav(b"", stated_size), *[packet] * packet_count])

    class RecorderPipe:
        def read1(self, _):
            return next(packets, b"")

    stream = open_stream(PipeReader(RecorderPipe(), False), "-", False, pytest.fail)
    assert sum(map(len, stream.blocks)) == packet_count * len(packet) // 2


@given(st.sampled_from([None, 0, 320, 0x80000000, 0xFFFFFFFF]), st.integers(1, 99))
def test_wav_headers_are_not_decoded_as_samples(stated_size, packet_size):
    samples = CALL_SAMPLES[8000:12000]
    actual, _ = decode_bytes(2 * create_wav(samples.tobytes(), stated_size), packet_size)
    assert np.array_equal(actual[:, 0], to_float(np.tile(samples, 2)))


@pytest.mark.parametrize("trailer", [b"LIST\x04\0\0\0INFO", b"A note, in plain text. " * 9])
def test_trailer_is_not_decoded_as_samples(trailer):
    assert len(decode_bytes(create_wav(CALL_SAMPLES.tobytes()) + trailer)[0]) == len(CALL_SAMPLES)


def test_24_bit_samples_in_32_bit_words_are_decoded():
    data = (CALL_SAMPLES.astype("<i4") << 8).tobytes()
    samples, _ = decode_bytes(create_wav(data, bit_depth=24, frame_size=4))
    assert np.array_equal(samples[:, 0], to_float(CALL_SAMPLES))


def test_truncated_wav_is_reported():
    assert decode_bytes(create_wav(CALL_SAMPLES.tobytes())[:9000])[1] == ["-: damaged or cut short"]
