"""Recovery from SIGKILL, a full disk, device out-of-memory errors and a change of devices."""

import resource
import signal

import jax.numpy as jnp
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.data.sources import synthetic
from collab_nmt.errors import Interrupted
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train import trainer
from tests.support import models, runs, subprocesses
from tests.support.runs import assert_same_run, read_checkpoint, send_sigterm_at


@pytest.mark.slow
def test_run_resumes_exactly_after_sigkill_in_preparation_and_in_a_save(small_run, tmp_path):
    run = RunDirectory(tmp_path / "run")
    overrides = {"data.cache": str(tmp_path / "cache")}

    def is_saving():
        # Steps are counted last, so a save that commits meanwhile does not count as incomplete.
        directory_count = len(run.list_checkpoint_directories())
        return 0 < len(run.list_checkpoint_steps()) < directory_count

    for condition in (run.config_path.exists, is_saving):
        with subprocesses.start_training(run.path, overrides) as process:
            subprocesses.wait_until(condition, process)
            process.kill()
            assert process.wait() == -signal.SIGKILL
    assert is_saving()
    runs.train_small_run(run.path, overrides)
    assert_same_run(run.path, small_run)
    assert not is_saving()


@pytest.mark.slow
def test_full_disk_is_reported_and_keeps_earlier_checkpoints(small_run, tmp_path, monkeypatch):
    run = runs.copy_run(small_run, tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    start_save = trainer.CheckpointWriter.start_save

    def save_with_size_limit(writer, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
        try:
            start_save(writer, *arguments)
            writer.wait_until_finished()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(trainer.CheckpointWriter, "start_save", save_with_size_limit)
        with pytest.raises(UserError, match="disk is full"):
            runs.train_small_run(run.path, {"train.steps": 24})
    assert run.list_checkpoint_steps() == RunDirectory(small_run).list_checkpoint_steps()
    models.assert_trees_close(read_checkpoint(run.path, 20), read_checkpoint(small_run, 20), 0)
    assert runs.train_small_run(run.path, {"train.steps": 24})["step"] == 24


def test_out_of_memory_error_names_tokens_per_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "collate_batch", lambda *_: jnp.zeros(2**55).block_until_ready())
    with pytest.raises(UserError, match=r"Set train.tokens_per_pass below"):
        runs.train_small_run(tmp_path)


@pytest.mark.slow
def test_run_saved_on_four_devices_resumes_on_two(small_run, tmp_path, monkeypatch):
    send_sigterm_at(monkeypatch, 6)
    with pytest.raises(Interrupted):
        runs.train_small_run(tmp_path, {"train.weight_shards": 4}, device_count=4)
    runs.train_small_run(tmp_path, {"train.remat": True}, device_count=2)
    actual, expected = map(runs.read_training_rows, (tmp_path, small_run))
    assert [x["target_tokens"] for x in actual] == [x["target_tokens"] for x in expected]
    assert [x["loss"] for x in actual] == pytest.approx([x["loss"] for x in expected], rel=2e-4)
    models.assert_trees_close(
        read_checkpoint(tmp_path, 20)[0], read_checkpoint(small_run, 20)[0], 2e-3
    )
    lines = [german for german, _ in synthetic.generate_pairs("test", "de", "en")][:20]
    assert Translator.load(tmp_path).translate(lines) == Translator.load(small_run).translate(lines)
