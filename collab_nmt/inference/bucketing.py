"""Groups sentences by length into a few fixed batch shapes, to limit recompilation."""

import bisect
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

type RunBatch[Result] = Callable[[list[int], SearchShape], Mapping[int, Result]]
"""(sentence indices, shape) -> results by sentence index"""

FINE_BUCKET_LENGTHS = (
    *(12, 14, 16, 18, 20, 24, 28),
    *(n << power for power in range(3, 9) for n in (4, 5, 6)),
)
"""Row lengths for searches on a CPU, where padding is expensive."""
COARSE_BUCKET_LENGTHS = tuple(32 << power for power in range(7))
"""Row lengths for single forward passes and accelerators, where padding is cheap."""
FIXED_BUCKET_LENGTHS = tuple(n << power for power in range(9) for n in (12, 16))
"""Row lengths for searches on a CPU that are all compiled in advance."""

# With fewer batches than this, some extra padding costs less than compiling another shape.
_MIN_BATCHES_FOR_TIGHT_BUCKETS = 64
_MIN_BATCHES_TO_PAD_LAST = 8
_MIN_QUEUED_LENGTH_FRACTION = 0.6
_MIN_SMALL_BATCH_ROWS = 8


class SearchShape(NamedTuple):
    device_count: int
    row_count: int
    """The sentences that each device searches at one time."""
    queue_size: int
    """The sentences that each device is given, including padding. At least `row_count`."""
    row_length: int


class BatchLimits(NamedTuple):
    bucket_lengths: Sequence[int]
    max_length: int
    max_rows: int
    """For each device and thread, as is `max_tokens`."""
    max_tokens: int
    """Of the row count times the row length."""
    device_count: int = 1
    thread_count: int = 1
    queue_size_factor: int = 1
    """Above 1, the search gives the row of a finished sentence to a waiting one."""


def get_bucket_length(required_length: int, bucket_lengths: Sequence[int], max_length: int) -> int:
    """The shortest bucket length of at least `required_length`, capped at `max_length`."""
    return min([max_length, *(length for length in bucket_lengths if length >= required_length)])


def map_over_buckets[Result](
    run_batch: RunBatch[Result], required_lengths: Sequence[int], limits: BatchLimits
) -> list[Result]:
    """Calls `run_batch` until every sentence has a result, and returns the results in order.

    Sentence i gets a row length of at least `required_lengths[i]`, or of `limits.max_length`. If
    `run_batch` omits its result, it is retried with twice the row length.
    """
    # `ThreadPoolExecutor` rejects new tasks once the main thread has exited.
    thread_count = limits.thread_count if threading.main_thread().is_alive() else 1
    results: dict[int, Result] = {}
    pending = dict(enumerate(required_lengths))
    with ThreadPoolExecutor(thread_count) as pool:
        while pending:
            batches = list(_iter_batches(pending, limits))
            map_fn = pool.map if min(thread_count, len(batches)) > 1 else map
            for batch_results in map_fn(run_batch, *zip(*batches, strict=True)):
                results |= batch_results
            pending = {
                index: 2 * shape.row_length
                for indices, shape in batches
                for index in indices
                if index not in results
            }
    return [results[index] for index in range(len(required_lengths))]


def _iter_batches(
    required_lengths: Mapping[int, int], limits: BatchLimits
) -> Iterator[tuple[list[int], SearchShape]]:
    """The arguments of each `RunBatch` call, longest first."""
    get_length = required_lengths.__getitem__
    indices, row_length = sorted(required_lengths, key=get_length), 2 * limits.max_length
    batch_count = len(indices) / (limits.max_rows * limits.device_count)
    if batch_count <= limits.thread_count:  # No sentence has to wait for a row.
        limits = limits._replace(queue_size_factor=1)
    sentences_per_thread = math.ceil(len(indices) / limits.thread_count)

    def count_sentences(min_length: float) -> int:
        if row_length <= limits.bucket_lengths[0]:  # No shorter row exists.
            return len(indices)
        return len(indices) - bisect.bisect_left(indices, min_length, key=get_length)

    shape: SearchShape | None = None
    while indices:
        required_length = get_length(indices[-1])
        bucket_length = get_bucket_length(required_length, limits.bucket_lengths, limits.max_length)
        # Otherwise the previous row length is reused, unless this bucket is under 2/3 of it.
        if batch_count >= _MIN_BATCHES_FOR_TIGHT_BUCKETS or 3 * bucket_length < 2 * row_length:
            row_length = bucket_length
        # A long input's last sentences reuse the previous shape, which is already compiled.
        if (
            not shape
            or batch_count < _MIN_BATCHES_TO_PAD_LAST
            or len(indices) > shape.device_count * shape.row_count
        ):
            shape = select_shape(limits, row_length, len(indices), count_sentences(row_length // 2))
        # Any sentences fill the rows, but only those that need this row length join the queue.
        capacity = min(shape.device_count * shape.queue_size, sentences_per_thread)
        queued_count = min(count_sentences(row_length * _MIN_QUEUED_LENGTH_FRACTION), capacity)
        sentence_count = max(queued_count, shape.device_count * shape.row_count)
        yield indices[-sentence_count:][::-1], shape
        del indices[-sentence_count:]


def list_shapes(limits: BatchLimits) -> list[SearchShape]:
    """Every shape that `map_over_buckets` may use, if `limits` has no queue."""
    lengths = sorted(
        {min(x, limits.max_length) for x in (*limits.bucket_lengths, limits.max_length)}
    )
    counts = (1, 1), (2, 2), (sys.maxsize, 0), (sys.maxsize, sys.maxsize)
    return list(
        dict.fromkeys(select_shape(limits, length, *x) for length in lengths for x in counts)
    )


def select_shape(
    limits: BatchLimits, row_length: int, sentence_count: int, long_count: int
) -> SearchShape:
    """One of four shapes. `long_count` of the sentences fill at least half of `row_length`."""
    row_count, device_count = limits.max_rows, limits.device_count
    while row_count > 1 and row_count * row_length > limits.max_tokens:
        row_count //= 2
    small_row_count = min(max(row_count // 8, _MIN_SMALL_BATCH_ROWS), row_count)
    if sentence_count == 1:
        return SearchShape(1, 1, 1, row_length)
    if sentence_count <= small_row_count:
        return SearchShape(1, small_row_count, small_row_count, row_length)
    # A few long sentences get a small batch, so that few short ones are padded to their length.
    if long_count <= device_count * row_count // 2:
        return SearchShape(device_count, small_row_count, small_row_count, row_length)
    return SearchShape(device_count, row_count, row_count * limits.queue_size_factor, row_length)
