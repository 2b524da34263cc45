"""The presets of `model.size`, and the settings that follow from a corpus and a kind of device."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.config.schema import BASE, BIG, IWSLT, SMALL, TINY, Config, ModelConfig

_CPU_FLOPS = 9e10  # What training sustains on two cores.
_ACCELERATOR_FLOPS = 1e14  # An estimate for one device.
_CPU_SECONDS = 100 * 60  # This leaves time for validation within two hours.
_ACCELERATOR_SECONDS = 12 * 3600
_CPU_BATCH_TOKENS = 2048
_MIN_BATCH_TOKENS = 512
_MIN_UPDATES_PER_EPOCH = 20
_MIN_TOKENS_PER_PARAMETER = 5  # With fewer in the time budget, a smaller model is chosen.
_MAX_EPOCHS = 60
_MAX_FINE_TUNING_EPOCHS = 20
_MIN_STEPS = 300
_VALIDATION_COUNT = 30
_PATIENCE = 8
_FINE_TUNING_RATE_FACTOR = 0.1
_FINE_TUNING_VALIDATE_EVERY = 100


class Preset(NamedTuple):
    model: ModelConfig
    optimizer: str
    learning_rate: float
    warmup: int
    max_corpus_tokens: float
    max_vocab_size: int
    max_batch_tokens: int

    @property
    def settings(self) -> dict[str, Any]:
        sizes = ("layers", "width", "ffn", "heads", "max_length")
        return {f"model.{name}": getattr(self.model, name) for name in sizes} | {
            "optimizer.name": self.optimizer,
            "optimizer.learning_rate": self.learning_rate,
            "optimizer.warmup": self.warmup,
            "optimizer.decay": "constant",
            "optimizer.weight_decay": 0.1 if self.optimizer == "muon" else 0.01,
        }


PRESETS = {
    "tiny": Preset(TINY, "muon", 1e-2, 100, 1e6, 8000, 2048),
    "small": Preset(SMALL, "muon", 5e-3, 300, 3e6, 8000, 4096),
    "iwslt": Preset(IWSLT, "adam", 5e-4, 4000, 1e7, 10_000, 8192),
    "base": Preset(BASE, "adam", 5e-4, 4000, 3e8, 32_000, 24_576),
    "big": Preset(BIG, "adam", 3e-4, 4000, math.inf, 32_000, 65_536),
}
_PRESET_KEYS = frozenset(PRESETS["tiny"].settings)
_DERIVED_KEYS = frozenset(
    {
        *("data.vocab_size", "model.dropout", "train.tokens_per_batch", "train.steps"),
        *("train.validate_every", "train.checkpoint_every", "train.patience"),
    }
)


class CorpusSize(NamedTuple):
    token_count: int
    """An estimate of the target tokens, with those of mirrored and back-translated pairs."""
    character_count: int
    """Distinct characters, each of which needs a piece in the vocabulary."""


class Hardware(NamedTuple):
    is_cpu: bool
    device_count: int = 1

    @property
    def flops(self) -> float:
        return _CPU_FLOPS if self.is_cpu else _ACCELERATOR_FLOPS * self.device_count


def apply_size(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Sets a recipe's `automatic_keys`, and applies the preset if the size names one.

    A flag is explicit, and so is a recipe's value that differs from the default. A size that is a
    flag replaces the recipe's layer sizes and optimizer.
    """
    config = apply_overrides(config, {"model.size": overrides.get("model.size", config.model.size)})
    size = config.model.size
    if size == "none":
        return config
    values, defaults = flatten_config(config), flatten_config(Config())
    keys = {key for key in _PRESET_KEYS | _DERIVED_KEYS if values[key] == defaults[key]}
    keys |= _PRESET_KEYS if "model.size" in overrides else set()
    keys -= overrides.keys()
    if size == "auto":
        return dataclasses.replace(config, automatic_keys=frozenset({*keys, "model.size"}))
    config = _apply_automatic(config, PRESETS[size].settings, keys)
    return dataclasses.replace(config, automatic_keys=frozenset(keys))


def get_fine_tuning_settings(config: Config) -> dict[str, Any]:
    """A lower learning rate and validation interval than from scratch, against overfitting."""
    return {
        "optimizer.learning_rate": _FINE_TUNING_RATE_FACTOR * config.optimizer.learning_rate,
        "train.validate_every": min(config.train.validate_every, _FINE_TUNING_VALIDATE_EVERY),
    }


