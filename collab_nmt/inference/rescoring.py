"""Ranks one model's candidates with another model's AR decoder."""

import math
from typing import NamedTuple

from collab_nmt.config import DecodeConfig
from collab_nmt.decode.hypotheses import apply_length_penalty
from collab_nmt.inference.engine import Engine
from collab_nmt.text.tokenizer import Tokenizer


class Candidate(NamedTuple):
    text: str
    score: float
    """The length-normalized log-probability by which candidates are ranked."""


def rescore_candidates(
    engine: Engine,
    tokenizer: Tokenizer,
    sources: list[list[int]],
    candidate_lists: list[list[Candidate]],
    settings: DecodeConfig,
) -> list[list[Candidate]]:
    """Sorts each source's candidates by the AR scores of `engine`, best first.

    The candidates are text, so the two models' vocabularies may differ. A pair longer than
    `engine.max_length` scores -inf.
    """
    encoded = zip(sources, candidate_lists, strict=True)
    repeated_sources = [source for source, candidates in encoded for _ in candidates]
    targets = tokenizer.encode([x.text for candidates in candidate_lists for x in candidates])
    log_probs = engine.score(repeated_sources, targets, settings.batch_size)
    scores = (
        -math.inf
        if math.isnan(log_prob)
        else apply_length_penalty(log_prob, len(target) + 1, settings.length_penalty)
        for log_prob, target in zip(log_probs, targets, strict=True)
    )
    return [
        sorted((x._replace(score=next(scores)) for x in candidates), key=lambda x: -x.score)
        for candidates in candidate_lists
    ]
