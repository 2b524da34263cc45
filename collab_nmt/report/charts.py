"""The data of the report's charts: training curves, and BLEU by length and by search."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from collab_nmt.report.run_summary import RunSummary
from collab_nmt.report.scores import EvalResults, SearchResult
from collab_nmt.report.svg import Chart, Series
from collab_nmt.store.run_directory import VALID_BLEU

MAX_CURVE_POINTS = 200
_EXCLUDED_METRICS = ("step", "epoch", "target_tokens", "seconds", "skipped", "nll", VALID_BLEU)
_METRIC_TITLES = {
    "loss": "Loss, the weighted sum",
    "ce": "Cross-entropy per token",
    "valid_nll": "Validation loss per token",
    "length": "Length loss",
    "fertility": "Fertility loss",
    "path": "DAG path loss per token",
    "no_path": "Fraction of targets without a DAG path",
    "mutual": "Mutual learning, by student",
    "contrastive": "Contrastive learning, by student",
    "similarity": "Cosine of AR and NAR states",
    "mask_ratio": "Mask ratio (1 is no hint)",
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm",
}
_ITERATION_TITLES = {"bleu": "BLEU against iterations", "repetition_rate": "Repeated tokens (%)"}


def make_training_charts(runs: Sequence[RunSummary]) -> list[Chart]:
    """One chart for each logged metric. An unknown metric has its key as the title."""
    series_by_metric: dict[str, list[Series]] = {metric: [] for metric in _METRIC_TITLES}
    for run in runs:
        for metric, series in _iter_metric_series(run):
            if metric not in _EXCLUDED_METRICS:
                series_by_metric.setdefault(metric, []).append(series)
    return [
        Chart(_METRIC_TITLES.get(metric, metric), "Updates", series)
        for metric, series in series_by_metric.items()
        if series
    ]


def make_validation_charts(runs: Sequence[RunSummary]) -> list[Chart]:
    """One chart for each validation set, and for each run whose validation text is missing."""
    series_by_set = defaultdict(list)
    for run in runs:
        for metric, series in _iter_metric_series(run):
            if metric == VALID_BLEU:
                series_by_set[run.valid_set or run].append(series)
    return [
        Chart(_format_validation_title(series[0].run), "Updates", series)
        for series in series_by_set.values()
    ]


def make_length_chart(results: EvalResults) -> Chart:
    """Each system's BLEU by reference length."""
    x_ticks = {
        index: f"{bucket.length_range}\n({bucket.sentence_count})"
        for index, bucket in enumerate(results.systems[0].length_buckets)
    }
    series = []
    for system in results.systems:
        bleu = [bucket.bleu for bucket in system.length_buckets]
        series.append(Series(system.run, system.search.decoder, list(x_ticks), bleu))
    return Chart("BLEU by length", "Reference tokens (sentences)", series, x_ticks)


def make_search_charts(results: EvalResults) -> list[Chart]:
    """BLEU and repetition by NAR iterations (DCMCL's Figure 6, Table XI), and BLEU by latency."""
    grouped = itertools.groupby(results.search_results, lambda x: (x.run, x.search.decoder))
    sweeps = [list(sweep) for _, sweep in grouped]
    nar_sweeps = [
        [result for result in sweep if not result.search.rescored_count]
        for sweep in sweeps
        if sweep[0].search.decoder == "nar"
    ]
    x_ticks = {x.search.size: str(x.search.size) for sweep in nar_sweeps for x in sweep}
    charts = []
    if len(x_ticks) > 1:
        for metric, title in _ITERATION_TITLES.items():
            series = [_make_iteration_series(sweep, metric) for sweep in nar_sweeps]
            charts.append(Chart(title, "NAR iterations", series, x_ticks))
    series = [_make_latency_series(sweep) for sweep in sweeps]
    return [*charts, Chart("BLEU against latency", "Milliseconds a sentence", series)]


def downsample_curve(
    steps: Sequence[int], values: Sequence[float | None]
) -> tuple[list[float], list[float]]:
    """At most `MAX_CURVE_POINTS` means of consecutive rows. A window of only None gives NaN."""
    window_count = min(len(steps), MAX_CURVE_POINTS)
    windows = np.array_split(np.array([steps, values], float), window_count, axis=1)
    finite_values = (y[np.isfinite(y)] for _, y in windows)
    return [x.mean() for x, _ in windows], [y.mean() if y.size else math.nan for y in finite_values]


def _iter_metric_series(run: RunSummary) -> Iterator[tuple[str, Series]]:
    """A (metric, series) pair for each field of metrics.jsonl. `ce_ar` is the AR series of `ce`."""
    for key in dict.fromkeys(key for row in run.metrics for key in row):
        metric, _, decoder = key.rpartition("_")
        if decoder not in ("ar", "nar", "hybrid"):
            metric, decoder = key, ""
        rows = [row for row in run.metrics if key in row]
        x, y = downsample_curve([row["step"] for row in rows], [row[key] for row in rows])
        if not all(map(math.isnan, y)):
            yield metric, Series(run, decoder, x, y)


def _format_validation_title(run: RunSummary) -> str:
    return f"Validation BLEU ({run.valid_set.name})" if run.valid_set else "Validation BLEU"


def _make_iteration_series(sweep: Sequence[SearchResult], metric: str) -> Series:
    iteration_counts = [result.search.size for result in sweep]
    values = [getattr(result, metric) for result in sweep]
    return Series(sweep[0].run, "nar", iteration_counts, values)


def _make_latency_series(sweep: Sequence[SearchResult]) -> Series:
    return Series(
        sweep[0].run,
        sweep[0].search.decoder,
        x=[result.latency_ms for result in sweep],
        y=[result.bleu for result in sweep],
        point_labels=[
            f"m={x.search.rescored_count}" if x.search.rescored_count else str(x.search.size)
            for x in sweep
        ],
    )
