"""Connects a model to the searches. The jitted functions are compiled separately."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from collab_nmt import nar
from collab_nmt.config import DecodeConfig
from collab_nmt.decode.beam import BeamSearch
from collab_nmt.decode.continuous_batching import search_queue
from collab_nmt.decode.hypotheses import Hypotheses, apply_length_penalty
from collab_nmt.decode.speculative import speculative_search
from collab_nmt.errors import UserError
from collab_nmt.inference.ar_cache import ArCache, compute_next_logits, init_ar_cache
from collab_nmt.inference.params import InferenceParams
from collab_nmt.model.attention import KeyValues
from collab_nmt.model.dense import Matrix
from collab_nmt.model.output_projection import (
    WhitespaceMask,
    compute_logits,
    compute_token_log_probs,
)
from collab_nmt.model.segment_ops import make_content_mask, make_sequences
from collab_nmt.model.shortlist import (
    ColumnTokens,
    ShortlistProjection,
    get_tokens,
    make_shortlist_projection,
    select_column_tokens,
)
from collab_nmt.model.transformer import EncoderOutput, Transformer
from collab_nmt.nar.protocol import SearchInputs
from collab_nmt.sequences import EOS, PackedSequences, Shortlist

SPECULATIVE_WINDOW = 12
"""The positions in each step of speculative search: the last output token, and the draft."""


@partial(jax.jit, static_argnums=(0, 1))
def search_ar(
    model: Transformer,
    options: DecodeConfig,
    inference_params: InferenceParams,
    sequences: PackedSequences,
    whitespace_mask: WhitespaceMask,
) -> Hypotheses:
    """Beam search, for translations up to about a quarter longer than the source rows.

    It searches `options.batch_size` sentences at a time, and by default all.
    """
    if options.speculative:
        return search_speculative(model, options, inference_params, sequences, whitespace_mask)[0]
    if not options.shortlist:
        return _search_beam(model, options, inference_params, sequences, whitespace_mask)
    tokens = select_column_tokens(
        _get_shortlist(inference_params), sequences.tokens, whitespace_mask
    )
    column_mask = whitespace_mask[tokens[0]]
    hypotheses = _search_beam(model, options, inference_params, sequences, column_mask, tokens)
    return hypotheses._replace(tokens=get_tokens(tokens, hypotheses.tokens))


def _search_beam(
    model: Transformer,
    options: DecodeConfig,
    inference_params: InferenceParams,
    sequences: PackedSequences,
    whitespace_mask: WhitespaceMask,
    column_tokens: ColumnTokens | None = None,
) -> Hypotheses:
    """With `column_tokens`, `whitespace_mask` and the result refer to columns, not to tokens."""
    length, max_tokens = _get_ar_length_limits(model, sequences)
    search = BeamSearch(
        partial(compute_next_logits, model, inference_params),
        whitespace_mask,
        options.beam,
        length,
        options.length_penalty,
        steps_per_check=model.steps_per_check,
        noise_fn=partial(_sample_noise, options.sampling) if options.sampling > 1 else None,
    )

    def encode(sequences: PackedSequences) -> EncoderOutput:
        return model.bind_params(inference_params.params).encode(sequences, ("ar",))["ar"]

    def init_cache(source: EncoderOutput) -> ArCache:
        cache = init_ar_cache(model, source, options.beam, length)
        if column_tokens is None:
            return cache
        tokens = column_tokens[: len(source.states)]
        return cache._replace(shortlist=_project_shortlist(model, inference_params, "ar", tokens))

    row_count = options.batch_size or len(max_tokens)
    if row_count >= len(max_tokens):
        return search.run(init_cache(encode(sequences)), max_tokens)

    def start_sentences(cache: ArCache, rows: Array, sentence_indices: Array) -> ArCache:
        def set_rows[Tree](tree: Tree, updates: Tree) -> Tree:
            return jax.tree.map(lambda x, update: x.at[rows].set(update), tree, updates)

        source = encode(jax.tree.map(lambda x: x[sentence_indices], sequences))
        cache = cache._replace(source=set_rows(cache.source, source))
        if column_tokens is None or cache.shortlist is None:
            return cache
        started = _project_shortlist(model, inference_params, "ar", column_tokens[sentence_indices])
        vocabulary = set_rows(cache.shortlist.vocabulary, started.vocabulary)
        return cache._replace(shortlist=cache.shortlist._replace(vocabulary=vocabulary))

    cache = init_cache(model.make_empty_source(row_count, sequences.tokens.shape[1]))
    return search_queue(search, start_sentences, cache, max_tokens, row_count)


def _sample_noise(
    count: int, positions: Int[Array, " rows"], cache: ArCache
) -> Float[Array, "rows count"]:
    """Gumbel noise that depends only on the source and the position, not on the batch."""
    tokens = cache.source.sequences.tokens.astype(jnp.uint32)
    source_hashes = tokens @ jnp.cumprod(jnp.full(tokens.shape[1], 1_000_003, jnp.uint32))

    def sample_row(source_hash: Array, position: Array) -> Array:
        return jax.random.gumbel(jax.random.fold_in(jax.random.key(source_hash), position), [count])

    return jax.vmap(sample_row)(source_hashes, positions)


def search_speculative(
    model: Transformer,
    options: DecodeConfig,
    inference_params: InferenceParams,
    sequences: PackedSequences,
    whitespace_mask: WhitespaceMask,
) -> tuple[Hypotheses, Int[Array, " rows"]]:
    """Greedy search that verifies the NAR decoder's drafts, and each row's number of AR steps."""
    inputs, sources = make_search_inputs(
        model, options, inference_params, sequences, whitespace_mask
    )
    params, projection = inference_params.params, inference_params.output_projections["ar"]

    def verify_tokens(
        tokens: Int[Array, "rows window"], start: Int[Array, " rows"], cache: list[KeyValues]
    ) -> tuple[Float[Array, "rows window vocab"], list[KeyValues]]:
        positions = start[:, None] + jnp.arange(tokens.shape[1])
        causal_mask = jnp.arange(cache[0].keys.shape[2]) <= positions[..., None]
        states, cache = model.bind_params(params).decode_ar_cached(
            sources["ar"], tokens, positions, cache, causal_mask, start
        )
        return compute_logits(states, projection), cache

    length, max_tokens = _get_ar_length_limits(model, sequences)
    return speculative_search(
        verify_tokens,
        model.init_cache(len(max_tokens), length + SPECULATIVE_WINDOW),
        nar.get_decoder(model.config.nar).make_drafter(inputs),
        max_tokens,
        whitespace_mask,
        SPECULATIVE_WINDOW,
        length,
        options.length_penalty,
    )


@partial(jax.jit, static_argnums=(0, 1))
def search_nar(
    model: Transformer,
    options: DecodeConfig,
    inference_params: InferenceParams,
    sequences: PackedSequences,
    whitespace_mask: WhitespaceMask,
) -> Hypotheses:
    """The NAR decoder's hypotheses, best first by its scores or, with `rerank`, by AR's."""
    inputs, sources = make_search_inputs(
        model, options, inference_params, sequences, whitespace_mask
    )
    hypotheses = nar.get_decoder(model.config.nar).search(inputs)
    if options.rerank:
        tokens = hypotheses.tokens.reshape(-1, hypotheses.tokens.shape[-1])
        lengths = jnp.argmax(tokens == EOS, axis=1)
        target = make_sequences(lengths, tokens.shape[1], tokens)
        log_probs = _compute_ar_log_probs(model, inference_params, sources["ar"], target)
        scores = apply_length_penalty(log_probs, lengths + 1, options.length_penalty)
        scores = scores.reshape(len(sequences.tokens), -1)
        is_absent = hypotheses.scores == -jnp.inf
        hypotheses = hypotheses._replace(scores=jnp.where(is_absent, -jnp.inf, scores))
    return hypotheses.sort_by_score()


@partial(jax.jit, static_argnums=(0, 1))
def predict_nar_row_lengths(
    model: Transformer,
    options: DecodeConfig,
    inference_params: InferenceParams,
    sequences: PackedSequences,
    whitespace_mask: WhitespaceMask,
) -> Int[Array, " rows"]:
    """The row length that `search_nar` needs for each sentence."""
    inputs, _ = make_search_inputs(model, options, inference_params, sequences, whitespace_mask)
    return nar.get_decoder(model.config.nar).get_required_lengths(inputs)


@partial(jax.jit, static_argnums=0)
def score_targets(
    model: Transformer,
    inference_params: InferenceParams,
    source: PackedSequences,
    target: PackedSequences,
) -> Float[Array, " rows"]:
    """The AR decoder's log-probability of each target, EOS included."""
    encoded = model.bind_params(inference_params.params).encode(source, ("ar",))["ar"]
    return _compute_ar_log_probs(model, inference_params, encoded, target)


