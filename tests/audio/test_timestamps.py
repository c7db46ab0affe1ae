"""Audio stays at its timestamps, and video keeps its geometry, edit list and memory bound."""

import struct
from fractions import Fraction
from itertools import product
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError, expand_file
from evovox.audio.reading import AudioReader, read_audio
from evovox.audio.remux import StreamCopier
from evovox.audio.timestamps import DriftResampler, Gap, TimedItem, TimeScale, align_to_timestamps
from evovox.audio.writing import write_audio
from tests.audio.support import parametrize_slow
from tests.support import compute_snr_db

needs_ffmpeg = pytest.mark.needs("ffmpeg")
FRAME_S = 0.02
VIDEO_INPUT = "-f lavfi -i testsrc=s=64x48:r=10:d="  # followed by the duration in seconds
VIDEO_OUTPUT_NAMES = ["b.mp4", "b.mov", "b.mkv"]
# (start, duration) edits, and the resulting onsets of the markers, in seconds.
FORWARD_CUTS = [(0, 1.3), (3.4, 2.6)], [0.9, 1.8, 2.8, 3.8]
BACKWARD_CUTS = [(4.3, 1.2), (0.5, 1.8)], [0.6, 1.6, 2.6]


def align_frames(timestamps_s):
    """Return each frame's output time, and the gaps and time scales."""
    times_s = []
    corrections = []
    time_s = 0.0
    ratio = 1.0
    items = (TimedItem(None, FRAME_S, timestamp_s) for timestamp_s in timestamps_s)
    for item in align_to_timestamps(items, 0.02):
        if item is None:
            times_s.append(time_s)
            time_s += FRAME_S * ratio
            continue
        corrections.append(item)
        time_s += item.duration_s if isinstance(item, Gap) else 0
        ratio = item.ratio if isinstance(item, TimeScale) else ratio
    return np.array(times_s), corrections


@given(st.floats(-0.09, 0.09))
def test_drift_is_followed_without_gaps(drift):
    timestamps_s = np.round(np.arange(1500) * FRAME_S * (1 + drift), 3)
    times_s, corrections = align_frames(timestamps_s)
    assert np.abs(times_s - timestamps_s).max() < 0.035
    assert not any(isinstance(correction, Gap) for correction in corrections)


@pytest.mark.parametrize("jitter_s", [0.001, 0.02, 0.08])
def test_jitter_needs_no_correction(rng, jitter_s):
    timestamps_s = np.arange(3000) * FRAME_S + rng.uniform(-jitter_s, jitter_s, 3000)
    assert align_frames(timestamps_s)[1] == []


@given(st.sets(st.integers(1, 499), max_size=40))
def test_lost_frames_become_gaps(lost_indices):
    timestamps_s = np.delete(np.arange(500) * FRAME_S, list(lost_indices))
    times_s, corrections = align_frames(timestamps_s)
    assert times_s == pytest.approx(timestamps_s)
    assert all(isinstance(correction, Gap) for correction in corrections)


def test_timestamp_reset_needs_no_correction():
    assert align_frames(np.tile(np.arange(200) * FRAME_S, 3))[1] == []


@given(st.floats(0.9, 1.1), st.integers(1, 20), st.sampled_from([0.01, 0.4]))
def test_drift_resampler_is_continuous_across_blocks(ratio, block_count, cycles_per_frame):
    tone = np.sin(2 * np.pi * cycles_per_frame * np.arange(4000))[:, None]
    resampler = DriftResampler(1, np.float64)
    blocks = [resampler.resample(tone[:1000], 1.0)]
    blocks += [
        resampler.resample(block, ratio) for block in np.array_split(tone[1000:], block_count)
    ]
    actual = np.concatenate([*blocks, resampler.flush()])[:, 0]
    assert len(actual) == pytest.approx(1000 + 3000 * ratio, abs=4)
    positions = np.concatenate([np.arange(1000), 1000 + np.arange(2600) / ratio])
    assert compute_snr_db(np.sin(2 * np.pi * cycles_per_frame * positions), actual[:3600]) > 65


def write_markers(duration_s, rate):
    """Write in.wav, with a 1 kHz tone in the last tenth of each second."""
    time_s = np.arange(duration_s * rate) / rate
    write_audio("in.wav", 0.5 * np.sin(2000 * np.pi * time_s) * (time_s % 1 >= 0.9), rate)


def read_timeline(name):
    """Return the times of the markers' onsets and of the video frames, by the timestamps."""
    marker_times_s = []
    time_s = 0.0
    with av.open(name) as container:
        resampler = av.AudioResampler("flt")
        for frame in container.decode(audio=0):
            (samples,) = resampler.resample(frame)[0].to_ndarray()
            time_s = time_s if frame.time is None else frame.time
            marker_times_s += list(
                time_s + np.flatnonzero(np.abs(samples) > 0.25) / frame.sample_rate
            )
            time_s += frame.samples / frame.sample_rate
    with av.open(name) as container:
        pictures = {frame.to_ndarray().tobytes(): frame.time for frame in container.decode(video=0)}
    return np.array(marker_times_s)[np.diff(marker_times_s, prepend=-9) > 0.3], pictures


