"""The chunked emissions and their gradient against a full log-softmax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.model.output_projection import ChunkLimits
from collab_nmt.objective.emissions import MIN_POSTERIOR, compute_emissions
from tests.support import models

RNG = np.random.default_rng(0)
STATES, EMBEDDING = jnp.asarray(RNG.normal(size=(2, 7, 6))), jnp.asarray(RNG.normal(size=(11, 6)))
TOKENS = jnp.asarray(RNG.integers(11, size=(2, 3)))


def compute_full_emissions(states, embedding):
    return jnp.take_along_axis(jax.nn.log_softmax(states @ embedding.T).mT, TOKENS[..., None], 1)


@pytest.mark.parametrize("chunk_size", [4, 100])
def test_emissions_equal_a_full_log_softmax(chunk_size):
    mask = np.arange(14).reshape(2, 7) % 3 > 0
    actual = compute_emissions(STATES, EMBEDDING, TOKENS, mask, ChunkLimits(chunk_size, chunk_size))
    expected = compute_full_emissions(STATES, EMBEDDING)
    np.testing.assert_allclose(actual.mT[mask], expected.mT[mask], atol=1e-5)


@pytest.mark.parametrize("loss_weight", [-1, -1e-4])
def test_gradient_is_exact_except_at_vertices_below_the_minimum_posterior(loss_weight):
    posterior = np.random.default_rng(1).dirichlet(np.full(7, 0.15), size=(2, 3)).astype(np.float32)
    is_kept = posterior.sum(axis=1, keepdims=True) > MIN_POSTERIOR
    assert 0 < np.sum(~is_kept) < 10
    arguments = TOKENS, jnp.ones((2, 7), bool), ChunkLimits(4, 4)
    _, vjp = jax.vjp(lambda *x: compute_emissions(*x, *arguments), STATES, EMBEDDING)
    actual = jax.tree.map(lambda x: x / loss_weight, jax.jit(vjp)(loss_weight * posterior))
    expected = jax.vjp(compute_full_emissions, STATES, EMBEDDING)[1](posterior * is_kept)
    models.assert_trees_close(actual, expected)
