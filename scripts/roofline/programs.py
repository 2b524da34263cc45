"""The train step and the searches, with abstract arguments, for devices that need not exist."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from collab_nmt import UserError, nar
from collab_nmt.config import Config
from collab_nmt.data.packing import compute_batch_shape
from collab_nmt.decode.bigram_model import BigramModel
from collab_nmt.decode.continuous_batching import REFILL_DIVISOR
from collab_nmt.devices import DeviceSpec
from collab_nmt.inference.bucketing import SearchShape, select_shape
from collab_nmt.inference.device_defaults import (
    create_inference_model,
    get_search_limits,
    resolve_precision,
)
from collab_nmt.inference.device_mesh import MESH_AXIS, map_over_devices
from collab_nmt.inference.options import resolve_options
from collab_nmt.inference.params import InferenceParams, convert_params
from collab_nmt.inference.search import search_ar, search_nar
from collab_nmt.model import attention
from collab_nmt.model.attention import Heads, KeyValues
from collab_nmt.sequences import Batch, PackedSequences
from collab_nmt.train.device_defaults import create_training_model, get_microbatch_tokens
from collab_nmt.train.sharding import make_mesh, plan_sharding
from collab_nmt.train.state import init_train_state
from collab_nmt.train.step import jit_train_step
from scripts.roofline.compiler import H100_MEMORY_BYTES

H100 = DeviceSpec(False, True, H100_MEMORY_BYTES * 3 // 4, 9)  # JAX allocates three quarters.
OUTPUT_LENGTH = 26
"""The steps of an AR search, which a compiler cannot know."""
_TOKENS_PER_SPECULATIVE_STEP = 3
_BIGRAM_COUNT = 2**21
_CHUNKS_PER_LOOP = 2  # Half of the tokens of `ChunkLimits.get_size`'s four chunks.
# Each search's decoder and options. A model has those that `resolve_options` accepts.
_SEARCHES: dict[str, tuple[str, dict[str, Any]]] = {
    "greedy": ("ar", {"beam": 1}),
    "beam": ("ar", {}),
    "speculative": ("ar", {"speculative": True}),
    "nar": ("nar", {}),
    "lookahead": ("nar", {"path_search": "lookahead"}),
    "path-beam": ("nar", {"path_search": "beam"}),
    "rerank": ("nar", {"rerank": True}),
}


class Program(NamedTuple):
    description: str
    lowered: jax.stages.Lowered
    trip_counts: tuple[float, ...]
    """The assumed trip counts of its data-dependent loops, by nesting depth."""


def list_programs(config: Config) -> list[str]:
    names = ["train"]
    for name, (decoder, options) in _SEARCHES.items():
        with contextlib.suppress(UserError):
            resolve_options(config, decoder, options)
            names.append(name)
    return names


def lower_program(
    config: Config, name: str, devices: Sequence[Any], row_length: int, is_single: bool
) -> Program:
    if name == "train":
        return _lower_train_step(config, devices)
    decoder, settings = resolve_options(config, *_SEARCHES[name])
    precision = resolve_precision("auto", H100)
    model = create_inference_model(config.model, config.data.vocab_size, precision, H100)
    limits = get_search_limits(model, H100, len(devices), decoder, settings)
    sentence_count = 1 if is_single else sys.maxsize
    shape = select_shape(limits, row_length, sentence_count, sentence_count)
    mesh = Mesh(devices[: shape.device_count], MESH_AXIS)

    def init_inference_params() -> InferenceParams:
        params = nar.init_params(model, jax.random.key(0), False)
        table = jnp.zeros(_BIGRAM_COUNT)
        bigrams = BigramModel(table.astype(jnp.uint32), table, jnp.zeros(model.vocab_size))
        return convert_params(model, params, precision)._replace(bigrams=bigrams)

    params, whitespace_mask = jax.tree.map(
        lambda x: _set_sharding(x, NamedSharding(mesh, PartitionSpec())),
        (jax.eval_shape(init_inference_params), np.zeros(model.vocab_size, bool)),
    )
    tokens = jax.ShapeDtypeStruct((shape.queue_size, mesh.size, row_length), np.int32)
    lowered = map_over_devices.lower(
        mesh,
        search_ar if decoder == "ar" else search_nar,
        (model, dataclasses.replace(settings, batch_size=shape.row_count)),
        params,
        PackedSequences(tokens, tokens, tokens),
        whitespace_mask,
    )
    trip_counts = _get_trip_counts(name, shape, model.steps_per_check)
    return Program(f"{name}, {shape.queue_size * mesh.size:,} x {row_length}", lowered, trip_counts)


def _get_trip_counts(name: str, shape: SearchShape, steps_per_check: int) -> tuple[float, ...]:
    if name == "speculative":
        return (OUTPUT_LENGTH / _TOKENS_PER_SPECULATIVE_STEP,)
    if name == "path-beam":
        return (OUTPUT_LENGTH,)
    if name not in ("greedy", "beam"):
        return _CHUNKS_PER_LOOP, _CHUNKS_PER_LOOP
    check_count = math.ceil(OUTPUT_LENGTH / steps_per_check)
    if shape.queue_size == shape.row_count:
        return (check_count,)
    return REFILL_DIVISOR * shape.queue_size / shape.row_count, check_count / REFILL_DIVISOR


def _lower_train_step(config: Config, devices: Sequence[Any]) -> Program:
    step, state, batch = make_abstract_step(config, make_mesh(config, devices), H100)
    with mock.patch.object(attention, "_compute_fused_attention", _compute_ideal_attention):
        lowered = step.lower(state, batch)
    return Program(f"train, {batch.target.tokens.size:,} tokens", lowered, (_CHUNKS_PER_LOOP,))


def _compute_ideal_attention(queries: Heads, memory: KeyValues, mask: jax.Array) -> Heads:
    """A lower bound on the traffic of cuDNN's kernel, which compiles only with a driver."""
    length = queries.shape[2]
    padding = (0, 0), (0, 0), (0, max(length - memory.keys.shape[2], 0)), (0, 0)
    keys, values = (jnp.pad(x[:, :, :length], padding) for x in memory)
    return queries * keys + values


def make_abstract_step(
    config: Config, mesh: Mesh | AbstractMesh, device: DeviceSpec
) -> tuple[Any, Any, Batch]:
    """The jitted train step, its state and its batch. Rows have `model.max_length` tokens."""
    lengths = np.array([4] * 99 + [config.model.max_length])
    shape = compute_batch_shape(lengths, lengths, config.train.tokens_per_batch)
    model = create_training_model(config, config.data.vocab_size, shape, device)
    plan = plan_sharding(config, shape, mesh, get_microbatch_tokens(config, model, shape, device))
    row_count = mesh.size * plan.microbatch_count * plan.microbatch_size
    source, target, example_ids = (
        jax.ShapeDtypeStruct((row_count, size), np.int32, sharding=plan.batch_sharding)
        for size in (shape.source_length, shape.target_length, shape.max_sentences)
    )
    state = jax.eval_shape(lambda: init_train_state(config, model))
    state = jax.tree.map(_set_sharding, state, plan.get_shardings(state))
    batch = Batch(PackedSequences(*[source] * 3), PackedSequences(*[target] * 3), example_ids)
    return jit_train_step(config, model, plan), state, batch


def _set_sharding(x: jax.ShapeDtypeStruct, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
