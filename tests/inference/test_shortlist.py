"""Searches with a shortlist against the float64 reference, restricted to the same tokens."""

import dataclasses

import jax
import numpy as np
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.config import DecodeConfig
from collab_nmt.inference.options import resolve_options
from collab_nmt.inference.params import convert_params
from collab_nmt.inference.search import search_ar, search_nar
from collab_nmt.sequences import EOS, MASK, NUM_SPECIAL_TOKENS, Shortlist, pad_sequences
from collab_nmt.store.corpus_statistics import read_shortlist, write_shortlist
from collab_nmt.store.run_directory import RunDirectory
from tests.support import models, reference, runs

SOURCES = [source for source, _, _ in models.make_examples(5, seed=1)]
PADDED_SOURCES = pad_sequences(SOURCES, 6, 16)
WHITESPACE_MASK = np.arange(models.VOCAB_SIZE) < NUM_SPECIAL_TOKENS
# Many tokens share a translation, so a sentence's candidates have duplicates.
TRANSLATIONS = np.random.default_rng(0).integers(10, 30, (models.VOCAB_SIZE, 3), np.int32)
TRANSLATIONS[:NUM_SPECIAL_TOKENS] = 0
SHORTLIST = Shortlist(np.int32([*range(8), 45, 59]), TRANSLATIONS)


def make_model(method, shortlist=SHORTLIST, precision="float32"):
    model, params = models.make_model(models.make_config(method, {"model.layers": 1}))
    return model, convert_params(model, params, precision)._replace(shortlist=shortlist)


def compute_restricted_log_probs(model, weights, decoder, source, tokens):
    params = jax.tree.map(np.float64, jax.device_get(weights.params))
    decode = reference.decode_ar if decoder == "ar" else reference.decode_nar
    states = decode(model.config, params, [*source, EOS], tokens)
    log_probs = reference.compute_log_probs(params, decoder, states)
    allowed = [*SHORTLIST.frequent_tokens, *TRANSLATIONS[source].ravel()]
    log_probs = np.where(np.isin(np.arange(models.VOCAB_SIZE), allowed), log_probs, -np.inf)
    return log_probs - np.logaddexp.reduce(log_probs, axis=1, keepdims=True)


def iter_hypotheses(hypotheses):
    for source, *row in zip(SOURCES, hypotheses.tokens, hypotheses.scores, strict=False):
        for tokens, score in zip(*(x.tolist() for x in row), strict=True):
            yield source, tokens[: tokens.index(EOS) + 1], score


@pytest.mark.parametrize("batch_size", [None, 2])
def test_beam_search_scores_equal_the_reference(batch_size):
    model, weights = make_model("shared")
    options = DecodeConfig(beam=3, shortlist=True, batch_size=batch_size)
    hypotheses = search_ar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    assert np.isin(hypotheses.tokens, TRANSLATIONS[NUM_SPECIAL_TOKENS:]).any()
    for source, tokens, score in iter_hypotheses(hypotheses):
        log_probs = compute_restricted_log_probs(model, weights, "ar", source, tokens)
        assert score == pytest.approx(log_probs[range(len(tokens)), tokens].mean(), abs=1e-4)


def test_one_iteration_selects_the_references_best_tokens():
    model, weights = make_model("shared")
    options = DecodeConfig(iterations=1, length_beam=2, shortlist=True)
    hypotheses = search_nar(model, options, weights, PADDED_SOURCES, WHITESPACE_MASK)
    for source, (*tokens, _), score in iter_hypotheses(hypotheses):
        inputs = [*[MASK] * len(tokens), EOS]
        log_probs = compute_restricted_log_probs(model, weights, "nar", source, inputs)
        log_probs = log_probs[:-1, NUM_SPECIAL_TOKENS:]
        assert tokens == (log_probs.argmax(axis=1) + NUM_SPECIAL_TOKENS).tolist()
        assert score == pytest.approx(log_probs.max(axis=1).mean(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "decoder", "options"),
    [
        ("shared", "ar", {"batch_size": 2}),
        ("shared", "nar", {"refined_lengths": 2, "iterations": 3}),
        ("disco", "nar", {}),
        ("combined-dag", "nar", {"bigram_weight": 0, "rerank": True}),
    ],
)
def test_shortlist_of_all_tokens_changes_nothing(method, decoder, options):
    translations = np.tile(np.arange(20, models.VOCAB_SIZE, dtype=np.int32), (models.VOCAB_SIZE, 1))
    model, weights = make_model(method, Shortlist(np.arange(20, dtype=np.int32), translations))
    _, settings = resolve_options(models.make_config(method), decoder, options)
    search = search_ar if decoder == "ar" else search_nar
    actual, expected = (
        search(model, x, weights, PADDED_SOURCES, WHITESPACE_MASK)
        for x in (dataclasses.replace(settings, shortlist=True), settings)
    )
    models.assert_trees_close(*jax.tree.map(lambda x: x[:-1], (actual, expected)), 1e-4)


def test_speculative_search_ignores_a_runs_shortlist_and_rejects_the_option():
    config = models.make_config("combined-dag", {"decode.shortlist": True})
    assert not resolve_options(config, "ar", {"speculative": True})[1].shortlist
    with pytest.raises(UserError, match="Leave shortlist unset"):
        resolve_options(config, "ar", {"speculative": True, "shortlist": True})


@pytest.mark.slow
def test_train_adds_a_shortlist_that_exports_keep(small_run, cli, tmp_path):
    run = runs.copy_run(small_run, tmp_path)
    status, _, log = cli("decode", f"--workdir={run.path}", "--shortlist", stdin=b"Der Hund.")
    assert (status, "has no shortlist" in log) == (2, True)
    assert cli("train", f"--workdir={run.path}", "--config.decode.shortlist=true")[0] == 0
    assert cli("export", f"--workdir={run.path}", f"--output={tmp_path}/model")[0] == 0
    shortlist = read_shortlist(RunDirectory(tmp_path / "model"))
    for flags in (["--precision=int8"], ["--decoder=nar", "--trace"]):
        status, output, log = cli(
            "decode", f"--workdir={tmp_path}/model", *flags, stdin=b"Der Hund."
        )
        assert (status, len(output.splitlines())) == (0, 1), log

    write_shortlist(run, shortlist._replace(translations=shortlist.translations[1:]))
    with pytest.raises(UserError, match="not for this vocabulary"):
        Translator.load(run.path)
    assert cli("train", f"--workdir={run.path}")[0] == 0
    models.assert_trees_close(read_shortlist(RunDirectory(run.path)), shortlist, 0)
