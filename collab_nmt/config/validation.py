"""Rejects invalid combinations of settings."""

import re
from collections.abc import Iterator

from collab_nmt.config.methods import COUPLING_KEYS
from collab_nmt.config.overrides import apply_overrides, flatten_config
from collab_nmt.config.schema import Config, DataConfig, split_names
from collab_nmt.errors import UserError

_MAX_WEIGHT = 100


def validate_config(config: Config) -> Config:
    """Returns `config` with every value converted to its declared type, or raises `UserError`."""
    config = apply_overrides(config, flatten_config(config))
    values = flatten_config(config)
    for key in ("data.source_lang", "data.target_lang", "data.train"):
        if not values[key]:
            raise UserError(f"{key} is not set. Add --config.{key}=...")
    for message in _iter_errors(config, [key for key in COUPLING_KEYS if values[key]]):
        raise UserError(message)
    return config


def _iter_corpus_errors(data: DataConfig) -> Iterator[str]:
    count = len(split_names(data.train))
    try:
        is_valid = [0 < weight <= _MAX_WEIGHT for weight in data.corpus_weights] == [True] * count
    except ValueError:
        is_valid = False
    if not is_valid:
        yield (
            f"data.weights={data.weights} must have one number for each of the {count} corpora of "
            f"data.train, above 0 and at most {_MAX_WEIGHT}."
        )
    if data.alignments and (data.weights or data.bidirectional or data.monolingual):
        yield "data.weights, data.bidirectional and data.monolingual exclude data.alignments."
    if data.reverse_model and not data.monolingual:
        yield "data.reverse_model translates data.monolingual, which is not set."


def _iter_errors(config: Config, coupling_keys: list[str]) -> Iterator[str]:
    data, model, objective, hint = config.data, config.model, config.objective, config.hint
    if data.source_lang == data.target_lang:
        yield f"data.source_lang and data.target_lang must differ, but both are {data.source_lang}."
    for key, code in zip(("data.source_lang", "data.target_lang"), data.languages, strict=True):
        if not re.fullmatch(r"\w[\w.-]*", code):
            yield f"{key}={code} must be a language code, such as de or pt-BR."
    yield from _iter_corpus_errors(data)
    if data.monolingual and config.train.init_from and not data.reverse_model:
        yield "data.monolingual with train.init_from needs a model for it in data.reverse_model."
    if not model.decoders:
        yield "the model has no decoder. Set model.ar=true, or name one in model.nar."
    if model.width % 2 or model.width % model.heads:
        yield f"model.width={model.width} must be even and a multiple of model.heads={model.heads}."
    if config.train.tokens_per_batch < model.max_length:
        yield (
            f"train.tokens_per_batch={config.train.tokens_per_batch} must be at least "
            f"model.max_length={model.max_length}. Raise the first, or lower the second."
        )
    if len(model.decoders) < 2:
        is_enabled = {
            "model.share_encoder=false": not model.share_encoder,
            "model.hybrid": model.hybrid,
            "decode.rerank": config.decode.rerank,
            "decode.speculative": config.decode.speculative,
        }
        for name in [*coupling_keys, *(name for name in is_enabled if is_enabled[name])]:
            yield (
                f"{name} needs two decoders, and this model has one. "
                "Choose a method that fits, such as :ar or :cmlm for one, or :dcmcl for two."
            )
    if model.hybrid and not coupling_keys:
        yield "model.hybrid=true adds a teacher, but every mutual and contrastive weight is 0."
    if objective.selection != "all" and not (objective.mutual_ar or objective.mutual_nar):
        yield (
            f"objective.selection={objective.selection} selects tokens for mutual learning, "
            "but objective.mutual_ar and objective.mutual_nar are both 0."
        )
    if not model.nar and (objective.mask_ratio is not None or model.copy != "uniform"):
        yield "objective.mask_ratio and model.copy need a NAR decoder, and this model has none."
    if not model.nar and model.upsampling:
        yield "model.upsampling needs the DAG decoder. Choose :dag or :combined-dag."
    if data.alignments and model.copy != "fertility":
        yield "data.alignments is only read for fertilities. Set model.copy=fertility."
    if config.hint_steps and not model.nar:
        yield "the hint needs a NAR decoder, and this model has none. Set hint.share=0."
    has_curriculum = hint.share or hint.steps or objective.glance_schedule == "hint"
    if not has_curriculum and (hint.schedule != "loss" or hint.loss_min_from):
        yield "hint.schedule and hint.loss_min_from need a hint. Choose :combined or a dmcl method."
    if objective.glance_schedule == "hint" and (config.hint_steps or not objective.glance):
        yield (
            "objective.glance_schedule=hint replaces the hint with glancing. "
            "It needs hint.share=0, and objective.glance above 0."
        )
    if hint.loss_min_from and hint.schedule != "loss":
        yield f"hint.loss_min_from needs hint.schedule=loss, not {hint.schedule}."
    if hint.score_revealed and (objective.mutual_ar or objective.mutual_nar or model.hybrid):
        yield (
            "hint.score_revealed=true would make NAR a teacher on tokens copied from the hint. "
            "It needs objective.mutual_ar=0, objective.mutual_nar=0 and model.hybrid=false."
        )
