"""The Transformer layer and layer stack that the encoder and all decoders use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from collab_nmt.config.schema import ModelConfig, Positions
from collab_nmt.model.attention import Attention, AttentionMask, HiddenStates, KeyValues
from collab_nmt.model.dense import Dense
from collab_nmt.model.dropout import Dropout, RowOffset

type CacheIndex = Int[Array, ""] | Int[Array, " rows"] | int
"""The cache index at which a call writes its keys and values: one for all rows, or one for each."""


class LayerInputs(NamedTuple):
    """The optional inputs that differ between the layers of a stack."""

    source: KeyValues | None = None
    """The encoder's states, projected for cross-attention."""
    cache: KeyValues | None = None
    """Self-attention's keys and values at earlier steps of an AR search."""
    hint: HiddenStates | None = None
    """The output of this layer's hint attention."""


class StackInputs(NamedTuple):
    """The inputs that are the same for all layers of a stack."""

    mask: AttentionMask
    source_mask: AttentionMask | None = None
    cache_index: CacheIndex = 0
    context: HiddenStates | None = None
    """If given, self-attention projects its keys and values from this, not from the input."""
    hint_weight: Float[Array, ""] | float = 0.0


class TransformerLayer(nn.Module):
    config: ModelConfig
    dtype: DTypeLike
    row_offset: RowOffset
    fused: bool

    def setup(self) -> None:
        config = self.config
        self.self_attention, self.cross_attention = (
            Attention(config.width, config.heads, self.dtype, self.fused) for _ in range(2)
        )
        self.self_norm, self.cross_norm, self.ffn_norm = (nn.LayerNorm() for _ in range(3))
        self.ffn_in = Dense(config.ffn, self.dtype)
        self.ffn_out = Dense(config.width, self.dtype)
        self.dropout = Dropout(config.dropout, self.row_offset)

    def __call__(
        self, x: HiddenStates, stack_inputs: StackInputs, layer_inputs: LayerInputs
    ) -> tuple[HiddenStates, KeyValues]:
        """Returns the new states, and the keys and values that self-attention used."""
        normalized = self._apply_pre_norm(self.self_norm, x)
        context = normalized
        if stack_inputs.context is not None:
            context = self._apply_pre_norm(self.self_norm, stack_inputs.context)
        memory = self.self_attention.project(context)
        if layer_inputs.cache is not None:
            memory = _update_cache(layer_inputs.cache, memory, stack_inputs.cache_index)
        attended = self.self_attention(normalized, memory, stack_inputs.mask)
        if layer_inputs.hint is not None:  # DMCL Eq. 4.
            hint_weight = stack_inputs.hint_weight
            attended = (1 - hint_weight) * attended + hint_weight * layer_inputs.hint
        x = self._add_residual(self.self_norm, x, attended)

        if layer_inputs.source is not None and stack_inputs.source_mask is not None:
            normalized = self._apply_pre_norm(self.cross_norm, x)
            attended = self.cross_attention(
                normalized, layer_inputs.source, stack_inputs.source_mask
            )
            x = self._add_residual(self.cross_norm, x, attended)

        hidden = nn.relu(self.ffn_in(self._apply_pre_norm(self.ffn_norm, x)))
        return self._add_residual(self.ffn_norm, x, self.ffn_out(hidden)), memory

    def _apply_pre_norm(self, norm: nn.LayerNorm, x: HiddenStates) -> HiddenStates:
        return norm(x) if self.config.norm == "pre" else x

    def _add_residual(
        self, norm: nn.LayerNorm, x: HiddenStates, branch: HiddenStates
    ) -> HiddenStates:
        x = x + self.dropout(branch).astype(x.dtype)
        return norm(x).astype(x.dtype) if self.config.norm == "post" else x


def _update_cache(cache: KeyValues, update: KeyValues, index: CacheIndex) -> KeyValues:
    write: Callable[..., Array] = partial(jax.lax.dynamic_update_slice_in_dim, axis=-2)
    if jnp.ndim(index):
        write = jax.vmap(write)
    return jax.tree.map(lambda *arrays: write(*arrays, index), cache, update)


def make_sinusoidal_positions(length: int, width: int) -> Float[Array, "length dim"]:
    """Sines in the first half of each vector and cosines in the second."""
    angles = np.arange(length)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles)], axis=1), jnp.float32)


class TransformerStack(nn.Module):
    config: ModelConfig
    positions: Positions
    dtype: DTypeLike
    residual_dtype: DTypeLike
    remat: bool
    row_offset: RowOffset
    fused: bool

    def setup(self) -> None:
        table = make_sinusoidal_positions(self.config.max_length, self.config.width)
        is_learned = self.positions == "learned"
        self.position_table = self.param("positions", lambda _: table) if is_learned else table
        layer_class = nn.remat(TransformerLayer) if self.remat else TransformerLayer
        self.layers = [
            layer_class(self.config, self.dtype, self.row_offset, self.fused)
            for _ in range(self.config.layers)
        ]
        self.norm = nn.LayerNorm()
        self.dropout = Dropout(self.config.dropout, self.row_offset)

    def add_positions(
        self, embedded: HiddenStates, positions: Int[Array, "#rows #length"]
    ) -> HiddenStates:
        """Scales token embeddings by sqrt(width), adds position embeddings and applies dropout."""
        return self.dropout(embedded * self.config.width**0.5 + self.position_table[positions])

    def project_source(self, encoded: HiddenStates) -> list[KeyValues]:
        """Each layer's cross-attention keys and values. A search computes them once."""
        return [layer.cross_attention.project(encoded) for layer in self.layers]

    def __call__(
        self,
        x: HiddenStates,
        stack_inputs: StackInputs,
        layer_inputs: Sequence[LayerInputs] | None = None,
    ) -> tuple[HiddenStates, list[KeyValues]]:
        """Returns the final states, and each layer's self-attention keys and values."""
        x, caches = x.astype(self.residual_dtype), []
        layer_inputs = layer_inputs or [LayerInputs()] * len(self.layers)
        for layer, inputs in zip(self.layers, layer_inputs, strict=True):
            x, cache = layer(x, stack_inputs, inputs)
            caches.append(cache)
        return self.norm(x) if self.config.norm == "pre" else x.astype(jnp.float32), caches
