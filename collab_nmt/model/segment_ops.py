"""Masks and reductions over packed sequences. A segment is one sentence of a row."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from collab_nmt.model.attention import AttentionMask
from collab_nmt.sequences import EOS, PAD, PackedSequences

type TokenMask = Bool[Array, "rows length"]
type TokenIds = Int[Array, "rows length"]


def make_segment_mask(queries: PackedSequences, keys: PackedSequences) -> AttentionMask:
    """True where the query and the key have the same segment id."""
    return queries.segment_ids[:, :, None] == keys.segment_ids[:, None, :]


def make_content_mask(sequences: PackedSequences) -> TokenMask:
    """True at the positions that hold neither padding nor EOS."""
    return (sequences.segment_ids > 0) & (sequences.tokens != EOS)


def make_successor_mask(sequences: PackedSequences) -> TokenMask:
    """True at the positions that another of the same sentence follows."""
    return jnp.roll(sequences.positions, -1, axis=1) > 0


def make_segment_one_hot(
    sequences: PackedSequences, mask: TokenMask, sentence_count: int
) -> Bool[Array, "rows sentences length"]:
    """For each sentence, its positions that are in `mask`."""
    segment_ids = jnp.arange(1, sentence_count + 1)
    return (sequences.segment_ids[:, None] == segment_ids[:, None]) & mask[:, None]


def mean_pool(
    states: Float[Array, "rows length dim"], one_hot: Bool[Array, "rows sentences length"]
) -> Float[Array, "rows sentences dim"]:
    """Each sentence's mean state over its positions in `one_hot`, or 0 if it has none."""
    return one_hot / jnp.maximum(one_hot.sum(-1, keepdims=True), 1) @ states


def count_per_segment(sequences: PackedSequences, mask: TokenMask) -> Int[Array, "rows length"]:
    """At each position, the number of positions of its sentence that are in `mask`."""
    return jnp.sum(make_segment_mask(sequences, sequences) & mask[:, None], axis=-1)


def rank_in_segment(
    sequences: PackedSequences, mask: TokenMask, scores: Shaped[Array, "rows length"]
) -> Int[Array, "rows length"]:
    """At each position, the number of its sentence's positions in `mask` with a lower score.

    Of two equal scores, the one at the earlier position counts as lower.
    """
    query_scores, key_scores = scores[:, :, None], scores[:, None]
    is_earlier = sequences.positions[:, None] < sequences.positions[:, :, None]
    is_lower = (key_scores < query_scores) | ((key_scores == query_scores) & is_earlier)
    return jnp.sum(make_segment_mask(sequences, sequences) & mask[:, None] & is_lower, axis=-1)


def make_sequences(
    lengths: Int[Array, " rows"], row_length: int, tokens: TokenIds | int
) -> PackedSequences:
    """One sentence per row: the first `lengths` of `tokens`, then EOS, then padding."""
    positions, eos_position = jnp.arange(row_length), lengths[:, None]
    segment_ids = (positions <= eos_position).astype(jnp.int32)
    padded = jnp.select([positions < eos_position, positions == eos_position], [tokens, EOS], PAD)
    return PackedSequences(padded, segment_ids, positions * segment_ids)
