"""Dropout whose mask is an integer hash, which is much cheaper than `jax.random.bernoulli`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

type RowOffset = Int[Array, ""] | int


class DropoutRng(NamedTuple):
    key: PRNGKeyArray
    row_offset: RowOffset = 0
    """The first row's index in the global batch, so that masks do not depend on its split."""


class Dropout(nn.Module):
    """The identity unless the model is bound with a "dropout" RNG."""

    rate: float
    row_offset: RowOffset

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if not self.rate or not self.has_rng("dropout"):
            return x
        offset, salt = jax.random.key_data(self.make_rng("dropout"))[:2]
        offset += jnp.uint32(self.row_offset) * jnp.uint32(x.size // len(x))
        counter = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape)
        bits = _mix_bits(_mix_bits(counter + offset) ^ salt)
        keep_mask = bits >= jnp.uint32(self.rate * 2**32)
        return jnp.where(keep_mask, x / (1 - self.rate), 0)


def _mix_bits(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """One xorshift-multiply round. The multiplier is 2**32 over the golden ratio."""
    return (bits ^ (bits >> 15)) * jnp.uint32(0x9E3779B1)
