"""The objective: AR cross-entropy, the NAR decoder's terms, mutual and contrastive learning."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from collab_nmt import nar
from collab_nmt.config import Config, ModelConfig, ObjectiveConfig
from collab_nmt.config.methods import COUPLING_TERMS
from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.dropout import DropoutRng
from collab_nmt.model.output_projection import ChunkLimits, compute_token_log_probs
from collab_nmt.model.segment_ops import (
    TokenMask,
    make_content_mask,
)
from collab_nmt.model.transformer import Hint, Params, Transformer
from collab_nmt.nar.protocol import (
    Alignment,
    ForwardPass,
    gather_aligned_states,
    make_identity_alignment,
    score_and_align,
)
from collab_nmt.objective import selection, terms
from collab_nmt.objective.chunked import LossSums
from collab_nmt.objective.token_loss import (
    Labels,
    LossWeights,
    compute_token_loss,
    sum_weighted_losses,
)
from collab_nmt.sequences import PackedSequences
from collab_nmt.train.contrastive import (
    compute_contrastive_terms,
    make_surrogate_loss,
    pool_sentences,
)
from collab_nmt.train.masking import MaskedBatch

_HINT_WEIGHT = 0.5  # DMCL Eq. 4 averages the hint attention and self-attention.


class ModelOutputs(NamedTuple):
    states: dict[str, HiddenStates]
    """For each head, one state per target position."""
    nar_forward: ForwardPass | None = None
    alignment: Alignment | None = None


def count_loss_targets(config: ModelConfig, masked: MaskedBatch) -> dict[str, Int[Array, ""]]:
    """The number of tokens or sentences that each term sums over."""
    batch = masked.batch
    masks_and_terms = [
        (batch.target.segment_ids > 0, ("ce_ar", "nll_ar")),
        (masked.loss_mask, ("ce_nar", "nll_nar", "ce_hybrid", "nll_hybrid")),
        (masked.mutual_mask, ("mutual_ar", "mutual_nar")),
        (batch.example_ids >= 0, ("contrastive_ar", "contrastive_nar")),
        (make_content_mask(batch.target), ("similarity",)),
    ]
    counts = {name: jnp.sum(mask) for mask, names in masks_and_terms for name in names}
    return counts | (nar.get_decoder(config.nar).count_loss_targets(batch) if config.nar else {})


def get_loss_weights(config: Config, step: Int[Array, ""]) -> dict[str, Float[Array, ""]]:
    """The weight of each active term at this update."""
    model, objective = config.model, config.objective
    constant_weights = {"ce_ar": 1.0} if model.ar else {}
    if model.nar:
        constant_weights |= nar.get_decoder(model.nar).get_loss_weights(config)
    if model.hybrid:
        constant_weights["ce_hybrid"] = 1.0
    weights = {name: jnp.asarray(x, jnp.float32) for name, x in constant_weights.items()}
    coupling = {name: getattr(objective, name) for name in COUPLING_TERMS}
    ramp = objective.coupling * jnp.minimum(1.0, (step + 1) / max(objective.coupling_ramp, 1))
    return weights | {name: ramp * weight for name, weight in coupling.items() if weight}


def run_model(
    model: Transformer,
    params: Params,
    masked: MaskedBatch,
    is_hint_active: Array,
    dropout: DropoutRng | None,
) -> ModelOutputs:
    """DCMCL Eqs. 6-8 and 20."""
    batch, inputs, bound = masked.batch, masked.decoder_inputs, model.bind_params(params, dropout)
    sources = bound.encode(batch.source, model.config.decoders)
    states = {"ar": bound.decode_ar(sources["ar"], batch.target)} if model.config.ar else {}
    if inputs is None:
        return ModelOutputs(states)
    hint = (
        None
        if masked.hint is None
        else _run_hint(model, params, masked.hint, is_hint_active, dropout)
    )
    forward = ForwardPass(
        model=model,
        params=params,
        batch=batch,
        source=sources["nar"],
        inputs=inputs,
        states=bound.decode_nar(sources["nar"], inputs, hint),
        output_embedding=bound.get_output_embedding("nar"),
        glancing_alignment=masked.glancing_alignment,
    )
    forward, alignment = score_and_align(nar.get_decoder(model.config.nar), forward)
    states["nar"] = gather_aligned_states(forward.states, alignment)
    if model.config.hybrid:
        states["hybrid"] = bound.combine_states(states["ar"], states["nar"])
    return ModelOutputs(states, forward, alignment)


def compute_loss(
    params: Params,
    masked: MaskedBatch,
    dropout: DropoutRng | None,
    *,
    model: Transformer,
    objective: ObjectiveConfig,
    weights: LossWeights,
    is_hint_active: Array,
    group_rows: int,
) -> tuple[Float[Array, ""], LossSums]:
    """This microbatch's part of the update's loss, and each term's unweighted sum."""
    outputs = run_model(model, params, masked, is_hint_active, dropout)
    target, states = masked.batch.target, outputs.states
    output_embeddings = {
        head: model.bind_params(params).get_output_embedding(head) for head in states
    }
    mutual_masks = _make_mutual_masks(
        objective, masked, outputs, output_embeddings, model.chunk_limits
    )
    labels = Labels(target.tokens, target.segment_ids > 0, masked.loss_mask, mutual_masks)
    loss, token_sums = compute_token_loss(
        output_embeddings, states, labels, weights, objective, model.chunk_limits
    )

    sums: LossSums = {}
    if outputs.nar_forward:
        sums |= nar.get_decoder(model.config.nar).compute_loss(outputs.nar_forward)
    if len(states) > 1:
        means, sentence_mask = pool_sentences(states, masked.batch), masked.batch.example_ids >= 0
        if masked.mean_grads is None:
            sums |= compute_contrastive_terms(means, sentence_mask, weights, objective, group_rows)
        else:
            loss += make_surrogate_loss(means, masked.mean_grads)
        similarity = terms.cosine_similarity(states["ar"], states["nar"])
        sums["similarity"] = jnp.sum(similarity, where=make_content_mask(target))
    return loss + sum_weighted_losses(sums, weights), token_sums | sums


