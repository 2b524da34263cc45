"""The loss terms that need logits: each head's cross-entropy, and mutual learning.

A head is one of the model's outputs: "ar", "nar" or "hybrid", which combines both decoders' states.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from collab_nmt.config import ObjectiveConfig
from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.output_projection import ChunkLimits, compute_logits
from collab_nmt.objective import terms
from collab_nmt.objective.chunked import LossSums, chunked_sum

type LossWeights = Mapping[str, Float[Array, ""]]
"""For each active term, its weight divided by its global count of tokens or sentences."""


class Labels(NamedTuple):
    target_ids: Int[Array, " *tokens"]
    token_mask: Bool[Array, " *tokens"]
    """The positions with an AR loss: all but padding."""
    loss_mask: Bool[Array, " *tokens"]
    """The positions with a loss for NAR and for the hybrid teacher."""
    mutual_masks: Mapping[str, Bool[Array, " *tokens"]]
    """For each student, the subset of `loss_mask` that has mutual learning."""


def compute_token_loss(
    embeddings: Mapping[str, Float[Array, "vocab dim"]],
    states: Mapping[str, HiddenStates],
    labels: Labels,
    weights: LossWeights,
    objective: ObjectiveConfig,
    chunk_limits: ChunkLimits,
) -> tuple[Float[Array, ""], LossSums]:
    """The weighted loss and each term's sum. NAR logits are computed only within `loss_mask`."""
    states, labels = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (states, labels))
    # Each group pairs the heads to project with the mask of the tokens that need them.
    groups = [(tuple(states), labels.loss_mask)] if "nar" in states else []
    if "ar" in states:
        groups.append((("ar",), labels.token_mask))
    loss_indices = jnp.select([mask for _, mask in groups], range(len(groups)), len(groups))
    loss_fns = [partial(_compute_chunk_loss, heads, weights, objective) for heads, _ in groups]
    return chunked_sum(loss_fns, loss_indices, embeddings, states, labels, chunk_limits)


def _compute_chunk_loss(
    heads: tuple[str, ...],
    weights: LossWeights,
    objective: ObjectiveConfig,
    embeddings: Mapping[str, Float[Array, "vocab dim"]],
    states: Mapping[str, Float[Array, "chunk dim"]],
    labels: Labels,
) -> tuple[Float[Array, ""], LossSums]:
    predictions = {
        head: terms.Distribution.from_logits(compute_logits(states[head], embeddings[head].T))
        for head in heads
    }
    nll = {x: terms.negative_log_likelihood(predictions[x], labels.target_ids) for x in heads}
    sums, smoothing = {}, objective.label_smoothing
    for head, prediction in predictions.items():
        mask = labels.token_mask if head == "ar" else labels.loss_mask
        sums[f"ce_{head}"] = mask @ terms.cross_entropy(prediction, labels.target_ids, smoothing)
        sums[f"nll_{head}"] = mask @ nll[head]
    teachers = jax.lax.stop_gradient(predictions) if objective.detach_teacher else predictions
    for student, teacher in get_teachers(heads).items():
        if f"mutual_{student}" in weights:
            mask = labels.mutual_masks[student]
            if objective.gate_ar and student == "ar":  # A weaker teacher would degrade AR.
                mask &= nll[teacher] < nll[student]
            divergence = terms.kl_divergence(predictions[student], teachers[teacher])
            sums[f"mutual_{student}"] = mask @ divergence
    return sum_weighted_losses(sums, weights), sums


def get_teachers(heads: Collection[str]) -> dict[str, str]:
    """Each student's teacher: the other decoder (DCMCL Eq. 19), or the hybrid (Eq. 23)."""
    if "hybrid" in heads:
        return {"ar": "hybrid", "nar": "hybrid"}
    return {"ar": "nar", "nar": "ar"} if len(heads) == 2 else {}


def sum_weighted_losses(sums: LossSums, weights: LossWeights) -> Float[Array, ""]:
    """DCMCL Eqs. 19 and 23, over the terms in `sums`."""
    return sum((weights[name] * sums[name] for name in sums if name in weights), jnp.zeros(()))
