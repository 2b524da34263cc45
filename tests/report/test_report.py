"""The `report` command, on copies of one small run."""

import html
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
import sacrebleu

from collab_nmt.cli.main import main
from collab_nmt.data.prepared_dataset import TEST_PARTS_FILE, PreparedDataset, get_reference_path
from collab_nmt.data.text_io import read_lines, write_lines
from collab_nmt.inference.translator import Translator
from collab_nmt.report.latency import select_evenly_spaced
from collab_nmt.store.run_directory import RunDirectory, write_json
from tests.support import runs

SPECIAL_CHARACTERS = r"""<script>"&amp;' $\frac{$ {{ 7 * 7 }}"""


class ReportPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tag_counts, self.attributes = path.read_text("utf-8"), Counter(), []
        self.feed(self.source)
        self.text = strip_markup(self.source)

    def handle_starttag(self, tag, attributes):
        self.tag_counts[tag] += 1
        self.attributes += attributes

    def get_tables(self, css_class):
        """The cell texts of each table with this class, without the header row."""

        def parse_row(row):
            return [strip_markup(cell) for cell in re.split("</t[hd]>", row)[:-1]]

        tables = re.findall(f'<table class="{css_class}">(.*?)</table>', self.source, re.S)
        return [[parse_row(row) for row in table.split("<tr>")[2:]] for table in tables]


