"""Casts or quantizes parameters for inference, once per model and outside the searches."""

from functools import partial
from typing import NamedTuple

import jax
from jaxtyping import Array

from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.model.dense import Matrix, QuantizedMatrix
from collab_nmt.model.transformer import (
    Params,
    Transformer,
    make_layer_matrix_mask,
)
from collab_nmt.sequences import Shortlist


class InferenceParams(NamedTuple):
    params: Params
    output_projections: dict[str, Matrix]
    """Each decoder's output embedding, transposed. Tied ones share an array."""
    bigrams: BigramModel | None = None
    shortlist: Shortlist | None = None


def convert_params(model: Transformer, params: Params, precision: str) -> InferenceParams:
    """Casts or quantizes the layers' matrices and the output projections to `precision`."""
    converted = jax.tree.map(
        lambda x, is_layer_matrix: _convert_matrix(x, precision) if is_layer_matrix else x,
        params,
        make_layer_matrix_mask(params),
    )
    names = {head: model.get_output_embedding_name(head) for head in model.config.decoders}
    projections = {x: _convert_matrix(params[x].T, precision) for x in set(names.values())}
    return InferenceParams(converted, {head: projections[x] for head, x in names.items()})


def _convert_matrix(matrix: Array, precision: str) -> Matrix:
    return _quantize_columns(matrix) if precision == "int8" else matrix.astype(precision)


_quantize_columns = jax.jit(partial(QuantizedMatrix.quantize, axis=0))
