"""The steps from lines of text to a search, and from its candidates back to lines."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence

from collab_nmt.config import Config
from collab_nmt.inference.exact_spans import SpanKeeper, Translation
from collab_nmt.inference.rescoring import Candidate
from collab_nmt.inference.splitting import LineSplitter, Segment, TextOptions, split_to_fit
from collab_nmt.inference.trace import Iteration, Word, merge_traces
from collab_nmt.text.casing import to_uppercase
from collab_nmt.text.segmentation import join_sentences
from collab_nmt.text.span_restoration import assign_placeholders, make_model_input
from collab_nmt.text.tokenizer import Tokenizer

type Search = Callable[[list[list[int]]], list[list[Candidate]]]
type Warn = Callable[..., object]

_SPLIT_WARNING = (
    "Line %d has a segment of %d tokens, and model.max_length allows %d. "
    "Translating it in %d parts."
)
_TRUNCATION_WARNING = (
    "Line %d: the translation has the %d tokens that model.max_length allows, and may be truncated."
)


class TextPipeline:
    """For one direction of a model. Every model input starts with `source_prefix`."""

    def __init__(self, config: Config, tokenizer: Tokenizer, source_prefix: list[int]) -> None:
        self.source_prefix = source_prefix
        self._tokenizer = tokenizer
        self._source_lang, self._target_lang = config.data.languages
        self._max_tokens = config.model.max_length - 1  # Without EOS.
        self._splitter = LineSplitter(tokenizer, self._source_lang)
        self._span_keeper = SpanKeeper(config.data.languages, config.data.placeholder_share > 0)

    def encode_sources(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.source_prefix + tokens for tokens in self._tokenizer.encode(texts)]

    def translate_lines(
        self,
        numbered_lines: list[tuple[int, str]],
        options: TextOptions,
        search: Search,
        warn: Warn,
    ) -> Iterator[list[Candidate]]:
        lines = {number: self._splitter.split_line(x, options) for number, x in numbered_lines}
        translated = [(number, x) for number in lines for x in lines[number] if not x.is_copied]
        remaining = iter(self._translate_segments(translated, search, warn))
        for segments in lines.values():
            yield _join_candidates(
                [x.template.render() if x.is_copied else next(remaining) for x in segments]
            )

    def trace_line(
        self,
        line: str,
        options: TextOptions,
        search: Search,
        trace_search: Callable[[list[list[int]]], list[Iteration]],
    ) -> list[Iteration]:
        """Each segment's first search and, if it has spans, then its translation."""

        def trace_segment(segment: Segment) -> list[Iteration]:
            source = segment.template
            if segment.is_copied:
                return [[Word(source.render(), remasked=False)]]
            symbols = assign_placeholders(source, self._span_keeper.attempts[0])
            text = make_model_input(source, symbols)
            trace = [
                [word._replace(text=self._restore_case(word.text, segment)) for word in words]
                for words in trace_search(self._split_to_fit(text, *self._tokenizer.encode([text])))
            ]
            if source.spans:
                ((best, *_),) = self._translate_segments([(1, segment)], search, lambda *_: None)
                trace.append([Word(word, remasked=False) for word in best.text.split()])
            return trace

        return merge_traces(list(map(trace_segment, self._splitter.split_line(line, options))))

    def _translate_segments(
        self, numbered_segments: list[tuple[int, Segment]], search: Search, warn: Warn
    ) -> list[list[Candidate]]:
        warnings = []

        def translate_texts(inputs: list[tuple[int, str]]) -> list[list[Candidate]]:
            numbered_texts = [(numbered_segments[index][0], text) for index, text in inputs]
            return self._translate_texts(numbered_texts, search, lambda *x: warnings.append(x))

        sources = {index: x.template for index, (_, x) in enumerate(numbered_segments)}
        translations = self._span_keeper.translate(sources, translate_texts)
        for warning in dict.fromkeys(warnings):  # A later attempt may repeat one.
            warn(*warning)
        return [
            [self._render_translation(x, segment) for x in translations[index]]
            for index, (_, segment) in enumerate(numbered_segments)
        ]

    def _translate_texts(
        self, numbered_texts: list[tuple[int, str]], search: Search, warn: Warn
    ) -> list[list[Candidate]]:
        """A text over `model.max_length` is translated in parts."""
        if not numbered_texts:
            return []
        max_tokens, part_counts = self._max_tokens, []
        sources, line_numbers = [], []  # One entry per model input.
        encoded = self._tokenizer.encode([text for _, text in numbered_texts])
        for (line_number, text), tokens in zip(numbered_texts, encoded, strict=True):
            parts = self._split_to_fit(text, tokens)
            if (token_count := len(self.source_prefix) + len(tokens)) > max_tokens:
                warn(_SPLIT_WARNING, line_number, token_count, max_tokens, len(parts))
            part_counts.append(len(parts))
            line_numbers += [line_number] * len(parts)
            sources += parts

        candidate_lists = search(sources)
        best_tokens = self._tokenizer.encode([candidates[0].text for candidates in candidate_lists])
        for line_number, tokens in zip(line_numbers, best_tokens, strict=True):
            if len(tokens) >= max_tokens:
                warn(_TRUNCATION_WARNING, line_number, max_tokens)
        remaining = iter(candidate_lists)
        return [_join_candidates(list(itertools.islice(remaining, x))) for x in part_counts]

    def _split_to_fit(self, text: str, tokens: list[int]) -> list[list[int]]:
        max_tokens = self._max_tokens - len(self.source_prefix)
        parts = split_to_fit(text, tokens, self._tokenizer, max_tokens, self._source_lang)
        return [self.source_prefix + part for part in parts]

    def _render_translation(self, translation: Translation, segment: Segment) -> Candidate:
        template = translation.template.map_parts(lambda part: self._restore_case(part, segment))
        return Candidate(template.render(), translation.score)

    def _restore_case(self, text: str, segment: Segment) -> str:
        return to_uppercase(text, self._target_lang) if segment.was_uppercase else text


def _join_candidates(parts: Sequence[list[Candidate] | str]) -> list[Candidate]:
    """Result k has each copied text and each list's k-th candidate, and their mean score."""
    translated = [part for part in parts if not isinstance(part, str)]
    if len(parts) == len(translated) == 1:
        return translated[0]
    return [
        Candidate(
            join_sentences(x if isinstance(x, str) else x[rank].text for x in parts),
            statistics.fmean([x[rank].score for x in translated] or [0]),
        )
        for rank in range(min(map(len, translated), default=1))
    ]
