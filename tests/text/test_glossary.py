import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_nmt import UserError
from collab_nmt.data.glossary import load_glossary
from collab_nmt.text.glossary import Glossary
from collab_nmt.text.spans import parse_template

PHRASES = st.lists(st.sampled_from(["a", "b", "ab", ".", "*", "("]), min_size=1).map(" ".join)


def replace_terms(glossary, text):
    return parse_template(text, glossary).render()


@given(st.lists(PHRASES, min_size=1, unique=True), PHRASES)
def test_matches_equal_those_of_a_regular_expression(terms, text):
    translations = {term: f"T{index}" for index, term in enumerate(terms)}
    alternatives = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    expected = re.sub(rf"(?<!\S)({alternatives})(?!\S)", lambda x: translations[x[0]], text)
    assert replace_terms(Glossary(translations.items()), text) == expected


@pytest.mark.parametrize(
    ("terms", "text", "expected"),
    [
        ({"dog": "X"}, "Dog, DOG, dogs, hotdog", "X, X, dogs, hotdog"),
        ({"US": "X", "Apple": "Y"}, "us US apple APPLE", "us X apple Y"),
        ({"essen": "X", "Essen": "Y"}, "Essen essen", "Y X"),
        ({"Straße": "X", "Cafe\u0301": "Y"}, "STRASSE Café", "X Y"),
        ({"Windows 11": "X"}, "Windows  11, Windows 11.5", "X, Windows 11.5"),
        ({"狗": "X", "テスト": "Y"}, "小狗のテスト、コンテスト", "小XのY、コンテスト"),
        ({"कम": "X"}, "कमी कम", "कमी X"),
        ({"b": "X", "": "Y", "c": " "}, "<b>b</b> b.example.com c", "<b>X</b> b.example.com c"),
    ],
)
def test_terms_match_whole_words(terms, text, expected):
    assert replace_terms(Glossary(terms.items()), text) == expected


def test_first_of_two_translations_is_used_with_a_warning(caplog):
    assert replace_terms(Glossary([("a", "X"), ("a", "Y")]), "a") == "X"
    assert "such as 'a'" in caplog.text


def test_overlong_term_is_rejected():
    with pytest.raises(UserError, match="over 100 words"):
        Glossary([("a " * 101, "X")])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.tsv", "Hund\thound\nKatze\tfeline\n"),
        ("my,terms.csv", "Terms\n\nEN;DE;note\nhound;Hund;x\n;;\nfeline;Katze;y\n"),
        ("terms.csv", "\ufeffsource,target\r\nHund,hound\r\nKatze,feline\r\n"),
        ("terms.csv", "term,translation\nHund,hound\nKatze,feline\n"),
        ("terms.jsonl", '{"en": "hound", "de": "Hund"}\n{"en": "feline", "de": "Katze"}\n'),
    ],
)
def test_glossary_files_give_the_same_terms(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    glossary = load_glossary(tmp_path / name, ("de", "en"))
    assert replace_terms(glossary, "Hund Katze term source") == "hound feline term source"


def test_file_is_read_again_only_after_a_change(tmp_path):
    path = tmp_path / "terms.tsv"
    path.write_text("Hund\thound\n")
    assert load_glossary(path, ("de", "en")) is load_glossary(path, ("de", "en"))
    path.write_text("Hund\tcanine\n")
    assert replace_terms(load_glossary(path, ("de", "en")), "Hund") == "canine"


def test_file_with_an_empty_column_is_rejected(tmp_path):
    (tmp_path / "terms.csv").write_text("de,en\nHund,\nKatze,\n")
    with pytest.raises(UserError, match="no row with both"):
        load_glossary(tmp_path / "terms.csv", ("de", "en"))
