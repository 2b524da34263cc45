"""Trains one experiment and translates its test set. Completed stages are skipped."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collab_nmt import Translator
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.store.run_directory import RunDirectory, write_json
from scripts.benchmarks.runners import MAIN_COMMAND, format_flags
from scripts.comparison.plan import Experiment, ExperimentGroup, Settings, get_searches

_TIMED_SENTENCE_COUNT = 50  # These are translated one at a time.


class SearchOutput(NamedTuple):
    decoder: str
    translations: list[str]
    latency_ms: float
    """The median time for one sentence, at batch size 1."""


class Measurements(NamedTuple):
    core_count: int
    outputs: dict[str, SearchOutput]


def run_experiment(
    group_directory: Path,
    group: ExperimentGroup,
    experiment: Experiment,
    shared_overrides: Settings,
) -> None:
    """`train` resumes an unfinished run, and rejects one that was trained with other settings."""
    run = RunDirectory(group_directory / experiment.name)
    settings = {**group.overrides, **experiment.overrides, **shared_overrides}
    if experiment.distilled:
        run_experiment(group_directory, group, Experiment("ar"), shared_overrides)
        teacher_directory = group_directory / "ar"
        corpus_prefix = group_directory.resolve() / "distilled" / "train"
        _run_main("distill", f"--workdir={teacher_directory}", f"--output={corpus_prefix}")
        settings["data.train"] = corpus_prefix
    flags = format_flags(settings, "config.")
    _run_main(f"--config={group.recipe}:{experiment.method}", f"--workdir={run.path}", *flags)
    if not read_measurements(run):
        translator = Translator.load(run.path)
        sources, _ = PreparedDataset(run.data_directory).read_held_out("test")
        outputs = {
            label: _measure_search(translator, sources, options)
            for label, options in get_searches(translator.config.model).items()
        }
        write_json(_get_measurements_path(run), [len(os.sched_getaffinity(0)), outputs])


def read_measurements(run: RunDirectory) -> Measurements | None:
    """None unless the run's current final model has been measured."""
    path = _get_measurements_path(run)
    if not (path.exists() and run.results_path.exists()):
        return None
    if path.stat().st_mtime < run.results_path.stat().st_mtime:
        return None
    core_count, records = json.loads(path.read_bytes())
    outputs = {label: SearchOutput(*record) for label, record in records.items()}
    return Measurements(core_count, outputs)


def measure_latencies(
    searches: Sequence[tuple[Translator, dict[str, Any]]], sources: list[str]
) -> list[float]:
    """Each search's median milliseconds per sentence. They alternate, so other load affects all."""

    def time_translation(line: str, translator: Translator, options: dict[str, Any]) -> float:
        start = time.perf_counter()
        translator.translate(line, segment=False, **options)
        return time.perf_counter() - start

    sample = sources[:: max(len(sources) // _TIMED_SENTENCE_COUNT, 1)]
    # The first call may include compilation.
    durations = [
        [min(time_translation(line, *search) for _ in range(2)) for search in searches]
        for line in sample
    ]
    return [1000 * statistics.median(x) for x in zip(*durations, strict=True)]


def _measure_search(
    translator: Translator, sources: list[str], options: dict[str, Any]
) -> SearchOutput:
    (latency_ms,) = measure_latencies([(translator, options)], sources)
    translations = translator.translate(sources, segment=False, **options)
    return SearchOutput(options["decoder"], translations, latency_ms)


def _get_measurements_path(run: RunDirectory) -> Path:
    return run.path / "comparison.json"


def _run_main(*arguments: str) -> None:
    if status := subprocess.run([*MAIN_COMMAND, *arguments]).returncode:
        sys.exit(status)
