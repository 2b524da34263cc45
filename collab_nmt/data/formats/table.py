"""Decides which column of a record is the source and which the target, in every format.

Columns are named by language (`de`, `en`), by side (`source`, `target`) or by both (`source_de`).
Beside columns named by side, language tag columns (`source_lang`, `lp`) give each row's languages.
"""

import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collab_nmt.config import DataConfig
from collab_nmt.data.text_io import Pair, join_lines
from collab_nmt.errors import UserError
from collab_nmt.text.languages import (
    Direction,
    Languages,
    find_matches,
    get_direction,
    may_mention_language,
    parse_language_pair,
    parse_name,
)

log = logging.getLogger(__name__)

type Names = tuple[str, ...]
type ColumnIndices = tuple[int, int]
type Record = tuple[tuple[str, int], Names, Sequence[Any]]
"""A location such as ("line", 7), the column names, and the cells."""

_LANGUAGE = "(lang|language|locale)(code)?"
_TAG_COLUMN_NAMES = {
    "source": f"from|(source|src|from|input){_LANGUAGE}|{_LANGUAGE}(source|src|from)",
    "target": f"to|(target|tgt|trg|to|output){_LANGUAGE}|{_LANGUAGE}(target|tgt|trg|to)",
    "pair": f"lp|pair|direction|{_LANGUAGE}(s|pair)?",
}
_POSSIBLE_TAG = re.compile(r"[^\d.,!?]{2,40}|\D{2,3}2\D{2,3}")
_NON_SENTENCE = re.compile(r"(?=\D*\d|.*\w[._]\w)[!-~]+|https?://\S+")
_SAMPLE_SIZE = 100_000  # A sorted corpus may start with a long run of numbers.


class TableSchema(NamedTuple):
    text_columns: ColumnIndices
    """The file's source and target column if `has_sides`, or else those of the two languages."""
    has_sides: bool = False
    tag_columns: tuple[int | None, ...] = ()
    """One for each side, or one with both languages, as in `de-en`."""
    named_direction: Direction | None = None
    """The direction in column names such as `source_de`, which every row must have."""


@functools.lru_cache(maxsize=256)
def find_columns(names: Names, languages: Languages) -> ColumnIndices | None:
    """The columns that are named by language, or else those named source and target."""
    parsed = [parse_name(name, languages) for name in names]
    by_language = [find_matches(names, code, languages) for code in languages]
    by_side = [
        [index for index, name in enumerate(parsed) if name.side == side and not name.qualifier]
        for side in ("source", "target")
    ]
    for sources, targets in (by_language, by_side):
        if len(sources) == len(targets) == 1 and sources != targets:
            return sources[0], targets[0]
    return None


