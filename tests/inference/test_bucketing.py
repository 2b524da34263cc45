import subprocess
import sys
import threading

import pytest

from collab_nmt.inference.bucketing import (
    FINE_BUCKET_LENGTHS,
    BatchLimits,
    list_shapes,
    map_over_buckets,
)
from tests.support.runs import ROOT

LIMITS = BatchLimits(FINE_BUCKET_LENGTHS, max_length=200, max_rows=64, max_tokens=64 * 256)


def get_batch_shapes(required_lengths, **limits):
    """Each sentence's (row count, row length)."""

    def get_shape(indices, shape):
        return dict.fromkeys(indices, (shape.row_count, shape.row_length))

    return map_over_buckets(get_shape, required_lengths, LIMITS._replace(**limits))


@pytest.mark.parametrize(("device_count", "queue_size_factor"), [(1, 1), (3, 1), (1, 8), (3, 8)])
@pytest.mark.parametrize("sentence_count", [0, 1, 2, 13, 200, 1000])
def test_map_over_buckets_returns_ordered_results_from_few_shapes(
    sentence_count, device_count, queue_size_factor
):
    def run_batch(indices, shape):
        length = shape.row_length
        assert 0 < len(indices) <= shape.device_count * shape.queue_size
        assert shape.row_count in (1, 8, 64)
        assert queue_size_factor > 1 or shape in list_shapes(limits)
        assert length in (*FINE_BUCKET_LENGTHS[:16], 200)
        # Every seventh sentence overflows until it has the maximum length.
        return {index: (index, length) for index in indices if index % 7 or length == 200}

    required_lengths = [1 + index * 37 % 220 for index in range(sentence_count)]
    limits = LIMITS._replace(device_count=device_count, queue_size_factor=queue_size_factor)
    results = map_over_buckets(run_batch, required_lengths, limits)
    assert [index for index, _ in results] == list(range(sentence_count))
    assert all(length >= min(required_lengths[index], 200) for index, length in results)


def test_short_sentences_do_not_join_a_queue_of_long_ones():
    shapes = get_batch_shapes([40] * 100 + [10] * 100, queue_size_factor=8)
    assert shapes == [(64, 40)] * 100 + [(64, 12)] * 100


def test_last_sentence_of_a_long_input_needs_no_new_shape():
    assert set(get_batch_shapes([10] * 513)) == {(64, 12)}


def test_one_long_sentence_gets_a_small_batch():
    assert sorted(get_batch_shapes([200] + [10] * 71)) == [(8, 200)] * 8 + [(64, 12)] * 64


def test_sentences_shorter_than_all_buckets_get_full_batches():
    assert set(get_batch_shapes([3] * 128)) == {(64, 12)}


@pytest.mark.parametrize("sentence_count", [128, 300])
def test_threads_run_concurrently(sentence_count):
    barrier = threading.Barrier(2, timeout=60)

    def run_batch(indices, shape):
        barrier.wait()
        return {index: index for index in indices}

    limits = LIMITS._replace(thread_count=2, queue_size_factor=8)
    assert map_over_buckets(run_batch, [9] * sentence_count, limits) == list(range(sentence_count))


def test_map_over_buckets_works_after_the_main_thread_exits():
    code = """
import threading
from collab_nmt.inference.bucketing import FINE_BUCKET_LENGTHS, BatchLimits, map_over_buckets

def run_batch(indices, *_):
    return dict.fromkeys(indices, 1)

def run_after_main_thread():
    threading.main_thread().join()
    limits = BatchLimits(FINE_BUCKET_LENGTHS, 64, 32, 8192, thread_count=2)
    print(sum(map_over_buckets(run_batch, [9] * 128, limits)))

threading.Thread(target=run_after_main_thread).start()
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "128\n"
