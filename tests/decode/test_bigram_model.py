"""Bigram counts and scores against plain loops."""

import collections
import itertools
import math

import numpy as np
import pytest

from collab_nmt.data import bigrams
from collab_nmt.data.indexed_dataset import flatten_sequences
from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.sequences import BOS, EOS

VOCAB_SIZE = 20
RNG = np.random.default_rng(0)
SENTENCES = [RNG.integers(5, VOCAB_SIZE - 1, RNG.integers(1, 9)).tolist() for _ in range(60)]


def count_sentences(sentences, earlier_counts=None):
    return bigrams.count_bigrams(flatten_sequences(sentences).tokens.astype("<u2"), earlier_counts)


def to_dict(table):
    return {(previous, token): count for previous, token, count in table.tolist()}


def test_counts_equal_a_loop_without_the_pairs_that_occur_once():
    pairs = (pair for tokens in SENTENCES for pair in itertools.pairwise([BOS, *tokens, EOS]))
    counts = collections.Counter(pairs)
    assert 1 in counts.values()
    assert to_dict(count_sentences(SENTENCES)) == {x: n for x, n in counts.items() if n > 1}


def test_earlier_counts_are_added():
    counts = count_sentences([[5, 7]], count_sentences([[5, 6]] * 2))
    assert to_dict(counts) == {(BOS, 5): 3, (5, 6): 2, (6, EOS): 2}


def test_large_corpus_is_sampled_over_its_whole_length(monkeypatch):
    monkeypatch.setattr(bigrams, "_MAX_SAMPLE_SIZE", 150)
    counts = to_dict(count_sentences([[5, 6]] * 100 + [[7, 8]] * 100))
    assert sum(counts.values()) == 150
    assert counts[5, 6] == counts[7, 8] == 25


@pytest.mark.parametrize("sentences", [SENTENCES, [[5]]], ids=["corpus", "no pairs"])
def test_scores_equal_the_smoothed_mutual_information(sentences):
    table = count_sentences(sentences)
    counts, vocab = to_dict(table), range(VOCAB_SIZE)
    unigrams = np.array([1 + sum(counts.get((x, token), 0) for x in vocab) for token in vocab])
    unigrams = unigrams / unigrams.sum()
    scores = BigramModel.from_counts(table, VOCAB_SIZE).score_pairs(*np.indices((VOCAB_SIZE,) * 2))
    for previous in vocab:
        row = np.array([counts.get((previous, token), 0) for token in vocab])
        weight = np.count_nonzero(row) + 1
        probabilities = (row + weight * unigrams) / (row.sum() + weight)
        assert math.isclose(probabilities.sum(), 1)
        np.testing.assert_allclose(scores[previous], np.log(probabilities / unigrams), atol=1e-5)
