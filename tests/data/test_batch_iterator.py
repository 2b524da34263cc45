import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_nmt.config.recipes import load_recipe
from collab_nmt.data import batch_iterator
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.indexed_dataset import IndexedDataset, TokenArray, flatten_sequences
from collab_nmt.data.packing import compute_batch_shape, pack_examples
from collab_nmt.data.prepare import prepare_dataset
from collab_nmt.sequences import EOS
from tests.support import models

EXAMPLES = models.make_examples(101)


@given(
    lengths=st.lists(st.tuples(st.integers(2, 200), st.integers(2, 200)), min_size=1, max_size=40),
    repeat_count=st.sampled_from([1, 19]),
    tokens=st.integers(200, 9000),
)
def test_pack_examples_places_each_example_once_within_the_shape(lengths, repeat_count, tokens):
    source, target = np.array(lengths * repeat_count).T
    shape = compute_batch_shape(source, target, tokens)
    example_ids = pack_examples(source, target, shape)
    assert sorted(example_ids[example_ids >= 0]) == list(range(len(source)))
    assert (source[example_ids] * (example_ids >= 0)).sum(1).max() <= shape.source_length
    assert (target[example_ids] * (example_ids >= 0)).sum(1).max() <= shape.target_length
    assert 0.75 * tokens <= shape.row_count * shape.target_length <= tokens


def take_batches(dataset, shape, count, state=None):
    """The first `count` batches, each with the iterator state after it."""
    state = state or batch_iterator.IteratorState()
    indices = itertools.islice(batch_iterator.iter_batch_indices(dataset, shape, 0, state), count)
    return [(batch_iterator.collate_batch(dataset, ids, shape), after) for ids, after in indices]


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """`EXAMPLES` on disk. An epoch has three blocks."""
    monkeypatch.setattr(batch_iterator, "_BLOCK_SIZE", 40)
    terminators = {"source": EOS, "target": EOS, "fertility": 0}
    for index, (name, terminator) in enumerate(terminators.items()):
        sequences = flatten_sequences([example[index] for example in EXAMPLES], terminator)
        TokenArray.append(tmp_path / name, sequences, "<u2")
    return IndexedDataset.load(tmp_path, "<u2")


@pytest.fixture
def shape(dataset):
    shape = compute_batch_shape(dataset.source.lengths, dataset.target.lengths, 88)
    return shape._replace(source_length=shape.target_length)


def test_iterator_yields_a_new_permutation_each_epoch(dataset, shape):
    batches = take_batches(dataset, shape, 20)
    order = [n for batch, _ in batches for n in batch.example_ids.ravel() if n >= 0]
    assert sorted(order[:101]) == sorted(order[101:202]) == list(range(101))
    assert order[:101] != order[101:202]


def test_iterator_resumes_from_any_state(dataset, shape):
    for (_, state), (expected, _) in itertools.pairwise(take_batches(dataset, shape, 20)):
        [(actual, _)] = take_batches(dataset, shape, 1, state)
        models.assert_trees_close(actual, expected, 0)


def test_collate_batch_matches_the_reference_implementation(dataset, shape):
    for batch, _ in take_batches(dataset, shape, 20):
        rows = [[n for n in row if n >= 0] for row in batch.example_ids]
        expected = models.make_batch(EXAMPLES, rows, shape.target_length, fertility=True)
        expected = expected._replace(example_ids=None)
        models.assert_trees_close(batch._replace(example_ids=None), expected, 0)


@pytest.mark.parametrize(
    ("prefix", "source", "target", "tokens"),
    [
        ("multi30k/train", "de", "en", 2048),
        ("wmt/train_sample", "en", "de", 8192),
        ("iwslt15/tst2012", "vi", "en", 4096),
    ],
)
def test_batches_of_real_text_have_under_10_percent_padding(
    public_data, tmp_path, prefix, source, target, tokens
):
    overrides = {"data.source_lang": source, "data.target_lang": target, "data.dir": public_data}
    config = load_recipe("custom", overrides | {"data.train": prefix, "data.valid": prefix})
    inputs = InputCorpora.open(config.data)
    dataset = prepare_dataset(config, inputs, tmp_path / "data").load_dataset()
    shape = compute_batch_shape(dataset.source.lengths, dataset.target.lengths, tokens)
    batches = take_batches(dataset, shape, 30)
    assert np.mean([batch.source.segment_ids > 0 for batch, _ in batches]) > 0.9
    assert np.mean([batch.target.segment_ids > 0 for batch, _ in batches]) > 0.9
