"""Stops a run of `data.reader_version=1` from resuming on pairs that it was not trained on."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from collab_nmt.config import DataConfig
from collab_nmt.data.formats.table import Names, Record, TableSchema, find_schema
from collab_nmt.errors import UserError
from collab_nmt.text.languages import Direction, get_direction, parse_name

# Column names that only version 2 recognizes: `translation.de`, `EN:`, `text1` and `sourceText`.
_VERSION_2_HEADER = re.compile(r"(?i:translation)|[.:/(（\[\d]|[a-z][A-Z]")
_VERSION_1_NOTE = re.compile(r" \(.*\)$")


def check_version_1(
    path: Path, config: DataConfig, read_records: Callable[[], Iterator[Record]]
) -> Iterator[Record]:
    """Yields the records up to the first one that version 1 may have read differently.

    It ignored most language tag columns and, given `data.columns`, took some headers for text.
    """
    schemas: dict[Names, TableSchema | None] = {}
    is_first = True
    for record in read_records():
        (unit, number), names, cells = record
        if names not in schemas:
            try:
                schemas[names] = find_schema(names, config.languages)
            except UserError as error:
                raise UserError(f"{path}, {unit} {number}: {error}") from None
        if schema := schemas[names]:
            is_below_header = is_first and number > 1 and unit == "line" and config.columns
            is_first = False
            was_header_ignored = is_below_header and _has_version_2_header(names, schema, config)
            if was_header_ignored or _is_changed_by_tags(cells, schema, config):
                ignored = "such a header" if was_header_ignored else "this language label"
                raise UserError(
                    f"{path}, {unit} {number}: this run started with data.reader_version=1, which "
                    f"ignored {ignored}, so "
                    "its data cannot be read again as it was. Start a run in another --workdir, "
                    "with train.init_from to keep the weights."
                )
        yield record


def _has_version_2_header(all_names: Names, schema: TableSchema, config: DataConfig) -> bool:
    names = [all_names[index] for index in schema.text_columns]
    parsed_names = (parse_name(name, config.languages) for name in names)
    has_side_and_language = any(name.side and name.qualifier for name in parsed_names)
    # Version 1 ignored a note after a language, as in "English (original)".
    stems = {name: _VERSION_1_NOTE.sub("", name) for name in names}
    names = [x if parse_name(x, config.languages).language else name for name, x in stems.items()]
    return has_side_and_language or any(map(_VERSION_2_HEADER.search, names))


def _is_changed_by_tags(cells: Sequence[object], schema: TableSchema, config: DataConfig) -> bool:
    if not schema.tag_columns:
        return False
    cells_by_index = dict[int | None, object](enumerate(cells))
    tags = tuple(str(cells_by_index.get(index) or "") for index in schema.tag_columns)
    return get_direction(tags, config.languages) != (schema.named_direction or Direction.FORWARD)
