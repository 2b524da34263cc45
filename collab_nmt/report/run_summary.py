"""Reads the config, results, metrics and held-out text of runs, without loading a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from collab_nmt.config import Config
from collab_nmt.config.overrides import flatten_config
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import read_lines
from collab_nmt.errors import UserError
from collab_nmt.evaluate.metrics import make_chrf_metric
from collab_nmt.evaluate.summary import SYNTHETIC_NOTICE
from collab_nmt.filesystem import PathLike, get_absolute_path, to_path
from collab_nmt.store.run_directory import RunDirectory


@dataclass(frozen=True)
class EvalSet:
    """A validation or test set. Equality compares the text and ignores `name`."""

    split: str
    languages: tuple[str, str]
    sources: tuple[str, ...]
    reference_sets: tuple[tuple[str, ...], ...]
    """Each is a complete reference translation of `sources`."""
    name: str = field(compare=False)

    def select_lines(self, name: str, lines: slice) -> EvalSet:
        reference_sets = tuple(references[lines] for references in self.reference_sets)
        return EvalSet(self.split, self.languages, self.sources[lines], reference_sets, name)

    def select_references(self, indices: Sequence[int]) -> list[list[str]]:
        """The lines at `indices` of each reference set."""
        return [[references[index] for index in indices] for references in self.reference_sets]


@dataclass(eq=False)
class RunSummary:
    """The stored data of one run. It is hashed by identity."""

    index: int
    """The run's position on the command line, which selects its color."""
    name: str
    directory: RunDirectory
    config: Config
    results: dict[str, Any]
    metrics: list[dict[str, Any]]
    valid_set: EvalSet | None
    test_set: EvalSet | None
    stored_translations: dict[str, list[str]] = field(default_factory=dict)
    """The test set translations that training wrote, by decoder."""
    notes: list[str] = field(default_factory=list)
    """Caveats that the page shows with the run's scores."""
    test_parts: dict[str, slice] = field(default_factory=dict)
    """If `test_set` joins several corpora, the lines of each."""

    @cached_property
    def test_sets(self) -> dict[EvalSet, slice]:
        """Each test corpus, and its lines in `test_set`."""
        if not self.test_set:
            return {}
        parts = self.test_parts or {self.test_set.name: slice(None)}
        return {self.test_set.select_lines(name, part): part for name, part in parts.items()}


def read_run_summaries(run_directories: Sequence[PathLike]) -> list[RunSummary]:
    """One summary for each distinct directory."""
    paths = list(dict.fromkeys(get_absolute_path(to_path(path)) for path in run_directories))
    runs = [
        _read_run_summary(index, _get_unique_suffix(path, paths), RunDirectory(path))
        for index, path in enumerate(paths)
    ]
    # Runs with the same test text must be compared, even if only some have stored its parts.
    parts_by_set = {run.test_set: run.test_parts for run in runs if run.test_parts}
    for run in runs:
        run.test_parts = parts_by_set.get(run.test_set, {})
    return runs


def make_settings_table(runs: Sequence[RunSummary]) -> dict[str, list[Any]]:
    """Maps each config key to its value in each run."""
    settings = [{"method": run.config.method} | flatten_config(run.config) for run in runs]
    return {key: [run_settings[key] for run_settings in settings] for key in settings[0]}


def _get_unique_suffix(path: Path, paths: Sequence[Path]) -> str:
    """The fewest trailing components that distinguish `path` from the others in `paths`."""
    for part_count in range(1, len(path.parts)):
        suffix = path.parts[-part_count:]
        if sum(other.parts[-part_count:] == suffix for other in paths) == 1:
            return "/".join(suffix)
    return str(path)


def _read_run_summary(index: int, name: str, directory: RunDirectory) -> RunSummary:
    config = directory.read_config()
    results, metrics = directory.read_results(), directory.read_metrics()
    valid_name, test_name = config.data.valid or "drawn from the training data", config.data.test
    valid_set = _read_eval_set(directory, config, "valid", valid_name)
    test_set = _read_eval_set(directory, config, "test", test_name) if test_name else None
    run = RunSummary(index, name, directory, config, results, metrics, valid_set, test_set)
    run.test_parts = PreparedDataset(directory.data_directory).read_test_parts()
    run.stored_translations = dict(_iter_stored_translations(run))
    run.notes = list(_iter_notes(run))
    return run


def _read_eval_set(
    directory: RunDirectory, config: Config, split: str, name: str
) -> EvalSet | None:
    try:
        texts = PreparedDataset(directory.data_directory).read_split(split)
    except UserError:
        return None
    sources, *reference_sets = map(tuple, texts)
    return EvalSet(split, config.data.languages, sources, tuple(reference_sets), name)


def _iter_stored_translations(run: RunSummary) -> Iterator[tuple[str, list[str]]]:
    """Skips a file whose chrF differs from results.json. Unlike BLEU, chrF has no tokenizer."""
    if not (test_set := run.test_set):
        return
    chrf = make_chrf_metric()
    for decoder, scores in run.results.get("test", {}).items():
        path = run.directory.get_test_translations_path(decoder)
        hypotheses = list(read_lines(path)) if path.is_file() else []
        if len(hypotheses) != len(test_set.sources):
            continue
        score = chrf.corpus_score(hypotheses, test_set.reference_sets).score
        if math.isclose(score, scores["chrf"]):
            yield decoder, hypotheses


def _iter_notes(run: RunSummary) -> Iterator[str]:
    if run.config.data.is_synthetic:
        yield SYNTHETIC_NOTICE
    if run.directory.is_export():
        yield (
            "It is an export, which holds no training log and no text, so only its settings are "
            "shown. For the rest, report on the run that it came from."
        )
        return
    if not run.results:
        steps = run.directory.list_checkpoint_steps()
        checkpoint_note = f" Its latest checkpoint is of update {steps[-1]:,}." if steps else ""
        yield f"It is unfinished.{checkpoint_note}"
    if not (run.valid_set or run.test_set):
        yield "Its validation and test text is missing. The run's train command restores it."
    elif not run.test_set:
        yield "It has no test set, so it is scored on its validation set."
    elif stale_decoders := run.results.get("test", {}).keys() - run.stored_translations.keys():
        file_names = " and ".join(f"test.{decoder}.txt" for decoder in sorted(stale_decoders))
        yield f"Not used, because missing or changed since the run was scored: {file_names}."
    if non_finite_steps := [row["step"] for row in run.metrics if None in row.values()]:
        yield (
            f"{len(non_finite_steps):,} of its logged rows had values that were not finite, first "
            f"at update {non_finite_steps[0]:,}. The curves omit those values."
        )
