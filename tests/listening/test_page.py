"""The listening test in a browser."""

import shutil

import pytest

from evovox.listening.scoring import score_test
from tests.listening.support import get_ideal_answer
from tests.support import run_cli, wait_for_download

pytestmark = pytest.mark.needs("chromium")

MAX_SCREENS_BETWEEN_TRIALS = 2


def get_screen(tab):
    return tab.get_attribute("section:not([hidden])", "id")


def get_trial_id(tab):
    return tab.get_attribute("#audio-a", "src").removeprefix("audio/").removesuffix("-a.wav")


def open_test(tab, directory):
    tab.bring_to_front()
    tab.goto((directory / "listeners/index.html").as_uri())
    return tab


def start_as(tab, name):
    tab.fill("#name", name)
    tab.keyboard.press("Enter")


def play_to_end(tab, side):
    tab.keyboard.press(side)
    tab.wait_for_function(f"document.getElementById('audio-{side}').currentTime > 0")
    tab.eval_on_selector(f"#audio-{side}", "(audio) => { audio.currentTime = audio.duration; }")
    tab.wait_for_selector(f"#play-{side}.played")


def skip_instructions(tab):
    for _ in range(MAX_SCREENS_BETWEEN_TRIALS):
        if get_screen(tab) not in ("trial", "end"):
            tab.keyboard.press("Tab")
            tab.keyboard.press("Enter")
    assert get_screen(tab) in ("trial", "end")


def skip_to_first_rating(tab):
    position = "state.steps.findIndex((step) => step.part === 'rating')"
    tab.evaluate(f"updateState({{ position: {position} }}); renderScreen()")


def select_ideal_answer(tab, key):
    """Play both samples, asserting that no answer is accepted earlier, and select an answer."""
    for side in "ab":
        tab.keyboard.press("1")
        assert tab.is_disabled("#next")
        play_to_end(tab, side)
    trial = key["trials"][get_trial_id(tab)]
    answer = get_ideal_answer(trial)
    tab.keyboard.press(str(2 + answer if trial["part"] == "preference" else 4 - answer))


def answer_trials(tab, key, trial_count):
    tab.bring_to_front()
    for _ in range(trial_count):
        skip_instructions(tab)
        select_ideal_answer(tab, key)
        tab.keyboard.press("Enter")


def test_keyboard_session_on_phone_screen_produces_scorable_answers(
    tmp_path, listening_directory, key, page, download_directory
):
    page.set_viewport_size({"width": 390, "height": 720})
    open_test(page, listening_directory).fill("#name", "<b>[red]Ann</b>")
    assert " minutes" in page.inner_text("#welcome")
    page.keyboard.press("Enter")
    trial_ids, instruction_screens = [], []
    while get_screen(page) != "end":
        if get_screen(page) != "trial":
            instruction_screens.append(get_screen(page))
            page.keyboard.press("Enter")  # an extra Enter must not skip the instructions
            assert get_screen(page) == instruction_screens[-1]
        skip_instructions(page)
        trial_ids.append(get_trial_id(page))
        assert page.evaluate("getElement('choices').getBoundingClientRect().bottom") < 660
        select_ideal_answer(page, key)
        page.click("#play-a")
        page.keyboard.press("Enter")
    assert sorted(trial_ids) == sorted(key["trials"])
    assert instruction_screens == ["preference", "practised", "rating", "practised"]

    page.get_by_text("Start again for another listener").click()
    assert [step["name"] for step in page.evaluate("state.steps") if "name" in step] != trial_ids
    page.reload()
    page.get_by_text("Get the answers of <b>[red]Ann</b>").click()
    page.keyboard.press("Enter")
    answer_path = shutil.copy(wait_for_download(download_directory), tmp_path / "answers.json")
    result = score_test(listening_directory, [answer_path])
    assert result["preference"]["expanded"] == 1
    assert [result["cmos"][name]["mean"] for name in ("expanded", "telephone")] == [-1, -3]
    assert "<b>[red]Ann</b>" in run_cli("listen", "score", listening_directory, answer_path).stdout


def test_second_tab_loses_no_answers(listening_directory, key, page):
    second_tab = open_test(page.context.new_page(), listening_directory)
    open_test(page, listening_directory).keyboard.press("Enter")
    answer_trials(page, key, 3)
    second_tab.get_by_role("button", name="Start").click()
    assert get_screen(second_tab) == "select-listener"
    second_tab.reload()
    second_tab.get_by_text("(3 of").click()
    answer_trials(page, key, 1)
    second_tab.wait_for_function("Object.keys(state.answers).length === 4")
    answer_trials(second_tab, key, 1)
    page.reload()
    assert "(5 of" in page.inner_text("#listeners")


