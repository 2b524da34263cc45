"""Logging, resuming, early stopping and checkpoint averaging, on a small run."""

import json
import os
import signal

import jax
import numpy as np
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.errors import Interrupted
from collab_nmt.store import checkpoints
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train import evaluation, job
from collab_nmt.train.state import TrainerState
from tests.support import runs, subprocesses
from tests.support.runs import assert_same_run, fake_validation, read_checkpoint, send_sigterm_at


@pytest.fixture(scope="module")
def training_rows(small_run):
    return runs.read_training_rows(small_run)


def test_metrics_have_one_row_per_step(training_rows):
    assert [row["step"] for row in training_rows] == list(range(1, 21))


def test_metrics_have_every_loss_term(training_rows):
    terms = {"ce_ar", "ce_nar", "length", "mutual_ar", "contrastive_nar", "similarity"}
    assert terms < set(training_rows[0])


def test_mask_ratio_is_one_after_hint_steps(training_rows):
    assert [row["mask_ratio"] < 1 for row in training_rows] == [True] * 9 + [False] * 11


def test_target_token_count_excludes_padding(training_rows):
    assert 0.85 * 20 * 192 < training_rows[-1]["target_tokens"] < 20 * 192


def test_loss_decreases(training_rows):
    assert training_rows[-1]["loss"] < training_rows[0]["loss"]


def test_validation_runs_at_its_interval(small_run):
    rows = RunDirectory(small_run).read_metrics()
    assert [row["step"] for row in rows if "valid_bleu_nar" in row] == [4, 8, 12, 16, 20]


def test_tensorboard_has_validation_bleu(small_run):
    event_path = next(RunDirectory(small_run).tensorboard_directory.iterdir())
    assert b"valid_bleu_ar" in event_path.read_bytes()


def test_config_json_records_library_versions(small_run):
    record = json.loads(RunDirectory(small_run).config_path.read_text())
    assert record["versions"]["jax"] == jax.__version__


def test_results_have_test_scores_of_both_decoders(small_run):
    assert set(RunDirectory(small_run).read_results()["test"]) == {"ar", "nar"}


def test_final_model_excludes_checkpoints_with_the_hint(small_run):
    assert min(RunDirectory(small_run).read_results()["averaged_steps"]) > 9


def test_final_model_excludes_hint_parameters(small_run):
    assert "hint" not in load_weights(RunDirectory(small_run))


def test_trainer_state_keeps_its_stored_json_keys():
    record = {
        "step": 8,
        "cursor": [1, 2],
        "target_tokens": 100,
        "seconds": 1.5,
        "unvalidated": True,
        "best": [[3.0, 4]],
        "best_bleu": {"ar": 3.0},
        "stale": 1,
        "parent_bleu": {"ar": 2.0},
        "rate_plan": [0, 0.0, 12, 20],
        "planned_steps": 20,
    }
    assert json.dumps(TrainerState.from_json(record).to_json()) == json.dumps(record)


def test_run_resumed_in_a_new_process_equals_an_uninterrupted_run(small_run, tmp_path, monkeypatch):
    send_sigterm_at(monkeypatch, 7)
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path)
    assert RunDirectory(tmp_path).list_checkpoint_steps() == [4, 7]
    # SIGKILL would leave rows after the checkpoint, a truncated row and an incomplete save.
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "loss": 1}\n{"step": 9, "lo')
    (tmp_path / "checkpoints" / "8.orbax-checkpoint-tmp").mkdir()
    with subprocesses.start_training(tmp_path) as process:
        log = subprocesses.wait_for_exit(process).log
    assert "Resuming from step 7" in log
    assert "Devices: 1 x cpu" in log
    assert "\r" not in log
    assert_same_run(tmp_path, small_run)


@pytest.mark.slow
def test_validation_interrupted_by_sigint_is_repeated_on_resume(small_run, tmp_path, monkeypatch):
    compute_bleu, calls = evaluation.compute_validation_bleu, []

    def interrupt_fourth_call(*arguments):
        calls.append(None)
        if len(calls) == 4:
            os.kill(os.getpid(), signal.SIGINT)
        return compute_bleu(*arguments)

    monkeypatch.setattr(evaluation, "compute_validation_bleu", interrupt_fourth_call)
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path)
    assert RunDirectory(tmp_path).list_checkpoint_steps() == [12, 16]
    assert len(Translator.load(tmp_path).translate(["Der Hund."] * 40, beam=1)) == 40
    runs.train_small_run(tmp_path)
    assert_same_run(tmp_path, small_run)


