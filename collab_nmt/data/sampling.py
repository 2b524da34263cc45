"""The first pass over the training text: a sample for the vocabulary, and a validation set."""

import hashlib
import heapq
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt64
from tqdm import tqdm

from collab_nmt.data.text_io import Pair
from collab_nmt.errors import UserError
from collab_nmt.text.tokenizer import normalize_text

MAX_SAMPLE_SIZE = 500_000
MAX_VALID_SIZE = 1000
_VALID_DIVISOR = 20  # The validation set takes at most 1/20 of the distinct sources.
_MAX_CHARACTERS = 2000  # Longer text is excluded from tokenizer training and validation.
_MAX_NAME_WORDS = 3
# About one word of a script without spaces: kana and Han, or Thai, Lao, Burmese and Khmer.
_UNSPACED_WORD = re.compile("[\u3040-\u9fff]{1,2}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{1,5}")

type SourceHashes = UInt64[np.ndarray, " sources"]
"""Sorted values of `compute_source_hash`, as little-endian integers."""

NO_SOURCE_HASHES: SourceHashes = np.zeros(0, "<u8")


class CorpusSample(NamedTuple):
    pair_count: int
    tokenizer_pairs: list[Pair]
    valid: dict[bytes, Pair]
    """By `compute_source_hash`. No pair with one of these hashes may be trained on."""


def compute_source_hash(source: str) -> bytes:
    """Eight bytes, the same for sentences that differ only in letter case or spacing."""
    normalized = " ".join(normalize_text(source).casefold().split())
    return hashlib.blake2b(normalized.encode(), digest_size=8).digest()


def is_untranslated(source: str, target: str) -> bool:
    """Whether `target` is a copy of `source`, and has too many words to be a name or a number."""
    if source.strip() != target.strip():
        return False
    words = _UNSPACED_WORD.sub(r" \g<0> ", source).split()
    return sum(any(map(str.isalpha, word)) for word in words) > _MAX_NAME_WORDS


def sample_corpus(
    pairs: Iterable[Pair],
    sample_valid: bool,
    parent_hashes: SourceHashes = NO_SOURCE_HASHES,
    filter_copies: bool = False,
) -> CorpusSample:
    """Samples tokenizer training pairs and a validation set, deterministically in bounded memory.

    The validation set is the sources with the lowest hashes, each with its first translation. That
    is a uniform sample of the distinct sources, however the corpus is sorted or repeated. Sources
    in `parent_hashes`, which a fine-tuned model's parent was trained on, are excluded.
    """
    rng = np.random.default_rng(0)
    pair_count = usable_count = 0
    reservoir: list[Pair] = []
    candidates: dict[bytes, Pair] = {}
    progress = tqdm(pairs, "Reading", unit=" pairs", disable=None, leave=False)
    for batch in itertools.batched(progress, 50_000):
        pair_count += len(batch)
        chunk = [pair for pair in batch if _is_usable(*pair)]
        if filter_copies:
            chunk = [pair for pair in chunk if not is_untranslated(*pair)]
        free_count = MAX_SAMPLE_SIZE - len(reservoir)
        reservoir += chunk[:free_count]
        indices = rng.integers(usable_count + 1 + np.arange(len(chunk)))  # Reservoir sampling.
        for index in free_count + np.flatnonzero(indices[free_count:] < MAX_SAMPLE_SIZE):
            reservoir[indices[index]] = chunk[index]
        usable_count += len(chunk)
        if sample_valid:
            by_hash = {compute_source_hash(pair[0]): pair for pair in reversed(chunk)}
            is_new = ~_is_in_sorted(by_hash, parent_hashes)
            candidates = dict(itertools.compress(by_hash.items(), is_new)) | candidates
            candidates = dict(heapq.nsmallest(MAX_VALID_SIZE * _VALID_DIVISOR, candidates.items()))
    if not usable_count:
        qualifier = ", other than untranslated copies (data.filter_copies)" * filter_copies
        raise UserError(f"data.train has no pair with a sentence on both sides{qualifier}.")
    if not sample_valid:
        return CorpusSample(pair_count, reservoir, {})
    if len(candidates) < 2 and len(parent_hashes):
        raise UserError(
            "the parent model was trained on the sources of data.train, so no validation set can "
            "be sampled from it. Set data.valid, for example to the parent's: PARENT/data/valid"
        )
    if len(candidates) < 2:
        raise UserError("data.train has one distinct source, too few to split. Set data.valid.")
    valid = dict(list(candidates.items())[: max(1, len(candidates) // _VALID_DIVISOR)])
    reservoir = [pair for pair in reservoir if compute_source_hash(pair[0]) not in valid]
    return CorpusSample(pair_count, reservoir, valid)


def _is_in_sorted(
    hashes: Iterable[bytes], sorted_hashes: SourceHashes
) -> Bool[np.ndarray, " hashes"]:
    values = np.frombuffer(b"".join(hashes), "<u8")
    return np.searchsorted(sorted_hashes, values) < np.searchsorted(sorted_hashes, values, "right")


def _is_usable(source: str, target: str) -> bool:
    return 0 < len(source.strip()) <= _MAX_CHARACTERS and 0 < len(target.strip()) <= _MAX_CHARACTERS
