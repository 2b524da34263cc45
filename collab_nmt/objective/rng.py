"""Random samples keyed by example id and position, and so independent of packing and sharding."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from collab_nmt.sequences import Batch


def sample_per_token(key: PRNGKeyArray, batch: Batch) -> Float[Array, "rows target"]:
    """A uniform sample for each target position."""
    return _sample_uniform(key, batch, batch.target.positions)


def sample_per_sentence(key: PRNGKeyArray, batch: Batch) -> Float[Array, "rows target"]:
    """A uniform sample for each sentence, repeated at each of its target positions."""
    return _sample_uniform(key, batch, jnp.zeros_like(batch.target.positions))


def sample_per_token_pair(key: PRNGKeyArray, batch: Batch) -> Float[Array, "rows target target"]:
    """A uniform sample for each ordered pair of target positions in one sentence."""
    positions = batch.target.positions
    return _sample_uniform(key, batch, positions[:, :, None] << 16 | positions[:, None])


def _sample_uniform(
    key: PRNGKeyArray, batch: Batch, counters: Int[Array, "rows target *extra"]
) -> Float[Array, "rows target *extra"]:
    """Each sample's key is `key`, folded with its sentence's example id and with its counter."""

    def sample_position(example_id: Int[Array, ""], counters: Int[Array, "*extra"]) -> Array:
        example_key = jax.random.fold_in(key, example_id)

        def sample_scalar(counter: Int[Array, ""]) -> Float[Array, ""]:
            return jax.random.uniform(jax.random.fold_in(example_key, counter))

        return jnp.vectorize(sample_scalar)(counters)

    example_ids = jnp.take_along_axis(batch.example_ids, batch.target.segment_ids - 1, axis=1)
    return jax.vmap(jax.vmap(sample_position))(example_ids, counters)
