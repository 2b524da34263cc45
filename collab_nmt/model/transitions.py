"""Predicts the transition probabilities of a directed acyclic graph from its vertices' states."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from collab_nmt.model.attention import Heads, HiddenStates, split_heads
from collab_nmt.model.dense import Dense
from collab_nmt.model.graph import IMPOSSIBLE, MAX_JUMP, Edges, gather_successors
from collab_nmt.model.layers import make_sinusoidal_positions
from collab_nmt.sequences import PackedSequences


class TransitionHead(nn.Module):
    """Each head is a softmax over a vertex's successors, and a per-vertex gate mixes the heads."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, states: HiddenStates, vertices: PackedSequences) -> Edges:
        """The log-probability of each edge that leaves a vertex. No edge leaves its sentence."""
        _, vertex_count, width = states.shape
        states += make_sinusoidal_positions(vertex_count, width)[vertices.positions]
        queries, keys = (
            split_heads(Dense(width, self.dtype, use_bias=False, name=name)(states), self.heads)
            for name in ("query", "key")
        )
        logits = _compute_banded_logits(queries * queries.shape[-1] ** -0.5, keys)
        logits += self.param("jump_bias", nn.initializers.zeros, (self.heads, MAX_JUMP))[:, None]
        is_edge = gather_successors(vertices.segment_ids, -1) == vertices.segment_ids
        logits = jnp.where(jnp.moveaxis(is_edge, 0, -1)[:, None], logits, IMPOSSIBLE)
        gate_logits = Dense(self.heads, self.dtype, name="gate")(states).astype(jnp.float32)
        log_gates = nn.log_softmax(gate_logits).mT[..., None]
        log_probs = nn.logsumexp(nn.log_softmax(logits) + log_gates, axis=1)
        return jnp.where(is_edge, jnp.moveaxis(log_probs, -1, 0), IMPOSSIBLE)


def _compute_banded_logits(queries: Heads, keys: Heads) -> Float[Array, "rows heads length jumps"]:
    """Each query times the next `MAX_JUMP` keys, without a length x length array."""
    *batch_shape, length, head_dim = queries.shape

    def split_blocks(x: Heads) -> Float[Array, "rows heads blocks block head_dim"]:
        padded = jnp.pad(x, ((0, 0), (0, 0), (0, -length % MAX_JUMP + MAX_JUMP), (0, 0)))
        return padded.reshape(*batch_shape, -1, MAX_JUMP, head_dim)

    # A vertex's successors are in its own block or in the next.
    key_blocks = split_blocks(keys)
    key_blocks = jnp.concatenate([key_blocks[:, :, :-1], key_blocks[:, :, 1:]], axis=-2)
    products = split_blocks(queries)[:, :, :-1] @ key_blocks.mT
    band = jnp.stack([products[..., i, i + 1 : i + 1 + MAX_JUMP] for i in range(MAX_JUMP)], axis=-2)
    return band.reshape(*batch_shape, -1, MAX_JUMP)[:, :, :length].astype(jnp.float32)
