import shutil
import sys

import pytest

from collab_nmt.cli.main import main
from collab_nmt.data.text_io import read_lines, write_lines


@pytest.fixture(params=["decode", "score"])
def command(request, small_run, tmp_path, monkeypatch):
    """A command's arguments, in a working directory that contains `run`, `in` and `ref`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(small_run, "run")
    for name in ("in", "ref"):
        write_lines(tmp_path / name, ["1984"])
    return request.param, "--workdir=run", *["--reference=ref"] * (request.param == "score")


def test_input_named_like_the_temporary_file_is_not_overwritten(cli, command, tmp_path):
    shutil.copy("in", "out.partial")
    assert cli(*command, "--input=out.partial", "--output=out")[0] == 0
    assert list(read_lines(tmp_path / "out.partial")) == ["1984"]
    assert len(list(read_lines(tmp_path / "out"))) == 1


@pytest.mark.parametrize("name", ["data/valid.en", "test.ar.txt", "checkpoints/new", "config.json"])
def test_output_among_the_files_of_the_run_is_rejected(cli, command, name):
    status, _, stderr = cli(*command, "--input=in", f"--output=run/{name}")
    assert (status, "would overwrite" in stderr) == (2, True)


def test_output_may_be_another_file_in_the_run_directory(cli, command, tmp_path):
    write_lines(tmp_path / "run" / "output.en", ["old"])
    assert cli(*command, "--input=in", "--output=run/output.en")[0] == 0


def test_stdout_appended_to_the_input_is_rejected(cli, command, tmp_path, monkeypatch):
    with (tmp_path / "in").open("a") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        status, _, stderr = cli(*command, "--input=in")
    assert (status, "redirected to an input file" in stderr) == (2, True)
    assert list(read_lines(tmp_path / "in")) == ["1984"]


def test_output_descriptor_is_not_truncated(cli, command, tmp_path):
    write_lines(tmp_path / "log", ["old"])
    with (tmp_path / "log").open("a") as stream:
        cli(*command, "--input=in", f"--output=/dev/fd/{stream.fileno()}")
    first, _ = read_lines(tmp_path / "log")
    assert first == "old"


def test_read_only_output_is_rejected(cli, command, tmp_path):
    write_lines(tmp_path / "out", ["old"])
    (tmp_path / "out").chmod(0o444)
    status, _, stderr = cli(*command, "--input=in", "--output=out")
    assert (status, "read-only" in stderr) == (2, True)
    assert list(read_lines(tmp_path / "out")) == ["old"]


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_closed_stream_gets_one_message(command, stream, capfd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, None)  # As Python sets it when the descriptor is closed.
        status = main(command)
    (message,) = capfd.readouterr().err.splitlines()
    assert (status, "is closed" in message) == (2, True)


def test_distill_rejects_an_input_named_like_its_temporary_file(cli, small_run, tmp_path):
    path = tmp_path / "kd.sources.partial"
    write_lines(path, ["1984"])
    status, _, _ = cli(
        "distill", f"--workdir={small_run}", f"--input={path}", f"--output={tmp_path}/kd"
    )
    assert (status, list(read_lines(path))) == (2, ["1984"])
