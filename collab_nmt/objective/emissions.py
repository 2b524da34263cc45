"""Each DAG vertex's log-probability of its row's target tokens, without vertices x vocab arrays."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.output_projection import (
    ChunkLimits,
    compute_chunked_log_normalizers,
    compute_logits,
)
from collab_nmt.model.segment_ops import TokenIds, TokenMask
from collab_nmt.objective.chunked import LossSums, chunked_sum
from collab_nmt.objective.terms import compute_log_normalizer

type Embedding = Float[Array, "vocab dim"]
type Emissions = Float[Array, "rows target vertices"]

MIN_POSTERIOR = 0.01
"""The backward pass skips a vertex that the target's paths visit with a lower probability.

In a trained model these are half of the vertices, and hold about 0.1% of the probability.
"""


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def compute_emissions(
    states: HiddenStates,
    embedding: Embedding,
    tokens: TokenIds,
    vertex_mask: TokenMask,
    chunk_limits: ChunkLimits,
) -> Emissions:
    """Outside `vertex_mask` the scores are not normalized, so no path may use them."""
    normalizers = compute_chunked_log_normalizers(states, embedding.T, vertex_mask, chunk_limits)
    return _compute_token_logits(states, embedding, tokens) - normalizers[:, None]


def _compute_emissions_fwd(
    states: HiddenStates,
    embedding: Embedding,
    tokens: TokenIds,
    vertex_mask: TokenMask,
    chunk_limits: ChunkLimits,
) -> tuple[Emissions, tuple[HiddenStates, Embedding, TokenIds]]:
    emissions = compute_emissions(states, embedding, tokens, vertex_mask, chunk_limits)
    return emissions, (states, embedding, tokens)


def _compute_emissions_bwd(
    chunk_limits: ChunkLimits,
    residuals: tuple[HiddenStates, Embedding, TokenIds],
    cotangent: Emissions,
) -> tuple[HiddenStates, Embedding, None, None]:
    """`cotangent` is the loss's weight times the posterior that a vertex emits a token."""
    states, embedding, tokens = residuals
    loss_weight = jnp.abs(cotangent.sum(axis=2)).max()  # A token's posterior sums to 1.
    is_skipped = jnp.abs(cotangent.sum(axis=1)) <= MIN_POSTERIOR * loss_weight
    cotangent = jnp.where(is_skipped[:, None], 0, cotangent)

    def sum_normalizers(
        embedding: Embedding, chunk: Array, weights: Array
    ) -> tuple[Array, LossSums]:
        return jnp.sum(weights * compute_log_normalizer(compute_logits(chunk, embedding.T))), {}

    def sum_weighted_emissions(states: HiddenStates, embedding: Embedding) -> Float[Array, ""]:
        normalizer_sum, _ = chunked_sum(
            [sum_normalizers],
            is_skipped.ravel().astype(jnp.int32),
            embedding,
            states.reshape(is_skipped.size, -1),
            cotangent.sum(axis=1).ravel(),
            chunk_limits,
        )
        return (
            jnp.sum(cotangent * _compute_token_logits(states, embedding, tokens)) - normalizer_sum
        )

    state_grads, embedding_grads = jax.grad(sum_weighted_emissions, (0, 1))(states, embedding)
    return state_grads, embedding_grads, None, None


compute_emissions.defvjp(_compute_emissions_fwd, _compute_emissions_bwd)


def _compute_token_logits(
    states: HiddenStates, embedding: Embedding, tokens: TokenIds
) -> Emissions:
    states = states.astype(embedding.dtype)
    return jnp.matmul(embedding[tokens], states.mT, preferred_element_type=jnp.float32)
