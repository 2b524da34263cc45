"""Reads and writes the tables that searches take from the training data."""

from pathlib import Path

import numpy as np

from collab_nmt.filesystem import write_atomically
from collab_nmt.sequences import NUM_SPECIAL_TOKENS, BigramCounts, Shortlist
from collab_nmt.store.run_directory import CorruptFileError, RunDirectory
from collab_nmt.store.weights import read_arrays, serialize_weights


def read_bigram_counts(run: RunDirectory) -> BigramCounts | None:
    """None unless the run's `decode.bigram_weight` is positive."""
    config = run.read_config()
    if not config.decode.bigram_weight:
        return None
    table = read_arrays(run, run.bigrams_path).get("counts", np.empty(0))
    is_valid = table.dtype == np.int32 and table.shape[1:] == (3,) and np.all(table >= 0)
    if not (is_valid and np.all(table[:, :2] < len(run.read_tokenizer()))):
        raise CorruptFileError(f"{run.bigrams_path} has no counts for this vocabulary. Restore it.")
    return table


def read_shortlist(run: RunDirectory) -> Shortlist | None:
    """None unless the run's `decode.shortlist` is true."""
    if not run.read_config().decode.shortlist:
        return None
    arrays, vocab_size = read_arrays(run, run.shortlist_path), len(run.read_tokenizer())
    frequent, translations = (arrays.get(name, np.empty(0)) for name in Shortlist._fields)
    if not (
        all(x.dtype == np.int32 and np.all((x >= 0) & (x < vocab_size)) for x in arrays.values())
        and np.array_equal(frequent[:NUM_SPECIAL_TOKENS], np.arange(NUM_SPECIAL_TOKENS))
        and translations.shape[:-1] == (vocab_size,)
    ):
        raise CorruptFileError(f"{run.shortlist_path} is not for this vocabulary. Restore it.")
    return Shortlist(frequent, translations)


def write_bigram_counts(run: RunDirectory, counts: BigramCounts | None) -> None:
    _write_or_delete(run.bigrams_path, None if counts is None else {"counts": counts})


def write_shortlist(run: RunDirectory, shortlist: Shortlist | None) -> None:
    _write_or_delete(run.shortlist_path, None if shortlist is None else shortlist._asdict())


def _write_or_delete(path: Path, arrays: dict[str, np.ndarray] | None) -> None:
    if arrays is None:
        path.unlink(missing_ok=True)
    else:
        write_atomically(path, serialize_weights(arrays))
