"""Metadata, other streams and quality survive `expand_file`, according to ffmpeg and ffprobe."""

import json
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from evovox import InputError, expand_file
from evovox.audio.writing import write_audio
from evovox.dsp.resampling import resample
from tests.audio.support import parametrize_slow
from tests.support import compute_high_band_ratio_db, compute_snr_db, run_cli

pytestmark = pytest.mark.needs("ffmpeg")

METADATA = """;FFMETADATA1
title=Folge 7: Müller 通話
artist=The host
[CHAPTER]
TIMEBASE=1/1000
START=0
END=1500
title=Welcome
[CHAPTER]
TIMEBASE=1/1000
START=1500
END=4000
title=The guest
"""
VIDEO_INPUT = "-f lavfi -i testsrc=d=4.5:s=64x48:r=10"


@pytest.fixture(autouse=True)
def _write_input(run_ffmpeg, telephone_speech):
    write_audio("in.wav", resample(telephone_speech[:32000], 8000, 48000), 48000)


def write_tagged_file(run_ffmpeg, name):
    """Convert in.wav to a file with `METADATA` and the cover art cover.png."""
    Path("tags.txt").write_text(METADATA)
    run_ffmpeg("-f lavfi -i color=red:s=16x16 -frames 1 cover.png")
    run_ffmpeg(
        "-i in.wav -i tags.txt -i cover.png -map 0 -map 2 -map_metadata 1 -map_chapters 1 "
        f"-c:v copy -disposition:v attached_pic {name}"
    )


def probe_file(name):
    """Return ffprobe's report, with the tags of the file and its first stream under `tags`."""
    options = ["-show_format", "-show_streams", "-show_chapters", "-of", "json"]
    report = json.loads(subprocess.check_output(["ffprobe", "-v", "error", *options, name]))
    tags = report["streams"][0].get("tags", {}) | report["format"].get("tags", {})
    return report | {"tags": {key.lower(): value for key, value in tags.items()}}


def decode_track(run_ffmpeg, name, track_index=0):
    """Return mono samples at 48 kHz, starting at the file's timestamp 0."""
    alignment = "-af aresample=48000:first_pts=0:min_hard_comp=0.001"
    options = f"-copyts -i {name} -map 0:a:{track_index} {alignment} -ac 1 -f f32le -"
    return np.frombuffer(run_ffmpeg(options), "f4")


def measure_lag_ms(actual, expected):
    return (correlate(actual, expected).argmax() - len(expected) + 1) / 48


def get_loss_notes(result):
    return " ".join(note for note in result.notes if "could not keep" in note)


@parametrize_slow(
    ("input_name", "suffix"),
    [
        *product(["a.mp3"], [".mp3", ".m4a", ".mp4", ".mkv", ".aiff", ".flac", ".opus", ".wav"]),
        *product(["a.m4a"], [".m4a", ".mp3"]),
    ],
    quick=[("a.mp3", ".flac"), ("a.mp3", ".wav")],
)
def test_tags_chapters_and_cover_art_are_preserved(run_ffmpeg, input_name, suffix):
    write_tagged_file(run_ffmpeg, input_name)
    output_name = f"b{suffix}"
    assert not get_loss_notes(expand_file(input_name, output_name))
    report = probe_file(output_name)
    assert report["tags"]["title"] == "Folge 7: Müller 通話"
    assert report["tags"]["artist"] == "The host"
    chapters = [(float(item["start_time"]), item["tags"]["title"]) for item in report["chapters"]]
    assert chapters == [(0, "Welcome"), (1.5, "The guest")]
    cover = run_ffmpeg(f"-i {output_name} -map 0:v -c copy -f image2pipe -")
    assert cover == Path("cover.png").read_bytes()
    assert compute_high_band_ratio_db(decode_track(run_ffmpeg, output_name), 48000) > -30


@parametrize_slow(
    ("output_name", "message"),
    [("b.mov", "cover art"), ("b.webm", "cover art"), ("b.raw", "cover art; chapters; the tags")],
    quick=[("b.raw", "cover art; chapters; the tags")],
)
def test_dropped_metadata_is_reported(run_ffmpeg, output_name, message):
    write_tagged_file(run_ffmpeg, "a.mp3")
    assert message in get_loss_notes(expand_file("a.mp3", output_name))
    if output_name != "b.raw":
        titles = [chapter["tags"]["title"] for chapter in probe_file(output_name)["chapters"]]
        assert titles == ["Welcome", "The guest"]


