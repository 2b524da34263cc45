"""Converts the encoder and the AR decoder to a CTranslate2 model."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from collab_nmt.config import Config, ModelConfig
from collab_nmt.config.schema import Positions
from collab_nmt.errors import UserError
from collab_nmt.model.layers import make_sinusoidal_positions
from collab_nmt.model.transformer import Params
from collab_nmt.text.tokenizer import Tokenizer

# CTranslate2 fixes these names, and keeps its settings in a config.json too.
VOCABULARY_FILE = "shared_vocabulary.json"
WEIGHTS_FILE = "model.bin"

_LAYER_NORM_EPSILON = 1e-6  # Flax's default. CTranslate2's is 1e-5.


class ConvertedModel(NamedTuple):
    settings: dict[str, Any]
    files: dict[str, bytes]


def convert_model(config: Config, params: Params, tokenizer: Tokenizer) -> ConvertedModel:
    """The weights stay float32. CTranslate2 can quantize them as it loads them."""
    if not config.model.ar:
        raise UserError(
            f"CTranslate2 runs only an AR decoder, and this model ({config.method}) has none. "
            "Use --format=native."
        )
    spec = _make_spec(config.model, params)
    spec.register_source_vocabulary(tokenizer.pieces)
    spec.register_target_vocabulary(tokenizer.pieces)
    spec.validate()
    spec.optimize()  # Stores a tied table once.
    with tempfile.TemporaryDirectory() as directory:
        spec.save(directory)
        files = {
            name: Path(directory, name).read_bytes() for name in (VOCABULARY_FILE, WEIGHTS_FILE)
        }
        return ConvertedModel(json.loads(Path(directory, "config.json").read_bytes()), files)


def _make_spec(config: ModelConfig, params: Params) -> Any:
    try:
        from ctranslate2.specs import TransformerSpec
    except ImportError:
        raise UserError(
            "--format=ctranslate2 needs CTranslate2. Run: pip install ctranslate2"
        ) from None
    layer_counts = config.layers, config.decoder_depth
    spec = TransformerSpec.from_config(layer_counts, config.heads, pre_norm=config.norm == "pre")
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = _LAYER_NORM_EPSILON

    suffix = "shared" if config.share_encoder else "ar"
    table = np.asarray(params[f"embedding_{suffix}"])
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = table if config.tie_output else np.asarray(params["output_ar"])
    _set_stack(spec.encoder, params[f"encoder_{suffix}"], config, config.encoder_positions)
    _set_stack(spec.decoder, params["decoder_ar"], config, config.ar_positions)
    return spec


def _set_stack(spec: Any, stack: Params, config: ModelConfig, positions: Positions) -> None:
    # CTranslate2's own sinusoids have other frequencies, so these are stored as a table.
    if positions == "learned":
        table = stack["positions"]
    else:
        table = make_sinusoidal_positions(config.max_length, config.width)
    spec.position_encodings.encodings = np.asarray(table)
    if config.norm == "pre":
        _set_norm(spec.layer_norm, stack["norm"])
    for index, layer in enumerate(spec.layer):
        _set_layer(layer, stack[f"layers_{index}"])


def _set_layer(spec: Any, layer: Params) -> None:
    _set_norm(spec.self_attention.layer_norm, layer["self_norm"])
    _set_attention(spec.self_attention, layer["self_attention"], ["query", "key", "value"], ["out"])
    if "cross_attention" in layer:
        _set_norm(spec.attention.layer_norm, layer["cross_norm"])
        groups = ["query"], ["key", "value"], ["out"]
        _set_attention(spec.attention, layer["cross_attention"], *groups)
    _set_norm(spec.ffn.layer_norm, layer["ffn_norm"])
    for linear, name in ((spec.ffn.linear_0, "ffn_in"), (spec.ffn.linear_1, "ffn_out")):
        linear.weight = np.asarray(layer[name]["kernel"]).T
        linear.bias = np.asarray(layer[name]["bias"])


def _set_attention(spec: Any, attention: Params, *groups: list[str]) -> None:
    """CTranslate2 fuses each group of projections with the same input into one matrix."""
    for linear, names in zip(spec.linear, groups, strict=True):
        linear.weight = np.concatenate([np.asarray(attention[name]["kernel"]).T for name in names])


def _set_norm(spec: Any, norm: Params) -> None:
    spec.gamma, spec.beta = np.asarray(norm["scale"]), np.asarray(norm["bias"])
