"""The AR decoder's cached step for beam search, in which each row may be at its own position."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from collab_nmt.decode.beam import BeamIndices, BeamTokens
from collab_nmt.inference.params import InferenceParams
from collab_nmt.model.attention import KeyValues
from collab_nmt.model.output_projection import compute_logits
from collab_nmt.model.shortlist import ShortlistProjection, get_tokens
from collab_nmt.model.transformer import EncoderOutput, Transformer

# A shared cache row costs time and memory quadratic in the beam. Above this, reordering is cheaper.
MAX_SHARED_CACHE_BEAM = 32


class ArCache(NamedTuple):
    """Self-attention's keys and values in a ring buffer, which all rows write at the same index.

    The beams of a sentence share one cache row, and a beam inherits only its parent's mask. With
    more than `MAX_SHARED_CACHE_BEAM` beams, each has its own row, gathered from its parent's.
    """

    source: EncoderOutput
    layers: list[KeyValues]
    mask: Bool[Array, "rows beam entries"]
    """The entries that each beam attends to."""
    next_entry: Int[Array, ""]
    shortlist: ShortlistProjection | None = None
    """If given, the search sees its column indices instead of tokens."""


def init_ar_cache(model: Transformer, source: EncoderOutput, beam: int, length: int) -> ArCache:
    row_count, beams_per_row = len(source.states), beam if beam <= MAX_SHARED_CACHE_BEAM else 1
    layers = model.init_cache(row_count * beam // beams_per_row, length * beams_per_row)
    mask = jnp.zeros((row_count, beam, length * beams_per_row), bool)
    return ArCache(source, layers, mask, jnp.int32(0))


def compute_next_logits(
    model: Transformer,
    inference_params: InferenceParams,
    tokens: BeamTokens,
    parents: BeamIndices,
    positions: Int[Array, " rows"],
    cache: ArCache,
) -> tuple[Float[Array, "rows beam vocab"], ArCache]:
    """A `NextLogitsFn`. At position 0, a row discards the entries of its previous sentence."""
    (row_count, beam, entry_count), layers = cache.mask.shape, cache.layers
    cache_row_count = len(layers[0].keys)
    beams_per_row = row_count * beam // cache_row_count
    if cache_row_count > row_count:
        parent_rows = (parents + beam * jnp.arange(row_count)[:, None]).ravel()
        layers = jax.tree.map(lambda x: x[parent_rows], layers)
    inherited = jnp.take_along_axis(cache.mask, parents[..., None], axis=1)
    new_entries = cache.next_entry + jnp.arange(beam)[:, None] % beams_per_row
    mask = (inherited & (positions > 0)[:, None, None]) | (jnp.arange(entry_count) == new_entries)

    def to_cache_rows(x: Array) -> Array:
        return x.reshape(cache_row_count, beams_per_row, *x.shape[2:])

    if cache.shortlist:
        tokens = get_tokens(cache.shortlist.vocabulary.tokens, tokens)
    states, layers = model.bind_params(inference_params.params).decode_ar_cached(
        cache.source,
        to_cache_rows(tokens),
        to_cache_rows(jnp.broadcast_to(positions[:, None], tokens.shape)),
        layers,
        to_cache_rows(mask),
        cache.next_entry,
    )
    states = states.reshape(row_count, beam, -1)
    if cache.shortlist:
        logits = cache.shortlist.compute_logits(states)
    else:
        logits = compute_logits(states, inference_params.output_projections["ar"])
    next_entry = (cache.next_entry + beams_per_row) % entry_count
    return logits, cache._replace(layers=layers, mask=mask, next_entry=next_entry)
