"""The non-autoregressive decoders. `model.nar=NAME` selects `DECODER` in the module `nar.NAME`."""

import importlib
import pkgutil
from typing import Any

from jaxtyping import PRNGKeyArray

from collab_nmt.config import Config, ModelConfig
from collab_nmt.errors import UserError, make_unknown_name_error
from collab_nmt.model.transformer import Params, Transformer
from collab_nmt.nar.protocol import NarDecoder

OPTIONAL_SETTINGS = frozenset(
    {
        "model.copy",
        "model.upsampling",
        "objective.mask_ratio",
        "objective.glance",
        "hint.share",
        "decode.iterations",
        "decode.length_prior",
        "decode.doubt_neighbours",
        "decode.refined_lengths",
        "decode.bigram_weight",
        "decode.path_search",
        "decode.speculative",
        "decode.shortlist",
    }
)
"""The settings that only some decoders implement."""


def get_decoder(name: str | None) -> NarDecoder:
    """`DECODER` of the module `nar.<name>`. A stored name cannot import any other module."""
    module_names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name in module_names and (decoder := _import_decoder(str(name))):
        return decoder
    raise make_unknown_name_error("NAR decoder", str(name), filter(_import_decoder, module_names))


def _import_decoder(module_name: str) -> NarDecoder | None:
    return getattr(importlib.import_module(f"{__name__}.{module_name}"), "DECODER", None)


def check_decoder_settings(config: Config) -> None:
    """Rejects a training setting that the decoder does not implement.

    `objective.glance`, `decode.length_prior`, `decode.doubt_neighbours`,
    `decode.refined_lengths`, `decode.bigram_weight` and `decode.shortlist` are ignored where they
    are unsupported, because a recipe sets them for all of its methods.
    """
    if config.model.nar is None:
        return
    decoder = get_decoder(config.model.nar)
    remedies = {
        "model.copy": config.model.copy != "uniform" and "Set it to uniform",
        "model.upsampling": config.model.upsampling is not None and "Leave it unset",
        "objective.mask_ratio": config.objective.mask_ratio is not None and "Set it to none",
        "objective.glance": config.objective.glance_schedule != "errors"
        and "Leave objective.glance_schedule unset",
        "hint.share": config.hint_steps > 0 and "Set it to 0, and leave hint.steps unset",
        "decode.iterations": (config.decode.iterations or 1) > 1 and "Leave it unset",
        "decode.path_search": config.decode.path_search != "auto" and "Leave it unset",
        "decode.speculative": config.decode.speculative and "Choose :combined-dag",
    }
    for key, remedy in remedies.items():
        if remedy and key not in decoder.supported_settings:
            raise UserError(f"model.nar={config.model.nar} does not support {key}. {remedy}.")


def create_model(config: ModelConfig, vocab_size: int, **attributes: Any) -> Transformer:
    """A `Transformer` with `attributes`, and as many NAR positions as its decoder needs."""
    max_nar_length = get_decoder(config.nar).get_max_input_length(config) if config.nar else None
    return Transformer(config, vocab_size, max_nar_length=max_nar_length, **attributes)


def init_params(model: Transformer, key: PRNGKeyArray, with_hint: bool) -> Params:
    """The parameters of `model` and of its NAR decoder."""
    params = dict(model.init_shared_params(key, with_hint))
    if model.config.nar:
        params |= get_decoder(model.config.nar).init_params(key, model)
    return params
