import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import pytest

from collab_nmt import Translator
from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import read_lines, write_lines
from collab_nmt.inference import distillation
from collab_nmt.inference.splitting import LineSplitter, Segment
from collab_nmt.text.spans import Template
from tests.support import runs

PAIRS = list(synthetic.generate_pairs("test", "de", "en"))
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["decode", "--help"]])
def test_help_does_not_import_jax(arguments):
    command = [sys.executable, "-X", "importtime", runs.ROOT / "main.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("usage:")
    assert "jax" not in {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize("decoder", ["ar", "nar"])
def test_decode_is_line_for_line_from_a_file_and_from_stdin(cli, small_run, tmp_path, decoder):
    lines = ["Hi", "", " ", "a\rb", "c\u2028d\x85e\x0cf\0g", "Bye"]
    content = ("\ufeff" + "\r\n".join(lines)).encode()
    translations = Translator.load(small_run).translate(lines, decoder=decoder)
    expected = "".join(f"{line}\n" for line in translations)
    command = "decode", f"--workdir={small_run}", f"--decoder={decoder}"
    assert cli(*command, stdin=content)[:2] == (0, expected)
    (tmp_path / "in").write_bytes(content)
    assert cli(*command, f"--input={tmp_path}/in", f"--output={tmp_path}/out")[:2] == (0, "")
    assert (tmp_path / "out").read_bytes().decode() == expected
    assert [bool(line) for line in expected.split("\n")] == [1, 0, 0, 1, 1, 1, 0]


def test_scores_of_a_moved_run_match_the_sacrebleu_command(cli, small_run, tmp_path):
    directory = shutil.copytree(small_run, tmp_path / "moved")
    _, _, stderr = cli(
        "decode", f"--workdir={directory}", "--split=test", f"--output={tmp_path}/out"
    )
    write_lines(tmp_path / "ref", TARGETS)
    command = [sys.executable, "-m", "sacrebleu", "ref", "-i", "out", "-m", "bleu", "chrf", "-w2"]
    bleu, chrf = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert f"BLEU {bleu['score']:.2f} ({bleu['signature']})" in stderr
    assert f"chrF {chrf['score']:.2f} ({chrf['signature']})" in stderr
    results = json.loads((directory / "results.json").read_text())
    assert round(results["test"]["ar"]["chrf"], 2) == chrf["score"] > 0


@pytest.mark.parametrize("flag", ["--input", "--reference"])
def test_decode_rejects_an_output_that_links_to_an_input(cli, small_run, tmp_path, flag):
    write_lines(tmp_path / "in", SOURCES[:1])
    (tmp_path / "link").symlink_to(tmp_path / "in")
    flags = f"{flag}={tmp_path}/in", f"--output={tmp_path}/link"
    status, _, stderr = cli("decode", f"--workdir={small_run}", *flags, stdin=b"a")
    assert (status, "would overwrite" in stderr) == (2, True)
    assert list(read_lines(tmp_path / "in")) == SOURCES[:1]


def test_decode_rejects_an_output_that_is_redirected_to_stdin(cli, small_run, tmp_path):
    assert cli("decode", f"--workdir={small_run}", f"--output={tmp_path}/stdin", stdin=b"a")[0] == 2


def test_decode_streams_a_pipe_until_stdout_is_closed(small_run):
    command = [sys.executable, runs.ROOT / "main.py", "decode", f"--workdir={small_run}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, bufsize=1, encoding="utf-8") as process:
        for line in (SOURCES[0], "", SOURCES[1]):
            print(line, file=process.stdin)
            assert process.stdout.readline() == Translator.load(small_run).translate(line) + "\n"
        process.stdout.close()
        print("", file=process.stdin)
        assert process.wait() == 141
        assert all(line.startswith("Line") for line in process.stderr)


@pytest.fixture
def small_groups(monkeypatch):
    """The eight devices of the tests then read as many lines at a time as one does by default."""
    monkeypatch.setattr("collab_nmt.inference.translator._LINES_PER_DEVICE", 512)


@pytest.mark.usefixtures("small_groups")
def test_decode_memory_does_not_grow_with_the_input(cli, small_run, tmp_path):
    def measure_peak_memory(line_count):
        write_lines(tmp_path / "in", [" " * 99] * line_count)
        tracemalloc.start()
        cli("decode", f"--workdir={small_run}", f"--input={tmp_path}/in", f"--output={tmp_path}/o")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (tmp_path / "o").stat().st_size == line_count
        return peak_bytes

    assert measure_peak_memory(10_000) > measure_peak_memory(80_000) - 500_000


@pytest.mark.usefixtures("small_groups")
@pytest.mark.parametrize(("name", "valid_line_count"), [("out", 0), ("out.gz", 5000)])
def test_invalid_input_keeps_the_existing_output(cli, small_run, tmp_path, name, valid_line_count):
    write_lines(tmp_path / name, ["old"])
    stdin = b"\n" * valid_line_count + b"\xff"
    command = "decode", f"--workdir={small_run}", f"--output={tmp_path}/{name}"
    assert cli(*command, stdin=stdin)[0] == 2
    assert list(read_lines(tmp_path / name)) == ["old"]


def test_replaced_output_keeps_its_permissions(cli, small_run, tmp_path):
    path = tmp_path / "out.gz"
    write_lines(path, ["old"])
    path.chmod(0o600)
    assert cli("decode", f"--workdir={small_run}", f"--output={path}", stdin=b"\n")[0] == 0
    assert list(read_lines(path)) == [""]
    assert path.stat().st_mode & 0o777 == 0o600


def test_decode_warns_about_an_input_in_the_target_language(cli, small_run, tmp_path):
    write_lines(tmp_path / "in.en", [""])
    _, _, stderr = cli("decode", f"--workdir={small_run}", f"--input={tmp_path}/in.en")
    assert "translates de to en, but" in stderr


def test_decode_warns_about_an_unfinished_run(cli, small_run, tmp_path):
    run = runs.copy_run(small_run, tmp_path)
    run.results_path.unlink()
    assert "is unfinished" in cli("decode", f"--workdir={run.path}")[2]


def test_decode_rejects_edited_model_settings(cli, small_run, tmp_path):
    run = runs.copy_run(small_run, tmp_path)
    run.config_path.write_text(run.config_path.read_text().replace('"layers": 1', '"layers": 2'))
    assert "were edited" in cli("decode", f"--workdir={run.path}")[2]


def test_trace_is_printed_to_stderr(cli, small_run):
    command = "decode", f"--workdir={small_run}", "--iterations=3"
    status, stdout, stderr = cli(*command, "--trace", stdin=SOURCES[0].encode())
    assert (status, stdout) == cli(*command, "--decoder=nar", stdin=SOURCES[0].encode())[:2]
    assert stderr.startswith("iteration  1:")
    assert "[" in stderr
    assert stderr.split("iteration  3:")[1].split() == stdout.split()


def test_nbest_writes_line_number_score_and_text(cli, small_run):
    _, stdout, _ = cli(
        "decode", f"--workdir={small_run}", "--nbest=2", stdin=f"{SOURCES[0]}\n\n".encode()
    )
    (candidates,) = Translator.load(small_run).nbest(SOURCES[:1], 2)
    assert stdout == "".join(f"1\t{x.score:.4f}\t{x.text}\n" for x in candidates) + "2\t0.0000\t\n"


def test_score_command_matches_the_translator(cli, small_run, tmp_path):
    translator, stdin = Translator.load(small_run), f"{SOURCES[0]}\n\n".encode()
    write_lines(tmp_path / "ref", TARGETS[:2])
    _, stdout, _ = cli(
        "score", f"--workdir={small_run}", f"--reference={tmp_path}/ref", stdin=stdin
    )
    expected = translator.score([SOURCES[0], ""], TARGETS[:2])
    assert list(map(float, stdout.split())) == pytest.approx(expected, abs=1e-4)


def test_train_on_a_finished_run_prints_its_results(cli, small_run, tmp_path):
    run = runs.copy_run(small_run, tmp_path)
    status, stdout, _ = cli(*runs.make_flags(), f"--workdir={run.path}")
    assert status == 0
    assert all(text in stdout for text in ("synthetic", "AR test BLEU", "NAR test chrF"))


def test_distill_resumes_after_an_interrupt(cli, small_run, tmp_path, monkeypatch):
    command = "distill", f"--workdir={small_run}", f"--output={tmp_path}/kd"
    sources = [source for source, _ in synthetic.generate_pairs("valid", "de", "en")]
    expected = list(zip(sources, Translator.load(small_run).translate(sources), strict=True))
    nbest, requested_lines = Translator.nbest, []

    def interrupt_first_call(self, lines, *arguments, **options):
        requested_lines.append(lines := list(lines))
        for index, candidates in enumerate(nbest(self, lines, *arguments, **options)):
            if len(requested_lines) == 1 and index == 30:
                raise KeyboardInterrupt
            yield candidates

    monkeypatch.setattr(distillation.Translator, "nbest", interrupt_first_call)
    monkeypatch.setattr(distillation, "_LINES_PER_PART", 7)
    assert cli(*command)[0] == 130
    assert not (tmp_path / "kd.en").exists()
    (tmp_path / "kd.parts" / "000000000028.partial").write_bytes(b"half a li\xc3")
    (record_path,) = tmp_path.glob("kd*.json")
    record = json.loads(record_path.read_text())
    del record["speculative"], record["path_search"]  # Earlier releases lack these settings.
    record_path.write_text(json.dumps(record))
    assert "differs in: beam." in cli(*command, "--beam=2")[2]
    assert cli(*command)[0] == cli(*command)[0] == 0
    assert requested_lines == [sources, sources[28:], []]
    assert list(ParallelText(f"{tmp_path}/kd", DataConfig("de", "en"))) == expected
    flags = *runs.make_flags({"data.train": tmp_path / "kd"}), f"--workdir={tmp_path}/student"
    assert cli("prepare", *flags)[0] == 0

    (tmp_path / "kd.distill.json").unlink()
    assert "would be overwritten" in cli(*command)[2]


def test_distill_reads_a_pipe(cli, small_run, tmp_path):
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as pipe:
        print(SOURCES[0], file=pipe)
    cli("distill", f"--workdir={small_run}", f"--input=/dev/fd/{reader}", f"--output={tmp_path}/kd")
    os.close(reader)
    expected = SOURCES[0], Translator.load(small_run).translate(SOURCES[0])
    assert list(ParallelText(f"{tmp_path}/kd", DataConfig("de", "en"))) == [expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("decod", "Did you mean 'decode'"),
        ("train", "give --config to start a run"),
        ("--config=multi30", "Did you mean 'multi30k'"),
        ("--config=missing.py", "there is no file missing.py"),
        ("--config=demo --config.train.stpes=3", "Did you mean '--config.train.steps'"),
        ("--config=demo --config.train.steps=0", "train.steps must be at least 1"),
        ("--config=demo --config.hint.steps=9999", "hint.steps=9999 must be less than"),
        ("--config=custom", "data.source_lang is not set"),
        ("--config=wmt21", "there is no file train.de"),
        ("--config=wmt21 --config.data.dir=~nobody9", "in data.dir (~nobody9)"),
        ("--config=demo --workdir=s3://bucket/run", "neither a local path nor a gs:// path"),
        ("--config=demo --config.train.init_from=nowhere", "not a run directory"),
        ("--config=demo --num_processes=2", "all of --coordinator"),
        ("--config=demo --coordinator=x --num_processes=2 --process_id=0", "must be HOST:PORT"),
        ("decode --workdir=RUN --coordinator=x:1 --num_processes=2 --process_id=2", "less than"),
        ("export --workdir=RUN --output=RUN", "exists and is not an export"),
        ("prepare --config=demo --workdir=RUN", "contains a trained run"),
        ("distill --workdir=RUN --output=.", "the prefix of two files"),
        ("decode --workdir=RUN --split=test --output=RUN/data/test.en", "would overwrite"),
        ("decode --workdir=RUN --output=RUN/model.safetensors", "would overwrite"),
        ("decode --workdir=RUN text.de", "as in --input=text.de"),
        ("decode --workdir=RUN --beam=-1", "beam must be at least 1"),
        ("decode --workdir=RUN --nbest=300", "nbest must be"),
        ("decode --workdir=RUN --trace --beam=2", "Omit --decoder=ar, --beam"),
        ("--config=demo --config.data.source_lang=en", "must differ"),
        ("decode --workdir=nowhere", "not a run directory"),
        ("decode --workdir=RUN --input=missing", "cannot read missing"),
        ("decode --workdir=RUN --output=no/such/directory", "No such file"),
        ("decode --workdir=RUN --nbest=9 --beam=2", "cannot exceed beam"),
        ("decode --workdir=RUN --reference=RUN/config.json", "must correspond line for line"),
        ("decode --workdir=RUN --split=test --input=x", "selects the input"),
    ],
)
def test_user_error_prints_one_line_and_exits_with_status_2(
    cli, small_run, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = cli(*arguments.replace("RUN", str(small_run)).split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("decode", True),
        ("decode --segment=false", False),
        ("decode --split=valid", False),
        ("decode --split=valid --segment=true", True),
        ("distill --output=kd", False),
    ],
)
def test_commands_segment_user_text_only(
    cli, small_run, tmp_path, monkeypatch, arguments, expected
):
    values = set()

    def copy_line(self, line, options):
        values.add(options.segment)
        return [Segment(Template([line], []), is_copied=True)]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LineSplitter, "split_line", copy_line)
    assert cli(*arguments.split(), f"--workdir={small_run}", stdin=b"Der Hund.")[0] == 0
    assert values == {expected}


def test_decode_scores_with_all_references_and_the_named_tokenizer(cli, small_run, tmp_path):
    write_lines(tmp_path / "a", ["1984"])
    write_lines(tmp_path / "b", ["2525"])
    flags = f"--reference={tmp_path}/a", f"--reference={tmp_path}/b", "--tokenize=char"
    _, _, stderr = cli("decode", f"--workdir={small_run}", *flags, stdin=b"1984")
    assert "BLEU 100.00 (nrefs:2|case:mixed|eff:no|tok:char|" in stderr
