"""Splits HTML into markup and passages of text, without changing either."""

import enum
import html
import itertools
import re
from collections import Counter
from html.parser import HTMLParser

from collab_nmt.text.copying import HAN_KANA

type Passage = dict[int, str]
"""The text nodes that only inline tags separate, unescaped, by token index."""

# The last five are XLIFF's, which CAT tools send.
_INLINE_TAG = re.compile(
    "a|abbr|b|bdi|bdo|big|cite|data|del|dfn|em|font|i|img|ins|mark|q|s|small|span|strong|sub|sup"
    "|time|u|wbr|g|x|bx|ex|mrk"
)
_UNTRANSLATED_TAG = re.compile(
    "code|iframe|kbd|math|noembed|noframes|plaintext|pre|samp|script|style|svg|textarea|var|xmp"
)
_VOID_TAG = re.compile("area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr")
_IMPLIED_END = re.compile(
    r"li li|option option|d[dt] d[dt]|t[dh] t[dhr]|p (p|div|h[1-6]|[dou]l|pre|section|table)"
)
_WORD_INTERIOR = re.compile(rf"[^\W{HAN_KANA}]{{2}}")


class _Kind(enum.Enum):
    TEXT = enum.auto()
    INLINE_MARKUP = enum.auto()
    BOUNDARY = enum.auto()
    """Other markup, or text that is not translated. It ends a passage."""


def split_html(source: str) -> tuple[list[str], list[Passage]]:
    """The tokens, which concatenate to `source`, and the passages that have more than whitespace.

    A passage neither starts nor ends with a blank node.
    """
    tokenizer = _Tokenizer(source)
    offsets = [*(offset for offset, _ in tokenizer.events), len(source)]
    tokens = [source[start:end] for start, end in itertools.pairwise(offsets)]
    passages: list[Passage] = [{}]
    previous_text = ""
    for index, (_, kind) in enumerate(tokenizer.events):
        text = html.unescape(tokens[index]) if kind is _Kind.TEXT else ""
        # Joined, `10<sup>3</sup>` would become one token, and two adjacent links one word.
        if kind is _Kind.BOUNDARY or _WORD_INTERIOR.fullmatch(previous_text[-1:] + text[:1]):
            passages.append({})
        if text:
            passages[-1][index] = previous_text = text
    return tokens, list(filter(None, map(_strip_blank_nodes, passages)))


def _strip_blank_nodes(passage: Passage) -> Passage:
    visible = [index for index, text in passage.items() if text.strip()]
    return {x: text for x, text in passage.items() if visible and visible[0] <= x <= visible[-1]}


class _Tokenizer(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.events = [(0, _Kind.TEXT)]
        """The start offset and the kind of each token."""
        self._line_offsets = [0, *(match.end() for match in re.finditer("\n", source))]
        self._open_elements: list[tuple[str, bool]] = []
        """Each has its tag, and whether its text is translated."""
        self._open_counts: Counter[str] = Counter()
        self.feed(source)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if not _VOID_TAG.fullmatch(tag):
            if self._open_elements and _implies_end(parent := self._open_elements[-1][0], tag):
                self._close_element(parent)
            is_translated = self._is_translated and not _is_untranslated(tag, dict(attrs))
            self._open_elements.append((tag, is_translated))
            self._open_counts[tag] += 1
        self.handle_startendtag(tag, attrs)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add_event(_Kind.INLINE_MARKUP if _INLINE_TAG.fullmatch(tag) else _Kind.BOUNDARY)

    def handle_endtag(self, tag: str) -> None:
        self.handle_startendtag(tag, [])
        if self._open_counts[tag]:
            self._close_element(tag)

    def handle_data(self, data: str) -> None:
        if self.events[-1][1] is not _Kind.TEXT:
            self._add_event(_Kind.TEXT)

    def handle_comment(self, data: str) -> None:
        self._add_event(_Kind.INLINE_MARKUP)

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

    def _add_event(self, kind: _Kind) -> None:
        line_number, column = self.getpos()
        offset = self._line_offsets[line_number - 1] + column
        self.events.append((offset, kind if self._is_translated else _Kind.BOUNDARY))

    @property
    def _is_translated(self) -> bool:
        return not self._open_elements or self._open_elements[-1][1]

    def _close_element(self, tag: str) -> None:
        """Also closes the descendants whose end tags are omitted."""
        closed_tag = None
        while closed_tag != tag:
            closed_tag, _ = self._open_elements.pop()
            self._open_counts[closed_tag] -= 1


def _implies_end(open_tag: str, next_tag: str) -> bool:
    return bool(_IMPLIED_END.fullmatch(f"{open_tag} {next_tag}"))


def _is_untranslated(tag: str, attributes: dict[str, str | None]) -> bool:
    return (
        bool(_UNTRANSLATED_TAG.fullmatch(tag))
        or (attributes.get("translate") or "").lower() == "no"
        or "notranslate" in (attributes.get("class") or "").split()
    )
