"""The model: embeddings, the encoder, both decoder stacks, the hint and the hybrid teacher."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from collab_nmt.config import ModelConfig
from collab_nmt.model.attention import Attention, AttentionMask, HiddenStates, KeyValues
from collab_nmt.model.dropout import DropoutRng, RowOffset
from collab_nmt.model.layers import CacheIndex, LayerInputs, StackInputs, TransformerStack
from collab_nmt.model.output_projection import ChunkLimits
from collab_nmt.model.segment_ops import TokenIds, make_segment_mask
from collab_nmt.sequences import BOS, PackedSequences

type Params = Mapping[str, Any]

NAR_LAYERS = "nar_layers"
"""The top-level name for a NAR decoder's own `Dense` layers, which Muon and int8 then apply to."""
# Top-level parameter names, as `Transformer.setup` assigns them.
_LAYER_STACKS = ("encoder_shared", "encoder_ar", "encoder_nar", "decoder_ar", "decoder_nar", "hint")
_TRAINING_ONLY = ("hint", "hybrid", "output_hybrid")


class EncoderOutput(NamedTuple):
    """An encoded source, with one decoder's cross-attention keys and values for each layer."""

    sequences: PackedSequences
    states: HiddenStates
    memory: list[KeyValues]


class DecoderInputs(NamedTuple):
    """The input tokens and self-attention mask of a NAR decoder."""

    sequences: PackedSequences
    mask: AttentionMask
    context: TokenIds | None = None
    """If given, every layer's keys and values come from these tokens, not from hidden states."""


class Hint(NamedTuple):
    """Each layer's hint attention output, and its weight against self-attention's."""

    outputs: list[HiddenStates]
    weight: Float[Array, ""]


class HintAttention(nn.Module):
    """DMCL Eq. 3: for each NAR layer, self-attention over the partly masked reference."""

    config: ModelConfig
    dtype: DTypeLike
    fused: bool

    @nn.compact
    def __call__(self, embedded: HiddenStates, mask: AttentionMask) -> list[HiddenStates]:
        config = self.config
        layers = [
            Attention(config.width, config.heads, self.dtype, self.fused, name=f"layers_{index}")
            for index in range(config.decoder_depth)
        ]
        return [layer(embedded, layer.project(embedded), mask) for layer in layers]


class HybridTeacher(nn.Module):
    """DCMCL Eq. 20: an MLP over both decoders' states."""

    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, ar: HiddenStates, nar: HiddenStates) -> HiddenStates:
        hidden = nn.Dense(self.config.ffn, dtype=self.dtype)(jnp.concatenate([ar, nar], axis=-1))
        return nn.LayerNorm()(nn.Dense(self.config.width, dtype=self.dtype)(nn.relu(hidden)))


