"""Text normalisation and tokenisation for word error rates, on top of `whisper_normalizer`."""

import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import jiwer
import regex
from whisper_normalizer import Normalizer, supported_languages
from whisper_normalizer.multilingual import MultilingualTextNormalizer

from evovox.errors import make_unknown_name_error

# Whisper's language codes. The library also lists Odia, which no Whisper model has.
_LANGUAGES = {entry.code: entry for entry in supported_languages() if entry.code != "or"}
_WHISPER_CODE_BY_SUBTAG = {"cmn": "zh", "fil": "tl", "iw": "he", "jv": "jw", "nb": "no"}

# Line_Break=SA is Thai, Lao, Khmer, Myanmar and the Tai scripts.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Tibetan}\p{Yi}\p{Line_Break=SA}"
_TOKEN_PATTERN = regex.compile(
    rf"""
    \d+ (?: (?:st|nd|rd|th|s) \b )?
    | (?<=\d) \. (?=\d)
    | [%\p{{Currency_Symbol}}]
    | [[\p{{L}}\p{{M}}] && [{_UNSPACED_SCRIPTS}]]
    | [[\p{{L}}\p{{M}}] -- [{_UNSPACED_SCRIPTS}]]+
    """,
    regex.VERBOSE | regex.VERSION1,
)
_MAX_SPELLED_DIGITS = 12


def resolve_language(tag: str) -> str:
    """Convert a language tag to Whisper's language code.

    Args:
        tag: A code, BCP 47 tag, locale or English name in any case: `en`, `pt-BR`, `en_US`, `Thai`.

    Raises:
        InputError: Whisper has no such language.
    """
    subtag = regex.split(r"[-_.]", tag.strip().lower())[0]
    try:
        code = Normalizer(_WHISPER_CODE_BY_SUBTAG.get(subtag, subtag)).language
    except ValueError:
        code = None
    if code not in _LANGUAGES:
        raise make_unknown_name_error("language", tag, _LANGUAGES)
    return code


def count_tokens(transcript: str, language: str | None) -> int:
    """Count the words, digits and characters of unspaced scripts in a normalised transcript.

    Args:
        transcript: The reference text.
        language: A result of `resolve_language`, or None to choose the rules by the script.
    """
    rules = language or _infer_rules(transcript)
    return len(_split_digits(_normalise_text(transcript, rules)))


def count_errors(transcript: str, hypothesis: str, language: str | None) -> int:
    """Count the substitutions, deletions and insertions, in the tokens of `count_tokens`.

    Args:
        transcript: The reference text.
        hypothesis: The recogniser's output.
        language: A result of `resolve_language`. With None, the rules are chosen by the script of
            `transcript`, and a numeral matches its spelling in any language.
    """
    has_letters = regex.search(r"\p{L}", transcript)
    rules = language or _infer_rules(transcript if has_letters else hypothesis)
    texts = [_normalise_text(text, rules) for text in (transcript, hypothesis)]
    if language != "en" and regex.search(r"\d", transcript + hypothesis):
        texts = _replace_spelled_numerals(texts, language)
    reference, output = (" ".join(_split_digits(text)) for text in texts)
    counts = jiwer.process_words(reference, output)
    return counts.substitutions + counts.deletions + counts.insertions


def _infer_rules(transcript: str) -> str | None:
    """Choose the normaliser's language. The English one would delete other languages' marks."""
    if not regex.search(r"(?V1)[[\p{L}\p{M}]--\p{ASCII}]", transcript):
        return "en"
    has_kana = regex.search(r"[\p{Hiragana}\p{Katakana}]", transcript)
    return "zh" if regex.search(r"\p{Han}", transcript) and not has_kana else None


@cache
def _load_normaliser(language: str | None) -> Callable[[str], str]:
    # The Indic normalisers spell each numeral as a cardinal, which is wrong for a digit string.
    if language is None or _LANGUAGES[language].digits_to_words == "always":
        return MultilingualTextNormalizer()
    return Normalizer(language)


def _normalise_text(text: str, language: str | None) -> str:
    """Return the tokens, separated by spaces, with each numeral still in one token."""
    text = unicodedata.normalize("NFKC", text)
    text = regex.sub(r"\d", lambda digit: str(int(digit[0])), text)  # other scripts' digits
    text = regex.sub(r"\d{100}", r"\g<0> ", text)  # `int` rejects a very long numeral
    text = regex.sub(r"[()]", " ", text)  # the library deletes parenthesised words
    text = regex.sub(r"\d+(?:\.\d+){2,}", lambda digits: digits[0].replace(".", ""), text)
    if language != "en":
        text = regex.sub(r"(?<=\d)[.,](?=\d{3}(?!\d))", "", text)  # thousands separators
    text = _load_normaliser(language)(text)
    if language == "en":
        text = regex.sub(r"\bone\b", "1", text)  # the only number that the library leaves a word
    return _tokenise_text(text)


def _tokenise_text(text: str) -> str:
    text = regex.sub(r"\p{Format}", "", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(_TOKEN_PATTERN.findall(text))


def _split_digits(text: str) -> list[str]:
    """Make each digit a token, so that "1241" equals "1 2 4 1" and a wrong digit is one error."""
    return regex.sub(r"(?<=\d)(?=\d)", " ", text).split()


def _replace_spelled_numerals(texts: list[str], language: str | None) -> list[str]:
    """Replace the spelling of each numeral that occurs in `texts`, or of its digits, by digits."""
    numerals = set(regex.findall(r"\d+", " ".join(texts)))
    numerals |= set("".join(numerals))
    numeral_by_spelling = {
        spelling: numeral
        for numeral in sorted(numerals)
        if len(numeral) <= _MAX_SPELLED_DIGITS and numeral == str(int(numeral))
        for spelling in _spell_numeral(numeral, language)
    }
    if not numeral_by_spelling:
        return texts
    pattern = regex.compile(r"(?<!\S)\L<spellings>(?!\S)", spellings=list(numeral_by_spelling))
    return [pattern.sub(lambda match: numeral_by_spelling[match[0]], text) for text in texts]


@lru_cache(4096)
def _spell_numeral(numeral: str, language: str | None) -> frozenset[str]:
    return frozenset(_tokenise_text(spell(numeral)) for spell in _load_spellers(language)) - {""}


@cache
def _load_spellers(language: str | None) -> list[Callable[[str], str]]:
    return [
        Normalizer(code, tts_mode=entry.digits_to_words == "tts_mode")
        for code, entry in _LANGUAGES.items()
        if language in (code, None) and entry.digits_to_words != "never"
    ]
