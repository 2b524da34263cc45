"""Runs a search on several devices at once. Each has its own rows, and no data is exchanged."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import PyTree

from collab_nmt.sequences import PackedSequences

MESH_AXIS = "devices"
_ROWS_SPEC = PartitionSpec(None, MESH_AXIS)


def run_on_mesh(
    mesh: Mesh, function: Callable[..., Any], static_args: tuple[Hashable, ...], *args: PyTree
) -> PyTree:
    """`function(*static_args, *args)`, with row i of each `PackedSequences` on device i mod N.

    Rows are sorted by length, so this gives the devices equal work. The result is on the host.
    """
    split_args = _map_sequences(lambda x: x.reshape(-1, mesh.size, x.shape[1]), args)
    outputs = jax.device_get(map_over_devices(mesh, function, static_args, *split_args))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)


@partial(jax.jit, static_argnums=(0, 1, 2))
def map_over_devices(
    mesh: Mesh, function: Callable[..., Any], static_args: tuple[Hashable, ...], *args: PyTree
) -> PyTree:
    """The arrays of each `PackedSequences`, and those of the result, have axes (rows, devices)."""

    def run_on_device(*args: PyTree) -> PyTree:
        local_args = _map_sequences(lambda x: x[:, 0], args)
        return jax.tree.map(lambda x: x[:, None], function(*static_args, *local_args))

    specs = tuple(_ROWS_SPEC if isinstance(x, PackedSequences) else PartitionSpec() for x in args)
    return jax.shard_map(
        run_on_device, mesh=mesh, in_specs=specs, out_specs=_ROWS_SPEC, check_vma=False
    )(*args)


def _map_sequences(function: Callable[[Any], Any], args: tuple[PyTree, ...]) -> list[PyTree]:
    """Applies `function` to the arrays of each `PackedSequences`, and keeps the other arguments."""
    return [jax.tree.map(function, x) if isinstance(x, PackedSequences) else x for x in args]
