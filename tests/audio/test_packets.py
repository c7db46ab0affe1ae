"""Unchanged lossy audio is copied without re-encoding, and a codec change is reported."""

from pathlib import Path

import av
import numpy as np
import pytest

from evovox import expand_file
from evovox.audio.reading import AudioReader, read_audio
from evovox.audio.writing import write_audio
from evovox.bandwidth.arrays import BlockExpander
from evovox.bandwidth.files import write_expanded_file
from evovox.dsp.resampling import resample
from evovox.permissions import OWNER_ONLY
from tests.audio.support import parametrize_slow
from tests.support import compute_high_band_ratio_db

pytestmark = pytest.mark.needs("ffmpeg")


@pytest.fixture(autouse=True)
def _write_inputs(run_ffmpeg, fullband_speech, telephone_speech):
    write_audio("full.wav", fullband_speech[:144000], 48000)
    write_audio("call.wav", resample(telephone_speech[:24000], 8000, 48000), 48000)


def read_packets(name, track_index=0):
    with av.open(name) as container:
        return [bytes(packet) for packet in container.demux(audio=track_index) if packet.size]


@parametrize_slow(
    ("input_name", "codec", "suffix"),
    [
        (input_name, codec, suffix)
        for input_name, codec, suffixes in [
            ("a.mp3", "mp3", ".mp3 .mp4 .mov .mkv"),
            ("a.m4a", "aac", ".m4a .mp4 .mov .mkv"),
            ("a.aac", "aac", ".m4a .mka"),
            ("a.ts", "aac", ".mp4"),
            ("a.ogg", "libvorbis", ".ogg .webm .mka"),
            ("a.opus", "libopus", ".opus .ogg .webm .mp4"),
            ("a.webm", "libopus", ".webm .opus"),
            ("a.webm", "libvorbis", ".webm .ogg"),
            ("a.mka", "aac", ".mka .m4a"),
            ("a.mka", "mp3", ".mka"),
            ("a.mp4", "ac3", ".mp4 .mkv"),
        ]
        for suffix in suffixes.split()
    ],
    quick=[("a.mp3", "mp3", ".mp3"), ("a.mp3", "mp3", ".mkv"), ("a.webm", "libopus", ".opus")],
)
def test_unchanged_lossy_audio_decodes_to_the_same_samples(run_ffmpeg, input_name, codec, suffix):
    run_ffmpeg(f"-i full.wav -c:a {codec} -b:a 128k {input_name}")
    expected = read_audio(input_name)[0]
    (note,) = expand_file(input_name, f"b{suffix}").notes
    assert "left as it is" in note
    actual = read_audio(f"b{suffix}")[0]
    assert len(actual) == len(expected)
    assert np.array_equal(actual, expected)


@parametrize_slow(
    ("suffix", "codec"),
    [(".mkv", "aac"), (".mp4", "aac"), (".mkv", "flac"), (".mkv", "mp3"), (".mkv", "libopus")],
    quick=[(".mkv", "flac")],
)
def test_only_the_changed_track_is_encoded(run_ffmpeg, suffix, codec):
    video = "-f lavfi -i testsrc=d=3:s=32x32:r=5"
    codecs = f"-c:a:0 {codec} -c:a:1 aac -b:a 128k -metadata:s:a:1 language=deu"
    run_ffmpeg(f"-i call.wav -i full.wav {video} -map 0 -map 1 -map 2 {codecs} a{suffix}")
    notes = expand_file(f"a{suffix}", f"b{suffix}").notes
    assert read_packets(f"b{suffix}", 1) == read_packets(f"a{suffix}", 1)
    assert any("channel 2 was left as it is" in note for note in notes)
    input_samples, output_samples = (read_audio(f"{name}{suffix}")[0][:140000] for name in "ab")
    assert (
        compute_high_band_ratio_db(output_samples[:, 0], 48000)
        > -35
        > compute_high_band_ratio_db(input_samples[:, 0], 48000)
    )
    for channel_index in (0, 1):
        spectra = (
            np.fft.rfft(samples[:, channel_index]) for samples in (output_samples, input_samples)
        )
        lag = np.fft.fftshift(np.fft.irfft(next(spectra) * next(spectra).conj())).argmax() - 70000
        assert abs(lag) <= 48  # Matroska's timestamps are in milliseconds
    with av.open(f"b{suffix}") as container:
        assert container.streams.audio[1].language == "deu"
        assert sum(1 for _ in container.decode(video=0)) == 15


def test_mp3_track_is_extracted_without_reencoding(run_ffmpeg):
    run_ffmpeg("-i full.wav -c:a mp3 -b:a 128k a.mka")
    expand_file("a.mka", "b.mp3")
    assert read_packets("b.mp3") == read_packets("a.mka")


def test_chained_ogg_is_copied_byte_for_byte(run_ffmpeg):
    run_ffmpeg("-i full.wav -q 6 a.ogg")
    Path("chain.ogg").write_bytes(2 * Path("a.ogg").read_bytes())
    expand_file("chain.ogg", "b.ogg")
    assert Path("b.ogg").read_bytes() == Path("chain.ogg").read_bytes()


@pytest.mark.slow
def test_layout_without_an_encoder_is_still_copied(run_ffmpeg):
    run_ffmpeg("-i full.wav -af pan=6.1|c0=c0 -c:a libvorbis -q 6 a.webm")
    expand_file("a.webm", "b.webm")
    assert read_packets("b.webm") == read_packets("a.webm")


@parametrize_slow("name", ["a.mp3", "a.m4a"], quick=["a.mp3"])
def test_open_file_is_copied_to_destination_path(run_ffmpeg, name):
    run_ffmpeg(f"-i full.wav -b:a 128k {name}")
    with AudioReader("upload", file=Path(name).open("rb")) as reader:
        expander = BlockExpander(reader.rate, reader.channel_count, look_ahead=True)
        write_expanded_file(reader, expander, Path(name), OWNER_ONLY, temporary_path=Path("result"))
    assert read_packets("result") == read_packets(name)


def test_rate_change_forces_reencoding(run_ffmpeg):
    run_ffmpeg("-i full.wav -b:a 128k a.mp3")
    expand_file("a.mp3", "b.mp3", output_rate=44100)
    assert read_audio("b.mp3")[1] == 44100


@parametrize_slow(
    ("input_name", "output_name", "change"),
    [("a.ogg", "b.ogg", "vorbis to opus"), ("a.mp3", "b.m4a", "mp3 to aac")],
    quick=[("a.ogg", "b.ogg", "vorbis to opus")],
)
def test_codec_change_is_reported(run_ffmpeg, input_name, output_name, change):
    run_ffmpeg(f"-i call.wav {input_name}")
    assert (
        f"{output_name}: the codec of the audio changed from {change}"
        in expand_file(input_name, output_name).notes
    )