def make_search_inputs(
    model: Transformer,
    options: DecodeConfig,
    inference_params: InferenceParams,
    sequences: PackedSequences,
    whitespace_mask: WhitespaceMask,
) -> tuple[SearchInputs, dict[str, EncoderOutput]]:
    """Encodes `sequences` for the NAR decoder and, if `options` need it, for the AR decoder."""
    params = inference_params.params
    projection: Matrix | ShortlistProjection = inference_params.output_projections["nar"]
    if options.shortlist:
        tokens = select_column_tokens(
            _get_shortlist(inference_params), sequences.tokens, whitespace_mask
        )
        projection = _project_shortlist(model, inference_params, "nar", tokens)
    decoders = ("nar", "ar") if options.rerank or options.speculative else ("nar",)
    sources = model.bind_params(params).encode(sequences, decoders)
    inputs = SearchInputs(
        model,
        params,
        sources["nar"],
        projection,
        whitespace_mask,
        options,
        inference_params.bigrams,
    )
    return inputs, sources


def _get_shortlist(inference_params: InferenceParams) -> Shortlist:
    if inference_params.shortlist is None:
        raise UserError(
            "this model has no shortlist. Add one to its run, and repeat any export: "
            "train --workdir=DIR --config.decode.shortlist=true"
        )
    return inference_params.shortlist


