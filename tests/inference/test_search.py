"""The compiled searches against plain loops over the float64 reference model."""

import dataclasses
import math
from functools import partial

import jax
import numpy as np
import pytest

from collab_nmt.config import DecodeConfig
from collab_nmt.inference import ar_cache
from collab_nmt.inference.engine import Engine
from collab_nmt.inference.params import convert_params
from collab_nmt.inference.search import score_targets, search_ar, search_nar
from collab_nmt.sequences import EOS, MASK, NUM_SPECIAL_TOKENS, pad_sequences
from tests.support import models, reference

SOURCES = [source for source, _, _ in models.make_examples(5, seed=1)]
PADDED_SOURCES = pad_sequences(SOURCES, 6, 16)
WHITESPACE_MASK = np.arange(models.VOCAB_SIZE) < NUM_SPECIAL_TOKENS
BEAM_OPTIONS = DecodeConfig(beam=3, length_penalty=0.6)


class ReferenceDecoder:
    """Unbatched float64 searches for one source. Token lists exclude EOS."""

    def __init__(self, model, weights, source):
        self.config, self.source = model.config, [*source, EOS]
        self.params = jax.tree.map(np.float64, jax.device_get(weights.params))

    def compute_ar_log_prob(self, tokens):
        target = [*tokens, EOS]
        states = reference.decode_ar(self.config, self.params, self.source, target)
        log_probs = reference.compute_log_probs(self.params, "ar", states)
        return log_probs[range(len(target)), target].sum()

    def compute_length_log_probs(self):
        return reference.compute_length_log_probs(self.config, self.params, self.source)

    def predict_lengths(self):
        return 1 + np.argsort(-self.compute_length_log_probs()[1:])[:3]

    def predict_fertilities(self):
        log_probs = reference.compute_fertility_log_probs(self.config, self.params, self.source)
        return np.exp(log_probs)[:-1] @ np.arange(16)

    def predict_tokens(self, input_tokens, **inputs):
        """One NAR iteration: the best tokens and their log-probabilities. The input has EOS."""
        states = reference.decode_nar(self.config, self.params, self.source, input_tokens, **inputs)
        log_probs = reference.compute_log_probs(self.params, "nar", states)
        content_log_probs = log_probs[:-1, NUM_SPECIAL_TOKENS:]
        return content_log_probs.argmax(1) + NUM_SPECIAL_TOKENS, content_log_probs.max(1)

    def run_mask_predict(self, length, options):
        iterations, penalize_adjacent = options.iterations, options.doubt_neighbours
        tokens, masked = np.full(length, MASK), np.arange(length)
        log_probs, confidence = np.zeros(length), np.zeros(length)
        for t in range(1, iterations + 1):
            tokens[masked] = MASK
            new_tokens, new_log_probs = self.predict_tokens([*tokens, EOS])
            tokens[masked], log_probs[masked] = new_tokens[masked], new_log_probs[masked]
            for i in masked:
                neighbors = [j for j in masked if penalize_adjacent and abs(i - j) == 1]
                neighbors = [j for j in neighbors if log_probs[j] > log_probs[i]]
                is_repetition = tokens[i] in tokens[neighbors]
                confidence[i] = -np.inf if is_repetition else log_probs[i] * (1 + len(neighbors))
            remask_count = math.floor(length * (iterations - t) / iterations)
            masked = np.argsort(confidence, kind="stable")[:remask_count]
        return tokens.tolist(), log_probs.mean()

    def run_easy_first(self, iterations):
        def run_iteration(tokens, confidence):
            mask = np.ones((len(tokens) + 1,) * 2, bool)
            mask[:-1, :-1] = confidence[None] > confidence[:, None]
            return self.predict_tokens([MASK] * len(mask), mask=mask, context=[*tokens, EOS])

        def select_best_tokens(outputs):
            return max(outputs, key=lambda output: output[1].mean())[0].tolist()

        outputs = [run_iteration([MASK] * n, np.zeros(n)) for n in self.predict_lengths()]
        confidences = [log_probs for _, log_probs in outputs]
        for _ in range(iterations - 1):
            previous_best = select_best_tokens(outputs)
            pairs = zip(outputs, confidences, strict=True)
            outputs = [run_iteration(tokens, confidence) for (tokens, _), confidence in pairs]
            if select_best_tokens(outputs) == previous_best:
                break
        return [(tokens, log_probs.mean()) for tokens, log_probs in outputs]

    def run_nat(self, length, fertilities):
        midpoints = (np.arange(length) + 0.5) * fertilities.sum()
        source_indices = np.searchsorted(fertilities.cumsum() * length, midpoints, "right")
        tokens, log_probs = self.predict_tokens([*np.array(self.source)[source_indices], EOS])
        return tokens, log_probs.mean()


