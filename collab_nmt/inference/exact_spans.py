"""Translates sentences again, with their spans in another form, until each span is kept."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from collab_nmt.inference.rescoring import Candidate
from collab_nmt.text.languages import Languages
from collab_nmt.text.span_restoration import (
    assign_placeholders,
    insert_spans,
    list_spanless_inputs,
    make_model_input,
    remove_placeholders,
    restore_spans,
)
from collab_nmt.text.spans import SpanKind, Template

type TranslateTexts = Callable[[list[tuple[int, str]]], list[list[Candidate]]]
"""Each text, with the index of its sentence -> the candidates of each text, best first"""


class Translation(NamedTuple):
    template: Template
    score: float


@dataclass(frozen=True)
class SpanKeeper:
    languages: Languages
    has_placeholders: bool
    """Whether the model was trained to carry placeholders."""

    @property
    def attempts(self) -> list[Collection[SpanKind]]:
        """The kinds that each attempt masks. A visible number lets the words agree with it."""
        if self.has_placeholders:
            return [{*SpanKind} - {SpanKind.NUMBER}, {*SpanKind}]
        return [()]

    def translate(
        self, sources: Mapping[int, Template], translate_texts: TranslateTexts
    ) -> dict[int, list[Translation]]:
        """For each source, at least one translation, and only such that have all its spans."""
        results: dict[int, list[Translation]] = {}
        attempted_symbols: dict[int, list[str]] = {}
        for kinds in self.attempts:
            pending = {
                index: symbols
                for index, source in sources.items()
                if index not in results
                and (symbols := assign_placeholders(source, kinds)) != attempted_symbols.get(index)
            }
            attempted_symbols |= pending
            inputs = [(x, make_model_input(sources[x], symbols)) for x, symbols in pending.items()]
            for index, candidates in zip(pending, translate_texts(inputs), strict=True):
                if accepted := self._check_candidates(candidates, sources[index], pending[index]):
                    results[index] = accepted
        failed = {index: source for index, source in sources.items() if index not in results}
        results |= self._translate_without_spans(failed, translate_texts)
        return {
            index: _remove_duplicates(translations) if sources[index].spans else translations
            for index, translations in results.items()
        }

    def _check_candidates(
        self, candidates: Sequence[Candidate], source: Template, symbols: list[str]
    ) -> list[Translation]:
        def restore(text: str) -> Template | None:
            if source.spans:
                replace_numbers = not self.has_placeholders
                return restore_spans(text, source, symbols, self.languages, replace_numbers)
            if self.has_placeholders:
                text = remove_placeholders(text) or source.render()
            return Template([text], [])

        return [Translation(x, score) for text, score in candidates if (x := restore(text))]

    def _translate_without_spans(
        self, sources: Mapping[int, Template], translate_texts: TranslateTexts
    ) -> dict[int, list[Translation]]:
        inputs = {index: list_spanless_inputs(source) for index, source in sources.items()}
        outputs = iter(translate_texts([(x, text) for x in inputs for text in inputs[x]]))
        results = {}
        for index, texts in inputs.items():
            candidates, *part_candidates = itertools.islice(outputs, len(texts))
            hints = [best.text for best, *_ in part_candidates]
            results[index] = [
                Translation(insert_spans([text, *hints], sources[index], self.languages), score)
                for text, score in candidates
            ]
        return results


def _remove_duplicates(translations: list[Translation]) -> list[Translation]:
    """Different candidates may be corrected to the same text."""
    by_text: dict[str, Translation] = {}
    for translation in translations:
        by_text.setdefault(translation.template.render(), translation)
    return list(by_text.values())
