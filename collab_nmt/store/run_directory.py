"""The files of a run or an export. All paths are relative, so the directory can be moved."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from collab_nmt import __version__
from collab_nmt.config import Config
from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.config.schema import VALUES_WHEN_ABSENT
from collab_nmt.config.validation import validate_config
from collab_nmt.errors import UserError
from collab_nmt.filesystem import PathLike, acquire_lock, is_remote, to_path, write_atomically
from collab_nmt.text.tokenizer import Tokenizer

FORMAT_VERSION = 2
VALID_BLEU = "valid_bleu"
"""The validation fields of metrics.jsonl are named f"{VALID_BLEU}_{decoder}"."""
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "sentencepiece", "sacrebleu", "numpy")

# The settings that may change on resume and that affect the final model or its scores.
_RESULT_KEYS = (
    *("train.steps", "train.patience", "train.keep_best", "train.average_within"),
    *("decode.", "data.convention"),
)
# The settings that an export needs. Its others only describe how it was trained.
_INFERENCE_KEYS = (
    "data.source_lang",
    "data.target_lang",
    "data.placeholder_share",
    "data.bidirectional",
    "model.",
    "decode.",
)


class CorruptFileError(UserError):
    """A stored file is truncated, or does not match its checksum."""


def get_result_settings(config: Config, corpus_hashes: dict[str, str]) -> dict[str, Any]:
    """The inputs of results.json that may change on resume."""
    values = {key: x for key, x in flatten_config(config).items() if key.startswith(_RESULT_KEYS)}
    del values["decode.batch_size"]  # It changes only rounding.
    return values | {"test_sha256": corpus_hashes.get("test")}


class RunDirectory:
    def __init__(self, directory: PathLike) -> None:
        self.path = directory = to_path(directory)
        self.config_path = directory / "config.json"
        self.tokenizer_path = directory / "tokenizer.model"
        self.data_directory = directory / "data"
        self.back_translation_directory = directory / "back_translation"
        self.checkpoint_directory = directory / "checkpoints"
        self.weights_path = directory / "model.safetensors"
        self.bigrams_path = directory / "bigrams.safetensors"
        self.shortlist_path = directory / "shortlist.safetensors"
        self.metrics_path = directory / "metrics.jsonl"
        self.tensorboard_directory = directory / "tensorboard"
        self.results_path = directory / "results.json"
        self.parent_hashes_path = directory / "parent.keys"
        self._config_json: dict[str, Any] | None = None
        self._config: Config | None = None

    def get_test_translations_path(self, decoder: str) -> Path:
        return self.path / f"test.{decoder}.txt"

    def list_reserved_paths(self) -> list[Path]:
        """The files and subdirectories that a run writes, except its test translations."""
        return [
            *(self.config_path, self.tokenizer_path, self.data_directory),
            *(self.checkpoint_directory, self.weights_path, self.bigrams_path, self.metrics_path),
            *(self.tensorboard_directory, self.results_path, self.parent_hashes_path),
            *(self.shortlist_path, self.back_translation_directory),
        ]

    def lock(self) -> AbstractContextManager[object]:
        """Creates the directory, and acquires its exclusive write lock."""
        if self.is_export():
            raise UserError(
                f"{self.path} is an export. To fine-tune it, name it in train.init_from."
            )
        if not self.config_path.exists():
            for path in self.list_reserved_paths():
                if path.exists():
                    raise UserError(f"{path} is not part of a run. Choose another --workdir.")
        self.path.mkdir(parents=True, exist_ok=True)
        return acquire_lock(self.path / ".lock", self.path)

    def list_checkpoint_steps(self) -> list[int]:
        """The complete checkpoints. Orbax commits by a rename or, in a bucket, a marker file."""
        return sorted(
            int(path.name)
            for path in self.list_checkpoint_directories()
            if path.name.isdigit()
            and (not is_remote(path) or (path / "commit_success.txt").exists())
        )

    def list_checkpoint_directories(self) -> list[Path]:
        directory = self.checkpoint_directory
        return list(directory.iterdir()) if directory.is_dir() else []

    def is_trained(self) -> bool:
        return bool(self.list_checkpoint_steps()) or self.weights_path.exists()

    def is_finished(self, settings: dict[str, Any] | None = None) -> bool:
        """Whether the results are those of `settings`, by default the ones in config.json.

        A run that is being extended is not finished, but keeps its final model and results.
        """
        if not (results := self.read_results()):
            return False
        current = get_result_settings(self.read_config(), self.read_corpus_hashes())
        stored = VALUES_WHEN_ABSENT | results.get("settings", current)
        return all((settings or current).get(key, x) == x for key, x in stored.items())

    def is_export(self) -> bool:
        return self.config_path.exists() and self.read_config_json().get("kind") == "export"

    def write_config(
        self,
        config: Config,
        corpus_hashes: dict[str, str],
        tokenizer: Tokenizer | None,
        kind: str = "run",
        extra_fields: Mapping[str, Any] | None = None,
    ) -> None:
        settings = dataclasses.asdict(config)
        del settings["data"]["downloads"], settings["overridden_keys"], settings["paper_settings"]
        del settings["automatic_keys"]
        versions = {"collab_nmt": __version__} | {name: version(name) for name in _LIBRARIES}
        record = {"format_version": FORMAT_VERSION, "kind": kind, "versions": versions}
        hashes: dict[str, Any] = {
            "corpora": corpus_hashes,
            "vocabulary": tokenizer and tokenizer.sha256,
        }
        hashes["architecture"] = _hash_section(settings["model"])
        write_json(self.config_path, {**record, **hashes, **settings, **(extra_fields or {})})
        self._config_json = self._config = None

    def read_config(self) -> Config:
        self._config = self._config or self._parse_config()
        return self._config

    def _parse_config(self) -> Config:
        record, is_export = self.read_config_json(), self.is_export()
        sections = [name for name, part in vars(Config()).items() if dataclasses.is_dataclass(part)]
        required_sections = ("data", "model", "decode") if is_export else sections
        for name in ("recipe", "method", "seed", *required_sections):
            if name not in record:
                raise UserError(f"{self.config_path} is corrupt: it lacks {name}. Restore it.")
        if record.get("architecture") not in (None, _hash_section(record["model"])):
            raise UserError(
                f"the model's settings in {self.config_path} were edited, and do not fit its "
                "weights. Restore the model section, or start a new run."
            )
        values = VALUES_WHEN_ABSENT | {
            f"{name}.{key}": value
            for name in sections
            for key, value in record.get(name, {}).items()
        }
        config = Config(
            record["recipe"], record["method"], record["seed"], sizing=record.get("sizing", "")
        )
        if not is_export:
            return validate_config(apply_overrides(config, values))
        inference_values = {key: x for key, x in values.items() if key.startswith(_INFERENCE_KEYS)}
        for key in values.keys() - inference_values.keys():
            with suppress(UserError):  # A fork may have other training settings and values.
                config = apply_overrides(config, {key: values[key]})
        return apply_overrides(config, inference_values)

    def read_corpus_hashes(self) -> dict[str, str]:
        """The hash of each corpus that the run uses."""
        return dict(self.read_config_json()["corpora"])

    def read_tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.load(self.tokenizer_path)
        if tokenizer.sha256 != self.read_config_json()["vocabulary"]:
            raise UserError(
                f"{self.tokenizer_path} is not the vocabulary that this model was trained with. "
                "Restore the original file."
            )
        return tokenizer

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without a last row that a crash has truncated."""
        if not self.metrics_path.exists():
            return []
        lines = self.metrics_path.read_bytes().split(b"\n")[:-1]
        return [_parse_json_object(line, self.metrics_path) for line in lines if line.strip()]

    def read_results(self) -> dict[str, Any]:
        """The final model's results. Empty until the run has finished once."""
        if self.is_export():
            return dict(self.read_config_json().get("results", {}))
        if not self.results_path.exists():
            return {}
        return _parse_json_object(
            self.results_path.read_bytes(), self.results_path, "Delete it, and run train again."
        )

    def read_config_json(self) -> dict[str, Any]:
        """The content of config.json, which is read once."""
        self._config_json = self._config_json or self._load_config_json()
        return self._config_json

    def _load_config_json(self) -> dict[str, Any]:
        if not self.config_path.is_file():
            raise UserError(f"{self.path} is not a run directory: there is no {self.config_path}.")
        try:
            record: dict[str, Any] = json.loads(self.config_path.read_bytes())
            is_newer = record["format_version"] > FORMAT_VERSION
        except ValueError, KeyError, TypeError:
            raise UserError(
                f"{self.config_path} is corrupt, or belongs to another program."
            ) from None
        if is_newer:
            raise UserError(f"{self.path} was written by a newer release. Upgrade collab_nmt.")
        return record


def _hash_section(section: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(section, sort_keys=True).encode()).hexdigest()


def _parse_json_object(content: bytes, path: Path, remedy: str = "Restore it.") -> dict[str, Any]:
    try:
        return dict(json.loads(content))
    except ValueError, TypeError:
        raise CorruptFileError(f"{path} is corrupt. {remedy}") from None


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())
