"""Delimited text, JSON, TMX and SGML corpora, in the variants that common programs write."""

import csv
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_nmt import UserError
from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from tests.support.corpora import (
    HEADED_ROWS,
    PAIRS,
    SWAPPED,
    escape_rows,
    make_csv,
    make_jsonl,
    make_sgml,
    make_tmx,
    make_tsv,
    open_corpus,
    read_corpus,
)


def prepend_cells(*cells):
    """`PAIRS` with `cells` prepended to each row. A {} in a cell becomes the row index."""
    return [(*(cell.format(n) for cell in cells), *pair) for n, pair in enumerate(PAIRS)]


TABLES = {
    "no header": ("a.txt", make_tsv(SWAPPED), "en,de"),
    "spaced columns": ("a.txt", make_tsv(SWAPPED), "EN, DE"),
    "header": ("a.tsv", make_tsv(HEADED_ROWS), ""),
    "header over columns": ("a.tsv", make_tsv(HEADED_ROWS), "en,de"),
    "letter case": ("a.TSV.gz", make_tsv([(" EN ", "De"), *SWAPPED]), ""),
    "names": ("a.tsv", make_tsv([("English", "Deutsch"), *SWAPPED]), "en,de"),
    "regions": ("a.tsv", make_tsv([("German (Austria)", "en_US"), *PAIRS]), ""),
    "three letters": ("a.tsv", make_tsv([("eng", "deu"), *SWAPPED]), ""),
    "roles": ("a.tsv", make_tsv([("Target", "Source"), *SWAPPED]), ""),
    "roles under columns": ("a.tsv", make_tsv([("source", "target"), *PAIRS]), "de,en"),
    "roles, other columns": ("a.tsv", make_tsv([("source", "target"), *PAIRS]), "id,en,de"),
    "described": ("a.tsv", make_tsv([("German sentence", "English sentence"), *PAIRS]), "en,de"),
    "names in each row": ("a.csv", make_csv(prepend_cells("German", "English")), "a,b,de,en"),
    "codes in each row": ("a.tsv", make_tsv(prepend_cells("de", "en")), "a,b,de,en"),
    "id columns": (
        "a.csv",
        make_csv([("de_id", "en_id", "source", "target"), *prepend_cells("1", "2")]),
        "",
    ),
    "url columns": (
        "a.csv",
        make_csv([("de_url", "en_url", "src", "tgt"), *prepend_cells("x", "y")]),
        "",
    ),
    "fast_align": ("a.txt", make_tsv(PAIRS).replace("\t", " ||| "), "de,en"),
    "concatenated files": (
        "a.tsv",
        "".join(f"\ufeff{make_tsv([HEADED_ROWS[0], x])}" for x in PAIRS),
        "",
    ),
    "attribution after commas": ("a.csv", make_csv((*pair, "CC-BY") for pair in PAIRS), "de,en"),
    "BOM and CRLF": ("a.tsv", "\ufeff" + make_tsv(HEADED_ROWS).replace("\n", "\r\n").rstrip(), ""),
    "title": ("a.tsv", make_tsv([("My corpus, 2024",), (), ("Saved", "today"), *HEADED_ROWS]), ""),
    "title, no header": ("a.txt", make_tsv([("My corpus", ""), *PAIRS]), "de,en"),
    "empty rows": (
        "a.tsv",
        make_tsv([(), *HEADED_ROWS[:2], ("", ""), (" ",), *HEADED_ROWS[2:], ()]),
        "",
    ),
    "repeated header": (
        "a.tsv",
        make_tsv([*HEADED_ROWS[:3], *HEADED_ROWS[:1], *HEADED_ROWS[3:]]),
        "",
    ),
    "attribution": ("a.txt", make_tsv((*pair, "CC-BY #1") for pair in SWAPPED), "en,de"),
    "ids": ("a.tsv", make_tsv((str(n), *pair) for n, pair in enumerate(PAIRS)), "id,de,en"),
    "trailing separators": ("a.csv", make_csv((*row, "") for row in HEADED_ROWS), ""),
    "commas": ("a.csv", make_csv(HEADED_ROWS), ""),
    "commas, no header": ("a.csv", make_csv(PAIRS), "de,en"),
    "semicolons": ("a.csv", make_csv([("sep=", ""), *HEADED_ROWS], ";"), ""),
    "semicolons, no header": ("a.csv", make_csv(PAIRS, ";"), "de,en"),
    "commas in a .txt": ("a.txt", make_csv(HEADED_ROWS), ""),
    "tabs in a .csv": ("a.csv", make_tsv(HEADED_ROWS), ""),
    "a spreadsheet's tabs": ("a.tsv", make_csv(HEADED_ROWS, "\t"), ""),
    "all quoted": ("a.tsv", make_csv(PAIRS, "\t", quoting=csv.QUOTE_ALL), "de,en"),
    "UTF-16 with a BOM": ("a.txt", make_csv(HEADED_ROWS, "\t").encode("utf-16"), ""),
    "wrapped cell": (
        "a.csv",
        make_csv(HEADED_ROWS).replace("er.", "\n  er.").replace(" \n", "\n"),
        "",
    ),
}


