"""Sets up a new run directory, or checks that an existing run matches the configuration."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.data import held_out
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.prepare import prepare_dataset
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.errors import UserError
from collab_nmt.evaluate.metrics import make_bleu_metric
from collab_nmt.filesystem import write_atomically
from collab_nmt.inference.distillation import find_distilled_prefix
from collab_nmt.inference.options import resolve_options
from collab_nmt.store.run_directory import (
    RunDirectory,
    get_result_settings,
    write_json,
)
from collab_nmt.store.weights import repair_final_model
from collab_nmt.train import back_translation, fine_tuning
from collab_nmt.train.corpus_statistics import record_statistics, restore_statistics
from collab_nmt.train.run_settings import (
    adapt_decoder,
    check_hint_steps,
    convert_epochs,
    reject_differences,
    resolve_automatic_settings,
    resolve_new_config,
    resolve_resumed_config,
)

log = logging.getLogger(__name__)


def start_run(run: RunDirectory, config: Config, open_corpora: bool = True) -> Config:
    """Prepares the data, and returns the resolved configuration. The caller holds the lock."""
    for language in config.data.target_languages:
        make_bleu_metric(language)  # Fails early if BLEU's tokenizer is missing.
    nar.check_decoder_settings(config)
    for decoder in config.model.decoders:  # Otherwise, invalid ones would fail after training.
        resolve_options(config, decoder, {})
    is_resumed = run.is_trained()
    config = resolve_resumed_config(run, config) if is_resumed else resolve_new_config(config)
    if is_resumed or not (config.train.epochs or "train.steps" in config.automatic_keys):
        check_hint_steps(config, run)
    data = PreparedDataset(run.data_directory)
    if is_resumed and not open_corpora and _has_all_data(config, data):
        _check_resumable(run, config, run.read_corpus_hashes())
        _record_resumed_config(run, config, run.read_corpus_hashes())
        restore_statistics(run, config)
        return config
    inputs = InputCorpora.open(config.data)
    if is_resumed:
        _prepare_resumed_run(run, config, inputs)
        restore_statistics(run, config)
    else:
        config = _prepare_new_run(run, config, inputs)
    if not run.is_finished():
        held_out.log_dataset_summary(config, inputs, data)
    return config


def _has_all_data(config: Config, data: PreparedDataset) -> bool:
    splits = ("valid", "test") if config.data.test else ("valid",)
    held_out_files = held_out.GeneratedFileManifest(data.path, inputs=())
    return all(map(data.has_split, splits)) and held_out_files.is_intact() and data.is_intact()


def _prepare_new_run(run: RunDirectory, config: Config, inputs: InputCorpora) -> Config:
    """Returns `config` with the settings that depend on the prepared corpus."""
    if not config.data.valid:
        _check_not_distilled(inputs.train.files)
    if config.automatic_keys:
        config = resolve_automatic_settings(config, inputs)
    parent = RunDirectory(config.train.init_from) if config.train.init_from else None
    run.write_config(config, inputs.hashes, None)  # Marks the directory as a run.
    run.results_path.unlink(missing_ok=True)  # The weights that it describes have been deleted.
    if parent:
        hashes = fine_tuning.collect_training_hashes(parent)
        write_atomically(run.parent_hashes_path, hashes.tobytes())
    else:
        run.parent_hashes_path.unlink(missing_ok=True)
    parent_hashes = fine_tuning.read_source_hashes(run.parent_hashes_path)
    if parent and not (len(parent_hashes) or config.data.valid):
        log.warning(
            "Warning: %s has no record of its training data, which the sampled validation set "
            "may overlap. Set data.valid, or name the parent's run in train.init_from.",
            parent.path,
        )
    tokenizer = parent.read_tokenizer() if parent else None
    if is_pending := back_translation.is_pending(run, config):
        back_translation.check_reverse_model(config)
        log.info("Preparing the parallel corpora. `train` then adds the back-translations.")
    paths = [] if is_pending else back_translation.get_output_paths(run, config)
    data = prepare_dataset(config, inputs, run.data_directory, tokenizer, parent_hashes, paths)
    write_atomically(run.tokenizer_path, data.load_tokenizer().model)
    held_out.add_held_out(config, inputs, data)
    if not is_pending:
        config = convert_epochs(config, data)
        config = apply_overrides(config, {"hint.steps": config.hint_steps})
        check_hint_steps(config, run)
        if config.model.nar:
            config = replace(config, model=adapt_decoder(config.model, data.load_dataset()))
        record_statistics(run, config)
    run.write_config(config, inputs.hashes, data.load_tokenizer())
    return config


def _check_not_distilled(paths: Iterable[Path]) -> None:
    for prefix in filter(None, map(find_distilled_prefix, paths)):
        raise UserError(
            f"{prefix} is a distilled corpus, so a validation set sampled from it would score "
            "against the teacher's output. Name one with real references, such as the teacher's: "
            "--config.data.valid=TEACHER/data/valid"
        )


def _prepare_resumed_run(run: RunDirectory, config: Config, inputs: InputCorpora) -> None:
    stored_hashes, hashes = run.read_corpus_hashes(), inputs.hashes
    names = ["train", "valid", "alignments", "monolingual"]
    if config.data.bidirectional or config.data.monolingual:  # Its text was kept out of training.
        names.append("test")
    differences = [
        f"the files of data.{name} have changed"
        for name in names
        if stored_hashes.get(name) != hashes.get(name)
    ]
    reject_differences(run, differences)
    _check_resumable(run, config, hashes)
    tokenizer, data = run.read_tokenizer(), PreparedDataset(run.data_directory)
    if not data.is_intact() or data.load_tokenizer().model != tokenizer.model:
        parent_hashes = fine_tuning.read_source_hashes(run.parent_hashes_path)
        paths = back_translation.get_output_paths(run, config)
        prepare_dataset(config, inputs, run.data_directory, tokenizer, parent_hashes, paths)
    held_out.add_held_out(config, inputs, data)
    _record_resumed_config(run, config, hashes)


def _check_resumable(run: RunDirectory, config: Config, corpus_hashes: dict[str, str]) -> None:
    """Unless the results are those of `config`, training needs a checkpoint to continue from."""
    if run.is_finished(get_result_settings(config, corpus_hashes)):
        return
    if not (steps := run.list_checkpoint_steps()):
        raise UserError(f"{run.path} has no checkpoint to resume from, only a final model.")
    if steps[-1] > config.train.steps:
        difference = f"it has made {steps[-1]} updates, more than train.steps={config.train.steps}"
        reject_differences(run, [difference])


def _record_resumed_config(
    run: RunDirectory, config: Config, corpus_hashes: dict[str, str]
) -> None:
    """Writes config.json. An earlier final model stays, with the settings of its results."""
    if results := run.read_results():
        stored_settings = get_result_settings(run.read_config(), run.read_corpus_hashes())
        updated_results = {"settings": stored_settings} | results
        are_test_scores_stale = corpus_hashes.get("test") != stored_settings["test_sha256"]
        if are_test_scores_stale:
            updated_results |= {
                "test": {},
                "settings": updated_results["settings"] | {"test_sha256": None},
            }
        if updated_results != results:
            write_json(run.results_path, updated_results)
        repair_final_model(run)
    run.write_config(config, corpus_hashes, run.read_tokenizer())
    if results and not run.is_finished():
        log.info("%s keeps its final model until a new one is complete.", run.path)
