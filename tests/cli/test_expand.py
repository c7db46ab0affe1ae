import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from evovox import expand, expand_file
from evovox.audio.pcm import quantise
from evovox.audio.reading import read_audio
from evovox.audio.writing import write_audio
from evovox.dsp.resampling import resample
from tests.cli.support import list_file_names
from tests.support import (
    EVOVOX_COMMAND,
    SAMPLE_CALL_PATH,
    compute_high_band_ratio_db,
    compute_snr_db,
    kill_command_when,
    read_mono,
    run_cli,
    run_cli_subprocess,
)


def test_command_output_equals_api_output(tmp_path):
    run_cli("expand", SAMPLE_CALL_PATH, "-o", tmp_path / "wide.wav")
    actual, rate = read_audio(tmp_path / "wide.wav")
    expected = expand(read_mono(SAMPLE_CALL_PATH))
    assert rate == 16000
    assert np.array_equal(quantise(actual[:, 0], 16), quantise(expected, 16))
    assert compute_high_band_ratio_db(actual[:, 0], rate) > -25


def test_overwrite_option_replaces_an_output_but_never_the_input(tmp_path):
    input_path = shutil.copy(SAMPLE_CALL_PATH, tmp_path / "call.wav")
    (tmp_path / "link.wav").symlink_to(input_path)
    run_cli("expand", input_path)
    assert "--overwrite" in run_cli("expand", input_path, status=1).stderr
    run_cli("expand", input_path, "--overwrite", "--model", "thesis", "--strength", 0.5)
    result = run_cli("expand", input_path, "-o", tmp_path / "link.wav", "--overwrite", status=1)
    assert "is the input" in result.stderr
    assert list_file_names(tmp_path) == ["call-wide.wav", "call.wav", "link.wav"]
    assert input_path.read_bytes() == SAMPLE_CALL_PATH.read_bytes()


def test_unchanged_channel_is_reported(tmp_path, wideband_speech, telephone_speech):
    stereo = np.stack([wideband_speech, resample(telephone_speech, 8000, 16000)], axis=1)
    write_audio(tmp_path / "in.flac", stereo, 16000)
    stderr = run_cli("expand", tmp_path / "in.flac", "-o", tmp_path / "out.flac").stderr
    assert "channel 1 was left as it is" in stderr
    assert "channel 2 was left" not in stderr
    assert re.search(r"Expanded 0:00.\d to .*, channel 2: \d+ Hz to 3.\d kHz", stderr)
    before, after = (read_audio(tmp_path / name)[0] for name in ("in.flac", "out.flac"))
    assert np.array_equal(before[:, 0], after[:, 0])
    assert compute_high_band_ratio_db(after[:, 1], 16000) > -30


def test_json_segments_match_api_and_changed_samples(tmp_path, fullband_speech, telephone_speech):
    input_path = tmp_path / "in/mixed.wav"
    parts = [fullband_speech, resample(telephone_speech, 8000, 48000), fullband_speech]
    write_audio(input_path, np.concatenate(parts), 48000, 24)
    result = run_cli("expand", input_path, "-o", tmp_path / "out.wav", "--json")
    segments = json.loads(result.stdout)["stretches"]
    expansion = expand_file(input_path, tmp_path / "api.wav")
    assert segments == [vars(segment) for segment in expansion.stretches]
    assert "the rest was left as it is" in result.stderr
    changed_s = np.flatnonzero(read_mono(input_path) != read_mono(tmp_path / "out.wav")) / 48000
    assert segments[0]["start_s"] <= changed_s[0] < segments[0]["start_s"] + 0.1
    assert segments[-1]["end_s"] - 0.1 < changed_s[-1] <= segments[-1]["end_s"]
    (batch_record,) = json.loads(run_cli("expand", tmp_path / "in", "--json").stdout)
    assert batch_record["stretches"] == segments


@pytest.mark.parametrize(
    ("input_name", "bits", "output_name", "output_rate", "expected_message"),
    [
        ("a.wav", 32, "b.wav", None, "left as it is"),
        ("a.flac", 24, "b.wav", None, "left as it is"),
        ("a.wav", 32, "b.flac", None, "only converted"),
        ("a.wav", 24, "b.raw", None, "only converted"),
        ("a.wav", 16, "b.opus", None, "only converted"),
        ("a.opus", 16, "b.wav", None, "only converted"),
        ("a.wav", 16, "b.wav", 44100, "only resampled"),
    ],
)
def test_output_is_reported_unchanged_only_if_bit_exact(
    tmp_path, fullband_speech, input_name, bits, output_name, output_rate, expected_message
):
    input_path, output_path = tmp_path / input_name, tmp_path / output_name
    write_audio(input_path, fullband_speech[:144000], 48000, bits)
    assert (
        expected_message in expand_file(input_path, output_path, output_rate=output_rate).notes[0]
    )
    if expected_message == "left as it is":
        assert np.array_equal(read_mono(input_path), read_mono(output_path))


def test_file_has_requested_output_rate(tmp_path):
    run_cli("expand", SAMPLE_CALL_PATH, "-o", tmp_path / "out.wav", "--output-rate", 44100)
    actual, rate = read_audio(tmp_path / "out.wav")
    expected = expand(read_mono(SAMPLE_CALL_PATH), output_rate=44100)
    assert rate == 44100
    assert compute_snr_db(expected, actual[:, 0]) > 60


