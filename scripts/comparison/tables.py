"""Scores a group's finished runs, and formats a Markdown table for the results page."""

import re
from collections.abc import Iterator
from pathlib import Path

from collab_nmt.config.overrides import flatten_config
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.evaluate import analyses, metrics
from collab_nmt.store.run_directory import RunDirectory
from scripts.comparison.experiments import read_measurements
from scripts.comparison.plan import PUBLISHED_GAINS, Experiment, ExperimentGroup

_COLUMNS = ["Method", "Search", "BLEU", "chrF", "Repeats", "Gain", "p", "Papers' gain"]
_COLUMNS += ["Training", "Latency"]


def format_table(group_directory: Path, group: ExperimentGroup) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS)]
    for experiment in group.experiments:
        rows += _iter_rows(group_directory, experiment)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def is_complete(group_directory: Path, group: ExperimentGroup) -> bool:
    runs = (RunDirectory(group_directory / experiment.name) for experiment in group.experiments)
    return all(map(read_measurements, runs))


def replace_table(page: str, name: str, table: str) -> str:
    """Replaces the table that follows `<!-- name -->`."""
    pattern = re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
    return pattern.sub(lambda match: f"{match[1]}{table}\n", page)


def _iter_rows(group_directory: Path, experiment: Experiment) -> Iterator[list[str]]:
    run = RunDirectory(group_directory / experiment.name)
    measurements = read_measurements(run)
    if not measurements:
        yield [f"`{experiment.name}`", "not run", *[""] * (len(_COLUMNS) - 2)]
        return
    config = run.read_config()
    _, references = PreparedDataset(run.data_directory).read_held_out("test")
    name = f"`{experiment.method}`" + " distilled" * experiment.distilled
    name += "".join(f", `{key}={flatten_config(config)[key]}`" for key in experiment.overrides)
    language = config.data.target_lang
    hardware = f"{measurements.core_count} core{'s' * (measurements.core_count > 1)}"
    training_time = f"{run.read_results()['seconds'] / 60:.1f} min, {hardware}"
    for label, (decoder, hypotheses, latency_ms) in measurements.outputs.items():
        scores, gain_cells = metrics.compute_scores(hypotheses, references, language), ["", ""]
        baseline_name = "ar" if decoder == "ar" else f"{config.model.nar}{experiment.suffix}"
        baseline_run = RunDirectory(group_directory / baseline_name)
        has_baseline = baseline_name != experiment.name and not label.startswith("AR, ")
        if has_baseline and (baseline := read_measurements(baseline_run)):
            # A NAR baseline has no AR decoder, and so no reranked output.
            baseline_output = baseline.outputs.get(label, baseline.outputs[decoder.upper()])
            result = analyses.run_paired_bootstrap(
                hypotheses, baseline_output.translations, references, language
            )["BLEU"]
            gain = result.system_score - result.baseline_score
            gain_cells = [f"{gain:+.1f}", f"{result.p_value:.3f}"]
        published_gain = PUBLISHED_GAINS.get((experiment.name, label.lower()))
        yield [
            name,
            label,
            f"{scores['bleu']:.1f}",
            f"{scores['chrf']:.1f}",
            f"{analyses.compute_repetition_rate(hypotheses, language):.1f}%",
            *gain_cells,
            f"{published_gain:+.1f}" if published_gain else "",
            training_time,
            f"{latency_ms:.0f} ms",
        ]
        name = training_time = ""