def assert_in_sync(input_name, output_name, tolerance_s):
    """Assert that the output has every picture and marker of the input, with one common offset."""
    (expected_s, expected_pictures), (actual_s, actual_pictures) = map(
        read_timeline, (input_name, output_name)
    )
    shifts_s = [actual_pictures[key] - time_s for key, time_s in expected_pictures.items()]
    assert np.ptp(shifts_s) < 0.002
    assert actual_s - shifts_s[0] == pytest.approx(expected_s, abs=tolerance_s)
    if Path(output_name).suffix != ".mkv" or Path(input_name).suffix == ".mkv":
        assert len(actual_pictures) == len(expected_pictures)


@needs_ffmpeg
@parametrize_slow(
    ("suffix", "codec", "rate", "scale"),
    [
        (*track, scale)
        for track in [(".mkv", "flac", 8000), (".mp4", "aac", 8000), (".mkv", "aac", 16000)]
        for scale in (0.97, 0.995, 1.005, 1.03)
    ],
    quick=[(".mkv", "flac", 8000, 1.03)],
)
def test_drifting_audio_stays_in_sync(run_ffmpeg, suffix, codec, rate, scale):
    write_markers(12, rate)
    run_ffmpeg(f"{VIDEO_INPUT}12 -i in.wav -c:a {codec} -bsf:a setts=ts=TS*{scale} a{suffix}")
    notes = expand_file(f"a{suffix}", f"b{suffix}", strength=0).notes
    assert_in_sync(f"a{suffix}", f"b{suffix}", 0.035)
    assert not any("damaged" in note for note in notes)


@needs_ffmpeg
@parametrize_slow(
    ("name", "codec"),
    [
        *((name, "libvorbis") for name in ("a.ogg", "a.webm")),
        *((name, "libopus") for name in ("a.ogg", "a.webm", "a.mp4")),
        *((name, "aac") for name in ("a.mp4", "a.mkv", "a.flv", "a.ts")),
        *((name, "mp3") for name in ("a.avi", "a.flv", "a.mkv")),
        ("a.wma", "wmav2"),
        ("a.ogg", "libspeex"),
        ("a.mkv", "flac"),
        ("a.avi", "adpcm_ms"),
    ],
    quick=[("a.webm", "libvorbis")],
)
def test_regular_timestamps_need_no_correction(run_ffmpeg, wideband_speech, name, codec):
    write_audio("in.wav", wideband_speech, 16000)
    for rate in (8000, 16000 if "speex" in codec else 48000):
        run_ffmpeg(f"-y -i in.wav -ar {22050 if name == 'a.flv' else rate} -c:a {codec} {name}")
        with AudioReader(name) as reader:
            assert sum(map(len, reader.read_blocks()))
        assert (reader.tracks[0].has_drift, reader.tracks[0].has_gaps) == (False, False)


@needs_ffmpeg
@parametrize_slow(
    ("edit", "output_name", "rate"),
    product(["start", "end", "late audio", "late video"], VIDEO_OUTPUT_NAMES, [8000, 16000]),
    quick=[("start", "b.mp4", 8000), ("late audio", "b.mkv", 16000)],
)
def test_edit_list_is_preserved(run_ffmpeg, edit, output_name, rate):
    """Audio at 8 kHz is re-encoded, and audio at 16 kHz is copied."""
    write_markers(6, rate)
    run_ffmpeg(f"{VIDEO_INPUT}6 -i in.wav -c:v libx264 -g 20 -pix_fmt yuv420p uncut.mp4")
    inputs = {
        "start": "-ss 1.35 -i uncut.mp4",
        "late audio": "-i uncut.mp4 -itsoffset 1.5 -i uncut.mp4 -map 0:v -map 1:a",
        "late video": "-i uncut.mp4 -itsoffset 1.5 -i uncut.mp4 -map 1:v -map 0:a",
    }
    if edit in inputs:
        run_ffmpeg(f"{inputs[edit]} -c copy a.mp4")
    else:
        Path("a.mp4").write_bytes(replace_edit_lists(Path("uncut.mp4").read_bytes(), [(0, 3.3)]))
    expand_file("a.mp4", output_name, strength=0)
    assert_in_sync("a.mp4", output_name, 0.005)


