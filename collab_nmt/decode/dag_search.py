"""Searches over a directed acyclic graph that has one sentence per row.

Vertex 0 starts every path and emits nothing, and the last vertex emits EOS. Two vertices that are
alternatives often predict the same token, so a repeated token has a penalty. It is never deleted,
because a text may repeat a word or a digit. A vertex does not know its predecessor's token, so a
bigram model can score each pair of adjacent tokens.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from collab_nmt.decode.beam import BeamIndices, BeamSearch, BeamTokens
from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.decode.hypotheses import Hypotheses
from collab_nmt.decode.speculative import Drafter
from collab_nmt.model import graph
from collab_nmt.model.graph import IMPOSSIBLE, MAX_JUMP, VertexScores
from collab_nmt.model.output_projection import WhitespaceMask
from collab_nmt.model.segment_ops import make_sequences
from collab_nmt.sequences import BOS, EOS

BEAM_LENGTH_PENALTY = 1.5  # At 1, translations are about 5% shorter than their references.
PATH_CHOICE_COUNT = 2  # The tokens per vertex that a Viterbi path or a draft can use.
_MIN_EOS_PROBABILITY = 1e-30  # A hypothesis can always end, so the beam is never empty.
_FINAL_WHITESPACE_SCORE = -1e4  # Far above `IMPOSSIBLE`, for a path that has no alternative.
# When a draft is aligned with AR's output, the log-probability of a token that a vertex does not
# list, and of a token that no vertex emits.
_SUBSTITUTION_SCORE = -6.0
_INSERTION_SCORE = -7.0


class Dag(NamedTuple):
    transitions: graph.Edges
    """The log-probability of each edge that leaves a vertex."""
    tokens: Int[Array, "rows vertices choices"]
    """Each vertex's most probable tokens, best first."""
    log_probs: Float[Array, "rows vertices choices"]
    last_vertices: Int[Array, " rows"]
    repeat_penalties: Float[Array, " rows"]
    """Subtracted from the log-probability of a token that equals the previous one."""
    bigrams: BigramModel | None = None
    bigram_weight: float = 0.0

    def keep_choices(self, count: int) -> Dag:
        return self._replace(tokens=self.tokens[..., :count], log_probs=self.log_probs[..., :count])


class _DraftState(NamedTuple):
    scores: VertexScores
    last_tokens: Int[Array, " rows"]


def search_lookahead(dag: Dag, whitespace_mask: WhitespaceMask, length: int) -> Hypotheses:
    """From each vertex, goes to the successor with the best transition plus best emission.

    The score is the path's mean log-probability. It has at most `length` tokens, including EOS.
    """
    dag = dag.keep_choices(1)
    edges = _score_edges(dag, whitespace_mask)
    rows, jumps = jnp.arange(len(dag.tokens)), jnp.arange(1, MAX_JUMP + 1)[:, None]

    def run_step(vertex: Array, remaining_count: Array) -> tuple[Array, tuple[Array, Array]]:
        can_finish = dag.last_vertices - (vertex + jumps) <= remaining_count * MAX_JUMP
        scores = jnp.where(can_finish, edges[:, rows, vertex], -jnp.inf)
        is_active = vertex < dag.last_vertices
        vertex = jnp.where(is_active, vertex + 1 + scores.argmax(axis=0), vertex)
        return vertex, (vertex, jnp.where(is_active, scores.max(axis=0), 0))

    _, outputs = jax.lax.scan(run_step, jnp.zeros_like(rows), jnp.arange(length)[::-1])
    path, scores = outputs
    content_counts = jnp.sum(path < dag.last_vertices, axis=0)
    tokens = _read_path(dag, path, content_counts)
    mean_scores = scores.sum(axis=0) / (content_counts + 1)
    return Hypotheses(tokens[:, None], mean_scores[:, None], jnp.zeros(len(rows), bool))