@pytest.mark.parametrize("variant", TABLES)
def test_table_variants_give_the_same_pairs(tmp_path, variant):
    assert read_corpus(tmp_path, *TABLES[variant]) == PAIRS


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t"), ("a.txt", ";")])
@pytest.mark.parametrize(
    "pair", [("Porto:\n2,40 Euro", "Postage:\n2.40 euros"), ("Porto", "Postage:\n\n2,40 euros")]
)
def test_quoted_cell_may_have_line_breaks(tmp_path, name, delimiter, pair):
    table = make_csv([("de", "en"), ("Guten Tag", "Good day"), pair], delimiter)
    expected = [("Guten Tag", "Good day"), tuple(" ".join(text.split()) for text in pair)]
    assert read_corpus(tmp_path, name, table) == expected


def test_table_reader_logs_the_selected_columns_once(tmp_path, caplog):
    corpus = open_corpus(tmp_path, "a.tsv", make_tsv([("English", "Deutsch"), *SWAPPED]))
    with caplog.at_level(logging.INFO):
        assert list(corpus) == list(corpus)
    assert caplog.text.count("a.tsv: source 'Deutsch', target 'English'.") == 1


def test_data_encoding_reads_a_legacy_spreadsheet_export(tmp_path):
    table = make_csv(HEADED_ROWS, ";").encode("cp1252")
    assert read_corpus(tmp_path, "a.csv", table, encoding="cp1252") == PAIRS


def test_quotes_in_a_plain_table_are_text(tmp_path):
    pairs = [('"Nie zu', '"Never closed'), ('"Hallo"', '"Hello"'), ('5"', "five inches")]
    assert read_corpus(tmp_path, "a.tsv", make_tsv(pairs), "de,en") == pairs


def test_quoting_is_detected_when_a_quoted_cell_has_several_delimiters(tmp_path):
    pairs = [("Ja; gut", "Yes; well; fine")]
    table = make_csv([("de", "en"), *pairs], ";", quoting=csv.QUOTE_ALL)
    assert read_corpus(tmp_path, "a.txt", table) == pairs


def test_quoting_is_detected_when_cells_with_semicolons_are_quoted(tmp_path):
    table = 'de\ten\n"a ""b"""\tc\n"d; e"\tf\n"g; h"\ti\n'
    assert read_corpus(tmp_path, "a.txt", table) == [('a "b"', "c"), ("d; e", "f"), ("g; h", "i")]


@pytest.mark.parametrize("header", [[], [("de", "en")]])
@pytest.mark.parametrize(
    "pairs",
    [
        [*((str(n), str(n)) for n in range(2000)), *PAIRS],
        [("Nein", "No"), ("1", "1"), ("2", "2"), ("3", "3")],
        [("Deutsch", "German"), ("Englisch", "English"), ("Französisch", "French")],
    ],
)
def test_numbers_and_language_names_are_accepted_as_sentences(tmp_path, header, pairs):
    assert read_corpus(tmp_path, "a.tsv", make_tsv(header + pairs), "de,en") == pairs


