"""A bigram model of the target language, as a table that a compiled search can read."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from collab_nmt.sequences import AnyArray, BigramCounts

_PADDING_KEY = 2**32 - 1


class BigramModel(NamedTuple):
    """The pointwise mutual information of adjacent tokens: log P(token | previous) / P(token).

    P(token | previous) has Witten-Bell smoothing. The decoder has already scored the token itself,
    so the ratio adds only how well it follows its predecessor.
    """

    keys: UInt32[AnyArray, " bigrams"]
    """Sorted, and padded to a power of two, so that models share compiled searches."""
    scores: Float[AnyArray, " bigrams"]
    backoff_scores: Float[AnyArray, " vocab"]
    """For each previous token, the score of any pair that is not in `keys`."""

    @classmethod
    def from_counts(cls, table: BigramCounts, vocab_size: int) -> BigramModel:
        previous, tokens, counts = table.T
        token_counts = np.bincount(tokens, counts, vocab_size) + 1
        type_counts = np.bincount(previous, minlength=vocab_size) + 1
        totals = np.bincount(previous, counts, vocab_size) + type_counts
        ratios = counts * token_counts.sum() / token_counts[tokens] + type_counts[previous]
        keys, scores = _make_keys(previous, tokens, vocab_size), np.log(ratios / totals[previous])
        order, padding = np.argsort(keys), (0, 2 ** len(keys).bit_length() - len(keys))
        return cls(
            np.pad(keys[order], padding, constant_values=_PADDING_KEY),
            np.pad(scores[order], padding).astype(np.float32),
            np.log(type_counts / totals).astype(np.float32),
        )

    def score_pairs(
        self, previous: Int[Array, "*#shape"], tokens: Int[Array, "*#shape"]
    ) -> Float[Array, "*shape"]:
        keys, scores, backoff_scores = map(jnp.asarray, self)
        queries = _make_keys(previous, tokens, len(backoff_scores))
        indices = jnp.searchsorted(keys, queries)
        return jnp.where(keys[indices] == queries, scores[indices], backoff_scores[previous])


def _make_keys(previous: AnyArray, tokens: AnyArray, vocab_size: int) -> UInt32[AnyArray, ...]:
    """Above 65,536 tokens the keys wrap around, so that a few pairs share a score."""
    return previous.astype(np.uint32) * np.uint32(vocab_size) + tokens.astype(np.uint32)
