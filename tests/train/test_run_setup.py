"""The checks and resolved settings of a run that starts or resumes."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import write_lines
from collab_nmt.store.run_directory import RunDirectory, write_json
from collab_nmt.text.tokenizer import Tokenizer
from collab_nmt.train.run_setup import start_run
from tests.support import runs


@pytest.fixture
def run(small_run, tmp_path):
    return runs.copy_run(small_run, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.layers": 2}, "model.layers was 1 and is now 2"),
        ({"data.train": "synthetic:test"}, "the files of data.train have changed"),
        ({"train.steps": 12}, "more than train.steps=12"),
    ],
)
def test_resume_rejects_changed_settings_and_keeps_the_run(run, small_run, overrides, message):
    with pytest.raises(UserError, match=message):
        runs.train_small_run(run.path, overrides)
    runs.assert_same_run(run.path, small_run)


def test_train_rejects_a_locked_run(run):
    with run.lock(), pytest.raises(UserError, match="another process"):
        runs.train_small_run(run.path)


def test_replaced_tokenizer_of_equal_size_is_rejected(run):
    vocab_size = len(run.read_tokenizer())
    sentences = itertools.chain(*synthetic.generate_pairs("test", "de", "en"))
    other_tokenizer = Tokenizer.train(sentences, vocab_size)
    assert len(other_tokenizer) == vocab_size
    run.tokenizer_path.write_bytes(other_tokenizer.model)
    for open_run in (runs.train_small_run, Translator.load):
        with pytest.raises(UserError, match="not the vocabulary"):
            open_run(run.path)


def test_train_rejects_a_directory_with_conflicting_files(tmp_path):
    write_lines(tmp_path / "results.json", ["unrelated"])
    with pytest.raises(UserError, match="not part of a run"):
        runs.train_small_run(tmp_path)


def test_loss_min_is_read_from_a_finished_run(small_run, tmp_path):
    overrides = runs.SMALL_RUN_SETTINGS | {"hint.loss_min_from": small_run}
    config = start_run(RunDirectory(tmp_path), load_recipe("demo:dmcl-nat", overrides))
    losses = [row["nll_ar"] for row in runs.read_training_rows(small_run)]
    assert config.hint.loss_min == pytest.approx(np.mean(losses[-2:]))


def test_loss_min_from_rejects_an_unfinished_run(run, tmp_path):
    run.results_path.unlink()
    config = load_recipe("demo", {"hint.loss_min_from": run.path})
    with pytest.raises(UserError, match="must name a finished run"):
        start_run(RunDirectory(tmp_path / "student"), config)


def test_finished_run_stays_finished_under_a_recipe_with_new_search_defaults(run):
    record = run.read_results()
    record["settings"]["decode.batch_size"] = 64
    write_json(run.results_path, record)
    config = load_recipe("demo", runs.SMALL_RUN_SETTINGS)
    config = replace(config, decode=replace(config.decode, refined_lengths=3))
    assert start_run(run, config).decode.refined_lengths == 0
    assert run.is_finished()


def test_resumed_run_keeps_its_values_of_the_paper_settings(run):
    paper_settings = load_recipe("dmcl_roen:ar").paper_settings
    config = replace(load_recipe("demo", runs.SMALL_RUN_SETTINGS), paper_settings=paper_settings)
    stored_values = flatten_config(run.read_config())
    assert flatten_config(start_run(run, apply_overrides(config, paper_settings))) == stored_values
    overridden = replace(config, overridden_keys=frozenset({"model.norm"}))
    with pytest.raises(UserError, match="norm was 'pre' and is now 'post'"):
        start_run(run, apply_overrides(overridden, paper_settings))
