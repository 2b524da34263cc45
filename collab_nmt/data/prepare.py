"""The data stage: from corpora to a directory with a vocabulary and token arrays."""

import contextlib
import errno
import hashlib
import itertools
import json
import logging
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from collab_nmt.config import Config
from collab_nmt.data import fertility
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.filtering import (
    FilterResult,
    FilterResults,
    PairFilter,
    TrainingCorpus,
    measure_length_ratio,
    write_arrays,
)
from collab_nmt.data.formats.parallel import read_parallel
from collab_nmt.data.held_out import GeneratedFileManifest
from collab_nmt.data.indexed_dataset import (
    IndexedDataset,
    TokenArray,
    flatten_sequences,
    get_token_dtype,
)
from collab_nmt.data.placeholders import build_lexicon
from collab_nmt.data.prepared_dataset import FORMAT_VERSION, PreparedDataset
from collab_nmt.data.sampling import (
    NO_SOURCE_HASHES,
    SourceHashes,
    compute_source_hash,
    sample_corpus,
)
from collab_nmt.data.sources.download import compute_file_hash
from collab_nmt.data.sources.split_cache import write_splits
from collab_nmt.errors import UserError
from collab_nmt.filesystem import acquire_lock, get_cache_directory, is_remote, to_path
from collab_nmt.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_PREPROCESSING_VERSION = 2
"""Increment on any change to reading or filtering that alters the arrays for the same files."""


def prepare_dataset(
    config: Config,
    inputs: InputCorpora,
    directory: Path,
    tokenizer: Tokenizer | None = None,
    parent_hashes: SourceHashes = NO_SOURCE_HASHES,
    back_translated_paths: Sequence[Path] = (),
) -> PreparedDataset:
    """Copies the prepared data from `data.cache` to `directory`, and builds it on a cache miss.

    Without a `tokenizer`, it trains one. No source in `parent_hashes` is sampled for validation.
    """
    dataset = PreparedDataset(directory)
    fingerprint = _compute_fingerprint(
        config, inputs, tokenizer, parent_hashes, back_translated_paths
    )
    if dataset.read_manifest().get("fingerprint") == fingerprint and dataset.is_intact():
        return dataset
    cache_directory = to_path(config.data.cache) if config.data.cache else get_cache_directory()
    try:
        build = partial(
            _build_dataset, config, inputs, tokenizer, parent_hashes, back_translated_paths
        )
        cached = _get_or_build(PreparedDataset(cache_directory / "prepared" / fingerprint), build)
        valid_paths = [] if "valid" in inputs.held_out else cached.get_held_out_paths("valid")
        contents = {path.name: path.read_bytes() for path in valid_paths}
        GeneratedFileManifest(directory, inputs.files).replace("valid", contents)
        dataset.copy_from(cached)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        local_cache = get_cache_directory() if is_remote(cache_directory) else cache_directory
        raise UserError(
            f"the disk is full. Prepared data goes to {local_cache} and to {directory}. Free "
            "some space or choose another data.cache or --workdir, and run the command again."
        ) from None
    return dataset


def _get_or_build(
    cache_entry: PreparedDataset, build: Callable[[PreparedDataset], None]
) -> PreparedDataset:
    """Returns the cache entry, built if necessary. A remote one is built locally and uploaded."""
    if cache_entry.is_intact():
        log.info("Reusing the prepared data in %s.", cache_entry.path)
        return cache_entry
    remote = is_remote(cache_entry.path)
    local = cache_entry
    if remote:
        local = PreparedDataset(get_cache_directory() / "prepared" / cache_entry.path.name)
    with acquire_lock(local.path.with_suffix(".lock"), local.path, wait=True):
        if not local.is_intact():
            if local.read_manifest():
                log.warning("Warning: a file in %s does not match its checksum.", local.path)
            log.info("Preparing the data in %s.", local.path)
            build(local)
    if remote and not cache_entry.is_intact():
        # Without locks, a concurrent upload of the same files may rename our temporary files.
        with contextlib.suppress(FileNotFoundError):
            cache_entry.copy_from(local)
    return local


