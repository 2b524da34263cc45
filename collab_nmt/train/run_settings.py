"""Resolves the settings that depend on a run's corpus, its device or its stored values."""

import logging
import math
import statistics
from dataclasses import replace

import jax

from collab_nmt import nar
from collab_nmt.config import Config, ModelConfig
from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.config.schema import VALUES_WHEN_ABSENT
from collab_nmt.config.sizing import Hardware, plan_training
from collab_nmt.config.validation import validate_config
from collab_nmt.data.batch_iterator import count_epoch_batches
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.corpus_size import measure_corpus
from collab_nmt.data.indexed_dataset import IndexedDataset
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.errors import UserError
from collab_nmt.inference.options import supports_option
from collab_nmt.store.run_directory import (
    RunDirectory,
)
from collab_nmt.train import fine_tuning
from collab_nmt.train.device_defaults import get_batch_shape

log = logging.getLogger(__name__)

# Settings that may change after the first checkpoint. Corpora are compared by content, not by path.
_MUTABLE_ON_RESUME = (
    *("data.train", "data.valid", "data.test", "data.dir", "data.cache", "data.convention"),
    "data.alignments",
    *("data.monolingual", "train.epochs"),
    *("train.steps", "train.patience", "train.keep_best", "train.average_within"),
    *("train.tokens_per_pass", "train.weight_shards", "train.remat", "train.precision"),
    "train.fused_attention",
    *("train.log_every", "train.validate_every", "train.checkpoint_every"),
    "decode.",
)


def resolve_new_config(config: Config) -> Config:
    resolved: dict[str, float] = {}
    if not supports_option(config.model, "bigram_weight"):
        resolved["decode.bigram_weight"] = 0  # A positive weight implies a file of counts.
    if config.data.alignments:  # Added pairs would have no alignment.
        resolved["data.placeholder_share"] = 0
    if config.hint.loss_min_from:
        teacher = RunDirectory(config.hint.loss_min_from)
        resolved["hint.loss_min"] = _read_converged_loss(teacher)
    config = apply_overrides(config, resolved)
    if config.train.init_from:
        return fine_tuning.inherit_config(config, RunDirectory(config.train.init_from))
    return config


def resolve_automatic_settings(config: Config, inputs: InputCorpora) -> Config:
    hardware = Hardware(jax.default_backend() == "cpu", jax.device_count())
    length_ratio = nar.create_model(config.model, config.data.vocab_size).nar_length_ratio
    config = plan_training(config, measure_corpus(config.data, inputs), hardware, length_ratio)
    log.info("%s", config.sizing)
    return validate_config(config)


def convert_epochs(config: Config, data: PreparedDataset) -> Config:
    """Sets `train.steps`, if `train.epochs` is set."""
    if not config.train.epochs:
        return config
    dataset = data.load_dataset()
    steps = config.train.epochs * count_epoch_batches(dataset, get_batch_shape(config, dataset))
    return apply_overrides(config, {"train.steps": math.ceil(steps)})


def adapt_decoder(config: ModelConfig, dataset: IndexedDataset) -> ModelConfig:
    lengths = dataset.source.lengths, dataset.target.lengths
    config, omitted_count = nar.get_decoder(config.nar).adapt_to_corpus(config, *lengths)
    if omitted_count:
        log.info(
            "The NAR loss omits %d of %d pairs: their target is too long or too short for the "
            "decoder at model.upsampling=%s.",
            *(omitted_count, len(dataset.source), config.upsampling),
        )
    return config


def resolve_resumed_config(run: RunDirectory, config: Config) -> Config:
    """Keeps the values resolved when the run started, so extending it cannot re-enable the hint."""
    stored_config = run.read_config()
    stored_values = flatten_config(stored_config)
    kept_keys = {*VALUES_WHEN_ABSENT, *config.paper_settings, *config.automatic_keys}
    kept_keys -= config.overridden_keys
    if config.model.size == "auto":
        kept_keys.add("model.size")
    if config.train.epochs == stored_config.train.epochs is not None:
        kept_keys.add("train.steps")
    if config.hint.steps is None:
        kept_keys.add("hint.steps")
    if config.model.upsampling is None:
        kept_keys.add("model.upsampling")
    if config.hint.loss_min_from:
        kept_keys.add("hint.loss_min")
    config = apply_overrides(config, {key: stored_values[key] for key in kept_keys})
    config = replace(config, sizing=stored_config.sizing)
    if config.train.epochs != stored_config.train.epochs:
        config = convert_epochs(config, PreparedDataset(run.data_directory))
    if config.train.init_from:
        config = fine_tuning.restore_inherited_config(config, run)
    # hint.steps may be lowered while the hint is still active.
    if max([1, *run.list_checkpoint_steps()]) <= config.hint_steps < stored_config.hint_steps:
        stored_values["hint.steps"] = config.hint.steps
    differences = [
        f"{key} was {stored_values[key]!r} and is now {value!r}"
        for key, value in flatten_config(config).items()
        if value != stored_values[key] and not key.startswith(_MUTABLE_ON_RESUME)
    ]
    reject_differences(run, differences)
    return config


def check_hint_steps(config: Config, run: RunDirectory) -> None:
    if config.hint_steps < config.train.steps:
        return
    remedy = "Lower hint.steps, or raise train.steps."
    if steps := run.list_checkpoint_steps():
        flag = f"--config.hint.steps={max(steps[-1], 1)}"
        remedy = f"To end the hint now, set {flag} and a train.steps above that."
    raise UserError(
        f"hint.steps={config.hint_steps} must be less than train.steps={config.train.steps}: the "
        f"model must train without the hint before it can translate. {remedy}"
    )


def reject_differences(run: RunDirectory, differences: list[str]) -> None:
    if differences:
        raise UserError(
            f"{run.path} contains a different run: {'; '.join(differences)}. "
            "Choose another --workdir, or undo the change."
        )


def _read_converged_loss(teacher: RunDirectory) -> float:
    """The unsmoothed AR loss over the last tenth of a finished run's logged updates."""
    losses = [row["nll_ar"] for row in teacher.read_metrics() if row.get("nll_ar") is not None]
    if not (teacher.results_path.exists() and losses):
        raise UserError(
            f"hint.loss_min_from must name a finished run with an AR decoder: {teacher.path} "
            "is not one."
        )
    return statistics.fmean(losses[len(losses) * 9 // 10 :])
