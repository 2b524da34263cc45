"""Shows the spans of a sentence to a model, and puts each into its translation exactly once."""

import itertools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Sequence

from collab_nmt.text.glossary import SPACED_LETTER, Glossary
from collab_nmt.text.languages import Languages
from collab_nmt.text.numbers import NUMBER, localize_number, normalize_number
from collab_nmt.text.partitioning import partition_translation
from collab_nmt.text.span_spacing import Context, fix_spacing, list_contexts, pad_piece
from collab_nmt.text.spans import PLACEHOLDERS, Span, SpanKind, Template, parse_template

_TAG_NAME = re.compile(r"<(/?)([^\s/>]*)")


def assign_placeholders(source: Template, kinds: Collection[SpanKind]) -> list[str]:
    """What the model sees for each span: a placeholder if it has one of `kinds`, else its text."""
    placeholders = itertools.cycle(PLACEHOLDERS)
    return [next(placeholders) if span.kind in kinds else span.text for span in source.spans]


def make_model_input(source: Template, symbols: Sequence[str]) -> str:
    """A word that follows a tag gets a space, so that it has the tokens that it has elsewhere."""
    return source.fill(
        symbol + " " * (span.kind is SpanKind.TAG and bool(SPACED_LETTER.match(next_part)))
        for symbol, span, next_part in zip(symbols, source.spans, source.parts[1:], strict=True)
    )


def restore_spans(
    translation: str,
    source: Template,
    symbols: Sequence[str],
    languages: Languages,
    replace_numbers: bool = False,
) -> Template | None:
    """Replaces `symbols` by the spans of `source`. None unless the result has each of them once.

    With `replace_numbers`, numbers that the source lacks are taken for its missing ones.
    """
    pairs = list(zip(symbols, source.spans, strict=True))
    terms = [(x, x) for x, span in pairs if span.kind is SpanKind.TERM and x == span.text]
    output = parse_template(translation, Glossary(terms) if terms else None)
    missing: dict[str, deque[int]] = defaultdict(deque)
    for index, symbol in enumerate(symbols):
        missing[_get_key(symbol)].append(index)

    matched: dict[int, int] = {}  # From an index in `output.spans` to one in `source.spans`.
    spans: list[Span | None] = list(output.spans)
    for position, span in enumerate(output.spans):
        if indices := missing.get(_get_key(span.text)):
            matched[position] = indices.popleft()
        elif span.kind is SpanKind.CONTROL:
            spans[position] = None
        elif indices is not None or span.kind not in (SpanKind.NUMBER, SpanKind.URL):
            return None
    copied_numbers = {x for x in matched if output.spans[x].kind is SpanKind.NUMBER}
    missing_indices = sorted(itertools.chain.from_iterable(missing.values()))
    if replace_numbers:
        matched |= _match_garbled_numbers(output, matched, source, missing_indices)
    if len(matched) < len(source.spans):
        return None
    matched = _order_spans(matched, source.spans)
    for position, index in matched.items():
        notation = output.spans[position].text if position in copied_numbers else None
        spans[position] = _localize_span(source.spans[index], languages, notation)
    source_contexts, output_contexts = list_contexts(source), list_contexts(output)
    contexts = [
        source_contexts[matched[position]] if position in matched else output_contexts[position]
        for position, span in enumerate(spans)
        if span
    ]
    result = _finish_translation(_replace_spans(output, spans), contexts)
    # Adjacent text can extend a span: a digit a number, or a letter a URL.
    is_intact = _count_literals(source) <= _count_literals(parse_template(result.render()))
    has_new_empty_element = _count_empty_elements(result) > _count_empty_elements(source)
    return result if is_intact and not has_new_empty_element else None


def remove_placeholders(translation: str) -> str:
    return _remove_spans(parse_template(translation, exact=False))


def list_spanless_inputs(source: Template) -> list[str]:
    """The sentence without its spans and, if they divide it, each of its parts."""
    sentence = source.fill(" " * (span.kind is not SpanKind.TAG) for span in source.spans)
    parts = list(filter(str.strip, source.parts))
    return [" ".join(x.split()) for x in (sentence, *(parts if len(parts) > 1 else ()))]


