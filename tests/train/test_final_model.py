"""A final model stays in use until a complete one replaces it, and corrupt files are detected."""

import errno
import json
import shutil

import orbax.checkpoint as ocp
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources import synthetic
from collab_nmt.errors import Interrupted, TransientError
from collab_nmt.store import checkpoints
from collab_nmt.store.run_directory import CorruptFileError, RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train import evaluation
from collab_nmt.train.run_setup import start_run
from tests.support import models, runs
from tests.support.runs import fake_validation, send_sigterm_at, truncate_files, zero_last_tenth


@pytest.fixture
def run(small_run, tmp_path):
    return runs.copy_run(small_run, tmp_path)


def test_interrupted_extension_keeps_the_final_model(run, small_run, monkeypatch):
    send_sigterm_at(monkeypatch, 27)
    with pytest.raises(Interrupted):
        runs.train_small_run(run.path, {"train.steps": 40})
    assert run.list_checkpoint_steps()[-1] == 27
    runs.assert_same_weights(run.path, small_run)
    assert runs.train_small_run(run.path) == RunDirectory(small_run).read_results()
    run.weights_path.unlink()  # Its checkpoints were kept too.
    runs.assert_same_weights(run.path, small_run)


def test_failure_while_scoring_a_new_model_keeps_the_final_model(run, small_run, monkeypatch):
    monkeypatch.setattr(evaluation, "compute_scores", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        runs.train_small_run(run.path, {"train.keep_best": 1, "decode.beam": 1})
    assert run.weights_path.read_bytes() == RunDirectory(small_run).weights_path.read_bytes()
    assert run.read_results() == RunDirectory(small_run).read_results()


def test_extension_falls_back_from_a_truncated_checkpoint(run, small_run, caplog):
    previous_step = run.list_checkpoint_steps()[-2]
    truncate_files(run.checkpoint_directory / "20")
    caplog.set_level("INFO", "collab_nmt")
    runs.assert_same_weights(run.path, small_run)
    assert runs.train_small_run(run.path, {"train.steps": 24})["step"] == 24
    assert "skipping the checkpoint of step 20" in caplog.text
    assert f"Resuming from step {previous_step}" in caplog.text
    actual, expected = (runs.read_training_rows(x) for x in (run.path, small_run))
    assert [row["loss"] for row in actual[:20]] == [row["loss"] for row in expected]


def test_unreadable_checkpoints_are_not_deleted(run, small_run):
    truncate_files(run.checkpoint_directory)
    with pytest.raises(UserError, match="no readable checkpoint"):
        runs.train_small_run(run.path, {"train.steps": 24})
    assert run.list_checkpoint_steps() == RunDirectory(small_run).list_checkpoint_steps()
    runs.assert_same_weights(run.path, small_run)


def test_unfinished_run_decodes_with_its_latest_readable_checkpoint(run):
    run.weights_path.unlink()
    run.results_path.unlink()
    truncate_files(run.checkpoint_directory / "20")
    expected = checkpoints.read_params(run, run.list_checkpoint_steps()[-2])
    models.assert_trees_close(load_weights(run), expected, 0)


def test_modified_checkpoint_fails_its_checksum(run):
    steps = run.list_checkpoint_steps()[-2:]
    first, second = (run.checkpoint_directory / str(step) / "params" for step in steps)
    shutil.rmtree(second)
    shutil.copytree(first, second)
    with pytest.raises(CorruptFileError, match="checksum"):
        checkpoints.read_params(run, 20)


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (ValueError("UNAVAILABLE: the bucket does not answer"), TransientError),
        (OSError(errno.ESTALE, "Stale file handle"), TransientError),
        (PermissionError(errno.EACCES, "Permission denied"), UserError),
    ],
)
def test_failed_access_does_not_count_as_corruption(run, monkeypatch, error, expected_type):
    def raise_error(*_, **__):
        raise error

    steps = run.list_checkpoint_steps()
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", raise_error)
    with pytest.raises(expected_type, match="cannot read"):
        runs.train_small_run(run.path, {"train.steps": 24})
    assert run.list_checkpoint_steps() == steps


