"""The length-ratio and untranslated-copy filters."""

import logging

import pytest

from collab_nmt import UserError
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.sampling import is_untranslated
from tests.support.corpora import SYNTHETIC_PAIRS
from tests.support.runs import prepare_corpus

CLEAN_PAIRS = SYNTHETIC_PAIRS[:40]
# As between English and Chinese on a small vocabulary, one side has many times the tokens.
LONG_SOURCE_PAIRS = [
    (f"{' '.join([source] * 3)} {index}", f"好{index}")
    for index, (source, _) in enumerate(CLEAN_PAIRS)
]
COPIES = [(f"Der Zug {index} fährt heute nicht.",) * 2 for index in range(200)]


def count_pairs(*arguments):
    return prepare_corpus(*arguments).read_manifest()["pairs"]


def test_max_ratio_is_relative_to_the_median_ratio(tmp_path):
    pairs = [*LONG_SOURCE_PAIRS, ("kurz", "好 " * 10)]
    counts = count_pairs(tmp_path, pairs, {"data.max_ratio": 2.5, "model.max_length": 256})
    assert (counts["kept"], counts["mismatched"]) == (40, 1)


def test_fixed_ratio_ignores_the_corpus_median(tmp_path):
    overrides = {"data.max_ratio": 2.5, "data.relative_ratio": False, "model.max_length": 256}
    assert (
        count_pairs(tmp_path, [*LONG_SOURCE_PAIRS, CLEAN_PAIRS[0]], overrides)["mismatched"] == 40
    )


def test_copies_are_filtered_and_counted(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        counts = count_pairs(tmp_path, [*CLEAN_PAIRS, *COPIES[:3], ("Anna Berg", "Anna Berg")])
    assert counts["kept"] == 41
    assert "3 untranslated copies" in caplog.text


def test_copies_are_kept_without_filter_copies(tmp_path):
    counts = count_pairs(tmp_path, CLEAN_PAIRS + COPIES[:3], {"data.filter_copies": False})
    assert counts["kept"] == 43


def test_copies_are_not_sampled_for_validation(tmp_path):
    data = prepare_corpus(tmp_path, CLEAN_PAIRS + COPIES, {"data.valid": ""})
    assert set(zip(*data.read_held_out("valid"), strict=True)) < set(CLEAN_PAIRS)


def test_corpus_of_copies_is_rejected_with_the_setting(tmp_path):
    with pytest.raises(UserError, match=r"data\.filter_copies"):
        prepare_corpus(tmp_path, COPIES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Bitte die Tür schließen.", True),
        ("请在离开之前关好门窗。", True),
        ("Ludwig van Beethoven", False),
        ("东京大学", False),
        ("+49 30 12 34 56 78", False),
    ],
)
def test_short_names_and_numbers_are_not_untranslated(text, expected):
    assert is_untranslated(text, text) is expected


@pytest.mark.parametrize(
    "recipe", ["iwslt14", "iwslt15", "wmt14", "wmt16", "wmt21", "dmcl_ende", "dmcl_roen"]
)
def test_paper_recipes_keep_their_published_filters(recipe):
    data = load_recipe(recipe).data
    assert (data.relative_ratio, data.filter_copies) == (False, False)