def search_viterbi(
    dag: Dag, whitespace_mask: WhitespaceMask, length: int, count: int, length_prior: float
) -> Hypotheses:
    """Joint Viterbi: the best path of each length, and of those the `count` with the best score.

    A path also selects one of each vertex's tokens. The score is (the path's log-probability +
    `length_prior` x that of its length) / length.
    """
    incoming = graph.index_by_destination(_score_edges(dag, whitespace_mask))
    rows, steps = jnp.arange(len(dag.tokens)), jnp.arange(length)[:, None]
    best_scores = _score_prefixes(jnp.max, incoming, length)
    last_choices = dag.last_vertices * dag.tokens.shape[-1]
    totals = best_scores[:, rows, last_choices]
    if length_prior:  # The mean alone favors a short path that omits the difficult tokens.
        transitions = graph.index_by_destination(dag.transitions)
        length_scores = _score_prefixes(jax.nn.logsumexp, transitions, length)
        totals += length_prior * length_scores[:, rows, dag.last_vertices]
    mean_scores = jnp.where(totals < IMPOSSIBLE / 2, -jnp.inf, totals / (steps + 1))
    scores, content_counts = jax.lax.top_k(mean_scores.T, min(count, length))

    def read_candidate(content_counts: Int[Array, " rows"]) -> Int[Array, "rows length"]:
        end_vertices = jnp.where(steps == content_counts, last_choices, -1)
        return _read_path(dag, graph.backtrack(incoming, best_scores, end_vertices), content_counts)

    tokens = jax.vmap(read_candidate, 1, 1)(content_counts)
    return Hypotheses(tokens, scores, jnp.zeros(len(rows), bool))


def search_beam(dag: Dag, whitespace_mask: WhitespaceMask, length: int, count: int) -> Hypotheses:
    """Beam search over token sequences, each scored by the sum over all the paths that emit it.

    The hypotheses are therefore distinct. The score is the log-probability, divided by
    the length to the power `BEAM_LENGTH_PENALTY`.
    """
    row_count = len(dag.tokens)
    incoming, rows = graph.index_by_destination(dag.transitions), jnp.arange(row_count)[:, None]

    def score_next_tokens(
        previous: Int[Array, " rows"], scores: VertexScores, positions: Array
    ) -> tuple[Array, VertexScores]:
        """`scores` is each vertex's log-probability of being visited at the previous step."""
        emitted = scores + _get_emissions(dag, previous, IMPOSSIBLE)
        posterior = jnp.where(positions[:, None] == 0, scores, jax.nn.log_softmax(emitted))
        scores = graph.follow_edges(jax.nn.logsumexp, posterior, incoming)
        pair_scores = _score_pairs(dag, previous[:, None, None], dag.tokens)
        joint = jnp.exp(scores[..., None] + dag.log_probs + pair_scores)
        probs = jnp.zeros((row_count, len(whitespace_mask)))
        probs = probs.at[rows[..., None], dag.tokens].add(joint)
        return jnp.log(probs.at[:, EOS].max(_MIN_EOS_PROBABILITY)), scores

    def next_log_probs_fn(
        previous: BeamTokens, parents: BeamIndices, positions: Array, scores: Array
    ) -> tuple[Array, Array]:
        return jax.vmap(score_next_tokens, (1, 1, None), 1)(
            previous, scores[rows, parents], positions
        )

    scores = jnp.repeat(_make_start_scores(dag)[:, None], count, axis=1)
    max_tokens = jnp.clip(dag.last_vertices - 1, 0, length - 1)
    search = BeamSearch(
        next_log_probs_fn, whitespace_mask, count, length, BEAM_LENGTH_PENALTY, normalize=False
    )
    return search.run(scores, max_tokens)


def make_drafter(dag: Dag, whitespace_mask: WhitespaceMask) -> Drafter:
    """Drafts by lookahead from the vertex that best explains the tokens accepted so far.

    The state has the score of the paths that emit those tokens and end at each vertex, and the
    last of the tokens.
    """
    incoming, rows = graph.index_by_destination(dag.transitions), jnp.arange(len(dag.tokens))
    draft_dag = dag.keep_choices(PATH_CHOICE_COUNT)
    edges = _score_edges(draft_dag, whitespace_mask)
    successors = jnp.arange(edges.shape[-1]) + 1 + edges.argmax(axis=0)
    successors = jnp.minimum(successors, dag.last_vertices[:, None] * PATH_CHOICE_COUNT)

    def accept_token(state: _DraftState, tokens: Int[Array, " rows"]) -> _DraftState:
        emitted = graph.follow_edges(jax.nn.logsumexp, state.scores, incoming)
        emitted += _get_emissions(dag, tokens, _SUBSTITUTION_SCORE)
        return _DraftState(jnp.logaddexp(emitted, state.scores + _INSERTION_SCORE), tokens)

    def draft_tokens(state: _DraftState, count: int) -> Int[Array, "rows count"]:
        scores = graph.follow_edges(jax.nn.logsumexp, state.scores, incoming)[..., None]
        scores += _score_pairs(dag, state.last_tokens[:, None, None], draft_dag.tokens)
        path = [_flatten_choices(scores + draft_dag.log_probs).argmax(axis=1)]
        while len(path) < count:
            path.append(successors[rows, path[-1]])
        return _flatten_choices(draft_dag.tokens)[rows[:, None], jnp.stack(path, axis=1)]

    initial_state = _DraftState(_make_start_scores(dag), jnp.full(len(rows), BOS, jnp.int32))
    return Drafter(initial_state, accept_token, draft_tokens)