def make_inference_model(method, overrides=None):
    model, params = models.make_model(models.make_config(method, overrides))
    return model, convert_params(model, params, "float32")


def make_references(model, weights):
    return [ReferenceDecoder(model, weights, source) for source in SOURCES]


def get_content_tokens(hypotheses, row):
    return [tokens[: tokens.index(EOS)] for tokens in hypotheses.tokens[row].tolist()]


def assert_hypotheses_equal(hypotheses, row, expected):
    """`expected` has (tokens, score) pairs in any order. `hypotheses` must be sorted."""
    expected = sorted(expected, key=lambda candidate: -candidate[1])
    assert get_content_tokens(hypotheses, row) == [list(tokens) for tokens, _ in expected]
    assert hypotheses.scores[row] == pytest.approx([score for _, score in expected], abs=1e-4)


@pytest.fixture(scope="module")
def beam_hypotheses():
    model, weights = make_inference_model("shared")
    return search_ar(model, BEAM_OPTIONS, weights, PADDED_SOURCES, WHITESPACE_MASK)


def test_search_ar_scores_equal_the_reference(beam_hypotheses):
    for row, decoder in enumerate(make_references(*make_inference_model("shared"))):
        expected = [
            (tokens, decoder.compute_ar_log_prob(tokens) / (len(tokens) + 1) ** 0.6)
            for tokens in get_content_tokens(beam_hypotheses, row)
        ]
        assert_hypotheses_equal(beam_hypotheses, row, expected)


@pytest.mark.parametrize("max_shared_cache_beam", [32, 0])
def test_refilled_rows_equal_one_row_for_each_sentence(
    beam_hypotheses, monkeypatch, max_shared_cache_beam
):
    monkeypatch.setattr(ar_cache, "MAX_SHARED_CACHE_BEAM", max_shared_cache_beam)
    model, weights = make_inference_model("shared")
    options = dataclasses.replace(BEAM_OPTIONS, batch_size=2)
    search_fn = jax.jit(partial(search_ar.__wrapped__, model.clone(steps_per_check=3), options))
    actual = search_fn(weights, PADDED_SOURCES, WHITESPACE_MASK)
    models.assert_trees_close(actual, beam_hypotheses, 1e-4)


def test_score_targets_equals_the_reference(beam_hypotheses):
    model, weights = make_inference_model("shared")
    targets = [get_content_tokens(beam_hypotheses, row)[0] for row in range(len(SOURCES))]
    pairs = zip(make_references(model, weights), targets, strict=True)
    expected = [decoder.compute_ar_log_prob(target) for decoder, target in pairs]
    scores = score_targets(model, weights, PADDED_SOURCES, pad_sequences(targets, 6, 16))
    assert scores[: len(SOURCES)] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "overrides",
    [
        {"iterations": 1},
        {"iterations": 4, "length_prior": 0.5, "doubt_neighbours": True},
        {"iterations": 4, "length_prior": 0.5, "rerank": True},
    ],
    ids=str,
)
def test_mask_predict_equals_the_reference(overrides):
    model, weights = make_inference_model("shared")
    options = DecodeConfig(length_beam=3, **overrides)
    hypotheses = search_nar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    for row, decoder in enumerate(make_references(model, weights)):
        length_log_probs, expected = decoder.compute_length_log_probs(), []
        for length in decoder.predict_lengths():
            tokens, score = decoder.run_mask_predict(length, options)
            score += options.length_prior * length_log_probs[length] / length
            if options.rerank:
                score = decoder.compute_ar_log_prob(tokens) / (length + 1)
            expected.append((tokens, score))
        assert_hypotheses_equal(hypotheses, row, expected)


