"""Reading common formats, as FFmpeg and sox write them."""

import socket

import numpy as np
import pytest
import soundfile

from evovox import InputError
from evovox.audio.reading import AudioReader, read_audio
from evovox.audio.writing import write_audio
from evovox.errors import AudioWarning
from tests.audio.support import (
    FFMPEG,
    SOX,
    assert_same_speech,
    create_wav,
    parametrize_slow,
    read_with_warnings,
)
from tests.support import read_mono

pytestmark = pytest.mark.needs("ffmpeg", "sox")

COMMANDS_BY_FILE_NAME = {
    "mulaw.wav": f"{SOX} -e mu-law",
    "gsm.WAV": f"{SOX} -t wav -e gsm-full-rate",
    "ima.wav": f"{SOX} -e ima-adpcm",
    "ms.wav": f"{SOX} -e ms-adpcm",
    "u8.wav": f"{SOX} -b 8",
    "float.wav": f"{SOX} -e float -b 32",
    "big_endian.wav": f"{SOX} -B",
    "g726.wav": f"{FFMPEG} -c:a g726 -b:a 32k",
    "rf64.wav": f"{FFMPEG} -rf64 always",
    "a.w64": FFMPEG,
    "a.aiff": FFMPEG,
    "a.caf": FFMPEG,
    "a.au": f"{SOX} -e mu-law",
    "a.sph": f"{SOX} -e mu-law",
    "a.flac": SOX,
    "a.amr": f"{SOX} -t amr-nb -C 7",
    "a.opus": f"{FFMPEG} -b:a 12k",
    "a.webm": f"{FFMPEG} -c:a libopus -b:a 12k",
    "a.spx": FFMPEG,
    "a.ogg": FFMPEG,
    "a.mp3": FFMPEG,
    "a.m4a": FFMPEG,
    "a.ul": SOX,
    "a.ULAW": f"{SOX} -t ul",
    "a.al": SOX,
    "a.alaw": f"{SOX} -t al",
    "a.sln": f"{SOX} -t s16 -L",
    "a.gsm": SOX,
    "a.g723": f"{FFMPEG} -c:a g723_1 -b:a 6300 -f g723_1",
    "a.sln16": f"{SOX} -t s16 -L -r 16000",
    "a.g722": f"{FFMPEG} -ar 16000 -f g722",
    "a wav under a raw name.ulaw": f"{SOX} -t wav",
    "an mp3 under a wav name.wav": f"{FFMPEG} -f mp3",
    "no extension": f"{SOX} -t wav",
    "Müller 通話 10:15 [in] 100%.wav": SOX,
    "latin1 tag.wav": f"{FFMPEG} -metadata title=M\udcfcller",
}


@parametrize_slow(
    "name",
    COMMANDS_BY_FILE_NAME,
    quick=["mulaw.wav", "gsm.WAV", "big_endian.wav", "a.flac", "a.mp3", "a.ul", "no extension"],
)
def test_reader_decodes_format_without_warnings(convert_speech, telephone_speech, name):
    path = convert_speech(name, COMMANDS_BY_FILE_NAME[name])
    assert_same_speech(read_mono(path, 8000), telephone_speech)
    assert read_with_warnings(path)[1] == []


@parametrize_slow(
    "name",
    ["mulaw.wav", "gsm.WAV", "a.flac", "a.mp3", "a.aiff", "a.webm"],
    quick=["mulaw.wav", "a.flac"],
)
def test_truncated_file_is_read_with_warning(convert_speech, telephone_speech, name):
    path = convert_speech(name, COMMANDS_BY_FILE_NAME[name])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    with pytest.warns(AudioWarning, match="cut short"):
        assert 0.35 < len(read_mono(path, 8000)) / len(telephone_speech) < 0.6


def test_video_counts_as_truncated_only_if_its_audio_is(convert_speech):
    video_options = "-f lavfi -i testsrc=d=9:s=32x32:r=2 -c:v mjpeg"
    path = convert_speech("a.mkv", f"{FFMPEG} {video_options} -c:a flac")
    assert not read_with_warnings(path)[1]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut short" in read_with_warnings(path)[1][0]


def test_reader_rejects_m4a_without_index(convert_speech):
    path = convert_speech("a.m4a", FFMPEG)
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(InputError, match=r"a\.m4a.*damaged"):
        read_audio(path)


def test_amr_silence_frames_preserve_timing(tmp_path, convert_speech, telephone_speech):
    expected = np.concatenate([telephone_speech[:8000], np.zeros(16000), telephone_speech[8000:]])
    write_audio(tmp_path / "in.wav", expected, 8000)
    actual, warnings = read_with_warnings(convert_speech("a.amr", COMMANDS_BY_FILE_NAME["a.amr"]))
    assert_same_speech(actual[:, 0], expected)
    assert not warnings


