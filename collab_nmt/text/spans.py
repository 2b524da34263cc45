"""Splits a sentence into text to translate, and spans that its translation must contain."""

import enum
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from collab_nmt.text.copying import TAG, URL_IN_TEXT, trim_url
from collab_nmt.text.glossary import Glossary
from collab_nmt.text.numbers import NUMBER
from collab_nmt.text.tokenizer import normalize_unicode

PLACEHOLDERS = "\x01\x02\x03\x04\x05\x06"
"""What a model sees instead of spans. Each is a byte token, which every vocabulary has."""

_PRINTF_CONVERSION = (
    r"[-+#0]?[\d*]{0,3}(?:\.[\d*]{1,3})?(?:ll?|h|z)?(?:[sd]|[ifuxXeEgcpr@](?![A-Za-z]))"
)
_FORMAT_SPEC = r"(?:![rsa])?(?::[^{}\s]{0,40})?"
_SPAN_HINT = re.compile(rf"[\d<{{%@#{PLACEHOLDERS}]|[.:][/\w]")


class SpanKind(enum.Enum):
    TAG = enum.auto()
    POSITIONAL = enum.auto()
    """A format placeholder that takes the next argument, such as `%s` or `{}`."""
    NAMED = enum.auto()
    """A format placeholder with a name or an index."""
    URL = enum.auto()
    CONTROL = enum.auto()
    """One of `PLACEHOLDERS`."""
    TERM = enum.auto()
    NUMBER = enum.auto()


_PATTERNS = {
    SpanKind.TAG: TAG.pattern,
    SpanKind.CONTROL: f"[{PLACEHOLDERS}]",
    SpanKind.URL: URL_IN_TEXT,
    SpanKind.POSITIONAL: rf"(?<![\d%])%{_PRINTF_CONVERSION}|(?<!\{{)\{{{_FORMAT_SPEC}\}}",
    SpanKind.NAMED: (
        rf"%(?:\d{{1,2}}\$|\(\w{{1,80}}\)){_PRINTF_CONVERSION}|%%|%[A-Z_]{{2,80}}%"
        rf"|\{{\{{[^{{}}]{{0,200}}\}}\}}|[$%#]?\{{[\w.\[\]-]{{1,80}}{_FORMAT_SPEC}\}}"
        r"|\{\d\d?[,:][^{}]{0,40}\}|\{%[^{}]{0,200}%\}|&#(?:\d{1,7}|[xX][\da-fA-F]{1,6});"
    ),
}
_LITERAL = re.compile("|".join(f"(?P<{kind.name}>{x})" for kind, x in _PATTERNS.items()))
_CONTROL = re.compile(f"(?P<CONTROL>{_PATTERNS[SpanKind.CONTROL]})")


class Span(NamedTuple):
    text: str
    """For a term, its translation."""
    kind: SpanKind
    is_capitalized: bool = False
    """Whether a term starts with an uppercase letter in the source."""


type SpanMatch = tuple[int, int, Span]
"""A span with its start and end index."""


class Template(NamedTuple):
    """A sentence, in which `spans[i]` is between `parts[i]` and `parts[i + 1]`."""

    parts: list[str]
    spans: list[Span]

    def fill(self, texts: Iterable[str]) -> str:
        """The sentence with `texts` instead of its spans."""
        pairs = zip(self.parts, [*texts, ""], strict=True)
        return "".join(itertools.chain.from_iterable(pairs))

    def render(self) -> str:
        return self.fill(span.text for span in self.spans)

    def map_parts(self, function: Callable[[str], str]) -> Template:
        return self._replace(parts=list(map(function, self.parts)))

    def strip(self) -> Template:
        parts = [self.parts[0].lstrip(), *self.parts[1:]]
        return self._replace(parts=[*parts[:-1], parts[-1].rstrip()])

    def split_parts(self, find_spans: Callable[[str], Iterable[SpanMatch]]) -> Template:
        """Adds the spans that `find_spans` finds in each part."""
        parts, spans = [], []
        for index, text in enumerate(self.parts):
            offset = 0
            for start, end, span in find_spans(text):
                parts.append(text[offset:start])
                spans.append(span)
                offset = end
            parts.append(text[offset:])
            spans += self.spans[index : index + 1]
        return Template(parts, spans)


def parse_template(text: str, glossary: Glossary | None = None, exact: bool = True) -> Template:
    """Finds all spans of `text` or, without `exact`, only terms and control characters."""
    template = split_literals(text, glossary, exact)
    return split_numbers(template) if exact else template


def split_literals(text: str, glossary: Glossary | None, exact: bool) -> Template:
    """Finds all spans but numbers."""
    template = Template([text], [])
    if _SPAN_HINT.search(text):
        template = template.split_parts(
            lambda x: _find_literals(_LITERAL if exact else _CONTROL, x)
        )
    if glossary:
        template = template.map_parts(normalize_unicode)
        template = template.split_parts(lambda part: _find_terms(glossary, part))
    return template


def split_numbers(template: Template) -> Template:
    return template.split_parts(
        lambda part: (
            (x.start(), x.end(), Span(x[0], SpanKind.NUMBER)) for x in NUMBER.finditer(part)
        )
    )


def _find_literals(pattern: re.Pattern[str], text: str) -> Iterator[SpanMatch]:
    for match in pattern.finditer(text):
        kind = SpanKind[match.lastgroup or ""]
        literal = trim_url(match[0]) if kind is SpanKind.URL else match[0]
        yield match.start(), match.start() + len(literal), Span(literal, kind)


def _find_terms(glossary: Glossary, text: str) -> Iterator[SpanMatch]:
    for start, end, translation in glossary.find_terms(text):
        yield start, end, Span(translation, SpanKind.TERM, text[start].isupper())
