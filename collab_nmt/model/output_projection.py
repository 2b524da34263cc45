"""Logits, best tokens and log-probabilities from decoder states, at selected positions only."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.dense import Matrix, matmul
from collab_nmt.model.segment_ops import TokenIds, TokenMask, make_successor_mask
from collab_nmt.model.shortlist import RowVocabulary, ShortlistProjection
from collab_nmt.sequences import NUM_SPECIAL_TOKENS, PackedSequences

_TOP_K_BLOCK_SIZE = 64

type WhitespaceMask = Bool[Array, " vocab"]
"""The tokens that decode to no visible text. A hypothesis must not end with one."""


class ChunkLimits(NamedTuple):
    """Bounds on the number of positions whose logits exist at one time.

    The defaults suit a CPU, where a chunk's logits should fit in cache.
    """

    minimum: int = 32
    maximum: int = 256

    def get_size(self, position_count: int) -> int:
        """A quarter of the positions, so that a chunk can be skipped when few need logits."""
        return min(max(position_count // 4, self.minimum), self.maximum, position_count)


class DecoderOutput(NamedTuple):
    tokens: TokenIds
    log_probs: Float[Array, "rows length"]


class TopTokens(NamedTuple):
    tokens: Int[Array, "rows length count"]
    log_probs: Float[Array, "rows length count"]


def compute_logits(
    states: Float[Array, "... dim"], projection: Matrix
) -> Float[Array, "... vocab"]:
    """DCMCL Eqs. 9-10, before the softmax."""
    return matmul(states, projection).astype(jnp.float32)


def predict_tokens(
    states: HiddenStates,
    projection: Matrix | ShortlistProjection,
    sequences: PackedSequences,
    position_mask: TokenMask,
    whitespace_mask: WhitespaceMask,
    chunk_limits: ChunkLimits,
) -> DecoderOutput:
    """The most probable token at each position in `position_mask`.

    Special tokens are excluded everywhere, and whitespace tokens before a sentence's last
    position, which is that of EOS.
    """
    has_successor = make_successor_mask(sequences)
    is_last = has_successor & ~jnp.roll(has_successor, -1, axis=1)
    output = predict_top_tokens(
        states, projection, position_mask, is_last, whitespace_mask, 1, chunk_limits
    )
    return DecoderOutput(*(x[..., 0] for x in output))


def predict_top_tokens(
    states: HiddenStates,
    projection: Matrix | ShortlistProjection,
    position_mask: TokenMask,
    is_last: TokenMask,
    whitespace_mask: WhitespaceMask,
    count: int,
    chunk_limits: ChunkLimits,
) -> TopTokens:
    """The `count` most probable tokens at each position in `position_mask`, best first.

    Special tokens are excluded everywhere, and whitespace tokens at the positions in `is_last`.
    """
    if isinstance(projection, ShortlistProjection):
        output = _predict_from_shortlists(
            states, projection, is_last, whitespace_mask, count, chunk_limits
        )
        return jax.tree.map(lambda x: jnp.where(position_mask[..., None], x, 0), output)
    is_content_token = jnp.arange(len(whitespace_mask)) >= NUM_SPECIAL_TOKENS

    def select_best(logits: Float[Array, "chunk vocab"], indices: Array) -> TopTokens:
        is_allowed = is_content_token & ~(is_last.ravel()[indices, None] & whitespace_mask)
        return _select_top_columns(logits, is_allowed, count)

    return _map_over_logits(select_best, states, projection, position_mask, chunk_limits)


def compute_token_log_probs(
    states: HiddenStates,
    projection: Matrix,
    tokens: TokenIds,
    position_mask: TokenMask,
    chunk_limits: ChunkLimits,
) -> Float[Array, "rows length"]:
    """The log-probability of `tokens` at each position in `position_mask`, and 0 elsewhere."""

    def select_given(logits: Float[Array, "chunk vocab"], indices: Array) -> Array:
        return _gather_log_probs(logits, tokens.ravel()[indices, None])[:, 0]

    return _map_over_logits(select_given, states, projection, position_mask, chunk_limits)


def compute_chunked_log_normalizers(
    states: HiddenStates, projection: Matrix, position_mask: TokenMask, chunk_limits: ChunkLimits
) -> Float[Array, "rows length"]:
    """The log-sum-exp of the logits at each position in `position_mask`, and 0 elsewhere."""
    return _map_over_logits(
        lambda logits, _: jax.nn.logsumexp(logits, axis=-1),
        states,
        projection,
        position_mask,
        chunk_limits,
    )


def top_k(
    scores: Float[Array, "rows vocab"], count: int
) -> tuple[Float[Array, "rows count"], Int[Array, "rows count"]]:
    """`jax.lax.top_k`, several times faster: it ranks only the blocks with the highest maxima."""
    (row_count, size), block_size = scores.shape, _TOP_K_BLOCK_SIZE
    if size <= count * block_size:
        return jax.lax.top_k(scores, min(count, size))
    padded = jnp.pad(scores, ((0, 0), (0, -size % block_size)), constant_values=-jnp.inf)
    blocks = padded.reshape(row_count, -1, block_size)
    _, block_indices = jax.lax.top_k(blocks.max(axis=-1), count)
    top_blocks = jnp.take_along_axis(blocks, block_indices[..., None], axis=1)
    values, indices = jax.lax.top_k(top_blocks.reshape(row_count, -1), count)
    block_starts = jnp.take_along_axis(block_indices, indices // block_size, axis=1) * block_size
    return values, block_starts + indices % block_size


def _select_top_columns(
    logits: Float[Array, "chunk columns"], is_allowed: Bool[Array, "chunk columns"], count: int
) -> TopTokens:
    _, columns = top_k(jnp.where(is_allowed, logits, -jnp.inf), count)
    return TopTokens(columns, _gather_log_probs(logits, columns))


def _gather_log_probs(
    logits: Float[Array, "chunk vocab"], tokens: Int[Array, "chunk count"]
) -> Float[Array, "chunk count"]:
    log_normalizers = jax.nn.logsumexp(logits, axis=-1, keepdims=True)
    return logits[jnp.arange(len(logits))[:, None], tokens] - log_normalizers


def _map_over_logits[Tree](
    function: Callable[[Float[Array, "chunk vocab"], Int[Array, " chunk"]], Tree],
    states: HiddenStates,
    projection: Matrix,
    position_mask: TokenMask,
    chunk_limits: ChunkLimits,
) -> Tree:
    """Applies `function` to the logits and the flat indices of the positions in `position_mask`.

    It runs only as many chunks as the mask fills. Other positions are 0 in the output.
    """
    size, flat_mask = position_mask.size, position_mask.ravel()
    chunk_size, flat_states = chunk_limits.get_size(size), states.reshape(size, -1)
    if chunk_size == size:  # A loop's trip count would make a GPU's host wait for the device.
        output = function(compute_logits(flat_states, projection), jnp.arange(size))
        output = jax.tree.map(lambda x: jax.vmap(jnp.where, (0, 0, None))(flat_mask, x, 0), output)
    else:
        (selected,) = jnp.nonzero(flat_mask, size=size + -size % chunk_size, fill_value=size)

        @jax.jit  # `eval_shape` and the loop then share one trace.
        def run_chunk(indices: Int[Array, " chunk"]) -> Tree:
            return function(compute_logits(flat_states[indices], projection), indices)

        def add_chunk(chunk_index: Int[Array, ""], output: Tree) -> Tree:
            indices = selected.reshape(-1, chunk_size)[chunk_index]
            updates = run_chunk(indices)
            return jax.tree.map(lambda x, y: x.at[indices].set(y, mode="drop"), output, updates)

        shapes = jax.eval_shape(run_chunk, selected[:chunk_size])
        zeros = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), shapes)
        output = jax.lax.fori_loop(0, -(-flat_mask.sum() // chunk_size), add_chunk, zeros)
    return jax.tree.map(lambda x: x.reshape(*position_mask.shape, *x.shape[1:]), output)


def _predict_from_shortlists(
    states: HiddenStates,
    projection: ShortlistProjection,
    is_last: TokenMask,
    whitespace_mask: WhitespaceMask,
    count: int,
    chunk_limits: ChunkLimits,
) -> TopTokens:
    """`predict_top_tokens` at all positions. A sentence's candidates are consecutive rows."""

    def run_sentence(inputs: tuple[Array, RowVocabulary, Array]) -> TopTokens:
        states, vocabulary, is_last = inputs
        logits = projection._replace(vocabulary=vocabulary).compute_logits(states)
        tokens = vocabulary.tokens
        is_allowed = (tokens >= NUM_SPECIAL_TOKENS) & ~(is_last[:, None] & whitespace_mask[tokens])
        columns, log_probs = _select_top_columns(logits, is_allowed, count)
        return TopTokens(tokens[columns], log_probs)

    sentence_count = len(projection.vocabulary.tokens)
    shape = sentence_count, is_last.size // sentence_count
    inputs = states.reshape(*shape, -1), projection.vocabulary, is_last.reshape(shape)
    # A divisor of `sentence_count`, because a remainder would be compiled separately.
    batch_size = math.gcd(sentence_count, 2 ** (chunk_limits.maximum // shape[1]).bit_length())
    output = jax.lax.map(run_sentence, inputs, batch_size=batch_size)
    return jax.tree.map(lambda x: x.reshape(*is_last.shape, -1), output)
