"""`POST /expand`, and the upload page. Each upload that reaches the decoder starts a process."""

import json
import re
import subprocess

import aiohttp
import numpy as np
import pytest

from evovox import expand_file
from evovox.audio.reading import read_audio
from evovox.audio.writing import write_audio
from tests.server.support import run_async
from tests.support import SAMPLE_CALL_PATH, compute_high_band_ratio_db, read_mono, wait_for_download


async def post_file(server, data, **query):
    async with (
        server.open_client() as client,
        client.post("/expand", data=data, params=query) as response,
    ):
        return response, await response.read()


@pytest.mark.parametrize("suffix", [".wav", pytest.param(".m4a", marks=pytest.mark.slow)])
@run_async
async def test_response_equals_expand_file_output(server, telephone_speech, tmp_path, suffix):
    input_path = tmp_path / f"call{suffix}"
    write_audio(input_path, telephone_speech, 8000)
    expand_file(input_path, tmp_path / "expected.wav", strength=0.7)
    response, body = await post_file(server, input_path.read_bytes(), strength=0.7)
    assert (response.status, response.content_type) == (200, "audio/wav")
    assert body == (tmp_path / "expected.wav").read_bytes()
    assert json.loads(response.headers["Evovox-Result"])["rate"] == 16000
    assert not [path for path in (server.directory / "tmp").rglob("*") if path.is_file()]


@pytest.mark.slow
@run_async
async def test_form_upload_uses_its_file_name_and_requested_format(
    server, telephone_speech, tmp_path
):
    write_audio(tmp_path / "a.ul", telephone_speech, 8000)
    form = aiohttp.FormData(quote_fields=False)
    form.add_field("file", (tmp_path / "a.ul").read_bytes(), filename="Anruf ä.ul")
    response, body = await post_file(server, form, format="mp3", output_rate=48000)
    assert response.content_disposition.filename == "Anruf ä-wide.mp3"
    (tmp_path / "b.mp3").write_bytes(body)
    samples, rate = read_audio(tmp_path / "b.mp3")
    assert rate == 48000
    assert compute_high_band_ratio_db(samples[:, 0], rate) > -30


@pytest.mark.parametrize(
    ("data", "query", "expected_text"),
    [
        pytest.param(b"", {}, "empty", marks=pytest.mark.slow),
        (b"Dear all,\n" * 100, {"name": "notes.txt"}, "notes.txt"),
        (b"x", {"format": "doc"}, "wav"),
        (b"x", {"format": "../wav"}, "format"),
        (b"x", {"strength": "-1"}, "strength"),
    ],
    ids=["empty", "text", "format", "path", "strength"],
)
@run_async
async def test_invalid_upload_is_refused_with_cause(server, data, query, expected_text):
    response, body = await post_file(server, data, **query)
    assert response.status == 400
    assert expected_text in body.decode()


@pytest.mark.needs("ffmpeg")
@pytest.mark.slow
@run_async
async def test_warnings_name_streams_that_were_not_kept(server, tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:00,500 --> 00:00:01,500\nHello\n")
    arguments = ["-i", SAMPLE_CALL_PATH, "-i", "a.srt", "-t", "2", "-c:s", "mov_text", "a.mp4"]
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *arguments], cwd=tmp_path, check=True)
    notes = expand_file(tmp_path / "a.mp4", tmp_path / "a-wide.mkv").notes
    response, _ = await post_file(
        server, (tmp_path / "a.mp4").read_bytes(), name="a.mp4", format="mkv"
    )
    warnings = json.loads(response.headers["Evovox-Result"])["warnings"]
    assert warnings == [note.removeprefix(f"{tmp_path}/") for note in notes]
    assert "subtitles" in " ".join(warnings)


@pytest.fixture
def multichannel_file(tmp_path):
    """Twelve channels of fullband noise, each of which causes a warning."""
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (4800, 12)).astype(np.float32)
    write_audio(tmp_path / "noise.wav", noise, 48000)
    return tmp_path / "noise.wav"


@pytest.mark.slow
@run_async
async def test_header_and_json_body_contain_every_note(server, multichannel_file, tmp_path):
    notes = expand_file(multichannel_file, tmp_path / "noise-wide.wav").notes
    assert len(notes) >= 12
    data = multichannel_file.read_bytes()
    response, _ = await post_file(server, data, name="noise.wav")
    _, body = await post_file(server, data, name="noise.wav", result_only="true")
    assert json.loads(body) == json.loads(response.headers["Evovox-Result"])
    assert json.loads(body)["warnings"] == [note.removeprefix(f"{tmp_path}/") for note in notes]


@pytest.mark.slow
@run_async
async def test_upload_proceeds_after_100_continue(server):
    async with server.open_client() as client:
        response = await client.post("/expand", data=b"text", expect100=True)
        assert response.status == 400
        assert "not an audio file" in await response.text()


@pytest.mark.needs("chromium")
@pytest.mark.parametrize("is_header_truncated", [False, True])
def test_page_shows_every_warning(server, browser, multichannel_file, is_header_truncated):
    from playwright.sync_api import expect

    def truncate_header(route):
        response = route.fetch(post_data=multichannel_file.read_bytes())
        result = json.loads(response.headers["evovox-result"])
        result |= {"warnings": [], "omitted_warning_count": len(result["warnings"])}
        headers = response.headers | {"evovox-result": json.dumps(result)}
        route.fulfill(response=response, headers=headers)

    page = browser.new_page()
    if is_header_truncated:
        page.route(re.compile("result_only=false"), truncate_header)
    page.goto(server.url)
    page.set_input_files("#file", multichannel_file)
    expected = re.compile(r"channel 1 was left.*\n.*channel 12 was left", re.DOTALL)
    expect(page.get_by_role("alert")).to_contain_text(expected, timeout=60_000, use_inner_text=True)


@pytest.mark.needs("chromium")
def test_page_supports_drop_playback_strength_and_download(
    server, browser, download_directory, tmp_path
):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page = browser.new_page(viewport={"width": 390, "height": 720})
    page_errors = []
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("request", lambda request: server.url in request.url or page_errors.append(request.url))
    page.goto(server.url)

    page.set_input_files("#file", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Hello"})
    expect(page.get_by_role("alert")).to_contain_text("a.txt")
    assert "--encoding" not in page.get_by_role("alert").inner_text()

    data_transfer = page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "<b>call.wav"));
            return transfer;
        }""",
        list(SAMPLE_CALL_PATH.read_bytes()),
    )
    page.dispatch_event("main", "drop", {"dataTransfer": data_transfer})
    expect(page.locator("#status")).to_contain_text("were restored")
    expect(page.locator("h3")).to_have_text("<b>call.wav")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    audibility_script = (
        "() => [...document.querySelectorAll('audio')].map((a) => !a.paused && !a.muted)"
    )
    page.get_by_role("button", name="Play").click()
    for name, expected in (("Before", [True, False]), ("After", [False, True])):
        page.get_by_role("button", name=name).click()
        assert page.evaluate(audibility_script) == expected

    page.locator("#strength").fill("50")
    expect(page.locator("#download")).to_have_attribute("href", re.compile("blob:"))
    assert page.get_attribute("#download", "download").endswith("call-wide.wav")
    page.get_by_text("Download the result").click()
    expand_file(SAMPLE_CALL_PATH, tmp_path / "expected.wav", strength=0.5, output_rate=48000)
    actual = read_mono(wait_for_download(download_directory))
    assert np.array_equal(actual, read_mono(tmp_path / "expected.wav"))
    assert not page_errors
