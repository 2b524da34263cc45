"""Mask-Predict and easy-first search: parallel iterations over a target of known length."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from collab_nmt.config import DecodeConfig
from collab_nmt.model.attention import AttentionMask
from collab_nmt.model.output_projection import DecoderOutput
from collab_nmt.model.segment_ops import TokenMask, make_content_mask, rank_in_segment
from collab_nmt.sequences import MASK, PackedSequences

type Confidence = Float[Array, "rows length"]


class MaskPredictState(NamedTuple):
    output: DecoderOutput
    confidence: Confidence


class EasyFirstState(NamedTuple):
    iteration: Int[Array, ""]
    output: DecoderOutput
    is_active: Bool[Array, " sentences"]


def mask_predict(
    predict: Callable[[PackedSequences, TokenMask], DecoderOutput],
    sequences: PackedSequences,
    sentence_count: int,
    options: DecodeConfig,
) -> DecoderOutput:
    """Iteration t of T, from 0, masks and predicts the floor(N (1 - t/T)) least confident tokens.

    A sentence's candidates are consecutive rows. After the first iteration, all but its best
    `options.refined_lengths` are dropped, and have log-probabilities of -inf.
    """
    iterations = options.iterations or 1

    def run_iteration(
        sequences: PackedSequences, iteration: Int[Array, ""] | int, state: MaskPredictState
    ) -> MaskPredictState:
        content_mask = make_content_mask(sequences)
        lengths = content_mask.sum(axis=1, keepdims=True)
        remask_count = lengths * (iterations - iteration) // iterations
        ranks = rank_in_segment(sequences, content_mask, state.confidence)
        is_masked = content_mask & (ranks < remask_count)
        tokens = jnp.where(is_masked, MASK, state.output.tokens)
        output = predict(sequences._replace(tokens=tokens), is_masked)
        confidence = output.log_probs
        if options.doubt_neighbours:
            confidence = _penalize_adjacent_tokens(output, is_masked)
        return _update_where(is_masked, MaskPredictState(output, confidence), state)

    zeros = jnp.zeros(sequences.tokens.shape)
    state = MaskPredictState(DecoderOutput(sequences.tokens, zeros), zeros)
    candidate_count = len(sequences.tokens) // sentence_count
    if iterations == 1 or not 0 < options.refined_lengths < candidate_count:
        return jax.lax.fori_loop(0, iterations, partial(run_iteration, sequences), state).output

    state = run_iteration(sequences, 0, state)
    scores = compute_mean_log_prob(state.output, make_content_mask(sequences))
    _, best_indices = jax.lax.top_k(scores.reshape(sentence_count, -1), options.refined_lengths)
    rows = (best_indices + candidate_count * jnp.arange(sentence_count)[:, None]).ravel()
    kept_sequences, kept_state = jax.tree.map(lambda x: x[rows], (sequences, state))
    refined = jax.lax.fori_loop(1, iterations, partial(run_iteration, kept_sequences), kept_state)
    dropped = state.output._replace(log_probs=jnp.full_like(zeros, -jnp.inf))
    return jax.tree.map(lambda x, update: x.at[rows].set(update), dropped, refined.output)


def _penalize_adjacent_tokens(output: DecoderOutput, update_mask: TokenMask) -> Confidence:
    """Lowers the confidence of tokens next to a more probable token from the same iteration.

    Such tokens were predicted independently, so they may conflict. A token's log-probability is
    added once more for each more probable neighbor. If it repeats one, its confidence is -inf.
    """
    confidence = output.log_probs
    for shift in (-1, 1):  # A row's last position is never updated, so nothing wraps around.
        neighbor_tokens, neighbor_log_probs, is_neighbor_updated = (
            jnp.roll(x, shift, axis=1) for x in (*output, update_mask)
        )
        is_penalized = is_neighbor_updated & (neighbor_log_probs > output.log_probs)
        penalty = jnp.where(neighbor_tokens == output.tokens, -jnp.inf, output.log_probs)
        confidence += jnp.where(is_penalized, penalty, 0)
    return confidence


def easy_first(
    predict: Callable[[PackedSequences, AttentionMask, TokenMask], DecoderOutput],
    sequences: PackedSequences,
    sentence_count: int,
    iterations: int,
) -> DecoderOutput:
    """Predicts all tokens without context, then repeatedly from the more confident tokens.

    The first iteration fixes the order of confidence. A sentence's candidates are consecutive
    rows, and it stops when an iteration leaves its best candidate unchanged.
    """
    content_mask, (row_count, row_length) = make_content_mask(sequences), sequences.tokens.shape

    def select_best_tokens(output: DecoderOutput) -> Int[Array, "sentences length"]:
        scores = compute_mean_log_prob(output, content_mask).reshape(sentence_count, -1)
        best_indices = scores.argmax(axis=1)
        tokens = output.tokens.reshape(sentence_count, -1, row_length)
        return tokens[jnp.arange(sentence_count), best_indices]

    def update_tokens(
        output: DecoderOutput, context_mask: AttentionMask, update_mask: TokenMask
    ) -> DecoderOutput:
        predicted = predict(sequences._replace(tokens=output.tokens), context_mask, update_mask)
        return _update_where(update_mask, predicted, output)

    empty_context_mask = jnp.zeros((1, row_length, row_length), bool)
    initial_output = DecoderOutput(sequences.tokens, jnp.zeros(sequences.tokens.shape))
    first_output = update_tokens(initial_output, empty_context_mask, content_mask)
    ranks = rank_in_segment(sequences, content_mask, -first_output.log_probs)

    def run_iteration(state: EasyFirstState) -> EasyFirstState:
        is_row_active = jnp.repeat(state.is_active, row_count // sentence_count)
        update_mask = content_mask & is_row_active[:, None]
        output = update_tokens(state.output, ranks[:, None] < ranks[:, :, None], update_mask)
        is_changed = select_best_tokens(output) != select_best_tokens(state.output)
        is_active = jnp.any(is_changed, axis=1)
        return EasyFirstState(state.iteration + 1, output, is_active)

    return jax.lax.while_loop(
        lambda state: (state.iteration < iterations) & state.is_active.any(),
        run_iteration,
        EasyFirstState(jnp.int32(1), first_output, jnp.ones(sentence_count, bool)),
    ).output


def compute_mean_log_prob(output: DecoderOutput, mask: TokenMask) -> Float[Array, " rows"]:
    """Each row's mean over the positions in `mask`, or 0 if there are none."""
    return jnp.sum(output.log_probs, axis=1, where=mask) / jnp.maximum(mask.sum(axis=1), 1)


def _update_where[Tree](mask: TokenMask, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.where(mask, *leaves), new, old)