@parametrize_slow(
    ("name", "codec", "tolerance_samples"),
    [("a.mka", "pcm_s16le", 15), *((name, "aac", 2100) for name in ("a.mkv", "a.ts", "a.mp4"))],
    quick=[("a.mka", "pcm_s16le", 15)],
)
def test_timestamp_gap_becomes_silence(
    convert_speech, telephone_speech, name, codec, tolerance_samples
):
    path = convert_speech(name, f"{FFMPEG} -af asetpts=PTS+gt(T\\\\,2)*3/TB -c:a {codec}")
    gap_samples = len(read_mono(path, 8000)) - len(telephone_speech)
    assert gap_samples == pytest.approx(24000, abs=tolerance_samples)


@parametrize_slow(
    ("suffix", "first_options", "second_options"),
    [
        (".opus", "", "-ac 2"),
        (".ogg", "-ac 2 -ar 16000", "-c:a libopus"),
        (".wav", "", "-ar 16000 -ac 2 -c:a pcm_mulaw"),
        (".mp3", "", "-ar 16000"),
        (".ts", "-c:a aac", "-c:a aac"),
    ],
    quick=[(".opus", "", "-ac 2"), (".wav", "", "-ar 16000 -ac 2 -c:a pcm_mulaw")],
)
@pytest.mark.filterwarnings("ignore::evovox.errors.AudioWarning")
def test_concatenated_files_preserve_timing(
    convert_speech, tmp_path, telephone_speech, suffix, first_options, second_options
):
    first_path = convert_speech(f"a{suffix}", f"{FFMPEG} -t 2 {first_options}")
    second_path = convert_speech(f"b{suffix}", f"{FFMPEG} -ss 2 {second_options}")
    (tmp_path / "concatenation").write_bytes(first_path.read_bytes() + second_path.read_bytes())
    actual = read_mono(tmp_path / "concatenation", 8000)
    if suffix in (".mp3", ".ts"):  # these do not mark the padding of an inner part
        assert 0 <= len(actual) - len(telephone_speech) < 4000
    else:
        assert_same_speech(actual, telephone_speech)


def test_tracks_of_different_rates_and_lengths_become_channels(convert_speech, telephone_speech):
    graph = "-filter_complex [0:a]atrim=0:2,aresample=16000,volume=-1[b] -map 0:a -map [b]"
    actual, rate = read_audio(convert_speech("two.mka", f"{FFMPEG} {graph} -c:a pcm_s16le"))
    assert (rate, actual.shape) == (16000, (2 * len(telephone_speech), 2))
    assert np.abs(actual[:31000].sum(axis=1)).max() < 0.01 < np.abs(actual[:31000]).max()
    assert not actual[33000:, 1].any()


def test_track_without_decoder_is_skipped_with_warning(convert_speech, telephone_speech):
    path = convert_speech("a.mov", f"{FFMPEG} -map 0 -map 0 -c:a:0 pcm_s16le -c:a:1 alac")
    path.write_bytes(path.read_bytes().replace(b"sowt", b"qqqq"))
    actual, (warning,) = read_with_warnings(path)
    assert "track 1" in warning
    assert_same_speech(actual[:, -1], telephone_speech)


def test_reader_rejects_file_without_decodable_packets(convert_speech):
    path = convert_speech("a.m4a", f"{FFMPEG} -c:a alac")
    content = path.read_bytes()
    start, stop = content.index(b"mdat") + 4, content.index(b"moov") - 4
    path.write_bytes(content[:start] + b"\x55" * (stop - start) + content[stop:])
    with pytest.raises(InputError, match="none of its audio can be decoded"):
        read_audio(path)


@pytest.mark.parametrize("bit_rate_kbps", [16, 24, 32])
def test_reader_rejects_nms_adpcm(tmp_path, telephone_speech, bit_rate_kbps):
    soundfile.write(tmp_path / "a.wav", telephone_speech, 8000, f"NMS_ADPCM_{bit_rate_kbps}")
    with pytest.raises(InputError, match="NMS ADPCM"):
        read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("name", "content"), [("a.wav", create_wav(b"")), ("a.ulaw", b""), ("a.mp3", b"")]
)
def test_reader_rejects_file_without_samples(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: no audio"):
        read_audio(tmp_path / name)


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.wav"])
def test_reader_does_not_follow_playlist_entries(tmp_path, telephone_speech, name):
    write_audio(tmp_path / "in.wav", telephone_speech, 8000)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.wav"
        for entry in (tmp_path / "in.wav", "in.wav", url):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{entry}\n#EXT-X-ENDLIST\n"
            for text in (playlist, f"ffconcat version 1.0\nfile '{entry}'\n"):
                (tmp_path / name).write_text(text)
                with pytest.raises(InputError, match="not an audio file"):
                    read_audio(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("options", "message"),
    [("-r 384000", "384000 Hz"), ("-r 2000", "2000 Hz"), ("-c 33", "33 channels")],
)
def test_reader_rejects_format_outside_limits(convert_speech, options, message):
    with pytest.raises(InputError, match=message):
        AudioReader(convert_speech("a.wav", f"{SOX} {options}"))


def test_reader_rejects_nan_samples(tmp_path):
    write_audio(tmp_path / "a.wav", np.array([0, np.nan, 0]), 8000, bits=32)
    with pytest.raises(InputError, match=r"a\.wav.*not finite"):
        read_audio(tmp_path / "a.wav")
