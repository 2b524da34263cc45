"""Splits that are extracted once from archives, and cached in `data.dir` as plain text."""

import contextlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from collab_nmt.data.text_io import Pair
from collab_nmt.filesystem import acquire_lock, get_cache_directory, is_remote, open_atomically
from collab_nmt.text.languages import Languages


def get_split_paths(directory: Path, split: str, languages: Languages) -> list[Path]:
    return [directory / f"{split}.{language}" for language in languages]


def get_or_create_split(
    directory: Path, split: str, languages: Languages, create_splits: Callable[[], None]
) -> list[Path]:
    """The two files of a split, after calling `create_splits` if either is missing."""
    files = get_split_paths(directory, split, languages)
    if not all(path.is_file() for path in files):
        directory.mkdir(parents=True, exist_ok=True)
        with acquire_lock(directory / ".lock", directory, wait=True):
            if not all(path.is_file() for path in files):
                create_splits()
    return files


def write_splits(
    directory: Path, splits: Mapping[str, Iterable[Pair]], languages: Languages
) -> None:
    for split, pairs in splits.items():
        files = get_split_paths(directory, split, languages)
        with open_atomically(files[0]) as sources, open_atomically(files[1]) as targets:
            for source, target in pairs:
                sources.write(f"{source}\n".encode())
                targets.write(f"{target}\n".encode())


@contextlib.contextmanager
def create_temporary_directory(directory: Path) -> Iterator[Path]:
    """A local directory to extract into. Its name is fixed, so a retry deletes stale files."""
    parent = directory
    if is_remote(directory):
        parent = get_cache_directory().joinpath("unpacked", *directory.parts[2:])
    temporary_directory = parent.resolve() / ".unpacked"
    shutil.rmtree(temporary_directory, ignore_errors=True)
    try:
        yield temporary_directory
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