def test_best_checkpoints_are_averaged_after_a_restart(tmp_path, monkeypatch):
    # The hint is active at the first two validations, so their scores are ignored.
    fake_validation(monkeypatch, [90, 90, 2, 6, 4, 3, 6])
    send_sigterm_at(monkeypatch, 17)
    overrides = {"train.steps": 24, "data.test": ""}
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path, overrides)
    assert runs.train_small_run(tmp_path, overrides)["averaged_steps"] == [16, 20]
    assert RunDirectory(tmp_path).list_checkpoint_steps() == [16, 20, 24]
    first, second = (read_checkpoint(tmp_path, step)[0]["embedding_shared"] for step in (16, 20))
    final = load_weights(RunDirectory(tmp_path))["embedding_shared"]
    np.testing.assert_array_equal(final, (first + second) / 2)


@pytest.mark.parametrize(("margin", "expected_steps"), [(2, [12]), (None, [12, 16])])
def test_early_stopping_averages_checkpoints_within_the_margin(
    tmp_path, monkeypatch, margin, expected_steps
):
    fake_validation(monkeypatch, [1, 1, 30, 5, 4, 30])
    overrides = {"train.steps": 100, "train.patience": 2, "train.average_within": margin}
    results = runs.train_small_run(tmp_path, overrides | {"data.test": ""})
    assert (results["step"], results["averaged_steps"]) == (20, expected_steps)


@pytest.mark.slow
def test_early_stopping_counter_is_restored_on_resume(tmp_path, monkeypatch):
    fake_validation(monkeypatch, [1, 1, 30, 5, 4])
    send_sigterm_at(monkeypatch, 18)
    overrides = {"train.steps": 100, "train.patience": 2, "data.test": ""}
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path, overrides)
    assert runs.train_small_run(tmp_path, overrides)["step"] == 20


def test_interrupted_run_can_be_finalized_at_its_current_step(tmp_path, monkeypatch):
    fake_validation(monkeypatch, [1, 1, 7])
    send_sigterm_at(monkeypatch, 11)
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path, {"data.test": ""})
    results = runs.train_small_run(tmp_path, {"data.test": "", "train.steps": 11})
    assert (results["averaged_steps"], results["valid"]) == ([11], {"ar": {"bleu": 7}})


def test_finished_run_returns_its_results_without_training(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "Trainer", None)
    assert runs.train_small_run(runs.copy_run(small_run, tmp_path).path)["step"] == 20


@pytest.mark.slow
def test_run_extended_on_other_devices_keeps_the_hint_off(small_run, tmp_path):
    run = runs.copy_run(small_run, tmp_path)
    overrides = {"train.steps": 40, "hint.steps": None}
    assert runs.train_small_run(run.path, overrides, device_count=2)["step"] == 40
    assert {row.get("mask_ratio", 1) for row in run.read_metrics() if row["step"] > 9} == {1}


def test_diverged_run_fails_and_keeps_its_checkpoints(small_run, tmp_path, monkeypatch):
    run = runs.copy_run(small_run, tmp_path)
    restore_checkpoint = checkpoints.restore_checkpoint

    def restore_with_nans(*arguments):
        params, *rest = restore_checkpoint(*arguments)
        return params | {"length": jax.tree.map(lambda x: x * np.nan, params["length"])}, *rest

    monkeypatch.setattr(checkpoints, "restore_checkpoint", restore_with_nans)
    overrides = {"train.steps": 40, "train.validate_every": 100, "train.checkpoint_every": 3}
    with pytest.raises(UserError, match="not finite"):
        runs.train_small_run(run.path, overrides)
    assert run.list_checkpoint_steps()[:-3] == RunDirectory(small_run).list_checkpoint_steps()
    assert run.read_metrics()[-1]["loss"] is None