def _compute_fingerprint(
    config: Config,
    inputs: InputCorpora,
    tokenizer: Tokenizer | None,
    parent_hashes: SourceHashes,
    back_translated_paths: Sequence[Path],
) -> str:
    """The cache key: all inputs of `_build_dataset`, which exclude the seed."""
    data, model = config.data, config.model
    dependencies = [
        *(FORMAT_VERSION, _PREPROCESSING_VERSION),
        *(inputs.hashes["train"], inputs.hashes.get("alignments"), "valid" in inputs.held_out),
        *(data.languages, data.columns, data.unescape, data.max_ratio),
        *(data.encoding, data.reader_version, data.relative_ratio, data.filter_copies),
        *(data.placeholder_share, data.weights, data.bidirectional),
        *map(compute_file_hash, back_translated_paths),
        inputs.hashes if data.bidirectional or back_translated_paths else None,
        *(tokenizer.sha256 if tokenizer else data.vocab_size, model.max_length, model.copy),
        hashlib.sha256(parent_hashes.data).hexdigest(),
    ]
    return hashlib.sha256(json.dumps(dependencies).encode()).hexdigest()[:24]


def _build_dataset(
    config: Config,
    inputs: InputCorpora,
    tokenizer: Tokenizer | None,
    parent_hashes: SourceHashes,
    back_translated_paths: Sequence[Path],
    data: PreparedDataset,
) -> None:
    sample_valid = "valid" not in inputs.held_out
    sample = sample_corpus(inputs.train, sample_valid, parent_hashes, config.data.filter_copies)
    pairs = sample.tokenizer_pairs
    if tokenizer is None:
        vocab_size = config.data.vocab_size
        log.info("Learning the vocabulary from %d of %d pairs.", len(pairs), sample.pair_count)
        tokenizer = Tokenizer.train(itertools.chain.from_iterable(pairs), vocab_size)
        if (size := len(tokenizer)) < vocab_size:
            log.info("The text supports a vocabulary of %d pieces, not %d.", size, vocab_size)
    is_relative = config.data.relative_ratio and pairs
    median_ratio = measure_length_ratio(pairs, tokenizer) if is_relative else 1.0
    lexicon = build_lexicon(pairs) if config.data.placeholder_share else {}
    pairs.clear()  # Frees the sample's memory before the second pass.

    directory = data.path
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    (directory / "tokenizer.model").write_bytes(tokenizer.model)
    if sample.valid:
        write_splits(directory, {"valid": sample.valid.values()}, config.data.languages)
    held_out_rows = itertools.chain(sample.valid.values(), *inputs.held_out.values())
    held_out_hashes = {compute_source_hash(text) for row in held_out_rows for text in row}
    pair_filter = PairFilter(
        config, tokenizer, sample.valid.keys(), held_out_hashes, median_ratio, lexicon
    )
    corpora = _iter_corpora(config, inputs, back_translated_paths)
    results = write_arrays(corpora, sample.pair_count, pair_filter, directory)
    counts = {x.manifest_key: int(np.count_nonzero(results == x)) for x in FilterResult}
    if not counts["kept"]:
        raise UserError(
            f"no training pair is left: {counts['long']} are over model.max_length and "
            f"{counts['mismatched']} over data.max_ratio. Raise the limit that drops them."
            + f" {counts['valid']} have validation or test text."
            * bool(counts["valid"])
        )
    if config.model.copy == "fertility":
        _write_fertilities(inputs, tokenizer, directory, results)
    inputs.check_unchanged()
    data.write_manifest(
        fingerprint=directory.name,
        build=uuid.uuid4().hex,
        languages=config.data.languages,
        token_type=get_token_dtype(len(tokenizer)),
        pairs=counts,
        typical_ratio=median_ratio,
    )


def _iter_corpora(
    config: Config, inputs: InputCorpora, back_translated_paths: Sequence[Path]
) -> Iterator[TrainingCorpus]:
    weights = config.data.corpus_weights
    yield from map(TrainingCorpus, inputs.train.iter_corpora(), weights, strict=True)
    if back_translated_paths:
        source_path, target_path = back_translated_paths
        yield TrainingCorpus(read_parallel(source_path, target_path), is_back_translated=True)


def _write_fertilities(
    inputs: InputCorpora, tokenizer: Tokenizer, directory: Path, results: FilterResults
) -> None:
    dtype = get_token_dtype(len(tokenizer))
    dataset = IndexedDataset.load(directory, dtype)
    if inputs.alignments:
        keep_mask = (results == FilterResult.KEPT).tobytes()
        rows = fertility.iter_pharaoh_fertilities(inputs.alignments, dataset, tokenizer, keep_mask)
    else:
        rows = fertility.iter_aligner_fertilities(dataset)
    for chunk in itertools.batched(rows, 20_000):
        TokenArray.append(directory / "fertility", flatten_sequences(chunk, terminator=0), dtype)
