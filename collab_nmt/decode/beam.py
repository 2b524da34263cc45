"""Beam search with a length penalty. A beam of one is greedy search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from collab_nmt.decode.hypotheses import Hypotheses, apply_length_penalty
from collab_nmt.model.output_projection import WhitespaceMask, top_k
from collab_nmt.sequences import BOS, EOS, NUM_SPECIAL_TOKENS

type BeamTokens = Int[Array, "rows beam"]
type BeamIndices = Int[Array, "rows beam"]
type NextLogitsFn = Callable[
    [BeamTokens, BeamIndices, Int[Array, " rows"], PyTree],
    tuple[Float[Array, "rows beam vocab"], PyTree],
]
"""(each beam's last token, its parent's index, each row's position, cache) -> (logits, cache)"""
type NoiseFn = Callable[[Int[Array, " rows"], PyTree], Float[Array, "rows count"]]
"""(each row's position, cache) -> noise"""


class Beams(NamedTuple):
    tokens: Int[Array, "rows beam length"]
    scores: Float[Array, "rows beam"]


class BeamState(NamedTuple):
    """Each row is the search for one sentence."""

    positions: Int[Array, " rows"]
    max_tokens: Int[Array, " rows"]
    """The most tokens before EOS."""
    alive: Beams
    """Scored by log-probability."""
    finished: Beams
    """Scored by log-probability / length ** `length_penalty`."""
    parents: BeamIndices
    done: Bool[Array, " rows"]

    @property
    def is_active(self) -> Bool[Array, " rows"]:
        return ~self.done & (self.positions < self.alive.tokens.shape[-1])

    def to_hypotheses(self) -> Hypotheses:
        return Hypotheses(*self.finished, overflowed=~self.done)


@dataclass(frozen=True)
class BeamSearch:
    """No hypothesis is empty or ends in a whitespace token.

    A row is done when all its finished beams score at least as high as its best alive beam. A row
    that is not done after `length` steps is marked as overflowed.
    """

    next_logits_fn: NextLogitsFn
    whitespace_mask: WhitespaceMask
    beam_size: int
    length: int
    length_penalty: float
    normalize: bool = True
    """If false, the logits are taken as log-probabilities."""
    steps_per_check: int = 1
    """The steps between two tests for finished rows, for each of which a GPU's host must wait."""
    noise_fn: NoiseFn | None = None
    """With Gumbel noise, a beam of one samples from as many best tokens as the noise has values."""

    def run(self, cache: PyTree, max_tokens: Int[Array, " rows"]) -> Hypotheses:
        """The best `beam_size` hypotheses of each row. Rows with `max_tokens` of 0 are skipped."""
        state, _ = self.extend_until(0, self.init_state(max_tokens), cache)
        return state.to_hypotheses()

    def init_state(self, max_tokens: Int[Array, " rows"]) -> BeamState:
        shape = len(max_tokens), self.beam_size
        empty = Beams(
            jnp.zeros((*shape, self.length), jnp.int32), jnp.full(shape, -jnp.inf, jnp.float32)
        )
        initial = empty._replace(scores=empty.scores.at[:, 0].set(0))
        positions, parents = jnp.zeros(len(max_tokens), jnp.int32), jnp.zeros(shape, jnp.int32)
        return BeamState(positions, max_tokens, initial, empty, parents, max_tokens == 0)

    def extend_until(
        self, max_active_count: Int[Array, ""] | int, state: BeamState, cache: PyTree
    ) -> tuple[BeamState, PyTree]:
        """Runs steps until at most `max_active_count` rows are active."""

        def run_steps(carry: tuple[BeamState, PyTree]) -> tuple[BeamState, PyTree]:
            return jax.lax.fori_loop(0, self.steps_per_check, lambda _, x: self._extend(*x), carry)

        return jax.lax.while_loop(
            lambda carry: carry[0].is_active.sum() > max_active_count, run_steps, (state, cache)
        )

    def _extend(self, state: BeamState, cache: PyTree) -> tuple[BeamState, PyTree]:
        """One step. It leaves the hypotheses of an inactive row unchanged."""
        alive, positions, is_active = state.alive, state.positions[:, None], state.is_active
        row_count, beam_size = alive.scores.shape
        offsets = jnp.arange(self.length) - positions[..., None]
        last_tokens = jnp.sum(alive.tokens, axis=-1, where=offsets == -1)
        previous_tokens = jnp.where(positions == 0, BOS, last_tokens)
        logits, cache = self.next_logits_fn(previous_tokens, state.parents, state.positions, cache)
        masked_logits = mask_disallowed_tokens(
            logits, previous_tokens, positions, state.max_tokens, self.whitespace_mask
        ).reshape(row_count * beam_size, -1)

        # At most one extension of a beam is EOS, so `beam_size + 1` leave enough alive beams.
        noise = self.noise_fn(state.positions, cache)[:, None] if self.noise_fn else None
        count = beam_size + 1 if noise is None else noise.shape[-1]
        top_logits, top_tokens = (
            x.reshape(row_count, beam_size, -1) for x in top_k(masked_logits, count)
        )
        if noise is not None:
            is_sampled = jnp.arange(count) == jnp.argmax(top_logits + noise, -1, keepdims=True)
            top_logits = jnp.where(is_sampled, top_logits, -jnp.inf)
        log_normalizers = jax.nn.logsumexp(logits, axis=-1) if self.normalize else 0
        log_probs = top_logits + (alive.scores - log_normalizers)[..., None]
        log_probs, indices = jax.lax.top_k(log_probs.reshape(row_count, -1), 2 * beam_size)
        parents = indices // top_logits.shape[-1]
        next_tokens = _gather_beams(top_tokens.reshape(row_count, -1), indices)
        tokens = jnp.where(
            offsets == 0, next_tokens[..., None], _gather_beams(alive.tokens, parents)
        )

        def penalize(log_probs: Array) -> Array:
            return apply_length_penalty(log_probs, positions + 1.0, self.length_penalty)

        is_eos = next_tokens == EOS
        is_finished = is_eos & (jnp.arange(2 * beam_size) < beam_size) & is_active[:, None]
        newly_finished = Beams(tokens, jnp.where(is_finished, penalize(log_probs), -jnp.inf))
        merged = jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), state.finished, newly_finished)
        finished, _ = _select_top_beams(merged, beam_size)
        unfinished = Beams(tokens, jnp.where(is_eos, -jnp.inf, log_probs))
        alive, alive_indices = _select_top_beams(unfinished, beam_size)
        # Negated, so that the NaN scores of a diverged model end the search too.
        is_done = ~(finished.scores[:, -1] < penalize(alive.scores)[:, 0])
        return state._replace(
            positions=state.positions + is_active,
            alive=alive,
            finished=finished,
            parents=_gather_beams(parents, alive_indices),
            done=state.done | (is_active & is_done),
        ), cache


