"""Builds a vocabulary shortlist from the tokens that occur together in the training pairs."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from collab_nmt.data.indexed_dataset import IndexedDataset, TokenArray
from collab_nmt.sequences import NUM_SPECIAL_TOKENS, PAD, Shortlist

TRANSLATION_COUNT = 16
"""The entries for each source token. One of them is that token, so that names can be copied."""
_FREQUENT_FRACTION = 1 / 8  # Of the vocabulary.
_MAX_SAMPLE_SIZE = 2**24  # In source tokens.
_MAX_PAIRS_PER_TOKEN = 2000
_MIN_COUNT = 2  # An export has the table, and single occurrences could reveal a unique sentence.


def build_shortlist(
    dataset: IndexedDataset,
    whitespace_mask: Bool[np.ndarray, " vocab"],
    parent: Shortlist | None = None,
) -> Shortlist:
    """The most frequent target tokens and, of the others, those that accompany each source token.

    Special and whitespace tokens count as frequent. A fine-tuned model keeps the frequent tokens of
    its `parent`, and half of its translations.
    """
    vocab_size = len(whitespace_mask)
    stride = math.ceil(len(dataset.source.tokens) / _MAX_SAMPLE_SIZE)
    pair_indices = np.arange(0, len(dataset.source), stride)
    source, target = (
        _list_occurrences(side, pair_indices, vocab_size)
        for side in (dataset.source, dataset.target)
    )
    is_rare = ~whitespace_mask & (np.arange(vocab_size) >= NUM_SPECIAL_TOKENS)
    is_rare[_rank_by_count(target[1], 1)[: int(vocab_size * _FREQUENT_FRACTION)]] = False
    if parent:
        is_rare[parent.frequent_tokens] = False
    translations = np.full((vocab_size, TRANSLATION_COUNT), PAD, np.int32)
    rankings = _rank_translations(source, target[:, is_rare[target[1]]], vocab_size)
    for token, ranking in enumerate(rankings):
        inherited = parent.translations[token].tolist() if parent else []
        candidates = [token, *inherited[: TRANSLATION_COUNT // 2], *ranking, *inherited]
        selected = [x for x in dict.fromkeys(candidates) if is_rare[x]][:TRANSLATION_COUNT]
        translations[token, : len(selected)] = selected
    return Shortlist(np.flatnonzero(~is_rare).astype(np.int32), translations)


def _list_occurrences(
    side: TokenArray, pair_indices: Int[np.ndarray, " pairs"], vocab_size: int
) -> Int[np.ndarray, "2 occurrences"]:
    """The sorted and distinct (pair index, token) of the sentences at `pair_indices`."""
    lengths = side.lengths[pair_indices]
    tokens = side.tokens[_concatenate_ranges(side.starts[pair_indices], lengths)]
    return np.stack(
        np.divmod(np.unique(pair_indices.repeat(lengths) * vocab_size + tokens), vocab_size)
    )


def _rank_by_count(
    tokens: Int[np.ndarray, " occurrences"], min_count: int
) -> Int[np.ndarray, " tokens"]:
    tokens, counts = np.unique_counts(tokens)
    order = np.lexsort((tokens, -counts))
    return tokens[order[counts[order] >= min_count]]


def _rank_translations(
    source: Int[np.ndarray, "2 sources"], target: Int[np.ndarray, "2 targets"], vocab_size: int
) -> Iterator[list[int]]:
    """For each source token, the target tokens that are in most of its pairs."""
    (source_pairs, source_tokens), (target_pairs, target_tokens) = source, target
    ends = np.cumsum(np.bincount(source_tokens, minlength=vocab_size))
    for pairs in np.split(source_pairs[np.argsort(source_tokens, stable=True)], ends[:-1]):
        sample = pairs[:: len(pairs) // _MAX_PAIRS_PER_TOKEN + 1]
        starts, stops = target_pairs.searchsorted(sample), target_pairs.searchsorted(sample + 1)
        tokens = target_tokens[_concatenate_ranges(starts, stops - starts)]
        yield _rank_by_count(tokens, _MIN_COUNT)[:TRANSLATION_COUNT].tolist()


def _concatenate_ranges(
    starts: Int[np.ndarray, " ranges"], lengths: Int[np.ndarray, " ranges"]
) -> Int[np.ndarray, " indices"]:
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
