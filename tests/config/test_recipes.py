import itertools

import jax
import numpy as np
import pytest

from collab_nmt import UserError
from collab_nmt.config.methods import METHODS
from collab_nmt.config.recipes import find_packaged_recipes, get_default_workdir, load_recipe
from tests.support import steps

DATA_OVERRIDES = {
    "data.source_lang": "xx",
    "data.target_lang": "yy",
    "data.train": "a",
    "data.valid": "b",
}


def compute_expected_param_count(config):
    """The parameter count, derived from the architecture."""
    model, vocab = config.model, config.data.vocab_size
    attention, norm = 4 * model.width**2, 2 * model.width
    encoder_layer = attention + 2 * model.width * model.ffn + model.ffn + model.width + 2 * norm
    final_norm = norm * (model.norm == "pre")
    decoder = model.decoder_depth * (encoder_layer + attention + norm) + final_norm
    total = (
        vocab * model.width
        + model.layers * encoder_layer
        + final_norm
        + len(model.decoders) * decoder
    )
    if model.nar == "dag":
        total += int(2.5 * model.max_length) * model.width
        total += 2 * model.width**2 + (model.width + 1 + 16) * model.heads
    elif model.nar:
        total += model.max_length * model.width + (model.width + 1) * 2 * model.max_length
    total += bool(config.hint_steps) * model.decoder_depth * attention
    total += (model.hybrid and not model.tie_hybrid_output) * vocab * model.width
    return total + model.hybrid * (3 * model.width * model.ffn + model.ffn + model.width + norm)


def trace_step_and_count_params(config):
    step, state, batch = steps.make_abstract_step(config, 4)
    next_state, metrics = jax.eval_shape(step, state, batch)
    assert jax.tree.map(np.shape, next_state) == jax.tree.map(np.shape, state)
    assert metrics["loss"].dtype == np.float32
    return sum(x.size for x in jax.tree.leaves(state.params))


# Every recipe under the default method, and every method at the base size.
SPECS = [
    *find_packaged_recipes(),
    *(f"wmt14:{method}" for method in METHODS if method != "combined"),
]


@pytest.mark.parametrize(
    "spec", [s if s == "wmt14:ar" else pytest.param(s, marks=pytest.mark.slow) for s in SPECS]
)
def test_full_size_step_has_the_expected_param_count(spec):
    config = load_recipe(spec, DATA_OVERRIDES)
    assert trace_step_and_count_params(config) == compute_expected_param_count(config)


@pytest.mark.parametrize(
    ("recipe", "millions"), [("iwslt14", 36.7), ("wmt14", 60.5), ("wmt21", 209)]
)
def test_ar_recipes_have_the_standard_param_counts(recipe, millions):
    param_count = compute_expected_param_count(load_recipe(f"{recipe}:ar"))
    assert param_count / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize("recipe", find_packaged_recipes())
def test_load_recipe_accepts_every_method_in_both_directions(recipe):
    data = load_recipe(recipe, DATA_OVERRIDES if recipe in ("custom", "deploy") else {}).data
    languages = data.source_lang, data.target_lang
    for method, (source, target) in itertools.product(METHODS, (languages, languages[::-1])):
        overrides = DATA_OVERRIDES | {"data.source_lang": source, "data.target_lang": target}
        config = load_recipe(f"{find_packaged_recipes()[recipe]}:{method}", overrides)
        assert str(get_default_workdir(config)) == f"runs/{recipe}-{source}-{target}-{method}"


def test_method_keeps_the_coupling_weight_of_the_recipe():
    assert load_recipe("wmt14:dcmcl").objective.coupling == 0.5