def test_listeners_in_one_browser_keep_separate_answers(listening_directory, key, page):
    open_test(page, listening_directory)
    for name, trial_count in (("Ann", 2), ("Bo", 1)):
        start_as(page, name)
        answer_trials(page, key, trial_count)
        page.reload()
        listener_list = page.inner_text("#listeners")
        page.get_by_text("Start as a new listener").click()
    assert "Continue as Ann (2 of" in listener_list
    assert "Continue as Bo (1 of" in listener_list


def test_stored_listener_state_keeps_its_field_names(listening_directory, key, page):
    start_as(open_test(page, listening_directory), "Ann")
    storage_key = f"listening-test-{key['test']}-{page.evaluate('state.listener')}"
    state = page.evaluate("(key) => JSON.parse(localStorage.getItem(key))", storage_key)
    expected = {"listener", "name", "steps", "position", "played", "answers", "revision", "savedAt"}
    assert set(state) == expected
    assert set(state["steps"][2]) == {"screen", "part", "name", "place"}


def test_page_works_and_warns_without_local_storage(listening_directory, key, page):
    page.add_init_script(
        "Object.defineProperty(window, 'localStorage', { get() { throw new Error('denied'); } })"
    )
    open_test(page, listening_directory).keyboard.press("Enter")
    answer_trials(page, key, 2)
    assert get_screen(page) == "practised"
    assert page.is_visible("#storage-error")


def test_load_error_stays_visible_after_other_sample_plays(tmp_path, listening_directory, page):
    directory = shutil.copytree(listening_directory, tmp_path / "test")
    for path in directory.rglob("*-b.wav"):
        path.unlink()
    open_test(page, directory).keyboard.press("Enter")
    skip_instructions(page)
    play_to_end(page, "a")
    assert page.is_visible("text=A sample did not load")


def test_page_shows_current_listener(listening_directory, page):
    start_as(open_test(page, listening_directory), "<b>Ann</b>")
    skip_instructions(page)
    assert page.inner_text("#current-listener") == "Listener: <b>Ann</b>"
    page.reload()
    assert page.is_hidden("#current-listener")
    page.get_by_text("Start as a new listener").click()
    start_as(page, "")
    assert page.evaluate("state.listener") in page.inner_text("#current-listener")
    page.reload()
    page.get_by_text("Continue as <b>Ann</b>").click()
    assert page.inner_text("#current-listener") == "Listener: <b>Ann</b>"


@pytest.mark.parametrize("selector", ["#choices button", "#play-a", "#next"])
def test_second_click_on_resume_button_is_ignored(listening_directory, page, selector):
    start_as(open_test(page, listening_directory), "Ann")
    skip_instructions(page)
    for side in "ab":
        play_to_end(page, side)
    page.keyboard.press("2")
    expected_state = page.evaluate("state")
    page.reload()
    page.get_by_text("Continue as Ann").click()
    page.locator(selector).first.hover()  # the layout decides which control gets the second click
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.evaluate("state") == expected_state
    assert page.evaluate("document.getElementById('audio-a').paused")
    assert page.evaluate("document.activeElement.id") == "question"
    page.locator("#choices button").first.click()
    assert page.evaluate("Object.values(state.answers)") == [-1]


def test_enter_plays_focused_play_button_after_an_answer(listening_directory, key, page):
    start_as(open_test(page, listening_directory), "Ann")
    skip_instructions(page)
    select_ideal_answer(page, key)
    expected_trial_id = get_trial_id(page)
    page.focus("#play-b")
    page.keyboard.press("Enter")
    assert get_trial_id(page) == expected_trial_id
    assert not page.evaluate("document.getElementById('audio-b').paused")


@pytest.mark.parametrize(("width", "height"), [(375, 553), (667, 331)])
def test_next_button_never_covers_a_rating(listening_directory, page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    start_as(open_test(page, listening_directory), "Ann")
    skip_to_first_rating(page)
    last_rating = page.locator("#choices button").last.bounding_box()
    assert last_rating["y"] + last_rating["height"] <= page.locator("#next").bounding_box()["y"]


def test_rating_screen_fits_small_phone_without_scrolling(listening_directory, key, page):
    page.set_viewport_size({"width": 375, "height": 553})
    start_as(open_test(page, listening_directory), "W" * 60)
    skip_to_first_rating(page)
    select_ideal_answer(page, key)
    assert page.evaluate("document.documentElement.scrollHeight") <= 553
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
