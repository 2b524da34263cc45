"""Resolves a corpus name to its files, or reports why it has none."""

import re
from collections.abc import Collection
from pathlib import Path

from collab_nmt.config import DataConfig
from collab_nmt.data.formats.parallel import SGML_SUFFIXES
from collab_nmt.data.sources.download import locate_file
from collab_nmt.data.text_io import COMPRESSIONS, get_format_suffix
from collab_nmt.errors import UserError
from collab_nmt.filesystem import to_path
from collab_nmt.text.languages import find_matches

_ARCHIVE = re.compile(r"\.(zip|7z|rar|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_LANGUAGE_SUFFIX = re.compile(r"\.([\w-]+)(\.txt)?(\.(gz|bz2|xz))?")
_MAX_LISTED_FILES = 10


class MissingCorpusError(UserError):
    """No file matches a corpus name."""


def find_corpus_files(name: str, suffixes: Collection[str], config: DataConfig) -> list[Path]:
    """One file with one of `suffixes`, or else the source and target files of the prefix `name`."""
    path = _locate_any_compression([name], config)
    if path and get_format_suffix(name) in suffixes:
        if get_format_suffix(name) in (".txt", ".xml"):
            _check_not_one_side(name, config)
        return [path]
    source, target = (_find_side(name, language, config) for language in config.languages)
    if source and target and source != target:
        return [source, target]
    archive = path or locate_file([f"{name}.zip"], config)
    if archive and _ARCHIVE.search(archive.name):
        raise UserError(f"{archive} is an archive. Unzip or untar it, and name the corpus inside.")
    expected = " and ".join(f"{name}.{language}" for language in config.languages)
    usage = f"A corpus is a {', '.join(suffixes)} file, or the prefix of one file per language."
    if path:
        if side := _match_side(name, config):
            raise _make_one_side_error(name, side[1])
        raise UserError(f"{path} does not have the suffix of a supported format. {usage}")
    if endings := _list_name_endings(name, config):
        listing = ", ".join(name + ending for ending in endings[:_MAX_LISTED_FILES])
        raise MissingCorpusError(f"expected {expected}, compressed or not, but found {listing}.")
    missing = name if get_format_suffix(name) in suffixes else f"{name}.{config.source_lang}"
    raise MissingCorpusError(
        f"there is no file {missing}, compressed or not, here or in data.dir ({config.dir}). "
        + usage
    )


def _find_side(prefix: str, language: str, config: DataConfig) -> Path | None:
    for code in dict.fromkeys((language, language.lower(), language.upper())):
        endings = [f".{code}{suffix}" for suffix in ("", ".txt", *SGML_SUFFIXES)]
        endings += [f"-{role}.{code}.sgm" for role in ("src", "ref")]
        if path := _locate_any_compression([prefix + ending for ending in endings], config):
            return path
    # Another code for the same language, such as eng or zho_CN.
    others = list(filter(None, map(_LANGUAGE_SUFFIX.fullmatch, _list_name_endings(prefix, config))))
    codes = tuple(match[1] for match in others)
    matches = find_matches(codes, language, config.languages)
    # In the suffix de-fr, fr is a second language rather than a territory.
    if len(matches) == 1 and not re.fullmatch("[a-z]{2}-[a-z]{2}", codes[matches[0]]):
        return locate_file([prefix + others[matches[0]][0]], config)
    return None


def _locate_any_compression(names: list[str], config: DataConfig) -> Path | None:
    return locate_file([name + suffix for name in names for suffix in ("", *COMPRESSIONS)], config)


def _list_name_endings(prefix: str, config: DataConfig) -> list[str]:
    """What follows `prefix` in the names of existing files, such as `.eng.gz`."""
    path = to_path(prefix)
    directories = [path.parent]
    if not path.is_absolute() and not prefix.startswith(("./", "../")):
        directories.append(to_path(config.dir) / path.parent)
    names = {x.name for parent in directories if parent.is_dir() for x in parent.iterdir()}
    return sorted(x.removeprefix(path.name) for x in names if x.startswith(f"{path.name}."))


def _match_side(name: str, config: DataConfig) -> re.Match[str] | None:
    codes = "|".join(map(re.escape, config.languages))
    return re.fullmatch(rf"(.+)\.({codes})((?:\.\w+){{0,2}})", name, re.IGNORECASE)


def _check_not_one_side(name: str, config: DataConfig) -> None:
    """`train.de.txt` is a table only if there is no `train.en.txt`."""
    if not (side := _match_side(name, config)):
        return
    if all(locate_file([f"{side[1]}.{code}{side[3]}"], config) for code in config.languages):
        raise _make_one_side_error(name, side[1])


def _make_one_side_error(name: str, prefix: str) -> UserError:
    return UserError(f"{name} is one side of a corpus. Name both by their prefix, once: {prefix}")
