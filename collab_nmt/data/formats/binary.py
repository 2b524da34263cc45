"""Parquet files and Excel workbooks. Their decompressed size is limited."""

import contextlib
import functools
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from collab_nmt.config import DataConfig
from collab_nmt.data.formats import json_records, table
from collab_nmt.data.formats.header import MAX_HEADER_ROW, Row, find_header, name_columns
from collab_nmt.data.text_io import open_decompressed
from collab_nmt.errors import UserError
from collab_nmt.filesystem import get_file_size
from collab_nmt.text.languages import parse_language_pair

BASE_SIZE_LIMIT, MAX_EXPANSION, MAX_WORKBOOK_SIZE = 2**26, 100, 2**30


def read_parquet(path: Path, config: DataConfig) -> Iterator[table.Record]:
    from pyarrow.parquet import ParquetFile

    with _open_with_limit(path) as (stream, limit):
        file = ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        sizes = [file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)]
        _check_size(sum(sizes) + 8 * file.metadata.num_rows, limit)
        # Every row may repeat a dictionary entry as large as its group, which `sizes` counts once.
        batch_size = min(max(2**28 // max([1, *sizes]), 8), 1024)
        read_batches = functools.partial(file.iter_batches, batch_size, use_threads=False)
        for size in itertools.accumulate(batch.nbytes for batch in read_batches()):
            _check_size(size, limit)
        map_mode = "strict" if "map<" in str(file.schema_arrow) else None  # Five times as slow.
        batches = (batch.to_pylist(maps_as_pydicts=map_mode) for batch in read_batches())
        for row_number, row in enumerate(itertools.chain.from_iterable(batches), 1):
            yield json_records.make_record(("row", row_number), row)


def read_workbook(path: Path, config: DataConfig) -> Iterator[table.Record]:
    import openpyxl

    with _open_with_limit(path) as (stream, limit):
        limit = min(limit, MAX_WORKBOOK_SIZE)
        _check_size(sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), limit)
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        heads = {x: list(itertools.islice(_read_rows(x, limit), MAX_HEADER_ROW)) for x in sheets}
        data_sheets = [x for x in sheets if find_header(heads[x], config.languages)]
        if not data_sheets and sum(map(bool, heads.values())) > 1:
            raise UserError(f"{path} has several sheets, and no header that names both languages.")
        for sheet in filter(heads.get, sheets):
            name, rows = f"sheet {sheet.title}", _read_rows(sheet, limit)
            if data_sheets and sheet not in data_sheets:  # Its rows are counted as skipped.
                yield from ((("line", n), (f"{name}, without a header",), ()) for n, _ in rows)
                continue
            records = name_columns(f"{path}, {name}", rows, config, None)
            if parse_language_pair(
                (sheet.title,), config.languages
            ):  # A title such as en-de is a label.
                records = ((n, ("lp", *x), (sheet.title, *cells)) for n, x, cells in records)
            yield from records


def _read_rows(sheet: Any, limit: int) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    size = width = 0
    sheet.reset_dimensions()  # Some programs store too small a range.
    for row_number, row in enumerate(sheet.rows, 1):  # The data type "e" is an error, such as #N/A.
        values = (None if cell.data_type == "e" else cell.value for cell in row)
        cells = ["" if value is None else unescape(str(value)) for value in values]
        _check_size(size := size + sum(map(len, cells)) + 8 * (len(cells) + 1), limit)
        width = min(max(width, len(cells)), 256)
        if any(cells):  # A file omits a row's trailing empty cells.
            yield row_number, cells + [""] * (width - len(cells))


@contextlib.contextmanager
def _open_with_limit(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    with open_decompressed(path) as stream:
        try:
            yield stream, BASE_SIZE_LIMIT + MAX_EXPANSION * get_file_size(path)
        except Exception as error:  # Both libraries raise many types for a corrupt file.
            if isinstance(error, UserError) or getattr(error, "errno", None):
                raise
            raise UserError(f"cannot read {path}: {error!s:.300}. Export it as TSV.") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OverflowError(f"it expands past the limit of {limit:,} bytes")