def _score_edges(dag: Dag, whitespace_mask: WhitespaceMask) -> graph.Edges:
    """The graph that has a vertex for each choice, as numbered by `_flatten_choices`.

    An edge has the transition, the destination's emission, and the score of the two tokens. No path
    is empty, and a path ends in a whitespace token only if it has no alternative.
    """
    vertices = jnp.arange(dag.tokens.shape[1])
    gather_successors = jax.vmap(graph.gather_successors, (-1, None), -1)
    # Axes: jumps, rows, vertices, the origin's choice, the destination's choice.
    tokens = dag.tokens.at[:, 0].set(BOS)[..., None]
    next_tokens = gather_successors(dag.tokens, 0)[..., None, :]
    scores = dag.transitions[..., None] + gather_successors(dag.log_probs, IMPOSSIBLE)
    scores = scores[..., None, :] + jax.vmap(partial(_score_pairs, dag), (None, 0))(
        tokens, next_tokens
    )
    jumps = jnp.arange(1, MAX_JUMP + 1)[:, None, None]
    is_final_edge = (vertices + jumps == dag.last_vertices[:, None])[..., None, None]
    penalties = jnp.where(
        tokens == BOS, IMPOSSIBLE, _FINAL_WHITESPACE_SCORE * whitespace_mask[tokens]
    )
    return graph.split_vertices(scores + jnp.where(is_final_edge, penalties, 0))


def _score_pairs(
    dag: Dag, previous: Int[Array, "rows ..."], tokens: Int[Array, "rows ..."]
) -> Float[Array, "rows ..."]:
    """The repeat penalty and the bigram score, for each of `tokens` after `previous`."""
    scores = -jax.vmap(jnp.multiply)(previous == tokens, dag.repeat_penalties)
    if dag.bigrams is None:
        return scores
    return scores + dag.bigram_weight * dag.bigrams.score_pairs(previous, tokens)


def _flatten_choices(x: Shaped[Array, "rows vertices choices"]) -> Shaped[Array, "rows indices"]:
    return x.reshape(len(x), -1)


def _score_prefixes(
    reduce: graph.Reduction, incoming: graph.Edges, length: int
) -> Float[Array, "length rows vertices"]:
    """The score of the paths from vertex 0 to each vertex, for 1 to `length` edges."""
    _, row_count, vertex_count = incoming.shape
    start_vertices = jnp.full((length, row_count), -1).at[0].set(0)
    no_emissions = jnp.zeros((length, row_count, vertex_count))
    return graph.score_prefixes(reduce, incoming, no_emissions, start_vertices)


def _get_emissions(dag: Dag, tokens: Int[Array, " rows"], min_score: float) -> VertexScores:
    """Each vertex's log-probability of its row's token, or `min_score` if that is higher."""
    is_token = dag.tokens == tokens[:, None, None]
    return jnp.max(dag.log_probs, axis=-1, where=is_token, initial=min_score)


def _make_start_scores(dag: Dag) -> VertexScores:
    return jnp.full(dag.tokens.shape[:2], IMPOSSIBLE, jnp.float32).at[:, 0].set(0)


def _read_path(
    dag: Dag, path: graph.StepVertices, content_counts: Int[Array, " rows"]
) -> Int[Array, "rows length"]:
    """The tokens of the first `content_counts` choices of `path`, EOS, then padding."""
    tokens = jnp.take_along_axis(_flatten_choices(dag.tokens), path.T, axis=1)
    return make_sequences(content_counts, len(path), tokens).tokens
