"""Finds and compares numbers, and gives them another language's separators."""

import functools
import unicodedata
from contextlib import suppress

import regex
from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol, get_group_symbol

from collab_nmt.text.languages import Languages, get_base_language

_GROUP_MARKS = " \xa0\u2009\u202f'’٬"
# The right translation has other digits, or none: 100万 is 1 million, and 5月 is May.
_CONVERTED = r"\d[\d.,]{0,30}+(?:(?:[千万萬亿億兆만억조]\d*+)++|[月월])|(?i:tháng) \d\d?\b"
_PREFIX = r"(?<![^\s(\[\"'„“«>=:\p{Han}\p{Hiragana}])(?:[-−]\p{Sc}?|(?<!\S)\.)"
_DIGITS = rf"(?:\d{{1,3}}+(?:[{_GROUP_MARKS}]\d{{3}}(?!\d))++|\d++)(?:[.,:/–٫-]\d++)*+"
NUMBER = regex.compile(rf"(?:{_CONVERTED})(*SKIP)(*FAIL)|(?:{_PREFIX})?{_DIGITS}")
"""With its sign and separators. A date, a time, a range or a telephone number is one match."""

_GROUP_SEPARATOR = regex.compile(rf"[.,٫{_GROUP_MARKS}](?=\d{{3}}(?!\d))")
_CANONICAL_SEPARATORS = str.maketrans(",:٫–−", "...--")
_RANGE_END = regex.compile(r"[^-–−\p{Sc}]+")
_AMBIGUOUS = regex.compile(r"-?\d+\.\d\d?")  # A decimal, a version, a date or a time.
_IP_ADDRESS = regex.compile(r"\d{1,3}(?:\.[0-2]\d\d){3}")


def normalize_number(number: str) -> str:
    """The same for all notations: `1.000,5` and `1,000.5` give `1000.5`."""
    text = _GROUP_SEPARATOR.sub("", number).translate(_CANONICAL_SEPARATORS)
    return "".join(str(unicodedata.decimal(character, character)) for character in text)


def localize_number(number: str, languages: Languages, notation: str | None = None) -> str:
    """Replaces the separators of a number that is well-formed in the source language.

    A model's `notation` of the number is used if the context decides it, or if it is all digits.
    """
    if notation and (_AMBIGUOUS.fullmatch(number) or (number + notation).isdecimal()):
        return notation
    source, target = map(_get_separators, languages)
    if not (source and target):
        return number
    # A space is clear in any language, and also groups the digits of a telephone number.
    group = " \xa0\u2009\u202f" if source[0].isspace() else source[0]
    table = (
        str.maketrans(source[1], target[1]) if group.isspace() else str.maketrans(source, target)
    )
    well_formed = rf"(?:[1-9]\d?\d?(?:[{group}]\d{{3}})+|\d+)(?:[{source[1]}]\d+)?"

    def localize_match(match: regex.Match[str]) -> str:
        is_excluded = _AMBIGUOUS.fullmatch(text := match[0]) or _IP_ADDRESS.fullmatch(text)
        return (
            text if is_excluded or not regex.fullmatch(well_formed, text) else text.translate(table)
        )

    return _RANGE_END.sub(localize_match, number)


@functools.cache
def _get_separators(language: str) -> str:
    """The group separator and the decimal separator. Empty for an unknown language."""
    for code in (language.replace("-", "_"), get_base_language(language)):
        with suppress(UnknownLocaleError, ValueError):
            locale = Locale.parse(code)
            return get_group_symbol(locale) + get_decimal_symbol(locale)
    return ""
