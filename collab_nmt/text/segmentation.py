"""Splits a line into sentences, and joins their translations.

sentencex proposes the boundaries. Sentences are slices of the line, so no text can be dropped.
"""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator

import sentencex  # type: ignore[import-untyped]

from collab_nmt.text.copying import EMOJI, HAN_KANA, LIST_MARKER, TAG, is_url_or_email
from collab_nmt.text.languages import get_base_language

_WINDOW_SIZE = 2048  # Characters. sentencex takes quadratic time on some unbalanced quotes.
_CONTEXT_SIZE = 64  # Characters on each side of a boundary that decide whether it is one.

_QUOTES = "\"'„“”‚‘’«»‹›「」『』"
_QUOTES_TO_SPACES = str.maketrans(dict.fromkeys(_QUOTES, " "))
_QUOTE = re.compile(f"[{_QUOTES}]")
_QUOTED_SENTENCE_END = re.compile(rf"[.!?…。！？]\s?[{_QUOTES}]+\s*$")
_PUNCTUATION_ONLY = re.compile(rf"[\s.,;:!?…)\]）{_QUOTES}]*")
_UNSPACED_END = re.compile(rf"(?<! )[{HAN_KANA}。！？；，、：][…—”’）」』》】]*$")
_UNSPACED_START = re.compile(f"[{HAN_KANA}“「『（]")
_ASCII_TERMINATOR = re.compile(r"[.!?;][\"')\]]*$")
_EXCLAMATION = re.compile(rf"[!?][\s{_QUOTES})]*$")
_INITIAL = re.compile(r"(?<![^\s(])[A-ZÀ-ÞА-Я]\.\s+$")
_ORDINAL = re.compile(r"(?<![^\s(/–-])\d{1,3}\.\s+$")
# In German, sentencex starts a sentence only at an uppercase letter. After a word too long to be
# `Nr.`, the first character of a number or a URL is replaced by one in sentencex's input.
_CASELESS_START = re.compile(r"(?:\d|h(?=ttps?://)|w(?=ww\.))(?<=[^\W\d_]{4}[.!?] .)")
_LOWERCASE_START = re.compile(r"(?<=[^\W\d_]{4}[.!?] )[^\W_]")
_FINAL_ELLIPSIS = re.compile(r"…(?= [A-ZÀ-ÞА-Я])")
# sentencex takes a sentence in parentheses or Markdown emphasis for part of the next one.
_ENCLOSED_END = re.compile(r"[^\W\d_]{4}\.[)\]*_]{1,3} +(?=[(*_]{0,3}[A-ZÀ-ÞА-Я])")
_NUMBERED_ITEM = re.compile(r"\d{1,3}\.")
_WHITESPACE = re.compile(r"\s")
_NUMBER_ABBREVIATION = re.compile(r"\b(?:approx|excl|in[ck]l|zzgl|Ziff|Febr|Sept)\.\s+$")
_FIRST_WORD = re.compile(r"\W*(\w*)")

# These languages write an ordinal as a number and a period.
_ORDINAL_PERIOD_LANGUAGES = frozenset(
    re.findall(r"\w+", "bs cs da de et eu fi fo hr hu is lb lv nb nn no pl sk sl sr tr")
)
# German capitalizes nouns, so after `3.` only a function word starts a sentence.
_GERMAN_FUNCTION_WORD = re.compile(
    r"d(er|ie|as|en|em|es)|(ein|kein|mein|sein|ihr|unser|dies|jed|all|viel|einig|mehrer|beid)"
    r"(e[mnrs]?)?|ich|du|er|sie|es|wir|man|zwei|drei|vier|fünf|sechs|und|aber|doch|denn|auch|als"
    r"|wenn|weil|da(nn|nach|bei|mit|her|für|zu|von|rauf)?|dort|hier|jetzt|nun|so|nur|wer|was|wie"
    r"|wo|i[mn]|a[mn]|auf|aus|bei|für|mit|nach|seit|vo[mnr]|zu[mr]?|um|über|unter",
    re.IGNORECASE,
)


def split_sentences(line: str, language: str) -> list[str]:
    """The sentences of `line`, stripped. A line separator, such as a bare CR, also ends one."""
    language = get_base_language(language)
    sentences = []
    for text in line.splitlines():
        boundaries = [0, *_find_tagged_boundaries(text, language), len(text)]
        sentences += [text[start:end].strip() for start, end in itertools.pairwise(boundaries)]
    return list(filter(None, sentences))


def split_copied_tokens(sentence: str, language: str) -> list[str]:
    """Separates a leading or trailing list marker, emoji or address, which a model would garble."""
    words = sentence.split(" ")
    start, end = 0, len(words)
    while end - start > 1 and _is_leading_marker(words[start], words[start + 1], language):
        start += 1
    while end - start > 1 and _is_trailing_marker(words[end - 1], words[end - 2]):
        end -= 1
    parts = [*words[:start], " ".join(words[start:end]), *words[end:]]
    return [part for part in parts if part.strip()]


