"""The word accuracy metric's text normalisation and language tags, with a stub recogniser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evovox import InputError
from evovox.metrics import recognisers
from evovox.metrics.base import Clip
from evovox.metrics.normalisation import count_errors
from evovox.metrics.recognisers import WordAccuracy


@pytest.fixture(autouse=True)
def skip_installation_check(monkeypatch):
    monkeypatch.setattr(recognisers, "check_installed", lambda module, extra: None)


def score_text(transcript, hypothesis, language):
    metric = WordAccuracy("stub", language, load_transcriber=lambda _: lambda samples: hypothesis)
    return metric.score_clip(Clip(np.zeros(160, np.float32), 16000, "a.wav", transcript=transcript))


@pytest.mark.parametrize("has_language", [True, False])
@pytest.mark.parametrize(
    ("language", "transcript", "hypothesis"),
    [
        *(
            ("en", "ONE TWO FOUR ONE", digits)
            for digits in (" 1, 2, 4, 1.", "1241", "1-2-4-1", "12 41", "1. 2. 4. 1.", "1.2.4.1")
        ),
        ("en", "zero oh seven", "007"),
        ("en", "It's twenty-five dollars", "It is $25."),
        ("en", "one thousand two hundred and five", "1,205"),
        ("en", "the twenty first, at three point five percent", "The 21st at 3.5%"),
        ("en", "Ann (my friend) came [noise]", "Ann, my friend, came."),
        ("de", "eins zwei vier eins", "1, 2, 4, 1."),
        ("de", "zweitausend Grüße, fünfundzwanzig Straßen", "2.000 GRÜSSE, 25 Straßen"),
        ("es", "uno dos veinticinco", "1, 2, 25"),
        ("fr", "un deux quatre-vingt-dix", "1, 2, 90"),
        ("pt", "vinte e cinco maçãs", "25 maçãs"),
        ("ru", "двадцать пять книг", "25 книг"),
        ("hi", "पच्चीस किताबें।", "२५ किताबें"),
        ("hi", "एक दो चार", "124"),
        ("zh", "我 有 二十五 本 书", "我有25本书。"),
        ("ja", "二十五冊です", "25冊です。"),
        ("th", "มี ยี่สิบห้า เล่ม", "มี25เล่ม"),
        ("my", "၂၅ ခု", "25ခု"),
    ],
)
def test_equivalent_texts_score_100(language, transcript, hypothesis, has_language):
    language = language if has_language else None
    assert score_text(transcript, hypothesis, language) == 100
    assert score_text(hypothesis, transcript, language) == 100


@pytest.mark.parametrize("has_language", [True, False])
@pytest.mark.parametrize(
    ("language", "transcript", "hypothesis", "token_count"),
    [
        ("en", "one two four one", "1, 2, 5, 1.", 4),
        ("en", "one two four one", "241", 4),
        ("en", "one point five", "15", 3),
        ("en", "five dollars", "5", 2),
        ("en", "a fire", "a four", 2),
        ("de", "eins zwei vier eins", "1251", 4),
        ("vi", "má tôi", "ma tôi", 2),
        ("hi", "मेरी किताब", "मेरा किताब", 2),
        ("ko", "오늘 날씨 좋다", "오늘 날씨 좋아", 3),
        ("zh", "今天天气很好", "今天天汽很好", 6),
        ("ja", "コーヒーが好き", "コーヒーは好き", 7),
        ("ja", "iPhoneです", "iPadです", 3),
        ("th", "ไม่ใช่", "ไม้ใช่", 6),
        ("lo", "ສະບາຍດີ", "ສະບາຍດິ", 7),
        ("km", "សួស្តី", "សួស្ដី", 6),
        ("my", "မင်္ဂလာပါ", "မင်္ဂလာပ", 9),
    ],
)
def test_one_wrong_token_is_one_error(language, transcript, hypothesis, token_count, has_language):
    language = language if has_language else None
    metric = WordAccuracy("openai/whisper-tiny", language)
    assert metric.compute_weight(transcript) == token_count
    assert score_text(transcript, hypothesis, language) == pytest.approx(100 - 100 / token_count)


def test_empty_hypothesis_scores_zero():
    assert score_text("one two", "", "en") == 0


@given(st.text(), st.sampled_from([None, "en", "de", "fr", "hi", "zh", "ar"]))
def test_any_text_equals_itself(text, language):
    assert count_errors(text, text, language) == 0


@pytest.mark.parametrize(
    ("tag", "code"),
    [
        *((tag, "en") for tag in ("en-US", "en_US", "EN", "English", "en_GB.UTF-8")),
        ("pt-BR", "pt"),
        ("zh-Hans", "zh"),
        ("nb-NO", "no"),
        ("fil", "tl"),
    ],
)
def test_language_tag_resolves_to_whisper_code(tag, code):
    assert WordAccuracy("whisper", tag).identity == f"words whisper {code}"


@pytest.mark.parametrize("tag", ["xx", "klingon", "-US", " ", "or"])
def test_unknown_language_is_rejected_on_construction(tag):
    with pytest.raises(InputError, match=r"^Unknown language [^\n]*$"):
        WordAccuracy("openai/whisper-tiny", tag)


def test_pocketsphinx_accepts_only_english():
    assert WordAccuracy("pocketsphinx", "en-US").compute_weight("one two") == 2
    with pytest.raises(InputError, match="only English"):
        WordAccuracy("pocketsphinx", "de")