def _make_mutual_masks(
    objective: ObjectiveConfig,
    masked: MaskedBatch,
    outputs: ModelOutputs,
    output_embeddings: dict[str, Array],
    chunk_limits: ChunkLimits,
) -> dict[str, TokenMask]:
    """For each student, the target tokens that have mutual learning."""
    target, mask = masked.batch.target, masked.mutual_mask
    if objective.selection not in ("all", "random"):
        states, output_embeddings = jax.lax.stop_gradient((outputs.states, output_embeddings))
        log_probs = (
            compute_token_log_probs(
                states[head],
                output_embeddings[head].T,
                target.tokens,
                masked.loss_mask,
                chunk_limits,
            )
            for head in ("ar", "nar")
        )
        mask = selection.select_by_confidence(
            objective.selection, target, masked.loss_mask, *log_probs
        )
    if not objective.gate_nar or masked.decoder_inputs is None:
        return {"ar": mask, "nar": mask}
    alignment = make_identity_alignment(target) if outputs.alignment is None else outputs.alignment
    is_visible = selection.is_next_token_visible(masked.decoder_inputs, target, alignment)
    return {"ar": mask, "nar": mask & ~is_visible}


def _run_hint(
    model: Transformer,
    params: Params,
    hint: PackedSequences,
    is_hint_active: Array,
    dropout: DropoutRng | None,
) -> Hint:
    """A conditional in the compiled step, so that dropping the hint needs no recompilation."""

    def encode_hint() -> list[HiddenStates]:
        hint_dropout = dropout and dropout._replace(key=jax.random.fold_in(dropout.key, 1))
        return model.bind_params(params, hint_dropout).encode_hint(hint)

    zeros = jnp.zeros((*hint.tokens.shape, model.config.width), model.dtype)
    outputs = jax.lax.cond(
        is_hint_active, encode_hint, lambda: [zeros] * model.config.decoder_depth
    )
    return Hint(outputs, _HINT_WEIGHT * is_hint_active)
