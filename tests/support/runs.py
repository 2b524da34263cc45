"""Trains, interrupts, corrupts and compares small runs."""

import json
import os
import shutil
import signal
from pathlib import Path

import jax

from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import write_lines
from collab_nmt.store import checkpoints
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train import evaluation, job, metrics_writer
from collab_nmt.train.run_setup import start_run
from scripts.soak import SMALL_RUN
from tests.support import models

ROOT = Path(__file__).parents[2]

SMALL_RUN_SETTINGS = SMALL_RUN | {"train.steps": 20, "train.validate_every": 4}


def copy_run(directory, parent_directory):
    """A writable copy of a run, in `parent_directory`/run."""
    return RunDirectory(shutil.copytree(directory, parent_directory / "run"))


def read_training_rows(directory):
    return [row for row in RunDirectory(directory).read_metrics() if "loss" in row]


def assert_same_weights(directory, expected_directory):
    actual, expected = (load_weights(RunDirectory(x)) for x in (directory, expected_directory))
    models.assert_trees_close(actual, expected, 0)


def read_checkpoint(directory, step):
    items = (directory / "checkpoints" / str(step) / item for item in ("params", "rest"))
    return list(map(checkpoints.read_arrays, items))


def assert_same_run(directory, expected_directory):
    def drop_seconds(record):
        return {key: value for key, value in record.items() if key != "seconds"}

    run, expected = RunDirectory(directory), RunDirectory(expected_directory)
    assert run.list_checkpoint_steps() == expected.list_checkpoint_steps()
    models.assert_trees_close(
        read_checkpoint(directory, 20), read_checkpoint(expected_directory, 20), 0
    )
    assert_same_weights(directory, expected_directory)
    metrics = [list(map(drop_seconds, x.read_metrics())) for x in (run, expected)]
    assert metrics[0] == metrics[1]
    results = [drop_seconds(json.loads(x.results_path.read_text())) for x in (run, expected)]
    assert results[0] == results[1]


def send_sigterm_at(monkeypatch, step):
    """SIGTERM arrives as the update of this step starts."""
    original = metrics_writer.MetricsWriter.write_training_row

    def write_and_signal(self, values):
        original(self, values)
        if self._progress.step == step - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(metrics_writer.MetricsWriter, "write_training_row", write_and_signal)


def fake_validation(monkeypatch, scores):
    """Each validation takes the next score: a number for AR alone, or an (AR, NAR) pair."""

    def pop_score(*_):
        score = scores.pop(0)
        if isinstance(score, tuple):
            return dict(zip(("ar", "nar"), score, strict=True))
        return {"ar": score}

    monkeypatch.setattr(evaluation, "compute_validation_bleu", pop_score)


def truncate_files(path):
    """Halves a file, or every file of a directory."""
    for file in [path] if path.is_file() else filter(lambda x: x.is_file(), path.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)


def zero_last_tenth(path):
    content = path.read_bytes()
    path.write_bytes(content[: -len(content) // 10].ljust(len(content), b"\0"))


def make_flags(overrides=None):
    """The arguments of `train` for the small run, with `overrides` applied."""
    settings = SMALL_RUN_SETTINGS | (overrides or {})
    return ["--config=demo", *(f"--config.{key}={value}" for key, value in settings.items())]


def train_small_run(directory, overrides=None, method="combined", device_count=1):
    config = load_recipe(f"demo:{method}", SMALL_RUN_SETTINGS | (overrides or {}))
    return job.train(config, directory, jax.devices()[:device_count])


def prepare_corpus(directory, pairs, overrides=None, method="combined", name="run"):
    """Runs the data stage on `pairs`, which by default are also the validation set."""
    for language, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
        write_lines(directory / f"c.{language}", lines)
    data = {"source_lang": "de", "target_lang": "en", "train": "c", "valid": "c"}
    data |= {"placeholder_share": 0, "dir": directory, "cache": directory / "cache"}
    settings = {f"data.{key}": value for key, value in data.items()}
    settings |= {"model.size": "none"} | (overrides or {})
    run = RunDirectory(directory / name)
    with run.lock():
        start_run(run, load_recipe(f"custom:{method}", settings))
    return PreparedDataset(run.data_directory)
