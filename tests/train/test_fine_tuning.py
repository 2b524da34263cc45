import shutil

import jax
import numpy as np
import pytest

from collab_nmt import Translator, UserError, nar
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import write_lines
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train.fine_tuning import has_parent_decoders, inherit_params
from collab_nmt.train.run_setup import start_run
from tests.support import runs
from tests.support.runs import fake_validation

PARENT_PAIRS = list(synthetic.generate_pairs("valid", "de", "en"))
NEW_PAIRS = list(synthetic.generate_pairs("test", "de", "en"))
CHILD_SETTINGS = {"data.train": "synthetic:test", "data.test": ""}


def start_child(directory, parent, pairs=NEW_PAIRS, overrides=None):
    corpus_path = directory.with_suffix(".tsv")
    write_lines(corpus_path, map("\t".join, [("de", "en"), *pairs]))
    settings = {"data.source_lang": "de", "data.target_lang": "en", "data.train": corpus_path}
    config = load_recipe("custom", settings | {"train.init_from": parent} | (overrides or {}))
    with RunDirectory(directory).lock():
        return start_run(RunDirectory(directory), config)


def read_valid_sources(directory):
    return PreparedDataset(RunDirectory(directory).data_directory).read_held_out("valid")[0]


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, 1e-3), ({"optimizer.learning_rate": 0.01}, 0.01)]
)
def test_learning_rate_defaults_to_a_tenth_of_the_recipes(overrides, expected):
    config = load_recipe("demo", {"train.init_from": "parent"} | overrides)
    assert config.optimizer.learning_rate == pytest.approx(expected)


@pytest.mark.slow
def test_parent_is_the_result_if_no_checkpoint_beats_it(small_run, tmp_path, monkeypatch):
    # The sum of step 16 is the highest, but its AR score is below the parent's.
    fake_validation(monkeypatch, [(30, 20), (9, 9), (9, 9), (29, 19), (29, 25), (10, 10)])
    results = runs.train_small_run(tmp_path, CHILD_SETTINGS | {"train.init_from": small_run})
    assert results["averaged_steps"] == [0]
    assert results["valid"] == {"ar": {"bleu": 30}, "nar": {"bleu": 20}}
    runs.assert_same_weights(tmp_path, small_run)
    first_row = RunDirectory(tmp_path).read_metrics()[0]
    assert first_row.pop("valid_nll_ar") > 0
    assert first_row == {"step": 0, "valid_bleu_ar": 30, "valid_bleu_nar": 20}


@pytest.mark.slow
def test_checkpoint_that_beats_the_parent_is_the_result(small_run, tmp_path, monkeypatch):
    fake_validation(monkeypatch, [(30, 20), (9, 9), (9, 9), (29, 19), (35, 25), (10, 10)])
    results = runs.train_small_run(tmp_path, CHILD_SETTINGS | {"train.init_from": small_run})
    assert results["averaged_steps"] == [16]


@pytest.mark.parametrize(
    ("method", "expected"), [("ar", True), ("cmlm", True), ("dcmcl-disco", False)]
)
def test_parent_is_a_candidate_only_if_it_trained_every_decoder(small_run, method, expected):
    config = load_recipe(f"demo:{method}", {"train.init_from": small_run})
    assert has_parent_decoders(config) == expected


def test_validation_is_not_sampled_from_the_parents_training_data(small_run, tmp_path):
    start_child(tmp_path / "child", small_run, PARENT_PAIRS + NEW_PAIRS)
    sources = read_valid_sources(tmp_path / "child")
    assert len(sources) >= 4
    assert set(sources) <= dict(NEW_PAIRS).keys()


def test_validation_is_not_sampled_from_a_grandparents_training_data(small_run, tmp_path):
    start_child(tmp_path / "child", small_run)
    shutil.copy(RunDirectory(small_run).weights_path, tmp_path / "child")
    unseen_pairs = list(synthetic.generate_pairs("train", "de", "en"))[:100]
    pairs = PARENT_PAIRS + unseen_pairs
    start_child(tmp_path / "grandchild", tmp_path / "child", pairs)
    assert set(read_valid_sources(tmp_path / "grandchild")) <= dict(unseen_pairs).keys()


def test_corpus_without_new_sources_needs_a_validation_set(small_run, tmp_path):
    with pytest.raises(UserError, match=r"Set data\.valid"):
        start_child(tmp_path / "child", small_run, PARENT_PAIRS)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, 128), ({"model.max_length": 256}, 256), ({"model.max_length": 24}, 24)],
)
def test_max_length_is_not_reset_to_the_parents(small_run, tmp_path, overrides, expected):
    config = start_child(tmp_path / "child", small_run, overrides=overrides)
    assert config.model.max_length == expected


@pytest.mark.parametrize("max_length", [28, 48])
def test_resized_weights_keep_positions_and_length_classes(small_run, max_length):
    parent = Translator.load(small_run)
    config = apply_overrides(parent.config, {"model.max_length": max_length})
    model = nar.create_model(config.model, len(parent.tokenizer))
    initial = nar.init_params(model, jax.random.key(0), False)
    params = inherit_params(initial, RunDirectory(small_run))
    expected = load_weights(RunDirectory(small_run))
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, initial)
    positions = [x["decoder_nar"]["positions"][:28] for x in (params, expected)]
    np.testing.assert_array_equal(*positions)
    differences = np.arange(-28, 28)
    for name, array in params["length"].items():
        np.testing.assert_array_equal(
            array[..., max_length + differences], expected["length"][name][..., 32 + differences]
        )


@pytest.mark.slow
def test_run_that_adds_a_decoder_warns_if_another_ends_below_the_parent(
    small_run, tmp_path, monkeypatch, caplog
):
    fake_validation(monkeypatch, [(30, 0), (28, 20)])
    overrides = {"train.init_from": small_run, "model.nar": "nat", "train.validate_every": 20}
    assert runs.train_small_run(tmp_path, CHILD_SETTINGS | overrides)["averaged_steps"] == [20]
    assert "AR validation BLEU fell from the parent's 30.00 to 28.00" in caplog.text
