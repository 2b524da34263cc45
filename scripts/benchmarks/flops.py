"""Counts the FLOPs of a model's matmuls with weight matrices.

The counts omit padding, attention scores, the hint, the hybrid teacher, glancing and transitions.
"""

from collab_nmt.config import ModelConfig
from collab_nmt.nar.dag import VERTICES_PER_TARGET_TOKEN
from scripts.benchmarks.cases import Search


def count_training_flops(config: ModelConfig, vocab_size: int, length_ratio: float) -> float:
    """Per target token, with `length_ratio` source tokens each. Backward costs twice forward."""
    nar_positions = {None: 0, "dag": VERTICES_PER_TARGET_TOKEN}.get(config.nar, 1)
    predictions_per_token = config.ar + (0.5 if config.nar == "cmlm" else nar_positions)
    source_flops = length_ratio * _count_source_flops(config, len(config.decoders))
    target_flops = (config.ar + nar_positions) * _count_decoder_flops(config)
    output_flops = predictions_per_token * _count_output_flops(config, vocab_size)
    return 3 * (source_flops + target_flops + output_flops)


def count_decoding_flops(
    config: ModelConfig, vocab_size: int, sentence_length: int, search: Search
) -> float:
    """Per sentence, with `sentence_length` tokens and EOS in both the source and the target."""
    options, position_count = search.options, sentence_length + 1
    decoder_flops = position_count * _count_decoder_flops(config)
    output_flops = _count_output_flops(config, vocab_size)
    ar_flops = decoder_flops + position_count * output_flops
    if search.method == "ar":
        return position_count * _count_source_flops(config, 1) + options["beam"] * ar_flops
    if search.method == "dag":
        return (
            position_count * _count_source_flops(config, 1) + VERTICES_PER_TARGET_TOKEN * ar_flops
        )
    iterations, rerank = options["iterations"], options.get("rerank", False)
    # Mask-Predict predicts every token in its first iteration, and linearly fewer in later ones.
    predictions_per_token = iterations if search.method == "disco" else (iterations + 1) / 2
    prediction_flops = sentence_length * predictions_per_token * output_flops
    candidate_flops = iterations * decoder_flops + prediction_flops + rerank * ar_flops
    source_flops = position_count * _count_source_flops(config, 1 + rerank)
    return source_flops + options["length_beam"] * candidate_flops


def _count_source_flops(config: ModelConfig, decoder_count: int) -> int:
    """Per source token: the encoder, and each decoder's cross-attention keys and values."""
    encoder_size = config.layers * (4 * config.width + 2 * config.ffn)
    return (
        2 * config.width * (encoder_size + decoder_count * config.decoder_depth * 2 * config.width)
    )


def _count_decoder_flops(config: ModelConfig) -> int:
    return 2 * config.decoder_depth * config.width * (6 * config.width + 2 * config.ffn)


def _count_output_flops(config: ModelConfig, vocab_size: int) -> int:
    return 2 * config.width * vocab_size