@needs_ffmpeg
@parametrize_slow(
    ("edits_s", "expected_s", "output_name"),
    [(*cuts, name) for cuts in (FORWARD_CUTS, BACKWARD_CUTS) for name in ("b.mp4", "b.mov")],
    quick=[(*BACKWARD_CUTS, "b.mp4")],
)
def test_inner_cuts_are_sample_accurate(run_ffmpeg, edits_s, expected_s, output_name):
    write_markers(6, 8000)
    run_ffmpeg(f"{VIDEO_INPUT}6 -i in.wav -c:v libx264 -g 20 -pix_fmt yuv420p uncut.mp4")
    Path("a.mp4").write_bytes(replace_edit_lists(Path("uncut.mp4").read_bytes(), edits_s))
    assert not any(
        "damaged" in note for note in expand_file("a.mp4", output_name, strength=0).notes
    )
    actual_s, pictures = read_timeline(output_name)
    assert actual_s == pytest.approx(expected_s, abs=0.002)
    assert pictures == pytest.approx(read_timeline("a.mp4")[1])
    with pytest.raises(InputError, match="edit list cuts the video"):
        expand_file("a.mp4", "b.mkv")


@needs_ffmpeg
@parametrize_slow("codec", ["aac", "mp2", "ac3"], quick=["mp2"])
def test_transport_stream_with_late_audio_stays_in_sync(run_ffmpeg, codec):
    write_markers(3, 48000)
    run_ffmpeg(f"{VIDEO_INPUT}24 -itsoffset 20 -i in.wav -c:v libx264 -c:a {codec} a.ts")
    expand_file("a.ts", "b.mp4", strength=0)
    assert_in_sync("a.ts", "b.mp4", 0.005)


def replace_edit_lists(content, edits_s):
    """Set each track's (start, duration) edits, in an MP4 whose index comes last."""
    content = bytearray(content)
    position = moov = content.rindex(b"moov")
    while (position := content.find(b"elst", position + 1)) >= 0:
        (timescale,) = struct.unpack_from(">I", content, content.index(b"mdhd", position) + 16)
        (media_start,) = struct.unpack_from(">I", content, position + 16)
        entries = b"".join(
            struct.pack(
                ">III", round(1000 * duration_s), media_start + round(start_s * timescale), 1 << 16
            )
            for start_s, duration_s in edits_s
        )
        content[position + 8 : position + 24] = struct.pack(">I", len(edits_s)) + entries
        for box in (moov, content.rindex(b"trak", 0, position), position - 8, position):
            (size,) = struct.unpack_from(">I", content, box - 4)
            struct.pack_into(">I", content, box - 4, size + len(entries) - 12)
    return content


@needs_ffmpeg
@parametrize_slow(
    ("input_name", "output_name"),
    product(["a.mp4", "a.mkv"], VIDEO_OUTPUT_NAMES),
    quick=[("a.mkv", "b.mp4")],
)
def test_container_display_aspect_is_preserved(run_ffmpeg, input_name, output_name):
    write_markers(1, 8000)
    run_ffmpeg(f"{VIDEO_INPUT}1 -i in.wav -c:v libx264 original.mp4")
    run_ffmpeg(f"-i original.mp4 -c copy -aspect 16:9 {input_name}")
    expand_file(input_name, output_name)
    with av.open(output_name) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@needs_ffmpeg
@parametrize_slow("output_name", VIDEO_OUTPUT_NAMES, quick=["b.mov"])
def test_rotation_is_preserved(run_ffmpeg, output_name):
    write_markers(1, 8000)
    run_ffmpeg(f"{VIDEO_INPUT}1 -i in.wav -c:v libx264 original.mp4")
    with av.open("original.mp4") as container, av.open("a.mp4", "w") as output:
        streams = [
            output.add_stream_from_template(stream, opaque=True) for stream in container.streams
        ]
        streams[0].set_display_rotation(90)
        for packet in container.demux():
            if packet.size:
                packet.stream = streams[packet.stream.index]
                output.mux(packet)
    expand_file("a.mp4", output_name)
    with av.open(output_name) as container:
        assert next(container.decode(video=0)).rotation == 90


@needs_ffmpeg
@pytest.mark.slow
@pytest.mark.parametrize("audio_start_s", [0, 28])
def test_video_packets_in_memory_are_bounded(run_ffmpeg, monkeypatch, audio_start_s):
    write_markers(2, 8000)
    video = "-f lavfi -i color=s=640x480:r=4:d=30,noise=alls=100 -c:v mjpeg -qmax 1 -qmin 1"
    run_ffmpeg(f"-itsoffset {audio_start_s} -i in.wav {video} -c:a flac a.mkv")
    backlogs = []
    read_packets = StreamCopier.read_packets_until

    def record_backlog(copier, time_s):
        for packet in read_packets(copier, time_s):
            output_size = sum(path.stat().st_size for path in Path().glob("*.part"))
            backlogs.append(len(backlogs) * packet.size - output_size)
            yield packet

    monkeypatch.setattr(StreamCopier, "read_packets_until", record_backlog)
    notes = expand_file("a.mkv", "b.mkv").notes
    assert len(backlogs) == 120
    assert max(backlogs) < Path("a.mkv").stat().st_size / 2
    assert not notes
    assert len(read_audio("b.mkv")[0]) == 32000
