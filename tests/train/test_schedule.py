"""The `constant` schedule, and the length of a run."""

import numpy as np
import pytest

from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.sources import synthetic
from collab_nmt.errors import Interrupted
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train import run_settings, run_setup
from collab_nmt.train.schedule import get_learning_rate, plan_rate, start_cooldown
from tests.support import models, runs

CONSTANT = {"optimizer.decay": "constant", "optimizer.learning_rate": 1, "optimizer.warmup": 10}


def make_config(steps):
    return models.make_config("ar", CONSTANT | {"train.steps": steps})


def test_rate_warms_up_stays_and_cools_down():
    rates = get_learning_rate(make_config(100), np.array([0, 9, 59, 60, 99]))
    assert rates == pytest.approx([0.1, 1, 1, 40 / 41, 1 / 41])


@pytest.mark.parametrize("step", [5, 30, 80, 100])
@pytest.mark.parametrize("added_steps", [30, 200])
def test_changed_length_continues_without_a_jump(step, added_steps):
    first, second = make_config(100), make_config(step + added_steps)
    plan = plan_rate(second, plan_rate(first, None, 0), step)
    before = get_learning_rate(first, np.arange(step))
    after = get_learning_rate(second, np.arange(step, step + added_steps), plan)
    assert np.abs(np.diff([*before, *after])).max() <= 0.1 + 1e-6
    assert (after.max(), after[-1]) == (1, pytest.approx(0, abs=0.1))


def test_early_cooldown_starts_at_the_peak():
    config = make_config(100)
    plan = start_cooldown(config.optimizer, plan_rate(config, None, 0), 30)
    rates = get_learning_rate(config, np.array([29, 30, plan.end_step - 1]), plan)
    assert rates == pytest.approx([1, 20 / 21, 1 / 21])


@pytest.mark.slow
def test_plateau_starts_a_cooldown_that_resumes_exactly(tmp_path, monkeypatch):
    settings = {"optimizer.decay": "constant", "train.steps": 100, "hint.steps": 0}
    settings |= {"train.patience": 2, "train.keep_best": 1}
    runs.fake_validation(monkeypatch, [9, 1, 1, 1, 10] * 2)
    assert runs.train_small_run(tmp_path / "expected", settings, "ar")["averaged_steps"] == [20]
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        runs.send_sigterm_at(patch, 14)
        runs.train_small_run(tmp_path / "resumed", settings, "ar")
    runs.train_small_run(tmp_path / "resumed", settings, "ar")
    runs.assert_same_run(tmp_path / "resumed", tmp_path / "expected")
    rates = [row["learning_rate"] for row in runs.read_training_rows(tmp_path / "expected")]
    assert rates[11:] == pytest.approx(0.01 * np.arange(9, 0, -1) / 9)


@pytest.mark.slow
def test_epochs_set_the_length_of_a_run(tmp_path, cli):
    flags = [x for x in runs.make_flags({"train.epochs": 2}) if "train.steps" not in x]
    for epochs, arguments in ((2, flags), (3, ["train", "--config.train.epochs=3"])):
        status, _, log = cli(*arguments, f"--workdir={tmp_path / 'run'}")
        assert status == 0, log
        assert runs.read_training_rows(tmp_path / "run")[-1]["epoch"] == pytest.approx(epochs, 0.1)


def test_validation_loss_on_the_training_set_is_near_the_training_loss(small_run):
    *_, training_row, validation_row = RunDirectory(small_run).read_metrics()
    assert validation_row["valid_nll_ar"] == pytest.approx(training_row["nll_ar"], abs=0.3)


@pytest.mark.parametrize("flags", [{}, {"model.size": "auto"}], ids=str)
def test_resumed_run_keeps_its_automatic_settings(tmp_path, monkeypatch, flags):
    pairs = list(synthetic.generate_pairs("train", "de", "en"))[:300]
    runs.prepare_corpus(tmp_path, pairs, {"model.size": "auto"})
    run = RunDirectory(tmp_path / "run")
    stored = run.read_config()
    assert (stored.model.size, stored.data.vocab_size) == ("tiny", 1000)
    assert stored.train.steps < 500
    (run.checkpoint_directory / "1").mkdir(parents=True)
    monkeypatch.setattr(run_settings, "plan_training", None)
    keys = "source_lang", "target_lang", "train", "valid", "dir", "cache"
    config = load_recipe(
        "custom", {f"data.{key}": getattr(stored.data, key) for key in keys} | flags
    )
    resumed = run_setup.start_run(run, config)
    assert (resumed, resumed.sizing) == (stored, stored.sizing)
