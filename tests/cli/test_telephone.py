from evovox.audio.reading import read_audio
from tests.cli.support import list_file_names
from tests.support import SPEECH_DIRECTORY, compute_snr_db, read_mono, run_cli

INPUT_PATH = SPEECH_DIRECTORY / "john/1.flac"


def test_output_is_aligned_with_input(tmp_path):
    run_cli("telephone", INPUT_PATH, "-o", tmp_path / "call.wav", "--line", "plain")
    actual, rate = read_audio(tmp_path / "call.wav")
    expected = read_mono(INPUT_PATH, 8000)
    assert rate == 8000
    assert compute_snr_db(expected[:20000], actual[:20000, 0]) > 25


def test_directory_gives_one_output_per_file(tmp_path):
    run_cli("telephone", SPEECH_DIRECTORY, "-o", tmp_path / "calls", "--line", "gsm")
    assert len(list_file_names(tmp_path / "calls")) == 10


def test_wideband_channel_writes_16_khz(tmp_path):
    run_cli("telephone", INPUT_PATH, "-o", tmp_path / "voip.wav", "--line", "g722")
    assert read_audio(tmp_path / "voip.wav")[1] == 16000
