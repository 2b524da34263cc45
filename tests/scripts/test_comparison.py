import collections
import json
import os
import shutil
import subprocess
import sys

import pytest
import sacrebleu

from collab_nmt.config.methods import METHODS
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import read_lines, write_lines
from collab_nmt.store.run_directory import RunDirectory
from scripts.comparison import figure, tables, tatoeba
from scripts.comparison.__main__ import RESULTS_PAGE
from scripts.comparison.plan import GROUPS, Experiment, get_searches
from tests.support import runs


def test_short_group_has_every_method():
    assert {experiment.method for experiment in GROUPS["short"].experiments} == set(METHODS)


@pytest.mark.parametrize("group", GROUPS.values(), ids=GROUPS)
def test_experiments_of_a_group_have_equal_updates(group):
    settings = {"data.source_lang": "de", "data.target_lang": "en", "data.train": "text"}
    settings |= group.overrides
    configs = [
        load_recipe(f"{group.recipe}:{experiment.method}", {**settings, **experiment.overrides})
        for experiment in group.experiments
    ]
    assert len({(config.train.steps, config.train.tokens_per_batch) for config in configs}) == 1


@pytest.mark.parametrize("group", GROUPS.values(), ids=GROUPS)
def test_experiments_of_a_group_have_unique_names(group):
    assert len({experiment.name for experiment in group.experiments}) == len(group.experiments)


def test_replace_table_changes_only_the_named_table():
    page = "Intro\n\n<!-- a -->\n| old |\n| rows |\n\nText\n\n<!-- b -->\n| other |\n"
    expected = page.replace("| old |\n| rows |", r"| \1 |")
    assert tables.replace_table(page, "a", r"| \1 |") == expected


def test_results_page_has_a_marker_for_each_group():
    assert all(f"<!-- {name} -->\n" in RESULTS_PAGE.read_text() for name in GROUPS)


def test_tatoeba_split_excludes_test_sources_from_training(tmp_path):
    rows = [
        f"Sentence {n} {adverb}.\tSatz {n}." for n in range(100) for adverb in ("here", "there")
    ]
    write_lines(tmp_path / "deu.txt", rows)
    tatoeba.split_corpus(tmp_path / "deu.txt", tmp_path)
    train, test = (list(read_lines(tmp_path / f"{name}.de")) for name in ("train", "test"))
    assert (len(train), len(test), len({*train, *test})) == (180, 10, 100)
    assert not {*train} & {*test}


def test_table_compares_each_decoder_with_its_baseline(small_run, tmp_path):
    _, references = PreparedDataset(RunDirectory(small_run).data_directory).read_held_out("test")
    truncated = {n: [" ".join(line.split()[:-n]) for line in references] for n in (1, 2)}
    outputs = {
        "ar": {"AR": ["ar", truncated[1], 5]},
        "cmlm": {"NAR": ["nar", truncated[2], 5]},
        "dcmcl": {"AR": ["ar", truncated[1], 5], "NAR, reranked": ["nar", references, 5]},
    }
    for name, run_outputs in outputs.items():
        shutil.copytree(small_run, tmp_path / name)
        (tmp_path / name / "comparison.json").write_text(json.dumps([1, run_outputs]))
    group = GROUPS["short"]._replace(experiments=[Experiment("dcmcl"), Experiment("shared")])
    rows = tables.format_table(tmp_path, group).splitlines()[2:]
    ar, nar, missing = (row.split(" | ") for row in rows)
    ar_bleu, cmlm_bleu = (sacrebleu.corpus_bleu(truncated[n], [references]).score for n in (1, 2))
    assert [ar[2], *ar[5:8]] == [f"{ar_bleu:.1f}", "+0.0", "1.000", "+1.4"]
    assert [nar[2], *nar[5:8]] == ["100.0", f"{100 - cmlm_bleu:+.1f}", "0.001", ""]
    assert missing[1] == "not run"
    assert not tables.is_complete(tmp_path, group)


def test_figure_is_written_once_every_plotted_run_is_measured(small_run, tmp_path, monkeypatch):
    # Every run here is a copy of one `combined` model, which lacks the DAG's searches.
    monkeypatch.setattr(figure, "get_searches", lambda _: collections.defaultdict(dict))
    monkeypatch.setattr(figure, "measure_latencies", lambda x, _: range(1, len(x) + 1))
    _, references = PreparedDataset(RunDirectory(small_run).data_directory).read_held_out("test")
    path, run_names = tmp_path / "figure.svg", {name for name, _ in figure.SERIES.values()}
    for experiment in (x for x in GROUPS["short"].experiments if x.name in run_names):
        figure.write_figure(tmp_path, path)
        assert not path.exists()
        model = load_recipe(f"multi30k:{experiment.method}", experiment.overrides).model
        labels = enumerate(get_searches(model), 1)
        outputs = {label: ["nar", references, latency_ms] for latency_ms, label in labels}
        shutil.copytree(small_run, tmp_path / experiment.name)
        (tmp_path / experiment.name / "comparison.json").write_text(json.dumps([1, outputs]))
    figure.write_figure(tmp_path, path)
    for decoder, (_, annotations) in figure.SERIES.items():
        assert all(f">{text}<" in path.read_text() for text in (decoder, *annotations.values()))


def test_table_shows_the_stored_value_of_an_override(small_run, tmp_path):
    run = RunDirectory(shutil.copytree(small_run, tmp_path / "ar"))
    _, references = PreparedDataset(run.data_directory).read_held_out("test")
    (run.path / "comparison.json").write_text(json.dumps([1, {"AR": ["ar", references, 5]}]))
    group = GROUPS["long"]._replace(experiments=[Experiment("ar", {"model.dropout": 0.77})])
    dropout = run.read_config().model.dropout
    assert f"| `ar`, `model.dropout={dropout}` |" in tables.format_table(tmp_path, group)


@pytest.mark.slow
def test_comparison_resumes_and_distills(tmp_path):
    settings = dict(runs.SMALL_RUN_SETTINGS)
    del settings["hint.steps"]
    settings |= {"data.valid": "synthetic:valid", "data.test": "synthetic:test"}
    settings |= {"train.validate_every": 20, "model.max_length": 16, "data.max_ratio": 99}
    command = [sys.executable, "-m", "scripts.comparison", "--groups=short"]
    command += [f"--runs={tmp_path}", *(f"--set={key}={value}" for key, value in settings.items())]

    def run_comparison(name):
        """Trains the experiment `name`, and returns the rows of all finished experiments."""
        variables = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
        output = subprocess.check_output(
            [*command, "--only", name], cwd=runs.ROOT, env=variables, text=True
        )
        return [line for line in output.splitlines() if line.endswith(" ms |")]

    (teacher,), (resumed_teacher, student) = run_comparison("ar"), run_comparison("nat-distilled")
    assert resumed_teacher == teacher
    assert student.startswith("| `nat` distilled | NAR |")
    config = RunDirectory(tmp_path / "short" / "nat-distilled").read_config()
    assert config.data.train == str(tmp_path / "short" / "distilled" / "train")
