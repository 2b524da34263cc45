"""The DAG searches against exhaustive enumeration."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.decode import dag_search
from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.model.graph import IMPOSSIBLE, MAX_JUMP
from collab_nmt.sequences import BOS, EOS, NUM_SPECIAL_TOKENS, PAD
from tests.support import graphs

A, B, C, SPACE = range(NUM_SPECIAL_TOKENS, NUM_SPECIAL_TOKENS + 4)
WHITESPACE_MASK = jnp.arange(SPACE + 1) == SPACE
search_lookahead = jax.jit(dag_search.search_lookahead, static_argnums=2)
search_viterbi = jax.jit(dag_search.search_viterbi, static_argnums=(2, 3, 4))
search_beam = jax.jit(dag_search.search_beam, static_argnums=(2, 3))
SEARCHES = {
    "lookahead": lambda dag, length: search_lookahead(dag, WHITESPACE_MASK, length),
    "viterbi": lambda dag, length: search_viterbi(dag, WHITESPACE_MASK, length, 1, 2.0),
    "beam": lambda dag, length: search_beam(dag, WHITESPACE_MASK, length, 2),
}
REPEAT_PENALTY = 2.0
BIGRAMS = BigramModel.from_counts(
    np.array([[BOS, A, 9], [A, B, 7], [B, C, 5], [B, A, 2], [C, EOS, 8]]), SPACE + 1
)
PAIR_SCORES = np.asarray(BIGRAMS.score_pairs(*np.indices((SPACE + 1, SPACE + 1))))
Sentence = collections.namedtuple("Sentence", "transitions tokens log_probs")


def make_sentence(seed, vertex_count):
    """A random graph. Each vertex lists two of three tokens."""
    rng = np.random.default_rng(seed)
    log_probs = graphs.log_softmax(2 * rng.normal(size=(vertex_count, 3)))
    order = np.argsort(-log_probs, axis=1)[:, :2]
    transitions = graphs.make_transitions(rng, vertex_count)
    return Sentence(transitions, A + order, np.take_along_axis(log_probs, order, axis=1))


def make_chain(tokens):
    """A graph that emits `tokens` in order, and can skip any of them with probability 0.02."""
    count = len(tokens) + 2
    distances = np.arange(count) - np.arange(count)[:, None]
    is_edge = (distances > 0) & (distances <= MAX_JUMP)
    transitions = np.where(is_edge, np.log(0.98) + np.log(0.02) * (distances - 1), -np.inf)
    choices = np.array([[token, C] for token in (A, *tokens, A)])
    return Sentence(transitions, choices, np.log(np.tile([0.9, 0.01], (count, 1))))


def make_dag(sentences, repeat_penalty=REPEAT_PENALTY, bigram_weight=0.0):
    row_length = max(len(x.tokens) for x in sentences) + 1
    tokens = np.zeros((len(sentences), row_length, 2), np.int32)
    log_probs = np.zeros(tokens.shape, np.float32)
    last_vertices = np.array([len(x.tokens) - 1 for x in sentences])
    for row, (sentence, last) in enumerate(zip(sentences, last_vertices, strict=True)):
        tokens[row, :last], log_probs[row, :last] = sentence.tokens[:-1], sentence.log_probs[:-1]
        tokens[row, last], log_probs[row, last] = EOS, [0, IMPOSSIBLE]
    tokens[:, 0] = PAD
    bands = np.stack([graphs.to_band([x.transitions], row_length) for x in sentences], axis=1)
    penalties = np.full(len(sentences), repeat_penalty)
    bigrams = BIGRAMS if bigram_weight else None
    dag = dag_search.Dag(bands, tokens, log_probs, last_vertices, penalties, bigrams, bigram_weight)
    return jax.device_put(dag)


def score_pairs(tokens, bigram_weight):
    return sum(
        bigram_weight * PAIR_SCORES[left, right] - REPEAT_PENALTY * (left == right)
        for left, right in itertools.pairwise((BOS, *tokens, EOS))
    )


def iter_translations(sentence, count):
    """Yields (tokens, log-probability) for each path of `count` inner vertices, and its choices."""
    choice_lists = itertools.product(range(2), repeat=count)
    paths = graphs.iter_paths(sentence.transitions, count)
    for (path, score), choices in itertools.product(paths, choice_lists):
        yield tuple(sentence.tokens[path, choices]), score + sentence.log_probs[path, choices].sum()


def read_hypotheses(hypotheses, row):
    """The (content tokens, score) of each present candidate."""
    results = []
    for tokens, score in zip(*(x[row].tolist() for x in hypotheses[:2]), strict=True):
        if score > -np.inf:
            end = tokens.index(EOS)
            assert set(tokens[end + 1 :]) <= {PAD}
            results.append((tuple(tokens[:end]), pytest.approx(score, abs=1e-5)))
    return results


def test_lookahead_equals_a_loop_over_all_successors():
    sentences = [make_sentence(seed, 3 + 2 * seed) for seed in range(12)]
    hypotheses = SEARCHES["lookahead"](make_dag(sentences), 30)
    for row, (transitions, tokens, log_probs) in enumerate(sentences):
        scores = transitions + np.append(log_probs[:-1, 0], 0)
        scores[1:-1, 1:-1] -= REPEAT_PENALTY * (tokens[1:-1, :1] == tokens[1:-1, 0])
        scores[0, -1] = -np.inf  # A translation is never empty.
        path = [0]
        while path[-1] < len(scores) - 1:
            path.append(scores[path[-1]].argmax())
        expected = tuple(tokens[path[1:-1], 0]), scores[path[:-1], path[1:]].mean()
        assert read_hypotheses(hypotheses, row) == [expected]


@pytest.mark.parametrize(("length_prior", "bigram_weight"), [(0, 0), (2, 0), (2, 0.7)])
def test_viterbi_returns_the_best_path_of_each_of_the_best_lengths(length_prior, bigram_weight):
    sentences = [make_sentence(seed, 3 + seed) for seed in range(9)]
    dag = make_dag(sentences, bigram_weight=bigram_weight)
    hypotheses = search_viterbi(dag, WHITESPACE_MASK, 7, 3, length_prior)
    for row, sentence in enumerate(sentences):
        best_paths = []
        for count in range(1, min(7, len(sentence.tokens) - 1)):
            score, text = max(
                (score + score_pairs(text, bigram_weight), text)
                for text, score in iter_translations(sentence, count)
            )
            paths = dict(graphs.iter_paths(sentence.transitions, count))
            score += length_prior * np.logaddexp.reduce(list(paths.values()))
            best_paths.append((text, score / (count + 1)))
        assert read_hypotheses(hypotheses, row) == sorted(best_paths, key=lambda x: -x[1])[:3]


def test_viterbi_takes_the_longest_jumps_through_a_second_choice():
    sentence = make_chain([A] * (2 * MAX_JUMP - 1))
    sentence.log_probs[MAX_JUMP] = -9, 0
    hypotheses = search_viterbi(make_dag([sentence]), WHITESPACE_MASK, 2, 1, 0)
    assert read_hypotheses(hypotheses, 0) == [((C,), sentence.transitions[0, MAX_JUMP])]


@pytest.mark.parametrize("bigram_weight", [0, 0.7])
def test_wide_beam_returns_each_translation_once_with_its_sum_over_paths(bigram_weight):
    sentences = [make_sentence(seed, 3 + seed % 3) for seed in range(6)]
    dag = make_dag(sentences, bigram_weight=bigram_weight)
    hypotheses = search_beam(dag, WHITESPACE_MASK, 5, 48)
    for row, sentence in enumerate(sentences):
        probabilities = collections.Counter()
        for count in range(1, len(sentence.tokens) - 1):
            for text, score in iter_translations(sentence, count):
                probabilities[text] += np.exp(score + score_pairs(text, bigram_weight))
        expected = [(text, np.log(x) / (len(text) + 1) ** 1.5) for text, x in probabilities.items()]
        assert read_hypotheses(hypotheses, row) == sorted(expected, key=lambda x: -x[1])


@pytest.mark.parametrize("name", SEARCHES)
def test_repeated_tokens_are_preserved(name):
    text = (A, B, B, A, A, A)
    assert read_hypotheses(SEARCHES[name](make_dag([make_chain(text)]), 8), 0)[0][0] == text


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize(("penalty", "expected"), [(0, (A, B, B, A)), (2, (A, B, A))])
def test_penalty_removes_a_low_probability_repeat(name, penalty, expected):
    sentence = make_chain((A, B, B, A))
    sentence.transitions[2, 3:5] = np.log([0.55, 0.45])
    assert read_hypotheses(SEARCHES[name](make_dag([sentence], penalty), 8), 0)[0][0] == expected


@pytest.mark.parametrize("name", SEARCHES)
def test_no_hypothesis_ends_in_whitespace(name):
    dag = make_dag([make_chain((A, SPACE, B, A, SPACE, B))])
    dag = dag._replace(transitions=dag.transitions.at[1, 0, 5].set(0).at[0, 0, 5].set(-9))
    assert all(text[-1] != SPACE for text, _ in read_hypotheses(SEARCHES[name](dag, 8), 0))


@pytest.mark.parametrize("name", SEARCHES)
def test_path_of_a_large_graph_ends_within_the_length_limit(name):
    hypotheses = SEARCHES[name](make_dag([make_chain((A, B) * 25)]), 8)
    assert not hypotheses.overflowed.any()
    assert 0 < len(read_hypotheses(hypotheses, 0)[0][0]) < 8


@pytest.mark.parametrize("accepted", [(A,), (A, B, A), (A, SPACE, A), (A, SPACE, B, A)], ids=str)
def test_draft_continues_after_substituted_and_inserted_tokens(accepted):
    text = (A, B, A, B, B, A, A)
    drafter = dag_search.make_drafter(make_dag([make_chain(text)]), WHITESPACE_MASK)
    state = drafter.initial_state
    for token in accepted:
        state = drafter.accept_token(state, jnp.array([token]))
    expected = (*text[min(len(accepted), 3) :], *[EOS] * 6)[:6]
    assert tuple(drafter.draft_tokens(state, 6)[0].tolist()) == expected
