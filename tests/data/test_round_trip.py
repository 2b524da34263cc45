"""Random corpora in every format, direction, delimiter and encoding are read back unchanged."""

import csv
import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from tests.support import corpora

# Python's codec, a byte-order mark to add, and data.encoding.
ENCODINGS = [
    ("utf-8", "", "UTF-8"),
    ("utf-8", "\ufeff", "cp1252"),
    ("utf-16-le", "\ufeff", "UTF-8"),
    ("utf-16-be", "\ufeff", "UTF-8"),
    ("utf-16-be", "", "utf-16-be"),
    ("cp1252", "", "cp1252"),
    ("gb18030", "", "gb18030"),
]
HEADERS = [("de", "en"), ("DEU", "eng_Latn"), ("German", "English"), ("de-AT", "en_US")]


def serialize_records(serialize, rows):
    return serialize(corpora.make_records(rows))


def serialize_xml(serialize, rows):
    return serialize(corpora.escape_rows(rows[1:]), codes=rows[0])


def make_nested_parquet(records):
    return corpora.make_parquet([{"translation": record} for record in records])


FORMATS = {
    **{
        f"{name}.{suffix}": partial(corpora.make_csv, delimiter=delimiter, quoting=quoting)
        for name, delimiter in {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"}.items()
        for suffix, quoting in {"csv": csv.QUOTE_MINIMAL, "txt.gz": csv.QUOTE_ALL}.items()
    },
    "plain.tsv": corpora.make_tsv,
    "fast_align.txt": lambda rows: corpora.make_tsv(rows).replace("\t", " ||| "),
    "a.jsonl": partial(serialize_records, partial(corpora.make_jsonl, ensure_ascii=False)),
    "a.json": partial(serialize_records, partial(json.dumps, ensure_ascii=False)),
    "flat.parquet": partial(serialize_records, corpora.make_parquet),
    "nested.parquet": partial(serialize_records, make_nested_parquet),
    "a.xlsx": corpora.make_workbook,
    "a.tmx": partial(serialize_xml, corpora.make_tmx),
    "a.xlf": partial(serialize_xml, corpora.make_xliff_1),
    "a.xliff": partial(serialize_xml, corpora.make_xliff_2),
    "a.xml": partial(serialize_xml, corpora.make_wmt_xml),
}

sentences = st.text("ab ,;\"'|<&\\äß€", min_size=1, max_size=12).map(lambda text: f"x{text}y")
pair_lists = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6)
directions = st.sampled_from([1, -1])


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=20)
@given(pair_lists, st.sampled_from(HEADERS), directions, directions, st.sampled_from(ENCODINGS))
def test_single_file_round_trips(tmp_path_factory, name, pairs, header, order, direction, case):
    codec, bom, encoding = case
    content = FORMATS[name]([row[::order] for row in (header, *pairs)])
    if isinstance(content, str):
        if content.startswith("<") and not bom:
            content = f'<?xml version="1.0" encoding="{codec.replace("16-", "16")}"?>{content}'
        content = (bom + content).encode(codec)
    directory, languages = tmp_path_factory.getbasetemp(), ("de", "en")[::direction]
    actual = corpora.read_corpus(directory, name, content, "", languages, encoding=encoding)
    assert actual == [pair[::direction] for pair in pairs]


@given(pair_lists, directions, st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n"]))
def test_two_files_round_trip(tmp_path_factory, pairs, direction, case, line_ending):
    (codec, bom, encoding), prefix = case, tmp_path_factory.getbasetemp() / "round_trip"
    for suffix, lines in zip((".de", ".en"), zip(*pairs, strict=True), strict=True):
        prefix.with_suffix(suffix).write_bytes((bom + line_ending.join(lines)).encode(codec))
    config = DataConfig(*("de", "en")[::direction], encoding=encoding)
    assert list(ParallelText(str(prefix), config)) == [pair[::direction] for pair in pairs]
