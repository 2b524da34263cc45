"""Renders the report's HTML page and writes it."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2
from babel.dates import format_timedelta

from collab_nmt import __version__
from collab_nmt.errors import UserError
from collab_nmt.evaluate.conventions import describe_convention
from collab_nmt.filesystem import PathLike, write_atomically
from collab_nmt.report import charts, latency, scores, seeds, svg
from collab_nmt.report.eval_sets import group_by_eval_set, translate_samples
from collab_nmt.report.run_summary import RunSummary, make_settings_table, read_run_summaries

log = logging.getLogger(__name__)

_FILE_HEADER = (
    b"<!doctype html>\n<!-- A collab_nmt report. The report command may replace it. -->\n"
)


def write_report(run_directories: Sequence[PathLike], output_path: Path, sample_size: int) -> None:
    """Translates at most `sample_size` sentences of each evaluation set.

    `output_path` must be a new file or an earlier report.
    """
    runs = read_run_summaries(run_directories)
    _check_overwritable(output_path)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    groups = group_by_eval_set(runs, sample_size)
    for run in sorted(runs, key=lambda run: not run.config.model.ar):  # AR rescores the others.
        for note in run.notes:
            log.info("%s: %s", run.name, note)
        translate_samples(run, groups)
    log.info("Computing scores and rendering charts.")
    page = _render_page(runs, [scores.evaluate_group(group) for group in groups])
    _check_overwritable(output_path)  # The file may have been created during translation.
    write_atomically(output_path, _FILE_HEADER + page.encode(errors="replace"))


def _check_overwritable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_FILE_HEADER)) == _FILE_HEADER:
                return
    if path.exists():
        raise UserError(f"{path} exists and is not a report. Name another file in --output.")


def _create_jinja_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "two_decimals": "{:.2f}".format,
        "thousands": "{:,}".format,
        "duration": partial(format_timedelta, threshold=2, locale="en"),
    }
    environment.globals |= {"charts": charts, "latency": latency, "seeds": seeds, "svg": svg}
    return environment


def _render_page(runs: Sequence[RunSummary], eval_results: Sequence[scores.EvalResults]) -> str:
    training_data_hashes = {
        (
            run.directory.read_corpus_hashes()["train"],
            run.directory.read_config_json()["vocabulary"],
        )
        for run in runs
        if run.metrics
    }
    settings = make_settings_table(runs)
    template = _create_jinja_environment().get_template("report.html")
    return template.render(
        version=__version__,
        runs=runs,
        eval_results=eval_results,
        training_charts=charts.make_validation_charts(runs) + charts.make_training_charts(runs),
        has_same_training_data=len(training_data_hashes) < 2,
        settings=settings,
        differing_settings={key: row for key, row in settings.items() if len(set(row)) > 1},
        min_bootstrap_sentences=scores.MIN_BOOTSTRAP_SENTENCES,
        describe_convention=describe_convention,
    )
