"""Dynamic programming over a directed acyclic graph whose edges go at most `MAX_JUMP` ahead.

A row holds the vertices of one or more sentences, in order. Edges are stored as a band: index j of
the `jumps` axis is the edge between two vertices that are j + 1 apart. Scores are in log space.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

MAX_JUMP = 16
"""It keeps the cost of each target token linear in the number of vertices."""
IMPOSSIBLE = -1e9
"""The score of a missing edge. With -inf, gradients would be NaN."""

type Edges = Float[Array, "jumps rows vertices"]
type VertexScores = Float[Array, "rows vertices"]
type StepVertices = Int[Array, "steps rows"]
type Reduction = Callable[[Edges, int], VertexScores]
"""`jax.nn.logsumexp` sums over paths, and `jnp.max` selects the best."""


def gather_successors(
    values: Shaped[Array, "rows vertices"], fill_value: float = IMPOSSIBLE
) -> Shaped[Array, "jumps rows vertices"]:
    """For each edge that leaves a vertex, the value at its destination."""
    padded = jnp.pad(values, ((0, 0), (0, MAX_JUMP)), constant_values=fill_value)
    return jnp.stack([padded[:, jump : jump + values.shape[1]] for jump in range(1, MAX_JUMP + 1)])


def index_by_destination(outgoing: Edges) -> Edges:
    """Converts the edges that leave each vertex into those that enter each vertex."""
    return jnp.stack([_shift_right(scores, jump) for jump, scores in enumerate(outgoing, 1)])


def split_vertices(edges: Float[Array, "jumps rows vertices count count"]) -> Edges:
    """Replaces vertex v by `count` vertices, from v x `count`. The result has a wider band.

    The last two axes of `edges` select one of the origin's vertices, and one of the destination's.
    """
    _, row_count, vertex_count, count, _ = edges.shape
    by_origin = edges.transpose(3, 0, 4, 1, 2).reshape(count, -1, row_count, vertex_count)
    bands = [
        jnp.pad(band, ((count - 1 - index, index), (0, 0), (0, 0)), constant_values=IMPOSSIBLE)
        for index, band in enumerate(by_origin)
    ]
    return jnp.stack(bands, axis=-1).reshape(-1, row_count, vertex_count * count)


def follow_edges(reduce: Reduction, scores: VertexScores, incoming: Edges) -> VertexScores:
    """Extends the paths that end at each vertex by one edge."""
    origins = jnp.stack([_shift_right(scores, jump) for jump in range(1, len(incoming) + 1)])
    return reduce(origins + incoming, 0)


def score_prefixes(
    reduce: Reduction,
    incoming: Edges,
    emissions: Float[Array, "steps rows vertices"],
    start_vertices: StepVertices,
) -> Float[Array, "steps rows vertices"]:
    """The forward algorithm: the score of the paths that reach each vertex at each step.

    A step follows one edge and adds the destination's emission score. Where `start_vertices` is
    not -1, the step discards the earlier paths and starts from that vertex.
    """
    vertex_indices = jnp.arange(emissions.shape[-1])

    def run_step(scores: VertexScores, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        emission, start = inputs[0], inputs[1][:, None]
        scores = jnp.where(start < 0, scores, jnp.where(vertex_indices == start, 0, IMPOSSIBLE))
        scores = follow_edges(reduce, scores, incoming) + emission
        return scores, scores

    # Without the checkpoint, the backward pass would store every edge's score at every step.
    checkpointed_step = jax.checkpoint(run_step, prevent_cse=False)
    initial_scores = jnp.zeros(emissions.shape[1:])
    return jax.lax.scan(checkpointed_step, initial_scores, (emissions, start_vertices))[1]


def backtrack(
    incoming: Edges, best_scores: Float[Array, "steps rows vertices"], end_vertices: StepVertices
) -> StepVertices:
    """The Viterbi path: its vertex at each step, from `score_prefixes` with `jnp.max`.

    A path ends wherever `end_vertices` is not -1. Steps that belong to no path are arbitrary.
    """
    rows, jumps = jnp.arange(best_scores.shape[1]), jnp.arange(1, len(incoming) + 1)[:, None]

    def run_step(vertex: Int[Array, " rows"], inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        previous_scores, end = inputs
        vertex = jnp.where(end < 0, vertex, end)
        origins = jnp.maximum(vertex - jumps, 0)
        best_jump = jnp.argmax(previous_scores[rows, origins] + incoming[:, rows, vertex], axis=0)
        return origins[best_jump, rows], vertex

    inputs = jnp.roll(best_scores, 1, axis=0), end_vertices
    return jax.lax.scan(run_step, jnp.zeros_like(rows), inputs, reverse=True)[1]


def _shift_right(scores: VertexScores, count: int) -> VertexScores:
    padded = jnp.pad(scores, ((0, 0), (count, 0)), constant_values=IMPOSSIBLE)
    return padded[:, : scores.shape[1]]
