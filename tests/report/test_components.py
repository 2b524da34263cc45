"""The report's grouping, scoring, timing and charts, without a model."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from collab_nmt.config import Config
from collab_nmt.config.methods import apply_method
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.report import charts, eval_sets, latency, scores
from collab_nmt.report.latency import DecodeMeasurement, Search
from collab_nmt.report.run_summary import EvalSet, RunSummary

LINES = tuple(f"this is line {index} of all" for index in range(8))
VALID_SET = EvalSet("valid", ("de", "en"), LINES, (LINES,), "valid")
TEST_SET = EvalSet("test", ("de", "en"), LINES, (LINES,), "test")


def make_run_summary(method, test_set=TEST_SET, valid_set=VALID_SET):
    return RunSummary(0, method, None, apply_method(Config(), method), {}, [], valid_set, test_set)


def evaluate_runs(*runs):
    """The results of runs whose translations are `LINES`."""
    (group,) = eval_sets.group_by_eval_set(runs, len(LINES))
    measurement = DecodeMeasurement(list(LINES), 1.0)
    for run in runs:
        group.measurements[run] = dict.fromkeys(latency.list_searches(run.config), measurement)
    return scores.evaluate_group(group)


@pytest.mark.parametrize(
    ("method", "overrides", "sizes"),
    [
        ("ar", {}, {"ar": [1, 4]}),
        ("ar", {"decode.beam": 1}, {"ar": [1]}),
        ("nat", {}, {"nar": [1]}),
        ("disco", {"decode.iterations": 6}, {"nar": [1, 2, 4, 6, 10]}),
        ("combined", {"model.nar": "nat"}, {"ar": [1, 4], "nar": [1]}),
    ],
)
def test_list_searches_depends_on_the_decoders(method, overrides, sizes):
    config = apply_overrides(apply_method(Config(), method), overrides)
    expected = [Search(decoder, size) for decoder in sizes for size in sizes[decoder]]
    assert latency.list_searches(config) == expected


@pytest.mark.parametrize(("method", "expected"), [("ar", False), ("nat", False), ("cmlm", True)])
def test_search_charts_include_iterations_only_for_iterative_decoders(method, expected):
    results = evaluate_runs(make_run_summary(method))
    titles = [chart.title for chart in charts.make_search_charts(results)]
    assert ("BLEU against iterations" in titles) == expected
    assert "BLEU against latency" in titles


def test_iter_system_pairs_falls_back_to_the_first_system():
    results = evaluate_runs(*map(make_run_summary, ("ar", "cmlm", "nat")))
    pairs = scores.iter_system_pairs(results.systems)
    names = [(system.run.name, baseline.run.name) for system, baseline in pairs]
    assert names == [("cmlm", "ar"), ("nat", "cmlm")]


def test_search_results_use_every_reference():
    test_set = EvalSet("test", ("de", "en"), LINES, (("other",) * len(LINES), LINES), "test")
    results = evaluate_runs(make_run_summary("ar", test_set))
    assert [result.bleu for result in results.search_results] == pytest.approx([100, 100])


def test_group_by_eval_set_uses_the_validation_set_of_a_run_without_a_test_set():
    other_valid_set = EvalSet("valid", ("de", "en"), LINES, (LINES[::-1],), "valid")
    runs = [
        make_run_summary("ar"),
        make_run_summary("cmlm", valid_set=other_valid_set),
        make_run_summary("nat", test_set=None),
    ]
    groups = eval_sets.group_by_eval_set(runs, 2)
    members = [(group.eval_set, [run.name for run in group.runs]) for group in groups]
    assert members == [(TEST_SET, ["ar", "cmlm"]), (VALID_SET, ["ar", "nat"])]


def test_measure_decoding_excludes_compilation_and_batches_from_latency(monkeypatch):
    clock, compiled_inputs = SimpleNamespace(seconds=0.0), set()

    def translate(lines, **options):
        assert options == {"decoder": "nar", "segment": False, "iterations": 2}
        clock.seconds += 0.25 * len(lines) if tuple(lines) in compiled_inputs else 60
        compiled_inputs.add(tuple(lines))
        return [line.upper() for line in lines]

    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    sources = [f"line {index}" for index in range(700)]
    translator = SimpleNamespace(translate=translate, config=Config())
    measurement = latency.measure_decoding(translator, sources, Search("nar", 2))
    assert measurement == ([line.upper() for line in sources], 250)
    assert sum(len(lines) == 1 for lines in compiled_inputs) == latency.MAX_TIMED_SENTENCES


@pytest.mark.parametrize(
    ("total", "max_count", "expected"),
    [(100, 4, [12, 37, 62, 87]), (3, 50, [0, 1, 2]), (3, 0, []), (0, 3, [])],
)
def test_select_evenly_spaced_spans_the_range(total, max_count, expected):
    assert latency.select_evenly_spaced(total, max_count) == expected


def test_downsample_curve_keeps_a_short_curve():
    curve = charts.downsample_curve([1, 2, 3], [5.0, None, 4.0])
    np.testing.assert_equal(curve, ([1, 2, 3], [5, math.nan, 4]))


def test_downsample_curve_averages_a_long_curve():
    values = [1.0, None, 3.0] * charts.MAX_CURVE_POINTS
    x, y = charts.downsample_curve(range(len(values)), values)
    assert x == list(range(1, len(values), 3))
    assert set(y) == {2.0}
