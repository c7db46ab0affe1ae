"""`evovox expand -` with containers and headerless samples on a real pipe."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from evovox import expand
from evovox.audio.pcm import quantise, to_float
from evovox.audio.reading import read_audio
from evovox.audio.sample_codecs import create_sample_decoder
from evovox.audio.writing import write_audio
from tests.audio.support import FFMPEG, parametrize_slow
from tests.support import EVOVOX_COMMAND, compute_snr_db, read_mono


def expand_from_pipe(data, *options):
    command = [*EVOVOX_COMMAND, "expand", "-", *map(str, options)]
    return subprocess.run(command, input=data, capture_output=True, check=True)


@pytest.mark.slow
@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize("muxer", ["wav", "flac", "ipod", "webm", "mp3 -id3v2_version 0"])
def test_piped_container_decodes_like_file(convert_speech, tmp_path, muxer):
    path = convert_speech("call", f"{FFMPEG} -f {muxer}")
    expected = read_mono(path, 48000)
    output = expand_from_pipe(path.read_bytes(), "--output-rate", 48000, "-o", "-").stdout
    assert len(output) // 2 == len(expected)
    assert compute_snr_db(expected, to_float(np.frombuffer(output, np.int16))) > 2
    if muxer == "ipod":
        expand_from_pipe(path.read_bytes(), "--output-rate", 48000, "-o", tmp_path / "a.wav")
        assert quantise(read_mono(tmp_path / "a.wav"), 16).tobytes() == output


@pytest.mark.needs("ffmpeg")
@parametrize_slow("suffix", [".mp3", ".opus", ".m4a"], quick=[".mp3"])
def test_unchanged_lossy_audio_from_pipe_is_copied(run_ffmpeg, fullband_speech, suffix):
    write_audio("in.wav", fullband_speech[:144000], 48000)
    run_ffmpeg(f"-i in.wav -b:a 128k a{suffix}")
    content = Path(f"a{suffix}").read_bytes()
    assert b"left as it is" in expand_from_pipe(content, "-o", f"b{suffix}").stderr
    assert np.array_equal(read_audio(f"b{suffix}")[0], read_audio(f"a{suffix}")[0])
    if suffix != ".m4a":  # a container with tracks is remuxed
        assert Path(f"b{suffix}").read_bytes() == content


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "min_snr_db"), [("mulaw", 33), ("f32le", 100)])
def test_pipe_output_uses_requested_encoding(telephone_speech, encoding, min_snr_db):
    data = quantise(telephone_speech, 16).tobytes()
    output = expand_from_pipe(data, "-o", "-", "--output-encoding", encoding).stdout
    decode, _ = create_sample_decoder(encoding)
    actual = to_float(decode(output))[320:]  # after the streaming delay
    assert compute_snr_db(expand(telephone_speech), actual) > min_snr_db
