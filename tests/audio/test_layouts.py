"""Every channel keeps its index, position and bandwidth, or the output format is rejected."""

from dataclasses import replace
from itertools import product

import av
import numpy as np
import pytest

from evovox import InputError, expand_file
from evovox.audio.reading import AudioReader, read_audio
from evovox.audio.tracks import TrackInfo
from evovox.audio.writing import write_audio, write_blocks
from tests.audio.support import parametrize_slow
from tests.support import compute_snr_db

RATE = 48000
SUFFIXES = [".m4a", ".mov", ".mka", ".opus", ".webm", ".flac", ".aiff", ".wav"]
LAYOUTS = [
    *(f"{count} channels" for count in (3, 4, 5, 6, 7, 8, 9, 16)),
    *("2.1", "3.0", "3.0(back)", "3.1", "4.0", "quad", "4.1", "5.0", "5.0(side)", "5.1"),
    *("5.1(side)", "6.0", "hexagonal", "6.1", "6.1(back)", "7.0", "7.1", "7.1(wide)"),
    *("octagonal", "5.1.2", "7.1.4"),
]


def generate_tones(channel_count, rate=RATE):
    """Return a different tone for each channel, far above the band of an LFE channel."""
    time_s = np.arange(rate // 4)[:, None] / rate
    frequencies_hz = 4500 + 200 * np.arange(channel_count)
    return (0.1 * np.sin(2 * np.pi * frequencies_hz * time_s)).astype(np.float32)


def read_with_layout(path):
    with AudioReader(path) as reader:
        return np.concatenate(list(reader.read_blocks())), reader.tracks[0].info


def assert_same_channels(expected, actual):
    assert actual.shape[1] == expected.shape[1]
    expected_peaks, actual_peaks = (
        np.abs(np.fft.rfft(samples[2400:9600], axis=0)) for samples in (expected, actual)
    )
    assert actual_peaks.argmax(axis=0).tolist() == expected_peaks.argmax(axis=0).tolist()
    assert actual_peaks.max(axis=0) == pytest.approx(expected_peaks.max(axis=0), rel=0.2)


@parametrize_slow(
    ("layout", "suffix"),
    product(LAYOUTS, SUFFIXES),
    quick=list(product(["3 channels", "5.1", "7.1.4"], SUFFIXES)),
)
def test_writer_preserves_every_channel_or_rejects_layout(tmp_path, layout, suffix):
    tones = generate_tones(av.AudioLayout(layout).nb_channels)
    track = replace(TrackInfo.from_pcm(RATE, tones.shape[1]), layout=layout)
    path = tmp_path / f"out{suffix}"
    error = None
    try:
        write_blocks(path, [tones], RATE, track)
    except InputError as input_error:
        error = input_error
    if error:
        assert "Use .wav" in str(error)
        assert suffix not in (".wav", ".mov")
        assert not list(tmp_path.iterdir())
        return
    samples, info = read_with_layout(path)
    assert_same_channels(tones, samples)
    if not layout.endswith("channels"):
        assert info.layout.removesuffix("(side)") == layout.removesuffix("(side)")


@parametrize_slow(
    ("suffix", "channel_count"),
    product([".m4a", ".opus"], range(3, 9)),
    quick=[(".m4a", 8), (".opus", 8)],
)
def test_lossy_format_accepts_up_to_eight_discrete_channels(tmp_path, suffix, channel_count):
    tones = generate_tones(channel_count)
    write_audio(tmp_path / f"out{suffix}", tones, RATE)
    samples, info = read_with_layout(tmp_path / f"out{suffix}")
    assert_same_channels(tones, samples)
    assert not info.is_lossless


@pytest.mark.parametrize(("input_name", "codec"), [("in.wav", "alac"), ("in.m4a", "aac")])
def test_surround_is_lossless_only_if_its_lfe_channel_is_fullband(tmp_path, input_name, codec):
    track = replace(TrackInfo.from_pcm(RATE, 6), layout="5.1", codec="aac")
    write_blocks(tmp_path / input_name, [generate_tones(6)], RATE, track)
    result = expand_file(tmp_path / input_name, tmp_path / "out.m4a", cutoff=8000)
    _, info = read_with_layout(tmp_path / "out.m4a")
    assert (info.codec, info.layout) == (codec, "5.1")
    assert any("to alac" in note for note in result.notes) == (codec == "alac")


@pytest.mark.parametrize("suffix", [".mp3", ".m4a", ".opus"])
def test_stereo_codec_has_no_crosstalk(tmp_path, wideband_speech, suffix):
    speech = wideband_speech[:48000]
    write_audio(tmp_path / f"out{suffix}", np.stack([speech, 0 * speech], axis=1), 16000)
    left, right = read_audio(tmp_path / f"out{suffix}", 16000)[0][: len(speech)].T
    assert compute_snr_db(speech, left) > 12
    assert compute_snr_db(speech, speech + right) > 50


@pytest.mark.needs("ffmpeg")
@parametrize_slow("suffix", [".mp3", ".aac", ".ac3"], quick=[".mp3"])
def test_concatenated_stream_is_read_at_its_highest_rate_and_channel_count(
    run_ffmpeg, tmp_path, suffix
):
    tones = np.tile(generate_tones(2), (4, 1))
    write_audio("in.wav", tones, RATE)
    first_rate = 32000 if suffix == ".ac3" else 8000
    run_ffmpeg(f"-i in.wav -ar {first_rate} -ac 1 -af apad=whole_dur=20 a{suffix} b{suffix}")
    content = b"".join((tmp_path / f"{name}{suffix}").read_bytes() for name in "ab")
    (tmp_path / f"joined{suffix}").write_bytes(content)
    samples, info = read_with_layout(f"joined{suffix}")
    assert info.rate == RATE
    assert_same_channels(tones, samples[-24000:])
