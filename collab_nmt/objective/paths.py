"""The likelihood of a target under a directed acyclic graph, and its alignment with the vertices.

A path starts at its sentence's first vertex, which emits nothing. Each later vertex on it emits one
target token, and the sentence's last vertex emits EOS.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from collab_nmt.model import graph
from collab_nmt.model.segment_ops import make_segment_mask
from collab_nmt.sequences import EOS, AnyArray, PackedSequences


class Lattice(NamedTuple):
    """A graph and a target. Each position of a target row is one step of `model.graph`."""

    incoming: graph.Edges
    emissions: Float[Array, "target rows vertices"]
    start_vertices: graph.StepVertices
    """At each sentence's first token, its first vertex. -1 elsewhere."""
    end_vertices: graph.StepVertices
    """At each sentence's EOS, its last vertex. -1 elsewhere."""


def build_lattice(
    transitions: graph.Edges,
    emissions: Float[Array, "rows target vertices"],
    vertices: PackedSequences,
    target: PackedSequences,
    fixed_vertices: Int[Array, "rows target"] | None = None,
) -> Lattice:
    """A target token can be emitted only at its index in `fixed_vertices`, unless that is -1."""
    first_vertices, vertex_counts = find_vertex_range(target, vertices)
    last_vertices = first_vertices + vertex_counts - 1
    is_eos = target.tokens == EOS
    emissions = jnp.where(is_eos[..., None], 0, emissions)
    if fixed_vertices is not None:
        fixed = fixed_vertices[..., None]
        is_allowed = (fixed < 0) | (fixed == jnp.arange(emissions.shape[-1]))
        emissions = jnp.where(is_allowed, emissions, graph.IMPOSSIBLE)
    return Lattice(
        graph.index_by_destination(transitions),
        emissions.swapaxes(0, 1),
        jnp.where(target.positions == 0, first_vertices, -1).T,
        jnp.where(is_eos, last_vertices, -1).T,
    )


def find_vertex_range(
    target: PackedSequences, vertices: PackedSequences
) -> tuple[Int[Array, "rows target"], Int[Array, "rows target"]]:
    """For each target token, the index of its sentence's first vertex, and the vertex count."""
    segment_mask = make_segment_mask(target, vertices)
    return segment_mask.argmax(axis=-1), segment_mask.sum(axis=-1)


def has_path(
    token_count: Int[AnyArray, "*shape"], vertex_count: Int[AnyArray, "*shape"]
) -> Bool[AnyArray, "*shape"]:
    """Whether a graph can emit `token_count` tokens, including EOS."""
    return (token_count < vertex_count) & (token_count * graph.MAX_JUMP >= vertex_count - 1)


def sum_paths(lattice: Lattice) -> Float[Array, "rows target"]:
    """At each EOS, the log of the total probability of its sentence's paths. 0 elsewhere."""
    scores = _score_prefixes(jax.nn.logsumexp, lattice)
    totals = jnp.take_along_axis(scores, lattice.end_vertices[..., None], axis=-1)[..., 0]
    return jnp.where(lattice.end_vertices < 0, 0, totals).T


def find_best_path(lattice: Lattice) -> Int[Array, "rows target"]:
    """The vertex of each target token on its sentence's most probable path, if it has a path."""
    lattice = jax.lax.stop_gradient(lattice)
    scores = _score_prefixes(jnp.max, lattice)
    return graph.backtrack(lattice.incoming, scores, lattice.end_vertices).T


def _score_prefixes(
    reduce: graph.Reduction, lattice: Lattice
) -> Float[Array, "target rows vertices"]:
    return graph.score_prefixes(reduce, lattice.incoming, lattice.emissions, lattice.start_vertices)