@pytest.mark.slow
def test_pipe_has_requested_output_rate():
    pcm = quantise(read_mono(SAMPLE_CALL_PATH), 16)
    command = [*EVOVOX_COMMAND, "expand", "-", "-o", "-", "--output-rate", "44100"]
    actual = np.frombuffer(subprocess.check_output(command, input=pcm.tobytes()), np.int16)
    delay_samples = 882
    assert np.array_equal(actual[delay_samples:], expand(pcm, output_rate=44100))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "input_name"), [(signal.SIGINT, "in/long.sln"), (signal.SIGTERM, "in")]
)
def test_interrupt_leaves_no_partial_output(tmp_path, telephone_speech, signal_number, input_name):
    write_audio(tmp_path / "in/long.sln", np.tile(telephone_speech, 400), 8000)
    arguments = ["expand", tmp_path / input_name, "-o", f"{tmp_path}/out/"]
    stderr, status = kill_command_when(
        lambda: any(tmp_path.glob("out/*.part")), *arguments, signal_number=signal_number
    )
    assert status == 130
    assert "Traceback" not in stderr
    assert list_file_names(tmp_path) == ["in/long.sln"]


@pytest.mark.slow
def test_interrupt_inside_ffmpeg_read_callback_stops_command(tmp_path, telephone_speech):
    write_audio(tmp_path / "long.sln", np.tile(telephone_speech, 400), 8000)
    script = """
from evovox.audio.parts import _PartFile
from evovox.cli import main

interrupts = [KeyboardInterrupt]

def read_with_one_interrupt(file, size, read=_PartFile.read):
    if interrupts and file.tell() > 1_000_000:
        raise interrupts.pop()
    return read(file, size)

_PartFile.read = read_with_one_interrupt
main()
"""
    command = [sys.executable, "-c", script, "expand", tmp_path / "long.sln"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 130
    assert "Traceback" not in result.stderr
    assert list_file_names(tmp_path) == ["long.sln"]


@pytest.mark.slow
def test_write_error_is_reported_and_leaves_no_file(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    run_cli("expand", SAMPLE_CALL_PATH, "-o", tmp_path / "first.wav")  # fills the kernel cache
    output_path = tmp_path / "wide.wav"
    result = run_cli_subprocess(
        "expand", SAMPLE_CALL_PATH, "-o", output_path, status=1, preexec_fn=limit_file_size
    )
    assert result.stderr == f"Error: {output_path}: File too large\n"
    assert list_file_names(tmp_path) == ["first.wav"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.wav"], "missing.wav: No such file"),
        ([SAMPLE_CALL_PATH, "-o", "a.mp9"], "extension"),
        ([SAMPLE_CALL_PATH, "-o", SAMPLE_CALL_PATH / "a.wav"], "call.wav"),
        ([SAMPLE_CALL_PATH, "--strength", "9"], "strength"),
        ([SAMPLE_CALL_PATH, "--model", SAMPLE_CALL_PATH], "not an evovox"),
        (["-", "--encoding", "mulow"], "Did you mean 'mulaw'"),
        (["-", "--channels", "99"], "99 channels"),
        ([SAMPLE_CALL_PATH, "--output-rate", "48"], "output rate must be one of"),
        ([SAMPLE_CALL_PATH, "--cutoff", "4"], "cutoff must be between"),
        ([SAMPLE_CALL_PATH, "-o", "-", "--json"], "standard output"),
        (["."], "No audio files"),
    ],
)
def test_invalid_argument_is_reported_in_one_line(
    tmp_path, monkeypatch, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    (message,) = run_cli("expand", *arguments, status=1).stderr.splitlines()
    assert expected_message in message


def test_pipe_returns_each_packet_immediately_and_exits_cleanly_when_closed(telephone_speech):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*EVOVOX_COMMAND, "expand", "-", "-o", "-"]
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        data = quantise(telephone_speech, 16).tobytes()
        for offset in range(0, 6400, 320):
            process.stdin.write(data[offset : offset + 320])
            assert len(os.read(process.stdout.fileno(), 9999)) == 640
        process.stdout.close()
        process.stdin.write(data[:320])
        assert process.wait(30) == 0
        assert b"Error" not in process.stderr.read()


@pytest.mark.slow
@pytest.mark.needs("ffmpeg", "sox")
@pytest.mark.parametrize("encoding", ["s16le", "mulaw", "alaw"])
def test_pipeline_from_ffmpeg_to_sox_matches_api(tmp_path, encoding):
    pipeline = (
        f"ffmpeg -v error -i '{SAMPLE_CALL_PATH}' -f {encoding} - | "
        f"'{sys.executable}' -m evovox expand - -o - --encoding {encoding} | "
        "sox -t s16 -r 16000 -c 1 - out.wav"
    )
    subprocess.run(["bash", "-o", "pipefail", "-c", pipeline], cwd=tmp_path, check=True)
    # The reference input is FFmpeg's own round trip, because A-law changes the samples.
    round_trip = (
        f"ffmpeg -v error -i '{SAMPLE_CALL_PATH}' -c:a pcm_{encoding} -f wav - | "
        "ffmpeg -v error -i - -f s16le -"
    )
    pcm = np.frombuffer(subprocess.check_output(round_trip, shell=True), np.int16)
    assert compute_snr_db(expand(pcm) / 32768, read_mono(tmp_path / "out.wav")[320:]) > 70
