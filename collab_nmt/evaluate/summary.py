"""Formats scores as text: the output of `evaluate`, and the test results of a run."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from collab_nmt.evaluate import analyses, comet, metrics
from collab_nmt.evaluate.conventions import compute_tokenized_bleu, describe_convention

log = logging.getLogger(__name__)

SYNTHETIC_NOTICE = "Its corpus is synthetic, so its scores say nothing about translation quality."


def iter_summary_lines(
    hypotheses: Sequence[str],
    reference_sets: Sequence[Sequence[str]],
    language: str = "",
    sources: Sequence[str] | None = None,
    baseline: Sequence[str] | None = None,
    convention: str | None = None,
    tokenize: str | None = None,
) -> Iterator[str]:
    """Yields the fastest metrics first. `sources` adds COMET, and `baseline` a significance test.

    The length buckets, the reference's repetition rate and COMET use `reference_sets[0]`.
    """
    references, *extra_references = reference_sets
    tokenize = tokenize or metrics.select_bleu_tokenizer(language, references)
    scores = metrics.compute_scores(hypotheses, references, language, tokenize, extra_references)
    yield metrics.format_scores(scores)
    chrf = metrics.make_chrf_metric(with_word_ngrams=True)
    chrf_score = chrf.corpus_score(hypotheses, reference_sets).score
    yield f"chrF++ {chrf_score:.2f} ({chrf.get_signature()})"
    if convention:
        bleu = compute_tokenized_bleu(
            hypotheses, references, convention, language, extra_references
        )
        yield f"Tokenised BLEU {bleu:.2f} ({describe_convention(convention)})"
    system_rate = analyses.compute_repetition_rate(hypotheses, language, tokenize)
    reference_rate = analyses.compute_repetition_rate(references, language, tokenize)
    yield f"Repeated tokens {system_rate:.2f}% (reference {reference_rate:.2f}%)"

    yield "\nReference tokens  Sentences    BLEU"
    buckets = analyses.compute_bleu_by_length(
        hypotheses, references, language, tokenize, extra_references
    )
    for bucket in buckets:
        yield f"{bucket.length_range:>16} {bucket.sentence_count:10} {bucket.bleu:7.2f}"

    if baseline is not None:
        yield "\nPaired bootstrap against the baseline"
        bootstrap_results = analyses.run_paired_bootstrap(
            hypotheses, baseline, references, language, tokenize, extra_references
        )
        for name, result in bootstrap_results.items():
            comparison = f"{name} {result.system_score:.2f} against {result.baseline_score:.2f}"
            yield f"{comparison}, p = {result.p_value:.4f} ({result.signature})"
    if sources is not None:
        log.info("Running COMET. Its first run downloads several gigabytes.")
        label = comet.MODEL + (", first reference" if extra_references else "")
        yield f"\nCOMET {comet.compute_comet(sources, hypotheses, references):.2f} ({label})"


def format_test_results(test_results: Mapping[str, Any]) -> Iterator[str]:
    """`test_results` is the "test" entry of results.json, which has each decoder's scores."""
    for decoder, scores in test_results.items():
        yield from (f"{decoder.upper()} test {line}" for line in _format_set_scores(scores))
        for name, set_scores in scores.get("sets", {}).items():
            label = f"{decoder.upper()} test on {' '.join(name.split())}:"
            yield from (f"{label} {line}" for line in _format_set_scores(set_scores))


def _format_set_scores(scores: Any) -> Iterator[str]:
    yield from metrics.format_scores(scores).splitlines()
    if "convention" in scores:
        bleu, convention = scores["tokenised_bleu"], describe_convention(scores["convention"])
        yield f"tokenised BLEU {bleu:.2f} ({convention})"
