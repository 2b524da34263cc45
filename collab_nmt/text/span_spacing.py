"""Corrects the spaces around the spans of a translation, from their context in the source."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from collab_nmt.text.glossary import SPACED_LETTER, WORD
from collab_nmt.text.spans import Span, SpanKind, Template

_CLOSING_PUNCTUATION = re.compile(r"[.,;:!?)]+(\s|$)|[。，！？]")
_MAX_WORD_LENGTH = 50
# How a span counts as the context of another: as nothing, as punctuation, or as part of a word.
_CONTEXT_TEXTS = {
    SpanKind.TAG: "",
    SpanKind.TERM: "_",
    SpanKind.POSITIONAL: "a",
    SpanKind.NAMED: "a",
}


class Context(NamedTuple):
    """What is next to a span in the source, apart from tags. Empty for a space or the end."""

    previous_character: str
    next_word: str


def list_contexts(source: Template) -> list[Context]:
    symbols = [_CONTEXT_TEXTS.get(span.kind, span.text) for span in source.spans]
    text, contexts, start = source.fill(symbols), [], 0
    for part, symbol in zip(source.parts, symbols, strict=False):
        end = (start := start + len(part)) + len(symbol)
        next_word = _get_first_word(text[end : end + _MAX_WORD_LENGTH])
        contexts.append(Context(text[max(start - 1, 0) : start].strip(), next_word))
        start = end
    return contexts


def fix_spacing(template: Template, contexts: Sequence[Context]) -> Template:
    """`contexts` has one item for each span of `template`."""
    parts, items = list(template.parts), list(zip(template.spans, contexts, strict=True))
    for index, (span, context) in enumerate(items):
        if span.text.startswith("</") and span.kind is SpanKind.TAG:
            parts[index : index + 2] = _fix_closing_tag(parts[index], parts[index + 1], context)
    for index, (span, context) in reversed(list(enumerate(items))):
        if not span.text.startswith("</") and span.kind is SpanKind.TAG:
            parts[index : index + 2] = _fix_opening_tag(parts[index], parts[index + 1], context)
    previous_spans = itertools.chain([None], template.spans)
    for index, ((span, context), previous) in enumerate(zip(items, previous_spans, strict=False)):
        if span.kind is not SpanKind.TAG:
            follows_span = not parts[index] and previous and previous.kind is not SpanKind.TAG
            is_joined = follows_span or _is_letter(parts[index][-1:])
            if is_joined and _needs_space(span.text[0], context.previous_character):
                parts[index] += " "
            is_joined = _is_letter(parts[index + 1]) and not _may_take_suffix(span, context)
            if is_joined and _needs_space(span.text[-1], context.next_word):
                parts[index + 1] = " " + parts[index + 1]
    return template._replace(parts=parts).strip()


def pad_piece(piece: str, source_part: str) -> str:
    """Adds a space on each side, unless the source has the same kind of character there."""

    def get_space(index: int) -> str:
        character, source_character = piece[index], source_part[index]
        is_affix = character.isalpha() and _is_letter(source_character)
        return "" if is_affix or character == source_character else " "

    if not piece:
        return " "
    return ("" if _CLOSING_PUNCTUATION.match(piece) else get_space(0)) + piece + get_space(-1)


def _fix_closing_tag(left: str, right: str, context: Context) -> tuple[str, str]:
    """A space goes after the tag, unless the source has one before it."""
    if _is_letter(context.next_word) and _get_first_word(right.lstrip()) == context.next_word:
        return left, right.lstrip()
    is_joined = _is_letter(left[-1:]) and _is_letter(right) and not _is_letter(context.next_word)
    if context.previous_character and (left[-1:].isspace() or is_joined):
        right = right.lstrip()
        return left.rstrip(), right if _CLOSING_PUNCTUATION.match(right) else f" {right}"
    return left, right


def _fix_opening_tag(left: str, right: str, context: Context) -> tuple[str, str]:
    """A space goes before the tag, unless the source has one after it."""
    if not (context.next_word and right[:1].isspace()):
        return left, right
    right = right.lstrip()
    is_same_word = _get_first_word(right) == context.next_word
    is_attached = left and context.previous_character and (is_same_word or not left[-1].isalnum())
    return left if is_attached else f"{left.rstrip()} ", right


def _needs_space(edge_character: str, source_neighbor: str) -> bool:
    is_unspaced_script = edge_character.isalpha() and not _is_letter(edge_character)
    return not (is_unspaced_script or _is_letter(source_neighbor))


def _may_take_suffix(span: Span, context: Context) -> bool:
    """As an ordinal or a plural does, unless the source's script has no spaces to copy."""
    is_term = span.kind is SpanKind.TERM and not context.next_word.isalpha()
    return is_term or span.kind is SpanKind.NUMBER


def _is_letter(text: str) -> bool:
    """Whether `text` starts with a letter or digit of a script that has spaces."""
    return bool(SPACED_LETTER.match(text))


def _get_first_word(text: str) -> str:
    return match[0] if (match := WORD.match(text)) else ""
