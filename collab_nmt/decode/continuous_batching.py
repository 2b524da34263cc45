"""Beam search over more sentences than rows: a finished sentence's row goes to a waiting one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from collab_nmt.decode.beam import BeamSearch, BeamState
from collab_nmt.decode.hypotheses import Hypotheses

type StartFn = Callable[[PyTree, Int[Array, " count"], Int[Array, " count"]], PyTree]
"""(cache, row indices, the sentence that starts in each) -> cache"""

REFILL_DIVISOR = 8
"""An eighth of the rows restart together. Fewer would idle less, but make smaller matmuls."""


class QueueState(NamedTuple):
    beams: BeamState
    cache: PyTree
    sentence_indices: Int[Array, " rows"]
    next_index: Int[Array, ""]
    results: Hypotheses


def search_queue(
    search: BeamSearch,
    start_fn: StartFn,
    cache: PyTree,
    max_tokens: Int[Array, " sentences"],
    row_count: int,
) -> Hypotheses:
    """The result of `search.run` for each sentence, computed in `row_count` rows.

    Sentences with `max_tokens` of 0 are padding, which costs nothing at the end of the queue.
    """
    capacity, refill_count = len(max_tokens), max(row_count // REFILL_DIVISOR, 1)
    sentence_count = jnp.max(jnp.arange(1, capacity + 1), where=max_tokens > 0, initial=0)

    def refill_and_extend(state: QueueState) -> QueueState:
        rows = jnp.argsort(state.beams.is_active)[:refill_count]
        indices = state.next_index + jnp.arange(refill_count)
        started = search.init_state(max_tokens.at[indices].get(mode="fill", fill_value=0))
        beams = jax.tree.map(lambda x, update: x.at[rows].set(update), state.beams, started)
        sentence_indices = state.sentence_indices.at[rows].set(indices)

        next_index = state.next_index + refill_count
        max_active_count = jnp.where(next_index < sentence_count, row_count - refill_count, 0)
        beams, cache = search.extend_until(
            max_active_count, beams, start_fn(state.cache, rows, indices)
        )
        # An active row's result is overwritten by a later call.
        results = jax.tree.map(
            lambda x, update: x.at[sentence_indices].set(update, mode="drop"),
            state.results,
            beams.to_hypotheses(),
        )
        return QueueState(beams, cache, sentence_indices, next_index, results)

    initial_state = QueueState(
        beams=search.init_state(jnp.zeros(row_count, jnp.int32)),
        cache=cache,
        sentence_indices=jnp.full(row_count, capacity, jnp.int32),
        next_index=jnp.int32(0),
        results=search.init_state(max_tokens).to_hypotheses(),
    )
    return jax.lax.while_loop(
        lambda state: state.next_index < sentence_count, refill_and_extend, initial_state
    ).results
