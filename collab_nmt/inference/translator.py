"""The public API: translates, scores and traces lines of text with a trained model."""

import copy
import itertools
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast, overload

import jax

from collab_nmt.compilation_cache import enable_compilation_cache
from collab_nmt.config import Config, DecodeConfig
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.distributed import ProcessGroup
from collab_nmt.errors import UserError
from collab_nmt.filesystem import PathLike
from collab_nmt.inference.engine import Engine
from collab_nmt.inference.options import parse_segment, resolve_options
from collab_nmt.inference.pipeline import TextPipeline
from collab_nmt.inference.rescoring import Candidate, rescore_candidates
from collab_nmt.inference.splitting import TextOptions
from collab_nmt.inference.trace import Iteration, trace_search
from collab_nmt.model.transformer import Params
from collab_nmt.sequences import REVERSE_TAG, BigramCounts, Shortlist
from collab_nmt.store.corpus_statistics import read_bigram_counts, read_shortlist
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.text.glossary import Glossary
from collab_nmt.text.languages import get_base_language
from collab_nmt.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

type GlossaryLike = PathLike | Mapping[str, str] | Glossary

_LINES_PER_DEVICE = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")


class Translator:
    """A trained model. `Translator.load(path).translate(lines)` translates line for line."""

    def __init__(
        self,
        config: Config,
        tokenizer: Tokenizer,
        params: Params,
        precision: str = "auto",
        team: ProcessGroup | None = None,
        devices: Sequence[jax.Device] = (),
        bigram_counts: BigramCounts | None = None,
        shortlist: Shortlist | None = None,
    ) -> None:
        """With a process group as `team`, all its processes translate the primary's lines.

        They divide the lines among them, and each process returns every translation. A process
        divides its lines among `devices`, which are by default all of its own.
        """
        enable_compilation_cache()
        self.process_group = team or ProcessGroup()
        self.config = config
        self.tokenizer = tokenizer
        self.engine = Engine(
            config.model,
            params,
            tokenizer.whitespace_mask,
            precision,
            devices,
            bigram_counts,
            shortlist,
        )
        self.group_size = (
            _LINES_PER_DEVICE * self.engine.mesh.size * self.process_group.process_count
        )
        """The number of lines that are read, and sorted by length, together."""
        self.warn = log.warning
        self._pipeline = TextPipeline(config, tokenizer, source_prefix=[])

    @classmethod
    def load(
        cls,
        folder: PathLike,
        precision: str = "auto",
        team: ProcessGroup | None = None,
        devices: Sequence[jax.Device] = (),
    ) -> Translator:
        """Loads an export, a run's final model or an unfinished run's latest checkpoint."""
        run = RunDirectory(folder)
        config, params = run.read_config(), load_weights(run)
        tables = read_bigram_counts(run), read_shortlist(run)
        return cls(config, run.read_tokenizer(), params, precision, team, devices, *tables)

    def select_target(self, target_lang: str | None) -> Translator:
        """The translator into `target_lang`, with the same weights. None selects this one."""
        data = self.config.data
        if target_lang is None:
            return self
        for normalize in (str.lower, get_base_language):
            if normalize(target_lang) == normalize(data.target_lang):
                return self
            if normalize(target_lang) == normalize(data.source_lang) and data.bidirectional:
                return self._reversed
        raise UserError(
            f"this model translates into {' and '.join(data.target_languages)}, not into "
            f"{target_lang}. With data.bidirectional=true, a new run learns both directions."
        )

    @overload
    def translate(self, lines: str, **options: Any) -> str: ...
    @overload
    def translate(self, lines: Iterable[str], **options: Any) -> list[str]: ...
    def translate(self, lines: str | Iterable[str], **options: Any) -> str | list[str]:
        """One translation for each line. Blank lines stay empty. Options are those of `stream`."""
        if isinstance(lines, str):
            return "\n".join(self.translate(lines.split("\n"), **options))
        return [best.text for (best,) in self.nbest(lines, 1, **options)]

    def nbest(self, lines: Iterable[str], count: int, **options: Any) -> Iterator[list[Candidate]]:
        """Up to `count` candidates for each line, best first. `lines` is read lazily."""
        groups = itertools.batched(_iter_lines(lines), self.group_size)
        return itertools.chain.from_iterable(self.stream(groups, count, **options))

    def stream(
        self,
        groups: Iterable[Sequence[str]],
        count: int = 1,
        decoder: str | None = None,
        rescorer: Translator | PathLike | None = None,
        segment: bool = True,
        glossary: GlossaryLike | None = None,
        target_lang: str | None = None,
        **options: Any,
    ) -> Iterator[list[list[Candidate]]]:
        """Yields the candidates of each group of lines before the next group is read.

        `decoder` is "ar" or "nar". `rescorer` is another model, whose AR decoder ranks the
        candidates. With `segment`, each sentence of a line is translated alone. `glossary` is a
        file, or a mapping from terms to their translations. `target_lang` selects a direction of a
        bidirectional model. The other options are `exact_spans`, `sampling`,
        `beam`, `length_penalty`, `speculative`, `shortlist`, `iterations`, `length_beam`,
        `path_search`, `bigram_weight`, `length_prior`, `doubt_neighbours`, `refined_lengths`,
        `rerank` and `batch_size`, which default to the run's `decode` settings.
        """
        if (translator := self.select_target(target_lang)) is not self:
            return translator.stream(groups, count, decoder, rescorer, segment, glossary, **options)
        has_rescorer = rescorer is not None
        decoder, settings = resolve_options(self.config, decoder, options, count, has_rescorer)
        loaded_rescorer = None if rescorer is None else self._load_rescorer(rescorer, settings)
        line_numbers = itertools.count(1)
        text_options = self._make_text_options(segment, glossary, settings)
        search = partial(
            self._search_candidates, decoder=decoder, settings=settings, rescorer=loaded_rescorer
        )

        def translate_shard(shard: list[tuple[int, str]]) -> list[list[Candidate]]:
            results = self._pipeline.translate_lines(shard, text_options, search, self.warn)
            return [candidates[:count] for candidates in results]

        numbered_groups = (
            [(next(line_numbers), x) for x in _iter_lines(group)] for group in groups
        )
        results = self.process_group.map_batches(translate_shard, numbered_groups)
        return ([[Candidate(*x) for x in candidates] for candidates in group] for group in results)

    def trace(
        self, line: str, segment: bool = True, glossary: GlossaryLike | None = None, **options: Any
    ) -> list[Iteration]:
        """The words after each iteration of the NAR decoder, ending with the translation."""
        _, settings = resolve_options(self.config, "nar", options)
        text_options = self._make_text_options(segment, glossary, settings)
        search = partial(self._search_candidates, decoder="nar", settings=settings, rescorer=None)
        replay = partial(trace_search, self.engine, self.tokenizer, settings=settings)
        return self._pipeline.trace_line(_validate_line(line), text_options, search, replay)

    def load_glossary(self, glossary: GlossaryLike) -> Glossary:
        """Indexes the terms of a file or a mapping, for use in many calls."""
        if isinstance(glossary, Glossary):
            return glossary
        if isinstance(glossary, Mapping):
            return Glossary((_validate_line(x), _validate_line(y)) for x, y in glossary.items())
        from collab_nmt.data.glossary import load_glossary  # The corpus readers are slow to import.

        return load_glossary(glossary, self.config.data.languages)

    @overload
    def score(  # type: ignore[overload-overlap]  # A string is an iterable of strings too.
        self, sources: str, targets: str, batch_size: int | None = None
    ) -> float: ...
    @overload
    def score(
        self, sources: Iterable[str], targets: Iterable[str], batch_size: int | None = None
    ) -> list[float]: ...
    def score(
        self, sources: Iterable[str], targets: Iterable[str], batch_size: int | None = None
    ) -> float | list[float]:
        """The AR decoder's log-probability, in nats, of each target. NaN if a pair is too long."""
        self._require_ar("score")
        if isinstance(sources, str):
            return self.score([sources], targets, batch_size)[0]
        sources, targets = list(_iter_lines(sources)), list(_iter_lines(targets))
        if len(sources) != len(targets):
            raise UserError(f"sources has {len(sources)} lines, but targets has {len(targets)}.")
        overrides = {} if batch_size is None else {"batch_size": batch_size}
        settings = apply_overrides(self.config.decode, overrides)
        source_tokens = self._pipeline.encode_sources(sources)
        scores = self.engine.score(
            source_tokens, self.tokenizer.encode(targets), settings.batch_size
        )
        for line_number, score in enumerate(scores, 1):
            if math.isnan(score):
                self.warn("Line %d is longer than model.max_length. Its score is NaN.", line_number)
        return scores

    @cached_property
    def _reversed(self) -> Translator:
        other, data = copy.copy(self), self.config.data
        data = replace(data, source_lang=data.target_lang, target_lang=data.source_lang)
        other.config, other._reversed = replace(self.config, data=data), self
        other._pipeline = TextPipeline(other.config, self.tokenizer, [REVERSE_TAG])
        return other

    def _make_text_options(
        self, segment: object, glossary: GlossaryLike | None, settings: DecodeConfig
    ) -> TextOptions:
        terms = None if glossary is None else self.load_glossary(glossary)
        return TextOptions(parse_segment(segment), settings.exact_spans, terms)

    def _search_candidates(
        self,
        sources: list[list[int]],
        decoder: str,
        settings: DecodeConfig,
        rescorer: Translator | None,
    ) -> list[list[Candidate]]:
        candidate_lists = [
            [Candidate(self.tokenizer.decode(tokens), score) for tokens, score in hypotheses]
            for hypotheses in self.engine.search(sources, decoder, settings)
        ]
        if rescorer is None:
            return candidate_lists
        prefix_length = len(self._pipeline.source_prefix)
        texts = [self.tokenizer.decode(source[prefix_length:]) for source in sources]
        rescorer_sources = rescorer._pipeline.encode_sources(texts)
        rescored = rescore_candidates(
            rescorer.engine, rescorer.tokenizer, rescorer_sources, candidate_lists, settings
        )
        if any(candidates[-1].score == -math.inf for candidates in rescored):
            self.warn("Candidates over the rescorer's model.max_length are ranked last.")
        return rescored

    def _load_rescorer(self, rescorer: Translator | PathLike, settings: DecodeConfig) -> Translator:
        if settings.rerank:
            raise UserError("rerank and rescorer both rank the candidates. Choose one.")
        if not isinstance(rescorer, Translator):
            rescorer = Translator.load(rescorer, "float32", devices=self.engine.mesh.local_devices)
        rescorer._require_ar("rescorer")
        if rescorer.config.data.bidirectional:
            rescorer = rescorer.select_target(self.config.data.target_lang)
        language_pair, rescorer_pair = (
            "-".join(map(get_base_language, x.config.data.languages)) for x in (self, rescorer)
        )
        if language_pair != rescorer_pair:
            raise UserError(
                f"this model translates {language_pair}, but rescorer translates {rescorer_pair}."
            )
        return rescorer

    def _require_ar(self, feature: str) -> None:
        if not self.config.model.ar:
            raise UserError(
                f"{feature} needs an AR decoder, and this model ({self.config.method}) has none."
            )


def _iter_lines(lines: object) -> Iterator[str]:
    """Iterates over validated lines. A string or a non-iterable counts as one line."""
    is_single = isinstance(lines, str | bytes) or not isinstance(lines, Iterable)
    return map(_validate_line, [lines] if is_single else cast(Iterable[object], lines))


def _validate_line(line: object) -> str:
    if not isinstance(line, str):
        raise UserError(f"a line must be a string, not {type(line).__name__}: {line!r:.60}")
    if _SURROGATE.search(line):
        raise UserError(f"{line!r:.60} is not valid Unicode. Read its file as UTF-8.")
    return line
