"""Translates `data.monolingual` into the source language, with a model for that direction."""

import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from collab_nmt.config import Config, DataConfig, ObjectiveConfig
from collab_nmt.config.methods import apply_method
from collab_nmt.config.overrides import flatten_config
from collab_nmt.config.validation import validate_config
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources.split_cache import get_split_paths, write_splits
from collab_nmt.data.text_io import write_lines
from collab_nmt.distributed import get_process_group
from collab_nmt.errors import UserError
from collab_nmt.filesystem import get_absolute_path, to_path
from collab_nmt.inference.distillation import distill_corpus
from collab_nmt.store.run_directory import RunDirectory

log = logging.getLogger(__name__)

_SAMPLING_SIZE = 10  # Edunov et al. 2018: a small corpus's model needs restricted sampling.
_OUTPUT_NAME = "synthetic"
_INPUT_NAME = "monolingual.txt"
_INPUT_KEYS = (
    *("seed", "data.reverse_model", "data.weights", "data.vocab_size", "model.size"),
    *("model.layers", "model.width", "model.ffn", "model.dropout", "model.max_length"),
    *("optimizer.learning_rate", "optimizer.warmup", "train.tokens_per_batch"),
)
"""Changing this list would rename the directories of stored runs."""


def get_output_paths(run: RunDirectory, config: Config) -> list[Path]:
    """The source and the target file of the back-translated corpus. Empty without one."""
    if not config.data.monolingual:
        return []
    return get_split_paths(_get_directory(run, config), _OUTPUT_NAME, config.data.languages)


def is_pending(run: RunDirectory, config: Config) -> bool:
    return not (run.is_trained() or all(path.exists() for path in get_output_paths(run, config)))


def check_reverse_model(config: Config) -> None:
    if not config.data.reverse_model:
        return
    reverse, data = RunDirectory(config.data.reverse_model).read_config(), config.data
    has_languages = {*reverse.data.languages} == {*data.languages}
    if not (
        reverse.model.ar and has_languages and data.source_lang in reverse.data.target_languages
    ):
        raise UserError(
            f"data.reverse_model needs an AR decoder for {data.target_lang}-{data.source_lang}, "
            f"with these codes, but is {reverse.method} for {'-'.join(reverse.data.languages)}."
        )


def back_translate(
    run: RunDirectory, config: Config, train_model: Callable[[Config, Path], object]
) -> None:
    """A collective that resumes. The run's prepared data must have only its parallel corpora."""
    run_on_primary = get_process_group().run_on_primary
    directory = to_path(run_on_primary(lambda: str(_get_directory(run, config))))
    run_on_primary(lambda: _write_inputs(run, config, directory))
    model_path = to_path(config.data.reverse_model or directory / "model")
    if not (config.data.reverse_model or run_on_primary(RunDirectory(model_path).is_finished)):
        log.info("Training the model for back-translation in %s.", model_path)
        train_model(_make_reverse_config(config, directory), model_path)
    distill_corpus(
        model_path,
        directory / _OUTPUT_NAME,
        directory / _INPUT_NAME,
        decoder="ar",
        target_lang=config.data.source_lang,
        sampling=_SAMPLING_SIZE,
    )


def _get_directory(run: RunDirectory, config: Config) -> Path:
    """Its name depends on the inputs, which may change until the run has a checkpoint."""
    values = flatten_config(config)
    inputs = json.dumps([run.read_corpus_hashes(), *map(values.get, _INPUT_KEYS)], sort_keys=True)
    name = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    return get_absolute_path(run.back_translation_directory) / name


def _write_inputs(run: RunDirectory, config: Config, directory: Path) -> None:
    data = PreparedDataset(run.data_directory)
    directory.mkdir(parents=True, exist_ok=True)
    if not config.data.reverse_model:
        valid_pairs = zip(*data.read_held_out("valid"), strict=True)
        splits = {"train": data.iter_corpus_pairs(), "valid": valid_pairs}
        write_splits(directory, splits, config.data.languages)

    def iter_fitting_lines() -> Iterator[str]:
        tokenizer, lines = data.load_tokenizer(), InputCorpora.open(config.data).read_monolingual()
        for chunk in itertools.batched(lines, 10_000):
            for line, tokens in zip(chunk, tokenizer.encode(chunk), strict=True):
                if len(tokens) < config.model.max_length:
                    yield line

    write_lines(directory / _INPUT_NAME, iter_fitting_lines())


def _make_reverse_config(config: Config, directory: Path) -> Config:
    """An AR model with the run's sizes, optimizer and length."""
    data = DataConfig(
        source_lang=config.data.target_lang,
        target_lang=config.data.source_lang,
        train=str(directory / "train"),
        valid=str(directory / "valid"),
        cache=config.data.cache,
        vocab_size=config.data.vocab_size,
        placeholder_share=0,
    )
    model = replace(config.model, copy="uniform", upsampling=None, share_encoder=True)
    objective = ObjectiveConfig(label_smoothing=config.objective.label_smoothing)
    reverse = Config(config.recipe, seed=config.seed, data=data, model=model, objective=objective)
    reverse = replace(reverse, optimizer=config.optimizer, train=config.train)
    return validate_config(apply_method(reverse, "ar"))