class Transformer(nn.Module):
    """The layers that all methods share. `nar.create_model` configures one for a NAR decoder."""

    config: ModelConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    """That of the matmuls."""
    residual_dtype: DTypeLike = jnp.float32
    """That of the states between layers. Layer norms and a stack's output are float32."""
    remat: bool = False
    """Whether the backward pass recomputes each layer from its input."""
    fused_attention: bool = False
    chunk_limits: ChunkLimits = ChunkLimits()
    steps_per_check: int = 1
    """See `BeamSearch.steps_per_check`."""
    max_nar_length: int | None = None
    """The size of the NAR stack's position table, if not `config.max_length`."""
    row_offset: RowOffset = 0

    @property
    def nar_length_ratio(self) -> float:
        """The most NAR positions for each source position. 0 without a NAR decoder."""
        return (self.max_nar_length or 0) / self.config.max_length

    def setup(self) -> None:
        config = self.config
        encoder_names = dict.fromkeys(map(self._get_encoder_name, config.decoders))
        init_args = nn.initializers.normal(config.width**-0.5), (self.vocab_size, config.width)
        self.embeddings = {x: self.param(f"embedding_{x}", *init_args) for x in encoder_names}
        self.outputs = {
            head: self.embeddings[self._get_encoder_name(head)]
            if self._is_output_tied(head)
            else self.param(self.get_output_embedding_name(head), *init_args)
            for head in (*config.decoders, *(["hybrid"] if config.hybrid else []))
        }
        make_stack = partial(
            TransformerStack,
            dtype=self.dtype,
            residual_dtype=self.residual_dtype,
            remat=self.remat,
            row_offset=self.row_offset,
            fused=self.fused_attention,
        )
        ar_config = replace(config, layers=config.decoder_depth)
        nar_config = replace(ar_config, max_length=self.max_nar_length or config.max_length)
        self.encoder = {x: make_stack(config, config.encoder_positions) for x in encoder_names}
        self.decoder = {
            "ar": make_stack(ar_config, config.ar_positions),
            "nar": make_stack(nar_config, config.nar_positions),
        }
        self.hint = HintAttention(config, self.dtype, self.fused_attention)
        self.hybrid = HybridTeacher(config, self.dtype)

    @nn.nowrap
    def init_shared_params(self, key: PRNGKeyArray, with_hint: bool) -> Params:
        """This module's parameters. `nar.init_params` adds those of the NAR decoder."""

        def call_all_modules(model: Transformer, sequences: PackedSequences) -> None:
            sources = model.encode(sequences, self.config.decoders)
            if self.config.ar:
                model.decode_ar(sources["ar"], sequences)
            if self.config.nar:
                inputs = DecoderInputs(sequences, make_segment_mask(sequences, sequences))
                states = model.decode_nar(sources["nar"], inputs)
                if self.config.hybrid:
                    model.combine_states(states, states)
            if with_hint:
                model.encode_hint(sequences)

        sequences = PackedSequences(*[jax.ShapeDtypeStruct((1, 2), jnp.int32)] * 3)
        unfused = self.clone(fused_attention=False)
        params: Params = unfused.lazy_init(key, sequences, method=call_all_modules)["params"]
        return params

    @nn.nowrap
    def bind_params(self, params: Params, dropout: DropoutRng | None = None) -> Self:
        """Call this inside the `lax` loop or branch that runs the model, as Linen requires."""
        if dropout is None:
            return self.bind({"params": params})
        model = self.clone(row_offset=dropout.row_offset)
        return model.bind({"params": params}, rngs={"dropout": dropout.key})

    def encode(
        self, source: PackedSequences, decoders: tuple[str, ...]
    ) -> dict[str, EncoderOutput]:
        """Runs each encoder that `decoders` need, once."""
        encoder_states, outputs = {}, {}
        for name in dict.fromkeys(map(self._get_encoder_name, decoders)):
            encoder = self.encoder[name]
            x = encoder.add_positions(self.embeddings[name][source.tokens], source.positions)
            encoder_states[name], _ = encoder(x, StackInputs(make_segment_mask(source, source)))
        for decoder in decoders:
            states = encoder_states[self._get_encoder_name(decoder)]
            memory = self.decoder[decoder].project_source(states)
            outputs[decoder] = EncoderOutput(source, states, memory)
        return outputs

    def decode_ar(self, source: EncoderOutput, target: PackedSequences) -> HiddenStates:
        """Teacher forcing: the state at each position predicts that position's token."""
        shifted = jnp.where(target.positions == 0, BOS, jnp.roll(target.tokens, 1, axis=1))
        causal_mask = make_segment_mask(target, target) & jnp.tri(shifted.shape[1], dtype=bool)
        stack_inputs = StackInputs(causal_mask, _make_cross_attention_mask(target, source))
        x = self._embed("ar", shifted, target.positions)
        return self.decoder["ar"](x, stack_inputs, list(map(LayerInputs, source.memory)))[0]

    @nn.nowrap
    def make_empty_source(self, row_count: int, length: int) -> EncoderOutput:
        """Zeros with the shapes of the result of `encode`."""
        sequences = PackedSequences(*[jnp.zeros((row_count, length), jnp.int32)] * 3)
        states = jnp.zeros((row_count, length, self.config.width))
        return EncoderOutput(sequences, states, self.init_cache(row_count, length))

    @nn.nowrap
    def init_cache(self, row_count: int, length: int) -> list[KeyValues]:
        heads = self.config.heads
        zeros = jnp.zeros((row_count, heads, length, self.config.width // heads), self.dtype)
        return [KeyValues(zeros, zeros)] * self.config.decoder_depth

    def decode_ar_cached(
        self,
        source: EncoderOutput,
        previous_tokens: TokenIds,
        positions: Int[Array, "rows length"],
        cache: list[KeyValues],
        cache_mask: AttentionMask,
        cache_index: CacheIndex,
    ) -> tuple[HiddenStates, list[KeyValues]]:
        """Some `positions` of `decode_ar`, which attend to the entries in `cache_mask`.

        Their keys and values are first written to consecutive entries, from `cache_index`.
        """
        source_mask = source.sequences.segment_ids[:, None] > 0
        stack_inputs = StackInputs(cache_mask, source_mask, cache_index)
        layer_inputs = [LayerInputs(*layer) for layer in zip(source.memory, cache, strict=True)]
        x = self._embed("ar", previous_tokens, positions)
        return self.decoder["ar"](x, stack_inputs, layer_inputs)

    def encode_hint(self, hint: PackedSequences) -> list[HiddenStates]:
        x = self._embed("nar", hint.tokens, hint.positions)
        return self.hint(x, make_segment_mask(hint, hint))

    def decode_nar(
        self, source: EncoderOutput, inputs: DecoderInputs, hint: Hint | None = None
    ) -> HiddenStates:
        """One parallel iteration: a state for each position of `inputs`."""
        sequences = inputs.sequences
        stack_inputs = StackInputs(inputs.mask, _make_cross_attention_mask(sequences, source))
        layer_inputs = list(map(LayerInputs, source.memory))
        if inputs.context is not None:
            context = self._embed("nar", inputs.context, sequences.positions)
            stack_inputs = stack_inputs._replace(context=context)
        if hint is not None:
            stack_inputs = stack_inputs._replace(hint_weight=hint.weight)
            layers = zip(layer_inputs, hint.outputs, strict=True)
            layer_inputs = [layer._replace(hint=output) for layer, output in layers]
        x = self._embed("nar", sequences.tokens, sequences.positions)
        return self.decoder["nar"](x, stack_inputs, layer_inputs)[0]

    def combine_states(self, ar: HiddenStates, nar: HiddenStates) -> HiddenStates:
        """The hybrid teacher's states."""
        return self.hybrid(ar, nar)

    def get_output_embedding(self, head: str) -> Float[Array, "vocab dim"]:
        return self.outputs[head].astype(self.dtype)

    @nn.nowrap
    def get_output_embedding_name(self, head: str) -> str:
        if self._is_output_tied(head):
            return f"embedding_{self._get_encoder_name(head)}"
        return f"output_{head}"

    @nn.nowrap
    def _is_output_tied(self, head: str) -> bool:
        return self.config.tie_output and (head != "hybrid" or self.config.tie_hybrid_output)

    @nn.nowrap
    def _get_encoder_name(self, head: str) -> str:
        """The name of the encoder and the embedding table that `head` uses."""
        return "shared" if self.config.share_encoder else "nar" if head == "nar" else "ar"

    def _embed(self, decoder: str, tokens: TokenIds, positions: Int[Array, ...]) -> HiddenStates:
        embedded = self.embeddings[self._get_encoder_name(decoder)][tokens]
        return self.decoder[decoder].add_positions(embedded, positions)


def make_layer_matrix_mask(params: Params) -> PyTree[bool]:
    """True for the attention and feed-forward kernels, which Muon and quantization apply to."""
    names = (*_LAYER_STACKS, NAR_LAYERS)
    return jax.tree.map_with_path(
        lambda path, _: path[0].key in names and path[-1].key == "kernel", params
    )


def remove_training_params(params: Params) -> Params:
    """`params` without those of the hint attention and the hybrid teacher."""
    return {name: value for name, value in params.items() if name not in _TRAINING_ONLY}


def _make_cross_attention_mask(
    target: PackedSequences, source: EncoderOutput
) -> Bool[Array, "rows queries source"]:
    """If a source row has several candidate targets, their positions are concatenated."""
    segment_ids = target.segment_ids.reshape(len(source.states), -1)
    return segment_ids[:, :, None] == source.sequences.segment_ids[:, None]