def get_tag_column_kind(name: str) -> str | None:
    """Whether the column `name` gives the language of the "source", the "target" or the "pair"."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((kind for kind, x in _TAG_COLUMN_NAMES.items() if re.fullmatch(x, letters)), None)


def find_schema(names: Names, languages: Languages) -> TableSchema | None:
    """The schema of records with these column names, or None if they lack a language."""
    if not (columns := find_columns(names, languages)):
        if all(find_matches(names, code, languages) for code in languages):
            remedy = "Rename one, or give the exact codes as data.source_lang and data.target_lang"
            raise UserError(f"more than one text for a language: {names}. {remedy}.")
        return None
    first, second = (parse_name(names[index], languages) for index in columns)
    if {first.side, second.side} != {"source", "target"}:
        return TableSchema(columns)
    direction = Direction.FORWARD if first.side == "source" else Direction.REVERSED
    by_kind = {kind: n for n, name in enumerate(names) if (kind := get_tag_column_kind(name))}
    side_tags = by_kind.get("source"), by_kind.get("target")
    tag_columns = tuple(by_kind.values()) if side_tags == (None, None) else side_tags
    return TableSchema(
        direction.orient(columns), True, tag_columns, direction if first.qualifier else None
    )


class TableReader:
    """Yields the pair of each record with both languages. The first pass logs skipped records."""

    def __init__(self, path: Path, read: Callable[[], Iterator[Record]], config: DataConfig):
        self._path, self._read, self._config, self._is_logged = path, read, config, False

    def __iter__(self) -> Iterator[Pair]:
        pairs = self._select_pairs()
        for side, language in enumerate(self._config.languages):
            pairs, *copies = itertools.tee(pairs, 3)
            sample, rest = (itertools.islice(x, n, _SAMPLE_SIZE) for n, x in enumerate(copies))
            # The check is repeated without the first pair, which may be an unrecognized header.
            for candidates in sample, (pair for pair in rest if pair[0] != pair[1]):
                cells = filter(None, (pair[side] for pair in candidates))
                head = list(itertools.islice(cells, 2))
                if head[1:] and all(map(_NON_SENTENCE.fullmatch, itertools.chain(head, cells))):
                    cause = f"the column for {language} holds numbers, ids or URLs: {head!r:.60}"
                    remedy = f"Assign {language} to the text column, in the header or data.columns"
                    raise UserError(f"{self._path}: {cause}. {remedy}.")
        return pairs

    def _select_pairs(self) -> Iterator[Pair]:
        path, languages, pair_count, skipped_count = self._path, self._config.languages, 0, 0
        schemas: dict[Names, TableSchema | None] = {}
        skipped_names: set[str] = set()
        for (unit, number), names, cells in self._read():
            try:
                if names not in schemas:
                    schemas[names] = find_schema(names, languages)
                    _check_column_order(names, schemas[names], self._config)
                schema = schemas[names]
                if schema and (direction := _get_row_direction(schema, names, cells, languages)):
                    source, target = direction.orient(schema.text_columns)
                    if not (pair_count or self._is_logged):
                        log.info("%s: source %r, target %r.", path, names[source], names[target])
                    yield get_text(names, cells, source), get_text(names, cells, target)
                    pair_count += 1
                else:
                    examples = _get_tags(schema, names, cells) if schema else names
                    skipped_names.update(examples[: 30 - len(skipped_names)])
                    skipped_count += 1
            except (UserError, UnicodeEncodeError) as error:
                raise UserError(f"{path}, {unit} {number}: {error}") from None
        counts = f"{skipped_count} of the {skipped_count + pair_count} records of {path}"
        summary = f"{counts} lack {' or '.join(languages)}. Their labels: {sorted(skipped_names)}."
        if not pair_count:
            raise UserError(summary if skipped_count else f"{path} has no sentence pairs.")
        if skipped_count and not self._is_logged:
            log.warning("Warning: %s They are skipped.", summary)
        self._is_logged = True


def get_text(names: Names, cells: Sequence[Any], index: int | None) -> str:
    value = None if index is None or index >= len(cells) else cells[index]
    if not isinstance(value, str) and value is not None:
        raise UserError(f"the value of '{names[index or 0]}' is not text.")
    (text := value or "").encode()  # JSON can encode a lone surrogate, which is not a character.
    return join_lines(text)


def _get_tags(schema: TableSchema, names: Names, cells: Sequence[Any]) -> Names:
    return tuple(get_text(names, cells, index) for index in schema.tag_columns)


def _get_row_direction(
    schema: TableSchema, names: Names, cells: Sequence[Any], languages: Languages
) -> Direction | None:
    """The direction of one row, or None if its tags name other languages."""
    if not schema.tag_columns:
        default_direction = schema.named_direction or Direction.FORWARD
        if schema.has_sides and len(cells) > 2:
            metadata = (x for index, x in enumerate(cells) if index not in schema.text_columns)
            values = (x for x in metadata if isinstance(x, str) and _POSSIBLE_TAG.fullmatch(x))
            _check_metadata(tuple(values), default_direction, languages)
        return default_direction
    tags = _get_tags(schema, names, cells)
    direction = get_direction(tags, languages)
    if schema.named_direction not in (None, direction):
        raise UserError(f"the row's labels {tags} contradict the column names.")
    lacks_pair = len(tags) == 1 and not (direction or parse_language_pair(tags, languages))
    if lacks_pair and parse_name(tags[0], languages).language:  # It could describe either side.
        name = names[schema.tag_columns[0] or 0]
        raise UserError(f"rename '{name}' to source_lang or target_lang.")
    return direction


@functools.lru_cache(maxsize=4096)
def _check_metadata(values: Names, direction: Direction, languages: Languages) -> None:
    """Rejects cells outside tag columns that pair one of `languages` in another `direction`."""
    if not any(may_mention_language(value, languages) for value in values):
        return
    codes = {parse_name(code, languages).language for code in languages}
    single_tags = [value for value in values if parse_name(value, languages).language]
    candidates = *zip(values), *itertools.combinations(single_tags, 2)
    tag_pairs = [x for x in candidates if parse_language_pair(x, languages) & codes]
    if tag_pairs and all(get_direction(x, languages) != direction for x in tag_pairs):
        remedy = "Name their columns source_lang and target_lang, or lp, or else remove them"
        raise UserError(f"the row's labels {tag_pairs[0]} may mean another direction. {remedy}.")


def _check_column_order(names: Names, schema: TableSchema | None, config: DataConfig) -> None:
    """Rejects a `data.columns` that reverses columns that are named by side only."""
    if not schema or not schema.has_sides or schema.named_direction or schema.tag_columns:
        return
    configured = find_columns(tuple(config.columns.split(",")), config.languages)
    # A longer list describes another corpus. Version 1 did not apply data.columns to JSON keys.
    if not configured or max(configured) >= len(names) or config.reader_version == 1:
        return
    if (configured[0] < configured[1]) != (schema.text_columns[0] < schema.text_columns[1]):
        raise UserError(f"{names} contradicts data.columns. Name the languages in the file.")