def plan_training(
    config: Config, corpus: CorpusSize, hardware: Hardware, nar_length_ratio: float
) -> Config:
    """Chooses the values of `config.automatic_keys`, and explains them in `sizing`."""
    keys, seconds = config.automatic_keys, _CPU_SECONDS if hardware.is_cpu else _ACCELERATOR_SECONDS
    if config.data.monolingual and not config.data.reverse_model:
        seconds //= 2  # The reverse model takes the rest.

    def count_affordable_tokens(config: Config) -> float:
        return seconds * hardware.flops / _estimate_token_flops(config, nar_length_ratio)

    names, reason = _list_candidate_sizes(config, corpus)
    for name in reversed(names):
        sized = _apply_automatic(config, _get_size_settings(name, corpus, hardware), keys)
        if count_affordable_tokens(sized) >= _MIN_TOKENS_PER_PARAMETER * _count_parameters(sized):
            break
    if name != names[-1]:
        reason = f"is the largest that trains in {seconds / 3600:.1f} hours"

    batch_tokens = max(sized.train.tokens_per_batch, sized.model.max_length)
    epoch_steps = corpus.token_count / batch_tokens
    max_epochs = _MAX_FINE_TUNING_EPOCHS if config.train.init_from else _MAX_EPOCHS
    steps = min(max_epochs * epoch_steps, count_affordable_tokens(sized) / batch_tokens)
    steps = max(_round_to_two_digits(steps), _MIN_STEPS)
    if config.train.epochs:
        steps = math.ceil(config.train.epochs * epoch_steps)
    elif "train.steps" not in keys:
        steps = config.train.steps
    interval = max(_round_to_two_digits(steps / _VALIDATION_COUNT), 50)
    settings = {
        "model.dropout": _select_dropout(sized, corpus, steps / epoch_steps),
        "optimizer.warmup": max(min(sized.optimizer.warmup, steps // 10), 1),
        "train.tokens_per_batch": batch_tokens,
        "train.steps": steps,
        "train.validate_every": interval,
        "train.checkpoint_every": min(interval, 2000),
        "train.patience": _PATIENCE,
    }
    sized = _apply_automatic(sized, settings, keys)
    if config.train.init_from:
        sized = _apply_automatic(sized, get_fine_tuning_settings(sized), keys)
    minutes = steps * batch_tokens / count_affordable_tokens(sized) * seconds / 60
    devices = "two CPU cores" if hardware.is_cpu else f"{hardware.device_count} accelerator(s)"
    values = flatten_config(sized)
    choices = "".join(f", {key}={values[key]}" for key in sorted(keys & _DERIVED_KEYS))
    sizing = (
        f"model.size={name}, which {reason}{choices}. The corpus has about "
        f"{_round_to_two_digits(corpus.token_count):,} target tokens. Estimate: "
        f"{steps / epoch_steps:.1f} epochs, in {math.ceil(minutes):,} minutes on {devices}."
    )
    return dataclasses.replace(sized, sizing=sizing)


def _list_candidate_sizes(config: Config, corpus: CorpusSize) -> tuple[list[str], str]:
    """The sizes to choose from, in ascending order, and the reason for the last."""
    if config.model.size != "auto":
        return [config.model.size], "was requested"
    names = list(PRESETS)
    if not config.automatic_keys >= {"model.width", "model.ffn"}:
        area = config.model.width * config.model.ffn
        fitting = (x for x in names if PRESETS[x].model.width * PRESETS[x].model.ffn >= area)
        return [next(fitting, names[-1])], "is nearest to the model's layer sizes"
    count = 1 + sum(corpus.token_count > preset.max_corpus_tokens for preset in PRESETS.values())
    return names[:count], "suits the size of the corpus"


def _get_size_settings(name: str, corpus: CorpusSize, hardware: Hardware) -> dict[str, Any]:
    preset = PRESETS[name]
    vocab_size = min(1000 * math.ceil(0.012 * math.sqrt(corpus.token_count)), preset.max_vocab_size)
    batch_tokens = 1 << (corpus.token_count // _MIN_UPDATES_PER_EPOCH // 2).bit_length()
    max_batch_tokens = _CPU_BATCH_TOKENS if hardware.is_cpu else preset.max_batch_tokens
    return preset.settings | {
        "model.size": name,
        "data.vocab_size": max(vocab_size, 1000 * math.ceil(corpus.character_count / 1000 + 0.5)),
        "train.tokens_per_batch": min(max(batch_tokens, _MIN_BATCH_TOKENS), max_batch_tokens),
    }


def _select_dropout(config: Config, corpus: CorpusSize, epochs: float) -> float:
    """It rises with the number of epochs, if the model is large enough to memorize the corpus."""
    if epochs < 8:
        return 0.05
    if epochs < 30 or corpus.token_count > _count_parameters(config):
        return 0.1
    return 0.2 if config.model.width <= TINY.width else 0.3


def _count_layer_parameters(model: ModelConfig) -> tuple[int, int]:
    """Those of the encoder, and of one decoder."""
    attention, ffn = 4 * model.width**2, 2 * model.width * model.ffn
    return model.layers * (attention + ffn), model.decoder_depth * (2 * attention + ffn)


def _count_parameters(config: Config) -> int:
    encoder, decoder = _count_layer_parameters(config.model)
    embedding = config.model.width * config.data.vocab_size
    return encoder + len(config.model.decoders) * decoder + embedding


def _estimate_token_flops(config: Config, nar_length_ratio: float) -> float:
    """Six for each use of a weight: two in the forward pass, and four in the backward pass."""
    encoder, decoder = _count_layer_parameters(config.model)
    projection = config.model.width * config.data.vocab_size
    return 6 * (encoder + (config.model.ar + nar_length_ratio) * (decoder + projection))


def _apply_automatic(config: Config, settings: Mapping[str, Any], keys: Collection[str]) -> Config:
    return apply_overrides(config, {key: x for key, x in settings.items() if key in keys})


def _round_to_two_digits(value: float) -> int:
    return int(float(f"{value:.2g}"))
