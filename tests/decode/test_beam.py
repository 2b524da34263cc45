"""Beam search on a toy model whose logits depend on a hash of the prefix, kept in the cache."""

import dataclasses
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.decode.beam import BeamSearch
from collab_nmt.decode.continuous_batching import search_queue
from collab_nmt.sequences import BOS, EOS, MASK, PAD, UNK
from tests.support import models
from tests.support.reference import log_softmax

CONTENT_TOKENS, WHITESPACE_TOKEN = (5, 6, 7), 7
VOCAB_SIZE, STATE_COUNT = 8, 997
LOGITS_BY_STATE = 2 * np.random.default_rng(0).normal(size=(STATE_COUNT, VOCAB_SIZE)).astype("f")


def make_search(logits_by_state, length_penalty, beam_size, length, steps_per_check=1):
    def get_next_logits(previous_tokens, parents, positions, state):
        state = (jnp.take_along_axis(state, parents, axis=1) * 31 + previous_tokens) % STATE_COUNT
        return logits_by_state[state], state

    arguments = jnp.arange(VOCAB_SIZE) == WHITESPACE_TOKEN, beam_size, length, length_penalty
    return BeamSearch(get_next_logits, *arguments, steps_per_check=steps_per_check)


@partial(jax.jit, static_argnames=("beam_size", "length"))
def run_search(logits_by_state, max_tokens, length_penalty, beam_size, length=6):
    initial_state = jnp.arange(len(max_tokens))[:, None].repeat(beam_size, axis=1)
    search = make_search(logits_by_state, length_penalty, beam_size, length)
    return search.run(initial_state, max_tokens)


def compute_next_log_probs(row, prefix):
    state = row
    for token in (BOS, *prefix):
        state = (state * 31 + token) % STATE_COUNT
    return log_softmax(LOGITS_BY_STATE[state].astype(np.float64))


def score_all_sequences(row, max_tokens, length_penalty):
    scores = {}
    for length in range(1, max_tokens + 1):
        for tokens in itertools.product(CONTENT_TOKENS, repeat=length):
            if tokens[-1] != WHITESPACE_TOKEN:
                steps = enumerate((*tokens, EOS))
                log_prob = sum(compute_next_log_probs(row, tokens[:i])[x] for i, x in steps)
                scores[tokens] = log_prob / (length + 1) ** length_penalty
    return scores


def strip_eos(tokens):
    tokens = tokens.tolist()
    return tuple(tokens[: tokens.index(EOS)])


@pytest.mark.parametrize("length_penalty", [0.0, 0.6, 1.0])
def test_wide_beam_equals_exhaustive_search(length_penalty):
    max_tokens = np.array([4, 3, 4, 1])
    hypotheses = jax.device_get(run_search(LOGITS_BY_STATE, max_tokens, length_penalty, 128))
    for row, (tokens, scores, _) in enumerate(zip(*hypotheses, strict=True)):
        expected_scores = score_all_sequences(row, max_tokens[row], length_penalty)
        expected = sorted(expected_scores, key=expected_scores.get, reverse=True)
        count = len(expected)
        assert list(map(strip_eos, tokens[:count])) == expected
        assert scores[:count] == pytest.approx([expected_scores[x] for x in expected], abs=1e-4)
        assert np.isneginf(scores[count:]).all()


def test_beam_size_one_equals_greedy_search():
    hypotheses = run_search(LOGITS_BY_STATE, np.full(20, 5), 1.0, beam_size=1)
    for row in range(20):
        tokens = ()
        while EOS not in tokens:
            allowed = [x for x in CONTENT_TOKENS if len(tokens) + (x == WHITESPACE_TOKEN) < 5]
            allowed += [EOS] if tokens and tokens[-1] != WHITESPACE_TOKEN else []
            tokens += (max(allowed, key=compute_next_log_probs(row, tokens).__getitem__),)
        assert strip_eos(hypotheses.tokens[row, 0]) == tokens[:-1]


@pytest.mark.parametrize("biased_token", [EOS, WHITESPACE_TOKEN, PAD, UNK, MASK])
def test_beam_search_outputs_no_special_token_and_no_blank_hypothesis(biased_token):
    logits_by_state = LOGITS_BY_STATE + 30 * (np.arange(VOCAB_SIZE) == biased_token)
    for tokens in run_search(logits_by_state, np.full(20, 5), 1.0, beam_size=1).tokens[:, 0]:
        assert set(strip_eos(tokens)) <= set(CONTENT_TOKENS)
        assert strip_eos(tokens)[-1] != WHITESPACE_TOKEN


def test_overflow_is_reported_and_does_not_affect_other_rows():
    short, long = (run_search(LOGITS_BY_STATE, np.full(40, 11), 1.0, 2, n) for n in (6, 12))
    is_valid = ~np.asarray(short.overflowed)
    assert 0 < is_valid.sum() < 40
    assert not long.overflowed.any()
    assert (short.tokens[is_valid] == long.tokens[is_valid, :, :6]).all()


@pytest.mark.parametrize(("row_count", "steps_per_check"), [(1, 1), (17, 1), (8, 4)])
def test_queue_equals_one_row_for_each_sentence(row_count, steps_per_check):
    # Some sentences are empty or overflow, and the end of the queue is padding.
    max_tokens = jnp.asarray(np.random.default_rng(0).integers(0, 9, 60) * (np.arange(60) < 53))
    search = make_search(jnp.asarray(LOGITS_BY_STATE), 1.0, 2, 6, steps_per_check)

    def start_sentences(state, rows, sentence_indices):
        return state.at[rows].set(sentence_indices[:, None])

    state = jnp.zeros((row_count, 2), int)
    actual = search_queue(search, start_sentences, state, max_tokens, row_count)
    expected = run_search(LOGITS_BY_STATE, max_tokens, 1.0, 2)
    assert 0 < expected.overflowed.sum() < 40
    models.assert_trees_close(actual, expected)


def test_queue_runs_fewer_steps_than_fixed_batches():
    max_tokens, steps = jnp.tile(jnp.array([30, *[2] * 7]), 8), []

    def get_next_logits(previous_tokens, parents, positions, cache):
        jax.debug.callback(lambda: steps.append(1))
        return jnp.zeros((8, 1, VOCAB_SIZE)).at[..., EOS].set(-9), cache

    search = BeamSearch(get_next_logits, jnp.zeros(VOCAB_SIZE, bool), 1, 32, 1.0)
    jax.block_until_ready(search_queue(search, lambda cache, *_: cache, (), max_tokens, 8))
    jax.effects_barrier()
    # Eight fixed batches would run 31 steps each.
    assert 8 * (31 + 7 * 3) / 8 <= len(steps) < 3 * 31


def test_sampling_follows_the_distribution_of_the_best_tokens():
    def sample_noise(positions, _):
        return jax.random.gumbel(jax.random.key(positions[0]), (len(positions), 2))

    logits = jnp.log(jnp.array([1, 1, 1, 1, 1, 6, 3, 2.0]))[None].repeat(STATE_COUNT, axis=0)
    search = dataclasses.replace(make_search(logits, 0, 1, 2), noise_fn=sample_noise)
    hypotheses = jax.jit(search.run)(jnp.zeros((3000, 1), int), jnp.ones(3000, int))
    tokens = np.asarray(hypotheses.tokens[:, 0, 0])
    assert np.bincount(tokens)[5:] / 3000 == pytest.approx([2 / 3, 1 / 3], abs=0.03)
    assert hypotheses.scores[:, 0] == pytest.approx(np.log(np.where(tokens == 5, 6, 3) / 16**2))
