"""Formats benchmark results as a Markdown table."""

from collections.abc import Sequence

from scripts.benchmarks.cases import BenchmarkCase
from scripts.benchmarks.harness import BenchmarkResult

_COLUMNS = (
    "Case",
    "Ours",
    "Baseline",
    "Speedup",
    "Speedup range",
    "Configuration: ours / baseline",
    "Peak GB: ours / baseline",
    "Compilation",
    "Share of matmul rate",
)
HEADER = f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|"


def format_row(
    case: BenchmarkCase,
    result: BenchmarkResult,
    baselines: Sequence[BenchmarkResult],
    utilization: float,
) -> str:
    """Several `baselines` run sequentially, so their times add up and their peak memory does not.

    `utilization` is the achieved FLOP/s as a fraction of the matmul rate.
    """
    configurations, peak_bytes = [result.configuration], [result.peak_bytes]
    comparison_cells = ["", "", ""]
    if baselines:
        configurations.append(" + ".join(dict.fromkeys(x.configuration for x in baselines)))
        peak_bytes.append(max(baseline.peak_bytes for baseline in baselines))
        baseline_seconds = sum(baseline.median for baseline in baselines)
        speedups = [
            sum(baseline.times[index] for baseline in baselines) / seconds
            for index, seconds in enumerate(result.times)
        ]
        comparison_cells = [
            _format_speed(case, baseline_seconds),
            f"{baseline_seconds / result.median:.2f}x",
            f"{min(speedups):.2f} to {max(speedups):.2f}",
        ]
    cells = [
        " ".join(case.tags),
        _format_speed(case, result.median),
        *comparison_cells,
        " / ".join(configurations),
        " / ".join(f"{peak / 1e9:.2f}" for peak in peak_bytes),
        f"{result.compile_seconds:.1f} s",
        f"{utilization:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def _format_speed(case: BenchmarkCase, seconds: float) -> str:
    if case.kind == "train":
        return f"{1 / seconds:,.0f} tokens/s"
    return f"{seconds:.2f} s" if case.kind == "command" else f"{1000 * seconds:.2f} ms"
