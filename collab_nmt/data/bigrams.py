"""Counts the pairs of adjacent tokens in a corpus."""

import math

import numpy as np
from jaxtyping import Int

from collab_nmt.sequences import BOS, EOS, BigramCounts

_MAX_SAMPLE_SIZE = 2**24
_MIN_COUNT = 2  # An export has the counts, and single pairs could reconstruct a unique string.


def count_bigrams(
    tokens: Int[np.ndarray, " tokens"], earlier_counts: BigramCounts | None = None
) -> BigramCounts:
    """The pairs that occur more than once, in sentences that each end with EOS.

    BOS precedes each sentence. Of a large corpus, it counts evenly spaced pairs. Any
    `earlier_counts` are added.
    """
    indices = np.arange(0, len(tokens), math.ceil(len(tokens) / _MAX_SAMPLE_SIZE))
    previous = np.where(tokens[indices - 1] == EOS, BOS, tokens[indices - 1])
    keys, counts = np.unique(_pack_pairs(previous, tokens[indices]), return_counts=True)
    if earlier_counts is not None:
        *earlier_pairs, added_counts = earlier_counts.T
        all_keys = np.concatenate([keys, _pack_pairs(*earlier_pairs)])
        keys, inverse = np.unique(all_keys, return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([counts, added_counts])).astype(np.int64)
    return np.column_stack([*divmod(keys, 2**32), counts])[counts >= _MIN_COUNT].astype(np.int32)


def _pack_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) * 2**32 + second