def _is_leading_marker(word: str, next_word: str, language: str) -> bool:
    if _NUMBERED_ITEM.fullmatch(word):
        language = get_base_language(language)
        is_function_word = language == "de" and _GERMAN_FUNCTION_WORD.fullmatch(next_word)
        may_be_ordinal = language in _ORDINAL_PERIOD_LANGUAGES and not is_function_word
        return next_word[:1].isupper() and not may_be_ordinal
    if LIST_MARKER.fullmatch(word):
        return not next_word[:1].isdigit()  # A minus sign belongs to its number.
    has_scheme_or_user = ("://" in word or "@" in word) and is_url_or_email(word)
    return bool(EMOJI.fullmatch(word)) or (has_scheme_or_user and next_word[:1].isupper())


def _is_trailing_marker(word: str, previous_word: str) -> bool:
    follows_sentence = previous_word.endswith((".", "!", "?"))
    return bool(EMOJI.fullmatch(word)) or (follows_sentence and is_url_or_email(word))


def join_sentences(sentences: Iterable[str]) -> str:
    """Joins with spaces, except after Chinese or Japanese text that is not split into words."""
    parts: list[str] = []
    for sentence in sentences:
        if parts and not _UNSPACED_END.search(parts[-1][-_CONTEXT_SIZE:]):
            parts.append(" ")
        parts.append(sentence)
    return "".join(parts)


def _find_tagged_boundaries(text: str, language: str) -> Iterator[int]:
    """The boundaries of the text without its tags. Opening tags go to the next sentence."""
    tags = list(TAG.finditer(text))
    shifts = list(itertools.accumulate((len(tag[0]) for tag in tags), initial=0))
    # Each tag's offset in the plain text. A closing tag precedes a boundary at its offset.
    offsets = [x.start() - shifts[i] - x[0].startswith("</") for i, x in enumerate(tags)]
    offsets = list(itertools.accumulate(offsets, max))
    for index in _find_boundaries(TAG.sub("", text), language):
        yield index + shifts[bisect.bisect_left(offsets, index)]


def _find_boundaries(text: str, language: str) -> Iterator[int]:
    """The start index of each sentence but the first."""
    enclosed_ends = (match.end() for match in _ENCLOSED_END.finditer(text))
    outer_boundaries = sorted({0, *_propose_boundaries(text, language), *enclosed_ends, len(text)})
    for start, end in itertools.pairwise(outer_boundaries):
        if start and _is_boundary(text, start, end, language):
            yield start
        for offset in _propose_quoted_boundaries(text[start:end], language):
            if _is_boundary(text, start + offset, end, language):
                yield start + offset


def _propose_boundaries(text: str, language: str) -> Iterator[int]:
    """sentencex's boundaries, found in overlapping windows so that the time is linear."""
    # Each substitution keeps the indices. sentencex panics on some non-ASCII spaces.
    text = _FINAL_ELLIPSIS.sub(".", _WHITESPACE.sub(" ", text))
    text, start = (_LOWERCASE_START if text.islower() else _CASELESS_START).sub("X", text), 0
    while True:
        window = text[start : start + _WINDOW_SIZE]
        spans = sentencex.get_sentence_boundaries(language, window)
        offsets = [span["start_index"] for span in spans if span["start_index"]]
        if start + _WINDOW_SIZE >= len(text):
            yield from (start + offset for offset in offsets)
            return
        # The second half lacks its right context, so the next window covers it again.
        offsets = [offset for offset in offsets if offset <= _WINDOW_SIZE // 2]
        yield from (start + offset for offset in offsets)
        start += offsets[-1] if offsets else _WINDOW_SIZE // 4


def _propose_quoted_boundaries(text: str, language: str) -> Iterator[int]:
    """Boundaries inside a quotation, which sentencex keeps whole however long it is.

    `?` and `!` also occur in titles, so they count only if `text` ends with a quoted sentence.
    """
    if _QUOTE.search(text):
        is_speech = _QUOTED_SENTENCE_END.search(text[-_CONTEXT_SIZE:])
        terminators = tuple(".。!?！？" if is_speech else ".。")
        for index in _propose_boundaries(text.translate(_QUOTES_TO_SPACES), language):
            if text[max(index - _CONTEXT_SIZE, 0) : index].rstrip().endswith(terminators):
                yield index


def _is_boundary(text: str, index: int, end: int, language: str) -> bool:
    """Rejects the kinds of boundary that sentencex proposes inside a sentence."""
    before = text[max(index - _CONTEXT_SIZE, 0) : index]
    after = text[index : min(index + _CONTEXT_SIZE, end)]
    if _PUNCTUATION_ONLY.fullmatch(after):
        return False
    if _ASCII_TERMINATOR.search(before):  # No space follows, as in a URL or a file name.
        return bool(_UNSPACED_START.match(after))
    if before.endswith(("」", "』")):  # A quotative particle continues a Japanese sentence.
        return not after.startswith(("と", "って"))
    first_word = _FIRST_WORD.findall(after)[0]
    if first_word.islower() and not before.islower() and _EXCLAMATION.search(before):
        return False
    if first_word[:1].isdigit() and _NUMBER_ABBREVIATION.search(before):
        return False
    is_ordinal = language in _ORDINAL_PERIOD_LANGUAGES and _ORDINAL.search(before)
    if is_ordinal or (language != "en" and _INITIAL.search(before)):
        return language == "de" and bool(_GERMAN_FUNCTION_WORD.fullmatch(first_word))
    return True
