"""DCMCL's analyses of a system's output, and the significance test between two systems."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.significance import PairedTest

from collab_nmt.evaluate.metrics import make_bleu_metric, make_chrf_metric

_BUCKET_MAX_LENGTHS = (10, 20, 30, 40, 50)
_BUCKET_LABELS = ("1-10", "11-20", "21-30", "31-40", "41-50", "51+")


class LengthBucket(NamedTuple):
    length_range: str
    """The reference lengths in tokens, such as "11-20"."""
    sentence_count: int
    bleu: float


class BootstrapResult(NamedTuple):
    baseline_score: float
    system_score: float
    p_value: float
    signature: str


def compute_repetition_rate(
    lines: Sequence[str], language: str, tokenize: str | None = None
) -> float:
    """DCMCL's Table XI: the percentage of tokens that equal the previous token."""
    sentences = _split_into_tokens(lines, make_bleu_metric(language, lines, tokenize))
    repeat_count = sum(a == b for tokens in sentences for a, b in itertools.pairwise(tokens))
    return 100 * repeat_count / max(sum(map(len, sentences)), 1)


def compute_bleu_by_length(
    hypotheses: Sequence[str],
    references: Sequence[str],
    language: str,
    tokenize: str | None = None,
    extra_references: Sequence[Sequence[str]] = (),
) -> list[LengthBucket]:
    """DCMCL's Figures 4 and 5: BLEU by the length of `references`. Empty buckets are omitted."""
    metric = make_bleu_metric(language, references, tokenize)
    lengths = map(len, _split_into_tokens(references, metric))
    bucket_indices = [bisect.bisect_left(_BUCKET_MAX_LENGTHS, length) for length in lengths]
    buckets = []
    for bucket_index in sorted(set(bucket_indices)):
        is_in_bucket = [index == bucket_index for index in bucket_indices]
        bucket_hypotheses, *reference_sets = (
            list(itertools.compress(lines, is_in_bucket))
            for lines in (hypotheses, references, *extra_references)
        )
        bleu = metric.corpus_score(bucket_hypotheses, reference_sets).score
        buckets.append(LengthBucket(_BUCKET_LABELS[bucket_index], len(bucket_hypotheses), bleu))
    return buckets


def run_paired_bootstrap(
    hypotheses: Sequence[str],
    baseline: Sequence[str],
    references: Sequence[str],
    language: str,
    tokenize: str | None = None,
    extra_references: Sequence[Sequence[str]] = (),
) -> dict[str, BootstrapResult]:
    """sacreBLEU's paired bootstrap test, with its default seed and 1,000 resamples, by metric."""
    systems = [("baseline", baseline), ("system", hypotheses)]
    metrics = {
        "BLEU": make_bleu_metric(language, references, tokenize),
        "chrF++": make_chrf_metric(with_word_ngrams=True),
    }
    reference_sets = [references, *extra_references]
    signatures, scores = PairedTest(systems, metrics, reference_sets, test_type="bs")()
    results = {}
    for name, (key, signature) in zip(metrics, signatures.items(), strict=True):
        baseline_result, system_result = cast(list[Any], scores[key])
        baseline_score, system_score = baseline_result.score, system_result.score
        # sacreBLEU counts the resamples whose difference exceeds the observed one. For identical
        # outputs there are none, so it would report the smallest p-value.
        p_value = 1.0 if baseline_score == system_score else system_result.p_value
        results[name] = BootstrapResult(baseline_score, system_score, p_value, str(signature))
    return results


def _split_into_tokens(lines: Sequence[str], metric: BLEU) -> list[list[str]]:
    return [metric.tokenizer(line).split() for line in lines]
