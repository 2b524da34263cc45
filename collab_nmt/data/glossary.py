"""Reads a glossary from a file in any corpus format."""

import functools
import re
from pathlib import Path

from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import open_corpus
from collab_nmt.errors import UserError
from collab_nmt.filesystem import PathLike, get_absolute_path, to_path
from collab_nmt.text.glossary import Glossary
from collab_nmt.text.languages import Languages

_GENERIC_HEADER = re.compile(r"(?i)(source[ _])?(term|word|phrase)s?\t(translat|target).*")


def load_glossary(file: PathLike, languages: Languages) -> Glossary:
    """A table without a header has the source terms first. An unchanged file is read only once."""
    path = get_absolute_path(to_path(file))
    if not path.is_file():
        raise UserError(f"there is no glossary file {file}.")
    status = path.stat()
    return _read_glossary(path, languages, (status.st_mtime, status.st_size))


@functools.lru_cache(maxsize=4)
def _read_glossary(path: Path, languages: Languages, version: tuple[float, int]) -> Glossary:
    config = DataConfig(*languages, columns=",".join(languages))
    pairs = list(open_corpus(str(path), config).read())
    if not any(map(all, pairs)):
        raise UserError(f"{path} has no row with both a term and its translation.")
    has_header = _GENERIC_HEADER.fullmatch("\t".join(pairs[0]))
    return Glossary(pairs[1:] if has_header else pairs)