@pytest.mark.parametrize(
    ("source", "header", "columns"),
    [
        ("id", "id,Indonesian,English", ""),
        ("id", "n,id,en", ""),
        ("id", "sentence_id,id,en", ""),
        ("id", "n,text_id,text_en", ""),
        ("id", "ID,id,en", "n,id,en"),
        ("no", "No,Norwegian,English", ""),
        ("no", "id,no-NO,en", ""),
        ("no", "id,no,en", ""),
    ],
)
def test_id_and_no_are_languages_only_where_they_hold_sentences(tmp_path, source, header, columns):
    keys, languages = header.split(","), (source, "en")
    table = make_csv([keys, *prepend_cells("{}")])
    assert read_corpus(tmp_path, "a.csv", table, columns, languages) == PAIRS
    if not columns:
        records = make_jsonl(dict(zip(keys, row, strict=True)) for row in prepend_cells("{}"))
        assert read_corpus(tmp_path, "a.jsonl", records, "", languages) == PAIRS


def test_numeric_id_column_is_not_read_as_indonesian(tmp_path):
    records = make_jsonl({"id": n, "text": text, "en": en} for n, text, en in prepend_cells("{}"))
    with pytest.raises(UserError, match="the column for id holds numbers"):
        read_corpus(tmp_path, "a.jsonl", records, "", ("id", "en"))


sentences = st.text('ab ,;"|ä', min_size=1).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(sentences, sentences), min_size=1), st.sampled_from(",;\t|"))
def test_csv_writer_output_round_trips(tmp_path_factory, pairs, delimiter):
    table = make_csv([("de", "en"), *pairs], delimiter)
    assert read_corpus(tmp_path_factory.mktemp("sheet"), "a.csv", table) == pairs


ESCAPED = escape_rows(PAIRS)
REGIONAL_TMX = make_tmx([("Farbe", "color", "colour")], ("de", "en-US", "en-GB"))
GERMAN_SGML = make_sgml(german for german, _ in ESCAPED)
ENGLISH_SGML = make_sgml(english for _, english in PAIRS)
DOCUMENTS = {
    "flat": ("a.jsonl", make_jsonl({"en": en, "id": 1, "de": de} for de, en in PAIRS)),
    "nested": ("a.json.gz", make_jsonl({"translation": {"DE": de, "EN": en}} for de, en in PAIRS)),
    "roles": (
        "a.jsonl",
        "\ufeff\r\n" + make_jsonl({"src": de, "tgt": f"{en}\n"} for de, en in PAIRS),
    ),
    "flores": (
        "a.jsonl",
        make_jsonl({"sentence_deu_Latn": x, "sentence_eng_Latn": y} for x, y in PAIRS),
    ),
    "line breaks": (
        "a.tmx",
        make_tmx(ESCAPED)
        .replace(" Gott", '<ph type="lb"/>Gott')
        .replace(" he", "<ph>&lt;br/></ph>he"),
    ),
    "array": ("a.json", "\ufeff\n" + json.dumps([{"en": y, "de": x} for x, y in PAIRS], indent=1)),
    "tmx": ("a.tmx", make_tmx(ESCAPED)),
    "old tmx": ("a.TMX.gz", make_tmx([p[::-1] for p in ESCAPED], ("EN-US", "de_DE"), "lang")),
    "utf-16": ("a.tmx", make_tmx(ESCAPED).encode("utf-16")),
    "namespace": ("a.tmx", make_tmx(ESCAPED).replace("<tmx>", '<tmx xmlns="urn:tmx14">')),
    "third language": ("a.tmx", make_tmx([(*p, "Non") for p in ESCAPED], ("de", "en", "fr"))),
    "inline codes": (
        "a.tmx",
        make_tmx(ESCAPED).replace("Anna", '<bpt i="1">&lt;b></bpt><hi>Anna</hi><ept i="1">}</ept>'),
    ),
}


@pytest.mark.parametrize("variant", DOCUMENTS)
def test_json_and_tmx_variants_give_the_same_pairs(tmp_path, variant):
    assert read_corpus(tmp_path, *DOCUMENTS[variant]) == PAIRS
    if variant != "roles":
        assert read_corpus(tmp_path, *DOCUMENTS[variant], languages=("en", "de")) == SWAPPED


