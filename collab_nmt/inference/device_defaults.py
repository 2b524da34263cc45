"""Selects the precision, the loop structure and the batch sizes that suit a device."""

from dataclasses import replace
from typing import get_args

import jax.numpy as jnp

from collab_nmt import nar
from collab_nmt.config import DecodeConfig, ModelConfig
from collab_nmt.config.schema import DecodePrecision
from collab_nmt.devices import DeviceSpec
from collab_nmt.errors import make_unknown_name_error
from collab_nmt.inference.bucketing import COARSE_BUCKET_LENGTHS, FINE_BUCKET_LENGTHS, BatchLimits
from collab_nmt.model.transformer import Transformer

_CPU_BATCH_SIZE = 64
_ACCELERATOR_BATCH_SIZE = 512
_TOKENS_PER_SENTENCE = 5 * 256  # In a batch's token budget. The default searches at 256 tokens fit.
_SEARCH_MEMORY_FRACTION = 0.4
_QUEUE_SIZE_FACTOR = 8
_ACCELERATOR_STEPS_PER_CHECK = 4


def resolve_precision(precision: str, device: DeviceSpec) -> str:
    """ "auto" is bfloat16 on an accelerator that has it, and float32 elsewhere."""
    if precision == "auto":
        return "bfloat16" if device.has_bfloat16 and not device.is_cpu else "float32"
    if precision not in get_args(DecodePrecision):
        raise make_unknown_name_error("precision", precision, ["auto", *get_args(DecodePrecision)])
    return precision


def create_inference_model(
    config: ModelConfig, vocab_size: int, precision: str, device: DeviceSpec
) -> Transformer:
    return nar.create_model(
        replace(config, hybrid=False),
        vocab_size,
        dtype=jnp.dtype("float32" if precision == "int8" else precision),
        chunk_limits=device.get_chunk_limits(vocab_size),
        steps_per_check=1 if device.is_cpu else _ACCELERATOR_STEPS_PER_CHECK,
    )


def get_batch_limits(
    model: Transformer, device: DeviceSpec, device_count: int, batch_size: int | None
) -> BatchLimits:
    """The limits for one forward pass over each sentence."""
    max_rows = batch_size or (_CPU_BATCH_SIZE if device.is_cpu else _ACCELERATOR_BATCH_SIZE)
    # One search leaves CPU cores idle during its many small operations, so two run at once.
    thread_count = min(2, max_rows) if device.is_cpu and device_count == 1 else 1
    max_rows //= thread_count
    max_tokens = max_rows * _TOKENS_PER_SENTENCE
    if not device.is_cpu:
        memory_bytes = _SEARCH_MEMORY_FRACTION * device.memory_bytes
        max_tokens = min(max_tokens, int(memory_bytes / _estimate_token_bytes(model)))
    max_length = model.config.max_length
    return BatchLimits(
        COARSE_BUCKET_LENGTHS, max_length, max_rows, max_tokens, device_count, thread_count
    )


def get_search_limits(
    model: Transformer, device: DeviceSpec, device_count: int, decoder: str, settings: DecodeConfig
) -> BatchLimits:
    """The token budget is divided by the number of decoder positions for each source position."""
    limits = get_batch_limits(model, device, device_count, settings.batch_size)
    candidate_count = min(settings.length_beam or 1, limits.max_length - 1)
    is_beam_search = decoder == "ar" and not settings.speculative
    position_count = (
        settings.beam if is_beam_search else max(candidate_count, model.nar_length_ratio)
    )
    return limits._replace(
        bucket_lengths=FINE_BUCKET_LENGTHS if device.is_cpu else limits.bucket_lengths,
        max_tokens=int(limits.max_tokens / position_count),
        queue_size_factor=_QUEUE_SIZE_FACTOR if is_beam_search else 1,
    )


def _estimate_token_bytes(model: Transformer) -> int:
    """Its keys and values in each layer, one layer's activations, and its share of the logits."""
    config = model.config
    cache_size = 6 * config.decoder_depth * config.width
    activation_size = 8 * config.width + config.ffn + 2 * config.heads * config.max_length
    logits_size = 2 * model.vocab_size // COARSE_BUCKET_LENGTHS[0]
    return jnp.dtype(model.dtype).itemsize * cache_size + 4 * (activation_size + logits_size)
