import re

import pytest

from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.placeholders import build_lexicon, make_placeholder_pairs
from collab_nmt.data.sources import synthetic
from tests.support.runs import prepare_corpus

PAIRS = list(synthetic.generate_pairs("train", "de", "en"))[:1000]
PLACEHOLDER = re.compile("[\x01-\x06]")


def test_lexicon_links_words_with_their_translations():
    lexicon = build_lexicon(PAIRS)
    expected = {"hund": "dog", "katzen": "cats", "gestern": "yesterday", "zwei": "two"}
    assert {word: lexicon[word].translation for word in expected} == expected


def test_both_sides_of_a_copy_have_the_same_placeholders():
    copies = list(make_placeholder_pairs(PAIRS, build_lexicon(PAIRS), 0.3))
    assert len(copies) == pytest.approx(300, abs=50)
    for source, target in copies:
        assert sorted(PLACEHOLDER.findall(source)) == sorted(PLACEHOLDER.findall(target)) != []
    assert len(set(PLACEHOLDER.findall("".join(source for source, _ in copies)))) == 6


def test_spans_are_masked_without_a_lexicon():
    ((source, target),) = make_placeholder_pairs([("Sieh www.a.de an", "See www.a.de")], {}, 1)
    (placeholder,) = PLACEHOLDER.findall(source)
    assert (source, target) == (f"Sieh {placeholder} an", f"See {placeholder}")


def test_prepared_data_has_every_pair_and_the_copies(tmp_path):
    data = prepare_corpus(tmp_path, PAIRS, {"data.placeholder_share": 0.2})
    sides = (map(data.load_tokenizer().decode, side) for side in data.load_dataset()[:2])
    copies = make_placeholder_pairs(PAIRS, build_lexicon(PAIRS), 0.2)
    assert list(zip(*sides, strict=True)) == [*PAIRS, *copies]


@pytest.mark.parametrize(
    ("recipe", "expected"), [("multi30k", 0.1), ("wmt14", 0), ("dmcl_roen", 0)]
)
def test_only_the_papers_recipes_add_no_copies(recipe, expected):
    assert load_recipe(recipe).data.placeholder_share == expected
