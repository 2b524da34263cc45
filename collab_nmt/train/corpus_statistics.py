"""Creates a run's bigram counts and shortlist, from its training data and that of its parent."""

import logging
from collections.abc import Callable

from collab_nmt.config import Config
from collab_nmt.data.bigrams import count_bigrams
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.shortlist import build_shortlist
from collab_nmt.errors import UserError
from collab_nmt.sequences import BigramCounts, Shortlist
from collab_nmt.store import corpus_statistics as store
from collab_nmt.store.run_directory import CorruptFileError, RunDirectory
from collab_nmt.text.languages import get_base_language

log = logging.getLogger(__name__)

type Read[Table] = Callable[[RunDirectory], Table | None]
type Build[Table] = Callable[[PreparedDataset, Table | None], Table]
"""(a run's data, its parent's table) -> its table"""


def record_statistics(run: RunDirectory, config: Config) -> None:
    _record_bigram_counts(run, config)
    _record_shortlist(run, config)


def restore_statistics(run: RunDirectory, config: Config) -> None:
    """Rebuilds each file that a resumed run needs, if it is missing or corrupt."""
    for read, record in (
        (store.read_bigram_counts, _record_bigram_counts),
        (store.read_shortlist, _record_shortlist),
    ):
        try:
            read(run)
        except CorruptFileError:
            record(run, config)


def _record_bigram_counts(run: RunDirectory, config: Config) -> None:
    def build(data: PreparedDataset, parent: BigramCounts | None) -> BigramCounts:
        return count_bigrams(data.load_dataset().target.tokens, parent)

    counts = None
    if config.decode.bigram_weight:
        counts = _build_table(run, config, "decode.bigram_weight", store.read_bigram_counts, build)
    store.write_bigram_counts(run, counts)


def _record_shortlist(run: RunDirectory, config: Config) -> None:
    def build(data: PreparedDataset, parent: Shortlist | None) -> Shortlist:
        return build_shortlist(data.load_dataset(), data.load_tokenizer().whitespace_mask, parent)

    shortlist = None
    if config.decode.shortlist:
        shortlist = _build_table(run, config, "decode.shortlist", store.read_shortlist, build)
    store.write_shortlist(run, shortlist)


def _build_table[Table](
    run: RunDirectory, config: Config, key: str, read: Read[Table], build: Build[Table]
) -> Table:
    """Includes the table of a parent that has the same target language."""
    data, parent_table = PreparedDataset(run.data_directory), None
    if config.train.init_from:
        try:
            parent = RunDirectory(config.train.init_from)
            languages = parent.read_config().data.target_lang, config.data.target_lang
            if len(set(map(get_base_language, languages))) == 1:
                parent_table = _get_parent_table(parent, data, read, build)
        except UserError as error:  # The parent of a resumed run may have been deleted or replaced.
            log.warning(
                "Warning: %s So %s uses only this run's corpus. Disable it if that is small.",
                *(error, key),
            )
    return build(data, parent_table)


def _get_parent_table[Table](
    parent: RunDirectory, data: PreparedDataset, read: Read[Table], build: Build[Table]
) -> Table:
    if parent.read_tokenizer().sha256 != data.load_tokenizer().sha256:
        raise UserError(f"{parent.path} has another vocabulary.")
    if (table := read(parent)) is not None:
        return table
    if not (parent_data := PreparedDataset(parent.data_directory)).is_intact():
        raise UserError(f"{parent.path} has no training data.")
    return build(parent_data, None)
