"""Language and direction labels decide each row's source and target, in every tabular format."""

import json

import pytest

from collab_nmt import UserError
from tests.support.corpora import (
    PAIRS,
    SWAPPED,
    make_csv,
    make_jsonl,
    make_parquet,
    make_records,
    make_workbook,
    read_corpus,
)

WRITERS = {
    "a.csv": make_csv,
    "a.jsonl": lambda rows: make_jsonl(make_records(rows)),
    "a.json": lambda rows: json.dumps(make_records(rows), indent=1),
    "a.parquet": lambda rows: make_parquet(make_records(rows)),
    "a.xlsx": make_workbook,
}
FRENCH = [("Bonjour", "Good morning")] * 40


@pytest.fixture(params=WRITERS)
def read_rows(request, tmp_path):
    def read(rows, columns=""):
        return read_corpus(tmp_path, request.param, WRITERS[request.param](rows), columns)

    return read


def label_rows(pairs, *labels):
    return [(*labels, *pair) for pair in pairs]


def test_rows_of_other_languages_are_skipped_and_counted(read_rows, caplog):
    rows = label_rows(FRENCH, "fr", "en") + label_rows(PAIRS, "de", "en")
    assert read_rows([("source_lang", "target_lang", "source", "target"), *rows]) == PAIRS
    assert "40 of the 44 records" in caplog.text


@pytest.mark.parametrize(
    ("names", "forward", "backward"),
    [
        (("source_language", "target_language"), ("de", "en"), ("en", "de")),
        (("tgtLang", "srcLang"), ("eng_Latn", "deu_Latn"), ("German", "English")),
        (("from", "to"), ("de", "en"), ("EN-US", "DE-AT")),
        (("target_lang",), ("en",), ("de",)),
        (("lp",), ("de-en",), ("en-de",)),
        (("lp",), ("de_DE-en_GB",), ("en2de",)),
        (("direction",), ("German to English",), ("en->de",)),
        (("To", "From"), ("en", "de"), ("de", "en")),
        (("TGTLANG", "srclang"), ("en", "de"), ("de", "en")),
        (("to_lang", "from_lang"), ("en", "de"), ("de", "en")),
    ],
    ids=str,
)
def test_each_row_is_read_in_its_labelled_direction(read_rows, names, forward, backward):
    rows = label_rows(SWAPPED[:2], *backward) + label_rows(PAIRS[2:], *forward)
    assert read_rows([(*names, "source", "target"), *rows]) == PAIRS


@pytest.mark.parametrize(("name", "first"), [("lp", "fr-en"), ("pair", "haw-en"), ("langs", "")])
def test_pair_label_is_found_whatever_the_first_row_has(read_rows, name, first):
    rows = label_rows(FRENCH, first) + label_rows(SWAPPED, "en-de")
    assert read_rows([(name, "src", "tgt"), *rows]) == PAIRS


@pytest.mark.parametrize(
    ("names", "forward", "other"),
    [
        (("task",), ("de-en",), ("English to German",)),
        (("subset",), ("",), ("fr-en",)),
        (("author_language", "rater_language"), ("de", "en"), ("en", "de")),
    ],
    ids=str,
)
def test_other_direction_outside_label_columns_is_rejected(read_rows, names, forward, other):
    rows = [(*names, "source", "target"), *label_rows(PAIRS, *forward)]
    assert read_rows(rows) == PAIRS
    with pytest.raises(UserError, match="may mean another direction"):
        read_rows(rows + label_rows(SWAPPED, *other))


@pytest.mark.parametrize("values", [("MT", "No"), ("SK", "LB"), ("IT-HR", "ok"), ("de-CH", "")])
def test_metadata_that_resembles_language_codes_is_ignored(read_rows, values):
    assert read_rows([("a", "b", "source", "target"), *label_rows(PAIRS, *values)]) == PAIRS


def test_data_columns_that_reverses_source_and_target_is_rejected(read_rows):
    rows = [("id", "source", "target"), *label_rows(PAIRS, "1")]
    assert read_rows(rows, "de,en") == PAIRS
    with pytest.raises(UserError, match=r"contradicts data\.columns"):
        read_rows(rows, "en,de")


@pytest.mark.parametrize("columns", ["", "en,de"])
def test_two_annotated_columns_of_one_language_are_rejected(read_rows, columns):
    rows = [("English", "German (MT)", "German (revised)"), *((*x, "Neu") for x in SWAPPED)]
    with pytest.raises(UserError, match=r"more than one text|exactly one column|once each"):
        read_rows(rows, columns)


