"""Fine-tuning: inherits a parent run's architecture, weights and training-source hashes."""

import logging
import operator
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.config.validation import validate_config
from collab_nmt.data.filtering import SOURCE_HASHES_FILE
from collab_nmt.data.sampling import NO_SOURCE_HASHES, SourceHashes
from collab_nmt.errors import UserError
from collab_nmt.model.transformer import Params
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights

log = logging.getLogger(__name__)

# These settings determine the parameter tree, so they must equal the parent's.
_INHERITED_KEYS = (
    *("model.layers", "model.decoder_layers", "model.width", "model.ffn", "model.heads"),
    *("model.norm", "model.share_encoder", "model.tie_output", "data.vocab_size"),
    *("model.encoder_positions", "model.ar_positions", "model.nar_positions"),
)


def inherit_config(config: Config, parent: RunDirectory) -> Config:
    """The configuration of a new run that fine-tunes `parent`."""
    parent_config = parent.read_config()
    if not (parent.is_export() or parent.is_trained()):
        raise UserError(f"train.init_from names {parent.path}, which has no weights yet.")
    is_bidirectional, languages = parent_config.data.bidirectional, parent_config.data.languages
    if is_bidirectional and languages == config.data.languages[::-1]:
        raise UserError(
            f"{parent.path} is bidirectional, and its fine-tuning trains both directions. Keep its "
            f"order: data.source_lang={languages[0]} and data.target_lang={languages[1]}."
        )
    if languages != config.data.languages:
        log.warning(
            "Warning: %s translates %s to %s, and this run %s to %s.",
            *(parent.path, *parent_config.data.languages, *config.data.languages),
        )
    inherited = {key: flatten_config(parent_config)[key] for key in _INHERITED_KEYS}
    if config.model.nar == parent_config.model.nar and config.model.upsampling is None:
        inherited["model.upsampling"] = parent_config.model.upsampling
    keeps_directions = "data.bidirectional" not in config.overridden_keys
    if is_bidirectional and keeps_directions and languages == config.data.languages:
        inherited["data.bidirectional"] = True
    if "model.max_length" not in config.overridden_keys:
        inherited["model.max_length"] = max(config.model.max_length, parent_config.model.max_length)
    config = replace(config, automatic_keys=config.automatic_keys - inherited.keys())
    return _apply_inherited_settings(config, inherited, parent)


def restore_inherited_config(config: Config, run: RunDirectory) -> Config:
    """The configuration for resuming a fine-tuned run. Does not need the parent's files."""
    stored = flatten_config(run.read_config())
    if (key := "optimizer.learning_rate") not in config.overridden_keys:
        config = apply_overrides(config, {key: stored[key]})
    inherited = {key: stored[key] for key in (*_INHERITED_KEYS, "model.max_length")}
    return _apply_inherited_settings(config, inherited, run)


def _apply_inherited_settings(
    config: Config, inherited: Mapping[str, Any], source_run: RunDirectory
) -> Config:
    values = flatten_config(config)
    if changed := [f"{key}={value}" for key, value in inherited.items() if value != values[key]]:
        settings = ", ".join(changed)
        log.warning("To match the weights of %s, this run uses %s.", source_run.path, settings)
    return validate_config(apply_overrides(config, inherited))


def has_parent_decoders(config: Config) -> bool:
    """Whether the parent has trained every decoder of this run, so that it is a valid result."""
    parent_config = RunDirectory(config.train.init_from).read_config()
    child, parent = config.model, parent_config.model
    get_nar_settings = operator.attrgetter("nar", "copy", "upsampling")
    has_nar = not child.nar or get_nar_settings(child) == get_nar_settings(parent)
    has_directions = parent_config.data.bidirectional or not config.data.bidirectional
    return has_nar and has_directions and (parent.ar or not child.ar)


def inherit_params(initial_params: Params, parent: RunDirectory) -> Params:
    """The parent's weights where it has them, resized to this run's `model.max_length`."""
    params, inherited = map(traverse_util.flatten_dict, (initial_params, load_weights(parent)))
    new_modules = dict.fromkeys(path[0] for path in params if path not in inherited)
    module_names = ", ".join(new_modules) or "none"
    log.info("Weights come from %s. New modules: %s.", parent.path, module_names)
    for path in params.keys() & inherited.keys():
        old, new = inherited[path], np.asarray(params[path])
        if old.shape == new.shape:
            params[path] = old
        elif path[-1] == "positions":
            params[path] = np.concatenate([old[: len(new)], new[len(old) :]])
        else:
            decoder = nar.get_decoder(parent.read_config().model.nar)
            params[path] = decoder.resize_param(path, old, new)
    return traverse_util.unflatten_dict(params)


def collect_training_hashes(parent: RunDirectory) -> SourceHashes:
    """Hashes of the training sources of `parent` and its ancestors. Empty for an export."""
    source_keys = read_source_hashes(parent.data_directory / SOURCE_HASHES_FILE)
    return np.union1d(source_keys, read_source_hashes(parent.parent_hashes_path))


def read_source_hashes(path: Path) -> SourceHashes:
    return np.frombuffer(path.read_bytes(), "<u8") if path.exists() else NO_SOURCE_HASHES