def _project_shortlist(
    model: Transformer, inference_params: InferenceParams, decoder: str, tokens: ColumnTokens
) -> ShortlistProjection:
    embedding = inference_params.params[model.get_output_embedding_name(decoder)]
    projection = inference_params.output_projections[decoder]
    shortlist = _get_shortlist(inference_params)
    return make_shortlist_projection(shortlist, tokens, projection, embedding, model.dtype)


def _get_ar_length_limits(
    model: Transformer, source: PackedSequences
) -> tuple[int, Int[Array, " rows"]]:
    """The row length of an AR search, and each sentence's maximum number of content tokens."""
    max_length = model.config.max_length
    # This limit is far above any real length ratio. It only stops a model that repeats itself.
    token_counts = make_content_mask(source).sum(axis=1)
    max_tokens = jnp.minimum(4 * token_counts + 16, max_length - 1) * (token_counts > 0)
    return min(source.tokens.shape[1] * 5 // 4 + 4, max_length), max_tokens


def _compute_ar_log_probs(
    model: Transformer,
    inference_params: InferenceParams,
    source: EncoderOutput,
    target: PackedSequences,
) -> Float[Array, " rows"]:
    states = model.bind_params(inference_params.params).decode_ar(source, target)
    projection, token_mask = inference_params.output_projections["ar"], target.segment_ids > 0
    return compute_token_log_probs(
        states, projection, target.tokens, token_mask, model.chunk_limits
    ).sum(axis=1)