def test_mask_predict_refines_the_best_candidates_of_its_first_iteration():
    model, weights = make_inference_model("shared")
    options = DecodeConfig(iterations=4, length_beam=3, refined_lengths=2, doubt_neighbours=True)
    hypotheses = search_nar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    assert np.isneginf(hypotheses.scores[: len(SOURCES), 2]).all()
    kept = hypotheses._replace(tokens=hypotheses.tokens[:, :2], scores=hypotheses.scores[:, :2])
    for row, decoder in enumerate(make_references(model, weights)):
        scores = {
            length: decoder.run_mask_predict(length, DecodeConfig(iterations=1))[1]
            for length in decoder.predict_lengths()
        }
        lengths = sorted(scores, key=scores.get)[1:]
        assert_hypotheses_equal(kept, row, [decoder.run_mask_predict(x, options) for x in lengths])


def test_easy_first_equals_the_reference():
    model, weights = make_inference_model("disco")
    options = DecodeConfig(iterations=5, length_beam=3)
    hypotheses = search_nar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    for row, decoder in enumerate(make_references(model, weights)):
        assert_hypotheses_equal(hypotheses, row, decoder.run_easy_first(options.iterations))


@pytest.mark.parametrize("copy", ["uniform", "fertility"])
def test_nat_search_equals_the_reference(copy):
    model, weights = make_inference_model("nat", {"model.copy": copy})
    options = DecodeConfig(iterations=1, length_beam=3)
    hypotheses = search_nar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    for row, decoder in enumerate(make_references(model, weights)):
        if copy == "uniform":
            fertilities, lengths = np.ones(len(SOURCES[row])), decoder.predict_lengths()
        else:
            fertilities = decoder.predict_fertilities()
            lengths = sorted(range(1, 16), key=lambda n: abs(n - fertilities.sum()))[:3]
        assert_hypotheses_equal(hypotheses, row, [decoder.run_nat(n, fertilities) for n in lengths])


@pytest.mark.parametrize(("slope", "expected_lengths"), [(-9, [1, 2, 3]), (9, [13, 14, 15])])
def test_length_beam_stays_within_the_valid_lengths(slope, expected_lengths):
    model, weights = make_inference_model("shared")
    length_params = weights.params["length"] | {"bias": slope * np.arange(32, dtype="f")}
    weights = weights._replace(params=weights.params | {"length": length_params})
    options = DecodeConfig(iterations=4, length_beam=3)
    hypotheses = search_nar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    for row in range(len(SOURCES)):
        candidates = get_content_tokens(hypotheses, row)
        assert sorted(map(len, candidates)) == expected_lengths
        assert min(map(min, candidates)) >= NUM_SPECIAL_TOKENS


@pytest.mark.parametrize(
    ("method", "search_fn", "precision"),
    [
        ("ar", search_ar, "int8"),
        ("shared", search_nar, "bfloat16"),
        ("disco", search_nar, "float32"),
        ("nat", search_nar, "bfloat16"),
    ],
)
def test_search_lowers_for_accelerators_without_host_callbacks(method, search_fn, precision):
    model, weights = make_inference_model(method)
    engine = Engine(model.config, weights.params, WHITESPACE_MASK, precision)
    options = DecodeConfig(iterations=4, length_beam=3, rerank=model.config.ar)
    traced = search_fn.trace(engine.model, options, engine.params, PADDED_SOURCES, WHITESPACE_MASK)
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "dot_general" in program
        assert "callback" not in program
