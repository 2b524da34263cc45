"""Packs sentence pairs into rows, so that one batch shape serves a whole run."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

type Lengths = Int[np.ndarray, " pairs"]

_POOL_SIZE = 256  # Candidate examples per row. A larger pool packs more densely, and more slowly.
_UNAVAILABLE = 9  # The cost of a packed or padding example. Above 1, it fits no row.


class BatchShape(NamedTuple):
    row_count: int
    source_length: int
    target_length: int
    max_sentences: int
    """The maximum number of sentences in a row."""
    min_source_length: int = 1
    """The number of source positions that a shorter sentence reserves."""


def compute_batch_shape(
    source: Lengths, target: Lengths, tokens_per_batch: int, min_source_length: int = 1
) -> BatchShape:
    """The shortest rows that pack densely, with the corpus's source-to-target length ratio."""
    source = np.maximum(source, min_source_length)
    ratio = source.mean() / target.mean()
    required_length = max(target.max(), 0.95 * source.max() / ratio, 4 * target.mean())
    # Powers of two, and three times those, split evenly over the usual numbers of devices.
    row_counts = [factor << power for factor in (1, 3) for power in range(32)]
    min_length = _round_up_to_even(required_length)
    row_count = max((n for n in row_counts if n * min_length <= tokens_per_batch), default=1)
    target_length = max(tokens_per_batch // row_count // 2 * 2, int(target.max()))
    source_length = _round_up_to_even(max(source.max(), target_length * ratio - 1))
    max_sentences = min(source_length // source.min(), target_length // target.min())
    return BatchShape(
        row_count, source_length, target_length, int(max_sentences), min_source_length
    )


def pack_examples(
    source: Lengths, target: Lengths, shape: BatchShape
) -> Int[np.ndarray, "rows sentences"]:
    """Best-fit bin packing. Returns each row's example indices, padded with -1.

    A row starts with its pool's longest example. It then takes the example that leaves the least
    capacity, most evenly on both sides, until none fits. Each step is vectorized over the pools.
    """
    source = np.maximum(source, shape.min_source_length)
    pool_count = -(-len(source) // _POOL_SIZE)
    pool_size = -(-len(source) // pool_count)
    # [side, pool, example]: the fraction of a row that an example occupies.
    cost = np.full((2, pool_size * pool_count), _UNAVAILABLE, np.float32)
    cost[:, : len(source)] = source / shape.source_length, target / shape.target_length
    cost = np.ascontiguousarray(cost.reshape(2, pool_size, pool_count).transpose(0, 2, 1))

    packed = np.full((pool_count, pool_size, shape.max_sentences), -1, np.int32)
    pool = np.arange(pool_count)
    capacity = np.zeros((2, pool_count, 1), np.float32)
    row, column = np.full(pool_count, -1), np.zeros(pool_count, int)
    for _ in range(pool_size):
        remaining = capacity - cost
        min_remaining, max_remaining = np.minimum(*remaining), np.maximum(*remaining)
        fits = min_remaining > -1e-5
        selected = np.where(fits, 2 * max_remaining - min_remaining, np.inf).argmin(axis=1)
        is_full = ~fits[pool, selected]
        max_cost = np.maximum(*cost[:, is_full])
        selected[is_full] = np.where(max_cost <= 1, max_cost, -1).argmax(axis=1)
        capacity[:, is_full], row[is_full], column[is_full] = 1, row[is_full] + 1, 0

        is_example = cost[0, pool, selected] <= 1
        packed[pool, row, column] = np.where(is_example, selected * pool_count + pool, -1)
        capacity[:, :, 0] -= cost[:, pool, selected]
        cost[:, pool, selected] = _UNAVAILABLE
        column += 1
    return packed[packed[:, :, 0] >= 0]


def _round_up_to_even(length: float) -> int:
    return 2 * math.ceil(length / 2)