@pytest.mark.parametrize(
    "error", [TimeoutError("Timed stdout waiting for a barrier"), ValueError("[os_error_code='5']")]
)
def test_storage_error_while_saving_is_transient(run, monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(ocp.AsyncCheckpointer, "wait_until_finished", raise_error)
    with pytest.raises(TransientError, match="cannot save"):
        checkpoints.CheckpointWriter(run).wait_until_finished()


@pytest.mark.parametrize("corrupt", [lambda path: path.unlink(), truncate_files, zero_last_tenth])
def test_train_rebuilds_the_final_model(run, small_run, corrupt):
    corrupt(run.weights_path)
    assert runs.train_small_run(run.path) == RunDirectory(small_run).read_results()
    assert run.weights_path.read_bytes() == RunDirectory(small_run).weights_path.read_bytes()


def test_export_without_the_model_file_has_the_scored_weights(cli, run, small_run, tmp_path):
    run.weights_path.unlink()
    assert cli("export", f"--workdir={run.path}", f"--output={tmp_path}/model")[0] == 0
    runs.assert_same_weights(tmp_path / "model", small_run)


def test_zeroed_weights_fail_their_checksum(run):
    zero_last_tenth(run.weights_path)
    with pytest.raises(UserError, match="does not match its checksum"):
        Translator.load(run.path)


def test_zeroed_tokens_are_rebuilt_in_the_cache(tmp_path):
    pairs = list(synthetic.generate_pairs("valid", "de", "en"))
    expected = (runs.prepare_corpus(tmp_path, pairs).path / "source.tokens").read_bytes()
    (cached,) = tmp_path.glob("cache/prepared/*/source.tokens")
    zero_last_tenth(cached)
    second = runs.prepare_corpus(tmp_path, pairs, name="second")
    assert (second.path / "source.tokens").read_bytes() == cached.read_bytes() == expected


def test_zeroed_tokens_are_rebuilt_in_the_run(cli, run, small_run):
    zero_last_tenth(run.data_directory / "source.tokens")
    with pytest.raises(UserError, match="does not match its checksum"):
        PreparedDataset(run.data_directory).load_dataset()
    assert cli("train", f"--workdir={run.path}")[0] == 0
    actual, expected = (x / "data/source.tokens" for x in (run.path, small_run))
    assert actual.read_bytes() == expected.read_bytes()


def test_truncated_held_out_record_gives_one_message(cli, run):
    truncate_files(run.data_directory / "held_out.json")
    command = *runs.make_flags(), f"--workdir={run.path}"
    status, _, stderr = cli(*command)
    assert (status, stderr.count("\n")) == (2, 1)
    assert "held_out.json is corrupt. Delete it" in stderr
    (run.data_directory / "held_out.json").unlink()
    assert cli(*command)[0] == 0


@pytest.mark.parametrize(("margin", "expected"), [(2, ([16], 31)), (None, ([12, 16], 29))])
def test_worse_average_is_kept_only_without_a_margin(tmp_path, monkeypatch, margin, expected):
    fake_validation(monkeypatch, [1, 1, 30, 31, 5, 29])
    results = runs.train_small_run(tmp_path, {"train.average_within": margin, "data.test": ""})
    assert (results["averaged_steps"], results["valid"]["ar"]["bleu"]) == expected


def test_corrupt_best_checkpoint_is_left_out_of_the_final_model(run):
    corrupt_step = run.list_checkpoint_steps()[0]
    truncate_files(run.checkpoint_directory / str(corrupt_step))
    results = runs.train_small_run(run.path, {"train.average_within": None, "data.test": ""})
    assert results["averaged_steps"]
    assert corrupt_step not in results["averaged_steps"]


def test_workdir_alone_resumes_without_the_corpus_files(cli, run):
    record = json.loads(run.config_path.read_text())
    record["data"]["train"] = "moved/train"
    run.config_path.write_text(json.dumps(record))
    status, stdout, _ = cli("train", f"--workdir={run.path}")
    assert (status, "after 20 updates" in stdout) == (0, True)


@pytest.mark.slow
def test_run_stopped_during_the_hint_finishes_with_the_suggested_flags(tmp_path, monkeypatch):
    fake_validation(monkeypatch, [1, 2])
    send_sigterm_at(monkeypatch, 6)
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path, {"data.test": ""})
    with pytest.raises(UserError, match=r"--config.hint.steps=6 and a train.steps above"):
        runs.train_small_run(tmp_path, {"data.test": "", "train.steps": 6})
    results = runs.train_small_run(tmp_path, {"data.test": "", "train.steps": 8, "hint.steps": 6})
    assert results["averaged_steps"] == [8]
    ratios = [row["mask_ratio"] for row in runs.read_training_rows(tmp_path)]
    assert [ratio < 1 for ratio in ratios] == [True] * 6 + [False] * 2


@pytest.mark.parametrize("name", ["valid.en", "test.en"])
def test_workdir_alone_rejects_a_truncated_held_out_file(cli, run, small_run, name):
    truncate_files(run.data_directory / name)
    status, _, log = cli("train", f"--workdir={run.path}", "--config.decode.beam=2")
    assert (status, name in log) == (2, True)
    assert run.read_results() == RunDirectory(small_run).read_results()


def test_run_without_any_weights_is_not_finished(run):
    run.weights_path.unlink()
    shutil.rmtree(run.checkpoint_directory)
    start_run(run, run.read_config())
    assert not run.is_finished()


def test_truncated_results_do_not_block_the_final_model(run, small_run):
    truncate_files(run.results_path)
    runs.assert_same_weights(run.path, small_run)


@pytest.mark.slow
def test_validation_score_is_measured_again_with_new_search_settings(
    small_run, tmp_path, monkeypatch
):
    run, bleu = runs.copy_run(small_run, tmp_path), {"ar": 12.5, "nar": 34.5}
    monkeypatch.setattr(evaluation, "compute_validation_bleu", lambda *_: bleu)
    results = runs.train_small_run(run.path, {"decode.iterations": 2, "train.keep_best": 1})
    assert results["valid"] == {decoder: {"bleu": score} for decoder, score in bleu.items()}
