"""The directed acyclic Transformer (Huang et al. 2022), which decodes in one iteration.

Its inputs are the vertices of a graph, several for each source token. Each vertex predicts a token
and its successor, so the graph holds many translations, and a search selects one path.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from collab_nmt.config import Config, ModelConfig
from collab_nmt.decode import dag_search
from collab_nmt.decode.hypotheses import Hypotheses
from collab_nmt.decode.speculative import Drafter
from collab_nmt.errors import UserError
from collab_nmt.model.attention import HiddenStates
from collab_nmt.model.graph import IMPOSSIBLE, MAX_JUMP, Edges
from collab_nmt.model.output_projection import predict_top_tokens
from collab_nmt.model.segment_ops import (
    TokenMask,
    count_per_segment,
    make_content_mask,
    make_segment_mask,
    make_segment_one_hot,
    make_successor_mask,
)
from collab_nmt.model.transformer import NAR_LAYERS, DecoderInputs, Params, Transformer
from collab_nmt.model.transitions import TransitionHead
from collab_nmt.nar.protocol import Alignment, ForwardPass, NarDecoder, SearchInputs
from collab_nmt.objective import paths
from collab_nmt.objective.chunked import LossSums
from collab_nmt.objective.emissions import compute_emissions
from collab_nmt.sequences import EOS, PAD, Batch, PackedSequences

VERTICES_PER_TARGET_TOKEN = 2.5
"""The corpus mean that the default `model.upsampling` gives."""
MIN_SOURCE_LENGTH = 6
"""A shorter source gets the graph of this length, because its translation can be much longer."""
_MAX_CHOICE_COUNT = 4  # Tokens per vertex in beam search and drafting.
_LENGTH_PRIOR = 2.0  # The weight of a length's own log-probability in Viterbi search.
_REPEAT_PENALTY = 2.0  # In nats. It does not apply if the source has a repetition itself.


class DagDecoder(NarDecoder):
    supported_settings = frozenset(
        {"model.upsampling", "objective.glance"}
        | {"decode.bigram_weight", "decode.path_search", "decode.speculative", "decode.shortlist"}
    )
    min_source_length = MIN_SOURCE_LENGTH

    def adapt_to_corpus(
        self,
        config: ModelConfig,
        source_lengths: Int[np.ndarray, " pairs"],
        target_lengths: Int[np.ndarray, " pairs"],
    ) -> tuple[ModelConfig, int]:
        """Derives `model.upsampling` from the length ratio, and counts the pairs without a path."""
        if config.upsampling is None:
            upsampling = VERTICES_PER_TARGET_TOKEN * target_lengths.mean() / source_lengths.mean()
            config = replace(config, upsampling=float(np.clip(round(4 * upsampling) / 4, 1.5, 8)))
        fits = paths.has_path(target_lengths, _make_vertex_count_table(config)[source_lengths])
        return config, int(np.sum(~fits))

    def get_max_input_length(self, config: ModelConfig) -> int:
        return int(_make_vertex_count_table(config)[-1])

    def init_params(self, key: PRNGKeyArray, model: Transformer) -> Params:
        states = jax.ShapeDtypeStruct((1, 2, model.config.width), jnp.float32)
        vertices = PackedSequences(*[jax.ShapeDtypeStruct((1, 2), jnp.int32)] * 3)
        head = TransitionHead(model.config.heads, model.dtype)
        return {NAR_LAYERS: head.lazy_init(key, states, vertices)["params"]}

    def make_training_inputs(
        self, key: PRNGKeyArray, batch: Batch, config: Config
    ) -> tuple[DecoderInputs, TokenMask]:
        inputs = make_vertices(config.model, batch.source, batch.example_ids.shape[1])
        return inputs, make_content_mask(batch.target) & _has_path(batch.target, inputs.sequences)

    def score_targets(self, forward: ForwardPass) -> paths.Lattice:
        target, vertices = forward.batch.target, forward.inputs.sequences
        transitions = _predict_transitions(forward.model, forward.params, forward.states, vertices)
        emissions = compute_emissions(
            forward.states,
            forward.output_embedding,
            target.tokens,
            _make_inner_mask(vertices),
            forward.model.chunk_limits,
        )
        return paths.build_lattice(
            transitions, emissions, vertices, target, forward.glancing_alignment
        )

    def align_targets(self, forward: ForwardPass) -> Alignment:
        """The best path. A sentence without one is aligned with its first vertex."""
        target, vertices = forward.batch.target, forward.inputs.sequences
        first_vertices, _ = paths.find_vertex_range(target, vertices)
        best_path = paths.find_best_path(forward.target_scores)
        return jnp.where(_has_path(target, vertices), best_path, first_vertices)

    def get_loss_weights(self, config: Config) -> dict[str, float]:
        return {"path": 1.0}

    def count_loss_targets(self, batch: Batch) -> dict[str, Int[Array, ""]]:
        token_count = jnp.sum(batch.target.segment_ids > 0)
        return {"path": token_count, "no_path": jnp.sum(batch.example_ids >= 0)}

    def compute_loss(self, forward: ForwardPass) -> LossSums:
        """The negative log of the sum over all paths, and the count of sentences that have none."""
        target = forward.batch.target
        has_path = _has_path(target, forward.inputs.sequences)
        return {
            "path": -jnp.sum(paths.sum_paths(forward.target_scores), where=has_path),
            "no_path": jnp.sum((target.tokens == EOS) & ~has_path, dtype=jnp.float32),
        }

    def estimate_row_length(self, source_length: int, candidate_count: int) -> int:
        return source_length

    def search(self, inputs: SearchInputs) -> Hypotheses:
        name, count = inputs.options.path_search, inputs.options.length_beam or 1
        # Without bigram scores, a vertex's best token is the best after any predecessor.
        has_choices = name != "lookahead" and inputs.options.bigram_weight
        choice_count = dag_search.PATH_CHOICE_COUNT if has_choices else 1
        dag = _predict_dag(inputs, _MAX_CHOICE_COUNT if name == "beam" else choice_count)
        length = min(dag.tokens.shape[1], inputs.model.config.max_length)
        if name == "lookahead":
            return dag_search.search_lookahead(dag, inputs.whitespace_mask, length)
        if name == "beam":
            return dag_search.search_beam(dag, inputs.whitespace_mask, length, count)
        return dag_search.search_viterbi(dag, inputs.whitespace_mask, length, count, _LENGTH_PRIOR)

    def make_drafter(self, inputs: SearchInputs) -> Drafter:
        return dag_search.make_drafter(
            _predict_dag(inputs, _MAX_CHOICE_COUNT), inputs.whitespace_mask
        )


def make_vertices(
    config: ModelConfig, source: PackedSequences, sentence_count: int
) -> DecoderInputs:
    """Stretches each source over its vertices: vertex i of n takes token floor(i S / n) of S."""
    source_lengths = make_segment_one_hot(source, source.segment_ids > 0, sentence_count).sum(-1)
    vertex_counts = jnp.asarray(_make_vertex_count_table(config))[source_lengths]
    # cuDNN attention needs an even length.
    row_length = 2 * math.ceil(_get_upsampling(config) * source.tokens.shape[1] / 2)
    ends = jnp.cumsum(vertex_counts, axis=1)
    sentences = jnp.sum(jnp.arange(row_length)[:, None] >= ends[:, None], axis=-1)
    is_vertex = sentences < sentence_count

    def get_per_vertex(values: Int[Array, "rows sentences"]) -> Int[Array, "rows vertices"]:
        return jnp.take_along_axis(values, sentences, axis=1, mode="fill", fill_value=1)

    positions = (jnp.arange(row_length) - get_per_vertex(ends - vertex_counts)) * is_vertex
    offsets = positions * get_per_vertex(source_lengths) // get_per_vertex(vertex_counts)
    starts = get_per_vertex(jnp.cumsum(source_lengths, axis=1) - source_lengths)
    tokens = jnp.where(is_vertex, jnp.take_along_axis(source.tokens, starts + offsets, axis=1), PAD)
    vertices = PackedSequences(tokens, (sentences + 1) * is_vertex, positions)
    return DecoderInputs(vertices, make_segment_mask(vertices, vertices))


def _get_upsampling(config: ModelConfig) -> float:
    return config.upsampling or VERTICES_PER_TARGET_TOKEN


def _make_vertex_count_table(config: ModelConfig) -> Int[np.ndarray, " lengths"]:
    """The number of vertices for each source length, including EOS, up to `max_length`."""
    lengths, upsampling = np.arange(config.max_length + 1), _get_upsampling(config)
    # A graph of more than two maximal jumps could not emit a single token and EOS.
    counts = np.maximum(upsampling * lengths, min(upsampling * MIN_SOURCE_LENGTH, 2 * MAX_JUMP + 1))
    return counts.astype(np.int32) * (lengths > 0)


def _has_path(target: PackedSequences, vertices: PackedSequences) -> TokenMask:
    """True at the tokens of each sentence whose graph can emit it."""
    token_counts = count_per_segment(target, target.segment_ids > 0)
    _, vertex_counts = paths.find_vertex_range(target, vertices)
    return (target.segment_ids > 0) & paths.has_path(token_counts, vertex_counts)


def _make_inner_mask(vertices: PackedSequences) -> TokenMask:
    """The vertices that emit content tokens: all but each sentence's first and last."""
    return (vertices.positions > 0) & make_successor_mask(vertices)


