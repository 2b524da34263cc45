"""An infinite batch iterator: a pure function of the dataset, the seed and an iterator state."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from collab_nmt.data.indexed_dataset import IndexedDataset, TokenArray
from collab_nmt.data.packing import BatchShape, pack_examples
from collab_nmt.sequences import Batch, PackedSequences

type BatchIndices = Int[np.ndarray, "rows sentences"]

_BLOCK_SIZE = 32_768  # Examples packed at once, so that no step waits for a whole epoch.


class IteratorState(NamedTuple):
    """Where the next batch starts. Blocks are counted across epochs."""

    block: int = 0
    row: int = 0


def iter_batch_indices(
    dataset: IndexedDataset, shape: BatchShape, seed: int, state: IteratorState
) -> Iterator[tuple[BatchIndices, IteratorState]]:
    """Yields each batch's example ids and the next state. Batches span epochs, so all are full."""
    pending: BatchIndices = np.empty((0, shape.max_sentences), np.int32)
    row = state.row
    for block, rows in _iter_packed_blocks(dataset, shape, seed, state.block):
        while (end := row + shape.row_count - len(pending)) <= len(rows):
            example_ids = np.concatenate([pending, rows[row:end]])
            pending, row = pending[:0], end
            yield example_ids, IteratorState(block, row)
        pending, row = np.concatenate([pending, rows[row:]]), 0


def count_epoch_batches(dataset: IndexedDataset, shape: BatchShape) -> float:
    """The batches in one epoch, extrapolated from its first block."""
    _, rows = next(_iter_packed_blocks(dataset, shape, seed=0, first_block=0))
    return len(rows) / shape.row_count * len(dataset.source) / int((rows >= 0).sum())


def collate_batch(dataset: IndexedDataset, example_ids: BatchIndices, shape: BatchShape) -> Batch:
    """The batch whose rows hold the examples in `example_ids`."""
    source = _gather_sequences(dataset.source, example_ids, shape.source_length)
    target = _gather_sequences(dataset.target, example_ids, shape.target_length)
    if dataset.fertility is None:
        return Batch(source, target, example_ids)
    fertility = _gather_sequences(dataset.fertility, example_ids, shape.source_length)
    return Batch(source, target, example_ids, fertility.tokens)


def _iter_packed_blocks(
    dataset: IndexedDataset, shape: BatchShape, seed: int, first_block: int
) -> Iterator[tuple[int, BatchIndices]]:
    source, target = dataset.source, dataset.target
    blocks_per_epoch = -(-len(source) // _BLOCK_SIZE)
    for epoch in itertools.count(first_block // blocks_per_epoch):
        order = np.random.default_rng([seed, 0, epoch]).permutation(len(source))
        blocks = np.array_split(order, blocks_per_epoch)
        for block, ids in enumerate(blocks, epoch * blocks_per_epoch):
            if block >= first_block:
                packed = pack_examples(source.lengths[ids], target.lengths[ids], shape)
                rows = np.where(packed < 0, -1, ids[packed]).astype(np.int32)
                yield block, np.random.default_rng([seed, 1, block]).permutation(rows)


def _gather_sequences(
    token_array: TokenArray, example_ids: BatchIndices, length: int
) -> PackedSequences:
    lengths = np.where(example_ids < 0, 0, token_array.lengths[example_ids])
    start_columns = (np.cumsum(lengths, axis=1) - lengths).ravel()
    lengths = lengths.ravel()
    sentence_ids = np.repeat(np.arange(example_ids.size), lengths)
    positions = np.arange(len(sentence_ids)) - (np.cumsum(lengths) - lengths)[sentence_ids]
    row, segment = np.divmod(sentence_ids, example_ids.shape[1])

    arrays = np.zeros((3, len(example_ids), length), np.int32)
    tokens = token_array.tokens[token_array.starts[example_ids.ravel()][sentence_ids] + positions]
    arrays[:, row, start_columns[sentence_ids] + positions] = tokens, segment + 1, positions
    return PackedSequences(*arrays)
