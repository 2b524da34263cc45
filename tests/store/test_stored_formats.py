"""What a release has stored opens in every later one. Never change an archive here: add one.

Each has a tiny run on a synthetic corpus, that corpus, an export, and the translations and next
losses that the release produced. `format_1_unfinished` is an interrupted run of 0.1.0.
"""

import json
import tarfile
from pathlib import Path

import jax
import pytest

from collab_nmt import Translator
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.store.run_directory import FORMAT_VERSION, RunDirectory
from collab_nmt.train.job import train

ARCHIVES = sorted(Path(__file__).parent.glob("format_*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def directory(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_current_format_has_a_small_archive():
    assert ARCHIVES[-1].name == f"format_{FORMAT_VERSION}.tar.xz"
    assert ARCHIVES[-1].stat().st_size < 300_000


@pytest.mark.parametrize("kind", ["run", "export"])
def test_stored_model_gives_its_recorded_translations(directory, kind):
    expected = json.loads((directory / "expected.json").read_bytes())
    translator = Translator.load(directory / kind)
    for decoder, candidates in expected["translations"].items():
        actual = [best for (best,) in translator.nbest(expected["sources"], 1, decoder=decoder)]
        assert actual == [(text, pytest.approx(score, abs=1e-3)) for text, score in candidates]


def test_stored_run_resumes_with_its_recorded_losses(directory):
    expected = json.loads((directory / "expected.json").read_bytes())["next_losses"]
    run = RunDirectory(directory / "run")
    config = run.read_config()
    overrides = {"data.dir": directory, "train.steps": config.train.steps + len(expected)}
    train(apply_overrides(config, overrides | {"train.log_every": 1}), run.path, jax.devices()[:1])
    losses = [row["loss"] for row in run.read_metrics() if "loss" in row]
    assert losses[-len(expected) :] == pytest.approx(expected, rel=1e-3)