def insert_spans(translations: Sequence[str], source: Template, languages: Languages) -> Template:
    """Inserts the spans, in order, given the translations of `list_spanless_inputs(source)`."""
    pieces = [_remove_spans(parse_template(translations[0]))]  # Its spans are hallucinated.
    if hints := translations[1:]:
        pieces = partition_translation(pieces[0], list(filter(str.strip, source.parts)), hints)
    remaining = iter(pieces)
    parts = [pad_piece(next(remaining).strip(), x) if x.strip() else x for x in source.parts]
    spans = [_localize_span(span, languages) for span in source.spans]
    return _finish_translation(Template(parts, spans), list_contexts(source))


def _get_key(text: str) -> str:
    return normalize_number(text) if NUMBER.fullmatch(text) else text


def _count_literals(template: Template) -> Counter[str]:
    return Counter(_get_key(x.text) for x in template.spans if x.kind is not SpanKind.TERM)


def _count_empty_elements(template: Template) -> int:
    return sum(
        not part.strip() and right.text.startswith("</") and not left.text.startswith("</")
        for (left, right), part in zip(
            itertools.pairwise(template.spans), template.parts[1:], strict=False
        )
        if left.kind is right.kind is SpanKind.TAG
    )


def _localize_span(span: Span, languages: Languages, notation: str | None = None) -> Span:
    if span.kind is SpanKind.NUMBER:
        return span._replace(text=localize_number(span.text, languages, notation))
    return span


def _match_garbled_numbers(
    output: Template, matched: Collection[int], source: Template, missing_indices: list[int]
) -> dict[int, int]:
    """Pairs the unmatched numbers of both sides in order, if they are as many and share a digit."""
    positions = [
        position
        for position, span in enumerate(output.spans)
        # A multiple of 1,000 may be the translation of a number and a word, as in `2 Mio.`
        if span.kind is SpanKind.NUMBER
        and position not in matched
        and not normalize_number(span.text).endswith("000")
    ]
    indices = [x for x in missing_indices if source.spans[x].kind is SpanKind.NUMBER]
    if len(positions) != len(indices):
        return {}
    pairs = zip(positions, indices, strict=True)
    return {x: y for x, y in pairs if {*output.spans[x].text} & {*source.spans[y].text}}


def _order_spans(matched: dict[int, int], spans: Sequence[Span]) -> dict[int, int]:
    """Gives the source's order to positional placeholders, and to tags if their nesting changed."""
    ordered = dict(sorted(matched.items()))
    for kind in (SpanKind.POSITIONAL, SpanKind.TAG):
        positions = [x for x, index in ordered.items() if spans[index].kind is kind]
        indices = [ordered[x] for x in positions]
        if kind is SpanKind.POSITIONAL or (
            _find_parents(indices, spans) != _find_parents(sorted(indices), spans)
        ):
            ordered.update(zip(positions, sorted(indices), strict=True))
    return ordered


def _find_parents(indices: Iterable[int], tags: Sequence[Span]) -> dict[int, int | None]:
    """For each tag, the last one before it that is still open. An unpaired tag stays open."""
    parents: dict[int, int | None] = {}
    stack: list[tuple[int | None, str]] = [(None, "")]
    for index in indices:
        parents[index], open_name = stack[-1]
        ((slash, name),) = _TAG_NAME.findall(tags[index].text.lower())
        if slash and name == open_name:
            stack.pop()
        elif not tags[index].text.endswith("/>"):
            stack.append((index, slash + name))
    return parents


def _remove_spans(template: Template) -> str:
    return _replace_spans(template, [None] * len(template.spans)).render()


def _replace_spans(template: Template, spans: Sequence[Span | None]) -> Template:
    """None removes a span, and the space before it unless a word follows."""
    parts = [[template.parts[0]]]
    for span, part in zip(spans, template.parts[1:], strict=True):
        if span:
            parts.append([])
        elif not part[:1].isalnum():
            parts[-1][-1] = parts[-1][-1].rstrip()
        parts[-1].append(part)
    return Template(list(map("".join, parts)), list(filter(None, spans))).strip()


def _finish_translation(template: Template, contexts: Sequence[Context]) -> Template:
    """Fixes the spaces, and capitalizes an initial lowercase term that the source capitalizes."""
    template = fix_spacing(template, contexts)
    spans = list(template.spans)
    for index, span in enumerate(spans):
        if any(map(str.isalnum, template.parts[index])):
            break
        if span.kind is not SpanKind.TAG:
            if span.is_capitalized and span.text.islower():
                spans[index] = span._replace(text=span.text[0].title() + span.text[1:])
            break
    return template._replace(spans=spans)
