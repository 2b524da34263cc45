"""Finds the terms of a glossary in a sentence, in time that does not depend on their number."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from collab_nmt.errors import UserError
from collab_nmt.text.tokenizer import normalize_text

log = logging.getLogger(__name__)

MAX_TERM_WORDS = 100

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
SPACED_LETTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED_SCRIPTS}]]")
"""A letter or digit of a script that has spaces between its words."""
WORD = regex.compile(
    rf"[\p{{Katakana}}ー]+|{SPACED_LETTER.pattern}+(?:(?<=\d)[.,:]\d+)*|\S\p{{M}}*"
)
"""A word, a number or, in punctuation and in scripts without spaces, one character."""


class TermMatch(NamedTuple):
    start: int
    end: int
    translation: str


@dataclass(slots=True)
class _Node:
    children: dict[str, _Node] = field(default_factory=dict)
    """By casefolded word."""
    translations: dict[tuple[str, ...], str] = field(default_factory=dict)
    """Of the terms that end here, by their words as written."""


class Glossary:
    """A trie of source terms. Of several translations for a term, the first counts."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._root = _Node()
        conflicts = [source for source, target in pairs if not self._add_term(source, target)]
        if conflicts:
            log.warning(
                "Warning: the glossary has %d more translations for terms that it has already "
                "listed, such as %.60r. The first translation of each term is used.",
                *(len(conflicts), conflicts[0]),
            )

    def find_terms(self, text: str) -> Iterator[TermMatch]:
        """The leftmost and then longest matches in `text`, which must be in NFC."""
        matches, start = list(WORD.finditer(text)), 0
        words = [match[0] for match in matches]
        while start < len(words):
            end, translation = self._find_longest_term(words, start)
            if translation:
                yield TermMatch(matches[start].start(), matches[end - 1].end(), translation)
            start = end

    def _add_term(self, source: str, target: str) -> bool:
        """False if `source` already has another translation. A blank side adds nothing."""
        words, target = tuple(WORD.findall(normalize_text(source))), " ".join(target.split())
        if len(words) > MAX_TERM_WORDS:
            raise UserError(f"the glossary term {source!r:.60} has over {MAX_TERM_WORDS} words.")
        if not (words and target):
            return True
        node = self._root
        for key in map(str.casefold, words):
            node = node.children.get(key) or node.children.setdefault(key, _Node())
        return node.translations.setdefault(words, target) == target

    def _find_longest_term(self, words: Sequence[str], start: int) -> tuple[int, str | None]:
        """Its end index and its translation, or else `start + 1` and None."""
        node, end = self._root, start
        result: tuple[int, str | None] = start + 1, None
        while end < len(words) and (child := node.children.get(words[end].casefold())):
            node, end = child, end + 1
            if translation := _select_translation(node, tuple(words[start:end])):
                result = end, translation
        return result


def _select_translation(node: _Node, words: tuple[str, ...]) -> str | None:
    """A case-sensitive match has priority."""
    others = (x for term, x in node.translations.items() if _has_capitals(words, term))
    return node.translations.get(words) or next(others, None)


def _has_capitals(words: Sequence[str], term: Sequence[str]) -> bool:
    """Whether `words` have the uppercase letters of `term`, so that `US` does not match `us`."""
    return all(
        letter == term_letter or not term_letter.isupper()
        for pair in zip(words, term, strict=True)
        for letter, term_letter in zip(*pair, strict=False)
    )