@parametrize_slow(
    ("suffix", "options", "codec"),
    [
        (".mp3", "-b:a 192k", "mp3"),
        (".mp3", "-ac 2 -b:a 320k", "mp3"),
        (".mp3", "-ar 8000 -b:a 32k", "mp3"),
        (".m4a", "-b:a 128k", "aac"),
        (".m4a", "-c:a alac", "alac"),
        (".webm", "-b:a 160k", "opus"),
        (".mkv", "-c:a pcm_s24le", "pcm_s24le"),
        (".aiff", "-c:a pcm_s32be", "pcm_s32be"),
        (".wav", "-c:a pcm_f64le", "pcm_f64le"),
    ],
    quick=[(".mp3", "-b:a 192k", "mp3")],
)
def test_codec_and_bit_rate_are_preserved(run_ffmpeg, suffix, options, codec):
    input_path, output_path = Path(f"a{suffix}"), Path(f"b{suffix}")
    run_ffmpeg(f"-i in.wav {options} {input_path}")
    expand_file(input_path, output_path)
    assert probe_file(output_path)["streams"][0]["codec_name"] == codec
    assert output_path.stat().st_size > 0.98 * input_path.stat().st_size
    expected, actual = (
        np.frombuffer(run_ffmpeg(f"-i {path} -ar 48000 -ac 1 -f f32le -"), "f4")
        for path in (input_path, output_path)
    )
    assert abs(measure_lag_ms(actual, expected)) < 1.1  # Matroska's timestamps are in milliseconds
    assert abs(len(actual) - len(expected)) < 1100  # AAC's last frame


