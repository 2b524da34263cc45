"""An output projection that has only the tokens of each sentence's shortlist."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from collab_nmt.model.dense import Matrix, matmul
from collab_nmt.sequences import PAD, Shortlist

type ColumnTokens = Int[Array, "*rows columns"]
"""The token of each logit: the frequent tokens, then the row's rare ones mixed with PAD."""


class RowVocabulary(NamedTuple):
    tokens: ColumnTokens
    rare_embeddings: Float[Array, "*rows rare dim"]


class ShortlistProjection(NamedTuple):
    frequent_projection: Matrix
    """Shared by all rows, so that it is one matmul."""
    vocabulary: RowVocabulary

    def compute_logits(
        self, states: Float[Array, "*rows count dim"]
    ) -> Float[Array, "*rows count columns"]:
        tokens, embeddings = self.vocabulary
        rare_logits = jnp.einsum("...cd,...rd->...cr", states.astype(embeddings.dtype), embeddings)
        is_padding = tokens[..., None, -rare_logits.shape[-1] :] == PAD
        logits = (
            matmul(states, self.frequent_projection),
            jnp.where(is_padding, -jnp.inf, rare_logits),
        )
        return jnp.concatenate(logits, axis=-1, dtype=jnp.float32)


def select_column_tokens(
    shortlist: Shortlist,
    source_tokens: Int[Array, "rows length"],
    whitespace_mask: Bool[Array, " vocab"],
) -> ColumnTokens:
    """A row's set of tokens depends on neither its batch nor its padding.

    Special and whitespace tokens are in the same columns of every row.
    """
    frequent, translations = shortlist
    candidates = translations[source_tokens].reshape(len(source_tokens), -1)
    candidates = jnp.sort(jnp.where(whitespace_mask[candidates], PAD, candidates))
    rare = jnp.where(jnp.diff(candidates, prepend=PAD) == 0, PAD, candidates)
    return jnp.concatenate([jnp.tile(frequent, (len(rare), 1)), rare], axis=1)


def make_shortlist_projection(
    shortlist: Shortlist,
    tokens: ColumnTokens,
    projection: Matrix,
    embedding: Float[Array, "vocab dim"],
    dtype: DTypeLike,
) -> ShortlistProjection:
    """`embedding` is the unquantized transpose of `projection`, and its rows are contiguous."""
    frequent = shortlist.frequent_tokens
    frequent_projection = jax.tree.map(lambda x: x[:, frequent], projection)
    return ShortlistProjection(
        frequent_projection,
        RowVocabulary(tokens, embedding[tokens[:, len(frequent) :]].astype(dtype)),
    )


def get_tokens(tokens: ColumnTokens, columns: Int[Array, "rows ..."]) -> Int[Array, "rows ..."]:
    return jax.vmap(jnp.take)(tokens, columns)
