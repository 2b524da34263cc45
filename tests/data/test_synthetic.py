import itertools

import pytest

from collab_nmt.data.sources import synthetic


@pytest.fixture(scope="module")
def splits():
    """For each split, the correct translations of each German sentence."""
    return {name: dict(synthetic.generate_sentences(name)) for name in synthetic.SPLIT_SIZES}


def test_splits_are_disjoint(splits):
    for first, second in itertools.combinations(splits.values(), 2):
        assert first.keys().isdisjoint(second)


def test_some_sentences_have_several_translations(splits):
    assert any(len(translations) > 1 for translations in splits["test"].values())


def test_german_noun_phrases_agree_in_gender_and_case(splits):
    text = " ".join(splits["train"]).lower()
    for phrase in ("ein kleiner hund", "einen alten apfel", "das alte ei"):
        assert f" {phrase} " in text
    for phrase in ("der katze", "den hund sieht", "ein ball"):
        assert f" {phrase} " not in text
