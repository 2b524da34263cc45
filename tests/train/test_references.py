"""Every score of a run uses all the references of a WMT test set, and each test corpus has one."""

import pytest

from collab_nmt import Translator
from collab_nmt.data.prepared_dataset import PreparedDataset, get_reference_path
from collab_nmt.data.text_io import write_lines
from collab_nmt.inference.rescoring import Candidate
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train import evaluation
from tests.support import runs
from tests.support.corpora import make_wmt_xml

ROWS = [("Der Hund sieht die Katze.", "The dog sees the cat.", "A dog can see the cat.")]


def test_validation_uses_the_second_reference(small_run, tmp_path, monkeypatch):
    run = runs.copy_run(small_run, tmp_path)
    source_path, reference_path = PreparedDataset(run.data_directory).get_held_out_paths("valid")
    paths = source_path, reference_path, get_reference_path(reference_path, 2)
    for path, text in zip(paths, ROWS[0], strict=True):
        write_lines(path, [text])
    monkeypatch.setattr(Translator, "translate", lambda *_, **__: [ROWS[0][2]])
    bleu = evaluation.compute_validation_bleu(run.read_config(), run, load_weights(run))
    assert bleu["ar"] == pytest.approx(100)


@pytest.fixture(scope="module")
def rescored_run(small_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rescored")
    (directory / "wmt.xml").write_text(make_wmt_xml(ROWS))
    run = runs.copy_run(small_run, directory)
    runs.train_small_run(run.path, {"data.test": directory / "wmt.xml"})
    return run.path


@pytest.mark.slow
def test_final_evaluation_uses_both_references(rescored_run):
    assert "nrefs:2" in RunDirectory(rescored_run).read_results()["test"]["ar"]["bleu_signature"]


@pytest.mark.slow
def test_decode_split_uses_both_references(rescored_run, cli):
    assert "nrefs:2" in cli("decode", f"--workdir={rescored_run}", "--split=test")[2]


def test_several_test_corpora_are_scored_apart(small_run, tmp_path, monkeypatch, cli):
    source, reference, _ = ROWS[0]
    write_lines(tmp_path / "a.tsv", ["de\ten", f"{source}\t{reference}"])
    write_lines(tmp_path / "b.tsv", ["de\ten", *[f"{source}\tno such words at all"] * 2])
    candidates = [Candidate(reference, 0)]
    monkeypatch.setattr(Translator, "_search_candidates", lambda _, x, **__: [candidates] * len(x))
    run = runs.copy_run(small_run, tmp_path)
    runs.train_small_run(run.path, {"data.dir": tmp_path, "data.test": "a.tsv, b.tsv"})
    scores = run.read_results()["test"]["nar"]
    assert [round(x["bleu"]) for x in scores["sets"].values()] == [100, 0]
    assert 10 < scores["bleu"] < 50
    assert "NAR test on a.tsv: BLEU 100.00" in "".join(cli("train", f"--workdir={run.path}")[1:])
    assert "b.tsv: BLEU 0.00" in cli("decode", f"--workdir={run.path}", "--split=test")[2]

    runs.train_small_run(run.path, {"data.dir": tmp_path, "data.test": "a.tsv"})
    assert "sets" not in run.read_results()["test"]["nar"]
