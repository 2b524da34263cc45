"""A run replaces only the held-out files that it wrote, and validates on real references."""

import shlex

import pytest

from collab_nmt import UserError
from collab_nmt.data.text_io import read_lines, write_lines
from tests.support import runs
from tests.support.corpora import SYNTHETIC_PAIRS, make_wmt_xml
from tests.support.runs import prepare_corpus

USER_LINES = ["it &apos;s mine"]


def write_user_files(prefix):
    files = [prefix.with_suffix(suffix) for suffix in (".de", ".en")]
    for path in files:
        write_lines(path, USER_LINES)
    return files


def are_unchanged(files):
    return all(list(read_lines(path)) == USER_LINES for path in files)


def test_generated_sets_are_replaced_and_removed(tmp_path):
    prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.valid": "", "data.test": "c"})
    write_user_files(tmp_path / "other")
    data = prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.valid": "other"})
    assert data.read_held_out("valid") == (USER_LINES, USER_LINES)
    assert not list(data.path.glob("test.*"))
    sources, _ = prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.valid": ""}).read_held_out(
        "valid"
    )
    assert len(sources) in (4, 5)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_users_test_set_is_neither_deleted_nor_overwritten(tmp_path, has_manifest):
    directory = prepare_corpus(tmp_path, SYNTHETIC_PAIRS).path
    if not has_manifest:
        (directory / "held_out.json").unlink()
    files = write_user_files(directory / "test")
    prepare_corpus(tmp_path, SYNTHETIC_PAIRS)
    with pytest.raises(UserError, match=r"test\.de is not this run's file"):
        prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.test": "c"})
    with pytest.raises(UserError, match=r"test\.de is an input"):
        prepare_corpus(
            tmp_path, SYNTHETIC_PAIRS, {"data.test": "run/data/test", "data.unescape": True}
        )
    prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.test": "run/data/test"})
    prepare_corpus(tmp_path, SYNTHETIC_PAIRS)
    assert are_unchanged(files)


def test_sampled_set_does_not_replace_a_users_files(tmp_path):
    files = write_user_files(prepare_corpus(tmp_path, SYNTHETIC_PAIRS).path / "valid")
    with pytest.raises(UserError, match=r"valid\.de is not this run's file"):
        prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.valid": ""})
    assert are_unchanged(files)


def test_generated_valid_set_may_be_the_input_of_another_run(tmp_path):
    expected = prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.valid": ""}).read_held_out("valid")
    second = prepare_corpus(
        tmp_path, SYNTHETIC_PAIRS, {"data.valid": "run/data/valid"}, name="second"
    )
    assert second.read_held_out("valid") == expected


def test_generated_sets_are_kept_when_they_become_inputs_of_the_same_run(tmp_path):
    data = prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.valid": "", "data.test": "c"})
    expected = data.read_held_out("valid")
    overrides = {"data.valid": "run/data/valid", "data.train": "run/data/test"}
    prepare_corpus(tmp_path, SYNTHETIC_PAIRS, overrides)
    assert data.read_held_out("valid") == expected
    assert len(data.read_held_out("test")[0]) == len(SYNTHETIC_PAIRS)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_every_reference_of_a_wmt_test_set_is_stored(tmp_path, split):
    (tmp_path / "wmt.xml").write_text(make_wmt_xml([("Eins", "a", "b", "c"), ("Zwei", *"def")]))
    data = prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {f"data.{split}": "wmt.xml"})
    assert data.read_split(split) == [["Eins", "Zwei"], ["a", "d"], ["b", "e"], ["c", "f"]]


def test_replaced_test_set_leaves_no_extra_references(tmp_path):
    (tmp_path / "wmt.xml").write_text(make_wmt_xml([("Eins", "a", "b")]))
    prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.test": "wmt.xml"})
    data = prepare_corpus(tmp_path, SYNTHETIC_PAIRS, {"data.test": "c"})
    assert data.read_split("test")[1:] == [[target for _, target in SYNTHETIC_PAIRS]]


def test_distilled_corpus_requires_the_validation_set_of_its_teacher(cli, small_run, tmp_path):
    _, output, _ = cli("distill", f"--workdir={small_run}", f"--output={tmp_path}/k d")
    train_flag, valid_flag = shlex.split(output.partition("Train on it:")[2])
    flags = runs.make_flags({"data.train": ""})
    command = "prepare", *flags, f"--workdir={tmp_path}/student", train_flag
    status, _, error = cli(*command, "--config.data.valid=")
    assert status == 2
    assert "k d is a distilled corpus" in error
    assert cli(*command, valid_flag)[0] == 0
    actual, expected = (run / "data/valid.en" for run in (tmp_path / "student", small_run))
    assert actual.read_bytes() == expected.read_bytes()
