"""Samples a batch's masks: the NAR decoder's inputs, the hint, and the tokens in the loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.model.segment_ops import TokenMask, make_content_mask
from collab_nmt.model.transformer import DecoderInputs
from collab_nmt.nar.protocol import Alignment
from collab_nmt.objective import curriculum, rng, selection
from collab_nmt.sequences import MASK, Batch, PackedSequences
from collab_nmt.train.contrastive import SentenceMeans
from collab_nmt.train.glancing import (
    FirstPass,
    get_glancing_ratio,
    reveal_tokens,
    sample_glancing_mask,
)


class MaskedBatch(NamedTuple):
    """A batch with all its masks sampled. The first axis of every array is the row."""

    batch: Batch
    loss_mask: TokenMask
    """The tokens that the NAR decoder must predict, except those revealed to it."""
    mutual_mask: TokenMask
    """The part of `loss_mask` with mutual learning. Selection by confidence keeps its size."""
    decoder_inputs: DecoderInputs | None = None
    hint: PackedSequences | None = None
    glancing_alignment: Alignment | None = None
    """Where glancing has written each target token into `decoder_inputs`, or -1."""
    mean_grads: SentenceMeans | None = None
    """The contrastive loss's gradient, if its negatives span several microbatches."""


def sample_masks(
    config: Config,
    key: PRNGKeyArray,
    batch: Batch,
    hint_mask_ratio: Float[Array, ""],
    step: Int[Array, ""],
    run_first_pass: Callable[[Batch, DecoderInputs], FirstPass] | None = None,
) -> MaskedBatch:
    """At a `hint_mask_ratio` of 1 the hint reveals nothing. Glancing needs `run_first_pass`."""
    target = batch.target
    if not config.model.nar:
        empty_mask = jnp.zeros(target.tokens.shape, bool)
        return MaskedBatch(batch, empty_mask, empty_mask)
    inputs_key, hint_key, selection_key, glancing_key = jax.random.split(key, 4)
    decoder = nar.get_decoder(config.model.nar)
    inputs, loss_mask = decoder.make_training_inputs(inputs_key, batch, config)

    glancing_alignment = None
    if (
        run_first_pass
        and config.objective.glance
        and "objective.glance" in decoder.supported_settings
    ):

        def sample_glancing_alignment() -> Alignment:
            predicted, alignment = run_first_pass(batch, inputs)
            if config.objective.glance_schedule == "hint":
                counted_mask, ratio = loss_mask, 1 - hint_mask_ratio
            else:
                counted_mask = loss_mask & (predicted != target.tokens)
                ratio = jnp.asarray(get_glancing_ratio(config, step))
            glancing_mask = sample_glancing_mask(glancing_key, batch, counted_mask, ratio)
            return jnp.where(glancing_mask, alignment, -1)

        glancing_alignment = jax.lax.cond(
            step < config.glancing_steps,
            sample_glancing_alignment,
            lambda: jnp.full(target.tokens.shape, -1),
        )
        inputs = reveal_tokens(inputs, target.tokens, glancing_alignment)
        loss_mask = loss_mask & (glancing_alignment < 0)

    hint = None
    if config.hint_steps:
        hint_mask = curriculum.sample_hint_mask(hint_key, batch, hint_mask_ratio, loss_mask)
        is_hidden = make_content_mask(target) & ~hint_mask
        hint = target._replace(tokens=jnp.where(is_hidden, MASK, target.tokens))
        if not config.hint.score_revealed:
            loss_mask = loss_mask & ~hint_mask

    mutual_mask = loss_mask
    if config.objective.selection != "all":
        order = rng.sample_per_token(selection_key, batch)
        mutual_mask = selection.select_half(target, loss_mask, order)
    return MaskedBatch(batch, loss_mask, mutual_mask, inputs, hint, glancing_alignment)