def strip_markup(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


@pytest.fixture
def run_report(cli, tmp_path):
    def run(*directories, sample_size=0):
        flags = [f"--workdir={directory}" for directory in directories]
        path = tmp_path / "pages" / "report.html"
        status, _, log = cli("report", *flags, f"--output={path}", f"--sentences={sample_size}")
        assert status == 0, log
        return ReportPage(path)

    return run


@pytest.fixture
def copy_run(small_run, tmp_path):
    return lambda name: RunDirectory(shutil.copytree(small_run, tmp_path / name))


def read_test_set(run):
    """The sources, then each reference set."""
    return PreparedDataset(run.data_directory).read_split("test")


def update_config(run, section, **values):
    record = run.read_config_json()
    record[section] |= values
    write_json(run.config_path, record)


def transform_held_out_file(run, name, transform):
    """Applies `transform` to each line, and updates the file sizes in the manifest."""
    directory = run.data_directory
    manifest = PreparedDataset(directory).read_manifest()
    write_lines(directory / name, [transform(line) for line in read_lines(directory / name)])
    manifest["files"] = {file: (directory / file).stat().st_size for file in manifest["files"]}
    write_json(directory / "manifest.json", manifest)


def store_translations(run, decoder, hypotheses):
    """Writes the test translations and their scores as training does. Returns the BLEU."""
    write_lines(run.get_test_translations_path(decoder), hypotheses)
    _, *reference_sets = read_test_set(run)
    bleu = sacrebleu.corpus_bleu(hypotheses, reference_sets).score
    chrf = sacrebleu.corpus_chrf(hypotheses, reference_sets).score
    results = run.read_results()
    results["test"][decoder] |= {"bleu": bleu, "chrf": chrf}
    write_json(run.results_path, results)
    return bleu


class TestFullReport:
    @pytest.fixture(scope="class")
    @classmethod
    def page(cls, small_run, tmp_path_factory):
        path = tmp_path_factory.mktemp("report") / "report.html"
        assert main(["report", f"--workdir={small_run}", f"--output={path}", "--sentences=1"]) == 0
        return ReportPage(path)

    def test_has_a_titled_chart_for_each_analysis(self, page):
        titles = re.findall("<figcaption>(.*?)</", page.source)
        assert len(titles) == page.tag_counts["svg"]
        assert set(titles) >= {
            "BLEU by length",
            "BLEU against iterations",
            "BLEU against latency",
            "Validation BLEU (synthetic:valid)",
            "Cross-entropy per token",
            "Mask ratio (1 is no hint)",
        }

    def test_shows_score_caveats(self, page, small_run):
        assert "say nothing about translation quality" in page.text
        assert RunDirectory(small_run).read_results()["test"]["ar"]["bleu_signature"] in page.text

    def test_has_a_row_for_each_search(self, page):
        assert [len(rows) for rows in page.get_tables("searches")] == [6]

    def test_is_self_contained(self, page):
        assert not page.tag_counts.keys() & {"script", "link", "img", "image", "iframe"}
        ids = [value for name, value in page.attributes if name == "id"]
        links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
        links += re.findall(r"url\((.*?)\)", page.source)
        assert len(ids) == len(set(ids))
        assert set(links) <= {f"#{element_id}" for element_id in ids}

    def test_marks_the_remasked_words(self, page, small_run):
        sources, _ = read_test_set(RunDirectory(small_run))
        iterations = Translator.load(small_run).trace(sources[len(sources) // 2])
        expected = [word.text for words in iterations for word in words if word.remasked]
        assert expected
        trace_html = page.source.partition('class="trace"')[2]
        assert list(map(html.unescape, re.findall("<mark>(.*?)</mark>", trace_html))) == expected


def test_report_compares_stored_translations_without_a_model(run_report, copy_run):
    first, second = copy_run("a/run"), copy_run("b/run")
    _, references = read_test_set(first)
    with_repetition = [f"{line.split()[0]} {line}" for line in references]
    expected_bleu = []
    for run, decoder, hypotheses in (
        (first, "ar", references),
        (first, "nar", with_repetition),
        (second, "ar", references),
        (second, "nar", references),
    ):
        expected_bleu.append(f"{store_translations(run, decoder, hypotheses):.2f}")
        run.weights_path.unlink(missing_ok=True)
    update_config(second, "train", patience=3)
    page = run_report(first.path, second.path, first.path / "data" / "..")

    (scores,), (comparisons,) = page.get_tables("scores"), page.get_tables("comparisons")
    assert [row[1] for row in scores[:-1]] == expected_bleu
    assert [row[3] != "0.00%" for row in scores[:-1]] == [False, True, False, False]
    gap = 100 - float(expected_bleu[1])
    assert [row[:2] for row in comparisons] == [
        ["a/run NAR, 10 iterations against a/run AR, beam 4", f"-{gap:.2f} p = 0.001"],
        ["b/run AR, beam 4 against a/run AR, beam 4", "equal"],
        ["b/run NAR, 10 iterations against a/run NAR, 10 iterations", f"+{gap:.2f} p = 0.001"],
        ["b/run NAR, 10 iterations against b/run AR, beam 4", "equal"],
    ]
    assert page.get_tables("settings")[0] == [["train.patience", "10", "3"]]


def test_report_scores_with_every_reference(run_report, copy_run):
    run = copy_run("run")
    run.metrics_path.unlink()  # Training charts are slow to render.
    _, references = read_test_set(run)
    second_references = [" ".join(reversed(line.split())) for line in references]
    write_lines(get_reference_path(run.data_directory / "test.en", 2), second_references)
    store_translations(run, "ar", second_references)
    nar_bleu = store_translations(run, "nar", [f"Now {line}" for line in second_references])
    page = run_report(run.path)

    assert "changed since the run was scored" not in page.text
    (scores,), (comparisons,) = page.get_tables("scores"), page.get_tables("comparisons")
    assert [row[1] for row in scores[:-1]] == ["100.00", f"{nar_bleu:.2f}"]
    assert comparisons[0][1].startswith(f"{nar_bleu - 100:.2f} ")
    assert "Reference 2" in page.text


def test_report_does_not_compare_different_sets_with_the_same_name(run_report, copy_run):
    first, second = copy_run("first"), copy_run("second")
    transform_held_out_file(second, "test.de", str.upper)
    transform_held_out_file(second, "valid.de", str.upper)
    page = run_report(first.path, second.path)
    compared = [re.findall("first|second", row[0]) for (row,) in page.get_tables("comparisons")]
    assert compared == [["first", "first"], ["second", "second"]]
    assert "cannot be compared" in page.text
    assert page.source.count("<figcaption>Validation BLEU") == 2


def test_report_scores_only_the_sample_if_a_run_is_unfinished(run_report, copy_run):
    finished, unfinished = copy_run("finished"), copy_run("unfinished")
    sources, references = read_test_set(finished)
    (sample_index,) = select_evenly_spaced(len(sources), 1)
    hypotheses = ["no"] * len(references)
    hypotheses[sample_index] = references[sample_index]
    store_translations(finished, "ar", hypotheses)
    store_translations(unfinished, "ar", references)
    unfinished.results_path.unlink()
    page = run_report(finished.path, unfinished.path, sample_size=1)
    (scores,) = page.get_tables("scores")
    assert scores[0][:2] == ["finished AR, beam 4", "100.00"]
    assert scores[2][0] == "unfinished AR, beam 4"
    assert float(scores[2][1]) < 100
    assert "latest checkpoint is of update 20" in page.text
    assert f"a sample of 1 of the {len(sources)} sentences" in page.text
    assert not page.get_tables("comparisons")


def test_report_uses_the_validation_set_without_a_test_set(run_report, copy_run):
    run = copy_run("run")
    update_config(run, "data", test="")
    write_json(run.results_path, run.read_results() | {"test": {}})
    sources, _ = read_test_set(run)
    # The other tests compile the searches for this sentence's length.
    transform_held_out_file(run, "valid.de", lambda _: sources[len(sources) // 2])
    transform_held_out_file(run, "valid.en", lambda _: "From the validation set.")
    page = run_report(run.path, sample_size=1)
    assert "no test set" in page.text
    assert "Test set:" not in page.text
    assert "From the validation set." in page.text
    assert len(page.get_tables("scores")[0]) == 3


def test_report_escapes_text_names_and_settings(run_report, copy_run):
    text = SPECIAL_CHARACTERS
    run = copy_run(text)
    transform_held_out_file(run, "test.de", lambda _: f"source {text}")
    transform_held_out_file(run, "test.en", lambda _: f"reference {text}")
    sources, _ = read_test_set(run)
    store_translations(run, "ar", [f"translation {text}"] * len(sources))
    update_config(run, "data", valid=text, test=text)
    metrics_row = {"step": 1, f"term {text}": 1, "valid_bleu_ar": 2}
    run.metrics_path.write_text(json.dumps(metrics_row) + "\n")
    run.get_test_translations_path("nar").unlink()
    page = run_report(run.path)
    assert "<script" not in page.source
    for prefix in ("Report on", "source", "reference", "translation", "term", "Test set:"):
        assert f"{prefix} {text}" in page.text
    assert ("aria-label", f"Validation BLEU ({text})") in page.attributes


def test_report_names_translations_that_changed_after_scoring(run_report, copy_run):
    run = copy_run("run")
    run.metrics_path.unlink()
    run.get_test_translations_path("nar").write_text("overwritten\n")
    assert "changed since the run was scored: test.nar.txt" in run_report(run.path).text


def test_report_downsamples_a_long_log_of_a_run_without_checkpoints(run_report, copy_run):
    run = copy_run("run")
    shutil.rmtree(run.checkpoint_directory)
    run.weights_path.unlink()
    run.results_path.unlink()
    rows = (
        {"step": step, "loss": step % 97 if step < 49_000 else None, "ce_ar": None}
        for step in range(50_000)
    )
    run.metrics_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows) + '{"step": 5')
    page = run_report(run.path, sample_size=1)
    assert page.tag_counts["svg"] == 1
    assert len(page.source) < 50_000
    assert "not finite" in page.text
    assert "no checkpoint yet" in page.text


def test_report_shows_only_the_settings_of_an_export(cli, run_report, small_run, tmp_path):
    cli("export", f"--workdir={small_run}", f"--output={tmp_path / 'model'}")
    page = run_report(tmp_path / "model", sample_size=1)
    assert "It is an export" in page.text
    assert "unfinished" not in page.text
    assert ["model.width", "16"] in page.get_tables("settings")[0]


class TestOutputFile:
    COMMAND = "report", "--workdir=run", "--sentences=0"

    @pytest.fixture(autouse=True)
    def run(self, copy_run, tmp_path, monkeypatch):
        """A run without results or metrics, which is fast to report on."""
        run = copy_run("run")
        run.results_path.unlink()
        run.metrics_path.unlink()
        monkeypatch.chdir(tmp_path)
        return run

    def test_an_earlier_report_is_overwritten(self, cli, tmp_path):
        path = tmp_path / "report.html"
        assert cli(*self.COMMAND)[:2] == (0, "The report is in report.html.\n")
        with path.open("a") as file:
            file.write("stale")
        assert cli(*self.COMMAND)[0] == 0
        assert not path.read_bytes().endswith(b"stale")

    def test_other_paths_are_not_overwritten(self, cli, run, tmp_path):
        path = tmp_path / "report.html"
        path.write_text("<!doctype html>\nMine")
        for existing_path in (path, run.config_path, run.path):
            status, _, log = cli(*self.COMMAND, f"--output={existing_path}")
            assert status == 2
            assert "is not a report" in log
        assert path.read_text() == "<!doctype html>\nMine"


@pytest.mark.parametrize(
    ("flag", "message"), [("--sentences=-1", "at least 0"), ("--workdir=nowhere", "is not a run")]
)
def test_report_prints_one_line_for_a_user_error(cli, small_run, tmp_path, flag, message):
    path = tmp_path / "report.html"
    status, _, log = cli("report", f"--workdir={small_run}", f"--output={path}", flag)
    assert (status, log.count("\n")) == (2, 1)
    assert message in log
    assert not path.exists()


def test_report_help_does_not_import_slow_modules():
    command = [sys.executable, "-X", "importtime", runs.ROOT / "main.py", "report", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "collab_nmt.cli.report" in modules
    assert not modules & {"jax", "jinja2", "matplotlib"}


def test_report_summarizes_the_runs_that_differ_only_in_their_seed(run_report, copy_run):
    directories, bleu = [], []
    for name, seed, word_count in (
        ("a", 0, 0),
        ("b", 1, 1),
        ("c", 2, 3),
        ("repeat", 2, 5),
        ("other", 3, 0),
    ):
        run = copy_run(name)
        run.metrics_path.unlink()
        run.get_test_translations_path("nar").unlink()
        _, references = read_test_set(run)
        bleu.append(store_translations(run, "ar", ["so " * word_count + x for x in references]))
        write_json(run.config_path, run.read_config_json() | {"seed": seed})
        directories.append(run.path)
    update_config(run, "optimizer", learning_rate=1)
    (rows,) = run_report(*directories).get_tables("seeds")
    assert [row[:3] for row in rows] == [
        ["a, b, c AR, beam 4", "3", f"{np.mean(bleu[:3]):.2f} ± {np.std(bleu[:3], ddof=1):.2f}"],
        ["other AR, beam 4", "1", "100.00"],
    ]


def test_report_has_a_section_for_each_test_corpus(run_report, copy_run):
    run = copy_run("run")
    run.metrics_path.unlink()
    _, references = read_test_set(run)
    write_json(run.data_directory / TEST_PARTS_FILE, [("x", 5), ("y", len(references) - 5)])
    store_translations(run, "ar", ["no"] * 5 + references[5:])
    page = run_report(run.path, copy_run("without parts").path)
    assert [len(rows) for rows in page.get_tables("scores")] == [5, 5]
    assert [rows[0][1] for rows in page.get_tables("scores")] == ["0.00", "100.00"]
    assert re.findall("<h2>Test set: (.)", page.source) == ["x", "y"]


@pytest.mark.slow
def test_report_has_the_speed_up_of_a_rescored_single_pass(run_report, small_run, tmp_path):
    runs.train_small_run(tmp_path / "nat", {"hint.steps": None, "train.validate_every": 20}, "nat")
    (rows,) = run_report(tmp_path / "nat", small_run, sample_size=1).get_tables("searches")
    rows = {label: cells for label, *cells in rows}
    *_, baseline_ms, speed_up = rows["run AR, beam 4"]
    assert speed_up == "1.0×"
    *_, latency_ms, speed_up = rows["nat NAR, 5 candidates ranked by AR"]
    assert float(speed_up[:-1]) == pytest.approx(float(baseline_ms) / float(latency_ms), 0.2, 0.1)