@pytest.mark.parametrize(
    "header",
    [
        ("English wording", "German wording"),
        ("col_en", "col_de"),
        ("English draft", "Translation"),
        ("German draft", "French draft"),
    ],
    ids=str,
)
def test_header_with_languages_among_unknown_words_is_rejected(tmp_path, header):
    with pytest.raises(UserError, match="Name the languages in a header"):
        read_corpus(tmp_path, "a.csv", make_csv([header, *SWAPPED]), "de,en")


@pytest.mark.parametrize("pair", [("Er lernt Deutsch", "He learns German"), ("Da ist es", "It is")])
def test_first_sentence_may_mention_a_language(tmp_path, pair):
    assert read_corpus(tmp_path, "a.csv", make_csv([pair, *PAIRS]), "de,en") == [pair, *PAIRS]


def test_rows_above_a_header_are_counted_or_rejected(tmp_path, caplog):
    table = make_csv([*PAIRS[:2], ("Deutsch", "English"), *PAIRS[2:]])
    assert read_corpus(tmp_path, "a.csv", table) == PAIRS[2:]
    assert "2 of the 4 records" in caplog.text
    with pytest.raises(UserError, match="but line 1 like a sentence pair"):
        read_corpus(tmp_path, "a.csv", table, "de,en")


@pytest.mark.parametrize(
    "rows",
    [
        [("src", "tgt"), ("en-GB", "de-AT"), *SWAPPED],
        [("German", "English"), *PAIRS * 10, ("French", "English"), *FRENCH],
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_second_header_is_rejected(tmp_path, name, rows):
    with pytest.raises(UserError, match="a second header"):
        read_corpus(tmp_path, name, WRITERS[name](rows))


@pytest.mark.parametrize("columns", ["", "de,en"])
@pytest.mark.parametrize(
    "header",
    [
        ("Source (EN)", "Target (DE)"),
        ("source_en", "target_de"),
        ("translation.en", "translation.de"),
        ("English (en)", "German [de]"),
        ("British English", "Deutsch"),
        ("English (draft)", "German (approved)"),
        ("EN (US) (old)", "Deutsch [geprüft]"),
        ("Source: en", "Target: de"),
        ("English:", "German:"),
    ],
    ids=str,
)
def test_header_with_languages_overrides_roles_and_data_columns(tmp_path, header, columns):
    assert read_corpus(tmp_path, "a.csv", make_csv([header, *SWAPPED]), columns) == PAIRS


def test_columns_named_by_language_ignore_the_original_direction(read_rows):
    assert read_rows([("lp", "de", "en"), *label_rows(PAIRS, "en-de")]) == PAIRS


def test_label_that_contradicts_the_header_is_rejected(read_rows):
    with pytest.raises(UserError, match="the row's labels"):
        read_rows([("lp", "source_de", "target_en"), *label_rows(SWAPPED, "en-de")])


def test_language_label_without_a_side_is_rejected(read_rows):
    with pytest.raises(UserError, match="rename 'lang' to source_lang or target_lang"):
        read_rows([("lang", "source", "target"), *label_rows(SWAPPED, "en")])


def test_data_columns_can_name_the_label_columns(tmp_path):
    table = make_csv(label_rows(SWAPPED, "en", "de"))
    assert read_corpus(tmp_path, "a.csv", table, "source_lang,target_lang,source,target") == PAIRS


@pytest.mark.parametrize("header", [[], [("src_lang", "tgt_lang", "input", "output")]])
def test_labels_that_contradict_data_columns_are_rejected(tmp_path, header):
    table = make_csv(header + label_rows(FRENCH, "fr", "en") + label_rows(PAIRS, "de", "en"))
    with pytest.raises(UserError, match=r"the row's labels \('fr', 'en'\)"):
        read_corpus(tmp_path, "a.csv", table, "a,b,de,en")


@pytest.mark.parametrize("header", [("id", "text"), ("Nummer", "Satz")])
@pytest.mark.parametrize("columns", ["", "de,en", "en,de"])
def test_id_column_with_one_language_is_rejected_without_suggesting_data_columns(
    tmp_path, header, columns
):
    table = make_csv([header, *((index, english) for index, (_, english) in enumerate(PAIRS))])
    with pytest.raises(UserError, match=r"header|holds numbers") as error_info:
        read_corpus(tmp_path, "a.csv", table, columns)
    assert "columns=" not in str(error_info.value)


def test_header_without_languages_is_not_a_pair(tmp_path):
    table = make_csv([("text", "translation"), *SWAPPED])
    assert read_corpus(tmp_path, "a.csv", table, "en,de") == PAIRS
