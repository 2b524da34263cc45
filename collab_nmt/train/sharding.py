"""Shards batches and the train state over a device mesh, and splits batches into microbatches."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from collab_nmt.config import Config
from collab_nmt.data.batch_iterator import BatchIndices
from collab_nmt.data.packing import BatchShape
from collab_nmt.errors import UserError
from collab_nmt.sequences import Batch

MESH_AXES = "data", "fsdp"
"""Batch rows are sharded over both axes, and the train state over "fsdp" only."""
BATCH_SPEC = PartitionSpec(MESH_AXES)
REPLICATED_SPEC = PartitionSpec()


class ShardingPlan(NamedTuple):
    """Each device runs `microbatch_count` microbatches of `microbatch_size` rows.

    A microbatch never splits a contrastive group.
    """

    mesh: Mesh
    microbatch_count: int
    microbatch_size: int
    group_rows: int
    """The number of rows whose sentences are each other's contrastive negatives."""

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, REPLICATED_SPEC)

    @property
    def batch_sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, BATCH_SPEC)

    def get_local_rows(self, indices: BatchIndices) -> BatchIndices:
        """This process's rows of a batch, which is padded with empty rows to divide evenly."""
        rows_per_device = self.microbatch_count * self.microbatch_size
        padding_rows = self.mesh.size * rows_per_device - len(indices)
        padded = np.pad(indices, ((0, padding_rows), (0, 0)), constant_values=-1)
        is_local = [x.process_index == jax.process_index() for x in self.mesh.devices.flat]
        return padded[np.repeat(is_local, rows_per_device)]

    def shard_batch(self, local_batch: Batch) -> Batch:
        """Builds the global batch from each process's `local_batch`."""
        return jax.make_array_from_process_local_data(self.batch_sharding, local_batch)

    def get_shardings(self, state: PyTree) -> PyTree:
        """Shards each matrix along its longest axis that the shard count divides."""

        def get_sharding(shape: tuple[int, ...]) -> NamedSharding:
            shard_count = self.mesh.shape["fsdp"]
            divisible_sizes = [size for size in shape if size % shard_count == 0]
            if shard_count == 1 or len(shape) < 2 or not divisible_sizes:
                return self.replicated
            axis = shape.index(max(divisible_sizes))
            return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, "fsdp"))

        return jax.tree.map(lambda x: get_sharding(np.shape(x)), state)

    def shard_state[Tree](self, state: Tree) -> Tree:
        """Transfers `state` to the devices. Every process must hold all of it."""

        def shard_array(x: np.ndarray, sharding: NamedSharding) -> jax.Array:
            return jax.make_array_from_callback(x.shape, sharding, lambda index: np.array(x[index]))

        return jax.tree.map(shard_array, jax.tree.map(np.asarray, state), self.get_shardings(state))

    def gather_to_local_device[Tree](self, arrays: Tree) -> Tree:
        """All-gathers `arrays`, and returns the replica on this process's first device."""
        replicated = jax.jit(_identity, out_shardings=self.replicated)(arrays)
        return jax.tree.map(lambda x: x.addressable_data(0), replicated)

    def all_reduce_max(self, value: int) -> Any:
        """The maximum of `value` over all processes. The call does not block on the devices."""
        if not self.mesh.is_multi_process:
            return value
        local_values = np.full(len(self.mesh.local_devices), value, np.int32)
        return jnp.max(jax.make_array_from_process_local_data(self.batch_sharding, local_values))


def make_mesh(config: Config, devices: Sequence[jax.Device]) -> Mesh:
    shard_count = config.train.weight_shards or len(devices)
    if len(devices) % shard_count:
        raise UserError(
            f"train.weight_shards={shard_count} must divide the number of devices ({len(devices)})."
        )
    # Adjacent devices, which have the fastest links, hold the shards of one replica.
    sorted_devices = sorted(devices, key=lambda device: (device.process_index, device.id))
    device_grid = np.array(sorted_devices).reshape(-1, shard_count)
    return Mesh(device_grid, MESH_AXES, axis_types=(AxisType.Auto,) * 2)


def plan_sharding(config: Config, shape: BatchShape, mesh: Mesh, max_tokens: int) -> ShardingPlan:
    """Uses the fewest microbatches that each have at most `max_tokens` target tokens."""
    group_rows = math.gcd(config.objective.group_rows, shape.row_count)
    if config.objective.negatives == "batch":
        group_rows = 1
    groups_per_device = math.ceil(shape.row_count / group_rows / mesh.size)
    max_groups = max(1, max_tokens // (group_rows * shape.target_length))
    microbatch_count = math.ceil(groups_per_device / max_groups)
    microbatch_size = math.ceil(groups_per_device / microbatch_count) * group_rows
    return ShardingPlan(mesh, microbatch_count, microbatch_size, group_rows)


def _identity[Tree](arrays: Tree) -> Tree:
    return arrays
