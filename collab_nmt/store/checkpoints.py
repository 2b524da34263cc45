"""Checkpoints. This is the only module that calls Orbax.

Saving is a collective over all processes. Reading is not.
"""

import contextlib
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree

from collab_nmt.distributed import get_process_group
from collab_nmt.errors import TransientError, UserError, is_transient
from collab_nmt.filesystem import get_absolute_path, remove_tree
from collab_nmt.model.transformer import Params, remove_training_params
from collab_nmt.store.run_directory import CorruptFileError, RunDirectory

log = logging.getLogger(__name__)

_ACCESS_ERROR_STATUS = re.compile(r"\b(PERMISSION_DENIED|UNAUTHENTICATED)\b")
_OS_ERROR_CODE = re.compile(r"os_error_code='(\d+)'")


class CheckpointWriter:
    """Writes one checkpoint at a time, in the background."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())

    def start_save(self, step: int, params: Params, other_state: PyTree, progress: Any) -> None:
        """Returns once the arrays are copied, so the next update may donate them."""
        # A flat list of leaves does not depend on the names of Optax's state classes.
        trees = {"params": params, "rest": jax.tree.leaves(other_state)}
        checksums = {name: _compute_global_checksum(tree) for name, tree in trees.items()}
        items = ocp.args.Composite(
            **{name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()},
            progress=ocp.args.JsonSave(progress),
            checksums=ocp.args.JsonSave(checksums),
        )
        with _handle_save_errors(self._run):
            self._checkpointer.save(_get_checkpoint_path(self._run, step), args=items)

    def check_for_errors(self) -> None:
        """Raises if the save in progress has failed."""
        with _handle_save_errors(self._run):
            self._checkpointer.check_for_errors()

    def wait_until_finished(self) -> None:
        with _handle_save_errors(self._run):
            self._checkpointer.wait_until_finished()


def restore_checkpoint(
    run: RunDirectory, step: int, abstract_state: PyTree
) -> tuple[Params, PyTree, Any]:
    """The arguments of `CheckpointWriter.start_save`, as unsharded NumPy arrays."""
    directory = _get_checkpoint_path(run, step)
    params, leaves = read_arrays(directory / "params"), read_arrays(directory / "rest")
    progress = _read_json(directory / "progress")
    return params, jax.tree.unflatten(jax.tree.structure(abstract_state), leaves), progress


def prune_checkpoints(run: RunDirectory, kept_steps: Collection[int]) -> None:
    """Deletes all checkpoints except `kept_steps`, and the temporary files of interrupted saves."""
    for path in run.list_checkpoint_directories():
        if path.name not in map(str, kept_steps) and re.fullmatch(r"\d+(\.orbax.*)?", path.name):
            remove_tree(path)


def read_params(run: RunDirectory, step: int) -> Params:
    """A checkpoint's weights, without those that only training uses."""
    return remove_training_params(read_arrays(_get_checkpoint_path(run, step) / "params"))


def iter_readable[Content](
    steps: Iterable[int], read: Callable[[int], Content]
) -> Iterator[tuple[int, Content]]:
    """Yields each step with `read(step)`. A corrupt checkpoint is skipped, with a warning."""
    for step in steps:
        try:
            content = read(step)
        except CorruptFileError as error:
            log.warning("Warning: skipping the checkpoint of step %d: %s", step, error)
        else:
            yield step, content


def average_checkpoints(run: RunDirectory, steps: Sequence[int]) -> Params:
    """The mean of `read_params` over these checkpoints."""
    total = read_params(run, steps[0])
    for step in steps[1:]:
        total = jax.tree.map(np.add, total, read_params(run, step))
    mean: Params = jax.tree.map(lambda x: x / len(steps), total)
    return mean


def read_arrays(directory: Path) -> Any:
    """One item of a checkpoint, verified against its checksum if the checkpoint has one."""
    with _handle_read_errors(directory):
        handler, path = ocp.PyTreeCheckpointHandler(), epath.Path(get_absolute_path(directory))
        tree = handler.metadata(path).tree
        restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        arrays = handler.restore(path, args=ocp.args.PyTreeRestore(restore_args=restore_args))
    if (checksums_path := directory.parent / "checksums").exists():
        expected = _read_json(checksums_path).get(directory.name)
        if _compute_checksum(jax.tree.leaves(arrays)) != expected:
            raise CorruptFileError(f"{directory} does not match its checksum.")
    return arrays


def _read_json(path: Path) -> Any:
    with _handle_read_errors(path):
        return ocp.JsonCheckpointHandler().restore(epath.Path(path))


def _compute_global_checksum(tree: PyTree) -> int:
    local_checksum = _compute_checksum(_iter_local_shards(tree))
    return sum(get_process_group().all_gather(local_checksum)) % 2**64


def _compute_checksum(arrays: Iterable[Any]) -> int:
    """The sum of all 32-bit words, modulo 2**64. Unlike a CRC, it is additive over shards."""
    words = (np.ascontiguousarray(x).view(np.uint32) for x in arrays)
    return sum(int(x.sum(dtype=np.uint64)) for x in words) % 2**64


def _iter_local_shards(tree: PyTree) -> Iterator[jax.Array]:
    """Over all processes, these hold each element of `tree` once."""
    for array in jax.tree.leaves(tree):
        yield from (shard.data for shard in array.addressable_shards if shard.replica_id == 0)


def _get_checkpoint_path(run: RunDirectory, step: int) -> Path:
    return get_absolute_path(run.checkpoint_directory) / str(step)


@contextlib.contextmanager
def _handle_read_errors(path: Path) -> Iterator[None]:
    """Separates access errors from `CorruptFileError`, after which a checkpoint may be deleted."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Orbax reports a corrupt directory with errors of many types.
        message = f"cannot read {path}: {_summarize_error(error)}"
        causes = list(_iter_causes(error))
        if any(map(_is_transient, causes)):
            raise TransientError(message) from error
        if any(map(_is_access_error, causes)):
            raise UserError(message) from error
        raise CorruptFileError(message) from error


@contextlib.contextmanager
def _handle_save_errors(run: RunDirectory) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        summary = _summarize_error(error)
        if any(map(_is_transient, _iter_causes(error))):
            raise TransientError(f"cannot save to {run.path}: {summary}") from error
        if isinstance(error, RuntimeError):
            raise
        raise UserError(
            f"cannot save to {run.path}. If its disk is full, free some space and run the same "
            f"command again: the earlier checkpoints are intact. {summary}"
        ) from error


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _is_transient(error: BaseException) -> bool:
    """TensorStore raises `ValueError`, with any errno in the message."""
    if match := _OS_ERROR_CODE.search(str(error)):
        return is_transient(OSError(int(match[1]), ""))
    return is_transient(error)


def _is_access_error(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or bool(_ACCESS_ERROR_STATUS.search(str(error)))


def _summarize_error(error: Exception) -> str:
    """TensorStore appends its whole specification and its source lines."""
    return re.split(r" \[(?:source locations|tensorstore_spec|os_error_code)", str(error))[0]
