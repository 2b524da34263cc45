"""Small random graphs, and their paths by exhaustive enumeration."""

import itertools

import numpy as np

from collab_nmt.model.graph import IMPOSSIBLE, MAX_JUMP


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def make_transitions(rng, vertex_count):
    """A float64 [origin, destination] matrix of log-probabilities, with -inf for no edge."""
    matrix = np.full((vertex_count, vertex_count), -np.inf)
    for origin in range(vertex_count - 1):
        successors = matrix[origin, origin + 1 : origin + 1 + MAX_JUMP]
        successors[:] = log_softmax(2 * rng.normal(size=len(successors)))
    return matrix


def to_band(matrices, row_length):
    """The [jumps, vertices] band of one row, which has the graphs of `matrices` in order."""
    band, offset = np.full((MAX_JUMP, row_length), IMPOSSIBLE, np.float32), 0
    for matrix in matrices:
        for origin, destination in np.argwhere(np.isfinite(matrix)):
            band[destination - origin - 1, offset + origin] = matrix[origin, destination]
        offset += len(matrix)
    return band


def iter_paths(matrix, content_count):
    """Yields (inner vertices, log-probability) for each path from the first vertex to the last."""
    for inner in itertools.combinations(range(1, len(matrix) - 1), content_count):
        score = matrix[(0, *inner), (*inner, len(matrix) - 1)].sum()
        if np.isfinite(score):
            yield inner, score
