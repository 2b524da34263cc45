"""The second pass over the training text: tokenizes it on all cores, and filters its pairs."""

import enum
import itertools
import math
import os
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from tqdm import tqdm

from collab_nmt.config import Config
from collab_nmt.data.indexed_dataset import (
    SIDES,
    FlatSequences,
    TokenArray,
    flatten_sequences,
    get_token_dtype,
)
from collab_nmt.data.placeholders import Lexicon, make_placeholder_pairs
from collab_nmt.data.sampling import compute_source_hash, is_untranslated
from collab_nmt.data.text_io import Pair
from collab_nmt.sequences import BACK_TRANSLATION_TAG, REVERSE_TAG
from collab_nmt.text.tokenizer import Tokenizer

SOURCE_HASHES_FILE = "source.keys"
_CHUNK_SIZE = 5000
_RATIO_SAMPLE_SIZE = 10_000

type Example = tuple[list[int], list[int]]
"""The source and the target tokens, without EOS."""
type FilterResults = UInt8[np.ndarray, " pairs"]


class FilterResult(enum.IntEnum):
    """Why a pair is dropped, in order of precedence."""

    EMPTY = 0
    IN_VALIDATION_SET = 1
    UNTRANSLATED = 2
    TOO_LONG = 3
    RATIO_EXCEEDED = 4
    KEPT = 5

    @property
    def manifest_key(self) -> str:
        return ("empty", "valid", "untranslated", "long", "mismatched", "kept")[self]


class TrainingCorpus(NamedTuple):
    pairs: Iterable[Pair]
    weight: float = 1.0
    is_back_translated: bool = False


class _FilteredChunk(NamedTuple):
    results: FilterResults
    sides: list[FlatSequences]
    hashes: bytes


class PairFilter(NamedTuple):
    config: Config
    tokenizer: Tokenizer
    valid_hashes: Collection[bytes]
    """Of the sampled validation sources."""
    held_out_hashes: Collection[bytes]
    """Of all validation and test text, which no mirrored or back-translated pair may have."""
    median_ratio: float
    lexicon: Lexicon

    def filter_chunk(self, corpus: TrainingCorpus, pairs: Sequence[Pair]) -> _FilteredChunk:
        """The tokens of the kept pairs, and of the examples that are derived from them."""
        is_mirrored = self.config.data.bidirectional and not corpus.is_back_translated
        hashes = [compute_source_hash(source) for source, _ in pairs]
        is_held_out = [x in self.valid_hashes for x in hashes]
        if is_mirrored or corpus.is_back_translated:
            is_held_out = [
                any(compute_source_hash(text) in self.held_out_hashes for text in pair)
                for pair in pairs
            ]
        examples = _tokenize_pairs(pairs, self.tokenizer)
        results = self._classify_pairs(pairs, examples, is_held_out)
        is_kept = (results == FilterResult.KEPT).tolist()
        examples = list(itertools.compress(examples, is_kept))
        kept_pairs, share = itertools.compress(pairs, is_kept), self.config.data.placeholder_share
        copies = list(make_placeholder_pairs(kept_pairs, self.lexicon, share)) if share else []
        examples += _tokenize_pairs(copies, self.tokenizer)
        if corpus.is_back_translated:
            examples = [([BACK_TRANSLATION_TAG, *source], target) for source, target in examples]
        if is_mirrored:
            examples += [([REVERSE_TAG, *target], source) for source, target in examples]
        max_length = self.config.model.max_length
        examples = [x for x in examples if len(x[0]) < max_length > len(x[1])]
        if corpus.weight != 1:
            examples = _repeat_examples(examples, corpus.weight)
        sides = [flatten_sequences([example[side] for example in examples]) for side in range(2)]
        hashes = list(itertools.compress(hashes, is_kept))
        if is_mirrored:
            hashes += [compute_source_hash(x) for _, x in itertools.compress(pairs, is_kept)]
        return _FilteredChunk(results, sides, b"".join(hashes))

    def _classify_pairs(
        self, pairs: Sequence[Pair], examples: Sequence[Example], is_held_out: list[bool]
    ) -> FilterResults:
        config, lengths = self.config, _get_lengths(examples)
        shorter, longer = np.sort(lengths * [[self.median_ratio], [1.0]], axis=0)
        is_copy = [config.data.filter_copies and is_untranslated(*pair) for pair in pairs]
        conditions = {
            FilterResult.EMPTY: lengths.min(axis=0) == 1,
            FilterResult.IN_VALIDATION_SET: np.array(is_held_out),
            FilterResult.UNTRANSLATED: np.array(is_copy),
            FilterResult.TOO_LONG: lengths.max(axis=0) > config.model.max_length,
            FilterResult.RATIO_EXCEEDED: longer > (config.data.max_ratio or np.inf) * shorter,
        }
        results = np.select(list(conditions.values()), list(conditions), FilterResult.KEPT)
        return results.astype(np.uint8)


def measure_length_ratio(pairs: Sequence[Pair], tokenizer: Tokenizer) -> float:
    """The median of target length over source length, in tokens with EOS."""
    sample = pairs[:: len(pairs) // _RATIO_SAMPLE_SIZE + 1]
    source_lengths, target_lengths = _get_lengths(_tokenize_pairs(sample, tokenizer))
    return float(np.median(target_lengths / source_lengths))


def write_arrays(
    corpora: Iterable[TrainingCorpus], pair_count: int, pair_filter: PairFilter, directory: Path
) -> FilterResults:
    """Writes the examples' tokens and source hashes, and returns the result for every pair."""
    dtype = get_token_dtype(len(pair_filter.tokenizer))
    results, thread_count = [], os.process_cpu_count() or 1
    chunks = ((x, pairs) for x in corpora for pairs in itertools.batched(x.pairs, _CHUNK_SIZE))
    bar = tqdm(desc="Tokenizing", total=pair_count, unit=" pairs", disable=None, leave=False)
    with (
        bar,
        ThreadPoolExecutor(thread_count) as pool,  # SentencePiece releases the GIL.
        (directory / SOURCE_HASHES_FILE).open("wb") as hash_file,
    ):
        filtered = pool.map(
            lambda chunk: pair_filter.filter_chunk(*chunk), chunks, buffersize=thread_count + 1
        )
        for chunk in filtered:
            for name, side in zip(SIDES, chunk.sides, strict=True):
                TokenArray.append(directory / name, side, dtype)
            hash_file.write(chunk.hashes)
            results.append(chunk.results)
            bar.update(len(chunk.results))
    return np.concatenate(results)


def _tokenize_pairs(pairs: Sequence[Pair], tokenizer: Tokenizer) -> list[Example]:
    sides = (tokenizer.encode([pair[side] for pair in pairs], thread_count=1) for side in range(2))
    return list(zip(*sides, strict=True))


def _get_lengths(examples: Sequence[Example]) -> Int[np.ndarray, "2 pairs"]:
    """With EOS."""
    return 1 + np.array([list(map(len, side)) for side in zip(*examples, strict=True)])


def _repeat_examples(examples: Sequence[Example], weight: float) -> list[Example]:
    """A fraction of `weight` selects evenly spaced examples."""
    return [
        examples[int(index / weight)] for index in range(math.ceil(len(examples) * weight - 1e-6))
    ]
