import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from tests.support import runs


@pytest.fixture
def export_directory(cli, small_run, tmp_path):
    assert cli("export", f"--workdir={small_run}", f"--output={tmp_path}/model")[0] == 0
    return tmp_path / "model"


def test_export_has_only_the_inference_files(export_directory):
    names = sorted(path.name for path in export_directory.iterdir())
    assert names == ["README.md", "config.json", "model.safetensors", "tokenizer.model"]


def test_export_has_the_final_weights(small_run, export_directory):
    runs.assert_same_weights(export_directory, small_run)


def test_model_card_lists_test_scores_and_training_data(small_run, export_directory):
    scores = RunDirectory(small_run).read_results()["test"]["nar"]
    model_card = (export_directory / "README.md").read_text()
    assert f"NAR test chrF {scores['chrf']:.2f} ({scores['chrf_signature']})" in model_card
    assert "Training data: synthetic:valid" in model_card


def test_repeated_export_keeps_unrelated_files(cli, small_run, export_directory):
    (export_directory / "notes").write_text("unrelated")
    assert cli("export", f"--workdir={small_run}", f"--output={export_directory}")[0] == 0
    assert (export_directory / "notes").read_text() == "unrelated"


def test_export_rejects_an_existing_output_that_is_not_an_export(cli, small_run, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for output in (tmp_path, tmp_path / "config.json", small_run):
        assert "not an export" in cli("export", f"--workdir={small_run}", f"--output={output}")[2]
    assert (tmp_path / "config.json").read_text() == "{}"


def test_train_rejects_an_export_as_workdir(export_directory):
    with pytest.raises(UserError, match=r"name it in train\.init_from"):
        runs.train_small_run(export_directory)


def test_load_rejects_corrupt_weights(export_directory):
    (export_directory / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="export it again"):
        Translator.load(export_directory)


def test_load_rejects_a_newer_format_version(export_directory):
    (export_directory / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="newer release"):
        Translator.load(export_directory)


@pytest.mark.parametrize("kind", ["run", "export"])
@pytest.mark.slow
def test_fine_tuning_starts_from_the_parents_weights_sizes_and_vocabulary(
    small_run, export_directory, tmp_path, kind
):
    parent = (
        export_directory if kind == "export" else shutil.copytree(small_run, tmp_path / "parent")
    )
    overrides = {"train.init_from": parent, "data.train": "synthetic:test", "data.test": ""}
    overrides |= {"model.layers": 3, "optimizer.learning_rate": 1e-6, "train.steps": 12}
    child = RunDirectory(tmp_path / "child")
    runs.train_small_run(child.path, overrides)
    assert child.tokenizer_path.read_bytes() == RunDirectory(small_run).tokenizer_path.read_bytes()
    tuned, original = load_weights(child), load_weights(RunDirectory(small_run))
    differences = jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), tuned, original))
    assert 0 < max(differences) < 1e-4

    shutil.rmtree(parent)
    shutil.rmtree(child.data_directory)
    assert runs.train_small_run(child.path, overrides | {"train.steps": 13})["step"] == 13


def test_export_of_a_fork_loads_without_its_training_settings(small_run, export_directory):
    record = json.loads((export_directory / "config.json").read_text())
    record["objective"]["distance_weight"] = 0.5
    record["optimizer"]["name"] = "lion"
    record["data"]["augment"] = True
    del record["hint"]
    (export_directory / "config.json").write_text(json.dumps(record))
    expected = Translator.load(small_run).translate("Der Hund.")
    assert Translator.load(export_directory).translate("Der Hund.") == expected


def test_export_with_an_unknown_model_setting_is_rejected(export_directory):
    record = json.loads((export_directory / "config.json").read_text())
    record["model"]["rotary"] = True
    del record["architecture"]
    (export_directory / "config.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"unknown setting 'model\.rotary'"):
        Translator.load(export_directory)


def test_load_reads_config_json_once(small_run, monkeypatch):
    names, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: names.append(path.name) or read_bytes(path)
    )
    Translator.load(small_run)
    assert names.count("config.json") == 1
