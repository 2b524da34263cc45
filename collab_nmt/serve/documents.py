"""A request's text as the lines to translate, and the means to put their translations back."""

import html
import itertools
from collections.abc import Sequence
from typing import Protocol

from collab_nmt.text.markup import split_html
from collab_nmt.text.partitioning import partition_translation
from collab_nmt.text.segmentation import join_sentences, split_sentences

_MAX_UNSPLIT_LENGTH = 2000


class Document(Protocol):
    lines: list[str]

    def render(self, translations: Sequence[str]) -> str:
        """The document with one translation for each of `lines`."""
        ...


class TextDocument:
    """Keeps line breaks and indentation."""

    def __init__(self, text: str) -> None:
        self._original_lines = text.split("\n")
        self.lines = [line.strip() for line in self._original_lines]

    def render(self, translations: Sequence[str]) -> str:
        lines = []
        for original, translation in zip(self._original_lines, translations, strict=True):
            prefix, suffix = _get_outer_whitespace(original)
            lines.append(prefix + translation + suffix)
        return "\n".join(lines)


class HtmlDocument:
    """Replaces text by its escaped translation, and keeps every character of the markup.

    The text around inline tags is translated as a whole. The translation of each text node alone
    serves only to find where those tags belong.
    """

    def __init__(self, source: str) -> None:
        self._tokens, self._passages = split_html(source)
        self.lines: list[str] = []
        for passage in self._passages:
            texts = list(passage.values())
            inputs = texts if len(texts) == 1 else ["".join(texts), *texts]
            self.lines += [" ".join(text.split()) for text in inputs]

    def render(self, translations: Sequence[str]) -> str:
        tokens, remaining = list(self._tokens), iter(translations)
        for passage in self._passages:
            texts, pieces = list(passage.values()), [next(remaining)]
            if len(texts) > 1:
                hints = list(itertools.islice(remaining, len(texts)))
                pieces = partition_translation(pieces[0], texts, hints)
            pieces[0] = _get_outer_whitespace(texts[0])[0] + pieces[0]
            pieces[-1] += _get_outer_whitespace(texts[-1])[1]
            for index, piece in zip(passage, pieces, strict=True):
                tokens[index] = html.escape(piece, quote=False)
        return "".join(tokens)


class SplitDocument:
    """Another document with its long lines split, so that they can span several batches."""

    def __init__(self, document: Document, language: str) -> None:
        self._document = document
        sentence_lists = [
            split_sentences(line, language) if len(line) > _MAX_UNSPLIT_LENGTH else [line]
            for line in document.lines
        ]
        self._counts = list(map(len, sentence_lists))
        self.lines = list(itertools.chain.from_iterable(sentence_lists))

    def render(self, translations: Sequence[str]) -> str:
        remaining = iter(translations)
        lines = [join_sentences(itertools.islice(remaining, count)) for count in self._counts]
        return self._document.render(lines)


def _get_outer_whitespace(text: str) -> tuple[str, str]:
    start = len(text) - len(text.lstrip())
    return text[:start], text[max(len(text.rstrip()), start) :]
