"""The conditional masked language model, decoded by Mask-Predict."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from collab_nmt.config import Config
from collab_nmt.decode.iterative_refinement import mask_predict
from collab_nmt.model.output_projection import DecoderOutput
from collab_nmt.model.segment_ops import (
    TokenMask,
    count_per_segment,
    make_content_mask,
    make_segment_mask,
    rank_in_segment,
)
from collab_nmt.model.transformer import DecoderInputs
from collab_nmt.nar.length_conditioned import LengthConditionedDecoder, PredictFn
from collab_nmt.nar.protocol import NarDecoder, SearchInputs
from collab_nmt.objective import rng
from collab_nmt.sequences import MASK, Batch, PackedSequences


class CmlmDecoder(LengthConditionedDecoder):
    supported_settings = LengthConditionedDecoder.supported_settings | {
        "objective.mask_ratio",
        "decode.iterations",
        "decode.doubt_neighbours",
        "decode.refined_lengths",
    }

    def make_training_inputs(
        self, key: PRNGKeyArray, batch: Batch, config: Config
    ) -> tuple[DecoderInputs, TokenMask]:
        """Masks between 1 and N tokens, uniformly, or a fixed ratio. EOS stays visible."""
        target, content_mask = batch.target, make_content_mask(batch.target)
        count_key, order_key = jax.random.split(key)
        lengths, ratio = count_per_segment(target, content_mask), config.objective.mask_ratio
        if ratio is None:
            mask_count = 1 + jnp.floor(rng.sample_per_sentence(count_key, batch) * lengths)
        else:
            mask_count = jnp.maximum(1, jnp.round(ratio * lengths))
        ranks = rank_in_segment(target, content_mask, rng.sample_per_token(order_key, batch))
        is_masked = content_mask & (ranks < mask_count)
        tokens = jnp.where(is_masked, MASK, target.tokens)
        return _make_inputs(target._replace(tokens=tokens)), is_masked

    def fill_candidates(
        self, predict: PredictFn, candidates: PackedSequences, inputs: SearchInputs
    ) -> DecoderOutput:
        return mask_predict(
            lambda sequences, is_masked: predict(_make_inputs(sequences), is_masked),
            candidates,
            len(inputs.source.states),
            inputs.options,
        )


def _make_inputs(sequences: PackedSequences) -> DecoderInputs:
    return DecoderInputs(sequences, make_segment_mask(sequences, sequences))


DECODER: NarDecoder = CmlmDecoder()
