"""Scores the systems of a `RunGroup`, on the sentences that all of them have translated."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collab_nmt.evaluate import analyses, metrics
from collab_nmt.report.eval_sets import RunGroup
from collab_nmt.report.latency import Search, get_default_search, select_evenly_spaced
from collab_nmt.report.run_summary import RunSummary

# Resamples of fewer sentences vary so little that any difference would be significant.
MIN_BOOTSTRAP_SENTENCES = 30
_EXAMPLE_COUNT = 5

type ReferenceSets = Sequence[Sequence[str]]


class System(NamedTuple):
    """One decoder of one run, with the run's default search."""

    run: RunSummary
    search: Search
    translations: list[str]
    scores: metrics.Scores
    repetition_rate: float
    length_buckets: list[analyses.LengthBucket]


class Comparison(NamedTuple):
    system: System
    baseline: System
    bootstrap_results: dict[str, analyses.BootstrapResult]
    """By metric name."""


class SearchResult(NamedTuple):
    """The quality and the latency of one search on the sample."""

    run: RunSummary
    search: Search
    bleu: float
    repetition_rate: float
    latency_ms: float


class Example(NamedTuple):
    line_number: int
    source: str
    references: list[str]
    translations: list[str]
    """One for each system."""


class EvalResults(NamedTuple):
    group: RunGroup
    sentence_count: int
    """The number of sentences that the systems are scored on."""
    systems: list[System]
    reference_repetition_rate: float
    """That of the first reference set."""
    comparisons: list[Comparison]
    search_results: list[SearchResult]
    examples: list[Example]

    @property
    def speed_baseline(self) -> SearchResult:
        """The default AR search of the first run that has one, or else the first search."""
        defaults = (
            x
            for x in self.search_results
            if x.search.decoder == "ar" and x.search == get_default_search(x.run.config, "ar")
        )
        return next(defaults, self.search_results[0])


def evaluate_group(group: RunGroup) -> EvalResults:
    eval_set, language = group.eval_set, group.eval_set.languages[1]
    translations = {
        (run, get_default_search(run.config, decoder)): lines
        for run in group.runs
        for decoder in run.config.model.decoders
        if (lines := group.get_translations(run, decoder))
    }
    # Each system has the whole set or the sample, so the smallest is their intersection.
    indices = min((list(lines) for lines in translations.values()), key=len, default=[])
    reference_sets = eval_set.select_references(indices)
    systems = [
        _score_system(run, search, [lines[index] for index in indices], reference_sets, language)
        for (run, search), lines in translations.items()
    ]
    comparisons = [
        _compare_systems(system, baseline, reference_sets, language)
        for system, baseline in iter_system_pairs(systems)
        if len(indices) >= MIN_BOOTSTRAP_SENTENCES
    ]
    examples = [
        Example(
            line_number=indices[row] + 1,
            source=eval_set.sources[indices[row]],
            references=[references[row] for references in reference_sets],
            translations=[system.translations[row] for system in systems],
        )
        for row in select_evenly_spaced(len(indices), _EXAMPLE_COUNT)
    ]
    return EvalResults(
        group=group,
        sentence_count=len(indices),
        systems=systems,
        reference_repetition_rate=analyses.compute_repetition_rate(reference_sets[0], language),
        comparisons=comparisons,
        search_results=list(_iter_search_results(group)),
        examples=examples,
    )


def iter_system_pairs(systems: Sequence[System]) -> Iterator[tuple[System, System]]:
    """The (system, baseline) pairs to test for significance.

    The baselines of a system are the first system with the same decoder, and its run's AR decoder.
    If it has neither, the baseline is the first system.
    """
    for index, system in enumerate(systems[1:], 1):
        earlier = systems[:index]
        same_decoder = [other for other in earlier if other.search.decoder == system.search.decoder]
        same_run = [other for other in earlier if other.run is system.run]
        for baseline in same_decoder[:1] + same_run or systems[:1]:
            yield system, baseline


def _score_system(
    run: RunSummary,
    search: Search,
    hypotheses: list[str],
    reference_sets: ReferenceSets,
    language: str,
) -> System:
    references, *extra_references = reference_sets
    scores = metrics.compute_scores(
        hypotheses, references, language, extra_references=extra_references
    )
    length_buckets = analyses.compute_bleu_by_length(
        hypotheses, references, language, extra_references=extra_references
    )
    repetition_rate = analyses.compute_repetition_rate(hypotheses, language)
    return System(run, search, hypotheses, scores, repetition_rate, length_buckets)


def _compare_systems(
    system: System, baseline: System, reference_sets: ReferenceSets, language: str
) -> Comparison:
    references, *extra_references = reference_sets
    bootstrap_results = analyses.run_paired_bootstrap(
        system.translations,
        baseline.translations,
        references,
        language,
        extra_references=extra_references,
    )
    return Comparison(system, baseline, bootstrap_results)


def _iter_search_results(group: RunGroup) -> Iterator[SearchResult]:
    language = group.eval_set.languages[1]
    reference_sets = group.eval_set.select_references(group.sample_indices)
    metric = metrics.make_bleu_metric(language, reference_sets[0])
    for run in group.runs:
        for search, (hypotheses, latency_ms) in group.measurements.get(run, {}).items():
            bleu = metric.corpus_score(hypotheses, reference_sets).score
            repetition_rate = analyses.compute_repetition_rate(hypotheses, language)
            yield SearchResult(run, search, bleu, repetition_rate, latency_ms)
