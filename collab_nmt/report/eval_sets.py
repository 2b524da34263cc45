"""Groups runs by evaluation set, and translates a sample of each set with each run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from collab_nmt.errors import UserError
from collab_nmt.inference.trace import Iteration
from collab_nmt.inference.translator import Translator
from collab_nmt.report import latency
from collab_nmt.report.latency import DecodeMeasurement, Search
from collab_nmt.report.run_summary import EvalSet, RunSummary

log = logging.getLogger(__name__)


@dataclass
class RunGroup:
    """The runs that share an evaluation set. Runs are compared only within a group."""

    eval_set: EvalSet
    runs: list[RunSummary]
    sample_indices: list[int]
    """The sentences that are translated for the report."""
    measurements: dict[RunSummary, dict[Search, DecodeMeasurement]] = field(default_factory=dict)
    traces: dict[RunSummary, list[Iteration]] = field(default_factory=dict)

    @property
    def sample_sources(self) -> list[str]:
        return [self.eval_set.sources[index] for index in self.sample_indices]

    @property
    def traced_source(self) -> str:
        """The sampled source sentence of median length."""
        return sorted(self.sample_sources, key=len)[len(self.sample_indices) // 2]

    def find_ar_run(self, run: RunSummary) -> RunSummary | None:
        """`run` if it has an AR decoder, or else the first run with one that has translated."""
        candidates = (run, *self.measurements)
        return next((candidate for candidate in candidates if candidate.config.model.ar), None)

    def get_translations(self, run: RunSummary, decoder: str) -> dict[int, str]:
        """The default search's translations, by sentence index.

        They cover the whole set if the run stored them, or else the sample if it was translated.
        """
        if self.eval_set in run.test_sets and decoder in run.stored_translations:
            return dict(enumerate(run.stored_translations[decoder][run.test_sets[self.eval_set]]))
        if run not in self.measurements:
            return {}
        measurement = self.measurements[run][latency.get_default_search(run.config, decoder)]
        return dict(zip(self.sample_indices, measurement.translations, strict=True))


def group_by_eval_set(runs: Sequence[RunSummary], sample_size: int) -> list[RunGroup]:
    """One group for each test set, and for the validation set of each run without a test set.

    A group contains every run that has its set, so a run can be in two groups.
    """
    eval_sets = dict.fromkeys(x for run in runs for x in run.test_sets or [run.valid_set])
    return [
        RunGroup(
            eval_set,
            [run for run in runs if eval_set in (*run.test_sets, run.valid_set)],
            latency.select_evenly_spaced(len(eval_set.sources), sample_size),
        )
        for eval_set in eval_sets
        if eval_set
    ]


def translate_samples(run: RunSummary, groups: Sequence[RunGroup]) -> None:
    """Adds the measurements and traces of `run` to its groups. A `UserError` becomes a note."""
    run_groups = [group for group in groups if run in group.runs and group.sample_indices]
    if not run_groups:
        return
    try:
        translator = Translator.load(run.directory.path, "float32")
        translator.warn = log.debug  # Its line numbers would refer to a call, not to the set.
        for group in run_groups:
            _translate_sample(translator, run, group)
    except UserError as error:
        log.warning("%s cannot translate: %s", run.name, error)
        reason = str(error).replace(str(run.directory.path), run.name)
        run.notes.append(f"It could not translate: {reason}")


def _translate_sample(translator: Translator, run: RunSummary, group: RunGroup) -> None:
    sources, searches = group.sample_sources, latency.list_searches(run.config)
    rescorer = None
    if latency.has_single_pass_decoder(run.config) and (ar_run := group.find_ar_run(run)):
        rescorer = (
            translator if ar_run is run else Translator.load(ar_run.directory.path, "float32")
        )
        searches.append(latency.RESCORED_SEARCH)
    description = f"{run.name}, {len(sources)} {group.eval_set.split} sentences"
    measurements = {}
    for index, search in enumerate(searches):
        log.info("%s, search %d of %d: %s", description, index + 1, len(searches), search)
        measurements[search] = latency.measure_decoding(translator, sources, search, rescorer)
    group.measurements[run] = measurements
    if latency.has_iterative_decoder(run.config):
        group.traces[run] = translator.trace(group.traced_source, segment=False)
