import errno
import itertools
import logging
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from collab_nmt import UserError, filesystem
from collab_nmt.data import filtering, prepare, sampling
from collab_nmt.data.indexed_dataset import TokenArray, flatten_sequences, get_token_dtype
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import write_lines
from tests.support.corpora import SYNTHETIC_PAIRS as PAIRS
from tests.support.runs import prepare_corpus

NOISY_PAIRS = [("", "alone"), *PAIRS[:20], ("a " * 500, "long"), ("½ m²", " "), ("a", "b " * 30)]
ESCAPED_PAIRS = [("it &apos;s &#91; A &amp; B &#93;", "&amp;quot; R&D &notes; x&#10;y")]


def read_training_pairs(data):
    tokenizer, dataset = data.load_tokenizer(), data.load_dataset()
    examples = zip(dataset.source, dataset.target, strict=True)
    return [tuple(map(tokenizer.decode, example)) for example in examples]


def test_training_pairs_are_filtered_and_counted(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(filtering, "_CHUNK_SIZE", 3)
    with caplog.at_level(logging.INFO):
        data = prepare_corpus(tmp_path, NOISY_PAIRS)
    assert read_training_pairs(data) == PAIRS[:20]
    expected = "20. Filtered out: 2 with an empty side, 1 over model.max_length (128), 1 over"
    assert expected in caplog.text


def test_held_out_pairs_are_not_filtered(tmp_path):
    data = prepare_corpus(tmp_path, NOISY_PAIRS, {"data.test": "c"})
    for split in ("valid", "test"):
        assert list(zip(*data.read_held_out(split), strict=True)) == NOISY_PAIRS


def test_max_ratio_none_disables_the_ratio_filter(tmp_path):
    data = prepare_corpus(tmp_path, NOISY_PAIRS, {"data.max_ratio": None})
    assert len(read_training_pairs(data)) == 21


def test_vocabulary_smaller_than_requested_is_logged(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        data = prepare_corpus(tmp_path, NOISY_PAIRS, {"data.vocab_size": 32_000})
    assert f"supports a vocabulary of {len(data.load_tokenizer())} pieces, not 32000" in caplog.text


def test_test_sources_that_occur_in_training_are_counted(tmp_path, caplog):
    write_lines(tmp_path / "t.de", [PAIRS[0][0].upper(), PAIRS[1][0], PAIRS[50][0]])
    write_lines(tmp_path / "t.en", "xyz")
    prepare_corpus(tmp_path, PAIRS[:20], {"data.test": "t"})
    assert "2 of the 3 sources of data.test also occur in training" in caplog.text


def test_entities_are_kept_by_default(tmp_path):
    assert read_training_pairs(prepare_corpus(tmp_path, ESCAPED_PAIRS)) == ESCAPED_PAIRS


def test_unescape_decodes_entities_once(tmp_path):
    data = prepare_corpus(tmp_path, ESCAPED_PAIRS, {"data.unescape": True})
    assert read_training_pairs(data) == [("it 's [ A & B ]", "&quot; R&D &notes; x y")]
    assert data.read_held_out("valid")[0] == ["it 's [ A & B ]"]


def test_valid_split_is_uniform_and_disjoint_for_a_sorted_corpus_with_duplicates(tmp_path):
    distinct = list(dict(synthetic.generate_pairs("train", "de", "en")).items())[:2000]
    duplicates = [(source.lower(), f"{target} Again.") for source, target in distinct[::2]]
    pairs = sorted(distinct + duplicates, key=lambda pair: len(pair[0]))
    data = prepare_corpus(tmp_path, pairs, {"data.valid": "", "data.vocab_size": 1000})
    valid = list(zip(*data.read_held_out("valid"), strict=True))
    valid_sources = {source.lower() for source, _ in valid}
    assert len(valid_sources) == len(valid) == 100
    assert set(valid) < set(pairs)
    assert read_training_pairs(data) == [
        pair for pair in pairs if pair[0].lower() not in valid_sources
    ]
    quartile_counts = Counter(4 * pairs.index(pair) // len(pairs) for pair in valid)
    assert min(quartile_counts[n] for n in range(4)) > 10


@pytest.fixture(scope="module")
def samples_and_peaks():
    """The sample and the peak memory of `sample_corpus`, by corpus size."""
    results = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "MAX_SAMPLE_SIZE", 1000)
        for size in (100_000, 300_000):
            pairs = ((str(index), "x") for index in range(size))
            tracemalloc.start()
            sample = sampling.sample_corpus(pairs, sample_valid=False)
            results[size] = sample, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    return results


def test_sample_corpus_is_uniform(samples_and_peaks):
    sample, _ = samples_and_peaks[300_000]
    assert (sample.pair_count, len(set(sample.tokenizer_pairs))) == (300_000, 1000)
    histogram = np.bincount([int(source) // 50_000 for source, _ in sample.tokenizer_pairs])
    assert 130 < histogram.min() < histogram.max() < 200


def test_sample_corpus_memory_is_independent_of_corpus_size(samples_and_peaks):
    (_, small_peak), (_, large_peak) = samples_and_peaks.values()
    assert large_peak < 1.2 * small_peak


@pytest.fixture
def get_build_id(tmp_path):
    """Prepares a new run on a shared cache, and returns the id of the cache entry's build."""
    run_names = (f"run{index}" for index in itertools.count())

    def prepare_run(overrides=None, pairs=PAIRS, method="combined"):
        data = prepare_corpus(tmp_path, pairs, overrides, method, next(run_names))
        return data.read_manifest()["build"]

    return prepare_run


def test_cache_is_shared_across_seeds_test_sets_and_models(get_build_id):
    overrides = {"seed": 1, "data.test": "c", "model.layers": 1}
    assert get_build_id() == get_build_id(overrides, method="ar")


def test_cache_is_invalidated_by_text_settings_and_version(get_build_id, monkeypatch):
    settings = {"data.vocab_size": 400, "model.max_length": 64, "data.max_ratio": 2}
    settings |= {"data.valid": "", "data.unescape": True}
    build_ids = [get_build_id(), *(get_build_id({key: value}) for key, value in settings.items())]
    build_ids.append(get_build_id({"data.source_lang": "en", "data.target_lang": "de"}))
    *unchanged, (source, target) = PAIRS
    build_ids.append(get_build_id(pairs=[*unchanged, (source, target.lower())]))
    monkeypatch.setattr(prepare, "_PREPROCESSING_VERSION", -1)
    build_ids.append(get_build_id())
    assert len(set(build_ids)) == 9


def test_corpus_modified_during_reading_is_not_cached(tmp_path, monkeypatch):
    def modify_and_sample(*arguments, **options):
        write_lines(tmp_path / "c.en", (target.upper() for _, target in PAIRS))
        return sampling.sample_corpus(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(prepare, "sample_corpus", modify_and_sample)
        with pytest.raises(UserError, match=r"data\.train changed while"):
            prepare_corpus(tmp_path, PAIRS)
    assert read_training_pairs(prepare_corpus(tmp_path, PAIRS)) == PAIRS


def test_copy_from_rejects_an_incomplete_cache_entry(tmp_path):
    with pytest.raises(UserError, match="shared is incomplete"):
        PreparedDataset(tmp_path / "run").copy_from(PreparedDataset(tmp_path / "shared"))


@pytest.mark.parametrize("target", [(TokenArray, "append"), (filesystem.shutil, "copyfileobj")])
def test_full_disk_is_reported_and_a_retry_succeeds(tmp_path, monkeypatch, target):
    def write_and_fail(*arguments):
        write(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    write = getattr(*target)
    with monkeypatch.context() as patch:
        patch.setattr(*target, write_and_fail)
        with pytest.raises(UserError, match=r"disk is full.*data\.cache"):
            prepare_corpus(tmp_path, PAIRS, {"data.valid": ""})
    retried = prepare_corpus(tmp_path, PAIRS, {"data.valid": ""})
    overrides = {"data.valid": "", "data.cache": tmp_path / "new"}
    expected = prepare_corpus(tmp_path, PAIRS, overrides, name="new")
    assert read_training_pairs(retried) == read_training_pairs(expected)


def test_data_without_a_manifest_is_rebuilt(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PreparedDataset, "write_manifest", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            prepare_corpus(tmp_path, PAIRS)
    assert read_training_pairs(prepare_corpus(tmp_path, PAIRS)) == PAIRS


def test_truncated_data_is_rebuilt(tmp_path):
    prepare_corpus(tmp_path, PAIRS)
    for path in tmp_path.rglob("target.tokens"):
        path.write_bytes(path.read_bytes()[:100])
    assert read_training_pairs(prepare_corpus(tmp_path, PAIRS)) == PAIRS


@pytest.mark.parametrize(
    ("pairs", "overrides", "message"),
    [
        ([("a", ""), ("", "b")], {"data.valid": ""}, "no pair with a sentence on both sides"),
        ([("a", "b"), ("A", "c")], {"data.valid": ""}, "too few to split"),
        ([("a " * 200, "b " * 200)], {}, "1 are over model.max_length"),
        ([("a", "")], {}, r"data.valid \(c\) has no text"),
    ],
)
def test_corpus_without_usable_pairs_is_rejected(tmp_path, pairs, overrides, message):
    with pytest.raises(UserError, match=message):
        prepare_corpus(tmp_path, pairs, overrides)


@pytest.mark.parametrize("vocab_size", [2**16, 2**16 + 1])
def test_token_array_round_trips_the_largest_token_id(tmp_path, vocab_size):
    sentences, dtype = [[vocab_size - 1, 5], [], [7]], get_token_dtype(vocab_size)
    TokenArray.append(tmp_path / "a", flatten_sequences(sentences), dtype)
    assert list(TokenArray(tmp_path / "a", dtype)) == sentences
