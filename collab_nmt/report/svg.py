"""Renders line charts as SVG. Titles and legends are HTML, so that they can wrap."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from collab_nmt.report.run_summary import RunSummary

# Legible on light and dark backgrounds.
_RUN_COLORS = [
    "#2b7bd6",
    "#e0731a",
    "#1f9d6b",
    "#d6457f",
    "#8d6ae0",
    "#a68b00",
    "#17a2b8",
    "#b0694a",
    "#6f9c1f",
    "#808080",
]
_TEXT_COLOR = "#010203"  # A placeholder for CSS's currentColor, which Matplotlib rejects.
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), _TEXT_COLOR),
    **dict.fromkeys(("xtick.color", "ytick.color", "grid.color"), _TEXT_COLOR),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math"), False),
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
}
_LINESTYLES_AND_MARKERS = {"nar": ("--", "s"), "hybrid": (":", "^")}
_TICK_STEPS = [1, 2, 5, 10]
_MAX_MARKED_POINTS = 12  # In a longer series, only isolated points have markers.


class Series(NamedTuple):
    run: RunSummary
    decoder: str
    """Empty for a metric of the whole model."""
    x: Sequence[float]
    y: Sequence[float]
    """NaN leaves a gap."""
    point_labels: Sequence[str] = ()


class Chart(NamedTuple):
    title: str
    x_label: str
    series: list[Series]
    x_ticks: dict[int, str] | None = None
    """Tick labels by position. If None, the x axis starts at zero."""


def get_run_color(run: RunSummary) -> str:
    return _RUN_COLORS[run.index % len(_RUN_COLORS)]


def render_chart(chart: Chart) -> str:
    """An `<svg>` element, which does not depend on the user's Matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, buffer = Figure(figsize=(3.7, 2.4), layout="constrained"), io.StringIO()
        _plot_chart(figure.subplots(), chart)
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", transparent=True, metadata=empty_metadata)
    svg = buffer.getvalue()
    # Matplotlib gives every chart the same group ids, and ids must be unique within a page.
    svg = re.sub(r'<g id="[^"]+"', "<g", svg[svg.index("<svg") :])
    return re.sub(r"\s+", " ", svg).replace(_TEXT_COLOR, "currentColor")


def _plot_chart(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        _plot_series(axes, series)
    axes.set_xlabel(chart.x_label)
    axes.grid(axis="y", alpha=0.15)
    axes.margins(y=0.12)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS))
    if chart.x_ticks:
        axes.set_xticks(list(chart.x_ticks), list(chart.x_ticks.values()))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlim(0, 1.05 * axes.dataLim.x1)
    if axes.get_ylim()[0] < 0 <= axes.dataLim.y0:
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])


def _plot_series(axes: Axes, series: Series) -> None:
    linestyle, marker = _LINESTYLES_AND_MARKERS.get(series.decoder, ("-", "o"))
    is_finite = np.pad(np.isfinite(series.y), 1)
    is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]
    axes.plot(
        series.x,
        series.y,
        color=get_run_color(series.run),
        linestyle=linestyle,
        marker=marker,
        markersize=3.5,
        markevery=None if len(series.x) <= _MAX_MARKED_POINTS else is_isolated.tolist(),
    )
    for label, x, y in zip(series.point_labels, series.x, series.y, strict=False):
        axes.annotate(label, (x, y), (0, 5), textcoords="offset points", ha="center", size=8)
