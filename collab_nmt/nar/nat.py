"""The single-iteration decoder (NAT), whose input is a copy of the source.

With `model.copy=fertility`, a fertility classifier replaces the length classifier.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Real

from collab_nmt.config import Config
from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.output_projection import DecoderOutput
from collab_nmt.model.segment_ops import (
    TokenMask,
    count_per_segment,
    make_content_mask,
    make_segment_mask,
    make_segment_one_hot,
)
from collab_nmt.model.transformer import DecoderInputs, EncoderOutput, Params, Transformer
from collab_nmt.nar.length_conditioned import LengthConditionedDecoder, PredictFn
from collab_nmt.nar.protocol import ForwardPass, NarDecoder, SearchInputs
from collab_nmt.objective import terms
from collab_nmt.objective.chunked import LossSums
from collab_nmt.sequences import Batch, PackedSequences

FERTILITY_CLASS_COUNT = 16  # The last class stands for all higher fertilities too.


class FertilityClassifier(nn.Module):
    @nn.compact
    def __call__(self, states: HiddenStates) -> Float[Array, "rows source classes"]:
        return nn.Dense(FERTILITY_CLASS_COUNT, name="fertility")(states)


class NatDecoder(LengthConditionedDecoder):
    supported_settings = LengthConditionedDecoder.supported_settings | {
        "model.copy",
        "objective.glance",
    }

    def init_params(self, key: PRNGKeyArray, model: Transformer) -> Params:
        if model.config.copy != "fertility":
            return super().init_params(key, model)
        states = jax.ShapeDtypeStruct((1, 1, model.config.width), jnp.float32)
        return dict(FertilityClassifier().lazy_init(key, states)["params"])

    def make_training_inputs(
        self, key: PRNGKeyArray, batch: Batch, config: Config
    ) -> tuple[DecoderInputs, TokenMask]:
        inputs = copy_source(batch.source, batch.target, batch.fertility)
        return inputs, make_content_mask(batch.target)

    def get_loss_weights(self, config: Config) -> dict[str, float]:
        if config.model.copy != "fertility":
            return super().get_loss_weights(config)
        return {"ce_nar": 1.0, "fertility": config.objective.fertility}

    def count_loss_targets(self, batch: Batch) -> dict[str, Int[Array, ""]]:
        if batch.fertility is None:
            return super().count_loss_targets(batch)
        return {"fertility": jnp.sum(make_content_mask(batch.source))}

    def compute_loss(self, forward: ForwardPass) -> LossSums:
        batch = forward.batch
        if batch.fertility is None:
            return super().compute_loss(forward)
        logits = _compute_fertility_logits(forward.params, forward.source)
        losses = terms.clipped_class_loss(logits, batch.fertility)
        return {"fertility": jnp.sum(losses, where=make_content_mask(batch.source))}

    def compute_length_logits(
        self, model: Transformer, params: Params, source: EncoderOutput, sentence_count: int
    ) -> Float[Array, "rows sentences lengths"]:
        """With fertilities, a length is more probable the nearer it is to their sum."""
        if model.config.copy != "fertility":
            return super().compute_length_logits(model, params, source, sentence_count)
        sequences = source.sequences
        one_hot = make_segment_one_hot(sequences, sequences.segment_ids > 0, sentence_count)
        totals = jnp.sum(one_hot * _predict_fertilities(params, source)[:, None], -1, keepdims=True)
        return -jnp.abs(jnp.arange(model.config.max_length) - totals)

    def fill_candidates(
        self, predict: PredictFn, candidates: PackedSequences, inputs: SearchInputs
    ) -> DecoderOutput:
        fertilities = None
        if inputs.model.config.copy == "fertility":
            fertilities = _predict_fertilities(inputs.params, inputs.source)
        repeat_count = len(candidates.tokens) // len(inputs.source.states)
        source, fertilities = jax.tree.map(
            lambda x: jnp.repeat(x, repeat_count, axis=0), (inputs.source.sequences, fertilities)
        )
        content_mask = make_content_mask(candidates)
        output = predict(copy_source(source, candidates, fertilities), content_mask)
        return output._replace(tokens=jnp.where(content_mask, output.tokens, candidates.tokens))


def copy_source(
    source: PackedSequences, target: PackedSequences, fertilities: Real[Array, "rows source"] | None
) -> DecoderInputs:
    """Resamples the source to the target's length, weighted by `fertilities` or uniformly.

    Target position i of N takes the source token that covers (i + 1/2) / N of the total weight.
    Fertilities that sum to N therefore copy each token exactly that many times.
    """
    source_mask, target_mask = make_content_mask(source), make_content_mask(target)
    weights = source_mask * (1 if fertilities is None else fertilities)
    prefix_mask = make_segment_mask(source, source) & jnp.tri(weights.shape[1], dtype=bool)
    cumulative = jnp.sum(prefix_mask * weights[:, None], axis=-1)[:, None]

    pair_mask = make_segment_mask(target, source) & source_mask[:, None]
    total = jnp.max(pair_mask * cumulative, axis=-1, keepdims=True)
    lengths = count_per_segment(target, target_mask)[..., None]
    covers_midpoint = 2 * lengths * cumulative > (2 * target.positions[..., None] + 1) * total
    source_indices = jnp.argmax(pair_mask & covers_midpoint, axis=-1)
    copied = jnp.take_along_axis(source.tokens, source_indices, axis=1)
    tokens = jnp.where(target_mask, copied, target.tokens)
    return DecoderInputs(target._replace(tokens=tokens), make_segment_mask(target, target))


def _compute_fertility_logits(
    params: Params, source: EncoderOutput
) -> Float[Array, "rows source classes"]:
    return FertilityClassifier().bind({"params": params})(source.states)


def _predict_fertilities(params: Params, source: EncoderOutput) -> Float[Array, "rows source"]:
    """The expected number of target tokens for each source token."""
    probabilities = nn.softmax(_compute_fertility_logits(params, source))
    expected = jnp.sum(probabilities * jnp.arange(FERTILITY_CLASS_COUNT), axis=-1)
    return expected * make_content_mask(source.sequences)


DECODER: NarDecoder = NatDecoder()