@pytest.mark.parametrize(
    ("recipe", "dropout", "warmup", "clip_norm", "coupling"),
    [
        ("iwslt14", 0.3, 10_000, 3, 1),
        ("iwslt15", 0.3, 10_000, 3, 1),
        ("wmt14", 0.1, 10_000, 3, 0.5),
        ("wmt16", 0.3, 10_000, 3, 1),
        ("wmt21", 0.1, 10_000, 3, 1),
        ("dmcl_ende", 0.1, 4000, None, 1),
        ("dmcl_roen", 0.1, 4000, None, 1),
    ],
)
def test_published_methods_have_the_papers_values(recipe, dropout, warmup, clip_norm, coupling):
    for method in METHODS.keys() - {"combined", "dag", "combined-dag"}:
        config = load_recipe(f"{recipe}:{method}")
        model, objective, optimizer = config.model, config.objective, config.optimizer
        assert (model.norm, model.tie_hybrid_output, model.dropout) == ("post", False, dropout)
        assert (objective.negatives, objective.coupling) == ("batch", coupling)
        assert (optimizer.name, optimizer.decay) == ("adam", "inverse_sqrt")
        assert (optimizer.learning_rate, optimizer.warmup) == (5e-4, warmup)
        assert optimizer.clip_norm == clip_norm


@pytest.mark.parametrize("spec", ["wmt14", "wmt14:combined-dag", "multi30k:dcmcl"])
def test_paper_settings_need_both_a_papers_recipe_and_its_method(spec):
    config = load_recipe(spec)
    assert (config.model.norm, config.objective.negatives) == ("pre", "group")


def test_overrides_take_precedence_over_the_method():
    config = load_recipe("wmt14:dcmcl", {"objective.mutual_ar": "0", "model.tie_output": "False"})
    assert (config.objective.mutual_ar, config.objective.mutual_nar) == (0, 1)
    assert (config.hint_steps, config.model.tie_output) == (0, False)


def test_hint_steps_follow_overridden_train_steps():
    assert load_recipe("multi30k:dmcl-cmlm", {"train.steps": 600}).hint_steps == 300


@pytest.mark.parametrize("method", ["dcmcl", "dcmcl-disco", "dcmcl-hybrid"])
def test_published_methods_ignore_the_tuned_objective_of_a_recipe(method):
    paper = load_recipe(f"iwslt14:{method}")
    tuned = load_recipe(f"multi30k:{method}", paper.paper_settings)
    assert (tuned.objective, tuned.hint) == (paper.objective, paper.hint)


@pytest.mark.parametrize("recipe", find_packaged_recipes())
def test_methods_keep_the_decode_settings_of_the_recipe(recipe):
    assert (
        len({load_recipe(f"{recipe}:{method}", DATA_OVERRIDES).decode for method in METHODS}) == 1
    )


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("ar", {"hint.share": 0.5}, "hint needs a NAR decoder"),
        ("ar", {"model.ar": False}, "no decoder"),
        ("cmlm", {"objective.mutual_nar": 1}, "objective.mutual_nar needs two decoders"),
        ("cmlm", {"model.share_encoder": False}, "needs two decoders"),
        ("cmlm", {"model.hybrid": True}, "needs two decoders"),
        ("cmlm", {"hint.schedule": "sqrt"}, "need a hint"),
        ("shared", {"model.hybrid": True}, "every mutual and contrastive weight is 0"),
        ("shared", {"objective.selection": "random"}, "objective.mutual_nar are both 0"),
        ("nat", {"data.alignments": "links"}, "only read for fertilities"),
        ("combined", {"hint.score_revealed": True}, "copied from the hint"),
        ("combined", {"model.heads": 5}, "multiple of model.heads"),
        ("combined", {"train.step": 1}, "Did you mean 'train.steps'"),
        ("combined", {"train.learning_rate": 1}, "Did you mean 'optimizer.learning_rate'"),
        ("combined", {"train.steps": "ten"}, "must be an integer"),
        ("combined", {"model.dropout": "nan"}, "must be at least 0"),
        ("combined", {"train.tokens_per_batch": 8}, "batch=8 must be at least model.max_length"),
        ("dcmlc", {}, "Did you mean 'dcmcl'"),
    ],
)
def test_load_recipe_rejects_invalid_settings(method, overrides, message):
    with pytest.raises(UserError, match=message):
        load_recipe(f"demo:{method}", overrides)
