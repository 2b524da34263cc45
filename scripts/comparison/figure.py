"""Plots test BLEU against latency, for every decoder that was trained beside AR."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from collab_nmt import Translator
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.evaluate import metrics
from collab_nmt.store.run_directory import RunDirectory
from scripts.comparison.experiments import measure_latencies, read_measurements
from scripts.comparison.plan import get_searches

# For each decoder: its run, and the annotation of each of that run's searches.
SERIES = {
    "AR": (
        "combined-dag",
        {"AR, speculative": "speculative", "AR, greedy": "greedy", "AR": "beam 4"},
    ),
    "DAG": ("combined-dag", {"NAR": "1 pass", "NAR, reranked": "reranked"}),
    "CMLM": (
        "combined",
        {"NAR, 1 pass": "1 pass", "NAR, 4 passes": "4 passes", "NAR": "10 passes"},
    ),
    "DisCo": ("dcmcl-disco", {"NAR, 1 pass": "1 pass", "NAR": "easy-first"}),
    "NAT": ("combined-fertility", {"NAR": "1 pass", "NAR, reranked": "reranked"}),
}


def write_figure(group_directory: Path, path: Path) -> None:
    """Does nothing unless every run of `SERIES` has been measured.

    The stored latencies are from different times, so it measures them again, in alternation.
    """
    runs = {name: RunDirectory(group_directory / name) for name, _ in SERIES.values()}
    measurements = {name: read_measurements(run) for name, run in runs.items()}
    if not all(measurements.values()):
        return
    translators = {name: Translator.load(run.path) for name, run in runs.items()}
    searches = {
        (name, label): (translators[name], get_searches(translators[name].config.model)[label])
        for name, annotations in SERIES.values()
        for label in annotations
    }
    run = next(iter(runs.values()))  # The runs of a group share their test set.
    sources, references = PreparedDataset(run.data_directory).read_held_out("test")
    language = run.read_config().data.target_lang
    latencies = dict(zip(searches, measure_latencies([*searches.values()], sources), strict=True))

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for decoder, (name, annotations) in SERIES.items():
        points = {}
        for label, text in annotations.items():
            translations = measurements[name].outputs[label].translations
            bleu = metrics.compute_scores(translations, references, language)["bleu"]
            points[latencies[name, label] / latencies["combined-dag", "AR"], bleu] = text
        (line,) = axes.plot(*zip(*sorted(points), strict=True), "o-", label=decoder)
        for point, text in points.items():
            style = {"fontsize": 8, "color": line.get_color(), "textcoords": "offset points"}
            axes.annotate(
                text, point, (-12, 6) if decoder in ("DAG", "CMLM") else (3, -11), **style
            )
    axes.set(xscale="log", xlabel="Time for one sentence, relative to AR at beam 4", ylabel="BLEU")
    axes.margins(0.1)
    axes.set_xticks(ticks := [0.25, 0.5, 1, 2], list(map(str, ticks)))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "figure"}):
        figure.savefig(path, metadata={"Date": None})
