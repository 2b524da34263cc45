"""Sentence pairs from the corpora that `data.train`, `data.valid` and `data.test` name."""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from collab_nmt.config import DataConfig
from collab_nmt.config.schema import split_names
from collab_nmt.data.formats.binary import read_parquet, read_workbook
from collab_nmt.data.formats.delimited import read_delimited
from collab_nmt.data.formats.json_records import read_json
from collab_nmt.data.formats.parallel import read_corpus_lines, read_parallel
from collab_nmt.data.formats.table import Record, TableReader
from collab_nmt.data.formats.xml_units import read_extra_references, read_xml
from collab_nmt.data.reader_version import check_version_1
from collab_nmt.data.sources import iwslt14, synthetic, tfds
from collab_nmt.data.sources.corpus_paths import MissingCorpusError, find_corpus_files
from collab_nmt.data.sources.download import compute_file_hash, locate_file
from collab_nmt.data.text_io import Pair, get_format_suffix, unescape
from collab_nmt.errors import UserError

_READERS: dict[str, Callable[[Path, DataConfig], Iterator[Record]]] = {
    **dict.fromkeys((".tsv", ".txt", ".csv"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml"), read_xml),
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}


class CorpusReader(NamedTuple):
    files: list[Path]
    read: Callable[[], Iterator[Pair]]
    read_extra_references: Callable[[], Iterator[list[str]]] = lambda: iter(())


class ParallelText:
    """A comma-separated list of corpora. The constructor downloads missing files."""

    def __init__(self, spec: str, config: DataConfig) -> None:
        self._unescape = config.unescape
        self._names = split_names(spec)
        try:
            self._readers = [open_corpus(name, config) for name in self._names]
        except MissingCorpusError as error:
            if "," not in spec:
                raise
            raise UserError(
                f"{error} Commas join corpora, so rename a path that has one in its name."
            ) from None
        self.files = [path for reader in self._readers for path in reader.files]

    def __iter__(self) -> Iterator[Pair]:
        """Reads the (source, target) pairs from the files."""
        return itertools.chain.from_iterable(self.iter_corpora())

    def iter_corpora(self) -> Iterator[Iterator[Pair]]:
        for reader in self._readers:
            pairs = reader.read()
            yield ((unescape(s), unescape(t)) for s, t in pairs) if self._unescape else pairs

    def read_with_references(self) -> list[tuple[str, ...]]:
        """Each source with all its references.

        A source with fewer references than others repeats its first, which leaves BLEU and chrF
        unchanged.
        """
        rows = [
            (*pair, *(extra or ()))
            for reader in self._readers
            for pair, extra in itertools.zip_longest(reader.read(), reader.read_extra_references())
        ]
        width = max(map(len, rows), default=0)
        rows = [row + row[1:2] * (width - len(row)) for row in rows]
        return [tuple(map(unescape, row)) for row in rows] if self._unescape else rows

    def count_pairs(self) -> list[tuple[str, int]]:
        """Each corpus's name and number of pairs."""
        counts = (sum(1 for _ in reader.read()) for reader in self._readers)
        return list(zip(self._names, counts, strict=True))

    def compute_hash(self) -> str:
        """The hash of the files' current bytes and formats, independent of their paths."""
        contents = [
            [(get_format_suffix(path.name), compute_file_hash(path)) for path in reader.files]
            or list(reader.read())
            for reader in self._readers
        ]
        return hashlib.sha256(ascii(contents).encode()).hexdigest()


def open_corpus(name: str, config: DataConfig) -> CorpusReader:
    scheme, _, rest = name.partition(":")
    if scheme == "synthetic":
        return CorpusReader([], partial(synthetic.generate_pairs, rest, *config.languages))
    if scheme in ("tfds", "iwslt14") and rest:
        get_split_files = tfds.get_split_files if scheme == "tfds" else iwslt14.get_split_files
        files = get_split_files(rest, config)
        return CorpusReader(files, partial(read_parallel, files[0], files[1]))  # Always UTF-8.
    files = find_corpus_files(name, _READERS, config)
    if len(files) == 2:
        return CorpusReader(files, partial(read_parallel, files[0], files[1], config.encoding))
    path, suffix = files[0], get_format_suffix(name)
    read_records = partial(_READERS[suffix], path, config)
    if config.reader_version == 1:
        read_records = partial(check_version_1, path, config, read_records)
    reader = CorpusReader(files, TableReader(path, read_records, config).__iter__)
    if suffix == ".xml":
        return reader._replace(read_extra_references=partial(read_extra_references, path, config))
    return reader


def _find_monolingual_file(name: str, config: DataConfig) -> Path:
    if not (path := locate_file([name], config)):
        raise UserError(f"there is no file {name}, which data.monolingual names.")
    if get_format_suffix(name) in _READERS.keys() - {".txt"}:
        raise UserError(f"data.monolingual takes plain text, one sentence on a line, not {name}.")
    return path


def _read_monolingual(paths: list[Path], config: DataConfig) -> Iterator[str]:
    for path in paths:
        lines = filter(str.strip, read_corpus_lines(path, config.encoding))
        yield from map(unescape, lines) if config.unescape else lines


@dataclass(frozen=True)
class InputCorpora:
    train: ParallelText
    held_out: dict[str, list[tuple[str, ...]]]
    """Each source with its references, for "valid" and "test" if the configuration names them."""
    alignments: Path | None
    hashes: dict[str, str]
    files: list[Path]
    test_parts: list[tuple[str, int]]
    """The name and the size of each test corpus, if there are several."""
    read_monolingual: Callable[[], Iterator[str]]

    @classmethod
    def open(cls, config: DataConfig) -> InputCorpora:
        specs = {"train": config.train, "valid": config.valid, "test": config.test}
        texts = {split: ParallelText(spec, config) for split, spec in specs.items() if spec}
        held_out = {x: text.read_with_references() for x, text in texts.items() if x != "train"}
        for split, rows in held_out.items():
            if not any(source.strip() and target.strip() for source, target, *_ in rows):
                raise UserError(f"data.{split} ({specs[split]}) has no text on both sides.")
        hashes = {split: text.compute_hash() for split, text in texts.items()}
        alignments = locate_file([config.alignments], config) if config.alignments else None
        if alignments:
            hashes["alignments"] = compute_file_hash(alignments)
        elif config.alignments:
            raise UserError(f"there is no file {config.alignments}, which data.alignments names.")
        files = [path for text in texts.values() for path in text.files]
        test_parts = texts["test"].count_pairs() if "," in config.test else []
        paths = [_find_monolingual_file(name, config) for name in split_names(config.monolingual)]
        read_monolingual = partial(_read_monolingual, paths, config)
        if paths:
            if not any(read_monolingual()):
                raise UserError(f"data.monolingual ({config.monolingual}) has no text.")
            hashes["monolingual"] = ",".join(map(compute_file_hash, paths))
        files += paths
        return cls(
            texts["train"], held_out, alignments, hashes, files, test_parts, read_monolingual
        )

    def check_unchanged(self) -> None:
        """Raises `UserError` if the training files changed after `hashes` was computed."""
        current_hashes = {"train": self.train.compute_hash()}
        if self.alignments:
            current_hashes["alignments"] = compute_file_hash(self.alignments)
        for name, digest in current_hashes.items():
            if digest != self.hashes[name]:
                raise UserError(
                    f"the files of data.{name} changed while they were being read. "
                    "Run the command again once they are complete."
                )