def mask_disallowed_tokens(
    logits: Float[Array, "rows count vocab"],
    previous_tokens: Int[Array, "rows count"],
    positions: Int[Array, "#rows #count"],
    max_tokens: Int[Array, " rows"],
    whitespace_mask: WhitespaceMask,
) -> Float[Array, "rows count vocab"]:
    """Sets the logits of the tokens that must not follow `previous_tokens` to -inf."""
    vocab_ids = jnp.arange(len(whitespace_mask))
    remaining_count = (max_tokens[:, None] - positions)[..., None]
    # A whitespace token needs two remaining positions, because another token must follow it.
    may_continue = (vocab_ids >= NUM_SPECIAL_TOKENS) & (remaining_count > whitespace_mask)
    may_end = (~whitespace_mask[previous_tokens] & (positions > 0))[..., None]
    return jnp.where(jnp.where(vocab_ids == EOS, may_end, may_continue), logits, -jnp.inf)


def _gather_beams(x: Array, indices: Int[Array, "rows count"]) -> Array:
    return jax.vmap(lambda row, row_indices: row[row_indices])(x, indices)


def _select_top_beams(beams: Beams, count: int) -> tuple[Beams, Int[Array, "rows count"]]:
    scores, indices = jax.lax.top_k(beams.scores, count)
    return Beams(_gather_beams(beams.tokens, indices), scores), indices
