"""Selects the batch shape, and the dtypes, the attention kernel and the microbatch size."""

import jax.numpy as jnp

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.data.indexed_dataset import IndexedDataset
from collab_nmt.data.packing import BatchShape, compute_batch_shape
from collab_nmt.devices import DeviceSpec
from collab_nmt.model.transformer import Transformer

_CPU_MICROBATCH_TOKENS = 8192
_ACTIVATION_MEMORY_FRACTION = 0.6  # Of the memory that the train state leaves.
_BYTES_PER_PARAMETER = 24  # In float32: itself, two moments, two gradients and an update.


def get_batch_shape(config: Config, dataset: IndexedDataset) -> BatchShape:
    lengths = dataset.source.lengths, dataset.target.lengths
    min_length = nar.get_decoder(config.model.nar).min_source_length if config.model.nar else 1
    return compute_batch_shape(*lengths, config.train.tokens_per_batch, min_length)


def create_training_model(
    config: Config, vocab_size: int, shape: BatchShape, device: DeviceSpec
) -> Transformer:
    dtype = jnp.dtype(_get_precision(config, device))
    return nar.create_model(
        config.model,
        vocab_size,
        dtype=dtype,
        residual_dtype=jnp.float32 if device.is_cpu else dtype,
        remat=config.train.remat,
        fused_attention=_can_fuse_attention(config, shape, device),
        chunk_limits=device.get_chunk_limits(vocab_size),
    )


def get_microbatch_tokens(
    config: Config, model: Transformer, shape: BatchShape, device: DeviceSpec
) -> int:
    """`train.tokens_per_pass` or, by default, as many target tokens as fit an accelerator."""
    if config.train.tokens_per_pass:
        return config.train.tokens_per_pass
    if device.is_cpu:
        return _CPU_MICROBATCH_TOKENS
    free_bytes = device.memory_bytes - _BYTES_PER_PARAMETER * _estimate_parameter_count(model)
    row_count = _ACTIVATION_MEMORY_FRACTION * free_bytes // _estimate_row_bytes(model, shape)
    return max(int(row_count), 1) * shape.target_length


def _get_precision(config: Config, device: DeviceSpec) -> str:
    if config.train.precision != "auto":
        return config.train.precision
    # On a CPU, a narrower model's conversions cost more than its matmuls save.
    is_faster = device.has_bfloat16 and (config.model.width >= 128 or not device.is_cpu)
    return "bfloat16" if is_faster else "float32"


def _can_fuse_attention(config: Config, shape: BatchShape, device: DeviceSpec) -> bool:
    """cuDNN takes bfloat16 from compute capability 8.0, and a mask only with even lengths."""
    head_dim = config.model.width // config.model.heads
    return (
        config.train.fused_attention
        and device.cuda_major_version >= 8
        and _get_precision(config, device) == "bfloat16"
        and head_dim % 8 == shape.source_length % 2 == shape.target_length % 2 == 0
        and head_dim <= 128
    )


def _estimate_parameter_count(model: Transformer) -> int:
    """An upper bound on the matrices: each decoder with its own encoder and embedding tables."""
    config = model.config
    layer_size = config.width * (8 * config.width + 2 * config.ffn)
    layer_count = config.layers + config.decoder_depth
    return len(config.decoders) * (layer_count * layer_size + 2 * model.vocab_size * config.width)


def _estimate_row_bytes(model: Transformer, shape: BatchShape) -> float:
    """The activations that the backward pass needs for one row of a batch."""
    config, item_size = model.config, jnp.dtype(model.dtype).itemsize

    def estimate_stack_bytes(layer_count: int, length: float) -> float:
        layer_bytes: float = item_size * (16 * config.width + config.ffn)
        if not model.fused_attention:  # Its logits in float32, and its weights.
            layer_bytes += config.heads * (length + shape.source_length) * (4 + item_size)
        if model.remat:
            return length * (layer_bytes + layer_count * 4 * item_size * config.width)
        return length * layer_bytes * layer_count

    nar_length = max(model.nar_length_ratio * shape.source_length, shape.target_length)
    lengths = {"ar": shape.target_length, "nar": nar_length}
    encoder_count = 1 if config.share_encoder else len(config.decoders)
    return encoder_count * estimate_stack_bytes(config.layers, shape.source_length) + sum(
        estimate_stack_bytes(config.decoder_depth, lengths[name]) for name in config.decoders
    )
