"""Speculative search returns greedy search's result, whatever the drafts are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt import UserError
from collab_nmt.config import DecodeConfig
from collab_nmt.decode.speculative import Drafter
from collab_nmt.inference.options import resolve_options
from collab_nmt.inference.params import convert_params
from collab_nmt.inference.search import SPECULATIVE_WINDOW, search_ar, search_speculative
from collab_nmt.nar.dag import DagDecoder
from collab_nmt.sequences import EOS, pad_sequences
from tests.support import models

CONFIG = models.make_config("combined-dag", {"model.max_length": 32, "model.decoder_layers": 1})
SOURCES = pad_sequences([source for source, _, _ in models.make_examples(23)], 24, 12)
WHITESPACE_MASK = jnp.arange(models.VOCAB_SIZE) % 7 == 0
GREEDY = DecodeConfig(beam=1, length_penalty=0.6)
SPECULATIVE = DecodeConfig(beam=1, length_penalty=0.6, speculative=True, bigram_weight=0)


@pytest.fixture(scope="module")
def model_and_params():
    """A model whose translations have many lengths, of which some overflow their rows."""
    model, params = models.make_model(CONFIG)
    inference_params = convert_params(model, params, "float32")
    rng = np.random.default_rng(3)
    projection = rng.normal(size=(CONFIG.model.width, models.VOCAB_SIZE))
    final_bias = np.array(params["decoder_ar"]["norm"]["bias"])
    projection[:, EOS] = 2 * rng.normal(size=len(final_bias))
    inference_params.output_projections["ar"] = jnp.asarray(projection, jnp.float32)
    return model, inference_params


@pytest.fixture(scope="module")
def greedy(model_and_params):
    model, params = model_and_params
    return jax.device_get(search_ar(model, GREEDY, params, SOURCES, WHITESPACE_MASK))


def assert_equals_greedy(actual, greedy):
    assert actual.overflowed.tolist() == greedy.overflowed.tolist()
    is_valid = np.isfinite(greedy.scores[:, 0])
    assert len({(row > 0).sum() for row in greedy.tokens[is_valid]}) > 2
    assert actual.tokens[is_valid].tolist() == greedy.tokens[is_valid].tolist()
    np.testing.assert_allclose(actual.scores[is_valid], greedy.scores[is_valid], rtol=1e-5)


def test_speculative_equals_greedy_with_the_drafts_of_a_random_dag(model_and_params, greedy):
    model, params = model_and_params
    assert_equals_greedy(search_ar(model, SPECULATIVE, params, SOURCES, WHITESPACE_MASK), greedy)


@pytest.mark.parametrize("error_interval", [3, 1000])
def test_each_step_keeps_the_correct_drafted_tokens_and_one_more(
    model_and_params, greedy, monkeypatch, error_interval
):
    def draft_tokens(token_counts, count):
        positions = token_counts[:, None] + jnp.arange(count)
        tokens = jnp.take_along_axis(greedy.tokens[:, 0], positions, axis=1, mode="clip")
        return jnp.where((positions + 1) % error_interval == 0, 0, tokens)

    drafter = Drafter(jnp.zeros(len(greedy.tokens), int), lambda x, _: x + 1, draft_tokens)
    monkeypatch.setattr(DagDecoder, "make_drafter", lambda *_: drafter)
    model, params = model_and_params
    actual, step_counts = jax.jit(
        lambda params: search_speculative(model, SPECULATIVE, params, SOURCES, WHITESPACE_MASK)
    )(params)
    assert_equals_greedy(actual, greedy)
    token_counts = (greedy.tokens[:, 0] > 0).sum(axis=1)
    expected = np.ceil(token_counts / min(error_interval, SPECULATIVE_WINDOW))
    assert (step_counts == expected)[~greedy.overflowed].all()


def test_speculative_selects_greedy_search():
    assert resolve_options(CONFIG, None, {"speculative": True})[1].beam == 1


@pytest.mark.parametrize(
    ("method", "decoder", "options", "nbest", "message"),
    [
        ("combined", None, {}, 1, "combined-dag"),
        ("ar", None, {}, 1, "combined-dag"),
        ("dag", None, {}, 1, "option of the ar decoder. This model has none"),
        ("combined-dag", "nar", {}, 1, "Choose decoder=ar"),
        ("combined-dag", None, {"beam": 2}, 1, "greedy"),
        ("combined-dag", None, {}, 2, "greedy"),
    ],
)
def test_speculative_rejects_other_models_and_searches(method, decoder, options, nbest, message):
    with pytest.raises(UserError, match=message):
        resolve_options(models.make_config(method), decoder, options | {"speculative": True}, nbest)
