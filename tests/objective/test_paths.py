"""The path sum, its gradient and the alignment against exhaustive enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.model.graph import MAX_JUMP
from collab_nmt.objective import paths
from collab_nmt.sequences import EOS, PackedSequences
from tests.support import graphs

# (vertices, content tokens) of each sentence of one packed row. The last graph is longer than
# MAX_JUMP, and the second has exactly one path.
SIZES = [(7, 3), (5, 3), (3, 1), (MAX_JUMP + 5, 2)]
VERTEX_STARTS = np.cumsum([0, *(vertex_count for vertex_count, _ in SIZES)])
TARGET_STARTS = np.cumsum([0, *(token_count + 1 for _, token_count in SIZES)])
RNG = np.random.default_rng(0)
MATRICES = [graphs.make_transitions(RNG, vertex_count) for vertex_count, _ in SIZES]
BAND = graphs.to_band(MATRICES, VERTEX_STARTS[-1] + 2)[:, None]
EMISSIONS = -RNG.exponential(size=(1, TARGET_STARTS[-1] + 2, VERTEX_STARTS[-1] + 2))
NOTHING_FIXED = np.full(EMISSIONS.shape[:2], -1)
TWO_FIXED = NOTHING_FIXED.copy()
TWO_FIXED[0, [1, TARGET_STARTS[3]]] = 4, VERTEX_STARTS[3] + 9
with_fixed_vertices = pytest.mark.parametrize(
    "fixed", [NOTHING_FIXED, TWO_FIXED], ids=["free", "glancing"]
)


def make_row(starts):
    """Sentences between consecutive `starts`, and two padding positions."""
    arrays = np.zeros((3, 1, starts[-1] + 2), np.int32)
    for index, (start, end) in enumerate(itertools.pairwise(starts)):
        for position, column in enumerate(range(start, end)):
            arrays[:, 0, column] = EOS if column == end - 1 else 9, index + 1, position
    return PackedSequences(*map(jnp.asarray, arrays))


def build_lattice(fixed, band=BAND, emissions=EMISSIONS):
    vertices, target = make_row(VERTEX_STARTS), make_row(TARGET_STARTS)
    return paths.build_lattice(band, emissions, vertices, target, fixed)


def enumerate_paths(index, fixed):
    """The probability of each path of sentence `index`, by its vertices' indices in the row."""
    probabilities, columns = {}, TARGET_STARTS[index] + np.arange(SIZES[index][1])
    for inner, score in graphs.iter_paths(MATRICES[index], SIZES[index][1]):
        vertices = VERTEX_STARTS[index] + np.array(inner)
        if ((fixed[0, columns] < 0) | (fixed[0, columns] == vertices)).all():
            path = (*vertices.tolist(), VERTEX_STARTS[index + 1] - 1)
            probabilities[path] = np.exp(score + EMISSIONS[0, columns, vertices].sum())
    return probabilities


def read_path(alignment, index):
    return tuple(alignment[0, TARGET_STARTS[index] : TARGET_STARTS[index + 1]].tolist())


@with_fixed_vertices
def test_path_sum_equals_enumeration(fixed):
    expected = np.zeros(EMISSIONS.shape[:2])
    for index in range(len(SIZES)):
        total = sum(enumerate_paths(index, fixed).values())
        expected[0, TARGET_STARTS[index + 1] - 1] = np.log(total)
    np.testing.assert_allclose(jax.jit(paths.sum_paths)(build_lattice(fixed)), expected, rtol=1e-5)


@with_fixed_vertices
def test_path_sum_gradient_equals_the_posterior_count_of_each_edge_and_emission(fixed):
    edge_counts, emission_counts = np.zeros(BAND.shape), np.zeros(EMISSIONS.shape)
    for index in range(len(SIZES)):
        probabilities = enumerate_paths(index, fixed)
        for path, probability in probabilities.items():
            posterior = probability / sum(probabilities.values())
            origins = np.array([VERTEX_STARTS[index], *path[:-1]])
            edge_counts[path - origins - 1, 0, origins] += posterior
            emission_counts[0, TARGET_STARTS[index] + np.arange(len(path) - 1), path[:-1]] += (
                posterior
            )
    grad_fn = jax.grad(lambda *x: paths.sum_paths(build_lattice(fixed, *x)).sum(), (0, 1))
    band_grad, emission_grad = jax.jit(grad_fn)(BAND, EMISSIONS)
    np.testing.assert_allclose(band_grad, edge_counts, atol=1e-5)
    np.testing.assert_allclose(emission_grad, emission_counts, atol=1e-5)


@with_fixed_vertices
def test_best_path_equals_enumeration(fixed):
    alignment = jax.jit(paths.find_best_path)(build_lattice(fixed))
    for index in range(len(SIZES)):
        probabilities = enumerate_paths(index, fixed)
        assert read_path(alignment, index) == max(probabilities, key=probabilities.get)


@pytest.mark.parametrize("token_count", [2, 3, 4])
def test_has_path_equals_enumeration(token_count):
    for vertex_count in (*range(3, 7), *range(2 * MAX_JUMP, 2 * MAX_JUMP + 3)):
        matrix = graphs.make_transitions(RNG, vertex_count)
        expected = bool(list(graphs.iter_paths(matrix, token_count - 1)))
        assert paths.has_path(token_count, vertex_count) == expected
