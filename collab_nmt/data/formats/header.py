"""Names the columns of delimited text and of spreadsheets, by a header or by `data.columns`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from collab_nmt.config import DataConfig
from collab_nmt.data.formats.table import (
    ColumnIndices,
    Names,
    Record,
    find_columns,
    get_tag_column_kind,
)
from collab_nmt.errors import UserError
from collab_nmt.text.languages import (
    Languages,
    find_mentioned_language,
    parse_language_pair,
    parse_name,
)

type Row = tuple[int, list[str]]  # A line number, and the cells.

MAX_HEADER_ROW = 30


class _Columns(NamedTuple):
    names: Names
    text_columns: ColumnIndices
    first_row: Row
    """The table's first row, below any titles."""
    header: list[str]
    """The cells of `first_row` if it is a header, or else empty."""


def name_columns(
    file: str, rows: Iterator[Row], config: DataConfig, column_count: int | None
) -> Iterator[Record]:
    """The records below the header.

    A row may have text only in named columns or, without a header, in the first `column_count`.
    With a `column_count` of None, as in a spreadsheet, no delimiter can be stray, so any cell may.
    """
    rows = ((n, cells) for n, row in rows if any(cells := list(map(str.strip, row))))
    head, languages = list(itertools.islice(rows, MAX_HEADER_ROW)), config.languages
    names, text_columns, first_row, header = _resolve_columns(file, head, config)
    if column_count is not None:
        column_count = len(header) or max(column_count, len(names))
    configured_columns = find_columns(tuple(config.columns.split(",")), languages)
    first_line, first_texts = first_row[0], _select_cells(first_row[1], text_columns)
    # Under `source,target`, the next row may be a second header with the languages.
    has_languages = bool(parse_name(first_texts[0], languages).qualifier)
    subheader_line = None if has_languages else next((n for n, _ in head if n > first_line), None)
    min_cell_count = max(text_columns) + 1
    for line_number, cells in itertools.chain(head, rows):
        if line_number < first_line and _has_several_cells(cells):
            if configured_columns and all(_select_cells(cells, configured_columns)):
                cause = f"looks like a header, but line {line_number} like a sentence pair"
                location = _format_location(file, first_row)
                raise UserError(f"{location} {cause}. Start the file with its header.")
            yield ("line", line_number), ("above the header",), ()  # Counted as skipped.
        if line_number < first_line or cells == header:
            continue
        if len(cells) < min_cell_count or (column_count and any(cells[column_count:])):
            cause = f"{len(cells)} cells, not {column_count or min_cell_count}. Fix its delimiters"
            raise UserError(f"{file}, line {line_number}: {cause}, or name every column.")
        pair = cells[text_columns[0]], cells[text_columns[1]]
        # In other rows, two language codes may be a sentence pair: `Es,It`.
        may_be_header = header and ({*pair} & {*first_texts} or line_number == subheader_line)
        if may_be_header and (pair[::-1] == first_texts or parse_language_pair(pair, languages)):
            remedy = "Give each file one header, which names the languages"
            raise UserError(f"{file}, line {line_number}: a second header, {pair}. {remedy}.")
        yield ("line", line_number), names, cells


def _resolve_columns(file: str, head: list[Row], config: DataConfig) -> _Columns:
    """Names the columns by a header that identifies the two texts, or else by `data.columns`."""
    languages, names = config.languages, config.columns.split(",")
    header_row = find_header(head, languages)
    first_row = header_row or next((x for x in head if _has_several_cells(x[1])), (1, []))
    cells, location = first_row[1], _format_location(file, first_row)
    if not (text_columns := find_columns(tuple(cells if header_row else names), languages)):
        raise UserError(
            f"{location}: neither a header nor data.columns names exactly one column each for "
            f"{' and '.join(languages)}. Rename the header's cells. Without one, set data.columns, "
            "in file order."
        )
    if header_row:
        return _Columns(tuple(cells), text_columns, first_row, cells)
    columns = zip(*(_select_cells(row, text_columns) for _, row in head), strict=True)
    if cells and not all(map(any, columns)):
        raise UserError(f"{location}: a column is empty. data.columns must count it too.")
    is_header = _is_generic_header(cells, text_columns, languages, location)
    for side, index in zip(("source", "target"), sorted(text_columns), strict=True):
        if parse_name(names[index], languages).qualifier:  # Tag columns have the same order.
            names[index] += f" {side}"
    return _Columns(tuple(names), text_columns, first_row, cells if is_header else [])


def _is_generic_header(
    cells: list[str], text_columns: ColumnIndices, languages: Languages, location: str
) -> bool:
    """True for a header without languages, such as `text,translation`. Rejects `de,fr`."""
    texts = _select_cells(cells, text_columns)
    codes = {text: find_mentioned_language(text, languages) for text in texts if text}
    name_count = sum(
        bool(code) or not parse_name(x, languages).qualifier for x, code in codes.items()
    )
    is_header = name_count == 2 or any(get_tag_column_kind(x) for x in cells if x not in texts)
    if is_header and len({*codes.values()}) == 2:  # `Deutsch,German` is a sentence pair.
        cause = "contradicts data.columns, or is not a header that names just"
        remedy = "Name the languages in a header, once each"
        raise UserError(f"{location} {cause} {' and '.join(languages)}. {remedy}.")
    return is_header and not any(codes.values())


def find_header(head: list[Row], languages: Languages) -> Row | None:
    """The first row that names both columns, unless most other rows have language tags there."""
    for line_number, cells in head:
        if indices := find_columns(tuple(cells), languages):
            others = [_select_cells(row, indices) for _, row in head if row != cells]
            if 2 * sum(bool(parse_language_pair(texts, languages)) for texts in others) <= len(
                others
            ):
                return line_number, cells
    return None


def _has_several_cells(cells: list[str]) -> bool:
    """False for a title, which fills one cell of its row."""
    return sum(map(bool, cells)) > 1


def _format_location(file: str, row: Row) -> str:
    return f"{file}, line {row[0]} ({row[1]!r:.200})"


def _select_cells(cells: list[str], indices: ColumnIndices) -> tuple[str, ...]:
    return tuple(cells[index] if index < len(cells) else "" for index in indices)
