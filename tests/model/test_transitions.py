import jax
import numpy as np

from collab_nmt.model.graph import MAX_JUMP
from collab_nmt.model.transitions import TransitionHead
from collab_nmt.sequences import PackedSequences
from tests.support import graphs

VERTEX_COUNTS = [5, 2 * MAX_JUMP + 3, 3]


def compute_transition_matrix(params, states):
    """One sentence's [origin, destination] log-probabilities, with plain loops in float64."""
    (count, width), head_count = states.shape, len(params["jump_bias"])
    angles = np.arange(count)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    states = states + np.hstack([np.sin(angles), np.cos(angles)])
    queries, keys = (
        np.split(states @ params[x]["kernel"], head_count, 1) for x in ("query", "key")
    )
    gates = np.exp(graphs.log_softmax(states @ params["gate"]["kernel"] + params["gate"]["bias"]))
    matrix = np.zeros((count, count))
    for origin in range(count - 1):
        successors = np.arange(origin + 1, min(origin + 1 + MAX_JUMP, count))
        for head in range(head_count):
            logits = keys[head][successors] @ queries[head][origin] / (width / head_count) ** 0.5
            logits += params["jump_bias"][head, : len(successors)]
            matrix[origin, successors] += gates[origin, head] * np.exp(graphs.log_softmax(logits))
    return np.log(matrix, where=matrix > 0, out=np.full_like(matrix, -np.inf))


def test_transitions_of_a_packed_row_equal_the_reference():
    rng, head = np.random.default_rng(0), TransitionHead(2, np.float32)
    segment_ids = np.repeat([1, 2, 3], VERTEX_COUNTS)[None]
    positions = np.concatenate(list(map(np.arange, VERTEX_COUNTS)))[None]
    vertices = PackedSequences(positions, segment_ids, positions)
    states = rng.normal(size=(*positions.shape, 8))
    shapes = jax.eval_shape(head.init, jax.random.key(0), states, vertices)["params"]
    params = jax.tree.map(lambda x: 0.5 * rng.normal(size=x.shape), shapes)
    matrices = [compute_transition_matrix(params, states[segment_ids == x]) for x in (1, 2, 3)]
    actual = jax.jit(head.apply)({"params": params}, states, vertices)
    np.testing.assert_allclose(actual[:, 0], graphs.to_band(matrices, len(states[0])), atol=1e-4)
