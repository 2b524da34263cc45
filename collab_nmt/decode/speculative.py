"""Speculative greedy search: AR verifies a draft of several tokens in each step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from collab_nmt.decode.beam import mask_disallowed_tokens
from collab_nmt.decode.hypotheses import Hypotheses, apply_length_penalty
from collab_nmt.model.output_projection import WhitespaceMask, top_k
from collab_nmt.sequences import BOS, EOS

type VerifyFn = Callable[
    [Int[Array, "rows window"], Int[Array, " rows"], PyTree],
    tuple[Float[Array, "rows window vocab"], PyTree],
]
"""(input tokens, the position of the first, cache) -> (the logits after each token, cache)"""


class Drafter(NamedTuple):
    """Proposes continuations. The first axis of every array in its state is the row."""

    initial_state: PyTree
    accept_token: Callable[[PyTree, Int[Array, " rows"]], PyTree]
    """(state, each row's next output token) -> state"""
    draft_tokens: Callable[[PyTree, int], Int[Array, "rows count"]]
    """(state, count) -> the `count` tokens that probably follow"""


class SpeculativeState(NamedTuple):
    tokens: Int[Array, "rows length"]
    token_counts: Int[Array, " rows"]
    log_probs: Float[Array, " rows"]
    step_counts: Int[Array, " rows"]
    done: Bool[Array, " rows"]
    cache: PyTree
    drafter_state: PyTree


def speculative_search(
    verify_fn: VerifyFn,
    cache: PyTree,
    drafter: Drafter,
    max_tokens: Int[Array, " rows"],
    whitespace_mask: WhitespaceMask,
    window_size: int,
    length: int,
    length_penalty: float,
) -> tuple[Hypotheses, Int[Array, " rows"]]:
    """The result of `BeamSearch` with one beam, and the number of steps that each row needed.

    A step runs AR on the last output token and `window_size` - 1 drafted tokens. It keeps AR's own
    choices, up to the first that differs from the draft. `cache` needs `length` + `window_size`
    positions.
    """
    row_count = len(max_tokens)
    rows, offsets = jnp.arange(row_count)[:, None], jnp.arange(window_size)

    def is_active(state: SpeculativeState) -> Bool[Array, " rows"]:
        return ~state.done & (state.token_counts < length)

    def run_step(state: SpeculativeState) -> SpeculativeState:
        start = state.token_counts[:, None]
        last_tokens = jnp.where(start == 0, BOS, state.tokens[rows, start - 1])
        draft = drafter.draft_tokens(state.drafter_state, window_size - 1)
        inputs, positions = jnp.concatenate([last_tokens, draft], axis=1), start + offsets
        logits, cache = verify_fn(inputs, state.token_counts, state.cache)
        masked_logits = mask_disallowed_tokens(
            logits, inputs, positions, max_tokens, whitespace_mask
        )
        best_logits, tokens = (
            x.reshape(inputs.shape) for x in top_k(masked_logits.reshape(inputs.size, -1), 1)
        )

        is_confirmed = (tokens[:, :-1] == draft) & (draft != EOS)
        is_kept = jnp.cumprod(jnp.column_stack([is_active(state), is_confirmed]), axis=1) > 0
        is_kept &= positions < length
        log_probs = jnp.sum(best_logits - jax.nn.logsumexp(logits, -1), axis=1, where=is_kept)
        return SpeculativeState(
            tokens=state.tokens.at[rows, positions].add(tokens * is_kept, mode="drop"),
            token_counts=state.token_counts + is_kept.sum(axis=1),
            log_probs=state.log_probs + log_probs,
            step_counts=state.step_counts + is_active(state),
            done=state.done | jnp.any(is_kept & (tokens == EOS), axis=1) | jnp.isnan(log_probs),
            cache=cache,
            drafter_state=_accept_tokens(drafter, state.drafter_state, tokens, is_kept),
        )

    zeros = jnp.zeros(row_count, jnp.int32)
    initial_state = SpeculativeState(
        tokens=jnp.zeros((row_count, length), jnp.int32),
        token_counts=zeros,
        log_probs=jnp.zeros(row_count),
        step_counts=zeros,
        done=max_tokens == 0,
        cache=cache,
        drafter_state=drafter.initial_state,
    )
    state = jax.lax.while_loop(lambda state: is_active(state).any(), run_step, initial_state)
    scores = apply_length_penalty(
        state.log_probs, jnp.maximum(state.token_counts, 1), length_penalty
    )
    return Hypotheses(state.tokens[:, None], scores[:, None], ~state.done), state.step_counts


def _accept_tokens(
    drafter: Drafter,
    state: PyTree,
    tokens: Int[Array, "rows window"],
    is_kept: Bool[Array, "rows window"],
) -> PyTree:
    def accept_column(state: PyTree, column: tuple[Array, Array]) -> tuple[PyTree, None]:
        tokens, is_kept = column
        updated = drafter.accept_token(state, tokens)
        return jax.tree.map(lambda *x: jax.vmap(jnp.where)(is_kept, *x), updated, state), None

    return jax.lax.scan(accept_column, state, (tokens.T, is_kept.T))[0]
