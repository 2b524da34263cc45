"""Sequence-level knowledge distillation: a corpus whose targets are a teacher's translations."""

import hashlib
import itertools
import json
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from collab_nmt.config import DecodeConfig
from collab_nmt.config.overrides import flatten_config
from collab_nmt.config.schema import VALUES_WHEN_ABSENT
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import COMPRESSIONS, read_lines, write_lines
from collab_nmt.distributed import get_process_group
from collab_nmt.errors import UserError
from collab_nmt.filesystem import (
    acquire_lock,
    get_absolute_path,
    open_atomically,
    remove_tree,
    to_path,
    write_atomically,
)
from collab_nmt.inference.options import resolve_options
from collab_nmt.inference.translator import Translator
from collab_nmt.store.run_directory import RunDirectory, write_json

log = logging.getLogger(__name__)

_LINES_PER_PART = 4096  # Lines per part file.
_RECORD_SUFFIX = "distill.json"


def distill_corpus(
    workdir: Path,
    prefix: Path,
    input_path: Path | None = None,
    precision: str = "auto",
    decoder: str | None = None,
    target_lang: str | None = None,
    **options: Any,
) -> None:
    """Writes PREFIX.SOURCE and PREFIX.TARGET atomically. An interrupted call can be resumed.

    Without `input_path`, the sources are those of the teacher's training set.
    """
    teacher = Translator.load(workdir, precision, get_process_group()).select_target(target_lang)
    decoder, settings = resolve_options(teacher.config, decoder, options)

    def translate_lines(lines: Iterable[str]) -> Iterator[str]:
        candidates = teacher.nbest(lines, 1, decoder=decoder, segment=False, **options)
        return (best.text for (best,) in candidates)

    def get_path(suffix: str) -> Path:
        return to_path(f"{prefix}.{suffix}")

    if not teacher.process_group.is_primary:
        deque(translate_lines([]), 0)  # Translates its share of the primary process's lines.
        return
    if prefix.name in ("", ".."):
        raise UserError(f"--output is the prefix of two files, such as {prefix / 'distilled'}.")
    source_path, target_path = map(get_path, teacher.config.data.languages)
    parts_directory, temporary_source_path = get_path("parts"), get_path("sources.partial")
    temporary_paths = temporary_source_path, get_path(f"{teacher.config.data.target_lang}.partial")
    if input_path and get_absolute_path(input_path) in map(get_absolute_path, temporary_paths):
        raise UserError(f"--output would overwrite --input={input_path}. Choose another --output.")
    search_settings = flatten_config(settings) | {
        "decoder": decoder,
        "precision": teacher.engine.precision,
    }
    del search_settings["batch_size"]
    if teacher.config.data.bidirectional:
        search_settings["target_lang"] = teacher.config.data.target_lang
    if decoder == "ar":  # Drafts do not change its output.
        del search_settings["bigram_weight"]

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with acquire_lock(get_path("lock"), prefix):
        try:
            # The input is read only once, because it may be a pipe.
            lines = read_lines(input_path) if input_path else _read_train_sources(workdir, teacher)
            write_lines(temporary_source_path, lines)
            record = {"teacher": _hash_weights(teacher), **_fingerprint_text(temporary_source_path)}
            record |= search_settings
            output_paths = [source_path, target_path, parts_directory]
            _check_existing_outputs(output_paths, get_path(_RECORD_SUFFIX), record)
            write_json(get_path(_RECORD_SUFFIX), record)

            line_count = done_count = record["lines"]
            if not target_path.exists():
                done_count = sum(1 for _ in _read_parts(parts_directory))
            log.info("Translating %d lines; %d are done already.", line_count, done_count)
            remaining_lines = itertools.islice(read_lines(temporary_source_path), done_count, None)
            translations = translate_lines(remaining_lines)
            progress = tqdm(translations, total=line_count, initial=done_count, disable=None)
            _write_parts(parts_directory, progress, done_count)

            if not target_path.exists():
                temporary_source_path.replace(source_path)
                with open_atomically(target_path) as file:
                    file.writelines(f"{line}\n".encode() for line in _read_parts(parts_directory))
            remove_tree(parts_directory)
        finally:
            temporary_source_path.unlink(missing_ok=True)


def find_distilled_prefix(path: Path) -> Path | None:
    """The `prefix` of the `distill_corpus` call that wrote `path`, which may now be compressed."""
    prefix = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).with_suffix("")
    return prefix if to_path(f"{prefix}.{_RECORD_SUFFIX}").is_file() else None


def _write_parts(directory: Path, lines: Iterable[str], start_index: int) -> None:
    """Writes separate files, named by their first line's index, because GCS cannot append."""
    directory.mkdir(parents=True, exist_ok=True)
    for part_index, part in enumerate(itertools.batched(lines, _LINES_PER_PART)):
        text = "".join(f"{line}\n" for line in part)
        write_atomically(
            directory / f"{start_index + part_index * _LINES_PER_PART:012}", text.encode()
        )


def _read_parts(directory: Path) -> Iterator[str]:
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        if path.name.isdigit():
            yield from path.read_bytes().decode().split("\n")[:-1]


def _read_train_sources(workdir: Path, teacher: Translator) -> Iterator[str]:
    run = RunDirectory(workdir)
    if not run.data_directory.is_dir():
        raise UserError(f"{run.path} does not contain its training data. Set --input.")
    side = int(teacher.config.data.languages != run.read_config().data.languages)
    return (pair[side] for pair in PreparedDataset(run.data_directory).iter_corpus_pairs())


def _check_existing_outputs(paths: list[Path], record_path: Path, record: dict[str, Any]) -> None:
    """Rejects existing `paths` unless the record stored with them equals `record`."""
    existing = [path for path in paths if path.exists()]
    stored_record = json.loads(record_path.read_bytes()) if record_path.exists() else {}
    if existing and not stored_record:
        raise UserError(f"{existing[0]} exists and would be overwritten. Choose another --output.")
    # A search setting that is newer than the stored record had no effect on its output.
    defaults = {
        key: VALUES_WHEN_ABSENT.get(f"decode.{key}", x)
        for key, x in flatten_config(DecodeConfig()).items()
        if key in record
    }
    stored_record = defaults | stored_record
    if existing and stored_record != record:
        changed_keys = ", ".join(key for key in record if stored_record.get(key) != record[key])
        raise UserError(
            f"{existing[0]} comes from another distillation, which differs in: {changed_keys}. "
            "Choose another --output."
        )


def _fingerprint_text(path: Path) -> dict[str, Any]:
    """The SHA-256 and the line count of a text file, which must not be empty."""
    digest, line_count = hashlib.sha256(), 0
    for line in read_lines(path):
        digest.update(f"{line}\n".encode())
        line_count += 1
    if not line_count:
        raise UserError("the source text is empty. Set --input to a file with at least one line.")
    return {"text": digest.hexdigest(), "lines": line_count}


def _hash_weights(teacher: Translator) -> str:
    digest = hashlib.sha256()
    for weights in jax.tree.leaves(teacher.engine.params._replace(bigrams=None, shortlist=None)):
        digest.update(np.asarray(weights).tobytes())
    return digest.hexdigest()
