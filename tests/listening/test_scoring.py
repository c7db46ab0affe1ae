import json
import os

import pytest
from scipy import stats

from evovox.listening.scoring import score_test
from tests.listening.support import get_ideal_answer
from tests.support import run_cli


def write_answers(path, key, get_answer=get_ideal_answer, **overrides):
    record = {
        "format": "evovox listening answers",
        "version": 1,
        "test": key["test"],
        "listener": path.stem,
        "answers": {trial_id: get_answer(trial) for trial_id, trial in key["trials"].items()},
    }
    path.write_text(json.dumps(record | overrides))
    return path


def test_known_answers_give_expected_statistics(tmp_path, listening_directory, key):
    write_answers(tmp_path / "ideal.json", key)
    write_answers(tmp_path / "always b.json", key, lambda trial: 1)
    write_answers(tmp_path / "always same.json", key, lambda trial: 0)
    result = score_test(listening_directory, [tmp_path])
    assert result["preference"] == pytest.approx(
        {"expanded": 1 / 2, "same": 1 / 3, "telephone": 1 / 6}
    )
    assert result["preference_contradictions_as_same"] == pytest.approx(
        {"expanded": 1 / 3, "same": 2 / 3, "telephone": 0}
    )
    low, high = stats.ttest_1samp([-3, 0, 0], 0).confidence_interval()
    assert result["cmos"]["telephone"] == pytest.approx({"mean": -1, "low": low, "high": high})
    assert result["null_pairs"] == {"asked": 15, "failed": 5}
    assert result["by_listener"]["always b"]["null_failures"] == 5
    assert result["by_listener"]["ideal"]["cmos"]["expanded"]["mean"] == -1
    assert len(result["sentences"]) == 4


def test_invalid_answer_files_are_reported_and_skipped(tmp_path, listening_directory, key):
    valid_text = write_answers(tmp_path / "a.json", key).read_text()
    resaved_path = write_answers(tmp_path / "b resaved.json", key)
    resaved_path.write_text(resaved_path.read_text(), "utf-8-sig")
    (tmp_path / "duplicate.json").write_text(valid_text)
    (tmp_path / "truncated.json").write_text(valid_text[:99])
    write_answers(tmp_path / "other test.json", key, test="another")
    write_answers(tmp_path / "newer.json", key, version=2)
    write_answers(tmp_path / "out of range.json", key, lambda trial: 3)
    write_answers(tmp_path / "unfinished.json", key, answers={})
    answer_paths = [tmp_path, listening_directory / "key.json", tmp_path / "missing.json"]
    result = run_cli("listen", "score", listening_directory, *answer_paths)
    assert "2 listeners" in result.stdout
    expected_reasons = {
        "duplicate": "a duplicate",
        "truncated": "damaged",
        "other test": "belongs to another test",
        "newer": "this answer file has format version 2",
        "out of range": "damaged",
        "unfinished": "damaged",
        "key": "damaged, or not",
        "missing": "No such file",
    }
    for name, reason in expected_reasons.items():
        assert f"{name}.json: {reason}" in result.stderr


def test_command_fails_without_a_valid_answer_file(tmp_path, listening_directory, key):
    path = write_answers(tmp_path / "truncated.json", key)
    path.write_text(path.read_text()[:99])
    assert "No usable" in run_cli("listen", "score", listening_directory, path, status=1).stderr


def test_subdirectories_are_searched_in_any_letter_case(tmp_path, listening_directory, key):
    for name in ("a.json", "site/B.JSON", "site/day 2/c.Json", ".hidden/d.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_answers(tmp_path / name, key)
    (tmp_path / "site/loop").symlink_to(tmp_path)
    result = score_test(listening_directory, [tmp_path])
    assert sorted(result["by_listener"]) == ["B", "a", "c", "d"]
    assert result["left_out"] == []


def test_every_skipped_file_is_named(tmp_path, listening_directory, key):
    write_answers(tmp_path / "valid.json", key)
    (tmp_path / "site").mkdir()
    names = ["answers.json.txt", "site/answers.zip", "site/._a.json", "site/README"]
    for name in names:
        (tmp_path / name).write_bytes(b"\0\xff")
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "dangling.json").symlink_to("missing")
    reasons = score_test(listening_directory, [tmp_path])["left_out"]
    actual = [reason.split(": ")[0] for reason in reasons]
    expected = [str(tmp_path / name) for name in (*names, "pipe.json", "dangling.json")]
    assert sorted(actual) == sorted(expected)


def test_unanimous_listeners_give_a_wide_interval(tmp_path, listening_directory, key):
    for name in "abc":
        write_answers(tmp_path / f"{name}.json", key, lambda trial: 0)
    interval = score_test(listening_directory, [tmp_path])["cmos"]["expanded"]
    assert interval == pytest.approx({"mean": 0, "low": -2.12, "high": 2.12}, abs=0.01)
