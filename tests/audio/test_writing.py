import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError
from evovox.audio.reading import AudioReader, read_audio
from evovox.audio.tracks import TrackInfo
from evovox.audio.writing import write_audio, write_blocks
from tests.audio.support import parametrize_slow
from tests.support import compute_snr_db, read_mono


@given(
    st.sampled_from([".wav", ".flac", ".WAV"]),
    st.sampled_from([16, 24]),
    st.integers(1, 8),
    st.integers(1, 5000),
)
def test_lossless_round_trip_is_exact(
    tmp_path_factory, suffix, bit_depth, channel_count, frame_count
):
    path = tmp_path_factory.mktemp("out") / f"a{suffix}"
    scale = 2 ** (bit_depth - 1)
    rng = np.random.default_rng(frame_count)
    expected = rng.integers(-scale, scale, (frame_count, channel_count)) / scale
    write_audio(path, expected, 44100, bit_depth)
    assert np.array_equal(soundfile.read(path, always_2d=True)[0], expected)
    assert np.array_equal(read_audio(path)[0], expected)
    with AudioReader(path) as reader:
        assert reader.sample_format == f"s{bit_depth}"


def test_blocks_without_source_are_written_as_16_bit_pcm(tmp_path, rng):
    samples = rng.uniform(-1, 1, (300, 2)).astype(np.float32)
    write_audio(tmp_path / "expected.wav", samples, 8000)
    write_blocks(tmp_path / "actual.wav", iter(np.split(samples, 3)), 8000)
    assert (tmp_path / "actual.wav").read_bytes() == (tmp_path / "expected.wav").read_bytes()


@parametrize_slow(
    ("rate", "channel_count"), [(16000, 1), (44100, 2), (16000, 3), (16000, 6)], quick=[(44100, 2)]
)
def test_opus_preserves_length_timing_and_channels(tmp_path, wideband_speech, rate, channel_count):
    channels = [np.roll(wideband_speech, 9000 * index) for index in range(channel_count)]
    write_audio(tmp_path / "a.opus", np.stack(channels, axis=1), rate)
    actual, _ = read_audio(tmp_path / "a.opus", rate)
    assert abs(len(actual) - len(wideband_speech)) <= 1
    for index, expected in enumerate(channels):
        assert compute_snr_db(expected[:-2], actual[: len(expected) - 2, index]) > 6


@given(st.sampled_from([16000, 22050, 44100, 48000]), st.integers(1, 2), st.integers(2000, 90000))
def test_mp3_preserves_exact_length_and_timing(
    tmp_path_factory, wideband_speech, rate, channel_count, frame_count
):
    path = tmp_path_factory.mktemp("out") / "a.mp3"
    expected = np.tile(wideband_speech[8000:][:frame_count, None], channel_count)
    write_audio(path, expected, rate)
    actual, _ = read_audio(path)
    assert actual.shape == expected.shape
    assert compute_snr_db(expected, actual) > 10


@pytest.mark.parametrize("name", ["a.wav", "a.ulaw", "a.al", "a.sln"])
def test_samples_above_full_scale_saturate(tmp_path, name):
    write_audio(tmp_path / name, np.array([1.7, -1.7, 1.0, -1.0]), 8000)
    assert read_mono(tmp_path / name) == pytest.approx([1, -1, 1, -1], abs=0.02)


def test_raw_output_is_little_endian_16_bit(tmp_path):
    write_audio(tmp_path / "a.raw", np.array([0.5, -1.0]), 16000)
    assert (tmp_path / "a.raw").read_bytes() == b"\x00\x40\x00\x80"


@pytest.mark.parametrize(("name", "message"), [("a.xyz", "extension"), ("a.sln", "8000 Hz")])
def test_writer_rejects_unknown_or_mismatched_extension(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_audio(tmp_path / name, np.zeros(9), 16000)


def test_wav_reserves_space_for_rf64_header(tmp_path):
    write_audio(tmp_path / "a.wav", np.zeros(9), 16000)
    assert b"JUNK\x1c\0\0\0" in (tmp_path / "a.wav").read_bytes()  # for EBU Tech 3306's ds64


def test_interrupted_write_leaves_only_the_old_file(tmp_path):
    def generate_blocks():
        yield np.zeros((99999, 1), np.float32)
        raise KeyboardInterrupt

    (tmp_path / "a.wav").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_blocks(tmp_path / "a.wav", generate_blocks(), 16000, TrackInfo.from_pcm(16000, 1))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.wav", "old")]
