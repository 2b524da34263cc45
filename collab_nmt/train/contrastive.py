"""Contrastive learning, whose negatives are a group of rows or the batch of all devices."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from collab_nmt.config import ObjectiveConfig
from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.output_projection import ChunkLimits
from collab_nmt.model.segment_ops import make_content_mask, make_segment_one_hot, mean_pool
from collab_nmt.objective import terms
from collab_nmt.objective.chunked import LossSums, chunked_sum
from collab_nmt.objective.token_loss import LossWeights, get_teachers, sum_weighted_losses
from collab_nmt.sequences import Batch
from collab_nmt.train.sharding import MESH_AXES

type SentenceMeans = dict[str, Float[Array, "rows sentences dim"]]
"""For each head, the mean state of each sentence."""
type GroupMeans = Float[Array, "groups sentences dim"]

_CHUNK_LIMITS = ChunkLimits(minimum=4, maximum=1024)


def pool_sentences(states: dict[str, HiddenStates], batch: Batch) -> SentenceMeans:
    """DCMCL Eqs. 15-16."""
    target, sentence_count = batch.target, batch.example_ids.shape[1]
    one_hot = make_segment_one_hot(target, make_content_mask(target), sentence_count)
    return {head: mean_pool(x, one_hot) for head, x in states.items()}


def compute_contrastive_terms(
    means: SentenceMeans,
    sentence_mask: Bool[Array, "rows sentences"],
    weights: LossWeights,
    objective: ObjectiveConfig,
    group_rows: int,
) -> LossSums:
    """DCMCL Eqs. 17-18. With negatives from the batch, `means` must have all of a device's rows."""
    is_global = objective.has_batch_negatives
    group_size = sentence_mask.size if is_global else group_rows * sentence_mask.shape[1]

    def merge_rows(x: Array) -> Array:
        return x.reshape(-1, group_size, *x.shape[2:])

    students, mask = jax.tree.map(merge_rows, (means, sentence_mask))
    teachers = jax.lax.stop_gradient(students) if objective.detach_teacher else students
    sum_losses = _sum_over_batch if is_global else _sum_over_groups
    return {
        name: sum_losses(students[student], teachers[teacher], mask)
        for student, teacher in get_teachers(means).items()
        if (name := f"contrastive_{student}") in weights
    }


def differentiate_contrastive_loss(
    means: SentenceMeans, batch: Batch, weights: LossWeights, objective: ObjectiveConfig
) -> tuple[tuple[Float[Array, ""], LossSums], SentenceMeans]:
    """The loss and sums of a device's rows, and the gradient for their `means`.

    Negatives from the batch couple all microbatches. So a first pass computes every mean, and each
    microbatch then backpropagates its part of this gradient, through `make_surrogate_loss`.
    """

    @partial(jax.value_and_grad, has_aux=True)
    def compute_loss(means: SentenceMeans) -> tuple[Float[Array, ""], LossSums]:
        sums = compute_contrastive_terms(means, batch.example_ids >= 0, weights, objective, 1)
        return sum_weighted_losses(sums, weights), sums

    return compute_loss(means)


def make_surrogate_loss(means: SentenceMeans, grads: SentenceMeans) -> Float[Array, ""]:
    """Zero, with `grads` as its gradient for `means`."""
    return optax.tree.vdot(optax.tree.sub(means, jax.lax.stop_gradient(means)), grads)


def _sum_over_groups(
    student: GroupMeans, teacher: GroupMeans, mask: Bool[Array, "groups sentences"]
) -> Float[Array, ""]:
    return jnp.where(mask, terms.contrastive_loss(student, teacher, mask), 0).sum()


def _sum_over_batch(
    student: GroupMeans, teacher: GroupMeans, mask: Bool[Array, "1 sentences"]
) -> Float[Array, ""]:
    """Each device has one group. Most of its entries are padding, which the chunks skip."""
    teacher, teacher_mask = jax.lax.all_gather((teacher, mask), MESH_AXES, axis=1, tiled=True)

    def sum_chunk(
        candidates: Array, chunk: Array, labels: tuple[Array, Array]
    ) -> tuple[Array, LossSums]:
        positive_ids, chunk_mask = labels
        (losses,) = terms.contrastive_loss(chunk[None], candidates, teacher_mask, positive_ids)
        return losses @ chunk_mask, {}

    labels = jax.lax.axis_index(MESH_AXES) * mask.size + jnp.arange(mask.size), mask[0]
    loss_indices = jnp.where(mask[0], 0, 1)
    return chunked_sum([sum_chunk], loss_indices, teacher, student[0], labels, _CHUNK_LIMITS)[0]