@parametrize_slow(
    ("suffix", "options"),
    [
        (".mp4", "-c:s mov_text -c:v libx264"),
        (".mov", "-c:s mov_text -c:v libx264 -c:a pcm_s16le -timecode 01:00:00:00"),
        (".mkv", "-c:v libx264 -c:a aac"),
        (".webm", "-c:v libvpx"),
    ],
    quick=[(".mov", "-c:s mov_text -c:v libx264 -c:a pcm_s16le -timecode 01:00:00:00")],
)
def test_video_and_subtitles_are_copied_in_sync(run_ffmpeg, suffix, options):
    names = input_name, output_name = f"a{suffix}", f"b{suffix}"
    Path("words.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    run_ffmpeg(f"{VIDEO_INPUT} -itsoffset 0.35 -i in.wav -i words.srt {options} {input_name}")
    assert not get_loss_notes(expand_file(input_name, output_name))

    input_streams, output_streams = (probe_file(name)["streams"] for name in names)
    expected_types = [stream["codec_type"] for stream in input_streams]
    assert [stream["codec_type"] for stream in output_streams] == expected_types
    expected_md5, actual_md5 = (
        run_ffmpeg(f"-copyts -i {name} -map 0:v -c copy -f md5 -") for name in names
    )
    assert actual_md5 == expected_md5
    assert b"Hello" in run_ffmpeg(f"-i {output_name} -f srt -")
    video_shift_s = float(output_streams[0]["start_time"]) - float(input_streams[0]["start_time"])
    expected, actual = (decode_track(run_ffmpeg, name) for name in names)
    assert abs(measure_lag_ms(actual, expected) - 1000 * video_shift_s) < 2
    assert "the video" in get_loss_notes(expand_file(input_name, "b.flac"))


@pytest.mark.slow
def test_rotation_is_preserved_from_mp4_to_mov(run_ffmpeg):
    run_ffmpeg(f"{VIDEO_INPUT} -i in.wav -c:v libx264 unrotated.mp4")
    run_ffmpeg("-i unrotated.mp4 -c copy -metadata:s:v rotate=90 a.mp4")
    expand_file("a.mp4", "b.mov")
    expected, actual = (probe_file(name)["streams"][0] for name in ("a.mp4", "b.mov"))
    assert actual.get("side_data_list") == expected.get("side_data_list")


@pytest.mark.slow
def test_video_is_copied_from_transport_stream_to_mp4(run_ffmpeg):
    run_ffmpeg(f"{VIDEO_INPUT} -i in.wav -c:v libx264 a.mp4")
    run_ffmpeg("-i a.mp4 -c copy a.ts")
    expand_file("a.ts", "b.mp4")
    assert run_ffmpeg("-i b.mp4 -an -f md5 -") == run_ffmpeg("-i a.mp4 -an -f md5 -")


@pytest.mark.slow
def test_unsupported_video_codec_is_reported(run_ffmpeg):
    run_ffmpeg(f"{VIDEO_INPUT} -i in.wav -c:v libx264 a.mp4")
    assert "the video (h264)" in get_loss_notes(expand_file("a.mp4", "b.webm"))


@pytest.fixture
def two_track_name(run_ffmpeg):
    """A file with a mono track of 4 s, and a tagged stereo track of 2 s."""
    graph = "-filter_complex [0:a]atrim=0:2,pan=stereo|c0=c0|c1=c0[b] -map 0:a -map [b]"
    tags = "-metadata:s:1 language=deu -metadata:s:1 title=Gast"
    run_ffmpeg(f"-i in.wav {graph} -c:a flac {tags} a.mka")
    return "a.mka"


def test_tracks_preserve_their_channels_tags_and_lengths(run_ffmpeg, two_track_name):
    assert not get_loss_notes(expand_file(two_track_name, "b.mka"))
    first, second = probe_file("b.mka")["streams"]
    assert (first["channels"], second["channels"]) == (1, 2)
    assert (second["tags"]["language"], second["tags"]["title"]) == ("deu", "Gast")
    assert [len(decode_track(run_ffmpeg, "b.mka", index)) for index in (0, 1)] == [192000, 96000]


def test_merging_tracks_into_channels_is_reported(two_track_name):
    assert "2 separate tracks" in get_loss_notes(expand_file(two_track_name, "b.wav"))


def test_mp3_rejects_tracks_with_three_channels_in_total(two_track_name):
    with pytest.raises(InputError, match="2 channels at most"):
        expand_file(two_track_name, "b.mp3")


def test_broadcast_wav_time_reference_is_rescaled_to_new_rate(run_ffmpeg):
    fields = (
        "-metadata time_reference=28800000 -metadata description=Take -metadata originator=Desk"
    )
    run_ffmpeg(f"-i in.wav -ar 8000 -write_bext 1 {fields} a.wav")
    assert not get_loss_notes(expand_file("a.wav", "b.wav", output_rate=48000))
    tags = probe_file("b.wav")["tags"]
    assert tags["time_reference"] == "172800000"
    assert (tags["comment"], tags["encoded_by"]) == ("Take", "Desk")


@pytest.mark.parametrize("subtype", ["PCM_32", "DOUBLE"])
def test_unchanged_samples_keep_precision_beyond_float32(fullband_speech, rng, subtype):
    samples = fullband_speech[:144000].astype(float) + rng.normal(0, 1e-7, 144000)
    soundfile.write("a.wav", samples, 48000, subtype)
    assert "left as it is" in expand_file("a.wav", "b.wav").notes[0]
    assert soundfile.info("b.wav").subtype == subtype
    assert np.array_equal(soundfile.read("b.wav")[0], soundfile.read("a.wav")[0])
    assert "it has 24" in get_loss_notes(expand_file("a.wav", "b.flac"))


def test_keep_format_applies_only_to_containers(run_ffmpeg):
    Path("in").mkdir()
    run_ffmpeg("-i in.wav in/a.mp3 in/b.m4a -ar 8000 -f mulaw in/c.ul")
    run_cli("expand", "in", "--keep-format")
    output_names = sorted(path.name for path in Path("in-wide").glob("[!.]*"))
    assert output_names == ["a.mp3", "b.m4a", "c.ul.wav"]
    run_cli("expand", "in/a.mp3", "--keep-format")
    expected = decode_track(run_ffmpeg, "in-wide/a.mp3")
    assert compute_snr_db(expected, decode_track(run_ffmpeg, "in/a-wide.mp3")) > 100
