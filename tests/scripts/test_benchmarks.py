"""The benchmarks' arithmetic and fairness. These tests time nothing and need no baseline."""

import itertools

import jax
import pytest

from collab_nmt import Translator
from collab_nmt.config.methods import METHODS
from collab_nmt.data.sources import synthetic
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.text.tokenizer import Tokenizer
from scripts.benchmarks import flops, table
from scripts.benchmarks.cases import SEARCHES, SUITES, BenchmarkCase, select_cases
from scripts.benchmarks.harness import BenchmarkResult, measure_alternately
from scripts.benchmarks.workload import check_lengths, write_random_export
from tests.support import models


class FakeRunner:
    """Returns `times` in order, and appends its calls to `events`."""

    def __init__(self, name, times, events):
        self.name, self.times, self.events = name, iter(times), events

    def start(self):
        self.events.append(f"start {self.name}")

    def measure_round(self):
        self.events.append(self.name)
        return next(self.times)

    def make_result(self, times):
        return BenchmarkResult(self.name, times, 0, 0)

    def stop(self):
        self.events.append(f"stop {self.name}")


def measure_fake_systems():
    """Measures three configurations against one baseline. Returns the results and the events."""
    events = []
    times = {"slow": [5], "fast": [1, 2, 9, 3], "middle": [4], "baseline": [6, 8, 7]}
    *candidates, baseline = (FakeRunner(name, times[name], events) for name in times)
    return measure_alternately([candidates, [baseline]], 3), events


def test_harness_reports_the_fastest_configuration_without_its_selection_round():
    results, _ = measure_fake_systems()
    medians = [(result.configuration, result.median) for result in results]
    assert medians == [("fast", 3), ("baseline", 7)]


def test_harness_stops_slower_configurations_and_then_alternates():
    _, events = measure_fake_systems()
    first_round = events.index("start baseline") + 1
    assert {"stop slow", "stop middle"} < set(events[:first_round])
    assert events[first_round : first_round + 6] == ["fast", "baseline"] * 3


def test_harness_stops_every_runner_after_a_failure():
    events = []
    systems = [[FakeRunner("ours", [1], events)], [FakeRunner("baseline", [], events)]]
    with pytest.raises(StopIteration):
        measure_alternately(systems, 1)
    assert sorted(events[-2:]) == ["stop baseline", "stop ours"]


def test_default_suite_has_every_kind_of_case_and_every_baseline():
    def get_tags(suite):
        return {tag for case in SUITES[suite] for tag in (case.kind, case.baseline)}

    assert get_tags("targets") == get_tags("full")


def test_full_suite_has_every_method_and_search():
    assert {case.algorithm for case in SUITES["full"]} == {*METHODS, *SEARCHES}


def test_select_cases_intersects_filters_and_unites_alternatives():
    cases = select_cases(SUITES["targets"], ["greedy,single-pass", "batch1"])
    selected = [(case.algorithm, case.batch_size) for case in cases]
    assert selected == [("greedy", 1), ("single-pass", 1)]


def test_format_row_adds_the_times_of_baselines_but_not_their_memory():
    case = BenchmarkCase("train", "combined", "tiny", "short", 2048, "fairseq")
    result = BenchmarkResult("float32", [0.001, 0.001, 0.004], 10**9, 3)
    baselines = [
        BenchmarkResult("float32", [0.001] * 3, 2 * 10**9, 0),
        BenchmarkResult("float32", [0.0015] * 3, 3 * 10**9, 0),
    ]
    cells = table.format_row(case, result, baselines, 0.5).split(" | ")
    assert len(cells) == len(table.HEADER.splitlines()[0].split(" | "))
    assert cells[1:4] == ["1,000 tokens/s", "400 tokens/s", "2.50x"]
    assert cells[6] == "1.00 / 3.00"


def test_flop_counts_multiply_by_each_weight_matrix_once_per_token():
    config = models.make_config("ar")
    _, params = models.make_model(config)
    weight_count = sum(leaf.size for leaf in jax.tree.leaves(params) if leaf.ndim == 2)
    decoding_flops = flops.count_decoding_flops(
        config.model, models.VOCAB_SIZE, 9, SEARCHES["greedy"]
    )
    assert decoding_flops == 2 * weight_count * 10
    assert flops.count_training_flops(config.model, models.VOCAB_SIZE, 1) == 6 * weight_count


@pytest.mark.parametrize("search", ["beam", "single-pass"])
def test_random_export_generates_the_requested_length(tmp_path, search):
    text = itertools.chain(*synthetic.generate_pairs("valid", "de", "en"))
    tokenizer, run = Tokenizer.train(text, 450), RunDirectory(tmp_path / "model")
    method, options = SEARCHES[search]
    overrides = {"model.layers": 1, "model.width": 32, "model.ar_positions": "learned"}
    write_random_export(run, models.make_config(method, overrides), tokenizer, 7)
    sources = [source for source, _ in synthetic.generate_pairs("test", "de", "en")]
    lines = [tokenizer.decode(ids[:7]) for ids in tokenizer.encode(sources) if len(ids) > 7][:4]
    translations = Translator.load(run.path).translate(lines, **options)
    assert [len(line.split()) for line in translations] == [7] * 4


@pytest.mark.parametrize(("lines", "max_error"), [(["a b"], 0), ([], 0), (["a b c d e f"], 2)])
def test_check_lengths_rejects_unequal_work(lines, max_error):
    check_lengths(["a b c"], 1, 3, max_error)
    with pytest.raises(RuntimeError, match="unequal work"):
        check_lengths(lines, 1, 3, max_error)
