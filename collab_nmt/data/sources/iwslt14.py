"""IWSLT14 German-English as in the papers: lowercased Moses tokens, in fairseq's splits."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from tqdm import tqdm

from collab_nmt.config import DataConfig
from collab_nmt.data.formats.parallel import read_parallel, read_sgml
from collab_nmt.data.sources.download import extract_archive, locate_file
from collab_nmt.data.sources.split_cache import (
    create_temporary_directory,
    get_or_create_split,
    write_splits,
)
from collab_nmt.data.text_io import Pair
from collab_nmt.errors import UserError, make_unknown_name_error
from collab_nmt.filesystem import to_path
from collab_nmt.text.tokenizer import make_moses_tokenizer

log = logging.getLogger(__name__)

_LANGUAGES = "de", "en"
_SPLITS = "train", "valid", "test"
_TEST_SETS = "TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012"
_METADATA = re.compile("<(url|talkid|keywords)>")
_TAG = re.compile("</?(title|description)>")


def get_split_files(split: str, config: DataConfig) -> list[Path]:
    if set(config.languages) != set(_LANGUAGES):
        raise UserError("the iwslt14 corpus has the languages de and en only.")
    if split not in _SPLITS:
        raise make_unknown_name_error("split of iwslt14", split, _SPLITS)
    directory = to_path(config.dir) / "iwslt14.tokenized"
    create_splits = partial(_create_splits, directory, config)
    return get_or_create_split(directory, split, config.languages, create_splits)


def read_training_splits(xml_directory: Path) -> dict[str, list[Pair]]:
    """Of the pairs that pass Moses' length and ratio filter, every 23rd is for validation."""
    german, english = (xml_directory / f"train.tags.de-en.{x}" for x in _LANGUAGES)
    lines = read_parallel(german, english)
    text = ((_TAG.sub("", de), _TAG.sub("", en)) for de, en in lines if not _METADATA.search(de))
    splits: dict[str, list[Pair]] = {"train": [], "valid": []}
    kept_count = 0
    for pair in _tokenize_and_lowercase(text):
        shorter, longer = sorted(len(side.split()) for side in pair)
        if shorter and longer <= min(175, 1.5 * shorter):
            kept_count += 1
            splits["train" if kept_count % 23 else "valid"].append(pair)
    return splits


def read_test_pairs(xml_directory: Path) -> Iterator[Pair]:
    """The test set: the campaign's five development sets. The papers' copy keeps XML's entities."""
    for name in _TEST_SETS:
        german, english = (xml_directory / f"IWSLT14.{name}.de-en.{x}.xml" for x in _LANGUAGES)
        pairs = read_sgml(german, english)
        normalized = ((de.replace("’", "'"), en.replace("’", "'")) for de, en in pairs)
        yield from _tokenize_and_lowercase(normalized)


def _create_splits(directory: Path, config: DataConfig) -> None:
    archive = locate_file(["de-en.tgz"], config)
    if not archive:
        raise UserError(f"the iwslt14 corpus needs its archive de-en.tgz in {config.dir}.")
    log.info("Tokenizing %s into %s.", archive, directory)
    with create_temporary_directory(directory) as temporary_directory:
        xml_directory = extract_archive(archive, temporary_directory) / "de-en"
        splits = {**read_training_splits(xml_directory), "test": read_test_pairs(xml_directory)}
        write_splits(directory, splits, _LANGUAGES)


def _tokenize_and_lowercase(pairs: Iterable[Pair]) -> Iterator[Pair]:
    german, english = map(make_moses_tokenizer, _LANGUAGES)
    for de, en in tqdm(pairs, unit=" pairs", disable=None, leave=False):
        yield german(de).lower(), english(en).lower()
