"""Selects the target tokens for mutual learning: DCMCL Table IX, and `objective.gate_nar`."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from collab_nmt.config.schema import Selection
from collab_nmt.model.segment_ops import TokenMask, count_per_segment, rank_in_segment
from collab_nmt.model.transformer import DecoderInputs
from collab_nmt.sequences import PackedSequences

type TokenScores = Float[Array, "rows length"]


def select_half(target: PackedSequences, loss_mask: TokenMask, sort_keys: TokenScores) -> TokenMask:
    """The half of each sentence's tokens in `loss_mask`, rounded up, with the lowest keys."""
    ranks = rank_in_segment(target, loss_mask, sort_keys)
    return loss_mask & (2 * ranks < count_per_segment(target, loss_mask))


def select_by_confidence(
    rule: Selection,
    target: PackedSequences,
    loss_mask: TokenMask,
    ar_confidence: TokenScores,
    nar_confidence: TokenScores,
) -> TokenMask:
    """The half of the tokens that `rule` selects by the two decoders' confidences.

    A confidence is a decoder's probability, or log-probability, of the target token. `rule` asks
    for high or low confidence in both decoders ("inter", intersection) or in either ("union").
    """
    low = jnp.minimum(ar_confidence, nar_confidence)
    high = jnp.maximum(ar_confidence, nar_confidence)
    sort_keys = {"high-inter": -low, "high-union": -high, "low-inter": high, "low-union": low}
    return select_half(target, loss_mask, sort_keys[rule])


def is_next_token_visible(
    inputs: DecoderInputs, target: PackedSequences, alignment: Int[Array, "rows target"]
) -> TokenMask:
    """The target tokens whose aligned NAR position attends to the following target token.

    AR never attends to that token, and often predicts it one position early. A student that
    imitates AR there learns to repeat its neighbor.
    """
    tokens = jnp.asarray(inputs.sequences.tokens if inputs.context is None else inputs.context)
    rows, queries, keys = jnp.arange(len(tokens))[:, None], alignment[:, :-1], alignment[:, 1:]
    attends = jnp.asarray(inputs.mask)[rows, queries, keys]
    return jnp.pad(attends & (tokens[rows, keys] == target.tokens[:, 1:]), ((0, 0), (0, 1)))
