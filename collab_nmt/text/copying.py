"""Recognizes text that is copied to the output, because a model would hallucinate on it."""

import re
from collections.abc import Sequence

# With a larger fraction of pieces without a letter, the model was trained to translate such text.
_MAX_WORDLESS_FRACTION = 0.2

HAN_KANA = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"

# Chinese has no spaces, so `\w` would also match the sentence around a URL.
_NAME_CHARS = "0-9A-Za-zÀ-ɏ_-"
_HOST = rf"[{_NAME_CHARS}]++(?:\.[{_NAME_CHARS}]++)"
_URL_END = r'\s\x00-\x1f<>"„“”«»，。！？、（）；：—’…「」『』【】'
_UNSPACED = f"{HAN_KANA}가-힣"  # A Korean particle follows its word without a space.
_PATH = rf"(?:[^{_URL_END}{_UNSPACED}]|(?<=[/=#_-])[{_UNSPACED}]++)"
_PORT_AND_PATH = rf"(?::\d++)?(?:[/?#]{_PATH}*+)?"
_URL_OR_EMAIL = re.compile(
    rf"(?i:https?://){_PATH}++"
    rf"|(?i:[a-z][a-z0-9+]*+://(?:[:%.{_NAME_CHARS}]++@)?|www\.){_HOST}*+{_PORT_AND_PATH}"
    rf"|(?:mailto:)?[{_NAME_CHARS}][.%+'{_NAME_CHARS}]{{0,63}}+@{_HOST}++"
    rf"|(?:[a-z]\.)?(?:[a-z0-9-]{{2,}}+\.)++(?:info|[a-z]{{2}}){_PORT_AND_PATH}"
    rf"|(?:[A-Za-z0-9-]++\.)++(?:com|org|net|edu|gov){_PORT_AND_PATH}"
)
_SURROUNDING_PUNCTUATION = ".,;:!?()[]<>\"'„“”«»。（）*_"

_URL_START = rf"(?:(?<![.+{_NAME_CHARS}])|(?=(?i:https?://)))"
URL_IN_TEXT = rf"{_URL_START}(?:{_URL_OR_EMAIL.pattern})(?![{_NAME_CHARS}])"
"""A pattern whose matches may end with the sentence's punctuation, which `trim_url` removes."""
_BOOLEAN_ATTRIBUTE = (
    "async|autofocus|autoplay|checked|controls|defer|disabled|download|hidden|loop|multiple|muted"
    "|open|readonly|required|selected"
)
_ATTRIBUTES = r"""\s[^<>=]*+=(?:"[^<"]*+"|'[^<']*+'|[^<>])*+"""
TAG = re.compile(
    rf"</?(?:[A-Za-z][\w:.-]*+(?:{_ATTRIBUTES}|(?:\s++(?:{_BOOLEAN_ATTRIBUTE}))*+)\s*+|\d\d?)/?>"
)
EMOJI = re.compile("[\u200d\u2139\u2600-\u27bf\u2b00-\u2bff\ufe0f\U0001f000-\U0001faff]+")
LIST_MARKER = re.compile(r"[-–—•·*▪►→]|\(?(?:\d{1,3}|[a-z])\)")


def has_words(text: str) -> bool:
    """False for numbers, punctuation, emoji, list markers, URLs and e-mail addresses."""
    return not LIST_MARKER.fullmatch(text) and any(
        _has_letter(word) and not is_url_or_email(word) for word in EMOJI.sub(" ", text).split()
    )


def is_url_or_email(word: str) -> bool:
    """Whether `word` is a URL, a host name or an e-mail address, with any punctuation around it."""
    return bool(_URL_OR_EMAIL.fullmatch(word.strip(_SURROUNDING_PUNCTUATION)))


def trim_url(match: str) -> str:
    """Removes trailing punctuation, except a parenthesis that the URL has opened."""
    url = match.rstrip(_SURROUNDING_PUNCTUATION)
    return url + ")" * (url.count("(") > url.count(")") and match[len(url) :].startswith(")"))


def is_wordless_vocabulary(pieces: Sequence[str]) -> bool:
    """Whether the merged `pieces` were learned from text without words, such as digit strings."""
    return sum(not _has_letter(piece) for piece in pieces) > _MAX_WORDLESS_FRACTION * len(pieces)


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))
