"""A directory of prepared data. Its manifest is written last, and marks it complete."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collab_nmt.data.indexed_dataset import IndexedDataset
from collab_nmt.data.sources.download import compute_file_hash
from collab_nmt.data.sources.split_cache import get_split_paths
from collab_nmt.data.text_io import Pair, read_lines
from collab_nmt.errors import UserError
from collab_nmt.filesystem import (
    acquire_lock,
    copy_file,
    get_cache_directory,
    get_file_size,
    is_remote,
    write_atomically,
)
from collab_nmt.sequences import BACK_TRANSLATION_TAG, REVERSE_TAG
from collab_nmt.text.spans import PLACEHOLDERS
from collab_nmt.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
TEST_PARTS_FILE = "test.parts.json"
_MANIFEST_FILE = "manifest.json"


def get_reference_path(first_reference: Path, reference_number: int) -> Path:
    """`test.en.ref2` holds the second references of `test.en`."""
    return first_reference.with_name(f"{first_reference.name}.ref{reference_number}")


@dataclass(frozen=True)
class PreparedDataset:
    path: Path

    def read_manifest(self) -> dict[str, Any]:
        """Empty unless the directory is complete, with every file at its recorded size."""
        try:
            manifest: dict[str, Any] = json.loads((self.path / _MANIFEST_FILE).read_bytes())
            sizes = {name: get_file_size(self.path / name) for name in manifest["files"]}
        except FileNotFoundError, KeyError, TypeError, ValueError:
            return {}
        if manifest["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer release. Upgrade collab_nmt.")
        return manifest if sizes == manifest["files"] else {}

    def is_intact(self) -> bool:
        """Whether the directory is complete, and each file has the checksum recorded for it."""
        manifest = self.read_manifest()
        checksums = manifest.get("sha256", {}).items()
        matches = (compute_file_hash(self.path / name) == expected for name, expected in checksums)
        return bool(manifest) and all(matches)

    def write_manifest(self, **metadata: Any) -> None:
        """Marks the directory complete, and records `metadata` and each file's size and hash."""
        sizes = {path.name: get_file_size(path) for path in sorted(self.path.iterdir())}
        checksums = {name: compute_file_hash(self.path / name) for name in sizes}
        manifest = {"format_version": FORMAT_VERSION, **metadata}
        self._save_manifest(manifest | {"files": sizes, "sha256": checksums})

    def copy_from(self, other: PreparedDataset) -> None:
        manifest = other._require_manifest()
        self.path.mkdir(parents=True, exist_ok=True)
        for name in (_MANIFEST_FILE, "fertility.tokens"):
            (self.path / name).unlink(missing_ok=True)
        for name in manifest["files"]:
            copy_file(other.path / name, self.path / Path(name).name)
        self._save_manifest(manifest)

    def load_tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.path / "tokenizer.model")

    def load_dataset(self) -> IndexedDataset:
        """The training pairs. A remote directory is cached on each host, to be memory-mapped."""
        manifest, local = self._require_manifest(), self
        if is_remote(self.path):
            local = PreparedDataset(get_cache_directory() / "copies" / Path(manifest["build"]).name)
            with acquire_lock(local.path.with_suffix(".lock"), local.path, wait=True):
                if not local.is_intact():
                    local.copy_from(self)
        if not local.is_intact():
            raise UserError(
                f"a file in {self.path} does not match its checksum. "
                "The run's train command rebuilds it."
            )
        return IndexedDataset.load(local.path, manifest["token_type"])

    def iter_corpus_pairs(self) -> Iterator[Pair]:
        """The text of the training pairs, without those that have a tag or a placeholder."""
        decode, dataset = self.load_tokenizer().decode, self.load_dataset()
        for source, target in zip(dataset.source, dataset.target, strict=True):
            is_tagged = source[0] in (REVERSE_TAG, BACK_TRANSLATION_TAG)
            if not is_tagged and set(PLACEHOLDERS).isdisjoint(text := decode(source)):
                yield text, decode(target)

    def read_held_out(self, split: str) -> tuple[list[str], list[str]]:
        """Like `read_split`, but with the first reference only."""
        source, reference = self.get_held_out_paths(split)
        return list(read_lines(source)), list(read_lines(reference))

    def read_split(self, split: str) -> list[list[str]]:
        """The sources of "valid" or "test", then each set of their references."""
        sides = [list(read_lines(path)) for path in self.get_split_files(split)]
        if len(set(map(len, sides))) > 1:
            raise UserError(f"the {split} files in {self.path} differ in their number of lines.")
        return sides

    def read_test_parts(self) -> dict[str, slice]:
        """The lines of the test set that are from each corpus. Empty if there is only one."""
        path, parts, start = self.path / TEST_PARTS_FILE, {}, 0
        try:
            for name, count in json.loads(path.read_bytes()) if path.exists() else ():
                if count:
                    parts[name] = slice(start, start := start + count)
        except TypeError, ValueError:
            raise UserError(f"{path} is corrupt. Delete it, and run train again.") from None
        return parts

    def get_split_files(self, split: str) -> list[Path]:
        """The file of the sources, then one for each set of references."""
        source, first = self.get_held_out_paths(split)
        others = (get_reference_path(first, n) for n in itertools.count(2))
        return [source, first, *itertools.takewhile(lambda path: path.is_file(), others)]

    def has_split(self, split: str) -> bool:
        if not (manifest := self.read_manifest()):
            return False
        return all(x.is_file() for x in get_split_paths(self.path, split, manifest["languages"]))

    def get_held_out_paths(self, split: str) -> list[Path]:
        if self.has_split(split):
            return get_split_paths(self.path, split, self.read_manifest()["languages"])
        raise UserError(
            f"there is no {split} set in {self.path}. A run stores one if data.{split} is set."
        )

    def _require_manifest(self) -> dict[str, Any]:
        if manifest := self.read_manifest():
            return manifest
        raise UserError(f"{self.path} is incomplete. The run's train command restores it.")

    def _save_manifest(self, manifest: dict[str, Any]) -> None:
        write_atomically(self.path / _MANIFEST_FILE, json.dumps(manifest, indent=2).encode())
