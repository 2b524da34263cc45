"""Turns a line into the segments that the model translates, and the text that is copied."""

import re
from functools import cached_property, partial
from typing import NamedTuple

from collab_nmt.text.casing import Truecaser, is_uppercase
from collab_nmt.text.copying import has_words, is_wordless_vocabulary
from collab_nmt.text.glossary import Glossary
from collab_nmt.text.segmentation import split_copied_tokens, split_sentences
from collab_nmt.text.spans import PLACEHOLDERS, Template, split_literals, split_numbers
from collab_nmt.text.tokenizer import Tokenizer

_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_CLAUSE_END = re.compile(r"(?<=[,;:]) |(?<=[，；、])")
_WORD_END = re.compile(r"(?<![. ]) ")  # A period here ends an abbreviation or an ordinal.


class Segment(NamedTuple):
    template: Template
    is_copied: bool = False
    """Whether it has no words, so that the model does not see it."""
    was_uppercase: bool = False
    """Whether the text was uppercase, so that its translation must be uppercased."""


class TextOptions(NamedTuple):
    segment: bool = True
    """Whether each sentence of a line is a segment, or else the line."""
    exact_spans: bool = True
    glossary: Glossary | None = None


class LineSplitter:
    def __init__(self, tokenizer: Tokenizer, language: str) -> None:
        self._tokenizer, self._language = tokenizer, language
        self._truecaser = Truecaser(tokenizer, language)

    def split_line(self, line: str, options: TextOptions) -> list[Segment]:
        """A blank line has no segments."""
        texts = [line] if line.strip() else []
        if options.segment:
            texts = split_sentences(line, self._language)
            if not self._is_wordless_vocabulary:
                texts = [x for text in texts for x in split_copied_tokens(text, self._language)]
        return [self._make_segment(text, options) for text in texts]

    def _make_segment(self, text: str, options: TextOptions) -> Segment:
        exact = options.exact_spans and not self._is_wordless_vocabulary
        template = split_literals(text.strip(), options.glossary, exact)
        if not (has_words(" ".join(template.parts)) or self._is_wordless_vocabulary):
            return Segment(template.map_parts(partial(_LINE_BREAK.sub, " ")), is_copied=True)
        # Numbers stay in the text until it is truecased, so that a code such as MP3 is one word.
        masked, was_uppercase = PLACEHOLDERS[0].join(template.parts), False
        if truecased := self._truecaser.truecase(masked):
            was_uppercase = is_uppercase(masked)
            template = template._replace(parts=truecased.split(PLACEHOLDERS[0]))
        return Segment(split_numbers(template) if exact else template, False, was_uppercase)

    @cached_property
    def _is_wordless_vocabulary(self) -> bool:
        return is_wordless_vocabulary(self._tokenizer.merged_pieces)


def split_to_fit(
    text: str, tokens: list[int], tokenizer: Tokenizer, max_tokens: int, language: str = ""
) -> list[list[int]]:
    """The text's tokens if they fit, or else each sentence's, halved until they do."""
    if len(tokens) <= max_tokens:
        return [tokens] if tokens else []
    sentences = split_sentences(text, language)
    return [
        part for sentence in sentences for part in _bisect_text(sentence, tokenizer, max_tokens)
    ]


def _bisect_text(text: str, tokenizer: Tokenizer, max_tokens: int) -> list[list[int]]:
    (tokens,) = tokenizer.encode([text], thread_count=1)
    if len(tokens) <= max_tokens:
        return [tokens] if tokens else []
    text = text.strip()
    if len(text) == 1:  # One character that Unicode normalization expands to several.
        return [tokens[start : start + max_tokens] for start in range(0, len(tokens), max_tokens)]
    index = _find_split_index(text)
    halves = text[:index], text[index:]
    return [part for half in halves for part in _bisect_text(half, tokenizer, max_tokens)]


def _find_split_index(text: str) -> int:
    """The clause end, else word end, else space nearest the middle, within the central half."""
    middle, margin = len(text) // 2, max(len(text) // 4, 1)
    for pattern in (_CLAUSE_END, _WORD_END, re.compile(" ")):
        if indices := [x.start() for x in pattern.finditer(text, margin, len(text) - margin)]:
            return min(indices, key=lambda index: abs(index - middle))
    return middle
