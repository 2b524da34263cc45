"""The shortlist's tables against counts from plain loops."""

import collections

import numpy as np
import pytest

from collab_nmt.data import shortlist
from collab_nmt.data.indexed_dataset import SIDES, IndexedDataset, TokenArray, flatten_sequences
from collab_nmt.sequences import EOS, NUM_SPECIAL_TOKENS, PAD

VOCAB_SIZE = 80
WHITESPACE_MASK = np.arange(VOCAB_SIZE) == 78


def make_pairs(seed, first_token=NUM_SPECIAL_TOKENS, stop_token=VOCAB_SIZE - 1):
    rng = np.random.default_rng(seed)
    return [
        [rng.integers(first_token, stop_token, rng.integers(1, 9)).tolist() for _ in SIDES]
        for _ in range(150)
    ]


def build(directory, pairs, parent=None):
    directory.mkdir(exist_ok=True)
    for side, sentences in zip(SIDES, zip(*pairs, strict=True), strict=True):
        TokenArray.append(directory / side, flatten_sequences(sentences), "<u2")
    return shortlist.build_shortlist(IndexedDataset.load(directory, "<u2"), WHITESPACE_MASK, parent)


def rank_tokens(sentences, min_count):
    counts = collections.Counter(token for tokens in sentences for token in {*tokens, EOS})
    return sorted((x for x in counts if counts[x] >= min_count), key=lambda x: (-counts[x], x))


@pytest.mark.parametrize("stride", [1, 2])
def test_tables_equal_a_loop(tmp_path, monkeypatch, stride):
    pairs = make_pairs(0)
    token_count = sum(len(source) + 1 for source, _ in pairs)
    monkeypatch.setattr(shortlist, "_MAX_SAMPLE_SIZE", token_count // stride + 1)
    frequent, translations = build(tmp_path, pairs)
    sample = pairs[::stride]
    most_frequent = rank_tokens([target for _, target in sample], 1)[: VOCAB_SIZE // 8]
    assert frequent.tolist() == sorted({*range(NUM_SPECIAL_TOKENS), 78, *most_frequent})
    assert not translations[PAD].any()
    for token in range(NUM_SPECIAL_TOKENS, VOCAB_SIZE):
        ranking = rank_tokens([target for source, target in sample if token in source], 2)
        expected = [x for x in dict.fromkeys([token, *ranking]) if x not in frequent]
        assert translations[token].tolist() == [*expected, *[PAD] * 16][:16]


def test_fine_tuning_keeps_the_parents_best_translations_and_adds_its_own(tmp_path):
    parent = build(tmp_path / "parent", make_pairs(0, stop_token=40))
    pairs = [([30], list(range(50, 59)))] * 3 + [([20], [70, 71])] * 2
    child = build(tmp_path / "child", pairs, parent)
    assert set(child.frequent_tokens) == {*parent.frequent_tokens, *range(50, 59)}
    assert {70, 71, *parent.translations[20, :8]} <= set(child.translations[20])
    assert child.translations[21].tolist() == parent.translations[21].tolist()
