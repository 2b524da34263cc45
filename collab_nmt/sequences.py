"""Special tokens, packed sequences and batches: what `data` produces and `model` consumes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

PAD = 0
UNK = 1
BOS = 2
EOS = 3
MASK = 4
NUM_SPECIAL_TOKENS = 5
# Tags start a source. They are byte tokens, which every vocabulary has and no text starts with.
REVERSE_TAG = NUM_SPECIAL_TOKENS + 0xFE
BACK_TRANSLATION_TAG = NUM_SPECIAL_TOKENS + 0xFF

type AnyArray = Any  # A NumPy array on the host, or a JAX array on a device.
type BigramCounts = Int[np.ndarray, "bigrams 3"]
"""Each row has a token, the token that follows it, and the count of that pair."""


class PackedSequences(NamedTuple):
    """Sentences concatenated into rows of equal length. Each sentence ends with EOS."""

    tokens: Int[AnyArray, "rows length"]
    segment_ids: Int[AnyArray, "rows length"]
    """The index of a token's sentence in its row, from 1. Padding has 0."""
    positions: Int[AnyArray, "rows length"]
    """A token's position in its sentence, from 0."""


class Shortlist(NamedTuple):
    """The target tokens that a search considers: the frequent ones, and each source token's."""

    frequent_tokens: Int[AnyArray, " frequent"]
    """Sorted, so the special tokens come first."""
    translations: Int[AnyArray, "vocab count"]
    """For each source token, tokens that are not frequent, then PAD."""


class Batch(NamedTuple):
    source: PackedSequences
    target: PackedSequences
    example_ids: Int[AnyArray, "rows sentences"]
    """Each sentence's index in the corpus. A row with fewer sentences is padded with -1."""
    fertility: Int[AnyArray, "rows source"] | None = None
    """The number of target tokens that are aligned to each source token."""


def pad_sequences(
    sentences: Sequence[Sequence[int]], row_count: int, length: int
) -> PackedSequences:
    """One sentence per row, with EOS appended. Rows after the last sentence are all padding."""
    tokens = np.zeros((row_count, length), np.int32)
    segment_ids = np.zeros_like(tokens)
    for row, sentence in enumerate(sentences):
        tokens[row, : len(sentence) + 1] = [*sentence, EOS]
        segment_ids[row, : len(sentence) + 1] = 1
    return PackedSequences(tokens, segment_ids, np.arange(length, dtype=np.int32) * segment_ids)
