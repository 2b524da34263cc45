"""Writes the validation and test sets to a run's data directory, and logs dataset statistics."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from collab_nmt.config import Config
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.filtering import SOURCE_HASHES_FILE
from collab_nmt.data.prepared_dataset import TEST_PARTS_FILE, PreparedDataset, get_reference_path
from collab_nmt.data.sampling import compute_source_hash
from collab_nmt.data.sources.download import compute_file_hash
from collab_nmt.data.sources.split_cache import get_split_paths
from collab_nmt.errors import UserError
from collab_nmt.filesystem import get_absolute_path, write_atomically

log = logging.getLogger(__name__)


def add_held_out(config: Config, inputs: InputCorpora, data: PreparedDataset) -> None:
    manifest = GeneratedFileManifest(data.path, inputs.files)
    for split, rows in inputs.held_out.items():
        files = get_split_paths(data.path, split, config.data.languages)
        files += [get_reference_path(files[1], n) for n in range(2, len(rows[0]))]
        texts = ("".join(f"{line}\n" for line in side) for side in zip(*rows, strict=True))
        contents = {path.name: text.encode() for path, text in zip(files, texts, strict=True)}
        if split == "test" and len(inputs.test_parts) > 1:
            contents[TEST_PARTS_FILE] = json.dumps(inputs.test_parts).encode()
        manifest.replace(split, contents)
    if "test" not in inputs.held_out:
        manifest.replace("test", {})


def log_dataset_summary(config: Config, inputs: InputCorpora, data: PreparedDataset) -> None:
    manifest = data.read_manifest()
    counts, median_ratio = Counter(manifest["pairs"]), manifest.get("typical_ratio", 1.0)
    is_mostly_filtered = counts.total() - counts["valid"] > 2 * counts["kept"]
    log.log(
        logging.WARNING if is_mostly_filtered else logging.INFO,
        "Training pairs: %d. Filtered out: %d with an empty side, %d over model.max_length (%d), "
        "%d over data.max_ratio (%s%s), %d untranslated copies.%s",
        *(counts["kept"], counts["empty"], counts["long"], config.model.max_length),
        *(counts["mismatched"], config.data.max_ratio),
        f", relative to the median {median_ratio:.2f}" * config.data.relative_ratio,
        counts["untranslated"],
        " That is most of the corpus: check its files and these settings." * is_mostly_filtered,
    )
    sources, references = data.read_held_out("valid")
    if "valid" not in inputs.held_out:
        log.info(
            "Validation: %d sources sampled at random. Their %d pairs are excluded from training.",
            *(len(sources), counts["valid"]),
        )
    source_lang, target_lang = config.data.languages
    log.info(
        "Example pair: [%s] %.60r [%s] %.60r", source_lang, sources[0], target_lang, references[0]
    )
    for split, pairs in inputs.held_out.items():
        if overlap_count := _count_training_overlap([source for source, *_ in pairs], data):
            log.warning(
                "Warning: %d of the %d sources of data.%s also occur in training, which raises "
                "its scores.",
                *(overlap_count, len(pairs), split),
            )


def _count_training_overlap(sources: Sequence[str], data: PreparedDataset) -> int:
    keys = np.frombuffer(b"".join(map(compute_source_hash, sources)), "<u8")
    is_in_training = np.zeros(len(keys), bool)
    with (data.path / SOURCE_HASHES_FILE).open("rb") as file:
        for block in iter(partial(file.read, 2**23), b""):
            training_hashes = np.sort(np.frombuffer(block, "<u8"))
            indices = np.searchsorted(training_hashes, keys) % len(training_hashes)
            is_in_training |= training_hashes[indices] == keys
    return int(is_in_training.sum())


class GeneratedFileManifest:
    """The hashes of the held-out files that a run generated, so that it never deletes a user's.

    A file counts as generated if it has its recorded hash and is not one of `inputs`.
    """

    def __init__(self, directory: Path, inputs: Iterable[Path]) -> None:
        self._directory, self._path = directory, directory / "held_out.json"
        self._inputs = set(map(get_absolute_path, inputs))

    def replace(self, split: str, contents: Mapping[str, bytes]) -> None:
        """Replaces the generated files of `split` with `contents`. Crash-safe."""
        recorded = self._read_hashes().items()
        old_hashes = {name: digest for name, digest in recorded if self._is_generated(name, digest)}
        new_hashes = {}
        for name, content in contents.items():
            path, digest = self._directory / name, hashlib.sha256(content).hexdigest()
            if name in old_hashes or not path.exists():
                new_hashes[name] = digest
            elif compute_file_hash(path) != digest:
                is_input = get_absolute_path(path) in self._inputs
                reason = "an input" if is_input else "not this run's file"
                raise UserError(
                    f"{path} is {reason}, and the run's {split} set would overwrite it. Move it "
                    f"out of {self._directory}, or choose another --workdir."
                )
        for name in [name for name in old_hashes if name.startswith(f"{split}.")]:
            if old_hashes.pop(name) != new_hashes.get(name):
                (self._directory / name).unlink()
        self._write_hashes(old_hashes | new_hashes)
        for name in new_hashes:
            if not (self._directory / name).exists():
                write_atomically(self._directory / name, contents[name])

    def is_intact(self) -> bool:
        """Whether every recorded file still has its hash."""
        return all(self._is_generated(name, x) for name, x in self._read_hashes().items())

    def _read_hashes(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._path.read_bytes())) if self._path.exists() else {}
        except TypeError, ValueError:
            remedy = "Delete it, and run the command again"
            raise UserError(f"{self._path} is corrupt. {remedy}.") from None

    def _is_generated(self, name: str, digest: str) -> bool:
        path = self._directory / name
        if name != path.name or get_absolute_path(path) in self._inputs:
            return False
        return path.is_file() and compute_file_hash(path) == digest

    def _write_hashes(self, hashes: Mapping[str, str]) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path, json.dumps(hashes, indent=2, sort_keys=True).encode())
