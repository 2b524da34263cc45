"""Sums a loss over tokens chunk by chunk, so that no tokens x vocabulary array is materialized."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from collab_nmt.model.output_projection import ChunkLimits

type LossSums = dict[str, Float[Array, ""]]
type ChunkLoss = Callable[[PyTree, PyTree, PyTree], tuple[Float[Array, ""], LossSums]]
"""(output embeddings, a chunk of states, a chunk of labels) -> (loss, sums to log)"""


def chunked_sum(
    loss_fns: Sequence[ChunkLoss],
    loss_indices: Int[Array, " tokens"],
    embeddings: PyTree,
    states: PyTree,
    labels: PyTree,
    chunk_limits: ChunkLimits,
) -> tuple[Float[Array, ""], LossSums]:
    """The total loss, differentiable in `embeddings` and `states`, and the total of each sum.

    Token i needs `loss_fns[loss_indices[i]]`, or no loss if that index is out of range. Tokens are
    sorted by index, and only the chunks that need a loss run. A chunk with two indices runs the
    lower one's function, so that must also be correct for later tokens and for all-zero labels.
    """
    chunk_size = chunk_limits.get_size(len(loss_indices))
    if chunk_size == len(loss_indices):
        return loss_fns[0](embeddings, states, labels)
    order = jnp.argsort(loss_indices)
    order = jnp.pad(order, (0, -len(order) % chunk_size), constant_values=len(order))
    ends = [-(-jnp.sum(loss_indices <= index) // chunk_size) for index in range(len(loss_fns))]

    def gather_chunks(x: Array) -> Array:
        return x.at[order.reshape(-1, chunk_size)].get(mode="fill", fill_value=0)

    states, labels = jax.tree.map(gather_chunks, (states, labels))

    # A dynamic trip count rules out reverse mode, so each chunk is differentiated inside the loop.
    detached_embeddings, detached_states = jax.lax.stop_gradient((embeddings, states))

    def accumulate_chunk(loss_fn: ChunkLoss, index: Int[Array, ""], totals: Any) -> Any:
        loss, sums, embedding_grads, state_grads = totals
        chunk = jax.tree.map(lambda x: x[index], (detached_states, labels))
        grad_fn = jax.value_and_grad(loss_fn, (0, 1), has_aux=True)
        (chunk_loss, chunk_sums), chunk_grads = grad_fn(detached_embeddings, *chunk)
        return (
            loss + chunk_loss,
            {name: sums[name] + chunk_sums.get(name, 0) for name in sums},
            jax.tree.map(jnp.add, embedding_grads, chunk_grads[0]),
            jax.tree.map(lambda x, update: x.at[index].set(update), state_grads, chunk_grads[1]),
        )

    first_chunk = jax.tree.map(lambda x: x[0], (detached_states, labels))
    shapes = (*jax.eval_shape(loss_fns[0], detached_embeddings, *first_chunk), embeddings, states)
    totals = jax.tree.map(lambda x: jnp.zeros(x.shape), shapes)
    for loss_fn, start, end in zip(loss_fns, [0, *ends], ends, strict=False):
        loop_body = jax.tree_util.Partial(accumulate_chunk, loss_fn)
        totals = jax.lax.fori_loop(start, end, loop_body, totals)
    loss, sums, *grads = totals
    return _attach_gradient(loss, [embeddings, states], grads), sums


@jax.custom_vjp
def _attach_gradient(value: Float[Array, ""], inputs: PyTree, grads: PyTree) -> Float[Array, ""]:
    """Returns `value`, with `grads` as its gradient with respect to `inputs`."""
    return value


def _attach_gradient_fwd(value: Array, inputs: PyTree, grads: PyTree) -> tuple[Array, PyTree]:
    return value, jax.tree.map(lambda grad, x: grad.astype(x.dtype), grads, inputs)


def _attach_gradient_bwd(grads: PyTree, cotangent: Array) -> tuple[None, PyTree, None]:
    return None, jax.tree.map(lambda grad: (cotangent * grad).astype(grad.dtype), grads), None


_attach_gradient.defvjp(_attach_gradient_fwd, _attach_gradient_bwd)
