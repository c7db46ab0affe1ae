from evovox.audio.writing import write_audio
from tests.support import run_cli


def test_report_embeds_audio_before_and_after(tmp_path, telephone_speech):
    write_audio(tmp_path / "call.wav", telephone_speech[:8000], 8000)
    run_cli("expand", tmp_path / "call.wav", "--report", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert html.count("data:audio/flac") == 2
    assert "What was expanded" in html