def test_exact_code_selects_a_regional_variant(tmp_path):
    pairs = read_corpus(tmp_path, "a.tmx", REGIONAL_TMX, languages=("de", "en-GB"))
    assert pairs == [("Farbe", "colour")]


def test_code_that_matches_two_regional_variants_is_rejected(tmp_path):
    with pytest.raises(UserError, match="more than one text for a language"):
        read_corpus(tmp_path, "a.tmx", REGIONAL_TMX)


@pytest.mark.parametrize("source", ["zh-CN", "zh-Hans"])
def test_units_of_another_language_variant_are_skipped_and_counted(tmp_path, caplog, source):
    units = (
        make_tmx([(code, "x")], (code, "en")) for code in ("zh-CN", "zh-TW", "zh-Hant", "zh", "fr")
    )
    pairs = read_corpus(tmp_path, "a.tmx", f"<all>{''.join(units)}</all>", languages=(source, "en"))
    assert pairs == [("zh-CN", "x"), ("zh", "x")]
    assert "3 of the 5 records" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("a.tsv", make_tsv(PAIRS), "", "neither a header nor data.columns"),
        ("a.tsv", make_tsv(PAIRS), "de,fr", "neither a header nor data.columns"),
        ("a.tsv", make_tsv([("de", "en", "en"), ("a", "b", "c")]), "", "neither a header"),
        ("a.tsv", make_tsv([*HEADED_ROWS, ("a", "stray", "tab")]), "", "line 6: 3 cells"),
        ("a.tsv", make_tsv([*PAIRS, ("broken",)]), "de,en", "line 5: 1 cells"),
        ("a.tsv", make_tsv((str(n), *p) for n, p in enumerate(PAIRS)), "de,en", "holds numbers"),
        ("a.tsv", make_tsv(HEADED_ROWS).replace("\n", "\r"), "", "CR alone"),
        ("a.csv", make_csv(HEADED_ROWS).encode("cp1252"), "", r"line 2: not UTF-8.*data\.encoding"),
        ("a.csv", make_csv([["translation"], [{"de": "a", "en": "b"}]]), "", "Python dictionaries"),
        ("a.csv", 'de,en\r"a\nb",c\rd,e\r', "", "CR alone"),
        ("a.tsv", "\n \n", "", "is empty"),
        ("a.txt", "Ein Satz.\nNoch einer.\n", "de,en", "cannot tell whether"),
        ("a.csv", "Ja, bitte;Yes\nNein, danke;No\n", "de,en", "commas or semicolons"),
        ("a.csv", 'de,en\na,b\nc,"never\nd,e\n', "", "line 3: a quote does not close"),
        ("a.csv", 'de,en\nc,"never\nd,e\nf,5"\n', "", "line 2: a quote does not close"),
        ("a.jsonl", '{"de": "a", "en": "b"}\n{"de": "a"', "", "line 2: not one JSON object"),
        ("a.jsonl", '["a", "b"]', "", "record 1.*not a JSON object"),
        ("a.jsonl", '{"de": "a", "fr": "b"}', "", r"lack de or en. Their labels: \['de', 'fr'\]"),
        ("a.jsonl", '{"de": "a", "en": ["b"]}', "", "'en' is not text"),
        ("a.jsonl", r'{"de": "a", "en": "\ud83d"}', "", "line 1.*surrogates"),
        ("a.tmx", make_tmx(PAIRS), "", "cannot parse .* as XML.*line 4"),
        ("a.tmx", make_tmx(ESCAPED, ("de", "fr")), "", r"Their labels: \['de', 'fr'\]"),
        ("a.tmx", make_tmx([("E&#x1E;Mail", "x")]), "", "control characters.*Delete"),
        ("a.tmx", '<?xml version="1.0" encoding="Klingon"?><tmx/>', "", "Unsupported encoding"),
        ("a.tsv", make_tsv(prepend_cells("1.2{}")), "de,en", "column for de holds numbers"),
        ("a.tsv", make_tsv(prepend_cells("file.open")), "de,en", "column for de holds numbers"),
        ("a.tsv", make_tsv(prepend_cells("FILE_OPEN")), "de,en", "column for de holds numbers"),
        ("a.tsv", make_tsv(prepend_cells("seg-{}")), "de,en", "column for de holds numbers"),
        (
            "a.tsv",
            make_tsv([("key", "a", "b"), *prepend_cells("{}")]),
            "de,en",
            "column for de holds numbers",
        ),
        (
            "a.tsv",
            make_tsv([("de", "a", "en"), *prepend_cells("http://a")]),
            "",
            "column for de.*in the header",
        ),
        (
            "a.tsv",
            make_tsv([("de", "fr"), *PAIRS]),
            "de,en",
            "'de', 'fr'.* contradicts data.columns",
        ),
        (
            "a.tsv",
            make_tsv(prepend_cells("de", "en")),
            "de,en",
            "'de', 'en'.* contradicts data.columns",
        ),
        ("a.tsv", make_tsv(prepend_cells("de", "en")), "", "neither a header"),
        (
            "a.tsv",
            make_tsv(prepend_cells("de", "en") + prepend_cells("en", "de")),
            "a,b,de,en",
            "line 5: the row's labels",
        ),
        ("a.tsv", make_tsv([("source", "target"), *PAIRS]), "en,de", "Name the languages"),
        ("a.tsv", make_tsv([*HEADED_ROWS, ("en", "de"), *SWAPPED]), "", "line 6: a second header"),
        ("a.tsv", make_tsv(HEADED_ROWS[:1]), "", "has no sentence pairs"),
        ("a.tsv", "Ja, gut; danke\nNein, nie; doch\n", "de,en", "a column is missing"),
        ("a.csv", "Ja, gut,Yes, good\nAch, so,Oh, well\nNie,Never\n", "de,en", "line 1: 4 cells"),
        ("a.jsonl", "\n", "", "has no sentence pairs"),
        ("a.json", json.dumps([{"de": "a", "en": "b"}])[:-1], "", "record 1.*premature EOF"),
        (
            "a.jsonl",
            make_jsonl([{"src_lang": "fr", "tgt_lang": "de", "src": "a", "tgt": "b"}]),
            "",
            r"Their labels: \['de', 'fr'\]",
        ),
        ("a.xlsx", "PK", "", "not a zip file"),
        ("a.ods", "PK", "", r"suffix of a supported format\. A corpus is a \.tsv"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_invalid_or_ambiguous_file_is_rejected_with_its_cause(
    tmp_path, name, content, columns, message
):
    with pytest.raises(UserError, match=message):
        read_corpus(tmp_path, name, content, columns)


def read_sgml(directory, german, english):
    (directory / "t-src.de.sgm").write_text("\n".join(german))
    (directory / "t-ref.en.sgm").write_text("\r\n".join(english))
    return list(ParallelText("t", DataConfig("de", "en", dir=str(directory))))


def test_sgml_accepts_uppercase_tags_and_unquoted_ids(tmp_path):
    english = [line.replace("seg", "SEG").replace('id="1"', "id=1") for line in ENGLISH_SGML]
    assert read_sgml(tmp_path, GERMAN_SGML, english) == PAIRS


def test_sgml_rejects_misaligned_segments(tmp_path):
    with pytest.raises(UserError, match=r"segment 2 of document 1 where .* has segment 3"):
        read_sgml(tmp_path, GERMAN_SGML, ENGLISH_SGML[:2] + ENGLISH_SGML[3:])


def test_sgml_rejects_an_unclosed_segment(tmp_path):
    german = [line.replace("!</seg>", "!") for line in GERMAN_SGML]
    with pytest.raises(UserError, match=r"line 2: <seg> and </seg> do not pair up"):
        read_sgml(tmp_path, german, ENGLISH_SGML)


def test_sgml_rejects_a_file_without_segments(tmp_path):
    with pytest.raises(UserError, match="has no <seg>"):
        read_sgml(tmp_path, ["text"], ENGLISH_SGML)
