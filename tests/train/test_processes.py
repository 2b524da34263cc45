"""Jobs of two real processes, compared with single-process results."""

import contextlib
import signal

import pytest

from collab_nmt import Translator
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import read_lines, write_lines
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train import evaluation
from tests.support import runs, subprocesses
from tests.support.http_server import find_free_port

SOURCES = [german for german, _ in synthetic.generate_pairs("train", "de", "en")][:101]


def read_losses(directory):
    return {row["step"]: row["loss"] for row in runs.read_training_rows(directory)}


@pytest.mark.slow
def test_two_processes_stop_together_and_resume_on_one_with_equal_losses(small_run, tmp_path):
    run = RunDirectory(tmp_path / "run")
    overrides = {"train.weight_shards": 0, "train.steps": 100_000, "train.validate_every": 8}
    command = [*runs.make_flags(overrides), f"--workdir={run.path}"]
    with subprocesses.start_commands(command, command, device_count=2) as processes:
        subprocesses.wait_until(lambda: len(run.read_metrics()) > 9, processes[0])
        processes[1].send_signal(signal.SIGTERM)
        first, second = map(subprocesses.wait_for_exit, processes)
    assert (first.status, second.status) == (143, 143), first.log + second.log
    assert "Devices: 4 x cpu in 2 processes" in first.log
    assert "step" not in second.log
    last_step = max(read_losses(run.path))
    assert run.list_checkpoint_steps()[-1] == last_step

    steps = max(last_step + 2, 20)
    assert runs.train_small_run(run.path, {"train.steps": steps})["step"] == steps
    actual, expected = read_losses(run.path), read_losses(small_run)
    assert list(actual) == list(range(1, steps + 1))
    assert {step: actual[step] for step in expected} == pytest.approx(expected, rel=2e-4)
    assert all(Translator.load(run.path).translate(SOURCES[:3]))


@pytest.mark.slow
def test_two_processes_validate_101_examples_and_finish(tmp_path):
    run = RunDirectory(tmp_path / "run")
    pairs = list(synthetic.generate_pairs("train", "de", "en"))[:101]
    write_lines(tmp_path / "t.tsv", map("\t".join, [("de", "en"), *pairs]))
    command = [*runs.make_flags({"train.validate_every": 20}), f"--workdir={run.path}"]
    command += [f"--config.data.{split}={tmp_path}/t.tsv" for split in ("valid", "test")]
    first, second = subprocesses.run_commands(command, command)
    assert "is finished, after 20 updates" in first.stdout
    assert "finished" not in second.stdout
    translator = Translator.load(run.path)
    assert list(read_lines(run.path / "test.ar.txt")) == translator.translate(SOURCES)
    bleu = evaluation.compute_validation_bleu(translator.config, run, load_weights(run))
    loss = evaluation.compute_validation_loss(translator.config, run, load_weights(run))
    expected = {"step": 20, "valid_nll_ar": pytest.approx(loss, 1e-4)}
    assert run.read_metrics()[-1] == expected | {f"valid_bleu_{d}": bleu[d] for d in bleu}


@pytest.mark.slow
def test_two_processes_decode_and_distill_each_line_once(small_run, tmp_path):
    lines = [*SOURCES[:50], "", *SOURCES[50:100]]
    write_lines(tmp_path / "in", lines)
    expected = Translator.load(small_run).translate(lines)
    flags = f"--workdir={small_run}", f"--input={tmp_path}/in"
    first, second = subprocesses.run_commands(*[["decode", *flags]] * 2)
    assert (first.stdout.split("\n"), second.stdout) == ([*expected, ""], "")
    subprocesses.run_commands(*[["distill", *flags, f"--output={tmp_path}/kd"]] * 2)
    assert list(read_lines(tmp_path / "kd.en")) == expected


@pytest.mark.parametrize(
    ("first_flag", "second_flag", "message"),
    [
        ("--config.data.test=missing", "--config.data.test=missing", "no file missing.de"),
        ("--workdir=TMP/a", "--workdir=TMP/b", "process 1 cannot see the run directory"),
        pytest.param(
            "--config.seed=1", "--config.seed=2", "differ in seed", marks=pytest.mark.slow
        ),
    ],
)
def test_user_error_is_reported_by_every_process(tmp_path, first_flag, second_flag, message):
    common_flags = runs.make_flags()
    if "--workdir" not in first_flag:
        common_flags.append(f"--workdir={tmp_path}/run")
    commands = ([*common_flags, x.replace("TMP", str(tmp_path))] for x in (first_flag, second_flag))
    for result in subprocesses.run_commands(*commands, status=2):
        assert message in result.log
        assert "Traceback" not in result.log


@pytest.mark.slow
def test_transient_error_in_one_process_gives_status_75_in_all(tmp_path):
    program = (
        "import errno, os, sys\n"
        "from collab_nmt.cli.main import main\n"
        "from collab_nmt.train import job\n"
        "def fail(*_): raise OSError(errno.EIO, os.strerror(errno.EIO))\n"
        "job.start_run = fail\n"
        "sys.exit(main())"
    )
    flags = [*runs.make_flags(), f"--workdir={tmp_path}/run", "--num_processes=2"]
    flags.append(f"--coordinator=127.0.0.1:{find_free_port()}")
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(
                subprocesses.start_python("-c", program, *flags, f"--process_id={index}")
            )
            for index in range(2)
        ]
        first, second = map(subprocesses.wait_for_exit, workers)
    assert (first.status, second.status) == (75, 75), first.log + second.log
    assert "transient error: process 0: [Errno 5]" in second.log
