import io
import re
import zipfile

import pyarrow
import pytest

from collab_nmt import UserError
from collab_nmt.data.formats import binary
from tests.support.corpora import (
    HEADED_ROWS,
    PAIRS,
    SWAPPED,
    make_parquet,
    make_records,
    make_workbook,
    read_corpus,
)

RECORDS = make_records(HEADED_ROWS)


def edit_workbook(workbook, edit_xml):
    output = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(workbook)) as original,
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as edited,
    ):
        for name in original.namelist():
            edited.writestr(name, edit_xml(original.read(name).decode()))
    return output.getvalue()


@pytest.mark.parametrize("is_map", [False, True])
def test_parquet_reads_columns_nested_under_translation(tmp_path, is_map):
    records = [{"id": index, "translation": record} for index, record in enumerate(RECORDS)]
    schema = pyarrow.schema({"translation": pyarrow.map_(pyarrow.string(), pyarrow.string())})
    content = make_parquet(records, schema if is_map else None, row_group_size=3)
    assert read_corpus(tmp_path, "a.parquet", content) == PAIRS


def test_parquet_null_is_an_empty_side(tmp_path):
    content = make_parquet([*RECORDS, {"de": "Allein", "en": None}])
    assert read_corpus(tmp_path, "a.parquet", content) == [*PAIRS, ("Allein", "")]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([("Glossary",), (), *HEADED_ROWS[:2], (None, " "), *HEADED_ROWS[2:]], ""),
        ([(None, index, *row) for index, row in enumerate(HEADED_ROWS)], ""),
        ([*PAIRS[:3], (*PAIRS[3], "a note")], "de,en"),
        ([*HEADED_ROWS[:4], (*HEADED_ROWS[4], None, "a note")], ""),
    ],
)
def test_workbook_layouts_give_the_same_pairs(tmp_path, rows, columns):
    assert read_corpus(tmp_path, "a.XLSX", make_workbook(rows), columns) == PAIRS


def test_workbook_cells_become_single_lines_of_text(tmp_path):
    rows = [*HEADED_ROWS, ("Oben_x000D_\nunten", 12), ("Allein",)]
    expected = [*PAIRS, ("Oben unten", "12"), ("Allein", "")]
    assert read_corpus(tmp_path, "a.xlsx", make_workbook(rows)) == expected


def test_workbook_sheets_without_a_header_are_skipped_and_logged(tmp_path, caplog):
    second = [row[::-1] for row in (HEADED_ROWS[0], *PAIRS[2:])]
    workbook = make_workbook([("Exported by", "Anna")], HEADED_ROWS[:3], second)
    assert read_corpus(tmp_path, "a.xlsx", workbook, "de,en") == PAIRS
    assert "sheet Tab1" in caplog.text


def test_every_row_of_a_skipped_sheet_is_counted(tmp_path, caplog):
    assert read_corpus(tmp_path, "a.xlsx", make_workbook(HEADED_ROWS, PAIRS * 10)) == PAIRS
    assert "40 of the 44 records" in caplog.text


def test_sheet_title_labels_its_rows(tmp_path, caplog):
    sheets = [[("Source", "Target"), *rows] for rows in (PAIRS[:2], SWAPPED[2:], [("Sì", "Yes")])]
    workbook = make_workbook(*sheets, titles=["DE-EN", "English to German", "it-en"])
    assert read_corpus(tmp_path, "a.xlsx", workbook) == PAIRS
    assert "['it-en']" in caplog.text


def test_error_values_are_empty_cells(tmp_path):
    workbook = make_workbook([*HEADED_ROWS, ("Offen", "#N/A"), ("#REF!", "Open")])
    assert read_corpus(tmp_path, "a.xlsx", workbook) == [*PAIRS, ("Offen", ""), ("", "Open")]


def test_data_columns_that_names_an_empty_column_is_rejected(tmp_path):
    workbook = make_workbook([(None, *pair) for pair in PAIRS])
    assert read_corpus(tmp_path, "a.xlsx", workbook, "x,de,en") == PAIRS
    with pytest.raises(UserError, match="a column is empty"):
        read_corpus(tmp_path, "a.xlsx", workbook, "de,en")


def test_workbook_with_a_text_suffix_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"Name a workbook \.xlsx"):
        read_corpus(tmp_path, "a.csv", make_workbook(HEADED_ROWS))


def test_data_columns_does_not_choose_among_sheets(tmp_path):
    with pytest.raises(UserError, match="several sheets"):
        read_corpus(tmp_path, "a.xlsx", make_workbook([("Exported by", "Anna")], PAIRS), "de,en")


def test_wrong_stored_dimension_loses_no_rows(tmp_path):
    workbook = make_workbook(HEADED_ROWS)
    workbook = edit_workbook(workbook, lambda xml: xml.replace('"A1:B5"', '"A1:B2"'))
    assert read_corpus(tmp_path, "a.xlsx", workbook) == PAIRS


@pytest.mark.parametrize("corrupt", [lambda x: x[:-20], lambda x: x[:4] + bytes(60) + x[64:]])
def test_corrupt_parquet_file_is_a_user_error(tmp_path, corrupt):
    with pytest.raises(UserError, match=r"cannot read .*a\.parquet"):
        read_corpus(tmp_path, "a.parquet", corrupt(make_parquet(RECORDS)))


@pytest.mark.parametrize(("row_count", "length"), [(1, 2_000_000), (1000, 10_000), (500_000, 1)])
def test_parquet_expansion_is_limited(tmp_path, monkeypatch, row_count, length):
    monkeypatch.setattr(binary, "BASE_SIZE_LIMIT", 0)
    table = pyarrow.table({"de": ["a" * length] * row_count, "en": ["b"] * row_count})
    with pytest.raises(UserError, match="expands past the limit"):
        read_corpus(tmp_path, "a.parquet", make_parquet(table, compression="zstd"))


@pytest.mark.parametrize(
    "edit_xml",
    [
        lambda xml: xml.replace("Nein", "a" * 2_000_000),
        lambda xml: re.sub(r'r="([AB]?)5"', r'r="\g<1>2000000000"', xml),
    ],
    ids=["text", "rows"],
)
def test_workbook_expansion_is_limited(tmp_path, monkeypatch, edit_xml):
    monkeypatch.setattr(binary, "BASE_SIZE_LIMIT", 0)
    with pytest.raises(UserError, match="expands past the limit"):
        read_corpus(tmp_path, "a.xlsx", edit_workbook(make_workbook(HEADED_ROWS), edit_xml))
