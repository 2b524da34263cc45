"""Glancing (Qian et al. 2020): the more errors a first pass makes, the more tokens are revealed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.model.output_projection import predict_tokens
from collab_nmt.model.segment_ops import (
    TokenIds,
    TokenMask,
    count_per_segment,
    make_content_mask,
    rank_in_segment,
)
from collab_nmt.model.transformer import DecoderInputs, Params, Transformer
from collab_nmt.nar.protocol import (
    Alignment,
    ForwardPass,
    gather_aligned_states,
    make_identity_alignment,
    score_and_align,
)
from collab_nmt.objective import rng
from collab_nmt.sequences import Batch


class FirstPass(NamedTuple):
    tokens: TokenIds
    """For each target token, the prediction at its aligned position."""
    alignment: Alignment


def run_first_pass(
    model: Transformer,
    params: Params,
    microbatch_count: int,
    batch: Batch,
    inputs: DecoderInputs,
) -> FirstPass:
    """Runs the NAR decoder without dropout, in microbatches so that peak memory does not grow."""

    def run_microbatch(microbatch: tuple[Batch, DecoderInputs]) -> FirstPass:
        (batch, inputs), bound = microbatch, model.bind_params(params)
        source = bound.encode(batch.source, ("nar",))["nar"]
        states, embedding = bound.decode_nar(source, inputs), bound.get_output_embedding("nar")
        forward = ForwardPass(model, params, batch, source, inputs, states, embedding)
        _, alignment = score_and_align(nar.get_decoder(model.config.nar), forward)
        output = predict_tokens(
            gather_aligned_states(states, alignment),
            embedding.T,
            batch.target,
            make_content_mask(batch.target),
            jnp.zeros(model.vocab_size, bool),
            model.chunk_limits,
        )
        if alignment is None:
            alignment = make_identity_alignment(batch.target)
        return FirstPass(output.tokens, alignment)

    microbatches = jax.tree.map(
        lambda x: x.reshape(microbatch_count, -1, *x.shape[1:]), (batch, inputs)
    )
    outputs = jax.lax.map(run_microbatch, microbatches)
    return FirstPass(*(x.reshape(batch.target.tokens.shape) for x in outputs))


def get_glancing_ratio(config: Config, step: ArrayLike) -> ArrayLike:
    """The number of tokens to reveal for each error, at the zero-based `step`."""
    start, end = config.objective.glance, config.objective.glance_end
    return start if end is None else start + (end - start) * step / config.glancing_steps


def sample_glancing_mask(
    key: PRNGKeyArray, batch: Batch, counted_mask: TokenMask, ratio: ArrayLike
) -> TokenMask:
    """Random target tokens: `ratio` times the sentence's count in `counted_mask`, rounded down."""
    target, content_mask = batch.target, make_content_mask(batch.target)
    ranks = rank_in_segment(target, content_mask, rng.sample_per_token(key, batch))
    return content_mask & (ranks + 1 <= ratio * count_per_segment(target, counted_mask))


def reveal_tokens(inputs: DecoderInputs, tokens: TokenIds, alignment: Alignment) -> DecoderInputs:
    """Writes each of `tokens` into `inputs` at its aligned position, unless that is -1."""
    sequences, row_indices = inputs.sequences, jnp.arange(len(tokens))[:, None]
    positions = jnp.where(alignment < 0, sequences.tokens.shape[1], alignment)
    revealed = jnp.asarray(sequences.tokens).at[row_indices, positions].set(tokens, mode="drop")
    return inputs._replace(sequences=sequences._replace(tokens=revealed))
