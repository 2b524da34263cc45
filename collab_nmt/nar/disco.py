"""The disentangled-context Transformer (DisCo), decoded by parallel easy-first search."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from collab_nmt.config import Config
from collab_nmt.decode.iterative_refinement import easy_first
from collab_nmt.model.attention import AttentionMask
from collab_nmt.model.output_projection import DecoderOutput
from collab_nmt.model.segment_ops import TokenMask, make_content_mask, make_segment_mask
from collab_nmt.model.transformer import DecoderInputs
from collab_nmt.nar.length_conditioned import LengthConditionedDecoder, PredictFn
from collab_nmt.nar.protocol import NarDecoder, SearchInputs
from collab_nmt.objective import rng
from collab_nmt.sequences import MASK, Batch, PackedSequences


class DiscoDecoder(LengthConditionedDecoder):
    supported_settings = LengthConditionedDecoder.supported_settings | {"decode.iterations"}

    def make_training_inputs(
        self, key: PRNGKeyArray, batch: Batch, config: Config
    ) -> tuple[DecoderInputs, TokenMask]:
        """Every token is predicted, from its own random subset of the other tokens."""
        # Keeping each token with one uniform probability makes the subset's size uniform too.
        probability_key, pair_key = jax.random.split(key)
        keep_probability = rng.sample_per_token(probability_key, batch)[:, :, None]
        context_mask = rng.sample_per_token_pair(pair_key, batch) < keep_probability
        return _make_inputs(batch.target, context_mask), make_content_mask(batch.target)

    def fill_candidates(
        self, predict: PredictFn, candidates: PackedSequences, inputs: SearchInputs
    ) -> DecoderOutput:
        def predict_from_context(
            sequences: PackedSequences, context_mask: AttentionMask, update_mask: TokenMask
        ) -> DecoderOutput:
            return predict(_make_inputs(sequences, context_mask), update_mask)

        source_count, iterations = len(inputs.source.states), inputs.options.iterations or 1
        return easy_first(predict_from_context, candidates, source_count, iterations)


def _make_inputs(sequences: PackedSequences, context_mask: AttentionMask) -> DecoderInputs:
    """The residual stream starts from MASK tokens, and no position attends to its own token."""
    content_mask = make_content_mask(sequences)
    off_diagonal = context_mask & ~jnp.eye(content_mask.shape[1], dtype=bool)
    mask = make_segment_mask(sequences, sequences) & (off_diagonal | ~content_mask[:, None])
    masked = sequences._replace(tokens=jnp.full_like(sequences.tokens, MASK))
    return DecoderInputs(masked, mask, context=sequences.tokens)


DECODER: NarDecoder = DiscoDecoder()
