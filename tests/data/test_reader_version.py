"""A stored run never resumes on pairs that differ from its original training data."""

import shutil
import tarfile

import pytest

from collab_nmt import UserError
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train.run_setup import start_run
from tests.support.corpora import PAIRS, SWAPPED, make_csv, make_tmx, read_corpus
from tests.support.runs import ROOT


def test_stored_run_rebuilds_the_same_arrays(tmp_path):
    with tarfile.open(ROOT / "tests/store/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = RunDirectory(tmp_path / "run")
    expected = {path.name: path.read_bytes() for path in run.data_directory.glob("*.tokens")}
    shutil.rmtree(run.data_directory)
    with run.lock():
        data = start_run(run, apply_overrides(run.read_config(), {"data.dir": tmp_path})).data
    assert (data.reader_version, data.relative_ratio, data.filter_copies) == (1, False, False)
    actual = {path.name: path.read_bytes() for path in run.data_directory.glob("*.tokens")}
    assert actual == expected


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([("lp", "source", "target"), *(("en-de", *pair) for pair in SWAPPED)], ""),
        ([("src_lang", "src", "tgt"), ("fr", "Oui", "Yes"), ("de", "Ja", "Yes")], ""),
        ([("Source (EN)", "Target (DE)"), *SWAPPED], "de,en"),
        ([("translation.de", "translation.en"), *PAIRS], "de,en"),
        ([("text", "translation"), *PAIRS], "de,en"),
        ([("EN:", "DE:"), *SWAPPED], "de,en"),
        ([("English [old]", "German [new]"), *SWAPPED], "de,en"),
        ([("pair", "source", "target"), *(("en-de", *pair) for pair in SWAPPED)], ""),
    ],
)
def test_version_1_rejects_a_table_that_it_read_differently(tmp_path, rows, columns):
    with pytest.raises(UserError, match=r"data\.reader_version=1"):
        read_corpus(tmp_path, "a.csv", make_csv(rows), columns, reader_version=1)


@pytest.mark.parametrize(
    "rows",
    [
        PAIRS,
        [("English", "German"), *SWAPPED],
        [("English (draft)", "German (approved)"), *SWAPPED],
        [("source", "target", "lp"), *((*pair, "de-en") for pair in PAIRS)],
    ],
)
def test_version_1_reads_a_table_whose_pairs_are_unchanged(tmp_path, rows):
    assert read_corpus(tmp_path, "a.csv", make_csv(rows), "de,en", reader_version=1) == PAIRS


def test_version_1_still_joins_words_across_a_placeholder(tmp_path):
    tmx = make_tmx([("Oben<ph/>links", "x")])
    assert read_corpus(tmp_path, "a.tmx", tmx, reader_version=1) == [("Obenlinks", "x")]
