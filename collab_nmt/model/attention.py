"""Multi-head attention. Keys and values are projected separately, so that they can be cached."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from collab_nmt.model.dense import Dense

type HiddenStates = Float[Array, "rows length dim"]
type Heads = Float[Array, "rows heads length head_dim"]
type AttentionMask = Bool[Array, "#rows #queries keys"]


class KeyValues(NamedTuple):
    keys: Heads
    values: Heads


class Attention(nn.Module):
    width: int
    heads: int
    dtype: DTypeLike
    fused: bool = False
    """Whether to use cuDNN's kernel, which does not materialize the attention weights."""

    def setup(self) -> None:
        self.query, self.key, self.value, self.out = (
            Dense(self.width, self.dtype, use_bias=False) for _ in range(4)
        )

    def project(self, states: HiddenStates) -> KeyValues:
        return KeyValues(*(split_heads(x(states), self.heads) for x in (self.key, self.value)))

    def __call__(
        self, states: HiddenStates, memory: KeyValues, mask: AttentionMask
    ) -> HiddenStates:
        """Consecutive rows of `states` may share one row of `memory`, as beams share a source."""
        queries = self.query(states).reshape(len(memory.keys), -1, self.width)
        attend = _compute_fused_attention if self.fused else _compute_attention
        attended = attend(split_heads(queries, self.heads), memory, mask[:, None])
        return self.out(attended.swapaxes(1, 2).reshape(states.shape))


def split_heads(states: HiddenStates, head_count: int) -> Heads:
    return states.reshape(*states.shape[:2], head_count, -1).swapaxes(1, 2)


def _compute_attention(queries: Heads, memory: KeyValues, mask: Array) -> Heads:
    logits = jnp.einsum("rhqd,rhkd->rhqk", queries * queries.shape[-1] ** -0.5, memory.keys)
    # With -inf, the softmax would be NaN for a padding query whose keys are all masked.
    weights = jax.nn.softmax(jnp.where(mask, logits.astype(jnp.float32), -1e9))
    return jnp.einsum("rhqk,rhkd->rhqd", weights.astype(queries.dtype), memory.values)


def _compute_fused_attention(queries: Heads, memory: KeyValues, mask: Array) -> Heads:
    query, key, value = (x.swapaxes(1, 2) for x in (queries, *memory))
    # cuDNN's gradient can be NaN for a query with every key masked, as a padding query has in a
    # row whose source is full. Its output is unused, so it may attend to all keys.
    mask |= ~mask.any(axis=-1, keepdims=True)
    mask = jnp.broadcast_to(mask, (len(query), 1, query.shape[1], key.shape[1]))
    attended = jax.nn.dot_product_attention(query, key, value, mask=mask, implementation="cudnn")
    return attended.swapaxes(1, 2)