def _predict_transitions(
    model: Transformer, params: Params, states: HiddenStates, vertices: PackedSequences
) -> Edges:
    head = TransitionHead(model.config.heads, model.dtype)
    return head.bind({"params": params[NAR_LAYERS]})(states, vertices)


def _predict_dag(inputs: SearchInputs, choice_count: int) -> dag_search.Dag:
    """Runs the decoder, and keeps `choice_count` tokens for each vertex."""
    model, params, bigram_weight = inputs.model, inputs.params, inputs.options.bigram_weight
    if bigram_weight and inputs.bigrams is None:
        raise UserError(
            f"bigram_weight={bigram_weight} needs bigram counts, and this model has none. Set it "
            "to 0, or add them to its run: train --workdir=DIR --config.decode.bigram_weight=0.3"
        )
    decoder_inputs = make_vertices(model.config, inputs.source.sequences, 1)
    vertices = decoder_inputs.sequences
    states = model.bind_params(params).decode_nar(inputs.source, decoder_inputs)
    last_vertices = jnp.sum(vertices.segment_ids > 0, axis=1) - 1
    remaining = last_vertices[:, None] - jnp.arange(vertices.tokens.shape[1])
    output = predict_top_tokens(
        states,
        inputs.output_projection,
        _make_inner_mask(vertices),
        remaining == 1,
        inputs.whitespace_mask,
        choice_count,
        model.chunk_limits,
    )
    is_last = (remaining == 0)[..., None]
    eos_log_probs = jnp.where(jnp.arange(choice_count) == 0, 0, IMPOSSIBLE)
    return dag_search.Dag(
        _predict_transitions(model, params, states, vertices),
        jnp.where(is_last, EOS, output.tokens),
        jnp.where(is_last, eos_log_probs, output.log_probs),
        last_vertices,
        jnp.where(has_repetition(inputs.source.sequences), 0, _REPEAT_PENALTY),
        inputs.bigrams if bigram_weight else None,
        bigram_weight,
    )


def has_repetition(source: PackedSequences) -> Bool[Array, " rows"]:
    """Whether a row has the same sequence of one to three tokens twice in succession."""
    tokens, result = jnp.asarray(source.tokens), jnp.zeros(len(source.tokens), bool)
    for size in (1, 2, 3):
        is_equal = (tokens[:, size:] == tokens[:, :-size]) & (tokens[:, size:] != PAD)
        counts = jnp.pad(jnp.cumsum(is_equal, axis=1), ((0, 0), (1, 0)))
        result |= jnp.any(counts[:, size:] - counts[:, :-size] == size, axis=1)
    return result


DECODER: NarDecoder = DagDecoder()
